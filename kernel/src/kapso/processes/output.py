"""Takes in a process's output: keys masked, the log capped, and only the end kept in memory."""

from collections.abc import Callable, Collection
from pathlib import Path

from kapso.contracts.errors import StorageError

LOG_LIMIT = 8 << 20
TAIL_LIMIT = 256 << 10
LINE_LIMIT = 16 << 20


class Tail:
    """The last `TAIL_LIMIT` bytes of a stream."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, data: bytes) -> None:
        self.data += data
        del self.data[:-TAIL_LIMIT]

    def text(self) -> str:
        return self.data.decode(errors="replace")


class Log(Tail):
    """Both streams as they came. The file gets their start and, past the cap, their end."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.path, self.size = path, 0

    def add(self, data: bytes) -> None:
        super().add(data)
        if self.size < LOG_LIMIT:
            self._write(data[: LOG_LIMIT - self.size])
        self.size += len(data)

    def close(self) -> None:
        if (unwritten := self.size - LOG_LIMIT) > 0:
            gap = unwritten - TAIL_LIMIT
            self._write(b"\n[%d bytes left out]\n" % gap * (gap > 0) + self.data[-unwritten:])

    def _write(self, data: bytes) -> None:
        if self.path and data:
            try:
                with self.path.open("ab") as file:
                    file.write(data)
            except OSError as error:
                raise StorageError(
                    f"Cannot write {self.path}: {error.strerror}. To go on, free some space or "
                    "make the folder writable."
                ) from error


class Stream(Tail):
    """One pipe. It passes on whole lines, so that a key cannot slip through in two halves."""

    def __init__(
        self, log: Log, secrets: Collection[str], on_line: Callable[[str], object] | None = None
    ) -> None:
        super().__init__()
        self.log, self.on_line = log, on_line
        self.secrets = [secret.encode(errors="surrogateescape") for secret in secrets]
        self.pending = bytearray()

    def feed(self, data: bytes) -> None:
        """Take the next bytes; no bytes mean that the stream is over."""
        self.pending += data
        end = len(self.pending)
        if data and end < LINE_LIMIT:
            end = end - len(data) + data.rfind(b"\n") + 1 if b"\n" in data else 0
        if not end:
            return
        lines = bytes(self.pending[:end])
        del self.pending[:end]
        for secret in self.secrets:
            lines = lines.replace(secret, b"[redacted]")
        self.add(lines)
        self.log.add(lines)
        if self.on_line:
            for line in lines.decode(errors="replace").removesuffix("\n").split("\n"):
                self.on_line(line)

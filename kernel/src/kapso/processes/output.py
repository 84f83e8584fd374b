"""Takes in a process's output: keys masked, the log capped, and only the end kept in memory."""

import io
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import IO

from kapso.contracts.errors import StorageError
from kapso.contracts.steps import current_step

LOG_LIMIT = 8 << 20
TAIL_LIMIT = 256 << 10
LINE_LIMIT = 16 << 20
SPOOL_LIMIT = 128 << 20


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
        self,
        log: Log,
        secrets: Collection[str],
        on_lines: Callable[[bytes], object] | None = None,
        raw: bool = False,
    ) -> None:
        super().__init__()
        self.log, self.on_lines, self.raw = log, on_lines, raw
        self.secrets = sorted(map(os.fsencode, secrets), key=len, reverse=True)
        self.pending = bytearray()

    def feed(self, data: bytes) -> None:
        """Take the next bytes; no bytes mean that the stream is over."""
        self.pending += data
        end = len(self.pending)
        if data and end < LINE_LIMIT:
            end = end - len(data) + data.rfind(b"\n") + 1 if b"\n" in data else 0
        if not end:
            return
        masked = lines = bytes(self.pending[:end])
        del self.pending[:end]
        for secret in self.secrets:
            masked = masked.replace(secret, b"[redacted]")
        self.log.add(masked)
        self.add(lines := lines if self.raw else masked)
        if self.on_lines:
            self.on_lines(lines if lines.endswith(b"\n") else lines + b"\n")


class Lines:
    """Hands lines to a reader: at once, or after they have waited in the file `spool`."""

    def __init__(
        self, on_line: Callable[[str], object], spool: IO[bytes] | None, errors: str
    ) -> None:
        self.on_line, self.spool, self.errors = on_line, spool, errors

    def add(self, lines: bytes) -> None:
        if self.spool is None:
            self._read(io.BytesIO(lines))
            return
        self.spool.write(lines)
        if self.spool.tell() > SPOOL_LIMIT:
            self.flush()

    def flush(self) -> None:
        if self.spool is not None:
            self.spool.seek(0)
            self._read(self.spool)
            self.spool.seek(0)
            self.spool.truncate()

    def _read(self, lines: IO[bytes]) -> None:
        step = current_step()
        for number, line in enumerate(lines, 1):
            self.on_line(line[:-1].decode(errors=self.errors))
            if self.spool is not None and not number % 10_000:
                step.check()

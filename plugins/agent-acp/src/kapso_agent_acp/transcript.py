"""The log of one call."""

import asyncio
import re
import time

import kapso
from kapso_plugin_support.results import mask, tool_tokens

_LOG_LIMIT = 8 << 20
_ERRORS_LIMIT = 2000
_CHATTER = re.compile(r"\[\S+\] \[(DEBUG|LOG)\]|\s+at .*file://")


class Transcript:
    """Writes entries with keys masked, up to a cap, and keeps the end of the error stream."""

    def __init__(self, request: kapso.AgentRequest, retry_line: str | None) -> None:
        self.errors = ""
        """What the agent has complained of since its last sign of progress."""
        self.retries: list[str] = []
        """Why its model's requests have failed since then."""
        self.heard_at = 0.0
        """When it last told of such a failure, or of a thought."""
        self._retry_line = retry_line
        self._path, self._room = request.log_path, _LOG_LIMIT
        self._tokens = tool_tokens(request)
        self._failure: OSError | None = None

    def redact(self, text: str) -> str:
        return mask(text, self._tokens)

    def progress(self) -> None:
        self.errors, self.retries = "", []

    def add(self, entry: str) -> None:
        """Never raises, since it runs inside the protocol's handlers; `check` does."""
        if self._path and self._room > 0:
            data = f"{self.redact(entry)}\n".encode(errors="replace")[: self._room]
            self._room -= len(data)
            try:
                with self._path.open("ab") as file:
                    file.write(data)
            except OSError as error:
                self._failure = error

    def check(self) -> None:
        if self._failure:
            raise kapso.StorageError(f"Cannot write {self._path}: {self._failure.strerror}.")

    async def copy(self, stream: asyncio.StreamReader) -> None:
        """Log the error stream by whole lines, so that a key cannot slip through in halves."""
        while not stream.at_eof():
            try:
                line = (await stream.readline()).decode(errors="replace")
            except ValueError:
                line = "[a long line is left out]\n"
            if line and not _CHATTER.match(line):
                self.add(line.rstrip("\n"))
                self.errors = (self.errors + self.redact(line))[-_ERRORS_LIMIT:]
                if self._retry_line and (found := re.search(self._retry_line, line)):
                    self.retries.append(found[1])
                    self.heard_at = time.monotonic()

"""Notices a failing program inside a pipe, since `train | tee log` has the status of `tee`."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

PIPE = re.compile(r"(?<![|>])\|(?!\|)")
# A search has the status 1 when it finds nothing, which may be the best result if that is counted.
_COUNTED = r"\b(?:[ef]?grep|rg|diff)\b.*\|(?!\s*(?:tail|head|cut|sed|tr|tee|grep|sort)\b)"
_AS_FIRST = r"(?:^|[;&(\n])[^|]*"
_MEANT = ("0", "124", "141")  # the last two from `timeout`, and when a reader had enough
_NOTE = 'case ${PIPESTATUS[1]-} in ?*) echo "${PIPESTATUS[@]}" >>"$_notes";; esac'


class WatchedCommand:
    """Runs as `command` does, and notes the statuses within its pipes in a file in `folder`."""

    def __init__(self, command: str, folder: Path) -> None:
        self.text = self._command = command
        self._notes = folder / f"pipes-{os.urandom(4).hex()}"
        self.has_pipe = bool(PIPE.search(command) and shutil.which("bash"))
        if self.has_pipe:
            script = f"_notes={shlex.quote(str(self._notes))}; trap '{_NOTE}' DEBUG EXIT; {command}"
            is_bash = sys.platform == "darwin"  # where one more shell would drop DYLD_*
            self.text = script if is_bash else f"exec bash -c {shlex.quote(script)}"

    def _is_failure(self, status: str, is_first: bool) -> bool:
        if status == "1":
            search = _AS_FIRST + _COUNTED if is_first else _COUNTED
            return not re.search(search, self._command, re.DOTALL)
        return status.isdecimal() and status not in _MEANT

    def hidden_status(self) -> int:
        """That of the last run's first program which failed with another after it, or else 0."""
        if not self.has_pipe:
            return 0
        lines = []
        with contextlib.suppress(OSError):
            lines = self._notes.read_text(errors="replace").splitlines()
            self._notes.unlink()
        for line in lines:
            for place, status in enumerate(line.split()[:-1]):
                if self._is_failure(status, is_first=not place):
                    return int(status)
        return 0

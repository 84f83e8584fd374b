"""Notices a failing program whose status the shell drops.

`train | tee log`, `train > log; tail log` and `echo "loss: $(train)"` all succeed when `train`
crashes. Such a program fails the command unless it fails on the baseline too.
"""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

PIPE = re.compile(r"(?<![|>])\|(?!\|)")
_BORDER = re.compile(rf"{PIPE.pattern}|[;\n`]|\$\((?!\()")
_BUILT_IN = re.compile(r"\s*(?:(?:cd|echo|export|printf|read|set|test|true)\b[^&|]*)?")
# A search has the status 1 when it finds nothing, which may be the best result if that is counted.
_COUNTED = r"\b(?:[ef]?grep|rg|diff)\b.*\|(?!\s*(?:tail|head|cut|sed|tr|tee|grep|sort)\b)"
_AS_FIRST = r"(?:^|[;&(\n])[^|]*"
_COUNTS_PASSES = re.compile(r"&&[^|]*\bdone\b[^|;]*\|")
"""Such a loop has the status of its last try."""
_SAYS_NO = re.compile(
    r"(?:^|[(|;&`])\s*(?:\w+=\S*\s+)*(?:\(\(|(?:git )?(?:[ef]?grep|diff)\s|"
    r"(?:rg|cmp|test|\[\[?|expr|let|read|which|command|type|mkdir|rm|rmdir|p?kill)\s)"
)
"""Programs whose status 1 is an answer, or says that there was nothing to do."""
_MEANT = ("0", "124", "141")  # the last two from `timeout`, and when a reader had enough
_IN_PIPE = "|"
_NOTE_PIPE = r'case ${PIPESTATUS[1]-} in ?*) printf "%s\t|\0" "${PIPESTATUS[*]}" >>"$_notes";; esac'
_NOTE_PART = r'printf "%s\t%s\0" $? "$BASH_COMMAND" >>"$_notes"'
_SH_IS_BASH = sys.platform == "darwin" or os.path.realpath("/bin/sh").endswith("/bash")


class WatchedCommand:
    """Runs as `command` does, and notes the statuses of its parts in a file in `folder`."""

    def __init__(self, command: str, folder: Path) -> None:
        self.text = self._command = command
        self._notes = folder / f"statuses-{os.urandom(4).hex()}"
        parts = _BORDER.split(command.strip())
        hides = len(parts) > 1 and not all(map(_BUILT_IN.fullmatch, parts))
        self.is_watched = bool(hides and shutil.which("bash"))
        if self.is_watched:
            script = f"_notes={shlex.quote(str(self._notes))}; "
            if "$?" not in command:  # or it deals with failures itself
                script += f"set -E; trap '{_NOTE_PART}' ERR; "
            if PIPE.search(command):
                script += f"trap '{_NOTE_PIPE}' DEBUG EXIT; "
            # On macOS one more shell would drop DYLD_*. The option gives `echo` the ways of dash.
            in_bash = f"exec bash -O xpg_echo -c {shlex.quote(script + command)}"
            self.text = script + command if _SH_IS_BASH else in_bash

    def _is_failure(self, status: str, part: str, is_first: bool) -> bool:
        if part == _IN_PIPE and is_first and _COUNTS_PASSES.search(self._command):
            return False
        if status != "1":
            return status.isdecimal() and status not in _MEANT
        if part != _IN_PIPE:
            return not _SAYS_NO.search(part)
        return not re.search(_AS_FIRST * is_first + _COUNTED, self._command, re.DOTALL)

    def failures(self) -> dict[str, int]:
        """The parts that failed in the last run, each with its status. All pipes count as one."""
        notes, found = "", dict[str, int]()
        with contextlib.suppress(OSError):
            notes = self._notes.read_text(errors="replace")
            self._notes.unlink()
        for statuses, _, part in (note.partition("\t") for note in notes.split("\0")):
            hidden = statuses.split()[:-1] if part == _IN_PIPE else [statuses]
            for place, status in enumerate(hidden):
                if self._is_failure(status, part, is_first=not place):
                    found.setdefault(part, int(status))
        return found


def new_failure(failures: dict[str, int], usual: Collection[str] | None) -> tuple[int, str]:
    """The status of the first part that the baseline passes, and a sentence on it; or 0."""
    for part, status in failures.items() if usual is not None else ():
        if part not in (usual or ()):
            where = "a program in a pipe" if part == _IN_PIPE else f"`{part}`"
            return status, f"That is the status of {where}, which succeeds on the baseline."
    return 0, ""

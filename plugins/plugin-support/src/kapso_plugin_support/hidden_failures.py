"""Notices a failing program whose status the shell drops.

`train | tee log`, `train > log; tail log` and `echo "loss: $(train)"` all succeed when `train`
crashes. Such a program fails the command unless it fails on the baseline too.
"""

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Collection
from pathlib import Path

import attrs

import kapso
from kapso_plugin_support.shell import Program, unheeded_programs

_NEVER_FAIL = """
! : . [ alias break cd continue echo eval exec exit export find kill local ls mkdir pkill printf
read readonly return rm rmdir set shift source test trap true type ulimit umask unset wait which
"""
"""The shell's own, and those whose failure says that there was nothing to find or to do."""
_SAYS_NO = re.compile(
    r"(?:\w+=\S* +)*(?:(?:\S*/)?(?:git|xargs|env) (?:.* )?)?"
    r"(?:\S*/)?(?:[ef]?grep|rg|diff|cmp|expr) "
)
_READS_QUIETLY = re.compile(r"(?:cat|[ef]?grep|head|tail|wc|du) .*2> */dev/null")
_MEANT = (124, 141)  # from `timeout`, and when a reader had enough


@functools.lru_cache(16)
def _watched(command: str) -> list[Program]:
    return [each for each in unheeded_programs(command) if each.name not in _NEVER_FAIL.split()]


def _is_failure(part: str, status: int) -> bool:
    is_answer = status in (1, 123) and _SAYS_NO.match(part)  # the second from xargs
    return not (status in _MEANT or is_answer or _READS_QUIETLY.match(part))


class WatchedCommand:
    """`text` runs as `command` does, and notes failures in a file in `folder`.

    `usual` are the parts that fail on the baseline, or None while that is being found out.
    """

    def __init__(self, command: str, folder: Path, usual: Collection[str] | None) -> None:
        self.text = self._command = command
        self._notes, self._usual = folder / f"statuses-{os.urandom(4).hex()}", usual
        self._programs = programs = _watched(command)
        self.failing: dict[str, int] = {}
        """The parts that have failed so far, each with its status."""
        added = [(each.start, "{ ") for each in programs]
        added += [(each.end, f" || _kapso_failed {n}; }}") for n, each in enumerate(programs)]
        for place, text in sorted(added, reverse=True):
            self.text = self.text[:place] + text + self.text[place:]
        if programs:
            note = f'echo "$1" "$2" >>{shlex.quote(str(self._notes))}'
            self.text = f'_kapso_failed() {{ set -- $? $1; {note}; return "$1"; }}; {self.text}'

    @property
    def unexplained(self) -> tuple[str, ...]:
        """For `EvaluationResult.failed_parts`."""
        return tuple(self.failing) if self._usual is None else ()

    def ending(self, done: kapso.ProcessResult) -> tuple[kapso.ProcessResult, str]:
        """A run's result, with the status of a failed part that the baseline passes, and why."""
        if done.failure:
            return done, ""
        notes = ""
        with contextlib.suppress(OSError):
            notes = self._notes.read_text(errors="replace") if self._programs else ""
        parts = {str(n): self._command[p.start : p.end] for n, p in enumerate(self._programs)}
        for status, number in re.findall(r"(?m)^(\d{1,3}) (\d+)$", notes):
            if (part := parts.get(number)) and _is_failure(part, int(status)):
                self.failing.setdefault(part, int(status))
        for part, status in self.failing.items():
            if self._usual is not None and part not in self._usual:
                cause = f"That is the status of `{part}`, which succeeds on the baseline."
                return attrs.evolve(done, returncode=status), cause
        return done, ""

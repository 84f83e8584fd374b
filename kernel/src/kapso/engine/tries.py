"""The measurements that an editing agent asks for while it works."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from kapso.contracts.errors import KapsoError
from kapso.contracts.steps import StepCancelled
from kapso.contracts.text import clip
from kapso.measuring.results import Finding
from kapso.run.opened import Run
from kapso.run.replay import Steps
from kapso.secrets import redact
from kapso.workspace.worktrees import Worktree


class Tries:
    """Each is noted in the candidate's journal before it is measured, so a kill loses none."""

    def __init__(self, run: Run, steps: Steps, assess: Callable[[str], Finding]) -> None:
        self._run, self._journal, self._assess = run, steps.journal, assess
        self.limit = 0
        self.lock = threading.Lock()
        """Held while one is measured."""
        self._trouble: BaseException | None = None
        self._waits: tuple[float, float | None] = 0.0, None
        """The seconds of the measurements that are over, and the start of the present one."""

    def waited(self) -> float:
        past, began = self._waits
        return past if began is None else past + time.monotonic() - began

    def check(self) -> None:
        """Raise what kept a try from being measured, as the candidate's own measurement would."""
        if self._trouble:
            raise self._trouble

    def commits(self, key: str | None = None) -> list[str]:
        """Of all tries, or of those within the agent's step with this key, oldest first."""
        notes = (n for n in self._journal.notes if n["event"] == "try" and key in (None, n["key"]))
        return [note["commit"] for note in notes if self._run.workspace.has(note["commit"])]

    def measure(
        self, key: str, worktree: Worktree, message: str, hidden: Sequence[str]
    ) -> dict[str, Any]:
        """Put the present files before the judge. Files that were tried already cost nothing."""
        with self.lock:
            if self._trouble is None:
                try:
                    return self._measure(key, worktree, message, hidden)
                except (Exception, StepCancelled) as error:  # the agent's paid call goes on
                    self._trouble = error
            return self._reply("unmeasured", "Nothing can be measured now. Finish your edit.", 0)

    def _measure(
        self, key: str, worktree: Worktree, message: str, hidden: Sequence[str]
    ) -> dict[str, Any]:
        try:
            done = worktree.commit_edits(message, [*self._run.jobs.left_out, *hidden])
        except KapsoError as error:  # the agent's commands may still be writing
            return self._reply("unmeasured", f"{error} Ask again when no file is changing.")
        if done.refused:
            return self._reply("rejected", "\n".join(done.refused[:10]))
        if done.commit not in self.commits():
            if done.commit == worktree.commit:
                return self._reply("no_change", "Nothing has been changed yet.")
            if len(self.commits()) >= self.limit or not self._run.budget.affords(2):
                return self._reply("unmeasured", "No try is left. Finish your edit.", left=0)
            self._journal.append("try", durable=True, key=key, commit=done.commit)
        self._waits = self.waited(), time.monotonic()
        try:
            found = self._assess(done.commit).assessment
        finally:
            self._waits = self.waited(), None
        words = (found.error, found.feedback, found.output[-2000:])
        reply = self._reply(found.outcome, clip("\n".join(filter(None, words)), 8000))
        return reply | {"score": found.score, "metrics": self._run.jobs.for_agents(found.metrics)}

    def _reply(self, outcome: str, feedback: str, left: int | None = None) -> dict[str, Any]:
        left = max(0, self.limit - len(self.commits())) if left is None else left
        return {
            "outcome": outcome,
            "score": None,
            "metrics": {},
            "feedback": redact(feedback),
            "tries_left": left,
        }

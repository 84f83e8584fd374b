"""Runs a step once: what the journal holds is returned, and the rest is done and recorded."""

import contextlib
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import is_full
from kapso.checkpoint.journal import MEASUREMENTS, Journal
from kapso.contracts.errors import StorageError
from kapso.contracts.events import StepFinished, StepStarted
from kapso.contracts.steps import StepCancelled, StepScope, Usage, current_step, is_cost
from kapso.folders import short_parent
from kapso.run.budget import Budget
from kapso.run.call import Call
from kapso.secrets import redact


class Suspended(StepCancelled):
    """The next step may not start now. The candidate stays open, with all that it has done."""


@attrs.frozen
class Done:
    """How a step's work ended."""

    result: Any
    cost: float | None
    refused: bool = False
    """The try counts for its cost alone, and the step is still to be done."""


class Steps:
    """The steps of one journal. A step's key is its name, its subject and its count so far."""

    def __init__(
        self,
        call: Call,
        budget: Budget,
        journal: Journal,
        node_id: int | None,
        after_step: Callable[[], None],
    ) -> None:
        self.journal, self.node_id = journal, node_id
        self._call, self._budget, self._after_step = call, budget, after_step
        self.last_key = ""
        self._read: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def next_key(self, step: str, subject: str = "") -> str:
        name = f"{step}.{subject}" if subject else step
        with self._lock:
            self._counts[name] += 1
            self.last_key = f"{name}.{self._counts[name]}"
            self._read.add(self.last_key)
            return self.last_key

    def unread_measurements(self) -> int:
        """How many the journal holds that have not been asked for yet, and so cost nothing."""
        finished = list(self.journal.finished.values())
        return sum(step.step in MEASUREMENTS and step.key not in self._read for step in finished)

    def may_start(self) -> None:
        if self._call.stopping:
            raise Suspended

    def perform(self, key: str, step: str, work: Callable[[Path], Done], prompt: str = "") -> Done:
        """Try a step. `work` gets the path for its log."""
        journal, began = self.journal, time.monotonic()
        journal.append("started", key=key, step=step, at=time.time(), prompt=redact(prompt))

        def on_usage(usage: Usage) -> None:
            if is_cost(usage.cost):
                journal.append("usage", key=key, cost=usage.cost)

        scope = StepScope(
            current_step() if step == "subagent" else self._call.scope,
            on_usage=on_usage,
            on_process=lambda mark: journal.append("process", key=key, mark=attrs.asdict(mark)),
        )
        try:
            self._call.emit(StepStarted(node_id=self.node_id, step=step))
            with scope.entered():
                done = work(journal.latest(key).log_path)
        except BaseException:
            with contextlib.suppress(StorageError):
                self._end("interrupted", key, began)
            self._after_step()
            raise
        full = self._full_folder(done)
        ending = "refused" if done.refused or full else "finished"
        self._end(ending, key, began, cost=done.cost, result=done.result)
        self._after_step()
        if full:
            journal.append("disk_full")
            raise StorageError(
                f"The step {step!r} failed, and the disk of {full} is full. Free some space, or "
                f"point {'XDG_STATE_HOME' if full == self._call.scratch.parent else 'TMPDIR'} at "
                "a larger disk, then go on; the step will be tried again."
            )
        return done

    def _full_folder(self, done: Done) -> Path | None:
        """The excuse for a failure. It holds once, since a candidate can fill a disk by itself."""
        failed = isinstance(done.result, dict) and done.result.get("error")
        if not failed or self.journal.note("disk_full"):
            return None
        folders = self._call.scratch.parent, Path(tempfile.gettempdir()), short_parent()
        return next(filter(is_full, folders), None)

    def _end(self, ending: str, key: str, began: float, **fields: Any) -> None:
        seconds = round(time.monotonic() - began, 3)
        self.journal.append(ending, key=key, seconds=seconds, **fields)
        self._call.emit(
            StepFinished(
                node_id=self.node_id,
                step=self.journal.latest(key).step,
                seconds=seconds,
                cumulative_cost=self._budget.cost,
                unpriced_calls=self._budget.unpriced_calls,
            )
        )

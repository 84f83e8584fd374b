"""One call's hold on a campaign: the lock, the clock, the money, and the way to stop."""

import contextlib
import hashlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER, storage_errors, sync, writing
from kapso.checkpoint.journal import Journal, steps_folder
from kapso.checkpoint.lock import WriterLock
from kapso.contracts.errors import StorageError
from kapso.contracts.events import Event, Notice
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import Settings
from kapso.contracts.steps import StepScope
from kapso.contracts.text import printable
from kapso.folders import PREFIX, remove, remove_abandoned, temporary_folder
from kapso.processes.trees import end_trees
from kapso.secrets import redact


class StopToken:
    """Stops a campaign, resumably, from any thread or from a signal handler."""

    def __init__(self) -> None:
        self.requested = False
        self._scope = StepScope()

    def stop(self, now: bool = False) -> None:
        """Start no further step. With `now`, also cut off the steps that are running."""
        self.requested = True
        if now:
            self._scope.cancel()


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


@attrs.frozen(kw_only=True)
class Call:
    """What a caller asks for, besides the settings."""

    on_event: Callable[[Event], object] | None = None
    stop: StopToken = attrs.field(factory=StopToken)
    iteration_evaluator: Callable[..., Any] | None = None
    allow_legacy_checkpoint: bool = False
    reads_file: bool = False
    """The settings come from a configuration file, or would if there were one."""
    by_hand: bool = False
    """The caller makes the edit, so no agent is run."""


class Accounts:
    """The spend: that of the finalized nodes, and what the open journals say."""

    def __init__(self) -> None:
        self.settled, self.settled_unpriced = 0.0, 0
        self.open: dict[str, Journal] = {}
        self._lock = threading.Lock()

    def totals(self) -> tuple[float, int]:
        """The known dollars, and the number of calls whose cost is unknown."""
        with self._lock:
            journals = list(self.open.values())
            cost = round(self.settled + sum(journal.cost for journal in journals), 10)
            return cost, self.settled_unpriced + sum(j.unpriced_calls for j in journals)

    def settle(self, journal: Journal) -> None:
        with self._lock:
            del self.open[journal.owner]
            self.settled = round(self.settled + journal.cost, 10)
            self.settled_unpriced += journal.unpriced_calls


class Session:
    """Writes nothing into the campaign before `begin`."""

    def __init__(self, call: Call, stack: contextlib.ExitStack) -> None:
        self.call, self.stack = call, stack
        self.accounts = Accounts()
        self.scope = StepScope(call.stop._scope)
        self.draining = False
        """Set when an error or the end of the campaign lets no further step start."""
        stack.enter_context(storage_errors())
        remove_abandoned()
        with writing(Path(tempfile.gettempdir())):
            self.scratch = stack.enter_context(temporary_folder())
        self.earlier_scratch: Path | None = None
        """That of the last call, if it was killed."""
        self.after_step: Callable[[], None] = lambda: None
        self._began, self.earlier_seconds = time.monotonic(), 0.0
        self._emitting = threading.RLock()
        self._said: set[str] = set()

    def attach(self, folder: Path) -> None:
        """Turn to the campaign in `folder`, and lock it if it has ever been locked."""
        self.folder, self.lock = folder, WriterLock(folder)
        self.lock.acquire(create=False)
        self.stack.callback(self.lock.release)

    def renew_scope(self) -> None:
        """Let steps run again after the candidates in flight were cancelled."""
        self.scope = StepScope(self.call.stop._scope)

    @property
    def stopping(self) -> bool:
        return self.draining or self.call.stop.requested or self.scope.cancelled

    @property
    def seconds(self) -> float:
        return round(self.earlier_seconds + time.monotonic() - self._began, 3)

    def spent_budget(self, settings: Settings) -> str | None:
        """The key of a budget that is used up."""
        if settings.cost_budget and self.accounts.totals()[0] >= settings.cost_budget - 1e-9:
            return "cost_budget"
        return (
            "time_budget" if settings.time_budget and self.seconds >= settings.time_budget else None
        )

    def emit(self, event: Event) -> None:
        if self.call.on_event:
            with self._emitting, blaming("on_event callback"):
                self.call.on_event(event)

    def say(self, text: str, warning: bool = False, topic: str = "") -> None:
        """Send a notice, once."""
        if text not in self._said:
            self._said.add(text)
            self.emit(Notice(printable(redact(text)), warning, topic))

    def journal(self, owner: str) -> Journal:
        """The open journal of this name."""
        if owner not in self.accounts.open:
            self.accounts.open[owner] = Journal(self.folder, owner)
        return self.accounts.open[owner]

    def begin(self) -> None:
        """Take the campaign over: clear up after a dead holder, and keep the lock file current."""
        self.lock.acquire(create=True)
        previous = self.lock.holder()
        cut = [
            (j, s) for j in self.accounts.open.values() for s in j.steps if s.status == "running"
        ]
        # With a live holder this folder is a copy, and the processes are the original's.
        if not previous.alive:
            if marks := [mark for _, step in cut for mark in step.processes]:
                end_trees(marks)
            if Path(previous.scratch).name.startswith(PREFIX):
                self.earlier_scratch = Path(previous.scratch)
                with contextlib.suppress(OSError):
                    remove(previous.scratch)
        # Before the announcement, after which a copy can no longer be told from the original.
        for journal, step in cut:
            journal.append("interrupted", key=step.key)
        self.lock.announce(self.scratch, self.seconds)
        self.stack.enter_context(self._heartbeat())
        state = self.folder / STATE_FOLDER
        with writing(state):
            for leftover in state.glob("*.tmp"):
                if not leftover.name.startswith("steering"):  # which others write
                    leftover.unlink()
            if not steps_folder(self.folder).exists():
                steps_folder(self.folder).mkdir()
                for folder in (state, self.folder, self.folder.parent):
                    sync(folder)

    @contextlib.contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """So that a kill forgets at most a second of the time budget."""
        over = threading.Event()

        def beat() -> None:
            last = False
            while not last:
                last = over.wait(1)
                with contextlib.suppress(StorageError):
                    self.lock.beat(self.seconds, last)

        thread = threading.Thread(target=beat, name="kapso-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

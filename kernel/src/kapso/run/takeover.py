"""Becomes a campaign's one writer, and clears up after one that was killed."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from kapso.checkpoint.files import STATE_FOLDER, sync, writing
from kapso.checkpoint.journal import steps_folder
from kapso.checkpoint.lock import WriterLock
from kapso.contracts.errors import StorageError
from kapso.folders import PREFIX, remove
from kapso.processes.trees import end_trees
from kapso.run.budget import Budget
from kapso.run.call import Call


def hold(call: Call, folder: Path) -> WriterLock:
    """Lock the campaign in `folder` for the call, if it has ever been locked. Writes nothing."""
    lock = WriterLock(folder)
    lock.acquire(create=False)
    call.stack.callback(lock.release)
    return lock


def take_over(call: Call, lock: WriterLock, budget: Budget) -> Path | None:
    """The first writes of a call. Returns the scratch folder of the writer before it."""
    lock.acquire(create=True)
    previous, folder, scratch = lock.holder(), lock.campaign, None
    cut = [(j, s) for j in budget.journals.values() for s in j.steps if s.status == "running"]
    # With a live holder this folder is a copy, and the processes are the original's.
    if not previous.alive:
        if marks := [mark for _, step in cut for mark in step.processes]:
            end_trees(marks)
        if Path(previous.scratch).name.startswith(PREFIX):
            with contextlib.suppress(OSError):
                remove(scratch := Path(previous.scratch))
    # Before the announcement, after which a copy can no longer be told from the original.
    for journal, step in cut:
        journal.append("interrupted", key=step.key)
    lock.announce(call.scratch, budget.seconds)
    call.stack.enter_context(_heartbeat(lock, budget))
    with writing(state := folder / STATE_FOLDER):
        for leftover in state.glob("*.tmp"):
            if not leftover.name.startswith(("steering", "rejections")):  # which others write
                leftover.unlink()
        if not steps_folder(folder).exists():
            steps_folder(folder).mkdir()
            for each in (state, folder, folder.parent):
                sync(each)
    return scratch


@contextlib.contextmanager
def _heartbeat(lock: WriterLock, budget: Budget) -> Iterator[None]:
    """So that a kill forgets at most a second of the time budget."""
    over = threading.Event()

    def beat() -> None:
        last = False
        while not last:
            last = over.wait(1)
            with contextlib.suppress(StorageError):
                lock.beat(budget.seconds, last)

    thread = threading.Thread(target=beat, name="kapso-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()

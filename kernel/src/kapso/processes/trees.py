"""Finds and ends everything that a started process has spawned."""

import contextlib
import fcntl
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator

import psutil

from kapso.contracts.steps import ProcessMark
from kapso.folders import temporary_folder

GRACE_SECONDS = 2.0
HIDES_ENVIRONMENTS = sys.platform == "darwin"  # those of the system's own programs
_GONE = (psutil.Error, OSError, SystemError)  # on macOS, the last for a process that is ending
_CLOCK_SLACK = 1.5  # the system derives start times from a boot time that can be adjusted


_listed: tuple[float, set[int]] = -math.inf, set()


def known_processes(max_age: float = 0.5) -> tuple[float, set[int]]:
    """When the ids were listed, and the ids. One program's last search serves the next's start."""
    global _listed
    if not 0 <= (now := time.monotonic()) - (listed := _listed)[0] < max_age:
        _listed = listed = now, set(psutil.pids())
    return listed


def start_time(pid: int) -> float | None:
    """When a process started, or None if it is gone."""
    try:
        return float(psutil.Process(pid).create_time())
    except _GONE:
        return None


def is_alive(pid: int, started: float | None) -> bool:
    """Whether `pid` is still the process that started at that time."""
    try:
        process = psutil.Process(pid)
        same = started is not None and abs(process.create_time() - started) < _CLOCK_SLACK
        return same and process.status() != psutil.STATUS_ZOMBIE
    except _GONE:
        return False


@contextlib.contextmanager
def marking_file(mark: ProcessMark) -> Iterator[tuple[int, ...]]:
    """Descriptors to pass on, by which a process is known although its variables cannot be read."""
    if not HIDES_ENVIRONMENTS:
        yield ()
        return
    with (
        temporary_folder() as folder,
        open(folder / mark.tag, "xb") as file,
        open(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 20), "wb") as beyond_a_shells_own,
    ):
        yield (beyond_a_shells_own.fileno(),)


def _is_tagged(process: psutil.Process, tags: set[str]) -> bool:
    with contextlib.suppress(*_GONE):
        if not tags.isdisjoint(process.environ()):
            return True
    # A child of ours holds all our files for a moment, between its fork and its exec.
    files = process.open_files() if HIDES_ENVIRONMENTS and process.ppid() != os.getpid() else ()
    return any(os.path.basename(file.path) in tags for file in files)


def _members(
    tags: set[str], sessions: set[int], older: Collection[int], apart: Collection[int | None]
) -> set[psutil.Process]:
    """The live processes in one of `sessions` or with one of `tags`, and their descendants."""
    found: set[psutil.Process] = set()
    for pid in known_processes(0)[1].difference(older, [os.getpid()]):
        with contextlib.suppress(*_GONE):
            if (session := os.getsid(pid)) in apart:
                continue
            process = psutil.Process(pid)
            if session in sessions or _is_tagged(process, tags):
                found.add(process)
    for process in list(found):
        with contextlib.suppress(*_GONE):
            if process.parent() not in found:
                found.update(process.children(recursive=True))
    return found


def _running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except _GONE:
        return False


def end_trees(
    marks: Collection[ProcessMark],
    *,
    own: bool = False,
    older: Collection[int] = (),
    apart: Collection[int | None] = (),
    first_signal: int = signal.SIGTERM,
    grace: float = GRACE_SECONDS,
    pause: Callable[[float], object] = time.sleep,
) -> int:
    """Ask the marked processes to end, kill those that stay, and return how many there were.

    A mark's id counts only while its start time matches, unless the marks are our `own`, whose
    ids cannot have been reused yet. Ids in `older` and the sessions in `apart` do not belong.
    """
    tags = {mark.tag for mark in marks}
    sessions = {m.pid for m in marks if m.pid and (own or is_alive(m.pid, m.started))}
    seen: set[psutil.Process] = set()
    asked: set[psutil.Process] = set()

    def search() -> set[psutil.Process]:
        return set(filter(_running, seen | _members(tags, sessions, older, apart)))

    deadline = time.monotonic() + grace
    while time.monotonic() < deadline + 5:
        # Look twice: a process in the middle of a fork or an exec can escape one search.
        if not (alive := search() or search()):
            break
        late = time.monotonic() >= deadline
        # What a program starts in order to tidy up is left in peace while that program lives.
        if late or asked.isdisjoint(alive):
            for process in (asked := alive):
                with contextlib.suppress(*_GONE):
                    process.send_signal(signal.SIGKILL if late else first_signal)
        seen |= alive
        pause(0.02)
    return len(seen)

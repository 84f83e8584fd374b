"""Caps the memory of all of a sandbox's processes together."""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

import psutil

import kapso

SMALLEST = 128 << 20
_SIZE = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*([MGT])(?:i?B)?\s*", re.IGNORECASE)


class MemoryExceeded(Exception):
    """The processes were ended because they took too much."""


def parse_size(text: str) -> int:
    """The bytes in a size such as `512M`."""
    match = _SIZE.fullmatch(text)
    size = int(float(match[1]) * 1024 ** (2 + "MGT".index(match[2].upper()))) if match else 0
    if not SMALLEST <= size < 1 << 62:
        raise ValueError(f"'memory' must be a size of 128M or more, such as 4G, not {text!r}")
    return size


def _exceeds(pid: int, limit: int) -> bool:
    resident, shares = 0, 0
    with contextlib.suppress(psutil.Error):
        processes = psutil.Process(pid).children(recursive=True)
        for process in processes:
            with contextlib.suppress(psutil.Error):
                resident += process.memory_info().rss
        # The cheap sum counts a shared page once per process, so it only raises the question.
        for process in processes if resident > limit else ():
            with contextlib.suppress(psutil.Error):
                shares += getattr(process.memory_full_info(), "pss", 0)
    return shares > limit


@contextlib.contextmanager
def capped(limit: int) -> Iterator[None]:
    """End what `run_process` starts in this context once it takes over `limit` bytes."""
    step, over = kapso.current_step(), threading.Event()
    pids: list[int] = []

    def started(mark: Any) -> None:
        pids.append(mark.pid)
        step.started(mark)

    def watch() -> None:
        while not over.wait(0.1):
            if any(_exceeds(pid, limit) for pid in pids):
                scope.cancel()

    scope = kapso.StepScope(step, on_process=started)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        with scope.entered():
            yield
    except kapso.StepCancelled:
        step.check()
        raise MemoryExceeded from None
    finally:
        over.set()
        watcher.join()

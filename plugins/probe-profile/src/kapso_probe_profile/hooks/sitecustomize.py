"""Samples the stacks of every Python process that finds this file on its path.

It runs in the user's own interpreter, which may be older and need not have Kapso. Each line of
its file is the `repr` of seconds and a stack of (file, function, line), innermost first.
"""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import sys
from time import perf_counter, process_time, sleep, thread_time

TYPE_CHECKING = False
if TYPE_CHECKING:  # what is imported here would be missing from the profile of the program's start
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    Stack = tuple[tuple[str, str, int], ...]

INTERVAL, WATCH_INTERVAL, TRACED_EVENTS, DEPTH = 0.004, 0.02, 60, 200
WAITS_FOR_OTHERS = (
    "/threading.py",
    "/queue.py",
    "/subprocess.py",
    "/futures/thread.py",
    "/multiprocessing/connection.py",
    "/multiprocessing/synchronize.py",
    "/multiprocessing/popen_fork.py",
    "/multiprocessing/pool.py",
    "/selectors.py",
)


def line_before(frame: FrameType) -> int:
    """For the jump at the end of a loop's round, which may have no line."""
    lines = (line for start, _, line in frame.f_code.co_lines() if line and start <= frame.f_lasti)
    return [0, *lines][-1]


def stack_of(frame: FrameType | None) -> Stack:
    stack: list[tuple[str, str, int]] = []
    while frame and len(stack) < DEPTH:
        code = frame.f_code
        if code.co_filename == __file__:
            stack.clear()
        else:
            name = getattr(code, "co_qualname", code.co_name)
            stack.append((code.co_filename, name, frame.f_lineno or line_before(frame)))
        frame = frame.f_back
    return tuple(stack)


class LineTimer:
    """Times a function's next few lines.

    Python handles a signal only at a call or at the end of a loop's round, so a sample finds the
    right loop but often the wrong line of it.
    """

    def __init__(self, frame: FrameType) -> None:
        self.seconds: dict[int, float] = {}
        self._code: CodeType = frame.f_code
        self._left, self._line = TRACED_EVENTS, 0
        self._since = 0.0
        frame.f_trace = self
        sys.settrace(self)

    def __call__(self, frame: FrameType, event: str, _: Any) -> LineTimer | None:
        now = perf_counter()
        if self._left <= 0:
            return None
        if self._line:
            self.seconds[self._line] = self.seconds.get(self._line, 0) + now - self._since
        running = frame.f_back if event == "return" else frame
        self._line = running.f_lineno or 0 if running and running.f_code is self._code else 0
        self._left -= 1
        if self._left <= 0:
            self.stop()
        self._since = perf_counter()
        return self

    def stop(self) -> None:
        self._left = 0
        if sys.gettrace() is self:
            sys.settrace(None)


class Sampler:
    """A signal samples the main thread at work. A thread samples its waits, and other threads."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.start()

    def start(self) -> None:
        self._seconds: dict[Stack, float] = {}
        self._timed: tuple[Stack, float, LineTimer] | None = None
        self._main, self._used, self._is_on = _thread.get_ident(), thread_time(), True
        self._path = f"{self._folder}/{os.getpid()}.python"
        signal.signal(signal.SIGPROF, self._sample)
        signal.siginterrupt(signal.SIGPROF, False)
        signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
        _thread.start_new_thread(self._watch, ())

    def after_fork(self) -> None:
        # A timer outlives `exec`, and would end a program that does not expect it.
        if not sys._getframe(1).f_code.co_filename.endswith("subprocess.py"):
            self.start()

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        self._is_on = False
        self._settle()
        self._write()

    def before(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def stopping(*arguments: Any, **named: Any) -> Any:
            self.stop()
            return function(*arguments, **named)

        return stopping

    def _add(self, stack: Stack, seconds: float) -> None:
        self._seconds[stack] = self._seconds.get(stack, 0) + seconds

    def _settle(self) -> None:
        timed, self._timed = self._timed, None
        if timed:
            stack, seconds, timer = timed
            timer.stop()
            (file, name, line), times = stack[0], timer.seconds
            if not times.get(line):
                times = {line: 1}  # it is not in a loop
            for each, time in times.items():
                self._add(((file, name, each), *stack[1:]), seconds * time / sum(times.values()))

    def _sample(self, _: int, frame: FrameType | None) -> None:
        if frame is None or frame.f_code.co_filename == __file__:
            return
        try:
            seconds = thread_time() - self._used
            self._settle()
            # At a function's very start, the time was its caller's.
            if frame.f_back and frame.f_lineno == frame.f_code.co_firstlineno and frame.f_lasti < 5:
                frame = frame.f_back
            stack = stack_of(frame)
            if stack and sys.gettrace() is None:
                self._timed = stack, seconds, LineTimer(frame)
            else:
                self._add(stack, seconds)
        except RecursionError:
            pass
        self._used = thread_time()

    def _watch(self) -> None:
        clock, used, ticks = perf_counter(), process_time(), 0
        while self._is_on:
            sleep(WATCH_INTERVAL)
            seconds, is_idle = perf_counter() - clock, process_time() - used < WATCH_INTERVAL / 20
            stacks = {
                thread: stack
                for thread, frame in sys._current_frames().items()
                if (stack := stack_of(frame)) and not stack[0][0].endswith(WAITS_FOR_OTHERS)
            }
            main = stacks.pop(self._main, None)
            if is_idle:
                busy = [main] if main else list(stacks.values())
            else:  # a thread in the background may only be asleep
                busy = [] if main else list(stacks.values())
            for stack in busy:
                self._add(stack, seconds / len(busy))
            if (ticks := ticks + 1) % 10 == 0:  # a pool's worker is killed without a word
                self._write()
            clock, used = perf_counter(), process_time()

    def _write(self) -> None:
        taken, self._seconds = self._seconds, {}
        text = "".join(f"{(seconds, stack)!a}\n" for stack, seconds in list(taken.items()))
        with open(self._path, "ab", buffering=0) as file:
            file.write(text.encode())


def run_the_hidden_module() -> None:
    """The user's own `sitecustomize`, which comes later on the path."""
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


if os.environ.get("KAPSO_SAMPLES"):
    sampler = Sampler(os.environ["KAPSO_SAMPLES"])
    atexit.register(sampler.stop)
    os.register_at_fork(after_in_child=sampler.after_fork)
    for name in ("_exit", "execv", "execve"):
        setattr(os, name, sampler.before(getattr(os, name)))
    run_the_hidden_module()

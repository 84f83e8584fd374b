"""Starts a program so that it can neither outlive its step nor exhaust our memory."""

import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import attrs

from kapso.contracts.fence import current_fence
from kapso.contracts.steps import ProcessMark, current_step
from kapso.processes import watchdog
from kapso.processes.fence import fence_fault, require_fence, start
from kapso.processes.output import Lines, Log, Stream
from kapso.processes.trees import (
    GRACE_SECONDS,
    end_trees,
    known_processes,
    marking_file,
    start_time,
)
from kapso.secrets import secrets_in

# These would point a child's `git` at the repository of whoever started us, such as a hook.
_GIT_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SHUT_DOWN = (-signal.SIGTERM, 128 + signal.SIGTERM)


@attrs.frozen(kw_only=True)
class ProcessResult:
    """How a program ended. The texts are the last 256 KiB, masked unless asked for raw."""

    returncode: int
    stdout: str
    stderr: str
    output: str
    """Both streams together."""
    timed_out: bool
    seconds: float

    @property
    def failure(self) -> str | None:
        """Words such as "exited with status 1", or None after success."""
        if self.timed_out:
            return f"timed out after {self.seconds:.3g} s"
        if self.returncode < 0:
            return f"was killed by signal {-self.returncode}"
        return f"exited with status {self.returncode}" if self.returncode else None


@contextlib.contextmanager
def open_process(
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    stdin: int | IO[bytes] = subprocess.PIPE,
    stderr: int | IO[bytes] = subprocess.PIPE,
    stop_signal: int = signal.SIGTERM,
    grace: float = GRACE_SECONDS,
    pause: Callable[[float], object] = time.sleep,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program to talk with, inside the current fence, and end its whole tree afterwards.

    The caller reads the pipes, keeps time and heeds `current_step()`. Ending sends
    `stop_signal`, waits up to `grace` seconds by calls of `pause`, and then kills.
    """
    step = current_step()
    step.check()
    fence, writable = current_fence(cwd), None
    if fence and fence.mode == "required":
        require_fence()
    if fence and fence.mode != "off" and not fence_fault():
        # A program may open its error stream anew, as /dev/stderr.
        log = getattr(stderr, "name", None)
        writable = (*fence.writable, Path(log)) if isinstance(log, str) else fence.writable
    mark = ProcessMark(f"KAPSO_PROCESS_{os.urandom(8).hex().upper()}")
    variables = {**(os.environ if env is None else env), mark.tag: "1", "PWD": str(cwd)}
    for name, value in {**(fence.variables if fence else {}), **step.variables()}.items():
        if variables.get(name) == os.environ.get(name):  # the caller has no value of its own
            variables[name] = value
    for name in _GIT_LOCATIONS:
        variables.pop(name, None)
    began, older = known_processes()
    with contextlib.ExitStack() as stack:
        watchdog.note(mark, running=True)
        stack.callback(watchdog.note, mark, running=False)
        process = start(
            command,
            writable,
            cwd=cwd,
            env=variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            start_new_session=True,
            pass_fds=stack.enter_context(marking_file(mark)),
        )
        stack.enter_context(process)
        try:
            mark = ProcessMark(mark.tag, process.pid, start_time(process.pid))
            watchdog.note(mark, running=True)
            step.started(mark)
            yield process
        finally:
            if time.monotonic() - began > 10:  # long enough for ids to have been reused
                older = set()
            end_trees(
                [mark],
                own=True,
                older=older - {process.pid},
                apart=watchdog.other_sessions(mark),
                first_signal=stop_signal,
                grace=grace,
                pause=pause,
            )


class _Pump:
    """Moves a process's output into its streams."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        self.selector = stack.enter_context(selectors.PollSelector())
        self.error: Exception | None = None

    def watch(self, descriptor: int, stream: Stream | None) -> None:
        self.stack.callback(os.close, descriptor)
        self.selector.register(descriptor, selectors.EVENT_READ, stream)

    def __call__(self, timeout: float) -> bool:
        """Wait for output or for the exit. Never raises, since it also runs during clean-up."""
        ready = self.selector.select(timeout)
        for key, _ in ready:
            data = os.read(key.fd, 1 << 16) if key.data else b""
            if not data:
                self.selector.unregister(key.fd)
            elif self.error is None:
                try:
                    key.data.feed(data)
                except Exception as error:
                    self.error = error
        return bool(ready)


def run_process(
    command: str | Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    stdin: str | None = None,
    timeout: float | None = None,
    log_path: Path | None = None,
    on_line: Callable[[str], object] | None = None,
    stop_signal: int = signal.SIGTERM,
    grace: float = GRACE_SECONDS,
    raw: bool = False,
    defer: bool = False,
    errors: str = "replace",
    meanwhile: Callable[[], object] = lambda: None,
) -> ProcessResult:
    """Run a shell command or an argument list to its end, and leave nothing of it running.

    `on_line` gets each line of standard output, decoded with these `errors`; with `defer`, only
    after the program's end or 128 MiB, so that reading does not slow it. With `raw`, those lines
    and the result's `stdout` are not masked, so that they can be parsed: mask what you show of
    them. `log_path` is appended to. `meanwhile` is called often while the program runs. Raises
    StepCancelled if the current step is cancelled, and OSError if the program cannot start.
    """
    step, log = current_step(), Log(log_path)
    secrets = secrets_in(os.environ) | secrets_in(env or {})
    with contextlib.ExitStack() as stack:
        spool = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 20)) if defer else None
        lines = Lines(on_line, spool, errors) if on_line else None
        out, err = Stream(log, secrets, lines.add if lines else None, raw), Stream(log, secrets)
        source: Any = subprocess.DEVNULL
        if stdin is not None:
            source = stack.enter_context(tempfile.TemporaryFile())
            source.write(stdin.encode(errors="replace"))
            source.seek(0)
        pump = _Pump(stack)
        with open_process(
            command,
            cwd=cwd,
            env=env,
            stdin=source,
            stop_signal=stop_signal,
            grace=grace,
            pause=pump,
        ) as process:
            began = step.clock()
            assert process.stdout and process.stderr
            pump.watch(os.dup(process.stdout.fileno()), out)
            pump.watch(os.dup(process.stderr.fileno()), err)
            with contextlib.suppress(AttributeError, OSError):  # Linux can wake us at the exit
                pump.watch(os.pidfd_open(process.pid), None)
            deadline = began + (float("inf") if timeout is None else timeout)
            while process.poll() is None and step.clock() < deadline:
                if step.cancelled or pump.error:
                    break
                pump(0.05 if pump.selector.get_map() else 0.001)
                meanwhile()
            seconds, finished = step.clock() - began, process.poll() is not None
        # Bounded, in case something that we could not find still writes to a pipe.
        for _ in range(64):
            if not pump(0):
                break
        if pump.error:
            raise pump.error
        out.feed(b"")
        err.feed(b"")
        log.close()
        if lines:
            lines.flush()
    if finished and process.returncode in _SHUT_DOWN:
        step.sleep(0.5)  # a shutdown signals the program along with us, in either order
    if not finished or process.returncode:
        step.check()
    return ProcessResult(
        returncode=process.returncode,
        stdout=out.text(),
        stderr=err.text(),
        output=log.text(),
        timed_out=not finished,
        seconds=seconds,
    )

"""Ends our processes when we die, by SIGKILL too.

A shell in a session of its own reads notes from a pipe. The pipe closes when this process
ends; unless the last note says that nothing is running, the shell then runs this module.
"""

import os
import subprocess
import sys
import threading

from kapso.contracts.steps import ProcessMark
from kapso.processes.trees import end_trees

# Only built-ins, since PATH may lack everything else. A torn last line is passed over.
_SCRIPT = 'notes=; while read -r line; do notes=$line; done; [ -z "$notes" ] || exec "$@" $notes'
_lock = threading.Lock()
_running: dict[str, ProcessMark] = {}
_pipe: int | None = None


def _start() -> int:
    reading, writing = os.pipe()
    command = ["sh", "-c", _SCRIPT, "kapso-watchdog", sys.executable, "-P", "-m", __name__]
    nowhere = subprocess.DEVNULL
    shell = subprocess.Popen(
        command,
        executable="/bin/sh",
        stdin=reading,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
    )
    shell.returncode = 0  # it is meant to outlive us, so nothing is to wait for it or warn of it
    os.close(reading)
    return writing


def note(mark: ProcessMark, running: bool) -> None:
    """Tell the watchdog that a process is about to start, has started or is over."""
    global _pipe
    with _lock:
        if running:
            _running[mark.tag] = mark
        else:
            _running.pop(mark.tag, None)
        line = " ".join(f"{m.tag}:{m.pid or 0}" for m in _running.values()).encode() + b"\n"
        if _pipe is not None:
            try:
                os.write(_pipe, line)
                return
            except BrokenPipeError:
                os.close(_pipe)
        _pipe = _start()
        os.write(_pipe, line)


def other_sessions(mark: ProcessMark) -> set[int | None]:
    """Those of the other programs that are running."""
    return {other.pid for other in _running.copy().values()} - {mark.pid}


def _forget() -> None:
    """A forked child must not hold the pipe open, and gets a watchdog of its own."""
    global _lock, _pipe
    if _pipe is not None:
        os.close(_pipe)
    _lock, _pipe = threading.Lock(), None
    _running.clear()


os.register_at_fork(after_in_child=_forget)

if __name__ == "__main__":
    pairs = (argument.split(":") for argument in sys.argv[1:])
    end_trees([ProcessMark(tag, int(pid)) for tag, pid in pairs], own=True)

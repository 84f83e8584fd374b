"""Ends our processes when we die, by SIGKILL too.

A shell in a session of its own waits for a pipe, which closes when this process ends. It then
reads which programs were running from a file, and if there were any, runs this module on them.
"""

import os
import select
import subprocess
import sys
import tempfile
import threading

from kapso.contracts.steps import ProcessMark
from kapso.processes.trees import end_trees

# Only built-ins, since PATH may lack everything else. The file is its standard output.
_SCRIPT = 'read -r notes; read -r notes <&1; [ -z "$notes" ] || exec "$@" $notes'
_ROOM = 16 << 10
"""Bytes that the file takes at once, so that a disk which fills up later stops no note."""
_lock = threading.Lock()
_running: dict[str, ProcessMark] = {}
_watchdog: "_Watchdog | None" = None


class _Watchdog:
    def __init__(self) -> None:
        with tempfile.TemporaryFile(buffering=0) as file:
            os.pwrite(file.fileno(), b"\n" * _ROOM, 0)
            self.notes = os.dup(file.fileno())
        reading, self._pipe = os.pipe()
        command = ["sh", "-c", _SCRIPT, "kapso-watchdog", sys.executable, "-P", "-m", __name__]
        shell = subprocess.Popen(
            command,
            executable="/bin/sh",
            stdin=reading,
            stdout=self.notes,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        shell.returncode = 0  # it is meant to outlive us, so nothing waits for it or warns of it
        os.close(reading)

    @property
    def is_gone(self) -> bool:
        (poll := select.poll()).register(self._pipe, select.POLLOUT)
        return any(event != select.POLLOUT for _, event in poll.poll(0))

    def close(self) -> None:
        os.close(self._pipe)
        os.close(self.notes)


def note(mark: ProcessMark, running: bool) -> None:
    """Tell the watchdog that a process is about to start, has started or is over."""
    global _watchdog
    with _lock:
        if running:
            _running[mark.tag] = mark
        else:
            _running.pop(mark.tag, None)
        if _watchdog is None or _watchdog.is_gone:
            old, _watchdog = _watchdog, _Watchdog()
            if old:
                old.close()
        line = " ".join(f"{m.tag}:{m.pid or 0}" for m in _running.values()).encode() + b"\n"
        os.pwrite(_watchdog.notes, line, 0)


def other_sessions(mark: ProcessMark) -> set[int | None]:
    """Those of the other programs that are running."""
    return {other.pid for other in _running.copy().values()} - {mark.pid}


def _forget() -> None:
    """A forked child must not hold the pipe open, and gets a watchdog of its own."""
    global _lock, _watchdog
    if _watchdog:
        _watchdog.close()
    _lock, _watchdog = threading.Lock(), None
    _running.clear()


os.register_at_fork(after_in_child=_forget)

if __name__ == "__main__":
    pairs = (argument.split(":") for argument in sys.argv[1:])
    end_trees([ProcessMark(tag, int(pid)) for tag, pid in pairs], own=True)

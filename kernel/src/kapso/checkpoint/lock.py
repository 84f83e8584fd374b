"""Admits one writer to a campaign. The lock file also says who that is, or was."""

import contextlib
import fcntl
import json
import os
import socket
import time
from pathlib import Path

import attrs

from kapso.checkpoint.files import STATE_FOLDER, writing
from kapso.contracts.codec import structure
from kapso.contracts.errors import CampaignInUseError, ConfigurationError
from kapso.processes.trees import is_alive, start_time

_RECORD_BYTES = 2048
_SILENT_SECONDS = 15
_PATIENCE_SECONDS = 3
_held: set["WriterLock"] = set()


@attrs.frozen(kw_only=True)
class Holder:
    """The last process that wrote to a campaign."""

    pid: int = 0
    """0 once it has let go in good order."""
    started: float | None = None
    host: str = ""
    inode: int = 0
    """Of the lock file, by which a copy of a live campaign is told from the original."""
    scratch: str = ""
    seconds: float = 0.0
    """The campaign's running time at the last heartbeat."""
    heartbeat: float = 0.0

    @property
    def alive(self) -> bool:
        if self.host == socket.gethostname():
            return bool(self.pid) and is_alive(self.pid, self.started)
        return bool(self.pid) and time.time() - self.heartbeat < _SILENT_SECONDS


class WriterLock:
    """A `flock`, which the system releases when its holder dies. Taking it changes no file."""

    def __init__(self, campaign: Path) -> None:
        self.campaign = campaign
        self.path = campaign / STATE_FOLDER / "lock"
        self._descriptor: int | None = None
        self._own: Holder | None = None

    def holder(self) -> Holder:
        try:
            return structure(json.loads(self.path.read_bytes()), Holder)
        except (OSError, ValueError, RecursionError, ConfigurationError):
            return Holder()

    def live_holder(self) -> Holder | None:
        """The process that is writing now, found without taking the lock."""
        holder = self.holder()
        with contextlib.suppress(OSError):
            if holder.alive and holder.inode == self.path.stat().st_ino:
                return holder
        return None

    def acquire(self, create: bool) -> None:
        """Take the lock. Without `create`, do nothing in a folder that has no lock file."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._descriptor is None and (create or self.path.is_file()) and not self._take():
            # A holder without a live record is about to announce itself, or is just dying.
            if (holder := self.live_holder()) or time.monotonic() > deadline:
                who = f"process {holder.pid} on {holder.host}" if holder else "a starting process"
                raise CampaignInUseError(
                    f"The campaign {self.campaign} is in use by {who}. Wait for it, or stop it."
                )
            time.sleep(0.02)

    def _take(self) -> bool:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(descriptor)
                if isinstance(error, BlockingIOError):
                    return False
                raise
        self._descriptor = descriptor
        _held.add(self)
        return True

    def announce(self, scratch: Path, seconds: float) -> None:
        self._own = Holder(
            pid=os.getpid(),
            started=start_time(os.getpid()),
            host=socket.gethostname(),
            inode=self.path.stat().st_ino,
            scratch=str(scratch),
        )
        self.beat(seconds)

    def beat(self, seconds: float, last: bool = False) -> None:
        assert self._own and self._descriptor is not None
        pid = 0 if last else self._own.pid
        holder = attrs.evolve(self._own, pid=pid, seconds=seconds, heartbeat=time.time())
        # In place and of one length, so that it needs no new disk space and is never empty.
        with writing(self.path):
            record = json.dumps(attrs.asdict(holder)).ljust(_RECORD_BYTES)
            os.pwrite(self._descriptor, record.encode(), 0)

    def release(self) -> None:
        if self._descriptor is not None:
            # Closing is not enough while another thread's child is between fork and exec.
            with contextlib.suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            self._close()

    def _close(self) -> None:
        assert self._descriptor is not None
        _held.discard(self)
        os.close(self._descriptor)
        self._descriptor = None


def _forget() -> None:
    """A forked child would keep the lock after its holder's death."""
    for lock in list(_held):
        lock._close()


os.register_at_fork(after_in_child=_forget)

"""Admits one writer to a campaign. The lock file also says who that is, or was."""

import fcntl
import json
import os
import socket
import time
from pathlib import Path

import attrs

from kapso.checkpoint.files import STATE_FOLDER, writing
from kapso.contracts.errors import CampaignInUseError
from kapso.processes.trees import is_alive, start_time

_RECORD_BYTES = 2048
_SILENT_SECONDS = 15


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
            return Holder(**json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return Holder()

    def live_holder(self) -> Holder | None:
        """The process that is writing now, found without taking the lock."""
        holder = self.holder()
        return holder if holder.alive and holder.inode == self.path.stat().st_ino else None

    def acquire(self, create: bool) -> None:
        """Take the lock. Without `create`, do nothing in a folder that has no lock file."""
        if self._descriptor is not None or not (create or self.path.is_file()):
            return
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o644)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            holder = self.live_holder()
            who = f"process {holder.pid} on {holder.host}" if holder else "a starting process"
            raise CampaignInUseError(
                f"The campaign {self.campaign} is in use by {who}. Wait for it, or stop it."
            ) from None
        self._descriptor = descriptor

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
            os.close(self._descriptor)
            self._descriptor = None

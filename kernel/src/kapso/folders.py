"""Temporary folders, and their removal whatever a program has left in them."""

import contextlib
import fcntl
import functools
import os
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

PREFIX = "kapso-run-"
_LONGEST_PATH = 512  # with one more name, still within what every system takes


@functools.lru_cache(64)
def _resolved(parent: Path) -> Path:
    return parent.resolve()


def _removed_as_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError:
        return False
    return True


def remove(path: str | os.PathLike[str]) -> None:
    """Delete whatever is there, however deep or protected. No link or mount is followed."""
    top = os.fspath(path)
    try:
        found = os.lstat(top)
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stat.S_ISDIR(found.st_mode):
        os.unlink(top)
        return
    if _removed_as_empty(top):
        return
    device, pending, emptied = os.stat(os.path.dirname(top) or ".").st_dev, [top], []
    while pending:
        found = os.lstat(folder := pending.pop())
        if found.st_dev != device:
            continue
        if found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(folder, stat.S_IRWXU)
        if len(os.fsencode(folder)) > len(os.fsencode(top)) + _LONGEST_PATH:
            os.rename(folder, folder := os.path.join(top, os.urandom(8).hex()))
        emptied.append(folder)
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
            elif not _removed_as_empty(entry.path):
                pending.append(entry.path)
    for folder in reversed(emptied):
        os.rmdir(folder)


@contextlib.contextmanager
def removing(folder: Path) -> Iterator[Path]:
    """Delete the folder when the context ends, as far as that can be done."""
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            remove(folder)


def _own_prefix() -> str:
    """Names the host, since a lock on a shared folder may not be seen by another."""
    return f"{PREFIX}{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def state_folder() -> Path:
    """Holds the checkouts, where no cleaner of temporary files reaches them."""
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return _resolved(Path(base, "kapso").absolute())


def lasting_parent() -> Path:
    """`state_folder`, or the temporary folder for a user who has no home to write to."""
    with contextlib.suppress(OSError):
        (folder := state_folder()).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return Path(tempfile.gettempdir())


def short_parent() -> Path:
    """A temporary folder under which programs can still make sockets, whose paths are short."""
    usual = _resolved(Path(tempfile.gettempdir()))
    return Path("/tmp") if len(bytes(usual)) > 40 and os.access("/tmp", os.W_OK) else usual


@contextlib.contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty private folder for the context. After a kill, `remove_abandoned` finds it."""
    parent = _resolved(Path(parent or tempfile.gettempdir()).absolute())
    with contextlib.ExitStack() as stack:
        while True:  # until the lock is ours before another process clears up
            folder = Path(tempfile.mkdtemp(prefix=_own_prefix(), dir=parent))
            with contextlib.suppress(OSError):  # also where folders cannot be locked
                stack.enter_context(_locked(folder, fcntl.LOCK_SH))
            if folder.is_dir():
                break
        yield stack.enter_context(removing(folder))


def remove_abandoned() -> None:
    """Delete this user's temporary folders whose process has died."""
    with contextlib.suppress(OSError):
        parents = {Path(tempfile.gettempdir()), short_parent(), state_folder()}
        for folder in (found for parent in parents for found in parent.glob(f"{PREFIX}*")):
            with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if folder.lstat().st_uid != os.getuid():
                    continue
                if re.fullmatch(rf"{_own_prefix()}\w{{8}}", folder.name):
                    remove(folder)
                elif re.fullmatch(rf"{PREFIX}\w+", folder.name):
                    folder.rmdir()  # release 0.1 took no lock, so only an empty one can go

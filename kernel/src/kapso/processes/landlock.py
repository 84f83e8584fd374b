"""Linux's Landlock, for writes alone. As a script, it runs a command: `PATH... -- COMMAND...`."""

import ctypes
import os
import signal
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_NO_NEW_PRIVILEGES = 38
_WRITE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_DEVICES = ("/dev", "/proc")  # whose files can be written, as CUDA does, and none made or removed
_libc = ctypes.PyDLL(None, use_errno=True)  # its calls are too short to let other threads run
if sys.platform == "linux":  # five words, each a number or an address
    _libc.syscall.argtypes = _libc.prctl.argtypes = [ctypes.c_void_p] * 5


def _call(name: str, *arguments: int | bytes | None) -> int:
    if (result := int(getattr(_libc, name)(*arguments))) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _allow(rules: int, path: str, flags: int, access: int) -> bool:
    try:
        place = os.open(path, os.O_PATH | flags)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    try:
        _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", access, place), 0)
    finally:
        os.close(place)
    return True


def restrict(writable: Iterable[str]) -> None:
    """Bind the calling thread for good, and whatever it starts."""
    version = _call("syscall", _CREATE_RULESET, None, 0, 1, 0)
    on_files = _WRITE | _TRUNCATE * (version >= 3)
    on_folders = on_files | _REMOVE_AND_MAKE | _MOVE * (version >= 2)
    rules = _call("syscall", _CREATE_RULESET, struct.pack("=Q", on_folders), 8, 0, 0)
    with open(rules):
        for path in (*_DEVICES, "/dev/shm", *writable):
            if path in _DEVICES or not _allow(rules, path, os.O_DIRECTORY, on_folders):
                _allow(rules, path, 0, on_files)
        _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        _call("syscall", _RESTRICT_SELF, rules, 0, 0, 0)


if __name__ == "__main__":
    restrict(sys.argv[1 : (end := sys.argv.index("--"))])
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and so by what it becomes
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(sys.argv[end + 1], sys.argv[end + 1 :])

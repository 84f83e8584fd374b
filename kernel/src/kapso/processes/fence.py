"""Starts a program that can write only to given paths: by Landlock, or on macOS by Seatbelt."""

import _thread
import errno
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from kapso.contracts.errors import RunStoppedError
from kapso.folders import short_parent, temporary_folder
from kapso.processes import landlock


def seatbelt(writable: Iterable[Path]) -> list[str]:
    """The words before a command on macOS. The paths are parameters, and so need no quoting."""
    paths = dict(enumerate(map(os.path.realpath, (Path("/dev"), *writable))))
    allowed = " ".join(f'(subpath (param "P{number}"))' for number in paths)
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {allowed})"
    return ["/usr/bin/sandbox-exec", "-p", profile, *(f"-DP{n}={p}" for n, p in paths.items())]


def start(
    command: str | Sequence[str], writable: Sequence[Path] | None, **options: Any
) -> subprocess.Popen[bytes]:
    """`Popen`, for a shell command too, with `cwd` and `env`. None for `writable` is no fence."""
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
    if sys.platform == "darwin":
        # The system's own programs drop these from the environment that they are started with.
        libraries = [f"{k}={v}" for k, v in options["env"].items() if k.startswith("DYLD_")]
        if isinstance(command, str) and libraries:
            words = [*words[:2], f'export "$@"; set --; {command}', words[0], *libraries]
        elif writable is not None:
            name = os.path.join(options["cwd"], words[0]) if "/" in str(words[0]) else words[0]
            if not shutil.which(name, path=options["env"].get("PATH")):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), words[0])
            words = ["/usr/bin/env", *libraries, *words] if libraries else words
        before = [] if writable is None else [*seatbelt(writable), "--"]
        return subprocess.Popen([*before, *words], **options)
    if writable is None:
        return subprocess.Popen(words, **options)

    started: Future[subprocess.Popen[bytes]] = Future()

    def fenced() -> None:
        try:
            landlock.restrict(map(str, writable))
            started.set_result(subprocess.Popen(words, **options))
        except BaseException as error:
            started.set_exception(error)

    # Landlock binds a thread for good, so this one ends. `Thread` would wait for its start too.
    _thread.start_new_thread(fenced, ())
    return started.result()


def starter() -> tuple[str, ...]:
    """See `Fence.starter`. Seatbelt does not nest."""
    nests = sys.platform != "darwin" and not fence_fault()
    return (sys.executable, "-I", "-S", landlock.__file__) if nests else ()


@functools.cache
def fence_fault() -> str | None:
    """Why no fence works here. None once one write has passed and another has been denied."""
    in_memory = short_parent().is_relative_to("/dev")  # which every fence leaves open
    with temporary_folder(Path("/tmp") if in_memory else short_parent()) as folder:
        (inside := folder / "inside").mkdir()
        options = {"cwd": folder, "env": {}, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        try:
            said = start(": >inside/file; : >file", [inside], **options).communicate()[1]
        except OSError as error:
            return f"{'Seatbelt' if sys.platform == 'darwin' else 'Landlock'}: {error.strerror}"
        if (folder / "file").exists():
            return "a write outside it was not denied"
        return None if (inside / "file").exists() else said.decode(errors="replace").strip() or "?"


def require_fence() -> None:
    if fault := fence_fault():
        raise RunStoppedError(
            f"No fence works on this machine ({fault}), so code that a model wrote could change "
            "any of your files. The fence needs Linux 5.13 or later with Landlock, or macOS "
            "outside any other sandbox. To run without it, as in a throwaway container, give "
            "--no-fence or set `fence: false`."
        )

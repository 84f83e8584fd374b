"""Lays out the file system that a sandbox sees: nothing but what is listed here."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /sys /nix/store"


def _with_interpreter(folder: Path) -> Iterator[Path]:
    """A folder and, if it is a virtual environment, the Python from which it was made."""
    yield folder
    if os.path.isfile(settings := folder / "pyvenv.cfg"):
        for home in re.findall(r"(?m)^home *= *(/.*\S)", settings.read_text(errors="replace")):
            yield Path(home).parent


def _tools() -> Iterator[Path]:
    """The folders on PATH, with what an environment or a version manager keeps beside them."""
    for folder in map(Path, os.get_exec_path()):
        marks = (folder.parent / name for name in ("pyvenv.cfg", "conda-meta"))
        whole = folder.name == "shims" or any(map(os.path.exists, marks))
        yield from _with_interpreter(folder.parent if whole else folder)


def readable(granted: Iterable[Path], private: Iterable[Path]) -> set[Path]:
    """The system, the programs and what the user `granted`, under their names and real paths.

    Nothing is included unasked if it holds one of the `private` folders.
    """
    python = map(Path, (sys.prefix, sys.base_prefix, *sys.path))
    closed = {
        above for folder in private for above in (folder.resolve(), *folder.resolve().parents)
    }
    paths = [p for p in (*python, *_tools()) if p.is_absolute() and p.resolve() not in closed]
    paths += map(Path, SYSTEM.split())
    paths += (path for folder in granted for path in _with_interpreter(folder))
    return {
        Path(spell(path))
        for path in paths
        if os.path.exists(path)
        for spell in (os.path.abspath, os.path.realpath)
    }


def arguments(
    visible: set[Path], hidden: Iterable[Path], workdir: Path, spare: Path, writable: Iterable[Path]
) -> list[str]:
    """The mount options. Each `hidden` folder is replaced by an empty one under `spare`.

    Those are on disk, since a tmpfs would be memory that the cap does not count.
    """
    mounts = {path: ["--ro-bind", str(path)] for path in visible}
    for number, folder in enumerate(hidden):
        if folder not in mounts and folder != folder.parent:
            (empty := spare / str(number)).mkdir()
            mounts[folder] = ["--bind", str(empty)]
    for path in filter(Path.exists, writable):
        for place in {path, path.resolve()}:
            mounts = {p: how for p, how in mounts.items() if not p.is_relative_to(place)}
            mounts[place] = ["--bind", str(place)]
    mounts[workdir] = ["--bind", str(workdir)]
    if (entry := workdir / ".git").exists():  # which Kapso follows, outside the sandbox
        mounts[entry] = ["--ro-bind", str(entry)]
    options = ["--proc", "/proc", "--dev", "/dev"]
    for path in sorted(mounts):
        above = next((mounts[parent][0] for parent in path.parents if parent in mounts), None)
        if not above == mounts[path][0] == "--ro-bind":
            options += [*mounts[path], str(path)]
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/"]

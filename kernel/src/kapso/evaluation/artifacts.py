"""Copies artifacts out of a checkout, and into one. No link is followed out of it."""

import mmap
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kapso.checkpoint.files import writing
from kapso.contracts.patterns import matches
from kapso.folders import remove
from kapso.secrets import redact, secrets_held
from kapso.workspace.entries import MAX_DEPTH, inside

MAX_ARTIFACT_BYTES, MAX_ARTIFACT_FILES = 10 << 30, 1000
PROBLEMS = ".problems"
"""The ending of the file, beside a job's folder of artifacts, that says what was left out."""
_PROBLEMS_NAMED = 5


def _entries(root: Path, name: str = "") -> Iterator[str]:
    """All but folders, at or under `name`. Git's files and virtual environments are passed over."""
    if (path := root / name).is_symlink() or not path.is_dir():
        yield from [name] if name and os.path.lexists(path) else ()
    elif name.count("/") < MAX_DEPTH and os.access(path, os.R_OK | os.X_OK):
        children = sorted({*os.listdir(path)} - {".git"})
        for child in () if name and "pyvenv.cfg" in children else children:
            yield from _entries(root, f"{name}/{child}" if name else child)


def files_in(workdir: Path) -> set[str]:
    return {name for name in _entries(workdir) if "__pycache__" not in name}


def next_tick(workdir: Path) -> int:
    """A time on the file system's clock that is later than every change so far."""
    os.utime(workdir)
    before = workdir.stat().st_ctime_ns
    while (now := workdir.stat().st_ctime_ns) == before:
        time.sleep(0.001)
        os.utime(workdir)
    return now


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    if source.stat().st_mode & 0o100:
        target.chmod(target.stat().st_mode | 0o111)


def _secrets(file: Path) -> str:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as content:
        return ", ".join(sorted({*secrets_held(content).values()}))


def collect(workdir: Path, patterns: Sequence[str], since: int, folder: Path) -> None:
    """Only what was written `since` the job began, so that no kept file of another passes."""
    root, room, count, problems = workdir.resolve(), MAX_ARTIFACT_BYTES, 0, []
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name in (name for name in _entries(workdir) if matches(name, patterns)):
            file = Path(os.path.realpath(workdir / name))
            if not (file.is_relative_to(root) and file.is_file()):
                if (workdir / name).lstat().st_ctime_ns >= since:
                    problems.append(f"{name} is no file in the checkout, nor a link to one")
            elif (found := file.stat()).st_ctime_ns < since:
                continue
            elif found.st_size > room:
                limit = f"{MAX_ARTIFACT_BYTES / 2**30:g} GiB"
                problems.append(f"{name} has {found.st_size:,} bytes and passes {limit} in all")
            elif count == MAX_ARTIFACT_FILES:
                problems.append(f"{name} passes the limit of {MAX_ARTIFACT_FILES:,} files")
            elif not os.access(file, os.R_OK):
                problems.append(f"{name} cannot be read")
            elif found.st_size and (held := _secrets(file)):
                problems.append(f"{name} holds the value of the secret {held}")
            else:
                _copy(file, folder / name)
                room, count = room - found.st_size, count + 1
        if len(problems) > _PROBLEMS_NAMED:
            problems[_PROBLEMS_NAMED:] = [f"and {len(problems) - _PROBLEMS_NAMED:,} more"]
        if problems:
            Path(f"{folder}{PROBLEMS}").write_text(redact("; ".join(problems)), errors="replace")


def remove_kept(workdir: Path, patterns: Sequence[str], keep: Sequence[str]) -> None:
    """Delete the artifacts that earlier jobs left in the paths of `keep`."""
    for kept in (Path(path).as_posix() for path in keep if inside(workdir, path)):
        for name in [name for name in _entries(workdir, kept) if matches(name, patterns)]:
            remove(workdir / name)


def hand_over(workdir: Path, files: Mapping[str, str]) -> None:
    """Copy each file to its path in the checkout, in the place of whatever is there."""
    for name, source in files.items():
        with writing(workdir / name):
            for parent in reversed(Path(name).parents[:-1]):
                if (folder := workdir / parent).is_symlink() or not folder.is_dir():
                    remove(folder)
            remove(workdir / name)
            _copy(Path(source), workdir / name)

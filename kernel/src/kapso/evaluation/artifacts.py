"""Copies artifacts out of a checkout, and into one. No link is followed."""

import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kapso.contracts.patterns import matches
from kapso.folders import remove
from kapso.workspace.entries import MAX_DEPTH, inside

MAX_ARTIFACT_BYTES, MAX_ARTIFACT_FILES = 10 << 30, 1000
PROBLEMS = ".problems"
"""The ending of the file, beside a job's folder of artifacts, that says what was left out."""


def _written(root: Path, at: str, since: int) -> Iterator[tuple[str, int]]:
    """The regular files that have changed since that time, with their sizes."""
    if at.count("/") <= MAX_DEPTH and os.access(root / at, os.R_OK | os.X_OK):
        for entry in sorted(os.scandir(root / at), key=lambda entry: entry.name):
            found = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(found.st_mode):
                yield from _written(root, f"{at}{entry.name}/", since)
            elif stat.S_ISREG(found.st_mode) and found.st_ctime_ns >= since:
                yield at + entry.name, found.st_size


def collect(workdir: Path, patterns: Sequence[str], since: int, folder: Path) -> None:
    """Only what was written `since` the job began, so that no kept file of another passes."""
    files = _written(workdir, "", since) if workdir.is_dir() and not workdir.is_symlink() else ()
    room, count, problems = MAX_ARTIFACT_BYTES, 0, []
    folder.mkdir(parents=True, exist_ok=True)
    for name, size in files:
        if name == ".git" or not matches(name, patterns):
            continue
        if size > room or count == MAX_ARTIFACT_FILES:
            problems.append(f"{name} passes the limit of 10 GiB in {MAX_ARTIFACT_FILES:,} files")
        elif not os.access(workdir / name, os.R_OK):
            problems.append(f"{name} cannot be read")
        else:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(workdir / name, folder / name)
            room, count = room - size, count + 1
    if problems:
        Path(f"{folder}{PROBLEMS}").write_text("; ".join(problems[:5]), errors="replace")


def hand_over(workdir: Path, files: Mapping[str, str]) -> None:
    """Copy each file to its path in the checkout, in the place of whatever is there."""
    for name, source in files.items():
        if place := inside(workdir, name):
            remove(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, place)

"""Finds the marked files of a checkout."""

import codecs
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import kapso
from kapso_agent_tune.markers import Tunable, read_markers

MAX_FILE_BYTES = 1 << 20
MAX_TUNABLES = 1000

_NOT_THE_CANDIDATES = (f"{kapso.EVALUATION_FOLDER}/", f"{kapso.DATA_FOLDER}/", ".kapso/")


def decode(data: bytes) -> str:
    """Text that `encode` turns back into the same bytes, whatever they are."""
    return data.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def tracked_paths(workdir: Path) -> list[str]:
    """What Git tracks, which leaves out what `setup` installed; without Git, every file."""
    if not (workdir / ".git").exists():
        return [path.relative_to(workdir).as_posix() for path in workdir.rglob("*")]
    import pygit2

    return [entry.path for entry in pygit2.Repository(str(workdir)).index]


def read_regular(workdir: Path, path: str) -> bytes:
    """The content of a regular file within the size limit. Links are never followed."""
    location = os.path.join(workdir, path)
    try:
        status = os.lstat(location)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
        return b""
    with open(location, "rb", buffering=0) as file:
        return file.read()


def find_tunables(
    paths: Iterable[str], read: Callable[[str], bytes], editable: Sequence[str]
) -> list[Tunable]:
    """The marked literals by path and line. Raises ConfigurationError for a bad marker."""
    found: list[Tunable] = []
    for path in sorted(paths):
        if path.startswith(_NOT_THE_CANDIDATES) or (editable and not kapso.matches(path, editable)):
            continue
        data = read(path)
        if len(data) > MAX_FILE_BYTES:
            continue
        if b"\0" not in data:
            if b"tune:" in data.lower():
                found += read_markers(path, decode(data))
        elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and any(
            read_markers(path, data.decode("utf-16", errors="replace"))
        ):
            raise kapso.ConfigurationError(f"{path} has markers but is UTF-16. Save it as UTF-8.")
        if len(found) > MAX_TUNABLES:
            raise kapso.ConfigurationError(
                f"There are more than {MAX_TUNABLES} markers. Choose files with --editable."
            )
    return found


def required(found: list[Tunable], editable: Sequence[str]) -> list[Tunable]:
    if not found:
        raise kapso.ConfigurationError(
            f"No {'editable ' if editable else ''}text file of up to 1 MiB has a value to tune. "
            "Mark one with a comment and commit it, as in: ALPHA = 0.5  # tune: 0..4"
        )
    return found

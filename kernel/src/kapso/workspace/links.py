"""The user's own paths that every checkout links to. No commit shows a change made there."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from kapso.contracts.evaluation import DATA_FOLDER
from kapso.contracts.settings import Settings
from kapso.workspace.source import Origin

_SAMPLED_BYTES = 1 << 20
_SAMPLED_FILES = 1000


def links_of(settings: Settings, origin: Origin) -> dict[str, str]:
    """What appears in every checkout, and where it really lies."""
    links = {str(Path(path)): str(Path(origin.folder or "", path)) for path in settings.link}
    return links | ({DATA_FOLDER: str(settings.data_dir)} if settings.data_dir else {})


def _digest(path: Path) -> str | None:
    """Of a file's size and its start, since data can be huge. None for anything but a file."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        return f"{path.stat().st_size}:{hashlib.sha256(file.read(_SAMPLED_BYTES)).hexdigest()}"


def _real(name: str, links: Mapping[str, str]) -> Path | None:
    link = next((link for link in links if Path(name).is_relative_to(link)), None)
    return None if link is None else Path(links[link], Path(name).relative_to(link))


def linked_files(links: Mapping[str, str], commands: Iterable[str]) -> dict[str, str]:
    """The digests of the files that are linked themselves, or that a command names in a link."""
    words = {str(Path(word)) for word in re.split(r"[\s'\"=;&|<>()]+", " ".join(commands))}
    # A link in a linked folder is no file of the user's, but such as an environment's Python.
    paths = {
        name: path
        for name in sorted({*links, *words})
        if (path := _real(name, links)) and (name in links or not os.path.islink(path))
    }
    return {name: digest for name, path in paths.items() if (digest := _digest(path))}


def changed_files(digests: Mapping[str, str], links: Mapping[str, str]) -> list[Path]:
    paths = ((_real(name, links), digest) for name, digest in digests.items())
    return [path for path, digest in paths if path and _digest(path) != digest]


def data_difference(old: Path, new: Path) -> str | None:
    """A file by which `new` is no copy of `old`, as far as `old` is still there to tell."""
    if not new.is_dir():
        return None
    files = (Path(folder, name) for folder, _, names in os.walk(old) for name in names)
    names = (path.relative_to(old) for path in itertools.islice(files, _SAMPLED_FILES))
    return next((str(name) for name in names if _digest(old / name) != _digest(new / name)), None)

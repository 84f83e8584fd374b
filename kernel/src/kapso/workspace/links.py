"""The user's own files that evaluations use. No commit shows a change made there."""

import functools
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kapso.contracts.evaluation import DATA_FOLDER
from kapso.contracts.settings import Settings
from kapso.secrets import redact
from kapso.workspace.source import Origin

_SAMPLED_BYTES = 1 << 20
_SAMPLED_FILES = 1000
_READ_BYTES, _LISTED_FILES = 1 << 30, 200_000
"""Of one linked folder. Files beyond those bytes are known by their size and time."""
_NO_DATA = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
"""Each marks its folder as an environment or a cache."""
_NO_DATA_FOLDERS = ("node_modules", "__pycache__")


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


@functools.lru_cache(maxsize=_LISTED_FILES)
def _content(path: str, *version: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _data_files(top: str) -> Iterator[str]:
    yield from [top] * os.path.isfile(top)
    seen = {os.path.realpath(above) for above in Path(top).parents}
    for folder, folders, names in os.walk(top, followlinks=True):
        known = (real := os.path.realpath(folder)) in seen
        if known or _NO_DATA & {*folders, *names} or Path(folder).name in _NO_DATA_FOLDERS:
            folders[:], names = [], []
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        yield from (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")


def _whole_digest(top: Path) -> str:
    """Of all the data in a file or a folder. A file is read again only if it has been touched."""
    digest, room = hashlib.sha256(), _READ_BYTES
    for path in itertools.islice(_data_files(str(top)), _LISTED_FILES):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            found = os.stat(path)
            room -= found.st_size
            digest.update(os.fsencode(f"{path.removeprefix(str(top))} {found.st_size} "))
            version = found.st_ino, found.st_ctime_ns, found.st_size
            digest.update(_content(path, *version) if room >= 0 else b"%d" % found.st_mtime)
    return digest.hexdigest()


def linked_data(links: Mapping[str, str], writable: Iterable[Path]) -> dict[str, str]:
    """The digest of all that each link leads to, under its name with a slash added."""
    opened = [path.resolve() for path in writable]
    return {
        f"{name}/": _whole_digest(Path(target))
        for name, target in links.items()
        if not any(path.is_relative_to(Path(target).resolve()) for path in opened)
    }


def _real(name: str, links: Mapping[str, str]) -> Path | None:
    if os.path.isabs(name):
        return Path(name)
    link = next((link for link in links if Path(name).is_relative_to(link)), None)
    return None if link is None else Path(links[link], Path(name).relative_to(link))


def linked_files(links: Mapping[str, str], named: Iterable[str]) -> dict[str, str]:
    """The digests of the files that are linked, or `named` and outside the checkout."""
    words = {word for word in named if word == redact(word)}
    # A link in a linked folder is no file of the user's, but such as an environment's Python.
    paths = {
        name: path
        for name in sorted({*links, *words})
        if (path := _real(name, links))
        and (os.path.isabs(name) or name in links or not os.path.islink(path))
    }
    return {name: digest for name, path in paths.items() if (digest := _digest(path))}


def changed_files(digests: Mapping[str, str], links: Mapping[str, str]) -> list[Path]:
    paths = ((name, _real(name, links)) for name in digests)
    found = ((n, p, (_whole_digest if n.endswith("/") else _digest)(p)) for n, p in paths if p)
    return [path for name, path, digest in found if digest != digests[name]]


def data_difference(old: Path, new: Path) -> str | None:
    """A file by which `new` is no copy of `old`, as far as `old` is still there to tell."""
    if not new.is_dir():
        return None
    files = (Path(folder, name) for folder, _, names in os.walk(old) for name in names)
    names = (path.relative_to(old) for path in itertools.islice(files, _SAMPLED_FILES))
    return next((str(name) for name in names if _digest(old / name) != _digest(new / name)), None)

"""The user's own files that evaluations use. No commit shows a change made there."""

import functools
import hashlib
import itertools
import os
import re
import shlex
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
    for folder, folders, names in os.walk(top):
        if _NO_DATA & {*folders, *names} or Path(folder).name in ("node_modules", "__pycache__"):
            folders[:], names = [], []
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


def _words(command: str) -> Iterator[str]:
    """The paths that a command may read, as seen from the checkout."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters, folder = True, "", ""
    try:
        tokens = list(lexer)
    except ValueError:  # an open quote, as in a comment or a here-document
        tokens = command.split()
    for before, token in itertools.pairwise(["", *tokens]):
        inner = re.split(r"[\s'\"=;&|<()]+", re.sub(r">+\s*\S+", " ", token))
        for word in (
            () if ">" in before and not before.strip("<>&|") else filter(None, {token, *inner})
        ):
            path = os.path.expanduser(os.path.expandvars(word))
            yield from (str(Path(path)), str(Path(folder, path)))
        if before == "cd":
            folder = str(Path(folder, os.path.expanduser(os.path.expandvars(token))))


def _is_installed(path: Path) -> bool:
    """Whether a path is the system's own, or an interpreter, which updates may replace."""
    system = ("/usr/bin", "/bin", "/usr/lib", "/etc", "/proc", "/sys", "/dev/fd")
    own = path.parent == Path("/dev") or any(map(path.is_relative_to, system))
    return own or bool(re.fullmatch(r"python[\d.]*", path.name))


def linked_files(links: Mapping[str, str], commands: Iterable[str]) -> dict[str, str]:
    """The digests of the files that are linked, or that a command names outside the checkout."""
    words = {word for command in commands for word in _words(command) if word == redact(word)}
    outside = {w for w in words if os.path.isabs(w) and not _is_installed(Path(w))}
    words = {word for word in words if not os.path.isabs(word)}
    # A link in a linked folder is no file of the user's, but such as an environment's Python.
    paths = {
        name: path
        for name in sorted({*links, *words, *outside})
        if (path := _real(name, links))
        and (name not in words or name in links or not os.path.islink(path))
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

"""The user's own files that evaluations use. No commit shows a change made there."""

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
    paths = ((_real(name, links), digest) for name, digest in digests.items())
    return [path for path, digest in paths if path and _digest(path) != digest]


def data_difference(old: Path, new: Path) -> str | None:
    """A file by which `new` is no copy of `old`, as far as `old` is still there to tell."""
    if not new.is_dir():
        return None
    files = (Path(folder, name) for folder, _, names in os.walk(old) for name in names)
    names = (path.relative_to(old) for path in itertools.islice(files, _SAMPLED_FILES))
    return next((str(name) for name in names if _digest(old / name) != _digest(new / name)), None)

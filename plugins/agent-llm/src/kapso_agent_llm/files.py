"""Chooses what the model sees of a repository."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import kapso
from kapso_agent_llm.notebooks import without_outputs

BYTES_PER_TOKEN = 3
"""On the safe side for code, since the endpoint's tokenizer is unknown."""

_NAMES_LIMIT = 4000
_EVALUATION = [f"/{kapso.EVALUATION_FOLDER}/"]


class TooLarge(Exception):
    """The files that may be edited do not fit into the context. Its text names a large one."""


def as_text(content: bytes) -> str | None:
    """The text of a file, or None if it holds something else."""
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


def _walk(root: Path) -> Iterator[str]:
    """The paths under `root`, less what Git ignores if it is a checkout."""
    import pygit2

    repository = pygit2.Repository(str(root)) if (root / ".git").exists() else None
    if repository is not None:
        yield from (entry.path for entry in repository.index)
    for folder, folders, files in os.walk(root):
        for names, ending in ((folders, "/"), (files, "")):
            for name in list(names):
                path = Path(folder, name).relative_to(root).as_posix()
                ignored = repository is not None and repository.path_is_ignored(path + ending)
                if name == ".git" or ignored:
                    names.remove(name)
                else:
                    yield path


class Checkout(Mapping[str, bytes]):
    """The ordinary files of a folder by POSIX path, read on demand. Links are not followed."""

    def __init__(self, root: Path) -> None:
        self._root = root = root.resolve()
        paths = (root / name for name in set(_walk(root)))
        real = (path for path in paths if path.is_file() and path.resolve() == path)
        self._names = sorted(path.relative_to(root).as_posix() for path in real)

    def __getitem__(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _shown(name: str, content: bytes) -> str | None:
    if (text := as_text(without_outputs(name, content))) is None or not name.isprintable():
        return None
    text = text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").replace("\r\n", "\n")
    return "\n".join([name, "<<<<<<< FILE", text.removesuffix("\n"), ">>>>>>> END\n\n"])


def listing(files: Mapping[str, bytes], may_edit: Callable[[str], bool], room: int) -> str:
    """Every editable text file, then the others while they fit into `room` bytes.

    Files that are left out are named. Raises TooLarge if an editable one would be.
    """
    editable, others, unseen = [], [], []
    largest = 0, ""
    # The evaluation says most about the goal, so it has the first claim on spare room.
    order = sorted(files, key=lambda n: (not may_edit(n), not kapso.matches(n, _EVALUATION), n))
    for name in order:
        shown = _shown(name, files[name]) if may_edit(name) or room > _NAMES_LIMIT else None
        size = len(shown.encode()) if shown else 0
        if shown and may_edit(name):
            largest = max(largest, (size, name))
            if size > room:
                raise TooLarge(f"{largest[1]} alone has {largest[0]:,} bytes. ")
            editable.append(shown)
        elif shown and size + _NAMES_LIMIT <= room:
            others.append(shown)
        else:
            unseen.append(name if name.isprintable() else ascii(name))
            continue
        room -= size
    sections = {
        "Files of the repository": "".join(editable),
        "Files that may not be changed": "".join(others),
        "Files that are not shown": kapso.clip("\n".join(unseen), min(room, _NAMES_LIMIT)),
    }
    return "\n\n".join(f"# {title}\n\n{body.rstrip()}" for title, body in sections.items() if body)

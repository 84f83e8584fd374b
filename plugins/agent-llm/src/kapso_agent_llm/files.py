"""Chooses what the model sees of a repository."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import kapso
from kapso_agent_llm import relevance
from kapso_agent_llm.notebooks import without_outputs

BYTES_PER_TOKEN = 3
"""On the safe side for code, since the endpoint's tokenizer is unknown."""

READING = """\
To see files or folders that are only listed, reply with nothing but a line for each:
READ path/to/file"""

_NAMES_LIMIT, _WHOLE_PATHS = 4000, 1000
_READ = re.compile(r"^[ \t>*`-]*READ:? +(\S.*)$", re.MULTILINE)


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
    from kapso.repositories import IgnoreRules, open_repository

    repository = open_repository(root) if (root / ".git").exists() else None
    rules = None if repository is None else IgnoreRules.of(repository, root)
    if repository is not None:
        yield from (entry.path for entry in repository.index)
    for folder, folders, files in os.walk(root):
        for names, ending in ((folders, "/"), (files, "")):
            for name in list(names):
                path = Path(folder, name).relative_to(root).as_posix()
                if name == ".git" or (rules and rules.ignores(path + ending)):
                    names.remove(name)
                else:
                    yield path


class Checkout(Mapping[str, bytes]):
    """The ordinary files of a folder by POSIX path, read on demand. Links are not followed."""

    def __init__(self, root: Path, without: Iterable[str] = ()) -> None:
        self._root = root = root.resolve()
        paths = (root / name for name in set(_walk(root)).difference(without))
        real = (path for path in paths if path.is_file() and path.resolve() == path)
        self._names = sorted(path.relative_to(root).as_posix() for path in real)
        self._known = set(self._names)

    def __getitem__(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def __contains__(self, name: object) -> bool:
        return name in self._known

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _shown(name: str, content: bytes) -> str | None:
    if (text := as_text(without_outputs(name, content))) is None or not name.isprintable():
        return None
    text = text.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").replace("\r\n", "\n")
    return "\n".join([name, "<<<<<<< FILE", text.removesuffix("\n"), ">>>>>>> END\n\n"])


def _names(paths: Sequence[str], room: int) -> str:
    """The paths, or if they are many, the names in each folder."""
    paths = [path if path.isprintable() else ascii(path) for path in paths]
    if len(text := "\n".join(paths)) > _WHOLE_PATHS:
        folders: dict[str, list[str]] = {}
        for folder, name in map(posixpath.split, paths):
            folders.setdefault(folder or ".", []).append(name)
        text = "\n".join(f"{folder}/: {' '.join(names)}" for folder, names in folders.items())
        if len(text) > _NAMES_LIMIT:
            text = "\n".join(
                f"{f}/: {' '.join(n) if len(n) < 9 else f'{len(n)} files'}"
                for f, n in folders.items()
            )
    return kapso.clip(text, max(0, min(room, _NAMES_LIMIT)))


def editable_texts(
    files: Mapping[str, bytes], may_edit: Callable[[str], bool], room: int
) -> dict[str, str]:
    """Every editable text file as the model sees it. Raises TooLarge beyond `room` bytes."""
    texts, largest = {}, (0, "")
    for name in sorted(filter(may_edit, files)):
        if shown := _shown(name, files[name]):
            texts[name], size = shown, len(shown.encode())
            largest, room = max(largest, (size, name)), room - size
            if room < 0:
                raise TooLarge(f"{largest[1]} alone has {largest[0]:,} bytes. ")
    return texts


class View:
    """What the model has been sent of a checkout."""

    def __init__(self, request: kapso.AgentRequest, may_edit: Callable[[str], bool]) -> None:
        self._files = Checkout(request.workdir, request.withheld)
        self._request, self._may_edit = request, may_edit
        self.unseen: set[str] = set()

    @property
    def has_python(self) -> bool:
        return any(
            name.endswith((".py", ".ipynb")) and self._may_edit(name) for name in self._files
        )

    def opening(self, read: Iterable[str], task: str, room: int) -> str:
        """The files within `room` bytes. Those that change least come first, for caches."""
        files, may_edit = self._files, self._may_edit
        editable = editable_texts(files, may_edit, room)
        evaluator = relevance.evaluator_files(files, self._request.commands)
        wanted = [*evaluator, *(name for name in read if name in files)]
        fixed = {n: text for n in wanted if not may_edit(n) and (text := _shown(n, files[n]))}
        if not self._request.editable:
            kept = relevance.related(editable | fixed, may_edit, evaluator, task).union(wanted)
            editable = {name: text for name, text in editable.items() if name in kept}
        room -= sum(len(text.encode()) for text in editable.values())
        for name, text in list(fixed.items()):
            if (size := len(text.encode())) + _NAMES_LIMIT <= room:
                room -= size
            else:
                del fixed[name]
        self.unseen = set(files) - {*editable, *fixed}
        named = [text for name, text in editable.items() if name in evaluator]
        sections = {
            "Files that may not be changed": "".join(fixed.values()),
            "Files that are not shown": _names(sorted(self.unseen), room),
            "Files of the repository": "".join(dict.fromkeys([*named, *editable.values()])),
        }
        return "\n\n".join(
            f"# {title}\n\n{body.rstrip()}" for title, body in sections.items() if body
        )

    def requested(self, reply: str) -> list[str]:
        """The paths that a reply without blocks asks for. Among other words, they have to exist."""
        found = (path.strip(" \t\r`*\"'") for path in _READ.findall(reply))
        paths = list(dict.fromkeys(posixpath.normpath(path) for path in found if path))
        is_meant = not _READ.sub("", reply).strip("` \r\n") or not set(paths).isdisjoint(
            self._files
        )
        return paths if is_meant and "<<<<<" not in reply else []

    def send(self, paths: Sequence[str], room: int) -> str:
        """The answer to a request for these paths, within about `room` bytes."""
        parts = []
        for path in paths[:20]:
            if path in self._files:
                text = _shown(path, self._files[path]) or f"{path!r} is not text.\n\n"
                if len(text.encode()) > room:
                    start = text[: max(0, min(room // 4, _NAMES_LIMIT))]
                    text = f"{path!r} is too large to send. It starts:\n{start}\n\n"
                else:
                    self.unseen.discard(path)
            elif inside := [n for n in self._files if path == "." or n.startswith(f"{path}/")]:
                text = f"{kapso.clip(' '.join(map(repr, inside)), _NAMES_LIMIT)}\n\n"
            else:
                text = f"There is no file {path[:200]!r}.\n\n"
            parts.append(text)
            room -= len(text.encode())
        return "".join(parts)

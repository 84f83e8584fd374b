"""Finds the file that a block is meant for.

A file that exists may be named loosely. A new one has to be named plainly, since a file made
from a sentence would leave the program unchanged and cost a measurement.
"""

import functools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from kapso_agent_llm.files import Checkout

FENCE = re.compile(r"\s*(`{3,}|~{3,}) ?([\w+#.-]*)\s*")
_RULE = re.compile(r"\s*([-=*_]\s*){3,}")
_BULLET = re.compile(r"^(?:(?:#+|[-*+>]|//|\d+[.)])\s+)+")
_REMARK = re.compile(r"\s+\([a-z ]+\)$", re.IGNORECASE)
_PART = r"[\w.@+\[\]-]*[\w\]+]"
_PATH = re.compile(rf"/?(?:(?:\.\.?|{_PART})/)*{_PART}")
_EXTENSION = re.compile(r"\.\d*[A-Za-z][\w+-]*$")
_SPACED = re.compile(r"(?:[\w-]+/)+[\w -]+(?:/[\w -]+)*\.\w+")
# A line that has only these beside a path says nothing but which file follows.
_INTRODUCING = re.compile(
    r"here|here's|below|is|now|the|my|an?|new|full|complete|whole|final|version|of|contents?|code"
    r"|file|filename|path|updated?|modif(y|ied)|revised|improved|optimi[sz]ed|corrected|fixed"
    r"|rewrite|rewritten|replace|create|edit|with|this|as|follows",
    re.IGNORECASE,
)
_NO_FILES = re.compile(
    r"python\d?|bash|sh|shell|text|plaintext|code|diff|json|yaml|markdown|javascript|typescript"
    r"|java|rust|cpp|file|filename|path|and|or|then|also|with|done|[\d.]+|e\.g|i\.e"
)
_WITHOUT_EXTENSION = re.compile(r"[A-Z]\w*file|README|LICEN[CS]E|BUILD|WORKSPACE|VERSION|NOTICE")
_PLACEHOLDER = re.compile(r"/?path/to/(your/)?|[ab]/")
_IN_MANY_FOLDERS = re.compile(r"__init__\.py|conftest\.py|README.*|Makefile|CMakeLists\.txt|\..*")


class EditError(Exception):
    """Why a reply was not applied, in words for the model."""


def is_filler(line: str) -> bool:
    return not line.strip() or bool(FENCE.fullmatch(line) or _RULE.fullmatch(line))


def _bare(line: str) -> str:
    """A line without its Markdown."""
    line = _BULLET.sub("", line.strip())
    return _REMARK.sub("", re.sub(r"[*`\"]", "", line).strip(": "))


def _tokens(line: str) -> list[str]:
    return [word.lstrip("('").rstrip(":,.;)!'") for word in _bare(line).split()]


def _is_like_path(word: str) -> bool:
    is_typical = _EXTENSION.search(word) or _WITHOUT_EXTENSION.fullmatch(word) or "/" in word
    return bool(is_typical and _PATH.fullmatch(word) and not _NO_FILES.fullmatch(word))


def _introduced(line: str) -> str | None:
    """The one word of a line such as "Here is the updated solver.py:" that can be a name."""
    words = _tokens(re.sub(r"(?i)\b(code|contents?) for\b", "code", line))
    others = [word for word in words if word and not _INTRODUCING.fullmatch(word)]
    return others[0] if len(others) == 1 else None


def named_in(line: str) -> str | None:
    """The path that a line plainly gives, whether or not there is such a file."""
    bare = _bare(line)
    if _is_like_path(bare) or _SPACED.fullmatch(bare):
        return bare
    if re.fullmatch(r"[a-z][a-z\d_-]*", line.strip()):
        return None if _NO_FILES.fullmatch(bare) or _INTRODUCING.fullmatch(bare) else bare
    if quoted := re.fullmatch(r"`(\w[\w /-]*\.\w+|[\w-]+)`:?", line.strip()):
        return quoted[1]
    word = _introduced(line)
    if word and _is_like_path(word) and re.search(r"(?i)\b(new|create|file|filename|path)\b", bare):
        return word
    return None


def place(root: Path, path: str) -> str:
    """The plain form of `path`, if it names an ordinary file of the checkout or a new one."""
    name = PurePosixPath(path)
    if name.is_relative_to(root):
        name = name.relative_to(root)
    parts = [part.casefold() for part in name.parts]
    if name.is_absolute() or not parts or {"..", ".git"} & set(parts) or not path.isprintable():
        raise EditError(f"{path!r} is not a path inside the repository.")
    if any(os.path.islink(root / part) for part in [name, *name.parents[:-1]]):
        raise EditError(f"{path} is, or lies behind, a symbolic link.")
    if os.path.lexists(root / name) and not (root / name).is_file():
        raise EditError(f"{path} is not a file.")
    return str(name)


class Paths:
    """Reads headings against a checkout. `planned` has the files that the reply has touched."""

    def __init__(self, root: Path, planned: Collection[str]) -> None:
        self._root, self._planned = root, planned

    @functools.cached_property
    def _names(self) -> list[str]:
        return list(Checkout(self._root))

    def _exists(self, path: str) -> bool:
        return str(PurePosixPath(path)) in self._planned or os.path.isfile(self._root / path)

    def _alike(self, path: str) -> list[str]:
        """The files that `path` names but for case, or for the folders in front."""
        return [name for name in self._names if f"/{name}".lower().endswith(f"/{path}".lower())]

    def _meant(self, path: str, loosely: bool) -> str:
        """`path`, or the file that it stands for."""
        if self._exists(path):
            return path
        prefix = _PLACEHOLDER.match(path)
        if prefix and not os.path.lexists(self._root / prefix[0].lstrip("/")):
            rest = path[prefix.end() :]
            if self._exists(rest):
                return rest
            if "path/to" in prefix[0]:
                if len(alike := self._alike(rest)) == 1:
                    return alike[0]
                raise EditError(f"{path} is only the example. Give the file's own path.")
        alike = self._alike(path)
        if len(alike) == 1 and (loosely or alike[0].lower() == path.lower()):
            return alike[0]
        if alike and not _IN_MANY_FOLDERS.fullmatch(path):
            raise EditError(
                f"{path} does not exist. Name {' or '.join(alike[:5])}, or ./{path} for a new file."
            )
        return path

    def _given(self, line: str, loosely: bool) -> str | None:
        """The file that a line is there to name."""
        for known in (line.strip(), _bare(line), _introduced(line)):
            if known and self._exists(known):
                return known
        name = named_in(line)
        if not name and (word := _introduced(line)) and _is_like_path(word):
            name = word if self._exists(self._meant(word, loosely)) else None
        if not name and not line.isprintable() and len(line.split()) == 1:
            place(self._root, line)
        return name and self._meant(name, loosely)

    def candidates(self, heading: Sequence[str], loosely: bool) -> list[str]:
        """The files that a block may be for, the likeliest first.

        Only `loosely` gives several, or reads a path out of any sentence. That is for a block
        whose lines have to be found in the file, and so tell which one it is.
        """
        lines = [line for line in reversed(heading) if not is_filler(line)]
        mentioned: list[str] = []
        for index, line in enumerate(lines):
            if name := self._given(line, loosely):
                is_of_list = index and any(map(named_in, lines[index + 1 :]))
                if loosely:
                    return list(dict.fromkeys([name, *filter(self._exists, mentioned)]))
                if index and (is_of_list or set(mentioned) - {name} or not self._is_sure(name)):
                    break
                return [name]
            mentioned += [word for word in _tokens(line) if _EXTENSION.search(word)]
        if loosely:
            return list(dict.fromkeys(filter(self._exists, mentioned)))
        return []

    def _is_sure(self, name: str) -> bool:
        """A mere word that stands some lines above a block may be the end of anything."""
        return self._exists(name) or _is_like_path(name)

"""A map of a folder's code that fits in a model's context."""

import ast
import collections
import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import kapso
from kapso.repositories import IgnoreRules

_MAP_LIMIT = 24_000
_MOST_DETAILED = 150
_LARGEST_READ = 1 << 20
_HIDDEN = {".git", ".kapso", ".kapso-campaigns", "__pycache__", "node_modules", ".venv"}
_DEFINITION = re.compile(
    r"((export|default|pub(\(\w+\))?|public|async|abstract|final|static|unsafe) )*"
    r"(def|class|fn|fun|func|function|struct|enum|trait|impl|interface|type|module)\b[ <]"
    r"|export const |[A-Za-z_][\w:<>*& ]*[ *&][\w:]+\([^;]*$|\w+ ?\(\) ?\{"
)
_PROSE = {".md", ".rst", ".txt", ".csv", ".json", ".html", ".log", ""}


def _read(path: Path) -> str | None:
    """A source file's text. A link may lead out of the worktree, so it is not followed."""
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if not path.is_symlink() and path.is_file() and path.stat().st_size <= _LARGEST_READ:
            return path.read_text(encoding="utf-8-sig")
    return None


def _files(root: Path, wanted: Path, rules: IgnoreRules, at: str = "") -> Iterator[Path]:
    """The files at or under `wanted` that no .gitignore from `root` down excludes."""
    with contextlib.suppress(OSError):
        for entry in sorted(os.scandir(root / at), key=lambda entry: entry.name):
            path, is_folder = Path(entry), entry.is_dir(follow_symlinks=False)
            name = at + entry.name + "/" * is_folder
            on_the_way = path.is_relative_to(wanted) or wanted.is_relative_to(path)
            if on_the_way and entry.name not in _HIDDEN and not rules.ignores(name):
                yield from _files(root, wanted, rules, name) if is_folder else [path]


def _python(body: list[ast.stmt], indent: str = "") -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield f"{node.lineno}: {indent}def {node.name}({ast.unparse(node.args)})"
        elif isinstance(node, ast.ClassDef):
            yield f"{node.lineno}: {indent}class {node.name}"
            yield from _python(node.body, indent + "  ")
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper():
            yield f"{node.lineno}: {indent}{ast.unparse(node)}"


def _definitions(path: Path, text: str) -> list[str]:
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(text)
            return [*(ast.get_docstring(module) or "").splitlines()[:1], *_python(module.body)]
    if path.suffix in _PROSE:
        return []
    lines = enumerate((line[:200] for line in text.split("\n")), 1)
    return [f"{number}: {line.rstrip(' {')}" for number, line in lines if _DEFINITION.match(line)]


def _entry(root: Path, path: Path, room: int) -> str:
    if (text := _read(path)) is None:
        return f"{path.relative_to(root)}{' (link)' * path.is_symlink()}"
    lines = [f"{path.relative_to(root)} ({len(text.splitlines())} lines)"]
    definitions = _definitions(path, text)
    for shown, definition in enumerate(definitions):
        line = f"  {definition[:140]}"
        if (room := room - len(line) - 1) < 0:
            lines.append(f"  ... {len(definitions) - shown} more")
            break
        lines.append(line)
    return "\n".join(lines)


def outline(root: Path, wanted: Path, without: frozenset[str] = frozenset()) -> str:
    """Files with their definitions, or for a large folder its parts with their sizes."""
    found = _files(root, wanted, IgnoreRules(root))
    files = [path for path in found if path.relative_to(root).as_posix() not in without]
    if len(files) <= _MOST_DETAILED:
        names = sum(len(str(path.relative_to(root))) + 30 for path in files)
        lines = [_entry(root, path, (_MAP_LIMIT - names) // len(files)) for path in files]
    else:
        parts = collections.Counter(wanted / path.relative_to(wanted).parts[0] for path in files)
        lines = [f"{len(files)} files. Give a folder or a file as `path` to see its definitions."]
        for part, count in parts.items():
            lines.append(f"{part.relative_to(root)}{f'/ ({count} files)' * part.is_dir()}")
    return kapso.clip("\n".join(lines), _MAP_LIMIT) or "There are no files here but ignored ones."

"""Applies a reply's blocks to the checkout: all of them, or none."""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from kapso_agent_llm.blocks import Edit, parse
from kapso_agent_llm.files import as_text
from kapso_agent_llm.lines import locate, whole_file
from kapso_agent_llm.notebooks import with_outputs, without_outputs
from kapso_agent_llm.paths import EditError, Paths, is_filler, place

__all__ = ["EditError", "apply", "parse"]

_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def _edited(edit: Edit, path: str, content: bytes | None) -> bytes | None:
    """The file after one edit, with its line ends and byte order mark as they were."""
    if content is None and (edit.new is None or "".join(edit.old)):
        raise EditError(f"{path} does not exist.")
    if edit.new is None:
        return None
    if (text := as_text(content or b"")) is None:
        raise EditError(f"{path} is not UTF-8 text.")
    mark, text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)
    end = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    if "".join(edit.old):
        is_open = text != "" and not text.endswith("\n")
        lines = re.findall(r"[^\n]*\n", text + end * is_open)
        where, new = locate(path, lines, edit.old, edit.new)
        lines[where] = [line + end for line in new]
        if lines and is_open:
            lines[-1] = lines[-1].removesuffix(end)
    elif edit.old and text:
        raise EditError(f"{path}: SEARCH is empty. Quote lines, or send the whole file.")
    else:
        lines = [line + end for line in whole_file(path, edit.new, text)]
    try:
        return (mark + "".join(lines)).encode()
    except UnicodeEncodeError:
        raise EditError(f"{path}: the new text is not valid Unicode.") from None


class _Plan:
    """The files as the blocks so far would leave them. None stands for no file."""

    def __init__(
        self, root: Path, may_edit: Callable[[str], bool], unseen: Collection[str]
    ) -> None:
        self._root, self._may_edit, self._unseen = root, may_edit, unseen
        self._files: dict[str, bytes | None] = {}
        self._paths = Paths(root, self._files)
        self._previous: list[str] = []

    def _on_disk(self, name: str) -> bytes | None:
        return (self._root / name).read_bytes() if (self._root / name).exists() else None

    def _tried(self, edit: Edit, path: str) -> tuple[str, bytes | None]:
        name = place(self._root, path)
        if not self._may_edit(name):
            raise EditError(f"{name} may not be changed.")
        if name in self._files:
            return name, _edited(edit, name, self._files[name])
        content = self._on_disk(name)
        if name in self._unseen and edit.kind == "FILE" and content and as_text(content):
            raise EditError(f"{name} exists, and you have not seen it. READ it first.")
        return name, _edited(edit, name, content and without_outputs(name, content))

    def add(self, edit: Edit) -> None:
        quotes = bool("".join(edit.old))
        paths = self._paths.candidates(edit.heading, loosely=quotes)
        if quotes and not paths:
            paths = self._previous
        if not paths:
            above = next((x.strip() for x in reversed(edit.heading) if not is_filler(x)), "")
            raise EditError(
                f"{above!r} stands where the path of a block's file belongs. Put the path alone on "
                "the line before the block, and in backticks if it is unusual."
            )
        self._previous = paths
        fitting: dict[str, bytes | None] = {}
        errors = []
        for path in paths:
            try:
                fitting.update([self._tried(edit, path)])
            except EditError as error:
                errors.append(error)
        if not fitting:
            raise errors[0]
        if len(fitting) > 1:
            raise EditError(f"A block fits {' and '.join(fitting)}. Put one path just before it.")
        self._files.update(fitting)
        self._previous = list(fitting)

    def contents(self) -> dict[str, bytes | None]:
        contents = dict(self._files)
        for name, content in self._files.items():
            if content is not None and (original := self._on_disk(name)):
                try:
                    contents[name] = with_outputs(name, content, original)
                except (ValueError, RecursionError) as error:
                    raise EditError(f"{name} would no longer be a notebook: {error}.") from None
        return contents


def _write(path: Path, content: bytes | None, undo: contextlib.ExitStack) -> None:
    if path.exists():
        mode, earlier = path.stat().st_mode, path.read_bytes()
        if content is None:
            undo.callback(path.chmod, mode)
        undo.callback(path.write_bytes, earlier)
    elif content is not None:
        for folder in reversed(path.parents):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(folder.rmdir)
        path.touch()
        undo.callback(path.unlink)
    if content is None:
        path.unlink(missing_ok=True)
    else:
        path.write_bytes(content)


def apply(
    edits: Sequence[Edit], root: Path, may_edit: Callable[[str], bool], unseen: Collection[str] = ()
) -> None:
    """Make all of the edits under `root`, or raise EditError and make none."""
    plan, problems = _Plan(root, may_edit, unseen), []
    try:
        for edit in edits:
            try:
                plan.add(edit)
            except EditError as error:
                problems.append(str(error))
        if problems:
            raise EditError("\n".join(problems))
        with contextlib.ExitStack() as undo:
            for name, content in plan.contents().items():
                _write(root / name, content, undo)
            undo.pop_all()
    except OSError as error:
        name = os.path.relpath(error.filename or root, root)
        raise EditError(f"{name} cannot be written: {error.strerror}.") from None

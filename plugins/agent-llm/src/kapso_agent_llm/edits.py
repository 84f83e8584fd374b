"""The edit blocks of a reply: how they are written, read and applied."""

import contextlib
import difflib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import attrs

from kapso_agent_llm.files import as_text

FORMAT = """\
You change files only through blocks in your reply. Each block follows a line with the file's path.

To replace some lines, copy them exactly, with enough around them to occur only once:

path/to/file
<<<<<<< SEARCH
the lines as they are
=======
the lines as they should be
>>>>>>> REPLACE

To make a file, or to replace all of it:

path/to/file
<<<<<<< FILE
the whole content
>>>>>>> END

To delete a file:

path/to/file
<<<<<<< DELETE
>>>>>>> END

Use as many blocks as you need; they are applied in order. Say briefly what you changed."""

_OPENING = re.compile(r"<{5,9} ?(SEARCH|FILE|DELETE)\s*")
_DIVIDER = re.compile(r"={7}\s*")
_CLOSING = re.compile(r">{5,9} ?(REPLACE|END)\s*")
_FENCE = re.compile(r"\s*```[\w+-]*\s*")
_LABEL = re.compile(r"^(#+ |(file|path): )", re.IGNORECASE)
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


class EditError(Exception):
    """Why a reply was not applied, in words for the model."""


@attrs.frozen
class Edit:
    path: str
    old: list[str]
    """The lines to replace; none stands for the whole file."""
    new: list[str] | None
    """None deletes the file."""


def _lines(text: str) -> list[str]:
    # Not splitlines, which also breaks at form feeds and other characters that code may hold.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _edit(path: str, kind: str, body: list[str]) -> Edit:
    if kind != "SEARCH":
        return Edit(path, [], body if kind == "FILE" else None)
    dividers = [index for index, line in enumerate(body) if _DIVIDER.fullmatch(line)]
    if len(dividers) != 1:
        raise EditError(
            f"{path}: a SEARCH block needs exactly one ======= line. "
            "If the text itself has such a line, send the whole file."
        )
    old = body[: dividers[0]]
    # Kept as one blank line, so that an empty SEARCH never overwrites a file.
    return Edit(path, old if "".join(old).strip() else [""], body[dividers[0] + 1 :])


def _path(before: list[str], previous: Sequence[Edit]) -> str:
    """Take the path from the end of the lines `before` a block, or else reuse the last one."""
    while before and (not before[-1].strip() or _FENCE.fullmatch(before[-1])):
        before.pop()
    if before:
        line = _LABEL.sub("", before.pop().strip()).removesuffix(":")
        return re.sub(r"^(\*\*)?`?(.*?):?`?(\*\*)?$", r"\2", line.strip())
    if not previous:
        raise EditError("A block must follow a line with the path of its file.")
    return previous[-1].path


def parse(reply: str) -> tuple[list[Edit], str]:
    """The edits in a reply, and the words around them."""
    edits: list[Edit] = []
    prose: list[str] = []
    before: list[str] = []
    lines = iter(_lines(reply))
    for line in lines:
        if _CLOSING.fullmatch(line):
            raise EditError(f"The line {line.strip()} closes no block.")
        if not (opening := _OPENING.fullmatch(line)):
            before.append(line)
            continue
        path, body = _path(before, edits), list[str]()
        for line in lines:
            if _CLOSING.fullmatch(line) or _OPENING.fullmatch(line):
                break
            body.append(line)
        if not _CLOSING.fullmatch(line):
            raise EditError(f"{path}: the {opening[1]} block is not closed.")
        edits.append(_edit(path, opening[1], body))
        prose, before = prose + before, []
    words = "\n".join(prose + before)
    return edits, re.sub(r"(?m)^```[\w+-]*$", "", words).strip() if edits else reply.strip()


def _place(root: Path, path: str) -> str:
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
    if " " in path and not (root / name).exists() and not re.search(r"\S\.\w+$", path):
        raise EditError(f"{path!r} stands where the path of a block's file belongs.")
    return str(name)


def _replaced(edit: Edit, lines: list[str], new: list[str]) -> list[str]:
    have, wanted = [line.rstrip() for line in lines], [line.rstrip() for line in edit.old]
    if wanted == [""]:
        if lines:
            raise EditError(f"{edit.path}: SEARCH is empty. Quote lines, or send the whole file.")
        return new
    starts = [i for i in range(len(have)) if have[i : i + len(wanted)] == wanted]
    if len(starts) > 1:
        raise EditError(
            f"{edit.path}: the SEARCH lines occur {len(starts)} times. Include more lines."
        )
    if not starts:
        missing = next((line for line in wanted if line not in have), None)
        hint = "Each line occurs, but not in this order."
        if missing is not None:
            hint = f"It has no line {missing!r}."
            if close := difflib.get_close_matches(missing, have, n=1):
                hint += f" The nearest is {close[0]!r}."
        raise EditError(f"{edit.path}: the SEARCH lines do not match the file. {hint}")
    return lines[: starts[0]] + new + lines[starts[0] + len(wanted) :]


def _edited(edit: Edit, content: bytes | None) -> bytes | None:
    """The file after one edit, with its line ends and byte order mark as they were."""
    if content is None and (edit.new is None or "".join(edit.old)):
        raise EditError(f"{edit.path} does not exist.")
    if edit.new is None:
        return None
    if (text := as_text(content or b"")) is None:
        raise EditError(f"{edit.path} is not UTF-8 text.")
    mark, text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)
    end = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    lines = [line + end for line in edit.new]
    if edit.old:
        is_open = text != "" and not text.endswith("\n")
        lines = _replaced(edit, re.findall(r"[^\n]*\n", text + end * is_open), lines)
        if lines and is_open:
            lines[-1] = lines[-1].removesuffix(end)
    try:
        return (mark + "".join(lines)).encode()
    except UnicodeEncodeError:
        raise EditError(f"{edit.path}: the new text is not valid Unicode.") from None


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


def apply(edits: Sequence[Edit], root: Path, may_edit: Callable[[str], bool]) -> None:
    """Make all of the edits under `root`, or raise EditError and make none."""
    planned: dict[str, bytes | None] = {}
    problems = []
    try:
        for edit in edits:
            try:
                name = _place(root, edit.path)
                if not may_edit(name):
                    raise EditError(f"{name} may not be changed.")
                if name not in planned:
                    planned[name] = (root / name).read_bytes() if (root / name).exists() else None
                planned[name] = _edited(edit, planned[name])
            except EditError as error:
                problems.append(str(error))
        if problems:
            raise EditError("\n".join(problems))
        with contextlib.ExitStack() as undo:
            for name, content in planned.items():
                _write(root / name, content, undo)
            undo.pop_all()
    except OSError as error:
        name = os.path.relpath(error.filename or root, root)
        raise EditError(f"{name} cannot be written: {error.strerror}.") from None

"""Fits a block's lines to a file, and forgives what models get wrong without doubt of the aim."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from kapso_agent_llm.paths import FENCE, EditError

_PROSE = (".md", ".markdown", ".mdx", ".qmd", ".rmd", ".rst", ".adoc", ".txt")
_PROSE_TAGS = ("md", "markdown", "mdx", "rst", "text", "txt", "plaintext")


def _trimmed(lines: Sequence[str]) -> list[str]:
    filled = [index for index, line in enumerate(lines) if line.strip()]
    return list(lines[filled[0] : filled[-1] + 1]) if filled else []


def _is_prose(path: str) -> bool:
    name = PurePosixPath(path.lower())
    return name.suffix in _PROSE and not name.name.startswith(("requirements", "cmakelists"))


def _is_fenced(lines: Sequence[str]) -> bool:
    return len(lines) > 1 and all(FENCE.fullmatch(lines[end]) for end in (0, -1))


def whole_file(path: str, lines: list[str], present: str) -> list[str]:
    """The content of a FILE block, without a code fence that was only put around it."""
    body = _trimmed(lines)
    fences = [found for line in body if (found := FENCE.fullmatch(line))]
    if not body or FENCE.fullmatch(present.lstrip().partition("\n")[0]):
        return lines
    if _is_prose(path):  # which may have fences of its own
        if not _is_fenced(body):
            return lines
        tag, is_plain = fences[0][2].lower(), path.endswith(".txt")
        is_wrapper = tag in _PROSE_TAGS or (len(fences) == 2 and (present or (is_plain and tag)))
        return body[1:-1] if is_wrapper else lines
    opens, closes = (FENCE.fullmatch(body[end]) is not None for end in (0, -1))
    if opens and closes:
        body = body[1:-1]
    elif (opens or closes) and len(fences) % 2:  # its other half is outside the block
        body = body[1:] if opens else body[:-1]
    elif not opens:
        return body if body[0].startswith(("#!", "<?xml")) else lines
    # Words may stand after the code, or between two pieces of it.
    if opens and len(fences) > 1 and (not closes or (len(fences) > 2 and not fences[1][2])):
        raise EditError(f"{path}: a FILE block holds only the file's content, with no code fence.")
    return body


def _margin(lines: Sequence[str]) -> str:
    """The indentation of the least indented line."""
    return min((x[: -len(x.lstrip())] for x in lines if x.strip()), key=len, default="")


def _shifted(lines: Sequence[str], old: str, new: str) -> list[str]:
    return [new + line.removeprefix(old) if line.strip() else line for line in lines]


def _readings(path: str, old: list[str], new: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """A block as it is written, and then without the blank lines and fences around it."""
    if not _is_prose(path) and _is_fenced(_trimmed(new)) and not any(map(FENCE.fullmatch, old)):
        new = _trimmed(new)[1:-1]
    yield old, new
    while not old[0].strip():
        old, new = old[1:], new[1:] if new and not new[0].strip() else new
    while not old[-1].strip():
        old, new = old[:-1], new[:-1] if new and not new[-1].strip() else new
    yield old, new
    if _is_fenced(old) and _trimmed(old[1:-1]):
        yield old[1:-1], _trimmed(new)[1:-1] if _is_fenced(_trimmed(new)) else new


def _reindented(found: Sequence[str], old: list[str], new: list[str]) -> list[str] | None:
    """`new` at the depth of `found`, if that is `old` at another depth."""
    written, real = _margin(old), _margin(found)
    if _shifted(old, written, real) != list(found):
        return None
    if _margin(new) == real or not _trimmed(new):  # only the lines to search for were moved
        return new
    return _shifted(new, written, real) if _margin(new).startswith(written) else None


def _matches(have: list[str], old: list[str], new: list[str]) -> list[tuple[int, list[str]]]:
    """Where `old` starts, with what goes there. An exact match hides those at another depth."""
    size, first = len(old), old[0].strip()
    starts = [i for i in range(len(have) - size + 1) if have[i].strip() == first]
    if exact := [(i, new) for i in starts if have[i : i + size] == old]:
        return exact
    moved = ((i, _reindented(have[i : i + size], old, new)) for i in starts)
    return [(i, lines) for i, lines in moved if lines is not None]


def locate(path: str, lines: list[str], old: list[str], new: list[str]) -> tuple[slice, list[str]]:
    """The one place in `lines` that `old` stands for, and the lines to put there."""
    have, wanted = [line.rstrip() for line in lines], [line.rstrip() for line in old]
    for quoted, replacement in _readings(path, wanted, new):
        matches = _matches(have, quoted, replacement)
        if len(matches) > 1:
            raise EditError(
                f"{path}: the SEARCH lines occur {len(matches)} times. Include more lines."
            )
        for start, fitted in matches:
            return slice(start, start + len(quoted)), fitted
    missing = next((line for line in wanted if line and line not in have), None)
    hint = "Each line occurs, but not in this order."
    if missing is not None:
        hint = f"It has no line {missing!r}."
        if close := difflib.get_close_matches(missing, have, n=1):
            hint += f" The nearest is {close[0]!r}."
    raise EditError(f"{path}: the SEARCH lines do not match the file. {hint}")

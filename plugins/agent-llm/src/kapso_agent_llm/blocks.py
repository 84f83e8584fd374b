"""The edit blocks of a reply: how they are written, and how they are read."""

import re
from collections.abc import Iterator, Sequence

import attrs

from kapso_agent_llm.paths import FENCE, EditError, is_filler, named_in

FORMAT = """\
You change files only through blocks in your reply. Each block follows a line with the file's path.

To replace some lines, copy them whole and exactly, with enough around them to occur only once:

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

Use as many blocks as you need; they are applied in order. Say briefly what you changed.
If the task is best met by the files as they are, write NO CHANGE on a line of its own."""

_OPENING = re.compile(r"(\s*)<{5,9} ?(SEARCH|FILE|DELETE)(?:[: ]\s*(.*?))?\s*")
_CLOSING = re.compile(r"\s*>{5,9} ?(REPLACE|END)( FILE)?\s*")
_LIKE_MARKER = r"(<{3,}\s*(SEARCH|FILE|DELETE)|>{3,}\s*(REPLACE|END))\b"
_STRAY = re.compile(rf"(?<![`<>]){_LIKE_MARKER}|^\W*?(<{{7}}|>{{7}})|^@@ -\d", re.IGNORECASE)
_MISSPELT = re.compile(rf"[\s>*`]*{_LIKE_MARKER}[\s*`]*")
# In quotes or in the middle of a sentence, the tag may be what the reply is about.
_END_OF_THOUGHT = re.compile(
    r"(?m)(?:^[ \t]*|(?<![`'\" ]))</think(?:ing)?>|(?<= )</think(?:ing)?>(?! [a-z]|[.,])"
)


@attrs.frozen
class Edit:
    kind: str
    heading: Sequence[str]
    """The lines since the last block, among which is the path."""
    old: list[str]
    """The lines to replace; none stands for the whole file."""
    new: list[str] | None
    """None deletes the file."""


def _lines(text: str) -> list[str]:
    # Not splitlines, which also breaks at form feeds and other characters that code may hold.
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _is_in_block(before: str, after: str) -> bool:
    def opens(lines: Sequence[str]) -> bool | None:
        markers = (x for x in lines if _OPENING.fullmatch(x) or _CLOSING.fullmatch(x))
        return next((_OPENING.fullmatch(marker) is not None for marker in markers), None)

    return opens(_lines(before)[::-1]) is True and opens(_lines(after)) is False


def after_reasoning(reply: str) -> str:
    """The reply without a reasoning model's drafts, whose opening tag some servers leave out."""
    for tag in reversed(list(_END_OF_THOUGHT.finditer(reply))[:100]):
        if not _is_in_block(reply[: tag.start()], reply[tag.end() :]):
            return reply[tag.end() :]
    if re.match(r"\s*<think(ing)?>", reply):
        return "".join(re.split(r"</think(?:ing)?>", reply, maxsplit=1)[1:])
    return reply


def _body(lines: Iterator[str], label: str) -> tuple[list[str], str]:
    """The lines of a block, and the word that closes it."""
    body: list[str] = []
    for line in lines:
        if closing := _CLOSING.fullmatch(line):
            return body, closing[1]
        if _OPENING.fullmatch(line) or _MISSPELT.fullmatch(line):
            break
        body.append(line)
    raise EditError(f"{label} is not closed.")


def _edit(opening: re.Match[str], heading: Sequence[str], lines: Iterator[str]) -> Edit:
    margin, kind = opening[1], opening[2]
    above = next((line.strip() for line in reversed(heading) if not is_filler(line)), "")
    label = f"The {kind} block after {above!r}"
    body, closing = _body(lines, label)
    # Either the whole block is indented, or only its first line.
    if all(line.startswith(margin) or not line.strip() for line in body):
        body = [line.removeprefix(margin) for line in body]
    dividers = [i for i, line in enumerate(body) if line.rstrip() in ("=" * 7, margin + "=" * 7)]
    if kind == "DELETE":
        if not all(map(is_filler, body)):
            raise EditError(f"{label} must be empty. To take out lines, use SEARCH.")
        return Edit(kind, heading, [], None)
    if kind == "FILE":
        if dividers and closing == "REPLACE":
            raise EditError(f"{label} ends like a SEARCH block. Send one or the other.")
        return Edit(kind, heading, [], body)
    if len(dividers) != 1:
        raise EditError(
            f"{label} needs exactly one ======= line. "
            "If the text itself has such a line, send the whole file."
        )
    old = body[: dividers[0]]
    # Kept as one blank line, so that an empty SEARCH never overwrites a file.
    return Edit(kind, heading, old if "".join(old).strip() else [""], body[dividers[0] + 1 :])


def _check_nothing_is_missed(gaps: Sequence[Sequence[str]], edits: Sequence[Edit]) -> None:
    """Refuse a change that is written in another way, since the rest would be applied alone."""
    nearest = (next((x for x in reversed(e.heading) if named_in(x)), "") for e in edits)
    edited = set(map(named_in, nearest))
    for index, gap in enumerate(gaps):
        lines = [line for line in gap if line.strip()]
        for line in lines:
            if _STRAY.search(line):
                raise EditError(f"The line {line.strip()!r} opens or closes no block.")
            if index and re.search(r"(?<![`'\"])</think", line):
                raise EditError("The reply has </think> after a block. Send only the final blocks.")
        for line, fence, code in zip(lines, lines[1:], lines[2:], strict=False):
            name = named_in(line) or ""
            is_listing = FENCE.fullmatch(fence) and not is_filler(code) and not named_in(code)
            if "." in name and name not in edited and is_listing:
                raise EditError(f"The code for {name} is in no SEARCH, FILE or DELETE block.")


def _words(gaps: Sequence[Sequence[str]]) -> str:
    kept: list[str] = []
    for gap in gaps[:-1]:
        lines = list(gap)
        while lines and is_filler(lines[-1]):
            lines.pop()
        is_path = lines and (named_in(lines[-1]) or len(lines[-1].split()) == 1)
        kept += lines[:-1] if is_path else lines
    return "\n".join("" if FENCE.fullmatch(line) else line for line in [*kept, *gaps[-1]]).strip()


def parse(reply: str) -> tuple[list[Edit], str]:
    """The edits in a reply, and the words around them."""
    edits: list[Edit] = []
    gaps: list[list[str]] = [[]]
    lines = iter(_lines(reply))
    for line in lines:
        if opening := _OPENING.fullmatch(line):
            edits.append(_edit(opening, [opening[3]] if opening[3] else gaps[-1], lines))
            gaps.append([])
        else:
            gaps[-1].append(line)
    if edits or any(map(_CLOSING.fullmatch, gaps[0])):
        _check_nothing_is_missed(gaps, edits)
    return edits, _words(gaps) if edits else reply.strip()

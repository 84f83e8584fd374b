"""Makes diffs safe to show, and splits them by file."""

import re
from collections.abc import Callable
from typing import Any

import attrs

import kapso
from kapso_command_report.words import printable


def literal(text: str) -> str:
    """A text in which no character can hide others or pass for the start of a line."""
    text = kapso.redact(text).replace("\r\n", "\n")
    text = text.replace("\r", "\N{SYMBOL FOR CARRIAGE RETURN}")
    return printable(text.replace("\x1b", "\N{SYMBOL FOR ESCAPE}"))


def shown(diff: Callable[..., str], *arguments: Any) -> str:
    """What one of a view's diff methods gives, or why it gives nothing."""
    try:
        return literal(diff(*arguments))
    except kapso.WorkspaceError as error:
        return literal(str(error))


@attrs.frozen
class FileDiff:
    name: str
    text: str
    added: int
    removed: int


def by_file(diff: str) -> list[FileDiff]:
    files = []
    for part in re.split(r"^diff --git ", diff, flags=re.MULTILINE)[1:]:
        both, _, text = part.partition("\n")
        name = both[: len(both) // 2]
        if name.startswith('"'):  # Git quotes an unusual name, with its bytes escaped as in C
            raw = name[1:-1].encode().decode("unicode_escape").encode("latin-1")
            name = raw.decode(errors="replace")
        hunks = text.partition("\n@@")[2]
        text = re.sub(r"^index .*\n--- .*\n\+\+\+ .*\n", "", text, flags=re.MULTILINE)
        files.append(
            FileDiff(name.removeprefix("a/"), text, hunks.count("\n+"), hunks.count("\n-"))
        )
    return files

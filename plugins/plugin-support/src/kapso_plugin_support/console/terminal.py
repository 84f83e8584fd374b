"""Writes to the standard streams. Outside text stays text, and a reader that left harms nothing."""

import contextlib
import errno
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import kapso
from kapso_plugin_support.amounts import (
    digits_for as digits_for,
    duration as duration,
    money as money,
    number as number,
)


def write(data: str | bytes, err: bool = False) -> None:
    """Write `data` as it is. Only a standard output that is full or faulty is an error."""
    stream = sys.stderr if err else sys.stdout
    if stream is None:
        return
    if isinstance(data, str):
        encoding = stream.encoding or "utf-8"
        data = data.encode(encoding, "replace").decode(encoding)
    try:
        click.echo(data, nl=False, err=err)
    except OSError as error:
        # Or else Python meets the same error when it flushes at exit.
        with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if not err and error.errno not in (errno.EPIPE, errno.EIO):  # EIO: the terminal is gone
            raise kapso.StorageError(f"Cannot write the output: {error.strerror}.") from None


def clean(text: str) -> str:
    return kapso.printable(kapso.redact(text))


def say(*lines: str, err: bool = False) -> None:
    write(clean("\n".join(lines)) + "\n", err)


def say_json(value: Any) -> None:
    import json

    write(json.dumps(value, indent=2 if is_terminal(sys.stdout) else None, default=str) + "\n")


def is_terminal(stream: Any) -> bool:
    return stream is not None and bool(stream.isatty()) and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str | None) -> str:
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(clean(text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def count(amount: int, thing: str) -> str:
    return f"{amount} {thing}{'' if amount == 1 else 's'}"


def typed(path: str | Path) -> str:
    """An absolute path as the user would type it here."""
    path, here = Path(path), Path.cwd()
    near = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f"./{near}" if near.startswith("-") else near)


def first(lines: Sequence[str], limit: int) -> str:
    """At most `limit` of the lines, and how many more there are."""
    return "\n".join([*lines[:limit], *[f"and {len(lines) - limit} more"] * (len(lines) > limit)])


def labelled(rows: Iterable[tuple[str, str]], width: int = 10) -> list[str]:
    """Labels in a column, with each line of their texts beside them. Empty texts are left out."""
    return [
        f"{'' if index else label:<{width}} {line}".rstrip()
        for label, text in rows
        for index, line in enumerate(clean(text).strip("\n").splitlines())
    ]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

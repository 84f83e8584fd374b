"""The files that commands name, which may lie outside the commit and so change unseen."""

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path


def _words(command: str) -> Iterator[str]:
    """The paths that a command may read, as seen from the checkout."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters, folder = True, "", ""
    try:
        tokens = list(lexer)
    except ValueError:  # an open quote, as in a comment or a here-document
        tokens = command.split()
    for before, token in itertools.pairwise(["", *tokens]):
        inner = re.split(r"[\s'\"=;&|<()]+", re.sub(r">+\s*\S+", " ", token))
        for word in (
            () if ">" in before and not before.strip("<>&|") else filter(None, {token, *inner})
        ):
            path = os.path.expanduser(os.path.expandvars(word))
            yield from (str(Path(path)), str(Path(folder, path)))
        if before == "cd":
            folder = str(Path(folder, os.path.expanduser(os.path.expandvars(token))))


def _is_installed(path: Path) -> bool:
    """Whether a path is the system's own, or an interpreter, which updates may replace."""
    system = ("/usr/bin", "/bin", "/usr/lib", "/etc", "/proc", "/sys", "/dev/fd")
    own = path.parent == Path("/dev") or any(map(path.is_relative_to, system))
    return own or bool(re.fullmatch(r"python[\d.]*", path.name))


def named_paths(commands: Iterable[str]) -> tuple[str, ...]:
    words = {word for command in commands for word in _words(command)}
    return tuple(sorted(word for word in words if word[0] != "/" or not _is_installed(Path(word))))

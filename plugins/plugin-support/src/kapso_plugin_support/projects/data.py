"""Tells from a path whether a file may hold cases, and from a script which files it names."""

import re
from pathlib import PurePosixPath

TEST_DATA = re.compile(
    r"(?i)(?<![a-z])(dataset|case|exam|gold(en)?|label|expected|fixture|test(data|set)?|eval"
    r"|val(id|idation)?|dev|holdout)s?(?![a-z])"
)
"""Finds a word that is hardly used for anything but what a program is tested on."""


def words_in(text: str) -> set[str]:
    """What may be the name of a file, a folder or a module."""
    return {*re.findall(r"[\w.-]+", text), *re.findall(r"\w+", text)}


def is_named(path: str, words: set[str], loosely: bool = False) -> bool:
    """`loosely`, the name of its folder will do."""
    file = PurePosixPath(path)
    as_module = file.suffix == ".py" and file.stem in words
    return file.name in words or as_module or (loosely and file.parent.name in words)

"""Tells from a path whether a file may hold cases, and from a script which files it names."""

import re
from pathlib import PurePosixPath

TEST_DATA = re.compile(
    r"(?i)(?<![a-z])(dataset|case|exam|gold(en)?|label|expected|fixture|test(data|set)?|eval"
    r"|val(id|idation)?|dev|holdout)s?(?![a-z])"
)
"""Finds a word that is hardly used for anything but what a program is tested on."""
USUALLY_EDITED = re.compile(r"(?i)prompt|instruction|system|template|skill|config|param|weight")
_AS_INPUT = re.compile(r"(?i)\b(?:on|against|from|with|over|using|for)\s+(?:the\s+)?\S+")


def words_in(text: str) -> set[str]:
    """What may be the name of a file, a folder or a module."""
    return {*re.findall(r"[\w.-]+", text), *re.findall(r"\w+", text)}


def words_of_goal(goal: str) -> set[str]:
    """Without what follows a word such as "on", which is an input and not to be improved."""
    return words_in(_AS_INPUT.sub("", goal))


def is_named(path: str, words: set[str], loosely: bool = False) -> bool:
    """`loosely`, the name of its folder will do."""
    file = PurePosixPath(path)
    as_module = file.suffix == ".py" and file.stem in words
    return file.name in words or as_module or (loosely and file.parent.name in words)

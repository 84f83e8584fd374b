"""Finds the files from which an editor could learn the evaluation's cases."""

import re
from collections import Counter
from pathlib import PurePosixPath

import kapso

_FOLDERS = (f"{kapso.EVALUATION_FOLDER}/", f"{kapso.DATA_FOLDER}/")
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_DATA = (*_TABLES, ".json")


def _words(text: str) -> set[str]:
    """What may be the name of a file, a folder or a module."""
    return {*re.findall(r"[\w.-]+", text), *re.findall(r"\w+", text)}


def _is_named(path: str, words: set[str], loosely: bool) -> bool:
    file = PurePosixPath(path)
    as_module = file.suffix == ".py" and file.stem in words
    return file.name in words or as_module or (loosely and file.parent.name in words)


def of_the_evaluation(survey: kapso.Survey, practice: str) -> list[str]:
    """The suite, tables, what the commands name, and what those files name in turn.

    Unless the user has said what is editable, the code to improve is among what a script names,
    so only data is followed then.
    """
    settings, files = survey.settings, survey.files
    commands = Counter(survey.commands) - Counter([practice, *settings.check])
    words = _words("\n".join(commands))
    fixed = [p for p in files if not (settings.editable and kapso.matches(p, settings.editable))]
    found = {p for p in fixed if _is_named(p, words, bool(settings.editable) or p.endswith(_DATA))}
    own = {p for p in fixed if _is_named(p, _words(practice), False)} - found
    new = found = found | {p for p in fixed if p.startswith(_FOLDERS) or p.endswith(_TABLES)} - own
    followed = {p for p in fixed if settings.editable or p.endswith(_DATA)} - own
    while new:
        scripts = (p for p in new if not (p.endswith(_DATA) or p.startswith(_FOLDERS[1])))
        words = {word for p in scripts for word in _words(files[p].decode(errors="replace"))}
        new = {path for path in followed - found if _is_named(path, words, True)}
        found = found | new
    return sorted(found)

"""The Python environments that a job may use, and what they import from the user's own folder."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import kapso

_MAPPED = re.compile(r"'(\w+)': '(/[^']*)/\1'")  # in the module by which setuptools finds packages
_NAMED_ENVIRONMENT = re.compile(r"(?<![\w.])((?:~|/)[^\s\"';&|]*)/bin/")


def site_folders(more: Iterable[Path]) -> set[Path]:
    """Those of the environments on `PATH`, of the active one, and of any among `more`."""
    prefixes = [sys.prefix, os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX")]
    roots = [Path(prefix) for prefix in prefixes if prefix]
    roots += [Path(os.path.expanduser("~/.local")), *more]
    for folder in map(Path, filter(os.path.isabs, os.get_exec_path())):
        roots.append(folder.parent)
        if folder.name == "shims":  # of a version manager
            roots += [*folder.parent.glob("versions/*"), *folder.parent.glob("installs/python/*")]
    return {site.resolve() for root in set(roots) for site in root.glob("lib/python*/*-packages")}


def _searched(site: Path) -> Iterator[str]:
    for file in sorted([*site.glob("*.pth"), *site.glob("__editable__*finder.py")]):
        with contextlib.suppress(OSError):
            text = os.fsdecode(file.read_bytes())
            mapped = (folder for _, folder in _MAPPED.findall(text))
            yield from text.splitlines() if file.suffix == ".pth" else mapped


def imported_folders(survey: kapso.Survey) -> Iterator[str]:
    """The repository's folders to which an editable install or `PYTHONPATH` leads."""
    if (source := survey.source) is None:
        return
    named = _NAMED_ENVIRONMENT.findall(" ".join(survey.commands))
    more = (source / os.path.expanduser(path) for path in (*survey.settings.link, *named))
    searched = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    searched += [path for site in sorted(site_folders(more)) for path in _searched(site)]
    for path in filter(os.path.isabs, searched):
        folder = os.path.relpath(os.path.realpath(path), os.path.realpath(source))
        if not folder.startswith("..") and any(f.startswith(f"{folder}/") for f in survey.files):
            yield folder

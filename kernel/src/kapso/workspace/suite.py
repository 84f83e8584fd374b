"""Reads the user's evaluation suite, `eval_dir`. Its links are followed."""

import contextlib
import hashlib
import os
from pathlib import Path

import pygit2

from kapso.contracts.errors import ConfigurationError
from kapso.contracts.patterns import matches
from kapso.secrets import is_key_file
from kapso.workspace.entries import mode_of
from kapso.workspace.repository import GIT_ERRORS, LITTER, Workspace, git_errors, open_repository
from kapso.workspace.source import check_size, repository_around

_MAX_PATHS = 50_000  # links can multiply a few folders without any loop


def _files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise ConfigurationError(f"'eval_dir' names {folder}, which is no folder.")
    found, seen = {}, 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        here, seen = Path(parent), seen + len(folders) + len(names)
        if seen > _MAX_PATHS:
            raise ConfigurationError(
                f"'eval_dir' has more than the limit of {_MAX_PATHS:,} files and folders. Bring "
                "data in with --data-dir."
            )
        if here.is_symlink():
            way = (above for above in here.parents if above.is_relative_to(folder))
            if any(above.resolve().is_relative_to(here.resolve()) for above in way):
                raise ConfigurationError(
                    f"The link {here} in 'eval_dir' leads back to a folder above it. Remove it."
                )
        for path in (here / name for name in names):
            relative = path.relative_to(folder).as_posix()
            if path.is_file() and not matches(relative, (*LITTER, ".git")):
                check_size(path)
                found[relative] = path
    if not found:
        raise ConfigurationError(f"'eval_dir' names {folder}, which holds no file.")
    return found


def suite_digests(folder: Path) -> dict[str, str]:
    with git_errors(f"read {folder}"):
        files = _files(folder).items()
        return {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files}


def _is_tracked(path: Path) -> bool:
    with contextlib.suppress(*GIT_ERRORS):
        if top := repository_around(path.parent):
            return str(path.relative_to(top)) in open_repository(top).head.peel(pygit2.Tree)
    return False


def write_suite(workspace: Workspace, folder: Path) -> pygit2.Oid:
    """Without the files for secrets that Git does not track."""
    index = pygit2.Index()
    with git_errors(f"commit {folder}"):
        for name, path in _files(folder).items():
            if not is_key_file(name, content := path.read_bytes()) or _is_tracked(path.resolve()):
                blob = workspace.repo.create_blob(content)
                index.add(pygit2.IndexEntry(name, blob, mode_of(path.stat())))
        return index.write_tree(workspace.repo)

"""Reads what was done to a checkout, and commits it."""

import functools
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import attrs
import pygit2
from pygit2.enums import FileMode

from kapso.contracts.text import clip
from kapso.repositories import IgnoreRules
from kapso.secrets import is_key_file
from kapso.workspace.entries import Entry, content_of, edited_tree, mode_of, read_entry, refusal
from kapso.workspace.recycling import RecycledFolder
from kapso.workspace.repository import REGULAR, Workspace, write_commit


@attrs.frozen
class Built:
    """What `setup` did to a checkout, which is no part of an edit."""

    added: tuple[str, ...] = ()
    """Files, and folders with all that is later put into them."""
    changed: Mapping[str, str] = attrs.field(factory=dict)
    """Committed files with their mode and id afterwards, or with "" if they are gone."""


@attrs.frozen
class Committed:
    commit: str
    refused: tuple[str, ...] = ()
    """A sentence for each path that cannot be committed, and is left out or masked."""


def _spelled(entry: Entry | None) -> str:
    return f"{entry.mode:o} {entry.id}" if entry else ""


def _accessible(folder: Path) -> Path:
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(stat.S_IRWXU)
    return folder


class Edits:
    """One reading of `folder` against `base`. Commits, stashes and switches play no part."""

    def __init__(
        self,
        workspace: Workspace,
        written: RecycledFolder,
        folder: Path,
        base: str,
        left_out: Collection[str],
    ) -> None:
        self._workspace, self._written, self._folder = workspace, written, folder
        self._base, self._tree, self._left_out = base, workspace.tree(base).id, set(left_out)
        self._changed: dict[str, tuple[Entry, Entry | None]] = {}
        self._new: list[tuple[str, os.DirEntry[str]]] = []
        self._refused: dict[str, str] = {}
        self._compare("", self._tree)

    def _scan(self, at: str) -> dict[str, os.DirEntry[str]]:
        entries = {}
        for found in list(os.scandir(_accessible(self._folder / at))):
            if not (found.is_symlink() or found.is_file() or found.is_dir()):
                os.unlink(found.path)  # a pipe named .gitignore would block its reader
            elif found.name != ".git" and at + found.name not in self._left_out:
                entries[found.name] = found
        return entries

    def _compare(self, at: str, tree: pygit2.Oid, gone: bool = False) -> None:
        present = {} if gone else self._scan(at)
        for name, entry in self._workspace.listing(tree).items():
            path, found = at + name, present.pop(name, None)
            if entry.mode == FileMode.COMMIT or path in self._left_out:
                continue
            is_tree = entry.mode == FileMode.TREE
            if found and found.is_dir(follow_symlinks=False) != is_tree:
                self._new.append((path, found))
                found = None
            if is_tree:
                self._compare(f"{path}/", entry.id, gone=found is None)
            elif found is None:
                self._changed[path] = entry, None
            elif not self._written.holds(path, found, entry):
                now = self._store(path, found, entry)
                if now not in (None, entry):
                    self._changed[path] = entry, now
        self._new += [(at + name, found) for name, found in present.items()]

    def _store(self, path: str, found: os.DirEntry[str], old: Entry | None) -> Entry | None:
        now = found.stat(follow_symlinks=False)
        readable = found.is_symlink() or os.access(found.path, os.R_OK)
        # A committed file may be past the limits, and counts only if it has changed.
        if old and readable and read_entry(found.path, now) == old:
            return old
        if reason := refusal(path, now, old is None) or ("" if readable else "cannot be read"):
            self._refused[path] = reason
            return None
        content = content_of(found.path, now)
        secrets = self._workspace.new_secrets(os.fsencode(path) + b"\n" + content)
        held = f"holds the value of the secret {', '.join(sorted({*secrets.values()}))}"
        if any(secret in path for secret in secrets) or (not old and is_key_file(path, content)):
            self._refused[path] = held if secrets else "is a file for secrets"
            return None
        for secret in sorted(secrets, key=len, reverse=True):  # the rest of the file is paid for
            content = content.replace(os.fsencode(secret), b"[redacted]")
            self._refused[path] = f"{held}. Read it from the environment, in place of [redacted]"
        return Entry(mode_of(now), self._workspace.repo.create_blob(content))

    @functools.cached_property
    def _rules(self) -> IgnoreRules:
        return IgnoreRules.of(self._workspace.repo, self._folder)

    def _added(self, path: str, found: os.DirEntry[str]) -> Iterator[tuple[str, Entry]]:
        if path in self._left_out:
            return
        is_folder = found.is_dir(follow_symlinks=False)
        if self._rules.ignores(path + "/" * is_folder):
            return
        if not is_folder:
            if entry := self._store(path, found, None):
                yield path, entry
        elif reason := refusal(path, found.stat(), new=True):
            self._refused[path] = reason
        else:
            for name, inner in self._scan(f"{path}/").items():
                yield from self._added(f"{path}/{name}", inner)

    def built(self) -> Built:
        """The edits so far as the work of `setup`."""
        changed = {path: _spelled(now) for path, (_, now) in self._changed.items()}
        return Built((*(path for path, _ in self._new), *self._refused), changed)

    def _without(self, built: str, old: Entry, now: Entry | None) -> Entry | None:
        """A file that `setup` changed as it would be without that, where the two come apart."""
        if built == _spelled(now):
            return old
        repo, (mode, _, blob) = self._workspace.repo, built.partition(" ")
        if not (now and blob and blob in repo and {int(mode, 8), old.mode, now.mode} <= {*REGULAR}):
            return now
        sides = (Entry(int(mode, 8), pygit2.Oid(hex=blob)), old, now)
        ancestor, ours, theirs = (edited_tree(repo, None, {"file": side}) for side in sides)
        merged = repo.merge_trees(ancestor, ours, theirs)
        return now if merged.conflicts else Entry(merged["file"].mode, merged["file"].id)

    def commit(self, message: str, built: Built) -> Committed:
        """Commit all but ignored files, what is left out and what was built."""
        self._left_out.update(built.added)
        edits = {
            path: self._without(built.changed[path], *sides) if path in built.changed else sides[1]
            for path, sides in self._changed.items()
        }
        for path, found in self._new:
            edits.update(self._added(path, found))
        repo = self._workspace.repo
        tree = edited_tree(repo, self._tree, edits) if edits else self._tree
        refused = (item for item in sorted(self._refused.items()) if item[0] not in built.added)
        return Committed(
            self._base if tree == self._tree else write_commit(repo, tree, message, self._base),
            tuple(f"{_shown(path)} {reason}." for path, reason in refused),
        )


def _shown(path: str) -> str:
    return clip(path, 300).replace("\n", "") if path.isprintable() else ascii(path)

"""Reads the user's repository or folder, which is never written, into one snapshot commit."""

import fnmatch
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import pygit2
from pygit2.enums import FileMode

from kapso.contracts.errors import ConfigurationError
from kapso.contracts.patterns import matches
from kapso.processes.running import run_process
from kapso.repositories import IgnoreRules, common_folder, global_rules, rules_in
from kapso.secrets import is_key_file
from kapso.workspace.entries import MAX_FILE_BYTES, content_of, mode_of
from kapso.workspace.repository import (
    GIT_ERRORS,
    LITTER,
    REGULAR,
    Workspace,
    git_errors,
    open_repository,
    walk,
    write_commit,
)

_LFS_POINTER = b"version https://git-lfs"
_PLACEHOLDERS = (".*", "README*")


@attrs.frozen(kw_only=True)
class Origin:
    """Where a campaign's `main` came from."""

    folder: str | None = None
    """The user's folder; None for a URL or an empty start."""
    repository: str | None = None
    """The top of the checkout that `folder` lies in, if it was read from Git."""
    prefix: str = ""
    """`folder` within `repository`."""
    commit: str | None = None
    submodules: tuple[str, ...] = ()
    """Their files are ordinary files in the campaign."""
    ignored: tuple[str, ...] = ()
    """The repository's ignore rules that hold in `folder` but are not written there."""


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigurationError(
            f"{path} is larger than the limit of 50 MiB. Bring it in with --link or --data-dir."
        )


def _is_pointer(entry: Any) -> bool:
    return entry.filemode in REGULAR and entry.size < 1024 and entry.data.startswith(_LFS_POINTER)


def _outer_rules(repo: pygit2.Repository, top: Path, prefix: str) -> Iterator[str]:
    """The global rules, `info/exclude` and those above `prefix`, as seen from `prefix`."""
    parts = Path(prefix).parts
    files = [(global_rules(top) + rules_in(common_folder(repo) / "info/exclude"), parts)]
    files += [(rules_in(Path(top, *parts[:n], ".gitignore")), parts[n:]) for n in range(len(parts))]
    for lines, way in files:
        for line in lines:
            sign, rule = ("!", line[1:]) if line[0] == "!" else ("", line)
            steps = rule.lstrip("/").split("/")
            if "/" not in rule.rstrip("/ ") or steps[0] == "**":
                yield line
            elif all(map(fnmatch.fnmatchcase, way, steps)) and any(steps[len(way) :]):
                yield f"{sign}/{'/'.join(steps[len(way) :])}"


def _check_link(tree: pygit2.Tree, path: str) -> None:
    """Refuse to link ordinary committed files, which an agent would then edit in place."""
    if path not in tree or (entry := tree[path]).filemode == FileMode.COMMIT:
        return
    inside = dict(walk(entry, f"{path}/")) if isinstance(entry, pygit2.Tree) else {path: entry}
    # A data folder often has a committed placeholder or description.
    files = [name for name in inside if name == path or not matches(Path(name).name, _PLACEHOLDERS)]
    if files and not any(map(_is_pointer, inside.values())):
        raise ConfigurationError(
            f"'link' names {path}, but {files[0]} is committed, and an agent would edit your own "
            "copy. Link only what Git ignores or keeps in LFS."
        )


def repository_around(folder: Path) -> Path | None:
    """The top of the Git checkout that `folder` lies in."""
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


class Snapshot:
    """The commit that will be `main`, staged in a repository of its own under `scratch`."""

    def __init__(
        self,
        folder: Path | None,
        scratch: Path,
        left_out: Sequence[str],
        links: Sequence[str],
        revision: str | None = None,
    ) -> None:
        self.notes: list[str] = []
        self.origin = Origin(folder=folder and str(folder))  # type: ignore[arg-type]
        self.workspace = Workspace.create(scratch / "snapshot")
        self._left_out = tuple(f"{path}/" for path in (*left_out, *links))
        self._links, self._revision = links, revision
        self._index, self._time = pygit2.Index(), 0
        with git_errors(f"read {folder}"):
            if folder and not self._read_repository(folder):
                self._read_folder(folder)
            tree = self._index.write_tree(self.workspace.repo)
            self.commit = write_commit(self.workspace.repo, tree, "Baseline\n", None, self._time)

    def continue_from(self, campaign: Workspace, baseline: str, keeping: str) -> None:
        """Make the commit a child of a campaign's `baseline`, with that one's folder `keeping`."""
        repo = self.workspace.repo
        with git_errors(f"read {campaign.path}"):
            repo.odb.add_disk_alternate(str(campaign.git / "objects"))
            if self.workspace.folder_id(self.commit, keeping) is None:
                folder = campaign.folder_id(baseline, keeping)
                self.commit = self.workspace.with_folder(self.commit, keeping, folder)
            self.commit = write_commit(
                repo, self.workspace.tree(self.commit).id, "Baseline\n", baseline
            )

    def copy_to(self, workspace: Workspace) -> None:
        with git_errors(f"write to {workspace.path}"):
            builder = pygit2.PackBuilder(self.workspace.repo)
            builder.add_recur(pygit2.Oid(hex=self.commit))
            builder.write(workspace.git / "objects" / "pack")

    def _wanted(self, path: str) -> bool:
        return not f"{path}/".startswith(self._left_out)

    def _read_repository(self, folder: Path) -> bool:
        """Stage `HEAD`, or its part under `folder`. False if Git tracks nothing there."""
        try:
            found = pygit2.discover_repository(folder)
            repo = open_repository(Path(found)) if found else None
        except GIT_ERRORS as error:
            mend = (
                "If you trust it, list it with `git config --global --add safe.directory PATH`."
                if "not owned by" in str(error)
                else "Formats that libgit2 lacks, such as SHA-256 and reftable, are not "
                "supported: use a plain copy."
            )
            raise ConfigurationError(
                f"The Git repository at {folder} cannot be opened ({error}). {mend}"
            ) from None
        if repo is None or repo.head_is_unborn:
            return False
        try:
            head = repo.revparse_single(self._revision or "HEAD").peel(pygit2.Commit)
        except GIT_ERRORS:
            raise ConfigurationError(f"{folder} has no commit {self._revision!r}.") from None
        top = Path(repo.workdir or folder).resolve()
        prefix = "/".join(folder.resolve().relative_to(top).parts) if repo.workdir else ""
        if prefix and prefix not in head.tree:
            if self._revision:
                raise ConfigurationError(f"The commit {self._revision!r} has no folder {prefix}.")
            return False
        self._time = head.commit_time
        self.origin = Origin(
            folder=str(folder),
            repository=str(top),
            prefix=prefix,
            commit=str(head.id),
            ignored=tuple(_outer_rules(repo, top, prefix)),
        )
        tree = head.tree[prefix].peel(pygit2.Tree) if prefix else head.tree
        for link in self._links:
            _check_link(tree, link)
        self._add_tree(repo, tree, folder, "")
        if repo.workdir and head.id == repo.head.target:
            self._note_uncommitted(folder, prefix)
        return True

    def _note_uncommitted(self, folder: Path, prefix: str) -> None:
        """Asks the program, since libgit2 knows neither sparse checkouts nor a split index."""
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status"]
        command[1:1] = ["-c", f"safe.directory={self.origin.repository}"]  # it has been opened
        command += ["--porcelain", "-z", "--no-renames", "--untracked-files=normal", "."]
        try:
            done = run_process(command, cwd=folder, timeout=120, raw=True)
        except OSError:
            done = None
        if done is None or done.failure:
            self.notes.append("`git status` failed. Any uncommitted changes are left out.")
            return
        above = f"{prefix}/" * bool(prefix)
        paths = (line[3:].removeprefix(above) for line in done.stdout.split("\0")[:-1])
        quiet = (*LITTER, "/kapso.yaml")  # which is read where it lies
        if edits := [p for p in paths if self._wanted(p.rstrip("/")) and not matches(p, quiet)]:
            more = f" and {len(edits) - 5} more" * (len(edits) > 5)
            self.notes.append(f"Uncommitted changes are left out: {', '.join(edits[:5])}{more}.")

    def _add_tree(self, repo: pygit2.Repository, tree: pygit2.Tree, folder: Path, at: str) -> None:
        self.workspace.repo.odb.add_disk_alternate(str(common_folder(repo) / "objects"))
        for path, entry in walk(tree, at):
            if not self._wanted(path):
                continue
            if entry.filemode == FileMode.COMMIT:
                self._add_submodule(folder, path, entry.id)
                continue
            if entry.id not in repo:
                raise ConfigurationError(
                    f"The clone at {folder} is partial, and lacks the content of {path}. Fetch it "
                    "with `git sparse-checkout disable`, or give a folder that is checked out "
                    "whole as --initial-repo."
                )
            if entry.filemode == FileMode.LINK and entry.data.startswith(bytes(folder) + b"/"):
                self.notes.append(f"{path} is an absolute link, and leads to your own files.")
            if _is_pointer(entry):
                raise ConfigurationError(
                    f"{path} is stored with Git LFS, so a checkout would hold only a pointer. "
                    "Bring it, or its folder, in with --link."
                )
            self._index.add(pygit2.IndexEntry(path, entry.id, entry.filemode))

    def _add_submodule(self, folder: Path, path: str, commit: pygit2.Oid) -> None:
        try:
            repo = open_repository(folder / path)
            tree = repo[commit].peel(pygit2.Tree)
        except GIT_ERRORS:
            raise ConfigurationError(
                f"The submodule {path} lacks its pinned commit {str(commit)[:12]}. "
                "Run `git submodule update --init --recursive`."
            ) from None
        self.origin = attrs.evolve(self.origin, submodules=(*self.origin.submodules, path))
        self._add_tree(repo, tree, folder, f"{path}/")

    def _read_folder(self, folder: Path) -> None:
        self.origin = attrs.evolve(self.origin, ignored=tuple(global_rules(folder)))
        rules, secret = IgnoreRules(folder, [*self.origin.ignored, *LITTER]), []
        for path in self._plain_files(rules, folder, ""):
            if not (file := folder / path).is_symlink():
                check_size(file)
            if is_key_file(path, content := content_of(file, found := file.lstat())):
                secret.append(path)
                continue
            self._time = max(self._time, int(found.st_mtime))
            blob = self.workspace.repo.create_blob(content)
            self._index.add(pygit2.IndexEntry(path, blob, mode_of(found)))
        if secret:
            self.notes.append(
                f"Files for secrets are left out: {', '.join(sorted(secret)[:5])}. If the "
                "evaluation needs one, give it with --link."
            )

    def _plain_files(self, rules: IgnoreRules, folder: Path, at: str) -> Iterator[str]:
        for entry in os.scandir(folder / at):
            path, slash = at + entry.name, "/" * entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or not self._wanted(path) or rules.ignores(path + slash):
                continue
            if entry.is_symlink() or entry.is_file():
                yield path
            elif entry.is_dir() and not Path(entry.path, ".kapso", "lock").exists():
                yield from self._plain_files(rules, folder, f"{path}/")

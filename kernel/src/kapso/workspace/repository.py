"""The campaign's repository: its commits and its branches."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pygit2
from pygit2.enums import (
    DeltaStatus,
    DiffOption,
    FileMode,
    ObjectType,
)

from kapso.contracts.errors import WorkspaceError
from kapso.contracts.judge import Change
from kapso.contracts.nodes import BASELINE_BRANCH
from kapso.repositories import open_repository as open_repository
from kapso.secrets import secrets_held
from kapso.workspace.entries import Entry, edited_tree, listing

GIT_ERRORS = (pygit2.GitError, OSError, KeyError, ValueError)
REGULAR = (FileMode.BLOB, FileMode.BLOB_EXECUTABLE)
LITTER = ("__pycache__/", "*.pyc", ".pytest_cache/", ".DS_Store", ".kapso-campaigns/")

_BRANCHES = "kapso-branches"
_CACHED_TREES, _CACHED_COMMITS, _CACHED_DIFFS = 4096, 64, 8
_MAX_DIFF_BYTES, _MAX_DIFF_LINES = 12 << 20, 300_000

# The user's own Git configuration must not sign, convert, hide or prune anything here.
CONFIG = {
    "user.name": "Kapso",
    "user.email": "kapso@localhost",
    "commit.gpgsign": "false",
    "core.bare": "false",
    "core.hooksPath": os.devnull,
    "core.excludesFile": os.devnull,
    "core.autocrlf": "false",
    "core.symlinks": "true",
    "core.logAllRefUpdates": "false",
    "gc.auto": "0",
}
ATTRIBUTES = "* -text -ident -filter -working-tree-encoding"


@contextlib.contextmanager
def git_errors(action: str) -> Iterator[None]:
    try:
        yield
    except GIT_ERRORS as error:
        raise WorkspaceError(f"Cannot {action}: {str(error).rstrip('.')}.") from error


def is_branch_name(name: str) -> bool:
    return name.isprintable() and pygit2.reference_is_valid_name(f"refs/heads/{name}")


def write_commit(
    repo: pygit2.Repository,
    tree: pygit2.Oid,
    message: str,
    parent: str | None,
    time: int = 0,
    merged: str | None = None,
) -> str:
    """Commit one second after the parent, so that a repeated step gives the same commit."""
    parents = [repo[each].peel(pygit2.Commit) for each in (parent, merged) if each]
    who = pygit2.Signature(
        "Kapso", "kapso@localhost", max((p.commit_time + 1 for p in parents), default=time), 0
    )
    # Not create_commit, which returns an id even when the disk is full.
    text = str(repo.create_commit_string(who, who, message, tree, [p.id for p in parents]))
    return str(repo.odb.write(ObjectType.COMMIT, text))


def walk(tree: pygit2.Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and entry of everything in a tree that is not a tree itself."""
    for entry in tree:
        if entry.filemode == FileMode.TREE:
            yield from walk(entry.peel(pygit2.Tree), f"{prefix}{entry.name}/")
        else:
            yield f"{prefix}{entry.name}", entry


def _packed(branches: Mapping[str, str | None]) -> bytes:
    return os.fsencode(
        "".join(f"{tip} refs/heads/{name}\n" for name, tip in branches.items() if tip)
    )


class Files(Mapping[str, bytes]):
    """A commit's regular files, read on demand."""

    def __init__(self, workspace: "Workspace", commit: str) -> None:
        self._workspace, self._commit = workspace, commit

    @functools.cached_property
    def _paths(self) -> list[str]:
        entries = walk(self._workspace.tree(self._commit))
        return [path for path, entry in entries if entry.filemode in REGULAR]

    def __getitem__(self, path: str) -> bytes:
        try:
            entry = self._workspace.tree(self._commit)[path]
        except (pygit2.GitError, ValueError):
            raise KeyError(path) from None
        if entry.filemode not in REGULAR:
            raise KeyError(path)
        return entry.peel(pygit2.Blob).data

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


class Workspace:
    """A repository that several threads use. Nodes are known by commit; branches are labels."""

    def __init__(self, path: Path) -> None:
        pygit2.settings.enable_fsync_gitdir(True)
        self.path = path
        self._local = threading.local()
        self.listing = functools.lru_cache(_CACHED_TREES)(self._listing)
        self.diff = functools.lru_cache(_CACHED_DIFFS)(self._diff)
        self._holds = functools.lru_cache(256)(self._search)
        self.known_conflicts: dict[tuple[str, str], tuple[str, ...]] = {}
        """By pair of commits, since a strategy may ask about the same before each candidate."""
        with git_errors(f"open the repository {path}"):
            self.git = Path(self.repo.path)

    @property
    def repo(self) -> pygit2.Repository:
        """This thread's own handle, since libgit2's may not be shared."""
        if not hasattr(self._local, "repo"):
            self._local.repo = open_repository(self.path)
        repo: pygit2.Repository = self._local.repo
        return repo

    @classmethod
    def create(cls, path: Path) -> "Workspace":
        with git_errors(f"create a repository in {path}"):
            pygit2.init_repository(str(path), initial_head=BASELINE_BRANCH)
        return cls(path)

    def configure(self, never_committed: Iterable[str], rules: Iterable[str] = ()) -> None:
        """Shield the repository from the user's settings, and ignore these paths and `rules`."""
        with git_errors(f"configure {self.path}"):
            config = pygit2.Config(str(self.git / "config"))
            for key, value in CONFIG.items():
                if key not in config or config[key] != value:
                    config[key] = value
            (self.git / "info").mkdir(exist_ok=True)
            ignored = [*rules, *LITTER, *(f"/{path}" for path in never_committed)]
            for name, wanted in {"exclude": ignored, "attributes": [ATTRIBUTES]}.items():
                with open(self.git / "info" / name, "a+", errors="surrogateescape") as file:
                    file.seek(0)
                    present = file.read().split("\n")
                    file.writelines(f"\n{line}" for line in wanted if line not in present)
        self._local = threading.local()

    def tree(self, commit: str) -> pygit2.Tree:
        """The last few are kept, since every step of a candidate asks for the same."""
        trees: dict[str, pygit2.Tree] = vars(self._local).setdefault("trees", {})
        if commit not in trees:
            if len(trees) >= _CACHED_COMMITS:
                trees.clear()
            with git_errors(f"find the commit {commit}"):
                trees[commit] = self.repo[commit].peel(pygit2.Tree)
        return trees[commit]

    def _listing(self, tree: pygit2.Oid) -> Mapping[str, Entry]:
        return listing(self.repo, tree)

    def _search(self, commit: str, text: str) -> bool:
        return any(text in p or os.fsencode(text) in data for p, data in self.files(commit).items())

    def new_secrets(self, content: bytes) -> dict[str, str]:
        """The secrets in `content` that the baseline does not hold, with their variables."""
        baseline = self.tip(BASELINE_BRANCH) if (held := secrets_held(content)) else None
        return {s: held[s] for s in held if not (baseline and self._holds(baseline, s))}

    def has(self, commit: str) -> bool:
        try:
            return len(commit) == 40 and commit in self.repo
        except ValueError:
            return False

    def files(self, commit: str) -> Files:
        return Files(self, commit)

    def changes(self, old: str, new: str) -> tuple[Change, ...]:
        diff = self.tree(old).diff_to_tree(self.tree(new), DiffOption.INCLUDE_TYPECHANGE)
        names: dict[int, Any] = {DeltaStatus.ADDED: "added", DeltaStatus.DELETED: "deleted"}
        return tuple(Change(d.new_file.path, names.get(d.status, "modified")) for d in diff.deltas)

    def _diff(self, old: str, new: str) -> str:
        """Without the state folder, which older tools committed. A huge file is only named."""
        changes, parts, size = self.tree(old).diff_to_tree(self.tree(new)), [], 0
        for number, delta in enumerate(changes.deltas):
            if (path := delta.new_file.raw_path).startswith(b".kapso/"):
                continue
            fits = size < _MAX_DIFF_BYTES and self._can_compare(delta)
            if patch := changes[number] if fits else None:
                parts.append(patch.data)
            else:
                parts.append(
                    b"diff --git a/%s b/%s\nThe change is too large to show.\n" % (path, path)
                )
            size += len(parts[-1])
        return b"".join(parts).decode(errors="replace")

    def _can_compare(self, delta: pygit2.DiffDelta) -> bool:
        """A comparison takes some hundred bytes of memory for each line."""
        size = lines = 0
        for file in (delta.old_file, delta.new_file):
            if file.mode in REGULAR:
                blob = self.repo[file.id].peel(pygit2.Blob)
                if blob.is_binary:
                    return True
                if (size := size + blob.size) > _MAX_DIFF_BYTES:
                    return False
                lines += blob.data.count(b"\n")
        return lines <= _MAX_DIFF_LINES

    def folder_id(self, commit: str, name: str) -> pygit2.Oid | None:
        tree = self.tree(commit)
        return tree[name].id if name in tree else None

    def with_folder(self, commit: str, name: str, folder: pygit2.Oid | None) -> str:
        """A child of `commit` whose top-level folder `name` is the given tree, if it differs."""
        if folder is None or self.folder_id(commit, name) == folder:
            return commit
        with git_errors(f"commit {name}/"):
            builder = self.repo.TreeBuilder(self.tree(commit))
            builder.insert(name, folder, FileMode.TREE)
            return write_commit(self.repo, builder.write(), f"Set {name}/\n", commit)

    def with_paths_of(self, commit: str, other: str, paths: Iterable[str]) -> str:
        """A child of `commit` in which these files are as in `other`, or absent like there."""
        source = self.tree(other)
        edits = {p: Entry(source[p].filemode, source[p].id) if p in source else None for p in paths}
        with git_errors("leave files out"):
            tree = edited_tree(self.repo, self.tree(commit).id, edits)
            return write_commit(self.repo, tree, "Leave out stray files\n", commit)

    def with_contents(self, commit: str, files: Mapping[str, bytes]) -> str:
        """A child of `commit` in which these of its files have other contents."""
        old = self.tree(commit)
        with git_errors("replace files"):
            edits = {p: Entry(old[p].filemode, self.repo.create_blob(b)) for p, b in files.items()}
            tree = edited_tree(self.repo, old.id, edits)
            return write_commit(self.repo, tree, "Replace files\n", commit)

    def tip(self, branch: str) -> str | None:
        try:
            return str(self.repo.lookup_reference(f"refs/heads/{branch}").target)
        except GIT_ERRORS:
            return None

    def set_branch(self, branch: str, commit: str) -> None:
        """Point a branch at a commit, without making the root checkout disagree with `HEAD`."""
        name, old = f"refs/heads/{branch}", self.tip(branch)
        with git_errors(f"write the branch {branch}"):
            if old and self.has(old) and self.repo.references["HEAD"].target == name:
                self.repo.index.read()
                if not len(self.repo.index.diff_to_tree(self.tree(old))):
                    self.repo.set_head(pygit2.Oid(hex=old))
            (self.git / f"{name}.lock").unlink(missing_ok=True)
            self.repo.create_reference_direct(name, pygit2.Oid(hex=commit), True)

    def list_branches(self, branches: Mapping[str, str], more: bool = False) -> None:
        """Note the branches that checkouts get. Reading thousands of refs for each is too slow."""
        with git_errors("list the branches"), open(self.git / _BRANCHES, "ab") as file:
            if not more:
                file.truncate(0)
            file.write(_packed(branches))

    def packed_branches(self) -> bytes:
        """The noted branches, or else all of them, as a `packed-refs` file has them."""
        try:
            listed = (self.git / _BRANCHES).read_bytes()
        except FileNotFoundError:
            return _packed({name: self.tip(name) for name in self.repo.branches.local})
        return listed[: listed.rfind(b"\n") + 1]

    def free_branch(self, wanted: str, commit: str) -> str:
        """`wanted`, or a variant of it if that name stands for something else."""
        names = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
        heads = self.git / "refs" / "heads"
        return next(n for n in names if self.tip(n) in (None, commit) and not (heads / n).is_dir())

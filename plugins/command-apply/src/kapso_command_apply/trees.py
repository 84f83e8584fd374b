"""Merges a node into the user's `HEAD`. Their repository is only read until `Merge.publish`."""

import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs
import pygit2
from pygit2.enums import DiffOption, FileMode, ObjectType

import kapso
from kapso.repositories import common_folder, git_settings, open_repository
from kapso.variants import KEPT_REFS
from kapso_plugin_support.comparisons import Scripts

GIT_ERRORS = (pygit2.GitError, OSError, KeyError, ValueError)
_SEARCHED_COMMITS = 10_000
_OWN = (".kapso", ".kapso-campaigns", kapso.EVALUATION_FOLDER)


def blobs(tree: pygit2.Tree, at: str = "") -> Iterator[tuple[str, pygit2.Blob]]:
    for entry in tree:
        if isinstance(entry, pygit2.Tree):
            yield from blobs(entry, f"{at}{entry.name}/")
        elif isinstance(entry, pygit2.Blob):
            yield f"{at}{entry.name}", entry


def _entry(tree: pygit2.Tree, path: str) -> pygit2.Object | None:
    try:
        return tree[path]
    except KeyError:
        return None


def _folder(tree: pygit2.Tree, path: str) -> pygit2.Tree | None:
    found = _entry(tree, path) if path else tree
    return found if isinstance(found, pygit2.Tree) else None


@attrs.frozen
class Target:
    """The user's repository, and the folder in it that the campaign worked on."""

    repo: pygit2.Repository
    top: Path
    head: pygit2.Commit | None
    prefix: str

    @property
    def git(self) -> Path:
        return common_folder(self.repo)


def find_target(view: kapso.CampaignView, to: str | None) -> Target | None:
    """`to`, or else where the campaign came from. None if that is not a repository."""
    if (place := view.origin.folder if to is None else to) is None:
        return None
    folder = Path(place).expanduser().resolve()
    if not folder.is_dir():
        if to is None:
            return None
        raise kapso.ConfigurationError(f"--to takes a repository's folder, and {to!r} is none.")
    if not (found := pygit2.discover_repository(folder)):
        if to is None:
            return None
        raise kapso.ConfigurationError(
            f"{to} is not in a Git repository. Run `git init` and commit there, or use --patch."
        )
    repo = open_repository(found)
    top = Path(repo.workdir or repo.path).resolve()
    if top == view.path.resolve():
        raise kapso.ConfigurationError("--to names the campaign itself. Name your own repository.")
    head = None if repo.head_is_unborn else repo.head.peel(pygit2.Commit)
    prefix = "/".join(folder.relative_to(top).parts) if repo.workdir else ""
    if not prefix and head is not None and _folder(head.tree, view.origin.prefix) is not None:
        prefix = view.origin.prefix
    tracked = head is not None and _folder(head.tree, prefix) is not None
    if to is None and view.origin.commit is None and not tracked:
        return None  # a plain folder, which may lie in a repository that knows nothing of it
    return Target(repo, top, head, prefix)


class Merge:
    """A node's changes since the baseline, on top of the target or else of the baseline."""

    def __init__(
        self,
        view: kapso.CampaignView,
        node_id: int,
        commit: str,
        target: Target | None,
        scratch: Path,
        left_out: Sequence[str] = (),
        with_evaluation: bool = False,
    ) -> None:
        self._view, self.target, self.path = view, target, scratch
        self.head = str(target.head.id) if target and target.head else None
        pygit2.init_repository(str(scratch), bare=True)
        self._borrow(open_repository(view.path))
        if target:
            self._borrow(target.repo)
        self._empty = self._tree(self.repo.TreeBuilder().write())
        self._baseline, node = self._tree(view.baseline_of(node_id)), self._tree(commit)
        for path in view.origin.submodules:
            if _folder(self._baseline, path) != _folder(node, path):
                raise kapso.WorkspaceError(
                    f"The node changed the submodule {path}, which a commit of your repository "
                    "cannot hold. Take those changes over by hand from `kapso diff`."
                )
        apart = [*_OWN, *view.origin.submodules]
        apart += [kapso.DATA_FOLDER] * (kapso.DATA_FOLDER not in self._baseline)
        base, theirs = self._without(self._baseline, apart), self._without(node, apart)
        self.is_empty = base == theirs
        self.prefix = target.prefix if target else ""
        self.before = base if not target else target.head.tree if target.head else self._empty
        ours = self._inner(self.before)
        if target and len(base) and not {e.name for e in base} & {e.name for e in ours}:
            raise kapso.ConfigurationError(
                f"HEAD has none of the campaign's files in {target.top / self.prefix}. "
                "Switch to a branch that has them, or name their folder with --to."
            )
        self.left_out = [posixpath.normpath(path) for path in left_out]
        theirs = self._as_in(base, theirs, strict=True)
        self._take_attributes(ours)
        index = self.repo.merge_trees(base, ours, theirs)
        self.earlier: tuple[str, str] | None = None
        """The user's commit that this one replaces, and the campaign's that it was made of."""
        if index.conflicts and (earlier := self._applied_last()):
            self.earlier, taken = earlier, self._without(self._tree(earlier[1]), apart)
            index = self.repo.merge_trees(self._as_in(base, taken), ours, theirs)
        paths = {entry.path for sides in index.conflicts or () for entry in sides if entry}
        self.conflicts = sorted(str(Path(self.prefix, path)) for path in paths)
        merged = ours if paths else self._tree(index.write_tree(self.repo))
        self.code = ours, merged
        """The campaign's folder before and after, as far as the node's changes go."""
        self.is_measured = self._without(merged, apart) == self._without(node, apart)
        suite = _folder(self._tree(view.baseline_commit), kapso.EVALUATION_FOLDER)
        self.written: dict[str, pygit2.Object] = {}
        """With `with_evaluation`, what agents wrote to measure and compare, by its path."""
        if with_evaluation:
            if suite is not None and not view.settings.eval_dir:
                self.written[kapso.EVALUATION_FOLDER] = suite
            for script in Scripts.of(view.path).in_force():
                blob = self.repo[self.repo.create_blob(script.text.encode(errors="replace"))]
                self.written[f"{kapso.EVALUATION_FOLDER}/comparisons/{script.id}.sh"] = blob
        for path, entry in self.written.items():
            merged = merged if path in ours else self._with(merged, path, entry)
        self.lacks_evaluation = suite is not None and any(
            f"{kapso.EVALUATION_FOLDER}/{entry.name}" not in merged for entry in suite
        )
        self.after = self._with(self.before, self.prefix, merged)

    def _as_in(self, base: pygit2.Tree, tree: pygit2.Tree, strict: bool = False) -> pygit2.Tree:
        """`tree` without its changes to the paths that are left out."""
        original = tree
        for path in self.left_out:
            inner = path.removeprefix(f"{self.prefix}/" if self.prefix else "")
            old, new = _entry(base, inner), _entry(original, inner)
            if strict and len({None if e is None else (e.id, e.filemode) for e in (old, new)}) == 1:
                raise kapso.ConfigurationError(
                    f"--leave-out names {path}, which the node does not change. Give its path from "
                    "the top of the repository."
                )
            tree = self._with(tree, inner, old)
        return tree

    def _take_attributes(self, tree: pygit2.Tree) -> None:
        """A bare repository finds the rules for merging, such as `merge=union`, in its index."""
        index = pygit2.Index(str(self.path / "index"))
        index.read_tree(tree)
        index.write()
        self.repo = open_repository(self.path)

    def _applied_last(self) -> tuple[str, str] | None:
        """The commit of this campaign that `HEAD` took last, and that the node replaces."""
        if not (self.target and self.target.head):
            return None
        own = {node.commit for node in self._view.nodes}
        own |= {
            name.removeprefix(KEPT_REFS) for name in open_repository(self._view.path).references
        }
        history = self.target.repo.walk(self.target.head.id)
        for commit in itertools.islice(history, _SEARCHED_COMMITS):
            for found in re.findall(rb"Kapso-Commit: ([0-9a-f]{40})", commit.raw_message):
                if found.decode() in own:
                    return str(commit.id), found.decode()
        return None

    def _borrow(self, other: pygit2.Repository) -> None:
        with open(self.path / "objects/info/alternates", "ab") as file:
            file.write(bytes(common_folder(other) / "objects") + b"\n")
        self.repo = open_repository(self.path)

    def _tree(self, name: str | pygit2.Oid) -> pygit2.Tree:
        return self.repo[name].peel(pygit2.Tree)

    def _inner(self, tree: pygit2.Tree) -> pygit2.Tree:
        return self._tree((_folder(tree, self.prefix) or self._empty).id)

    def _with(self, tree: pygit2.Tree, path: str, entry: pygit2.Object | None) -> pygit2.Tree:
        """`tree` with `entry`, or with nothing, in place of whatever is at `path`."""
        if not path:
            return entry if isinstance(entry, pygit2.Tree) else self._empty
        name, _, rest = path.partition("/")
        inner = self._with(_folder(tree, name) or self._empty, rest, entry)
        builder = self.repo.TreeBuilder(tree.id)
        if isinstance(entry, pygit2.Blob) and not rest:
            builder.insert(name, entry.id, entry.filemode or FileMode.BLOB)
        elif len(inner):
            builder.insert(name, inner.id, FileMode.TREE)
        elif name in tree:
            builder.remove(name)
        return self._tree(builder.write())

    def _without(self, tree: pygit2.Tree, paths: Iterable[str]) -> pygit2.Tree:
        for path in paths:
            tree = self._with(tree, path, None) if path in tree else tree
        return tree

    def diff(self) -> pygit2.Diff:
        before = self._tree(self.before.id)
        return before.diff_to_tree(self._tree(self.after.id), DiffOption.SHOW_BINARY)

    def files(self) -> list[str]:
        return sorted({delta.new_file.path for delta in self.diff().deltas})

    def _with_submodules(self, tree: pygit2.Tree, checkout: Path) -> pygit2.Tree:
        index = pygit2.Index()
        index.read_tree(tree)
        for path, commit in [(str(e.path), e.id) for e in index if e.mode == FileMode.COMMIT]:
            try:
                self._borrow(open_repository(checkout / path))
                pinned = self._tree(commit)
            except GIT_ERRORS:
                raise kapso.WorkspaceError(
                    f"--verify needs the submodule {checkout / path} at its pinned commit. "
                    "Run `git submodule update --init --recursive`."
                ) from None
            inner = self._with_submodules(pinned, checkout / path)
            tree = self._with(tree, path, inner)
        return tree

    def measurable(self, tree: pygit2.Tree) -> str:
        """A scratch commit of `before` or `after`, laid out as the campaign's commits are."""
        view = self._view
        linked = [str(Path(path)) for path in view.settings.link]
        linked += [kapso.DATA_FOLDER] * bool(view.settings.data_dir)
        tree = self._without(self._inner(tree), linked)
        if self.target:
            tree = self._with_submodules(tree, self.target.top / self.prefix)
        for path in (kapso.EVALUATION_FOLDER, *(() if self.target else view.origin.submodules)):
            tree = self._with(tree, path, _folder(self._tree(view.baseline_commit), path))
        who = pygit2.Signature("Kapso", "kapso@localhost")
        return str(self.repo.create_commit(None, who, who, "Verify\n", tree.id, []))

    def _copy(self, entry: pygit2.Object, repo: pygit2.Repository, old: pygit2.Tree) -> None:
        """Write what `entry` has and `old` lacks, the contents before their folder."""
        for child in entry if isinstance(entry, pygit2.Tree) else ():
            name = child.name or ""
            if name not in old or old[name].id != child.id:
                self._copy(child, repo, _folder(old, name) or self._empty)
        repo.odb.write(entry.type, entry.read_raw())

    def publish(self, branch: str, message: str) -> str:
        """Commit the result on a new branch of the target. No hook runs, and nothing signs."""
        assert self.target
        repo, head = self.target.repo, self.target.head
        author, committer = _signature(repo, "author"), _signature(repo, "committer")
        self._copy(self.after, repo, self.before)
        parents: list[str | pygit2.Oid] = [head.id] if head else []
        text = repo.create_commit_string(author, committer, message, self.after.id, parents)
        commit = repo.odb.write(ObjectType.COMMIT, str(text))  # `create_commit` hides a full disk
        repo.create_branch(branch, repo[commit].peel(pygit2.Commit))
        return str(commit)


def _signature(repo: pygit2.Repository, role: str) -> pygit2.Signature:
    """The user as Git would name them, or Kapso where they have set no identity."""

    def setting(field: str, default: str) -> str:
        keys = (f"{role}.{field}", f"user.{field}")
        values = [os.environ.get(f"GIT_{role}_{field}".upper())]
        values += [value for key in keys for value in git_settings(key, Path(repo.path))[-1:]]
        values += [repo.config[key] for key in keys if key in repo.config]
        return next((text for value in values if (text := (value or "").strip(" <>"))), default)

    return pygit2.Signature(setting("name", "Kapso"), setting("email", "kapso@localhost"))

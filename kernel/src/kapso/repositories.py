"""Reads a repository as Git itself does, where libgit2 would differ."""

import contextlib
import os
import re
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path

import pygit2
from pathspec import GitIgnoreSpec
from pygit2.enums import Option, RepositoryOpenFlag

_OPENING = threading.Lock()
_END = "/\x01"
"""Ends a rule and a path alike, or else pathspec would apply the rule to all under a folder."""
_CLASSES = {"digit": "0-9", "lower": "a-z", "upper": "A-Z", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9"}
_Rule = tuple[GitIgnoreSpec, bool, bool]


def git_settings(key: str, folder: Path, *options: str) -> list[str]:
    """The values that `git config` gives in `folder`. libgit2 knows no GIT_CONFIG_* variable."""
    command = ["git", "-C", str(folder), "config", "-z", *options, "--get-all", key]
    with contextlib.suppress(OSError):
        return os.fsdecode(subprocess.run(command, capture_output=True).stdout).split("\0")[:-1]
    return []


def _is_trusted(top: Path) -> bool:
    trusted = False
    for entry in git_settings("safe.directory", Path("/"), "--path"):
        above = entry.endswith("/*") and top.is_relative_to(os.path.realpath(entry[:-1]))
        named = entry == "*" or (os.path.isabs(entry) and os.path.realpath(entry) == str(top))
        trusted = bool(entry) and (trusted or above or named)
    return trusted


def open_repository(path: str | Path) -> pygit2.Repository:
    """Open exactly this folder, and never a repository that it merely lies in."""
    with _OPENING:
        try:
            return pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)
        except pygit2.GitError as error:
            if "not owned by" not in str(error):
                raise
            pygit2.option(Option.SET_OWNER_VALIDATION, False)
            try:
                repo = pygit2.Repository(str(path), RepositoryOpenFlag.NO_SEARCH)
            finally:
                pygit2.option(Option.SET_OWNER_VALIDATION, True)
            if not _is_trusted(Path(repo.workdir or repo.path).resolve()):
                raise
            return repo


def common_folder(repo: pygit2.Repository) -> Path:
    """The Git folder with the objects and branches, which linked worktrees share."""
    link = Path(repo.path, "commondir")
    return (link.parent / (link.read_text().strip() if link.exists() else "")).resolve()


def rules_in(file: Path) -> list[str]:
    """The rules of an ignore file, if there is one."""
    readable = os.path.isfile(file) and os.access(file, os.R_OK)
    lines = file.read_text("utf-8-sig", "replace").split("\n") if readable else []
    return [line for line in lines if line.strip() and line[0] != "#"]


def global_rules(folder: Path) -> list[str]:
    """What the user ignores in every repository."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    chosen = git_settings("core.excludesFile", folder, "--path")
    return rules_in(folder / chosen[-1] if chosen else usual)


class IgnoreRules:
    """The `.gitignore` files under `top`, before the rules from `outside`. Each is read once."""

    def __init__(self, top: Path, outside: Iterable[str] = (), ignore_case: bool = False) -> None:
        self._top, self._fold = top, str.lower if ignore_case else str
        self._outside, self._read = self._compiled(outside), dict[str, list[_Rule]]()

    @classmethod
    def of(cls, repo: pygit2.Repository, top: Path, before: Iterable[str] = ()) -> "IgnoreRules":
        """With the repository's own `info/exclude`."""
        folds = "core.ignorecase" in repo.config and repo.config.get_bool("core.ignorecase")
        return cls(top, [*before, *rules_in(common_folder(repo) / "info/exclude")], folds)

    def _compiled(self, lines: Iterable[str]) -> list[_Rule]:
        rules = []
        for line in lines:
            line = re.sub(r"(?<!\\) +$", "", re.sub(r"\\/(?=\S)", "/", self._fold(line)))
            rule = re.sub(r"\[:(\w+):]", lambda m: _CLASSES.get(m[1], m[0]), line.removeprefix("!"))
            rule = rule.removesuffix("/") if "/" in rule[:-1] else f"**/{rule.removesuffix('/')}"
            with contextlib.suppress(ValueError, re.error):  # Git passes over a malformed rule
                whole = f"/{rule.removeprefix('/')}{'/*' * rule.endswith('/**')}{_END}"
                spec = GitIgnoreSpec.from_lines([whole] * bool(line.strip("!/")))
                rules.append((spec, line.endswith("/"), not line.startswith("!")))
        return rules

    def ignores(self, path: str) -> bool:
        """For a relative path in a folder that is not ignored. That of a folder ends in `/`."""
        parts, is_folder = path.rstrip("/").split("/"), path.endswith("/")
        for depth in reversed(range(len(parts))):
            if (folder := "/".join(parts[:depth])) not in self._read:
                file = self._top / folder / ".gitignore"
                own = self._compiled([] if os.path.islink(file) else rules_in(file))
                self._read[folder] = own if depth else self._outside + own
            rest = self._fold("/".join(parts[depth:])).replace("\n", "\r") + _END
            for spec, folders_only, ignored in reversed(self._read[folder]):
                if (is_folder or not folders_only) and spec.match_file(rest):
                    return ignored
        return False

"""What counts as ignored, and which repositories open, agrees with Git."""

import os
import random
import subprocess
from pathlib import Path

import pytest

import kapso
from kapso.repositories import IgnoreRules
from support import COUNTER, INCREMENT, git, make_repo, write_files
from support.campaigns import evolve

NAMES = ["lib", "app", "a.py", "b1", "x y", "#c", "!d"]
STEPS = ["lib", "app", "a.py", "*", "**", "*.py", "?1", "b[0-9]", "b[[:digit:]]", "[!l]*", "x\\ y"]
STEPS += ["\\#c", "\\!d", "lib\\"]


def kept(rules, top, at=""):
    for entry in os.scandir(top / at):
        path = at + entry.name + "/" * entry.is_dir()
        if entry.name != ".git" and not rules.ignores(path):
            yield from kept(rules, top, path) if entry.is_dir() else [path]


def test_random_rules_ignore_what_git_ignores():
    chance, top = random.Random(1), make_repo("repo", {})
    folders = ["", "lib/", "app/", "app/lib/", "lib/lib/", "lib/app/"]
    write_files(top, {folder + name: "" for folder in folders for name in NAMES[2:]})

    def rule():
        body = "/".join(chance.choices(STEPS, k=chance.choice([1, 1, 1, 2, 3])))
        start, end = chance.choice(["", "", "!", "!", "/", "!/"]), chance.choice(["", "", "/", " "])
        return start + body + end + chance.choice(["\n", "\r\n"])

    for _ in range(40):
        files = {f"{f}.gitignore": "".join(rule() for _ in range(3)) for f in folders[:4]}
        write_files(top, files)
        command = ["git", "-C", top, "ls-files", "-z", "--others", "--exclude-standard"]
        wanted = subprocess.check_output(command, text=True).split("\0")[:-1]
        assert sorted(kept(IgnoreRules(top), top)) == sorted(wanted), files


@pytest.mark.parametrize("how", ["default", "configured"])
def test_an_edit_keeps_a_negated_folder_and_loses_what_the_user_ignores(how, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    own = {"config": f"[core]\nexcludesFile = {tmp_path}/mine\n", "mine": "NOTES.md\n"}
    write_files(".", own if how == "configured" else {"xdg/git/ignore": "NOTES.md\n"})
    make_repo("repo", COUNTER | {".gitignore": "lib/\n", "app/.gitignore": "!lib/\n"})
    evolve(agent_command=f"{INCREMENT}; mkdir lib app/lib; touch NOTES.md lib/a app/lib/fast.py")
    changed = git("campaign", "diff", "--name-only", "main", "node-0").split()
    assert changed == ["app/lib/fast.py", "value.txt"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize(
    ("entries", "opens"),
    [(["{}/*"], True), (["{}/repo"], True), (["{}/re/*"], False), (["*", ""], False)],
)
def test_safe_directory_is_read_as_git_reads_it(entries, opens, monkeypatch, tmp_path):
    os.chown(make_repo("repo"), 12345, 12345)
    lines = [f"directory = {entry.format(tmp_path)}\n" for entry in entries]
    Path("config").write_text("".join(["[safe]\n", *lines]))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    if opens:
        assert evolve().metadata["verdict"] == "improved"
    else:
        with pytest.raises(kapso.ConfigurationError, match=r"safe\.directory"):
            evolve()

"""The manual's workflow for GitHub Actions, with real Git and a stand-in for `gh`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support import COUNTER, EVALUATE, INCREMENT, ROOT, git, make_repo, write_files

TEXT = re.search(r"```yml\n(.*?)```", (ROOT / "docs/github-actions.md").read_text(), re.DOTALL)[1]
GH = """#!/bin/sh
if [ "$2" = list ]; then [ ! -e "$CALLS" ] || echo 7; else echo "$@" >> "$CALLS"; fi
"""

pytestmark = pytest.mark.slow


def test_actionlint_finds_no_fault():
    if not (program := os.environ.get("KAPSO_TEST_ACTIONLINT")):
        pytest.skip("KAPSO_TEST_ACTIONLINT names no program")
    done = subprocess.run([program, "-"], input=TEXT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def job(name, *clone):
    """Run a job's commands in a fresh clone, and return its outputs."""
    shutil.rmtree("checkout", ignore_errors=True)
    git(".", "clone", "-q", *clone, Path("origin.git").absolute().as_uri(), "checkout")
    (outputs := Path("outputs").absolute()).write_text("")
    env = os.environ | {"HOME": str(Path("home").absolute()), "GITHUB_OUTPUT": str(outputs)}
    env |= {"PATH": f"{Path('bin').absolute()}:{env['PATH']}", "CALLS": str(Path.cwd() / "calls")}
    for step in yaml.safe_load(TEXT)["jobs"][name]["steps"]:
        if "run" in step and step["name"] != "Install Kapso":
            command = ["bash", "-ec", step["run"].replace("-i 20", "-i 1")]
            done = subprocess.run(command, cwd="checkout", env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
    return outputs.read_text()


def night():
    shutil.rmtree("home/result", ignore_errors=True)
    if ready := job("search") == "ready=true\n":
        job("propose", "--depth=1")
    return ready


def test_nights_resume_the_campaign_and_keep_one_draft_up_to_date():
    agent = f'[ "$KAPSO_NODE_ID" = 0 ] || {INCREMENT}'
    settings = {"goal": "Count up", "eval": EVALUATE, "agent_command": agent, "target": 2}
    make_repo("repo", COUNTER | {"kapso.yaml": yaml.safe_dump(settings)})
    git(".", "clone", "-q", "--bare", "repo", "origin.git")
    (write_files("bin", {"gh": GH}) / "gh").chmod(0o755)
    Path("home").mkdir()

    assert [night(), night(), night()] == [False, True, True]
    created, edited = Path("calls").read_text().splitlines()
    assert created.startswith(
        "pr create --draft --head kapso --title Change value.txt: score 0 to 1"
    )
    assert edited.startswith("pr edit 7 --title Change value.txt: score 0 to 2")
    assert "| score | 0 | 2 |" in Path("home/result/text.md").read_text()
    assert git("origin.git", "show", "kapso:value.txt") == "2"

    git("origin.git", "update-ref", "refs/heads/main", "kapso")
    assert not night()

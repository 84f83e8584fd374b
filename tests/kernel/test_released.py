"""What a released program stored, also when it was killed, goes on with this one."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

import kapso
from kapso.state.upgrades import FORMAT
from kapso.subagents import SubagentRegistry, SubagentStateError
from support import EVALUATE, INCREMENT, KAPSO, ROOT, git, kapso_json, make_repo, snapshot
from support.campaigns import STATE, edit_checkpoint, evolve, nodes

RELEASES = ("56340d3", "81a097f")
START = ["evolve", "-g", "Count up", "--initial-repo", "repo", "-o", "campaign", "--eval", EVALUATE]


@pytest.fixture(scope="module", params=RELEASES)
def sources(tmp_path_factory, request):
    """The folders of the released kernel and of its plugins."""
    folder = tmp_path_factory.mktemp("release")
    unpack = f"git -C '{ROOT}' archive {request.param} kernel plugins | tar -x -C '{folder}'"
    if subprocess.run(unpack, shell=True, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    return [folder / "kernel/src"], list(folder.glob("plugins/*/src"))


def using(folders):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}


@pytest.fixture
def released(sources):
    """Runs the released program."""
    make_repo("repo")
    env = using([*sources[0], *sources[1]])
    return lambda *words: subprocess.run([*KAPSO, *words], env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_an_open_edit_of_the_release_is_submitted_and_reading_upgrades_nothing(released):
    released(*START, "--agent-command", INCREMENT, "-i", "1")
    worktree = Path(json.loads(released("next", "campaign", "--json").stdout)["worktree"])
    (worktree / "value.txt").write_text("7\n")
    before = snapshot("campaign")
    assert kapso_json("status", "campaign")["open_candidates"][0]["worktree"] == str(worktree)
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="seed"):
        evolve(resume=True, seed=1)
    assert snapshot("campaign") == before
    assert kapso_json("submit", "campaign", "1")["best_score"] == 7
    assert json.loads(STATE.read_text())["kernel"]["format"] == FORMAT
    assert not worktree.exists() and git("campaign", "worktree", "list").count("\n") == 0
    assert "Upgrade Kapso" in released("status", "campaign").stderr


@pytest.mark.slow
def test_a_campaign_that_the_release_left_in_mid_candidate_goes_on_by_its_own_command(released):
    agent = f"echo >> {Path.cwd()}/calls; {INCREMENT}"
    check = f"test x$KAPSO_NODE_ID != x1 || ! mkdir {Path.cwd()}/killed || kill -9 $PPID"
    command = [*START, "--agent-command", agent, "--check", check, "-s", "tree", "-i", "2"]
    assert released(*command).returncode == -signal.SIGKILL
    kapso_json(*command, "--resume", "-i", "1")
    assert [node.score for node in nodes()] == [1, 1] and Path("calls").read_text() == "\n\n"


def test_a_newer_format_asks_for_an_upgrade_even_with_keys_that_are_unknown():
    evolve()
    with Path("campaign/.kapso/steps/1.jsonl").open("w") as journal:
        journal.write('{"format": 99}\n{"event": "started"}\n')
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="Upgrade Kapso"):
        evolve(resume=True)
    edit_checkpoint(lambda state: state["kernel"].update(format=FORMAT + 1, novelty=1))
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="Upgrade Kapso"):
        kapso.CampaignView("campaign")
    Path("runs.json").write_text('{"format": 99, "novelty": 1}')
    with pytest.raises(SubagentStateError, match="Upgrade Kapso"):
        SubagentRegistry([], subagent_state_path="runs.json")

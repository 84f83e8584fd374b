"""What a released program stored, also when it was killed, goes on with this one."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import kapso
from kapso.state.upgrades import FORMAT
from kapso.subagents import SubagentRegistry, SubagentStateError
from support import (
    EVALUATE,
    INCREMENT,
    KAPSO,
    ROOT,
    git,
    kapso_json,
    make_repo,
    released as story,
    run_kapso,
    snapshot,
    wait_for,
)
from support.campaigns import STATE, edit_checkpoint, evolve, nodes

RELEASES = ("56340d3", "81a097f")
START = ["evolve", "-g", "Count up", "--initial-repo", "repo", "-o", "campaign", "--eval", EVALUATE]


@pytest.fixture(scope="module", params=RELEASES)
def sources(tmp_path_factory, request):
    """A release, and the folders of its kernel and plugins."""
    folder = tmp_path_factory.mktemp("release")
    unpack = f"git -C '{ROOT}' archive {request.param} kernel plugins | tar -x -C '{folder}'"
    if subprocess.run(unpack, shell=True, capture_output=True).returncode:
        pytest.skip("needs the repository's history")
    return request.param, [folder / "kernel/src", *folder.glob("plugins/*/src")]


def using(sources):
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sources[1]))}


@pytest.fixture
def released(sources):
    """Runs the released program."""
    make_repo("repo")
    env = using(sources)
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
    agent = f"echo >> {Path.cwd()}/calls; echo $KAPSO_NODE_ID > id; {INCREMENT}"
    check = f"test x$KAPSO_NODE_ID != x1 || ! mkdir {Path.cwd()}/killed || kill -9 $PPID"
    command = [*START, "--agent-command", agent, "--check", check, "-s", "tree", "-i", "2"]
    assert released(*command).returncode == -signal.SIGKILL
    kapso_json(*command, "--resume", "-i", "1")
    assert [node.score for node in nodes()] == [1, 1] and Path("calls").read_text() == "\n\n"


def stored_by(sources, kind):
    """The options of a campaign that the release has made, and what it then showed of it."""
    make_repo("repo", story.FILES)
    name = f"{sources[0]} {kind}"
    subprocess.run([sys.executable, "-P", story.__file__, name], env=using(sources), check=True)
    return story.options(name), json.loads(Path("seen.json").read_text())


def restore(cut):
    shutil.rmtree("campaign")
    shutil.copytree(Path("cuts", cut), ".", symlinks=True, dirs_exist_ok=True)
    return json.loads(STATE.read_text())


def finished_steps():
    """Each with its journal, but for those of the audit."""
    records = (
        (path.stem, json.loads(line))
        for path in Path("campaign/.kapso/steps").glob("[0-9r]*.jsonl")
        for line in path.read_text().splitlines()
    )
    ended = ((name, r["key"]) for name, r in records if r.get("event") == "finished")
    return sorted((name, key.partition(".")[0]) for name, key in ended if name != "runoff")


def jobs():
    return Path("log").read_text().splitlines()


CUTS = {
    "56340d3 exact": "implement check measure review holdout external",
    "56340d3 noisy": "measure",
    "81a097f exact": "implement check stage measure review holdout external",
    "81a097f noisy": "compare",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exact", "noisy"])
def test_a_campaign_that_was_killed_in_any_step_repeats_no_finished_one(sources, kind):
    options, seen = stored_by(sources, kind)
    stored, whole = restore("end"), finished_steps()
    for step in CUTS[f"{sources[0]} {kind}"].split():
        restore(f"2 {step}")
        result = kapso.evolve(resume=True, iterations=1, **options).metadata
        assert finished_steps() == whole, step
        assert (jobs().count("implement 2"), jobs().count("review 2")) == (1, 1), step
        assert [node.outcome for node in nodes()] == ["scored", "eval_failed", "scored"]
        assert (result["best_node_id"], result["verdict"]) == (2, "improved")
        assert result["external_metrics"].items() >= {"score": 4, "depth": 2}.items()
        assert json.loads(STATE.read_text())["config_fingerprint"] == stored["config_fingerprint"]

    restore("end")
    view, before = kapso.CampaignView("campaign"), len(jobs())
    for old, new, node in zip(seen["log"], view.log(), view.nodes, strict=True):
        if (ranked := old.pop("score")) is not None:
            read = statistics.median(view.record(node.node_id).samples)
            assert (node.merit, node.score) == (ranked, read)
            old["metrics"]["score"] = read
        assert old.items() <= new.items()
    assert any(node.adjusted_score for node in view.nodes) == (kind == "noisy")
    assert "holdout: " in view.record(0).external_error
    for key in ("baseline_score", "best_node_id", "gain", "gain_interval"):
        assert view.status()[key] == seen["status"][key]
    kapso.evolve(resume=True, iterations=0, **options)
    kept = "keep" in options  # what rested on kept files is measured afresh
    audit = {"check", "holdout" * (kept or kind == "noisy"), "measure" * kept}
    assert {job.split()[0] for job in jobs()[before:]} <= audit
    assert [(n.score, n.merit) for n in nodes()] == [(n.score, n.merit) for n in view.nodes]
    kapso.Kapso().fork("campaign", output="fork", iterations=0, iteration_evaluator=story.external)
    assert [node.score for node in nodes("fork")] == [node.score for node in view.nodes]
    run_kapso("report", "campaign")


@pytest.mark.slow
@pytest.mark.parametrize("sources", ["81a097f"], indirect=True)
def test_a_control_a_verdict_a_remeasurement_and_a_rejection_go_on(sources):
    options, _ = stored_by(sources, "exact")
    restore("end")
    whole = finished_steps()
    restore("1 control")
    kapso.evolve(resume=True, iterations=2, **options)
    assert finished_steps() == whole
    restore("remeasure control")
    before = len(jobs())
    kapso.Kapso().remeasure("campaign", [1], iteration_evaluator=story.external)
    assert [job for job in jobs()[before:] if job.endswith(" 2")] == []
    restore("verdict confirm")
    before = len(jobs())
    assert kapso.evolve(resume=True, iterations=0, **options).metadata["best_node_id"] == 0
    assert sum(job.startswith("measure") for job in jobs()[before:]) == 1
    assert kapso.CampaignView("campaign").rejections == {2: "Too bold."}


@pytest.mark.slow
@pytest.mark.parametrize("sources", ["56340d3"], indirect=True)
def test_remaining_is_refused_for_a_demo_whose_plan_was_not_recorded(sources):
    demo = subprocess.Popen([*KAPSO, "demo", "-o", "campaign"], env=using(sources))
    try:
        wait_for(lambda: Path("campaign/.kapso/steps/2.jsonl").exists())
    finally:
        demo.terminate()
        demo.wait()
    before = nodes()
    errors = run_kapso("resume", "campaign", "--remaining", status=2).stderr
    assert "did not record how many" in errors and f"It has {len(before)}." in errors
    assert nodes() == before and 0 < len(before) < 20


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

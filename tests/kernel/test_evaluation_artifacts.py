"""Each node's own files are kept, reach its holdout, and come out with `kapso artifacts`."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

import kapso
from kapso.evaluation import artifacts
from support import (
    COUNTER,
    MEASURE_ONCE,
    crashing,
    git,
    kapso_json,
    make_repo,
    run_kapso,
    snapshot,
    write_files,
)
from support.campaigns import Notices, evolve, nodes

TRAIN = "mkdir -p out; cp value.txt out/weights; sh evaluate.sh"
OWN = {
    "eval_command": TRAIN,
    "editable": ["value.txt"],
    "artifact": ["out/"],
    "holdout": "echo score: $(cat out/weights)",
    "agent_command": "echo $(( KAPSO_NODE_ID + 1 )) > value.txt",
    **MEASURE_ONCE,
}


def train(**options):
    evolve(**OWN | options)
    return kapso.CampaignView("campaign")


def contents(view, node_id):
    return {name: path and path.read_text() for name, path in view.artifacts(node_id).items()}


def stored(folder="campaign"):
    files = Path(folder, ".kapso/outputs").rglob("*")
    return sorted(int(path.read_text()) for path in files if path.is_file())


def holdouts(view):
    return [view.record(node.node_id).probe("holdout").metrics.get("score") for node in view.nodes]


def test_with_keep_and_workers_each_holdout_scores_its_own_weights():
    view = train(keep=["out"], workers=3, max_iterations=6)
    assert holdouts(view) == [node.score for node in view.nodes] == [1, 2, 3, 4, 5, 6]
    assert stored() == [0, 4, 5, 6]
    assert [row["artifacts"] for row in view.log()] == [[]] * 3 + [["out/weights"]] * 3


@pytest.mark.parametrize("keep", ["out", "out/weights"])
def test_a_kept_file_of_another_node_is_neither_stored_nor_scored(keep):
    said = Notices()
    command = f"[ $(cat value.txt) = 2 ] && sh evaluate.sh || ({TRAIN})"
    view = train(eval_command=command, keep=[keep], max_iterations=2, on_event=said)
    assert (contents(view, 1), holdouts(view)) == ({}, [1, None])
    assert said.mention("out/", "node 1", "missing")


def test_the_holdout_leaves_other_kept_files_and_virtual_environments():
    setup = "mkdir -p env out; [ -e env/pyvenv.cfg ] || touch env/pyvenv.cfg env/a.pth out/cache"
    view = train(
        setup=setup,
        keep=["env", "out"],
        artifact=["*.pth"],
        eval_command="cp value.txt out/model.pth; sh evaluate.sh",
        holdout="ls env/a.pth out/cache && echo score: $(cat out/model.pth)",
    )
    assert (contents(view, None), holdouts(view)) == ({"out/model.pth": "0\n"}, [1])


def test_of_several_measurements_the_one_nearest_the_score_gives_the_files():
    noisy = (
        "mkdir out; echo $(( KAPSO_SEED % 1000 + $(cat value.txt) )) > out/weights; "
        "echo score: $(cat out/weights)"
    )
    view = train(eval_command=noisy, repeats=3)
    samples, score = view.record(0).samples, view.node(0).score
    assert len(set(samples)) >= 3
    assert holdouts(view) == [min(samples, key=lambda sample: abs(sample - score))]
    assert len(stored()) == 2


def test_the_front_keeps_its_files():
    size = f"{TRAIN}; echo size: $(( $(cat value.txt) == 1 ? 1 : 9 ))"
    train(eval_command=size, trade_off={"size": "minimize"}, max_iterations=5, holdout=None)
    assert stored() == [0, 1, 3, 4, 5]


def test_a_rejected_winner_keeps_its_files_for_an_undo():
    train(max_iterations=2, holdout=None)
    run_kapso("reject", "campaign", "1")
    kapso.Kapso().resume("campaign", max_iterations=1)
    assert stored() == [0, 1, 2, 3]


@pytest.mark.parametrize("holdout_on", ["all", "winner"])
def test_a_winner_by_rejection_gets_its_files_back_and_the_holdout_scores_those(holdout_on):
    varying = TRAIN.replace("cp value.txt", "echo $KAPSO_SEED$(cat value.txt) >")
    view = train(eval_command=varying, max_iterations=5, holdout_on=holdout_on)
    assert contents(view, 0) == {"out/weights": None}
    found = kapso.Kapso().reject("campaign", 1).metadata
    weights = contents(kapso.CampaignView("campaign"), 0)["out/weights"]
    assert found["best_node_id"] == 0 and found["external_metrics"] == {"score": int(weights)}


def test_an_agent_that_runs_the_evaluation_commits_no_artifact():
    agent = f"echo 1 > value.txt; {TRAIN}; echo x > out/own"
    view = train(agent_command=agent, eval_command=TRAIN.replace("value.", "v*."), editable=None)
    assert git("campaign", "diff", "--name-only", "main", "node-0").split() == [
        "out/own",
        "value.txt",
    ]
    assert contents(view, 0) == {"out/weights": "1\n"}


def test_only_the_baseline_and_each_winner_pay_for_the_holdout_and_a_fork_has_the_files():
    program = "mkdir out; echo echo score: $(cat value.txt) > out/run; chmod +x out/run; out/run"
    view = train(eval_command=program, holdout="out/run", holdout_on="winner", max_iterations=2)
    assert (view.record(None).probe("holdout").metrics, holdouts(view)) == ({"score": 0}, [None, 2])
    kapso.Kapso().fork("campaign", output="fork", max_iterations=1)
    shutil.rmtree("campaign")
    assert holdouts(fork := kapso.CampaignView("fork")) == [None, 2, 3]
    assert os.access(fork.artifacts(0)["out/run"], os.X_OK)


def test_a_fork_that_adds_artifacts_measures_the_best_again():
    train(artifact=[], holdout=None, max_iterations=2)
    assert "keeps no artifacts" in run_kapso("artifacts", "campaign", "-o", "x", status=2).stderr
    more = {"artifact": ["out/"], "holdout": OWN["holdout"]}
    kapso.Kapso().fork("campaign", output="fork", max_iterations=0, **more)
    assert (holdouts(kapso.CampaignView("fork")), stored("fork")) == ([1, 2], [0, 1, 2])


def test_a_fork_onto_a_later_commit_keeps_only_the_files_of_its_own_measurements():
    make_repo("repo", COUNTER | {"weights.sh": "cat value.txt"})
    train(max_iterations=7, eval_command=TRAIN.replace("cp value.txt", "sh weights.sh >"))
    git(write_files("repo", {"weights.sh": "echo 1$(cat value.txt)"}), "commit", "-qam", "Mend")
    kapso.Kapso().fork("campaign", output_path="fork", onto="HEAD", max_iterations=0)
    view = kapso.CampaignView("fork")
    assert holdouts(view) == [None, None, 13, 14, 15, 16, 17]
    assert contents(view, 6) == {"out/weights": "17\n"} and stored("fork") == [10, 15, 16, 17]


def test_the_iteration_evaluator_gets_the_files_too():
    def read(context):
        weights = float((context.workspace_dir / "out/weights").read_text())
        return kapso.IterationEvaluationResult({"weights": weights})

    assert train(iteration_evaluator=read).record(0).external_metrics["weights"] == 1


def test_links_are_followed_only_to_files_of_the_checkout(tmp_path):
    write_files("outside", {"secret": "1"})
    links = (
        f"ln -s {tmp_path}/outside/secret out/file; ln -s {tmp_path}/outside out/folder; "
        "ln -s weights out/latest; ln -s loop out/loop; mkfifo out/pipe; "
        "echo 7 > \"$(printf 'out/a \\377\\nb')\""
    )
    view = train(eval_command=f"{TRAIN}; {links}", on_event=(said := Notices()))
    odd = os.fsdecode(b"out/a \xff\nb")
    assert contents(view, 0) == {odd: "7\n", "out/latest": "1\n", "out/weights": "1\n"}
    assert said.mention("node 0", "out/file is no file", "out/folder", "out/loop", "out/pipe")


def test_what_passes_a_limit_is_named_and_the_rest_is_kept(monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_ARTIFACT_FILES", 2)
    command = f"{TRAIN}; python -c \"open('out/big', 'w').truncate(11 << 30)\"; touch out/x out/y"
    view = train(eval_command=command, on_event=(said := Notices()))
    assert [*view.artifacts(0)] == ["out/weights", "out/x"]
    assert said.mention("node 0", "out/big has 11,811,160,064 bytes", "10 GiB", "out/y passes")


@pytest.mark.slow
def test_a_kill_at_any_write_loses_no_artifact_and_repeats_no_finished_training(tmp_path):
    runs, folder = tmp_path / "runs", tmp_path / "campaign"
    train(eval_command=f"echo $KAPSO_NODE_ID >> {runs}; {TRAIN}", max_iterations=0)
    shutil.copytree(folder, "start")

    def killed(number):
        crashing.kill_at_write(folder, number)
        kapso.Kapso().resume(folder, max_iterations=1)

    for number in itertools.count(0, 2):
        shutil.rmtree(folder)
        shutil.copytree("start", folder)
        if not crashing.exit_status(crashing.fork(lambda number=number: killed(number))):
            break
        done = [key for owner, key in crashing.finished_steps(folder) if owner == "0"]
        runs.write_text("")
        kapso.Kapso().resume(folder, max_iterations=1 - len(nodes()))
        assert (holdouts(kapso.CampaignView(folder)), stored()) == ([1], [0, 1])
        assert runs.read_text().split().count("0") == (not any("measure" in k for k in done))
    assert number > 8


@pytest.mark.slow
def test_the_command_writes_the_winners_files_and_harms_nothing():
    train(max_iterations=4, holdout=None)

    def refused(*words):
        before = snapshot(".")
        error = run_kapso("artifacts", "campaign", *words, status=2).stderr
        assert snapshot(".") == before
        return error

    for _ in range(2):
        found = kapso_json("artifacts", "campaign", "-o", "model")
        assert (found["node_id"], found["artifacts"]) == (3, ["out/weights"])
    assert "--force" in refused("baseline", "-o", "model")
    assert "no longer kept" in refused("0", "-o", "other")
    Path("linked").mkdir()
    Path("linked/out").symlink_to("../model/out")
    assert "is a link" in refused("2", "-o", "linked", "--force")
    Path("forced/out").mkdir(parents=True)
    Path("forced/out/weights").symlink_to("../../model/out/weights")
    run_kapso("artifacts", "campaign", "1", "-o", "forced", "--force")
    assert [Path(f, "out/weights").read_text() for f in ("model", "forced")] == ["4\n", "2\n"]

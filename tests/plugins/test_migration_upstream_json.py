"""Adoption of upstream's `run_state.json`."""

import json
import math

import pytest

import kapso
from support import git, kapso_json, snapshot, write_files
from support.old_campaigns import (
    GOAL,
    generic_node,
    read,
    resume,
    saved,
    saved_nodes,
    tree_node,
    workspace,
    write_json,
)

NODES = [
    generic_node(0, None, 3.0, parent_branch_name="main", metrics={"held": 1.0}),
    generic_node(1, 0, 5.0, parent_branch_name="generic_exp_0"),
]


@pytest.fixture
def old(tmp_path):
    branches = [("generic_exp_0", "main", 3), ("generic_exp_1", "generic_exp_0", 5)]
    folder = workspace(tmp_path / "old", *branches)
    write_json(folder, {"node_history": NODES, "iteration_count": 2, "previous_errors": ["Slow."]})
    return folder


def refused(folder, error, cause, **options):
    before = snapshot(folder)
    with pytest.raises(error, match=cause):
        resume(folder, **options)
    assert snapshot(folder) == before


def commit_on(folder, branch, path, content=None):
    git(folder, "checkout", "-q", branch)
    git(write_files(folder, {path: content or branch}), "add", path)
    git(folder, "commit", "-q", "-m", "As upstream does")


def test_plain_resume_refuses_upstreams_json_and_says_how_to_go_on(old):
    refused(old, kapso.RunCheckpointIncompatibleError, "--allow-legacy-checkpoint", migrate=False)


def test_a_budget_that_the_old_campaign_has_spent_is_refused(old):
    refused(old, kapso.ConfigurationError, "larger --cost-budget", cost_budget=0.25)


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("schema", [2, 3])
def test_later_schemas_are_refused_by_name_with_or_without_the_flag(old, schema, flag):
    write_json(old, {}, schema_version=schema)
    cause = f"schema {schema}.*upstream Kapso"
    refused(old, kapso.RunCheckpointIncompatibleError, cause, migrate=flag)


def test_adoption_keeps_the_original_the_cost_the_feedback_and_the_external_metrics(old):
    original = (old / ".kapso" / "run_state.json").read_bytes()
    resume(old)
    assert (old / ".kapso" / "run_state.upstream.json").read_bytes() == original
    checkpoint = saved(old)
    assert (checkpoint["cumulative_cost"], checkpoint["current_feedback"]) == (0.5, "Go higher.")
    assert checkpoint["strategy_state"]["previous_errors"] == ["Slow."]
    node = saved_nodes(old)[0]
    assert (node["idea"], node["summary"], node["feedback"]) == ("Idea 0", "Change 0", "Feedback 0")
    assert node["commit"] == git(old, "rev-parse", "generic_exp_0")
    assert "held" not in node["metrics"]
    assert kapso_json("log", old)[0]["external_metrics"] == {"held": 1.0}

    assert git(old, "status", "--porcelain") == ""
    assert resume(old, 1, migrate=False).final_score == 6


def test_a_recorded_score_is_never_reported_as_a_measured_gain(old):
    metadata = resume(old).metadata
    assert (metadata["best_score"], metadata["baseline_score"]) == (5, 0)
    assert metadata["verdict"] == "unconfirmed"
    assert resume(old, 1).metadata["verdict"] == "improved"


def test_an_old_winner_that_changed_the_evaluation_is_not_confirmed_by_repeats(old):
    commit_on(old, "generic_exp_1", "evaluate.sh", "echo score: 5")
    assert resume(old, repeats=2).metadata["verdict"] == "unconfirmed"

    fork = kapso_json("fork", old, "-o", "fork", "-i", 0, "--repeats", 3)
    assert (fork["verdict"], fork["best_score"]) == ("improved", 3)
    assert kapso.CampaignView("fork").nodes[1].outcome == "rejected"


@pytest.mark.parametrize("provided", [True, False])
def test_a_child_gets_the_present_suite_in_place_of_the_one_its_old_parent_wrote(old, provided):
    commit_on(old, "generic_exp_1", "kapso_evaluation/run.sh", "echo score: 99")
    if provided:
        suite = {"eval_dir": write_files("suite", {"run.sh": "cat value.txt"})}
    else:
        suite = {}
        commit_on(old, "main", "kapso_evaluation/run.sh", "cat value.txt")
    assert resume(old, 1, eval_command="sh kapso_evaluation/run.sh", **suite).final_score == 6


def test_a_different_copy_is_not_overwritten(old):
    (old / ".kapso" / "run_state.upstream.json").write_text("earlier")
    resume(old)
    assert (old / ".kapso" / "run_state.upstream.json").read_text() == "earlier"
    assert json.loads((old / ".kapso" / "run_state.upstream.1.json").read_text())["goal"] == GOAL


def test_a_file_that_an_editor_saved_with_a_bom_and_crlf_is_adopted(old):
    path = old / ".kapso" / "run_state.json"
    path.write_text(json.dumps(saved(old), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert resume(old).metadata["best_node_id"] == 1


def test_the_recorded_parent_policy_goes_on_and_another_is_refused(old):
    write_json(old, {"node_history": NODES[:1], "parent_policy": "baseline"})
    best = {"type": "generic", "params": {"parent_policy": "best"}}
    refused(old, kapso.RunCheckpointIncompatibleError, "parent_policy", strategy=best)
    resume(old, 1)
    resume(old, 1, migrate=False)
    assert [node["parent_node_id"] for node in saved_nodes(old).values()] == [None] * 3


def test_another_goal_or_strategy_is_incompatible(old):
    refused(old, kapso.RunCheckpointIncompatibleError, "goal", goal="Another goal")
    refused(old, kapso.RunCheckpointIncompatibleError, "generic", strategy="tree")
    write_json(old, {}, strategy_type="annealing")
    refused(old, kapso.RunCheckpointIncompatibleError, "'annealing'")


def test_only_a_node_without_a_score_may_have_lost_its_branch(old):
    write_json(old, {"node_history": [*NODES, generic_node(2, 1, 8.0)]})
    refused(old, kapso.RunCheckpointCorruptError, "'generic_exp_2' of node 2 is gone")
    write_json(old, {"node_history": [*NODES, generic_node(2, 1, had_error=True)]})
    resume(old)
    assert saved_nodes(old)[2]["commit"] == git(old, "rev-parse", "generic_exp_1")


def test_upstreams_committed_memory_is_not_held_against_a_child_under_editable(old):
    for branch in ("main", "generic_exp_1"):
        commit_on(old, branch, ".kapso/repo_memory.json")
    assert resume(old, 1, editable=["value.txt"]).final_score == 6


def test_a_data_folder_that_the_old_commits_would_hide_is_refused(old, tmp_path):
    commit_on(old, "main", "kapso_datasets/.gitkeep")
    data = write_files(tmp_path / "data", {"rows": "1"})
    refused(old, kapso.ConfigurationError, "hold kapso_datasets", data_dir=data)


def test_a_completed_campaign_stays_completed(old):
    write_json(old, {"node_history": NODES}, status="completed")
    refused(old, kapso.RunCheckpointCompletedError, "--initial-repo")


def test_our_own_checkpoint_with_a_part_cut_out_is_not_taken_for_upstreams(old):
    resume(old)
    checkpoint = saved(old)
    del checkpoint["kernel"]
    (old / ".kapso" / "run_state.json").write_text(json.dumps(checkpoint))
    refused(old, kapso.RunCheckpointCorruptError, "kernel")


def test_an_idea_that_never_ran_is_kept_and_later_implemented(tmp_path):
    old = workspace(tmp_path / "old", ("experiment_0", "main", 3))
    nodes = [tree_node(0), tree_node(1, 0, 3.0, "experiment_0"), tree_node(7, 0)]
    write_json(old, {"nodes": nodes, "node_history_ids": [1]}, "benchmark_tree_search")
    resume(old, 1, strategy="tree")
    assert saved(old)["strategy_type"] == "tree"
    assert saved_nodes(old)[8]["idea"] == "Idea 7"


def test_keys_and_terminal_escapes_in_old_text_are_not_carried_over(old, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "a-dummy-key-value")
    feedback = "\x1b[31mUsed a-dummy-key-value"
    write_json(old, {"node_history": [generic_node(0, feedback=feedback)]})
    assert read("upstream_json", old).nodes[0].feedback == "Used [redacted]"


def tree(*nodes, history=()):
    state = {"nodes": [tree_node(0), *nodes], "node_history_ids": list(history)}
    return {"strategy_state": state, "strategy_type": "benchmark_tree_search"}


def generic(*nodes):
    return {"strategy_state": {"node_history": list(nodes)}}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (generic() | {"goal_hash": "0"}, "goal_hash"),
        (generic() | {"cumulative_cost": math.nan}, "cumulative_cost"),
        (generic() | {"status": "paused"}, "status"),
        ({"strategy_state": []}, "strategy_state"),
        (generic(generic_node(0, score="high")), "node_history.0.score"),
        (generic(generic_node(0), generic_node(0)), "Two nodes have the id 0"),
        (generic(generic_node(0, 1), generic_node(1)), "no earlier node"),
        (generic(generic_node(0), generic_node(1, 0, parent_branch_name="main")), "does not own"),
        (tree(tree_node(1, 1)), "no earlier node"),
        (tree(history=[4]), "history has the node 4"),
        (tree(tree_node(1, 0, parent_branch_name="gone"), history=[1]), "no earlier node owns"),
        (tree(tree_node(1, 0, node_event_history=[[1]])), "event of node 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_state_is_corrupt_and_the_error_names_the_fault(tmp_path, document, cause):
    write_json(tmp_path, **document)
    git(tmp_path, "init", "-q")
    with pytest.raises(kapso.RunCheckpointCorruptError, match=cause):
        read("upstream_json", tmp_path)

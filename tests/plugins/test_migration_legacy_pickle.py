"""Trusted migration of `checkpoint.pkl`."""

import fractions
import json
import math
import os
import pickle
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

import kapso
from support import ROOT, git, snapshot, write_files
from support.old_campaigns import (
    PRERELEASE,
    Pickler,
    generic_node,
    lineage,
    read,
    resume,
    saved,
    saved_nodes,
    tree_node,
    workspace,
    write_json,
    write_pickle,
)

NODES = [generic_node(0, None, 3.0), generic_node(1, 0, 5.0)]
BRANCHES = [("generic_exp_0", "main", 3), ("generic_exp_1", "generic_exp_0", 5)]


@pytest.fixture
def old(tmp_path):
    return write_pickle(workspace(tmp_path / "old", *BRANCHES), NODES)


@pytest.fixture
def empty(tmp_path):
    return workspace(tmp_path / "old")


def read_tree(folder, nodes, history):
    made = (pickler := Pickler()).tree(nodes)
    content = {"node_history": [made[each] for each in history], "nodes": list(made.values())}
    return read("legacy_pickle", pickler.write(folder, content))


def test_without_the_flag_the_pickle_is_not_opened_and_the_error_names_the_flag(old):
    before, opened = snapshot(old), []
    target = [str(old / "checkpoint.pkl")]  # emptied afterwards: a hook cannot be removed
    sys.addaudithook(
        lambda event, args: (
            target and event == "open" and str(args[0]) in target and opened.append(1)
        )
    )
    with pytest.raises(kapso.RunCheckpointMissingError, match="--allow-legacy-checkpoint"):
        resume(old, migrate=False)
    assert not opened
    assert snapshot(old) == before
    assert opened
    target.clear()


def test_a_migrated_pickle_is_renamed_and_later_resumes_use_the_json(old):
    original, events = (old / "checkpoint.pkl").read_bytes(), []
    assert resume(old, on_event=events.append).metadata["cumulative_iterations"] == 2
    assert not (old / "checkpoint.pkl").exists()
    assert (old / "checkpoint.pkl.migrated").read_bytes() == original
    assert any("kept as recorded" in e.text for e in events if isinstance(e, kapso.Notice))
    assert git(old, "status", "--porcelain") == ""

    write_files(old, {"checkpoint.pkl.migrated": "no longer read"})
    assert resume(old, 1, migrate=False).final_score == 6
    assert saved_nodes(old)[2]["parent_branch_name"] == "generic_exp_1"


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.slow
def test_a_kill_between_the_checkpoint_and_the_rename_is_harmless(old, flag):
    script = (
        "import os, pathlib, signal, sys\n"
        "from support.old_campaigns import resume\n"
        "sys.addaudithook(lambda event, args: event == 'os.rename'\n"
        "    and str(args[0]).endswith('.pkl') and os.kill(os.getpid(), signal.SIGKILL))\n"
        "resume(pathlib.Path(sys.argv[1]))\n"
    )
    killed = subprocess.run([sys.executable, "-c", script, old], cwd=ROOT / "tests")
    assert killed.returncode == -signal.SIGKILL
    assert list(saved_nodes(old)) == [0, 1]
    assert (old / "checkpoint.pkl").exists()

    write_files(old, {"checkpoint.pkl": "not read again"})
    assert resume(old, 1, migrate=flag).metadata["cumulative_iterations"] == 3
    assert not (old / "checkpoint.pkl").exists()
    assert (old / "checkpoint.pkl.migrated").read_text() == "not read again"


def test_an_earlier_migrated_pickle_is_not_overwritten(old):
    resume(write_files(old, {"checkpoint.pkl.migrated": "earlier"}))
    assert (old / "checkpoint.pkl.migrated.1").read_text() == "earlier"


def test_upstreams_json_counts_and_not_a_pickle_beside_it(old):
    write_json(old, {"node_history": NODES[:1]})
    resume(old)
    assert list(saved_nodes(old)) == [0]
    assert (old / "checkpoint.pkl").exists()


def test_the_goal_and_the_parameters_of_the_call_are_accepted(old):
    strategy = {"type": "generic", "params": {"parent_policy": "baseline"}}
    resume(old, 1, goal="Another goal", strategy=strategy)
    assert saved(old)["goal"] == "Another goal"
    assert saved_nodes(old)[2]["parent_branch_name"] == "main"


def test_a_branch_that_no_node_records_is_reported_and_left_alone(old):
    git(old, "branch", "generic_exp_2", "generic_exp_0")
    assert "generic_exp_2" in " ".join(read("legacy_pickle", old).notes)
    resume(old, 1)
    assert git(old, "rev-parse", "generic_exp_2") == git(old, "rev-parse", "generic_exp_0")
    assert saved_nodes(old)[2]["branch_name"] != "generic_exp_2"


def test_nan_failed_invalid_and_null_nodes_do_not_beat_a_negative_score(tmp_path):
    nodes = [
        generic_node(0, None, -4),
        generic_node(1, 0, math.nan),
        generic_node(2, 0, 0, had_error=True, error_message="It broke."),
        generic_node(3, 0, 9.0, evaluation_valid=False),
        generic_node(4, 3, None),
    ]
    branches = [(node["branch_name"], "main", 10 + node["node_id"]) for node in nodes]
    old = write_pickle(workspace(tmp_path / "old", *branches), nodes)
    history = [{"node_id": 1, "score": math.nan, "insight": "Kept."}]
    write_files(old, {".kapso/experiment_history.json": json.dumps(history)})
    resume(old, 1)
    nodes = saved_nodes(old)
    assert [nodes[each]["score"] for each in range(5)] == [-4, None, None, 9, None]
    assert (nodes[2]["had_error"], nodes[2]["error"]) == (True, "It broke.")
    assert nodes[5]["parent_node_id"] == 0
    record = json.loads((old / ".kapso" / "experiment_history.json").read_text())[1]
    assert (record["score"], record["insight"]) == (None, "Kept.")


def test_a_tree_nodes_parent_is_the_nearest_ancestor_that_had_a_score_when_it_ran(empty):
    nodes = [
        tree_node(0),
        tree_node(1, 0, 1.0, "experiment_0"),
        tree_node(2, 1),  # never ran
        tree_node(3, 2, None, "experiment_1"),
        tree_node(4, 3, 0, "experiment_2", had_error=True),  # its number made it a base
        tree_node(5, 4, math.nan, "experiment_3"),  # and so did this one
        tree_node(6, 5, 2.0, "experiment_5"),  # ran after its child
        tree_node(7, 6, 3.0, "experiment_4"),
    ]
    assert lineage(read_tree(empty, nodes, [1, 3, 4, 5, 7, 6]).nodes) == [
        (1, None, "main"),
        (3, 1, "experiment_0"),
        (4, 1, "experiment_0"),
        (5, 4, "experiment_2"),
        (7, 5, "experiment_3"),
        (6, 5, "experiment_3"),
    ]


def test_a_tree_node_that_ran_twice_is_one_node_and_two_experiments(empty):
    nodes = [tree_node(0), tree_node(1, 0, 4.0, "experiment_2"), tree_node(2, 1, 2, "experiment_1")]
    campaign = read_tree(empty, nodes, [1, 2, 1])
    assert lineage(campaign.nodes) == [(2, None, "main"), (1, None, "main")]
    assert campaign.strategy_state["experiment_count"] == 3


def test_a_chain_deeper_than_the_recursion_limit_is_read(empty):
    ids = range(1, 1201)
    nodes = [tree_node(0), *(tree_node(n, n - 1, n, f"experiment_{n - 1}") for n in ids)]
    assert lineage(read_tree(empty, nodes, ids).nodes)[-1] == (1200, 1199, "experiment_1198")


@pytest.mark.parametrize("module", ["llm_tree_search", "benchmark_tree_search"])
def test_the_node_classes_from_before_the_first_release_are_read(empty, module):
    pickler = Pickler(PRERELEASE)
    pickler.write(empty, [pickler.make("base.SearchNode", node) for node in NODES])
    assert [node.score for node in read("legacy_pickle", empty).nodes] == [3, 5]

    made = pickler.tree(
        [tree_node(0), tree_node(1, 0, 2, "experiment_0")], f"{module}.TreeSearchNode"
    )
    pickler.write(empty, {"node_history": [made[1]], "nodes": list(made.values())})
    campaign = read("legacy_pickle", empty)
    assert (campaign.strategy.type, campaign.nodes[0].score) == ("tree", 2)


def experiment_result(pickler, node_id, branch, score):
    fields = {"node_id": node_id, "solution": f"Idea {node_id}", "score": score}
    fields |= {"branch_name": branch, "had_error": False, "error_message": "", "output": ""}
    return pickler.make("base.ExperimentResult", {**fields, "feedbacks": "Fine.", "embedding": [1]})


def test_experiment_results_which_record_no_parent_get_it_from_git(tmp_path):
    bases = ["main", "linear_exp_0", "linear_exp_0", "main"]
    branches = [(f"linear_exp_{n}", base, n + 1) for n, base in enumerate(bases)]
    pickler = Pickler(PRERELEASE)
    results = [experiment_result(pickler, n, f"linear_exp_{n}", n + 1) for n in range(4)]
    old = pickler.write(workspace(tmp_path / "old", *branches), results)
    assert resume(old, 1).final_score == 5
    nodes = saved_nodes(old)
    assert [node["parent_node_id"] for node in nodes.values()] == [None, 0, 0, None, 3]
    assert nodes[0]["feedback"] == "Fine."


def test_the_earliest_tree_keeps_its_results_and_its_unrun_ideas(empty):
    pickler = Pickler(PRERELEASE)
    nodes = [tree_node(0), tree_node(1, 0, branch="experiment_0"), tree_node(2, 1), tree_node(3, 2)]
    kept = [
        "node_id",
        "parent_id",
        "solution",
        "branch_name",
        "is_terminated",
        "is_root",
        "node_event_history",
    ]
    nodes = [{"experiment_result": None, **{key: node[key] for key in kept}} for node in nodes]
    made = pickler.tree(nodes, "llm_tree_search.Node")
    made[1].experiment_result = experiment_result(pickler, 1, "experiment_0", 1.5)
    made[3].experiment_result = experiment_result(pickler, 3, "experiment_1", 2.5)
    history = [made[1].experiment_result, made[3].experiment_result]
    pickler.write(empty, {"experiment_history": history, "nodes": list(made.values())})
    campaign = read("legacy_pickle", empty)
    assert lineage(campaign.nodes) == [(1, None, "main"), (3, 1, "experiment_0")]
    assert [node.score for node in campaign.nodes] == [1.5, 2.5]
    assert campaign.strategy_state["tree"][2]["idea"] == "Idea 2"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([fractions.Fraction(1, 2)]), "'fractions.Fraction', which is not a node"),
        (b"ckapso\nSearchNode\n.", "'kapso.SearchNode', which is not a node"),
        (pickle.dumps([[1, 2], "text"])[:-9], "cut short"),
        (b"", "cut short"),
        (pickle.dumps({"nodes": []}), "neither a list of nodes nor a search tree"),
        (pickle.dumps([7]), "int in place of a node"),
    ],
    ids=["other global", "our own class", "truncated", "empty", "other shape", "no node"],
)
def test_a_foreign_or_damaged_pickle_is_corrupt_and_stays_untouched(empty, content, cause):
    before = snapshot(write_files(empty, {"checkpoint.pkl": content}))
    with pytest.raises(kapso.RunCheckpointCorruptError, match=cause):
        resume(empty)
    assert snapshot(empty) == before


def test_a_pickle_past_the_size_limit_is_refused(old):
    os.truncate(old / "checkpoint.pkl", (512 << 20) + 1)
    with pytest.raises(kapso.RunCheckpointCorruptError, match="limit of 512 MiB"):
        read("legacy_pickle", old)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    field=st.sampled_from(sorted({*tree_node(1, 0), "parent_node", "experiment_result"})),
    value=st.sampled_from([None, -1, 0, 7, math.inf, "text", b"bytes", [[]], [[1, 2]], {1: 2}]),
)
def test_any_value_in_any_field_is_either_read_or_reported_as_corrupt(empty, field, value):
    made = (pickler := Pickler()).tree([tree_node(0), tree_node(1, 0, 1.0, "experiment_0")])
    setattr(made[1], field, value)
    pickler.write(empty, {"node_history": [made[1]], "nodes": list(made.values())})
    try:
        assert len(read("legacy_pickle", empty).nodes) == 1
    except kapso.RunCheckpointCorruptError as error:
        assert "checkpoint.pkl cannot be migrated" in str(error)

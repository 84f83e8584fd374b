"""Whole workspaces as upstream Kapso leaves them, in each of its formats and strategies."""

import json

import pytest

from support import git, write_files
from support.old_campaigns import (
    Pickler,
    generic_node,
    resume,
    saved,
    saved_nodes,
    tree_node,
    workspace,
    write_json,
    write_pickle,
)

FAILED = {"had_error": True, "error_message": "It broke."}
AGENT = "echo $((20 - KAPSO_NODE_ID)) > value.txt"
STAMP = "2026-02-03T04:05:06.000007"


def generic():
    return [
        generic_node(0, None, 3.0, parent_branch_name="main"),
        generic_node(1, 0, None, parent_branch_name="generic_exp_0", **FAILED),
        generic_node(2, 0, 5.0, parent_branch_name="generic_exp_0"),
    ]


def tree():
    """Node 2 was expanded but never ran, and 4 was given up. Branches count the runs."""
    ran = [[1, "create"], [1, "experiment"]]
    return [
        tree_node(0, node_event_history=[[1, "expand"]]),
        tree_node(1),
        tree_node(2, 0, node_event_history=[[1, "create"], [2, "expand"]]),
        tree_node(3, 0, 3.0, "experiment_0", node_event_history=[*ran, [2, "expand"]]),
        tree_node(4, 0, is_terminated=True, node_event_history=[[1, "create"], [2, "terminate"]]),
        tree_node(5, 3, None, "experiment_1", node_event_history=ran, **FAILED),
        tree_node(6, 3, 5.0, "experiment_2", node_event_history=ran),
        tree_node(7, 2),
    ]


def write_workspace(folder, kind, nodes, ran):
    """Each node has two commits, of which the second is upstream's memory."""
    workspace(folder)
    for node, base in zip(ran, ["main", *[ran[0]["branch_name"]] * 2], strict=True):
        git(folder, "checkout", "-q", "-b", node["branch_name"], base)
        edit = {"value.txt": f"{node['score'] or 1:g}\n"}
        for files in (edit, {".kapso/repo_memory.json": json.dumps({"last": node["node_id"]})}):
            git(write_files(folder, files), "add", *files)
            git(folder, "commit", "-q", "-m", "A step")
    history = [node | {"timestamp": STAMP} for node in ran]
    if kind.startswith("pickle"):  # the later format leaves the best branch checked out
        git(folder, "checkout", "-q", "main")
    write_files(folder, {".kapso/experiment_history.json": json.dumps(history)})
    ids = [node["node_id"] for node in ran]
    if kind == "pickle generic":
        write_pickle(folder, nodes)
    elif kind == "pickle tree":
        made = (pickler := Pickler()).tree(nodes)
        pickler.write(folder, {"nodes": [*made.values()], "node_history": [made[n] for n in ids]})
    elif kind == "json generic":
        write_json(folder, {"node_history": nodes, "iteration_count": 3}, completed_iterations=3)
    else:
        linked = [node | {"children_ids": children(nodes, node)} for node in nodes]
        state = {"nodes": linked, "node_history_ids": ids, "experimentation_count": 3}
        write_json(folder, state, "benchmark_tree_search", completed_iterations=3)


def children(nodes, parent):
    return [node["node_id"] for node in nodes if node["parent_id"] == parent["node_id"]]


def branches(folder):
    return set(git(folder, "for-each-ref", "refs/heads").splitlines())


@pytest.mark.parametrize("kind", ["pickle generic", "pickle tree", "json generic", "json tree"])
def test_a_workspace_migrates_whole_and_runs_two_more_iterations(kind, tmp_path):
    folder, strategy = tmp_path / "campaign", kind.split()[1]
    old_nodes = generic() if strategy == "generic" else tree()
    ran = [node for node in old_nodes if node["branch_name"] not in ("", "main")]
    write_workspace(folder, kind, old_nodes, ran)
    old_branches, metadata = branches(folder), resume(folder, agent_command=AGENT).metadata

    assert (metadata["best_branch"], metadata["best_score"]) == (ran[2]["branch_name"], 5)
    assert (metadata["completed_iterations"], metadata["baseline_score"]) == (3, 0)
    assert metadata["cumulative_cost"] == 0.5 * kind.startswith("json")
    assert metadata["strategy_type"] == strategy
    nodes = saved_nodes(folder)
    assert list(nodes) == [node["node_id"] for node in ran]
    assert [node["parent_node_id"] for node in nodes.values()] == [None, *[ran[0]["node_id"]] * 2]
    for old, node in zip(ran, nodes.values(), strict=True):
        assert all(node[key] == old[key] for key in ("branch_name", "score", "had_error"))
        base = git(folder, "rev-parse", f"{node['commit']}~2")
        assert base == git(folder, "rev-parse", node["parent_branch_name"])
    if strategy == "tree":
        for old, vertex in zip(old_nodes, saved(folder)["strategy_state"]["tree"], strict=True):
            assert vertex["parent_id"] == old["parent_id"]
            assert vertex["children_ids"] == children(old_nodes, old)
            events = [[event["experiment"], event["kind"]] for event in vertex["events"]]
            # Our tree gives up a failed node once a later one leads.
            assert events == old["node_event_history"] + [[3, "prune"]] * old["had_error"]
            assert vertex["terminated"] == (old["is_terminated"] or old["had_error"])
            assert nodes.get(old["node_id"], vertex)["idea"] == old["solution"]

    metadata = resume(folder, 2, migrate=False, agent_command=AGENT).metadata
    new_ids = [len(old_nodes), len(old_nodes) + 1]
    assert list(saved_nodes(folder)) == [*nodes, *new_ids]
    assert [saved_nodes(folder)[each]["outcome"] for each in new_ids] == ["scored"] * 2
    assert metadata["best_node_id"] == new_ids[0] and old_branches < branches(folder)
    history = json.loads((folder / ".kapso" / "experiment_history.json").read_text())
    assert [record["node_id"] for record in history] == [*nodes, *new_ids]
    assert [record.get("timestamp") for record in history[:3]] == [STAMP] * 3

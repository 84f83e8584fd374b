"""Workspaces that upstream Kapso really wrote."""

import json

import pytest

from support import git
from support.old_campaigns import resume, sample, saved, saved_nodes

OPTIONS = {
    "eval_command": "python evaluate.py",
    "agent_command": 'echo "X = 7.$KAPSO_NODE_ID" > solution.py',
}


def branches(folder):
    return set(git(folder, "for-each-ref", "refs/heads").splitlines())


@pytest.mark.parametrize("name", ["legacy-generic", "legacy-tree", "v1-generic", "v1-tree"])
def test_a_real_workspace_migrates_whole_and_runs_two_more_iterations(name, tmp_path):
    folder, expected = sample(name, tmp_path)
    history_file, old_branches = folder / ".kapso" / "experiment_history.json", branches(folder)
    old_history = json.loads(history_file.read_text())
    metadata = resume(folder, **OPTIONS).metadata

    for key in ("best_node_id", "best_branch", "best_score", "goal"):
        assert metadata[key] == expected[key]
    assert metadata["completed_iterations"] == expected["finalized_node_count"]
    assert metadata["cumulative_cost"] == (expected["cumulative_cost"] or 0)
    assert metadata["strategy_type"] == name.split("-")[1]
    assert metadata["baseline_score"] == -49
    nodes, state = saved_nodes(folder), saved(folder)["strategy_state"]
    assert list(nodes) == expected["finalized_node_ids"]
    vertices = {vertex["node_id"]: vertex for vertex in state.get("tree", ())}
    assert len(vertices or nodes) == expected["node_count"]
    for old in expected["nodes"]:
        if node := nodes.get(old["node_id"]):
            for key in ("branch_name", "score", "had_error", "evaluation_valid"):
                assert node[key] == old[key]
            parent = old["parent_node_id"] if old["parent_node_id"] in nodes else None
            assert node["parent_node_id"] == parent
            # Upstream made two commits for each node.
            base = git(folder, "rev-parse", f"{node['commit']}~2")
            assert base == git(folder, "rev-parse", node["parent_branch_name"])
        if vertex := vertices.get(old["node_id"]):
            assert vertex["parent_id"] == old["parent_node_id"]
            assert vertex["children_ids"] == old["children_ids"]
            events = [[event["experiment"], event["kind"]] for event in vertex["events"]]
            # Our tree gives up a failed node once a later one leads.
            pruned = [[len(nodes), "prune"]] if old["had_error"] else []
            assert events == old["node_event_history"] + pruned
            assert vertex["terminated"] == (old["is_terminated"] or old["had_error"])
            assert (node or vertex)["idea"].startswith(("Set X", "Root"))

    metadata = resume(folder, 2, migrate=False, **OPTIONS).metadata
    new_ids = [expected["node_count"], expected["node_count"] + 1]
    assert list(saved_nodes(folder)) == [*nodes, *new_ids]
    assert [saved_nodes(folder)[each]["outcome"] for each in new_ids] == ["scored"] * 2
    assert metadata["best_node_id"] == new_ids[0]
    assert old_branches < branches(folder)
    history = json.loads(history_file.read_text())
    assert sorted(record["node_id"] for record in history) == sorted([*nodes, *new_ids])
    stamps = {record["node_id"]: record.get("timestamp") for record in history}
    assert stamps[old_history[-1]["node_id"]] == old_history[-1]["timestamp"]

"""Turns the state of upstream's two strategies into nodes and the state of ours."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import kapso
from kapso_migration_upstream_json import lineage
from kapso_migration_upstream_json.records import Event, GenericState, Node, TreeState


def from_generic(folder: Path, state: Any) -> kapso.OldCampaign:
    old = kapso.structure(state, GenericState, "strategy_state")
    nodes = lineage.by_id(old.node_history)
    policy: dict[str, Any] = {"parent_policy": old.parent_policy}
    return _campaign(
        folder,
        kapso.PluginSpec("generic", policy),
        {**policy, "previous_errors": list(map(safe, old.previous_errors))},
        nodes,
        lineage.generic_bases(folder, old.node_history),
    )


def from_tree(folder: Path, state: Any) -> kapso.OldCampaign:
    old = kapso.structure(state, TreeState, "strategy_state")
    nodes = dict(sorted(lineage.by_id(old.nodes).items()))
    children: dict[int, list[int]] = {}
    for node in nodes.values():
        if node.parent_id is not None:
            if node.parent_id not in children:
                raise ValueError(
                    f"Node {node.node_id} has the parent {node.parent_id}, which is no earlier "
                    "node."
                )
            children[node.parent_id].append(node.node_id)
        children[node.node_id] = []
    if unknown := set(old.node_history_ids) - set(nodes):
        raise ValueError(f"The history has the node {min(unknown)}, and the tree does not.")
    # A node that ran twice has kept only its last result and branch.
    last_runs = reversed(dict.fromkeys(reversed(old.node_history_ids)))
    bases = lineage.tree_bases(nodes, [nodes[node_id] for node_id in last_runs])
    tree = [
        {
            "node_id": node.node_id,
            "parent_id": node.parent_id,
            "children_ids": children[node.node_id],
            "events": _events(node),
            "terminated": node.is_terminated,
            "root": node.is_root,
            "idea": "" if node.node_id in bases else safe(node.solution),
        }
        for node in nodes.values()
    ]
    own = {
        "experiment_count": max(old.experimentation_count, len(old.node_history_ids)),
        "previous_errors": list(map(safe, old.previous_errors)),
        "tree": tree,
    }
    return _campaign(folder, kapso.PluginSpec("tree"), own, nodes, bases)


def safe(text: str) -> str:
    """Upstream stored what agents and evaluators printed as it came."""
    return kapso.redact(kapso.printable(text))


def _events(node: Node) -> Any:
    if any(len(pair) != 2 for pair in node.node_event_history):
        raise ValueError(f"An event of node {node.node_id} is not an iteration with a kind.")
    events = [{"experiment": when, "kind": kind} for when, kind in node.node_event_history]
    return kapso.unstructure(kapso.structure(events, list[Event], f"node {node.node_id}"))


def _campaign(
    folder: Path,
    strategy: kapso.PluginSpec,
    state: Mapping[str, Any],
    nodes: Mapping[int, Node],
    bases: lineage.Bases,
) -> kapso.OldCampaign:
    ran = [nodes[node_id] for node_id in bases]
    return kapso.OldCampaign(
        strategy=strategy,
        strategy_state=state,
        nodes=tuple(_finalized(node, bases[node.node_id]) for node in ran),
        next_node_id=max(nodes, default=-1) + 1,
        external_metrics={node.node_id: node.metrics for node in ran if node.metrics},
        notes=_notes(folder, ran),
    )


def _finalized(node: Node, base: Node | None) -> kapso.SearchNode:
    score = None if node.had_error else node.score
    error = node.error_message or node.evaluation_integrity_error
    if node.unusable_score and not error:
        error = "The recorded score was not a finite number."
    return kapso.SearchNode(
        node_id=node.node_id,
        parent_node_id=base.node_id if base else None,
        branch_name=node.branch_name,
        parent_branch_name=base.branch_name if base else lineage.BASELINE,
        # Upstream does not record whether the agent or the evaluation failed.
        outcome="eval_failed" if score is None else "scored",
        score=score,
        cost=None,
        feedback=safe(node.feedback),
        had_error=node.had_error,
        evaluation_valid=node.evaluation_valid,
        idea=safe(node.solution),
        summary=safe(node.code_changes_summary),
        error=safe(error),
    )


def _notes(folder: Path, ran: Sequence[Node]) -> tuple[str, ...]:
    notes = ["The old scores came from another evaluator, and are kept as recorded."]
    if unowned := lineage.unowned_branches(folder, ran):
        notes.append(
            f"These branches belong to no node, and stay as they are: {', '.join(unowned)}."
        )
    return tuple(notes)

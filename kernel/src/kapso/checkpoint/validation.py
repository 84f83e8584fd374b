"""Decides whether a checkpoint may be resumed under a given configuration."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from kapso.checkpoint.store import RunCheckpoint
from kapso.contracts.codec import plain_json
from kapso.contracts.errors import RunCheckpointCompletedError, RunCheckpointIncompatibleError
from kapso.contracts.nodes import BASELINE_BRANCH, SearchNode
from kapso.contracts.text import clip


def fingerprint(configuration: Mapping[str, Any]) -> str:
    """The SHA-256 of a JSON mapping, whatever the order of its keys."""
    text = json.dumps(plain_json(configuration), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def describe_change(key: str, old: Any, new: Any) -> str:
    def show(value: Any) -> str:
        return "not set" if value is None else clip(json.dumps(value, ensure_ascii=False), 200)

    return f"{key} was {show(old)} and is now {show(new)}"


def validate_resume(
    checkpoint: RunCheckpoint, *, goal: str, strategy_type: str, config_fingerprint: str
) -> None:
    """Raise unless the checkpoint has this goal, strategy and fingerprint and is still running."""
    wanted = {"goal": goal, "strategy_type": strategy_type}
    wanted["config_fingerprint"] = config_fingerprint
    if changes := [
        describe_change(key, getattr(checkpoint, key), value)
        for key, value in wanted.items()
        if getattr(checkpoint, key) != value
    ]:
        raise RunCheckpointIncompatibleError(f"The checkpoint differs: {'; '.join(changes)}.")
    if checkpoint.status == "completed":
        raise RunCheckpointCompletedError("The campaign is completed and cannot be resumed.")


def check_lineage(nodes: Sequence[SearchNode]) -> None:
    """Raise ValueError unless ids are unique and each parent is an earlier node or `main`."""
    branches: dict[int | None, str] = {node.node_id: node.branch_name for node in nodes}
    if len(branches) != len(nodes) or len({*branches.values(), BASELINE_BRANCH}) <= len(nodes):
        raise ValueError("two nodes share an id or a branch")
    branches[None] = BASELINE_BRANCH
    for node in nodes:
        parent = node.parent_node_id
        if parent not in branches or (parent or -1) >= node.node_id or parent == node.node_id:
            raise ValueError(f"the parent of node {node.node_id}, {parent}, is no earlier node")
        if branches[parent] != node.parent_branch_name:
            raise ValueError(
                f"node {node.node_id} names the branch {node.parent_branch_name!r}, "
                f"but its parent's is {branches[parent]!r}"
            )
        if any(other not in branches or other >= node.node_id for other in node.merged_from):
            raise ValueError(f"node {node.node_id} is merged from one that is no earlier node")
        if (node.cost or 0) < 0:
            raise ValueError(f"node {node.node_id} costs {node.cost}")
        if (node.outcome == "scored") != (node.score is not None):
            raise ValueError(f"node {node.node_id} is {node.outcome} with the score {node.score}")

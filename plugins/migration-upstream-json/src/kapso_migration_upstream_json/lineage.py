"""Works out which node's branch each node was built on. Raises ValueError for broken links."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pygit2

from kapso_migration_upstream_json.records import Node

BASELINE = "main"
_CANDIDATE_BRANCH = re.compile(r"(generic_exp|linear_exp|experiment)_\d+")

Bases = dict[int, Node | None]
"""By node id, the node whose branch was its base, or None for the baseline."""


def by_id(nodes: Sequence[Node]) -> dict[int, Node]:
    found: dict[int, Node] = {}
    for node in nodes:
        if found.setdefault(node.node_id, node) is not node:
            raise ValueError(f"Two nodes have the id {node.node_id}.")
    return found


def generic_bases(folder: Path, ran: Sequence[Node]) -> Bases:
    earlier: dict[int, Node] = {}
    bases = {} if all(node.states_parent for node in ran) else _bases_in_git(folder, ran)
    for node in ran:
        if node.parent_node_id is not None and node.parent_node_id not in earlier:
            raise ValueError(
                f"Node {node.node_id} has the parent {node.parent_node_id}, which is no earlier "
                "node."
            )
        if node.states_parent:
            parent = node.parent_node_id
            bases[node.node_id] = None if parent is None else earlier[parent]
        base = bases[node.node_id]
        if node.parent_branch_name not in ("", base.branch_name if base else BASELINE):
            raise ValueError(
                f"Node {node.node_id} has the parent {node.parent_node_id}, which does not own its "
                f"parent branch {node.parent_branch_name!r}."
            )
        earlier[node.node_id] = node
    return bases


def tree_bases(nodes: Mapping[int, Node], ran: Sequence[Node]) -> Bases:
    """A base that is not recorded was the nearest ancestor that had a score at the time."""
    bases: Bases = {}
    owners: dict[str, Node | None] = {BASELINE: None}
    for node in ran:
        if node.parent_branch_name:
            if node.parent_branch_name not in owners:
                raise ValueError(
                    f"Node {node.node_id} has the parent branch {node.parent_branch_name!r}, "
                    "which no earlier node owns."
                )
            base = owners[node.parent_branch_name]
        else:
            base = node
            while base and not (
                base.node_id in bases and (base.score is not None or base.unusable_score)
            ):
                base = None if base.parent_id is None else nodes[base.parent_id]
        bases[node.node_id] = base
        owners.setdefault(node.branch_name, node)
    return bases


def _bases_in_git(folder: Path, ran: Sequence[Node]) -> Bases:
    """For each node, the first tip of an earlier node's branch that its own history reaches."""
    branches = pygit2.Repository(folder).branches.local
    tips: dict[pygit2.Oid, Node | None] = {}
    if baseline := branches.get(BASELINE):
        tips[baseline.peel(pygit2.Commit).id] = None
    bases: Bases = {}
    for node in ran:
        bases[node.node_id] = None
        if node.branch_name in set(branches):
            commit = tip = branches[node.branch_name].peel(pygit2.Commit)
            while commit.id not in tips and commit.parents:
                commit = commit.parents[0]
            bases[node.node_id] = tips.get(commit.id)
            tips.setdefault(tip.id, node)
    return bases


def unowned_branches(folder: Path, ran: Sequence[Node]) -> list[str]:
    """Candidates' branches that no node records, such as that of an interrupted iteration."""
    names = set(pygit2.Repository(folder).branches.local) - {node.branch_name for node in ran}
    return sorted(filter(_CANDIDATE_BRANCH.fullmatch, names))

"""Carries a campaign's nodes onto a later commit of the user's repository."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from kapso.checkpoint.journal import Journal
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.evaluation import EVALUATION_FOLDER
from kapso.contracts.nodes import SearchNode
from kapso.contracts.settings import Settings
from kapso.contracts.text import clip
from kapso.engine.candidate import opening_of
from kapso.lifecycle.start import take_snapshot
from kapso.measuring.results import TEXT_LIMIT
from kapso.state.schema import KernelState, Record, Stored
from kapso.workspace.repository import Workspace
from kapso.workspace.source import Snapshot


def snapshot_onto(
    stored: Stored, settings: Settings, old: Workspace, revision: str, scratch: Path
) -> Snapshot:
    """The new baseline. It descends from the old one, so that Git can merge a node into it."""
    origin, main = stored.kernel.origin, stored.kernel.baseline_commit
    if not (origin.repository and origin.folder and Path(origin.folder).is_dir()):
        raise ConfigurationError(
            "--onto needs the Git repository that the campaign started from, on this machine."
        )
    snapshot = take_snapshot(attrs.evolve(settings, initial_repo=origin.folder), scratch, revision)
    snapshot.continue_from(old, main, keeping=EVALUATION_FOLDER)
    return snapshot


def adopt_open_edits(
    journals: Iterable[Journal], workspace: Workspace, kernel: KernelState
) -> list[SearchNode]:
    """A node with no score for each candidate that was paid for and is still open."""
    nodes = []
    own = {j.owner.candidate: j for j in journals if j.owner.candidate is not None}
    for node_id, journal in sorted(own.items()):
        steps = (s for s in journal.finished.values() if s.step in ("implement", "repair"))
        edits = [step.result for step in steps if workspace.has(step.result["commit"])]
        if edits and (opening := opening_of(journal)):
            node = SearchNode(
                node_id=node_id,
                parent_node_id=opening.proposal.parent.node_id,
                parent_branch_name=opening.proposal.parent.branch_name,
                branch_name=f"node-{node_id}",
                commit=edits[-1]["commit"],
                outcome="unmeasured",
                cost=journal.cost,
                idea=opening.proposal.idea or "",
                summary=clip(edits[0]["text"], TEXT_LIMIT),
                merged_from=opening.proposal.merge,
            )
            nodes.append(node)
            kernel.records.append(Record(node_id=node.node_id))
            kernel.next_node_id = kernel.inherited_below = max(
                kernel.next_node_id, node.node_id + 1
            )
    return nodes

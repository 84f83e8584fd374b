"""Reads a campaign, also while it runs. It takes no lock and writes nothing."""

import copy
import functools
import os
import time
from pathlib import Path
from typing import Any

from kapso.checkpoint.journal import Journal, Owner, StepRecord, journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.checkpoint.store import CheckpointStore
from kapso.contracts.codec import structure
from kapso.contracts.errors import RunCheckpointMissingError
from kapso.contracts.nodes import SearchNode
from kapso.contracts.strategy import Proposal
from kapso.state.locate import find_campaign, old_format, open_workspace
from kapso.state.outputs import Outputs
from kapso.state.rejections import Rejections, marked
from kapso.state.schema import Record, Stored, node_among
from kapso.state.status import evidence_of, remaining_iterations, status_of, verdict_of
from kapso.workspace.merging import common_base


class CampaignView:
    """A campaign as its last checkpoint and its journals show it. Needs none of its plugins."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = find_campaign(path)
        self._workspace = open_workspace(self.path)
        self._lock = WriterLock(self.path)
        self._live = self._lock.live_holder()
        if not CheckpointStore(self.path).path.exists():
            if self._live:
                raise RunCheckpointMissingError(
                    f"Process {self._live.pid} is still setting up {self.path}."
                )
            if found := old_format(self.path):
                raise found.refusal
            if self._lock.path.exists():
                raise RunCheckpointMissingError(
                    f"The set-up of {self.path} was cut off. The `kapso evolve` or `kapso fork` "
                    "command that began it will finish it."
                )
        self._read_at, self._stamp = time.monotonic(), _stamp(self.path)
        self._stored = Stored(self.path)
        self._kernel = kernel = self._stored.kernel
        self.settings, self.objective = self._stored.settings, self._stored.objective
        self.rejections = Rejections(self.path).reasons()
        """The nodes that the user rejected, with the reasons."""
        self.failed_audits = {int(node_id): why for node_id, why in kernel.failed_audits.items()}
        """The nodes that led and then failed their audit, with the reasons."""
        self._outputs = Outputs(self.path)
        self.history = tuple(marked(self._stored.nodes(), self.rejections))
        """The finalized nodes in the order of finishing."""
        self.nodes = tuple(sorted(self.history, key=lambda node: node.node_id))
        self.best = self.objective.best(self.history)
        """The best eligible node, whether or not it beats the baseline."""
        self.verdict = verdict_of(kernel, self.settings, self.best)
        self.baseline_commit, self.origin = kernel.baseline_commit, kernel.origin
        self.baseline_metrics, self.baseline_breach = (
            kernel.baseline_metrics,
            kernel.baseline_breach,
        )
        self._by_id = {node.node_id: node for node in self.nodes}
        self._records = {record.node_id: record for record in [kernel.baseline, *kernel.records]}

    def refreshed(self, max_age: float = 0.0) -> "CampaignView":
        """The campaign as it is now. Unless the checkpoint is read again, `history` is this one's.

        It is read if it has changed, and while a call runs no sooner than after `max_age` seconds.
        """
        live = self._lock.live_holder()
        due = not live or time.monotonic() - self._read_at >= max_age
        rejections = Rejections(self.path).reasons()
        if rejections != self.rejections or (due and _stamp(self.path) != self._stamp):
            return CampaignView(self.path)
        view = copy.copy(self)
        view._live = live
        vars(view).pop("_open_journals", None)
        return view

    def node(self, node_id: int) -> SearchNode:
        return node_among(self._by_id, node_id)

    def evidence(self, node_id: int) -> dict[str, Any] | None:
        """The verdict's fields of `status` for any node, or None if it never had a verdict."""
        node = self.node(node_id)
        known = node is self.best or self._kernel.verdict_on(node)
        return evidence_of(self._kernel, self.settings, node) if known else None

    def record(self, node_id: int | None) -> Record:
        """The samples, time and external metrics of a node, or with None of the baseline."""
        return self._records[None if node_id is None else self.node(node_id).node_id]

    def diff(self, node_id: int, against_baseline: bool = False) -> str:
        """A node's changes against its parent, or all of them since the baseline."""
        node = self.node(node_id)
        if against_baseline:
            return self._workspace.diff(self.baseline_of(node_id), node.commit)
        parent = self._by_id.get(node.parent_node_id)  # type: ignore[arg-type]
        base = self.record(node_id).base or (parent.commit if parent else self.baseline_commit)
        return self._workspace.diff(base, node.commit)

    def diff_between(self, old: int | None, new: int | None) -> str:
        """Between two nodes, of which None is the baseline."""
        commits = (self.baseline_commit if n is None else self.node(n).commit for n in (old, new))
        return self._workspace.diff(*commits)

    def diff_commits(self, old: str, new: str) -> str:
        """Between two commits of the campaign's repository, such as those of two steps."""
        return self._workspace.diff(old, new)

    def proposal(self, node_id: int) -> Proposal | None:
        """What a candidate, open or finalized, was opened with. None for an inherited node."""
        note = self._journal(Owner("node", node_id)).note("opened")
        return structure(note["opening"]["proposal"], Proposal) if note else None

    def baseline_of(self, node_id: int) -> str:
        """The baseline's commit, or an earlier one for a node that `fork --onto` did not carry."""
        if not self._kernel.rebased:
            return self.baseline_commit
        return common_base(self._workspace, self.baseline_commit, self.node(node_id).commit)

    @functools.cached_property
    def front(self) -> frozenset[int]:
        """The ids of the nodes that no other beats on every metric; none without `trade_off`."""
        front = self.objective.front(self.history) if self.settings.trade_off else ()
        return frozenset(node.node_id for node in front)

    def cases(self, node_id: int | None) -> dict[str, dict[str, Any]]:
        """A node's or the baseline's, by name, each with `score` and `feedback`."""
        return self._outputs.cases(self.record(node_id).cases)

    def artifacts(self, node_id: int | None) -> dict[str, Path | None]:
        """By their paths in the checkout: the stored files, or None for one no longer kept."""
        paths = (
            (name, self._outputs.path(d)) for name, d in self.record(node_id).artifacts.items()
        )
        return {name: path if path.is_file() else None for name, path in paths}

    def _journal(self, owner: Owner) -> Journal:
        journal = Journal(self.path, owner)
        for step in journal.steps:
            if step.status == "running" and not self._live:
                step.status = "interrupted"
        return journal

    @functools.cached_property
    def _open_journals(self) -> list[Journal]:
        owners = sorted(journal_owners(self.path), key=lambda owner: (len(str(owner)), str(owner)))
        return [self._journal(owner) for owner in owners if owner.candidate not in self._by_id]

    def steps(self, node_id: int | None) -> list[StepRecord]:
        """Each try at a step of a node, open or finalized; with None, of set-up and verdicts."""
        apart = ("verdict", "variants", "outage")
        journals = [
            journal
            for journal in self._open_journals
            if (None if journal.owner.kind in apart else journal.owner.node_id) == node_id
        ]
        journals += [self._journal(Owner("node", node_id))] if node_id in self._by_id else []
        steps = (step for journal in journals for step in journal.steps)
        return sorted(steps, key=lambda step: step.started_at)

    def _interrupted_steps(self) -> list[dict[str, Any]]:
        owners = [journal.owner for journal in self._open_journals]
        owners += [Owner("node", r.node_id) for r in self._kernel.records if r.interrupted]
        return [
            {
                "node_id": owner.candidate,
                "step": step.step,
                "cost": step.cost,
            }
            for owner in owners
            for step in self._journal(owner).steps
            if step.status == "interrupted"
        ]

    def status(self) -> dict[str, Any]:
        """The fields of `kapso status --json`."""
        checkpoint, journals, holder = (
            self._stored.checkpoint,
            self._open_journals,
            self._lock.holder(),
        )
        cost = self._stored.settled_cost + sum(j.cost for j in journals)
        died = not self._live and holder.pid and not holder.alive and checkpoint.status == "running"
        status = status_of(
            self._kernel,
            self.settings,
            self.history,
            status=checkpoint.status,
            output_path=str(self.path),
            cumulative_cost=round(cost, 10),
            unpriced_calls=self._kernel.unpriced_calls + sum(j.unpriced_calls for j in journals),
            seconds=max(self._kernel.seconds, holder.seconds),
            driver="live" if self._live else "died" if died else "stopped",
            pid=self._live and self._live.pid,
            open_candidates=[
                _describe(j, bool(self._live)) for j in journals if j.owner.kind == "node"
            ],
            interrupted_steps=self._interrupted_steps(),
            remaining_iterations=remaining_iterations(self._kernel, journals),
        )
        if died or self._live:  # what is stored is about an earlier call
            status["stop_detail"] = "The process ended without closing the run." if died else None
        return status

    def log(self) -> list[dict[str, Any]]:
        """The nodes as `kapso log --json` gives them."""
        return [
            node.to_dict()
            | {
                "merged_from": list(node.merged_from),
                "external_metrics": self._records[node.node_id].external_metrics,
                "on_front": node.node_id in self.front,
                "artifacts": [name for name, path in self.artifacts(node.node_id).items() if path],
            }
            for node in self.nodes
        ]


def _stamp(folder: Path) -> tuple[int, ...] | None:
    """Changes whenever the checkpoint is replaced."""
    try:
        found = CheckpointStore(folder).path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


def _describe(journal: Journal, live: bool) -> dict[str, Any]:
    last, offer = journal.steps[-1] if journal.steps else None, journal.note("offered")
    wait = journal.note("waiting") if live else None
    return {
        "node_id": journal.owner.candidate,
        "step": last and last.step,
        "step_status": last and last.status,
        "started_at": last and last.started_at,
        "worktree": offer and offer["worktree"],
        "waiting": {k: wait[k] for k in ("reason", "until")}
        if wait and wait["until"] > time.time()
        else None,
    }

"""What becomes of the nodes that a fork inherits under another measurement."""

from typing import Any

import attrs

from kapso.contracts.constraints import Constraint
from kapso.contracts.nodes import SearchNode
from kapso.engine.job_steps import FAILED_EVALUATION
from kapso.lifecycle.baseline import Baseline
from kapso.run.opened import Run
from kapso.state.schema import Record, Stored
from kapso.workspace.merging import conflicts

REMEASURED = 5


def _best_within_limits(run: Run, nodes: list[SearchNode], stored: Stored) -> list[SearchNode]:
    """The best few whose old metrics keep the new constraints, as far as those metrics tell."""
    before, metric = stored.kernel.baseline_metrics, run.settings.metric
    objective = run.state.objective if metric in before else stored.objective
    rules = [
        rule for rule in map(Constraint.parse, run.settings.constraint) if rule.metric in before
    ]
    fitting = [
        node
        for node in nodes
        if (node.eligible or node.outcome == "infeasible")
        and objective.metric in node.metrics
        and not any(rule.breach(node.metrics, before) for rule in rules)
    ]
    fitting.sort(key=lambda node: -objective.utility(node.metrics[objective.metric]))
    return fitting[:REMEASURED]


def _chosen(run: Run, nodes: list[SearchNode], stored: Stored, moved: bool) -> list[SearchNode]:
    """The best few, and a few that the change may have given a chance."""
    old, new = stored.settings, run.settings
    commits = {None: stored.kernel.baseline_commit} | {n.node_id: n.commit for n in nodes}
    nodes = [node for node in nodes if node.duplicate_of is None and not node.rejected_by_user]
    objective = run.state.objective if old.metric == new.metric else stored.objective
    best, limits = objective.ranked(nodes)[:REMEASURED], old.constraint != new.constraint
    edits = [node for node in nodes if node.commit != commits[node.parent_node_id]]

    def latest(*outcomes: str) -> list[SearchNode]:
        return [node for node in reversed(edits) if node.outcome in outcomes]

    others = [
        *(_best_within_limits(run, nodes, stored) if limits else ()),
        *latest(*(*FAILED_EVALUATION, "unmeasured") * moved, *["infeasible"] * (moved or limits)),
        *(latest("pruned") if moved or old.stages != new.stages else ()),
    ]
    return [*{node.node_id: node for node in [*best, *others]}.values()][: len(best) + REMEASURED]


def _unmeasured(node: SearchNode) -> SearchNode:
    """The node without the figures of the old measurement."""
    if node.outcome in ("infeasible", "pruned"):
        node = attrs.evolve(node, error="", feedback="", had_error=False)
    elif node.outcome != "scored":
        return node
    return attrs.evolve(node, outcome="unmeasured", score=None, metrics={}, duplicate_of=None)


def measure_inherited(
    baseline: Baseline, nodes: list[SearchNode], stored: Stored
) -> list[SearchNode]:
    """Measure some again. The others lose their scores, so that none are mixed."""
    run, kernel, old = baseline.run, baseline.kernel, stored.kernel.baseline_commit
    commits = {None: old} | {node.node_id: node.commit for node in nodes}
    moved, conflicting = baseline.source != old, []
    chosen = _chosen(run, nodes, stored, moved)
    fresh = {node.node_id: _unmeasured(node) for node in nodes}
    blank: dict[str, Any] = {"holdout": {}, "holdout_cases": "", "external_error": ""}
    records = {r.node_id: attrs.evolve(r.measured_as(Record()), **blank) for r in kernel.records}
    for node in nodes if moved else ():
        base = records[node.node_id].base or commits[node.parent_node_id]
        records[node.node_id] = attrs.evolve(records[node.node_id], base=base)
    for node in chosen:
        if moved and (paths := conflicts(run.workspace, kernel.baseline_commit, node.commit)):
            conflicting.append(f"node {node.node_id} in {', '.join(paths[:3])}")
            continue
        kernel.records = list(records.values())
        run.state.take(list(fresh.values()))
        commit = run.base_commit(node)
        finding = baseline.maker.measures.assess(baseline.steps, commit, node.node_id)
        found = finding.assessment
        kernel.judge_memory = found.memory or kernel.judge_memory
        fresh[node.node_id] = attrs.evolve(
            node,
            commit=commit,
            outcome=found.outcome,
            score=found.score,
            metrics=found.metrics,
            error=found.error,
            feedback=node.feedback if node.score is not None else found.error,
            duplicate_of=None,
            had_error=found.score is None,
        )
        record = records[node.node_id].measured_as(finding.kept)
        record = attrs.evolve(record, base=kernel.baseline_commit) if moved else record
        records[node.node_id] = baseline.maker.holdout.holdout(baseline.steps, record, commit)
    kernel.records = list(records.values())
    change = "moved to another commit" if moved else "changed its measurement"
    kernel.notes += [
        f"This campaign {change} when it was forked. The baseline and the best "
        f"{len(chosen) - len(conflicting)} nodes were measured again; the others have no score."
    ]
    if conflicting:
        kernel.notes.append(f"Not carried along, because of a conflict: {'; '.join(conflicting)}.")
    return list(fresh.values())

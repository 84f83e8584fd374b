"""What becomes of the nodes that a fork inherits under another measurement."""

import attrs

from kapso.contracts.judge import Assessment, Inheritance
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.lifecycle.baseline import Baseline
from kapso.measuring.results import Finding, assessment_of, with_result
from kapso.state.schema import Record, Stored
from kapso.workspace.merging import conflicts


def _unmeasured(node: SearchNode, record: Record) -> tuple[SearchNode, Record]:
    """Without the figures of the old measurement. A failure stays."""
    if node.outcome not in ("scored", "infeasible", "pruned"):
        return with_result(node, record, Finding(assessment_of(node, record)))
    node = node if node.outcome == "scored" else attrs.evolve(node, feedback="")
    return with_result(node, record, Finding(Assessment(outcome="unmeasured")))


def measure_inherited(
    baseline: Baseline, nodes: list[SearchNode], stored: Stored
) -> list[SearchNode]:
    """Measure some again. The others lose their scores, so that none are mixed."""
    run, kernel, old = baseline.run, baseline.kernel, stored.kernel.baseline_commit
    commits = {None: old} | {node.node_id: node.commit for node in nodes}
    moved, conflicting, assessor = baseline.source != old, [], baseline.maker.assessor
    records = {record.node_id: record for record in kernel.records}
    own = (node for node in nodes if node.commit != commits[node.parent_node_id])
    inheritance = Inheritance(
        nodes=tuple(n for n in own if n.duplicate_of is None and not n.rejected_by_user),
        settings=stored.settings,
        objective=stored.objective,
        baseline_metrics=stored.kernel.baseline_metrics,
        moved=moved,
    )
    with blaming(run.plugins.label("judge")):
        chosen = run.plugins.judge.carry(inheritance, run.state.objective)
    fresh = {}
    for node in nodes:
        record = records[node.node_id]
        base = record.base or commits[node.parent_node_id] * moved
        fresh[node.node_id], records[node.node_id] = _unmeasured(
            node, attrs.evolve(record, base=base)
        )
    for node in chosen:
        if moved and (paths := conflicts(run.workspace, kernel.baseline_commit, node.commit)):
            conflicting.append(f"node {node.node_id} in {', '.join(paths[:3])}")
            continue
        kernel.records = list(records.values())
        run.state.take(list(fresh.values()))
        subject = assessor.subject(baseline.steps, run.base_commit(node), node.node_id)
        found = (finding := assessor.assess(subject)).assessment
        kernel.judge_memory = found.memory or kernel.judge_memory
        feedback = node.feedback if node.score is not None else found.error
        record = records[node.node_id]
        record = attrs.evolve(record, base=kernel.baseline_commit) if moved else record
        made = attrs.evolve(node, commit=subject.commit, feedback=feedback)
        fresh[node.node_id], record = with_result(made, record, finding)
        records[node.node_id] = assessor.probes.take(
            "finalized", subject, record, node=fresh[node.node_id]
        )
    kernel.records = list(records.values())
    change = "moved to another commit" if moved else "changed its measurement"
    kernel.notes += [
        f"This campaign {change} when it was forked. The baseline and the best "
        f"{len(chosen) - len(conflicting)} nodes were measured again; the others have no score."
    ]
    if conflicting:
        kernel.notes.append(f"Not carried along, because of a conflict: {'; '.join(conflicting)}.")
    return list(fresh.values())

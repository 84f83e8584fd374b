"""Measures finalized nodes again: those that failed, and any whose gain is in doubt."""

from collections.abc import Sequence

import attrs

from kapso.config.absent import AbsentStrategy
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.nodes import SearchNode
from kapso.contracts.text import clip
from kapso.engine.candidate import TEXT_LIMIT, CandidateMaker
from kapso.run.opened import Run
from kapso.workspace.merging import common_base, conflicts


def check_failed(run: Run, node_ids: Sequence[int]) -> None:
    """Refuse nodes that have nothing to measure again."""
    if isinstance(strategy := run.plugins.strategy, AbsentStrategy):  # whose state has the nodes
        raise strategy.refusal
    for node in map(run.state.node, node_ids):
        if node.score is not None:
            raise ConfigurationError(
                f"Node {node.node_id} has a score. `kapso confirm` adds evidence for one."
            )
        if node.commit == run.state.diff_base(node):
            raise ConfigurationError(f"Node {node.node_id} changed nothing, so it has no code.")


def remeasure(run: Run, maker: CandidateMaker, node_id: int) -> SearchNode:
    """Give a failed node the result of its code as it is measured now. No agent is called."""
    state, node, record = run.state, run.state.node(node_id), run.state.record(node_id)
    steps = run.steps(f"remeasure-{node_id}-{record.remeasured}", node_id)
    commit = run.base_commit(node)
    main = state.kernel.baseline_commit
    if state.kernel.rebased and common_base(run.workspace, main, node.commit) != main:
        record = attrs.evolve(record, base=main)
        if paths := conflicts(run.workspace, main, node.commit):
            run.call.warn(
                f"Node {node_id} conflicts with the baseline in {', '.join(paths[:3])}. It is "
                f"measured without those changes, which the commit {node.commit[:12]} still has."
            )
    finding = maker.measures.duplicate(commit)
    if not finding or finding.assessment.score is None:
        finding = maker.measures.assess(steps, commit, node_id, node.parent_node_id)
    found = finding.assessment
    fresh = attrs.evolve(
        node,
        commit=commit,
        outcome=found.outcome,
        score=found.score,
        metrics=found.metrics,
        error=clip(found.error, TEXT_LIMIT),
        feedback=clip(f"{found.error}\n{found.feedback}".strip(), TEXT_LIMIT),
        had_error=found.score is None,
        evaluation_valid=found.outcome != "rejected",
        duplicate_of=found.duplicate_of,
    )
    record = attrs.evolve(
        record.measured_as(finding.kept),
        remeasured=record.remeasured + 1,
        agent_failed=False,
    )
    if found.score is not None and not record.holdout:
        record = maker.holdout.holdout(steps, record, commit)
    if commit != node.commit:
        run.workspace.set_branch(node.branch_name, commit)
        run.branches.expect({node.branch_name: commit})
    if state.feedback == node.feedback:
        state.feedback = fresh.feedback or None
    state.kernel.judge_memory = found.memory or state.kernel.judge_memory
    state.kernel.suspects = [other for other in state.kernel.suspects if other != node_id]
    state.replace({node_id: fresh}, record.with_measurements(steps.journal))
    run.save()
    return fresh


def confirm(run: Run, maker: CandidateMaker, node_id: int | None) -> SearchNode:
    """Add to the evidence on a node, by default the winner."""
    node = run.state.best if node_id is None else run.state.node(node_id)
    if node is None:
        raise ConfigurationError("No candidate has a score, so there is no gain to confirm.")
    if not node.eligible:
        raise ConfigurationError(
            f"Node {node.node_id} has no valid score. `kapso remeasure` measures a failed node."
        )
    run.state.kernel.note_verdict(node, maker.measures.conclude(node, more=True), run.state.best)
    run.save()
    return node

"""Gives finalized nodes and the baseline new results. No agent is called."""

from collections.abc import Mapping
from typing import Any

import attrs

from kapso.checkpoint.journal import Owner
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import reaches_target
from kapso.contracts.text import clip
from kapso.measuring.assessing import AFRESH, Assessor, Trying
from kapso.measuring.results import TEXT_LIMIT, Finding, with_result
from kapso.measuring.subjects import BASELINE, CommitSubject
from kapso.run.opened import Run
from kapso.state.schema import Record
from kapso.workspace.merging import common_base, conflicts


def amend(run: Run, findings: Mapping[int, Finding], *news: tuple[SearchNode, Record]) -> None:
    """Write results into nodes and their twins. `news` take the places of stored ones first."""
    state, changed = run.state, dict[int, tuple[SearchNode, Record]]()
    given = {node.node_id: (node, record) for node, record in news}
    for node in state.nodes:
        if finding := findings.get(node.node_id) or findings.get(node.duplicate_of):  # type: ignore[arg-type]
            own, found = given.get(node.node_id), finding.assessment
            fresh, record = with_result(*own or (node, state.record(node.node_id)), finding)
            if (fresh.outcome, fresh.score) != (node.outcome, node.score):
                words = clip(f"{found.error}\n{found.feedback}".strip(), TEXT_LIMIT)
                fresh = attrs.evolve(
                    fresh, feedback=words if record.invalid is False else fresh.feedback
                )
                state.feedback = (
                    words or None if state.feedback == node.feedback else state.feedback
                )
                state.kernel.forget_verdict(node.node_id)
            changed[node.node_id] = fresh, record
    best = state.best
    state.replace({n: node for n, (node, _) in changed.items()}, *(r for _, r in changed.values()))
    old, new = (node and (node.node_id, node.score) for node in (best, state.best))
    met = state.baseline_reaches_target or (new and reaches_target(run.settings, new[1]))
    lost = not met and (old != new or run.settings.target is not None)
    if lost and (state.status, state.kernel.ending) == ("running", "goal_achieved"):
        state.kernel.ending = None  # saved with its cause, so that no stop comes between them
    run.save()


def disqualify(run: Run, failures: Mapping[int, Assessment]) -> None:
    """Take the scores from nodes that fail today."""
    findings = {}
    for node_id, found in failures.items():
        why = clip(" ".join(found.error.split()), 400)
        run.state.kernel.failed_audits[str(node_id)] = why
        run.call.warn(f"Node {node_id} failed its audit, and cannot win: {why}")
        if run.jobs.substitute and found.outcome in ("eval_failed", "timeout"):
            found = Assessment(outcome=found.outcome, error="It failed when measured again.")
        findings[node_id] = Finding(found, run.state.record(node_id))
    amend(run, findings)


def apply_guards(assessor: Assessor) -> None:
    """If today's guards refuse the best node, its children would be paid for in vain."""
    run = assessor.run

    def objection(node: SearchNode) -> Assessment | None:
        steps = run.steps(BASELINE)  # no job runs
        subject = assessor.subject(steps, run.base_commit(node), node.node_id)
        with blaming(run.plugins.label("judge")):
            return run.plugins.judge.guard(Trying(subject).trial)

    if run.state.best and objection(run.state.best):
        found = ((node.node_id, objection(node)) for node in run.state.nodes if node.eligible)
        disqualify(run, {node_id: each for node_id, each in found if each})


def remeasure(assessor: Assessor, node_id: int, fields: Mapping[str, Any] = {}) -> SearchNode:
    """Give a node the result of its code as it is measured now."""
    run, state, kernel = assessor.run, assessor.run.state, assessor.run.state.kernel
    twin = state.by_id.get(state.node(node_id).duplicate_of)  # type: ignore[arg-type]
    node, main = twin or state.node(node_id), kernel.baseline_commit
    record, commit = state.record(node.node_id), run.base_commit(node)
    steps = run.steps(Owner("remeasure", node.node_id, str(record.remeasured)), node.node_id)
    if kernel.rebased and common_base(run.workspace, main, node.commit) != main:
        record = attrs.evolve(record, base=main)
        if paths := conflicts(run.workspace, main, node.commit):
            run.call.warn(
                f"Node {node_id} conflicts with the baseline in {', '.join(paths[:3])}. It is "
                f"measured without those changes, which the commit {node.commit[:12]} still has."
            )
    subject = assessor.subject(steps, commit, node.node_id, fields)
    finding = assessor.duplicate(commit)
    same = finding.assessment if finding else None
    if not (finding and same and same.score is not None and same.duplicate_of != node.node_id):
        if node.eligible:  # so that it does not meet itself as the leader
            others = (n for n in state.nodes if node.node_id not in (n.node_id, n.duplicate_of))
            state.best = state.objective.best(others)
        try:
            finding = assessor.assess(subject, node.parent_node_id)
        finally:
            state.best = state.objective.best(state.nodes)
    kept, made = finding.kept, with_result(node, record, finding)[0]
    earlier = {name: result for name, result in record.probes.items() if name in record.private}
    kept = assessor.probes.take("finalized", subject, kept, node=made)
    kept = attrs.evolve(
        kept, probes=earlier | dict(kept.probes), private=(*{*earlier, *kept.private},)
    )
    if commit != node.commit:
        run.workspace.set_branch(node.branch_name, commit)
        run.branches.expect({node.branch_name: commit})
    kernel.judge_memory = finding.assessment.memory or kernel.judge_memory
    why = EvaluationResult(error=kernel.failed_audits.get(str(node.node_id)))
    outage = node_id in kernel.suspects or run.plugins.judge.suspects_outage(why, 1) == "likely"
    if outage or node.outcome in ("rejected", "infeasible", "output_changed"):
        kernel.failed_audits.pop(str(node.node_id), None)  # an audit would find those again
    kernel.suspects = [other for other in kernel.suspects if other not in (node_id, node.node_id)]
    kernel.forget_verdict(node.node_id)
    record = attrs.evolve(record, remeasured=record.remeasured + 1, agent_failed=False)
    news = attrs.evolve(node, commit=commit), record.with_measurements(steps.journal)
    amend(run, {node.node_id: attrs.evolve(finding, kept=kept)}, news)
    return state.node(node_id)


def note_baseline(assessor: Assessor, subject: CommitSubject, finding: Finding) -> None:
    """Make this the baseline's result, and run the probes on it."""
    run, kernel, found = assessor.run, assessor.run.state.kernel, finding.assessment
    kernel.baseline_score = found.score
    kernel.baseline_metrics = {} if found.score is None else found.metrics
    kernel.baseline_words = found.feedback[-4000:], found.output[-4000:]
    kernel.baseline_breach = found.error * (found.score is not None)
    kernel.baseline, kernel.judge_memory = kernel.baseline.measured_as(finding.kept), found.memory
    run.reserve_for_verdict()
    if found.score is not None:
        kernel.baseline = assessor.probes.take("baseline", subject, kernel.baseline)
    kernel.baseline = kernel.baseline.with_measurements(journal := subject.steps.journal)
    limits = assessor.measurer.time_limits_from(journal, subject.commit)
    kernel.time_limits = limits if found.timed else {}


def remeasure_baseline(assessor: Assessor) -> None:
    """Its score was wrong, so what rested on it is measured again too."""
    run, state, kernel = assessor.run, assessor.run.state, assessor.run.state.kernel
    old, count = kernel.baseline_score, kernel.baseline.remeasured
    steps = run.steps(Owner("remeasure", detail=f"baseline{count}"))
    for owner, journal in list(run.budget.journals.items()):
        if owner.kind in ("setup", BASELINE.kind) and not steps.journal.steps:
            journal.append("reset", durable=True)
    subject = assessor.subject(steps, kernel.baseline_commit, None, AFRESH)
    finding = assessor.assess(subject)
    kernel.baseline = attrs.evolve(kernel.baseline, remeasured=count + 1)
    if finding.assessment.score is not None:
        note_baseline(assessor, subject, finding)
        kernel.verdict, kernel.other_verdicts = None, {}
        scores = f"{old:.10g} at first, and {kernel.baseline_score:.10g} when it was measured again"
        kernel.notes.append(f"The baseline read {scores}.")
        run.call.warn(kernel.notes[-1])
        resting = (
            n for n in state.nodes if n.score == old or n.outcome in ("infeasible", "pruned")
        )
        kernel.suspects = sorted({*kernel.suspects, *(node.node_id for node in resting)})
    amend(run, {})

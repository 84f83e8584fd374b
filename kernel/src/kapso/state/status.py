"""A campaign's standing, as a call returns it and as readers get it."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from kapso.checkpoint.journal import Journal, Owner
from kapso.contracts.judge import Proof, Verdict
from kapso.contracts.nodes import Objective, SearchNode
from kapso.contracts.settings import Settings, reaches_target
from kapso.contracts.text import clip
from kapso.state.schema import KernelState, Record

PLAN = Owner("plan")
"""The owner of the journal in which each call notes how many nodes it means to end with."""


_UNTESTED = "Nothing checked its behaviour: no `check` or `compare` has passed on it."
_REVIEW = ("The change was not reviewed.", "An agent reviewed the change, and let it stand.")
_WORDS = ("no_improvement", "unconfirmed", "improved")


def record_of(kernel: KernelState, node: SearchNode | None) -> Record:
    found = (r for r in reversed(kernel.records) if node and r.node_id == node.node_id)
    return next(found, Record())


def caveats_on(kernel: KernelState, record: Record) -> list[str]:
    """What speaks against a node's gain, besides noise."""
    found = record.probes.items()
    failed = ((name, clip(p.error.splitlines()[0], 200)) for name, p in found if p.error)
    return [
        *kernel.doubts,
        *(
            f"The {name} failed on this node: {why}"
            for name, why in failed
            if name in record.private
        ),
        *(probe.text for _, probe in found if probe.passed is False),
    ]


def with_probes(
    verdict: Verdict, kernel: KernelState, record: Record, reviewed: bool = False
) -> Verdict:
    """The judge's verdict, no stronger than the probes allow, and with the caveats."""
    found = [(name, p) for name, p in record.probes.items() if p.passed is not None]
    words = [verdict.verdict, *(probe.verdict for _, probe in found if probe.verdict)]
    lost = {n: f"Node {n} failed its audit: {why}" for n, why in kernel.failed_audits.items()}
    own = [lost.pop(str(record.node_id))] if str(record.node_id) in lost else []
    words += ["unconfirmed" for _ in own]  # no later measurement undoes what an audit saw
    tested = [proof.passed for proof in verdict.evidence]
    tested += [bool(p.passed) for name, p in found if name not in record.private]
    word, notes = min(words, key=_WORDS.index), [verdict.note, *own, *caveats_on(kernel, record)]
    if word != verdict.verdict:  # the reason comes before the gain that it overrules
        notes = [*notes[1:], f"By the campaign's own score alone: {notes[0]}"]
    untested = verdict.audited and word != "no_improvement" and not any(tested)
    proofs = [Proof(name, bool(p.passed), p.text) for name, p in found]
    proofs += [Proof("review", reviewed, _REVIEW[reviewed])] * verdict.audited
    return attrs.evolve(
        verdict,
        verdict=word,
        note="\n".join([*[_UNTESTED] * untested, *notes, *[*lost.values()][-3:]]),
        evidence=(*verdict.evidence, *proofs),
    )


def verdict_of(kernel: KernelState, settings: Settings, node: SearchNode | None) -> Verdict:
    """The verdict on a node, or else one that claims nothing."""
    leads = kernel.objective(settings).leads(node)
    if not (verdict := kernel.verdict_on(node)):
        verdict = Verdict(verdict="no_improvement", note="No candidate beats the baseline so far.")
        if leads:
            note = "This gain has not yet been confirmed."
            verdict = Verdict(verdict="unconfirmed", note=note)
    record = record_of(kernel, node if leads or verdict.audited else None)
    return with_probes(verdict, kernel, record, bool(node and node.reviewed))


def _mean(verdict: Verdict, samples: tuple[float, ...]) -> float | None:
    if not samples or not (verdict.interval or verdict.verdict == "improved"):
        return None
    return samples[0] if len(set(samples)) == 1 else sum(s / len(samples) for s in samples)


def evidence_of(kernel: KernelState, settings: Settings, node: SearchNode | None) -> dict[str, Any]:
    """The fields that say whether a node's gain is real."""
    verdict = verdict_of(kernel, settings, node)
    return evidence_from(verdict, kernel, record_of(kernel, node))


def evidence_from(verdict: Verdict, kernel: KernelState, record: Record) -> dict[str, Any]:
    held, baseline_score = record.probe("holdout"), kernel.baseline_score
    before = _mean(verdict, verdict.baseline_samples)
    base = baseline_score if before is None else before
    share = verdict.gain / abs(base) if verdict.gain is not None and base else math.inf
    return {
        "verdict": verdict.verdict,
        "verdict_note": verdict.note,
        "gain": verdict.gain,
        "unit": verdict.unit or None,
        "relative_gain": share if math.isfinite(share) else None,
        "gain_interval": verdict.interval and list(verdict.interval),
        "confirmed_baseline_score": before,
        "confirmed_best_score": _mean(verdict, verdict.winner_samples),
        "paired_metrics": dict(verdict.paired_metrics),
        "evidence": [attrs.asdict(proof) for proof in verdict.evidence],
        "caveats": caveats_on(kernel, record),
        "external_metrics": record.external_metrics,
        "holdout_error": held.error or None,
        "holdout_gain_interval": (held.data or {}).get("interval"),
    }


def _stage_saving(kernel: KernelState, nodes: Sequence[SearchNode]) -> float:
    """What the pruned nodes' full evaluations would have taken, less what all stages took."""
    records = [kernel.baseline, *kernel.records]
    each = sum(r.measuring_seconds for r in records) / (sum(r.measurements for r in records) or 1)
    pruned = sum(node.outcome == "pruned" and node.duplicate_of is None for node in nodes)
    return round(pruned * each - sum(record.stage_seconds for record in records), 3)


def _members(kernel: KernelState, objective: Objective, nodes: Sequence[SearchNode]) -> list[Any]:
    """For each member of the agent: its calls, its dollars and the edits that gained."""
    scores: dict[int | None, float | None] = {node.node_id: node.merit for node in nodes}
    scores[None], found = kernel.baseline_score, dict[str, dict[str, Any]]()
    for node, record in zip(nodes, kernel.records, strict=True):
        for name, (calls, cost) in record.members.items():
            row = found.setdefault(name, {"name": name, "calls": 0, "cost": 0.0, "gains": 0})
            gained = node.eligible and objective.beats(node.merit, scores[node.parent_node_id])
            row["calls"], row["cost"] = row["calls"] + int(calls), round(row["cost"] + cost, 10)
            row["gains"] += gained and name == record.member
    return list(found.values())


def remaining_iterations(kernel: KernelState, journals: Iterable[Journal]) -> int:
    """The candidates that the last call still owes."""
    plan = next((j.note("planned") for j in journals if j.owner == PLAN), None)
    return 0 if kernel.ending or not plan else max(0, int(plan["nodes"]) - len(kernel.records))


def status_of(
    kernel: KernelState, settings: Settings, nodes: Sequence[SearchNode], **fields: Any
) -> dict[str, Any]:
    """`nodes` are in the order of finishing."""
    best, detail = (objective := kernel.objective(settings)).best(nodes), kernel.stop_detail
    scores = kernel.baseline_score, best.score if best else None
    met = any(reaches_target(settings, score) for score in scores)
    if kernel.stopped_reason == "goal_achieved" and settings.target is not None and not met:
        detail = f"The target of {settings.target:g} was reached by a result that no longer counts."
    return {
        **fields,
        "goal": settings.goal,
        "strategy_type": settings.search_strategy.type,
        "coding_agent": settings.coding_agent and settings.coding_agent.type,
        "metric": settings.metric,
        "direction": settings.direction,
        "completed_iterations": len(kernel.records),
        "baseline_score": kernel.baseline_score,
        "best_score": best and best.score,
        "best_node_id": best and best.node_id,
        "best_branch": best and best.branch_name,
        **evidence_of(kernel, settings, best),
        "stopped_reason": kernel.stopped_reason,
        "stop_detail": detail,
        "spent_budget": kernel.spent_budget,
        "members": _members(kernel, objective, nodes),
        "stage_seconds_saved": _stage_saving(kernel, nodes) if settings.stages else None,
        "notes": list(kernel.notes),
    }

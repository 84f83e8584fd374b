"""A campaign's standing, as a call returns it and as readers get it."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from kapso.checkpoint.journal import Journal
from kapso.contracts.judge import Verdict
from kapso.contracts.nodes import Objective, SearchNode
from kapso.contracts.settings import Settings
from kapso.contracts.text import clip
from kapso.state.schema import KernelState, Record

PLAN = "plan"
"""The owner of the journal in which each call notes how many nodes it means to end with."""


def _holdout_remark(kernel: KernelState, settings: Settings, record: Record) -> str | None:
    """Only a metric that is named like the campaign's is known to share its direction."""
    if error := record.holdout_error:
        return f"The holdout failed on this node: {clip(error.splitlines()[0], 200)}"
    objective, kind = kernel.objective(settings), re.split(r"[\W_]", settings.metric.lower())[-1]
    for name, value in record.holdout.items():
        before = kernel.baseline.holdout.get(name, value)
        if re.split(r"[\W_]", name.lower())[-1] in (kind, "score") and objective.beats(
            before, value
        ):
            return f"The holdout got worse: its {name} went from {before:.10g} to {value:.10g}."
    return None


def record_of(kernel: KernelState, node: SearchNode | None) -> Record:
    found = (r for r in reversed(kernel.records) if node and r.node_id == node.node_id)
    return next(found, Record())


def caveats_on(kernel: KernelState, settings: Settings, node: SearchNode | None) -> list[str]:
    """What speaks against a node's gain, besides noise."""
    leads = kernel.objective(settings).leads(node)
    remark = _holdout_remark(kernel, settings, record_of(kernel, node)) if leads else None
    return [*kernel.doubts, *filter(None, [remark])]


def verdict_of(kernel: KernelState, settings: Settings, node: SearchNode | None) -> Verdict:
    """The judge's verdict on a node, or else one that claims nothing, with the caveats."""
    if not (verdict := kernel.verdict_on(node)):
        verdict = Verdict(verdict="no_improvement", note="No candidate beats the baseline so far.")
        if kernel.objective(settings).leads(node):
            verdict = Verdict(
                verdict="unconfirmed", note="The judge has not yet confirmed this lead."
            )
    held = kernel.holdout_verdicts.get(str(node and node.node_id))
    verdict = attrs.evolve(verdict, note=f"{verdict.note}\n{held.note}") if held else verdict
    return attrs.evolve(
        verdict, note="\n".join([verdict.note, *caveats_on(kernel, settings, node)])
    )


def _mean(verdict: Verdict, samples: tuple[float, ...]) -> float | None:
    if not samples or not (verdict.interval or verdict.verdict == "improved"):
        return None
    return samples[0] if len(set(samples)) == 1 else sum(s / len(samples) for s in samples)


def evidence_of(kernel: KernelState, settings: Settings, node: SearchNode | None) -> dict[str, Any]:
    """The fields that say whether a node's gain is real."""
    record, held = record_of(kernel, node), kernel.holdout_verdicts.get(str(node and node.node_id))
    return evidence_from(verdict_of(kernel, settings, node), kernel.baseline_score) | {
        "caveats": caveats_on(kernel, settings, node),
        "external_metrics": record.external_metrics,
        "holdout_error": record.holdout_error,
        "holdout_gain_interval": held and held.interval and list(held.interval),
    }


def evidence_from(verdict: Verdict, baseline_score: float | None) -> dict[str, Any]:
    before = _mean(verdict, verdict.baseline_samples)
    base = baseline_score if before is None else before
    share = verdict.gain / abs(base) if verdict.gain is not None and base else math.inf
    return {
        "verdict": verdict.verdict,
        "verdict_note": verdict.note,
        "gain": verdict.gain,
        "relative_gain": share if math.isfinite(share) else None,
        "gain_interval": verdict.interval and list(verdict.interval),
        "confirmed_baseline_score": before,
        "confirmed_best_score": _mean(verdict, verdict.winner_samples),
    }


def _stage_saving(kernel: KernelState, nodes: Sequence[SearchNode]) -> float:
    """What the pruned nodes' full evaluations would have taken, less what all stages took."""
    records = [kernel.baseline, *kernel.records]
    each = sum(r.measuring_seconds for r in records) / (sum(r.measurements for r in records) or 1)
    pruned = sum(node.outcome == "pruned" and node.duplicate_of is None for node in nodes)
    return round(pruned * each - sum(record.stage_seconds for record in records), 3)


def _members(kernel: KernelState, objective: Objective, nodes: Sequence[SearchNode]) -> list[Any]:
    """For each member of the agent: its calls, its dollars and the edits that gained."""
    scores: dict[int | None, float | None] = {node.node_id: node.score for node in nodes}
    scores[None], found = kernel.baseline_score, dict[str, dict[str, Any]]()
    for node, record in zip(nodes, kernel.records, strict=True):
        for name, (calls, cost) in record.members.items():
            row = found.setdefault(name, {"name": name, "calls": 0, "cost": 0.0, "gains": 0})
            gained = node.eligible and objective.beats(node.score, scores[node.parent_node_id])
            row["calls"], row["cost"] = row["calls"] + int(calls), round(row["cost"] + cost, 10)
            row["gains"] += gained and name == record.member
    return list(found.values())


def remaining_iterations(kernel: KernelState, journals: Iterable[Journal]) -> int:
    """The candidates that the last call still owes."""
    journals = list(journals)
    if plan := next((j.note("planned") for j in journals if j.owner == PLAN), None):
        return 0 if kernel.ending else max(0, int(plan["nodes"]) - len(kernel.records))
    # Release 0.1 kept no plan, so only the candidates that it had begun are known.
    opened = (journal.note("opened") for journal in journals)
    return sum(not note["opening"]["by_hand"] for note in opened if note)


def status_of(
    kernel: KernelState, settings: Settings, nodes: Sequence[SearchNode], **fields: Any
) -> dict[str, Any]:
    """`nodes` are in the order of finishing."""
    best = (objective := kernel.objective(settings)).best(nodes)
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
        "stop_detail": kernel.stop_detail,
        "spent_budget": kernel.spent_budget,
        "members": _members(kernel, objective, nodes),
        "stage_seconds_saved": _stage_saving(kernel, nodes) if settings.stages else None,
        "notes": list(kernel.notes),
    }

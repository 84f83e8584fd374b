"""A campaign's standing, as a call returns it and as readers get it."""

import math
from typing import Any

from kapso.contracts.codec import unstructure
from kapso.contracts.judge import Verdict
from kapso.contracts.nodes import SearchNode
from kapso.contracts.settings import Settings
from kapso.state.schema import KernelState


def verdict_of(kernel: KernelState, settings: Settings, best: SearchNode | None) -> Verdict:
    """The judge's verdict if it is about this winner, and otherwise one that claims nothing."""
    if kernel.verdict and kernel.verdict_node_id == (best and best.node_id):
        return kernel.verdict
    if kernel.objective(settings).leads(best):
        return Verdict(verdict="unconfirmed", note="The judge has not yet confirmed this lead.")
    return Verdict(verdict="no_improvement", note="No candidate beats the baseline so far.")


def _relative_gain(verdict: Verdict, baseline: float | None) -> float | None:
    """The gain as a share of the baseline, in the measurements that the gain comes from."""
    if verdict.interval and (samples := verdict.baseline_samples):
        baseline = sum(samples) / len(samples)
    if verdict.gain is None or not baseline:
        return None
    return share if math.isfinite(share := verdict.gain / abs(baseline)) else None


def status_of(
    kernel: KernelState, settings: Settings, best: SearchNode | None, **fields: Any
) -> dict[str, Any]:
    verdict = verdict_of(kernel, settings, best)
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
        "verdict": verdict.verdict,
        "verdict_note": verdict.note,
        "gain": verdict.gain,
        "relative_gain": _relative_gain(verdict, kernel.baseline_score),
        "gain_interval": unstructure(verdict.interval and list(verdict.interval)),
        "stopped_reason": kernel.stopped_reason,
        "notes": list(kernel.notes),
    }

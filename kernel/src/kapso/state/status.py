"""What a call returns, and the status that it shares with readers."""

import itertools
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.contracts.codec import unstructure
from kapso.contracts.judge import Verdict
from kapso.contracts.nodes import Parent, SearchNode
from kapso.contracts.settings import Settings
from kapso.engine.run import Campaign
from kapso.state.schema import KernelState


@attrs.frozen(kw_only=True)
class Solution:
    """How a call ended."""

    goal: str
    code_path: str
    """The campaign's folder. `metadata["checkout_note"]` says what is checked out there."""
    succeeded: bool
    """Whether the goal was achieved."""
    final_score: float | None
    """The best candidate's score, or the baseline's if no candidate beats it."""
    metadata: dict[str, Any]


@attrs.frozen(kw_only=True)
class OpenCandidate:
    """A candidate that waits for the caller's edit."""

    node_id: int
    worktree: Path
    parent: Parent
    prompt: str
    env: Mapping[str, str] = attrs.field(factory=dict)
    """Variables to set, so that a command in `worktree` runs the code there."""


def typed_path(path: Path) -> str:
    """A path as the user would type it here."""
    near = path.is_relative_to(Path.cwd()) and not path.name.startswith("-")
    return shlex.quote(str(path.relative_to(Path.cwd()) if near else path))


def resume_hint(folder: Path) -> str:
    return f"kapso resume {typed_path(folder)}"


def fork_hint(folder: Path, options: str) -> str:
    names = (Path(f"{folder}-fork{n if n > 1 else ''}") for n in itertools.count(1))
    output = next(name for name in names if not name.exists())
    return f"kapso fork {typed_path(folder)} -o {typed_path(output)} {options}".strip()


def verdict_of(kernel: KernelState, settings: Settings, best: SearchNode | None) -> Verdict:
    """The judge's verdict if it is about this winner, and otherwise one that claims nothing."""
    if kernel.verdict and kernel.verdict_node_id == (best and best.node_id):
        return kernel.verdict
    if best and kernel.objective(settings).beats(best.score, kernel.baseline_score):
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


def solution_of(campaign: Campaign, iterations: int, branch: str | None, note: str) -> Solution:
    ledger, settings = campaign.ledger, campaign.ledger.team.settings
    cost, unpriced = campaign.session.accounts.totals()
    metadata = status_of(
        ledger.kernel,
        settings,
        ledger.best,
        status=ledger.status,
        output_path=str(campaign.session.folder),
        cumulative_cost=cost,
        unpriced_calls=unpriced,
        seconds=ledger.kernel.seconds,
        iterations=iterations,
        cumulative_iterations=len(ledger.nodes),
        resumed=campaign.resumed,
        checked_out_branch=branch,
        checkout_note=note,
    )
    return Solution(
        goal=settings.goal,
        code_path=str(campaign.session.folder),
        succeeded=ledger.kernel.ending == "goal_achieved",
        final_score=ledger.leader.score if ledger.leader else ledger.kernel.baseline_score,
        metadata=metadata,
    )

"""What a call returns."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.contracts.nodes import Parent
from kapso.run.opened import Run
from kapso.state.status import remaining_iterations, status_of


@attrs.frozen(kw_only=True)
class Solution:
    """How a call ended."""

    goal: str
    code_path: str
    """The campaign's folder. `metadata["checkout_note"]` says what is checked out there."""
    succeeded: bool
    """Whether the goal was achieved."""
    final_score: float | None
    """The best candidate's score, or the baseline's if that is feasible and none beats it."""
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


def solution_of(run: Run, iterations: int, branch: str | None, note: str) -> Solution:
    state, settings = run.state, run.settings
    metadata = status_of(
        state.kernel,
        settings,
        state.nodes,
        status=state.status,
        output_path=str(run.folder),
        cumulative_cost=run.budget.cost,
        unpriced_calls=run.budget.unpriced_calls,
        seconds=state.kernel.seconds,
        iterations=iterations,
        remaining_iterations=remaining_iterations(state.kernel, run.budget.journals.values()),
        cumulative_iterations=len(state.nodes),
        resumed=run.resumed,
        checked_out_branch=branch,
        checkout_note=note,
    )
    return Solution(
        goal=settings.goal,
        code_path=str(run.folder),
        succeeded=state.kernel.ending == "goal_achieved",
        final_score=state.winner.score if state.winner else state.kernel.baseline_score,
        metadata=metadata,
    )

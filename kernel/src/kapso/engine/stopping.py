"""Notices when going on would be a waste, and puts every stop into a sentence."""

from kapso.contracts.errors import RunStoppedError
from kapso.contracts.text import clip
from kapso.engine.candidate import Finished
from kapso.run.opened import Run

MAX_IDLE = 5
"""Paid edits in a row that may change nothing."""


class Streaks:
    """Counts the agent's failures and idle calls in a row, within one call."""

    def __init__(self, max_failures: int) -> None:
        self._max_failures, self._failures, self._idle = max_failures, 0, 0

    def note(self, finished: Finished) -> RunStoppedError | None:
        """The reason to stop after this candidate, if there is one."""
        node, failed = finished.node, finished.record.agent_failed
        self._failures = self._failures + 1 if failed else 0
        if node.outcome == "no_change":
            self._idle += finished.paid
        elif not failed:
            self._idle = 0
        if self._failures >= self._max_failures:
            return RunStoppedError(
                f"The agent failed {self._failures} times in a row, last with: "
                + clip(node.error, 1500)
            )
        if self._idle >= MAX_IDLE:
            return RunStoppedError(
                f"The agent was paid {self._idle} times in a row and changed nothing. Check with "
                "`kapso doctor` that it can edit, or give it a lead with `kapso steer`. Its last "
                f"words: {clip(node.summary, 1500) or 'none.'}"
            )
        return None


def is_stalled(run: Run) -> bool:
    return bool(run.settings.max_stall and run.state.kernel.stall >= run.settings.max_stall)


def stop_detail(run: Run, reason: str, error: BaseException | None) -> str:
    settings, budget = run.settings, run.budget
    if reason == "error":
        return clip(str(error) or type(error).__name__, 2000)
    if reason == "budget_exhausted":
        if run.state.kernel.spent_budget == "time_budget":
            used, limit = f"{budget.seconds:.0f} s", f"{settings.time_budget or 0:g} s"
            return f"The time budget (time_budget) is spent: {used} of {limit} are used."
        used, limit = f"${budget.cost:.2f}", f"${settings.cost_budget or 0:.2f}"
        cut = f", and about ${budget.assumed_cost:.2f} for steps that were cut off"
        cut *= budget.assumed_cost > 0
        return f"The cost budget (cost_budget) is spent: {used} of {limit} are used{cut}."
    if reason == "goal_achieved":
        if settings.target is None:
            return "The review found that the goal is met."
        by = " by the baseline already" * run.state.baseline_reaches_target
        return f"The target of {settings.target:g} is reached{by}."
    if reason == "no_progress":
        return f"No new best came in {settings.max_stall} candidates in a row (max_stall)."
    return "The run was interrupted." if reason == "interrupted" else "The run made its candidates."

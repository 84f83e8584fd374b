"""The end of a call: take the verdict, note why it stops, and leave the folder on the winner."""

import contextlib

from kapso.contracts.errors import KapsoError, RunStoppedError
from kapso.contracts.events import CallEnded, NodeRemeasured
from kapso.contracts.nodes import BASELINE_BRANCH
from kapso.contracts.steps import StepCancelled
from kapso.contracts.text import clip
from kapso.engine.candidate import CandidateMaker
from kapso.engine.reviewing import fails_review
from kapso.engine.stopping import is_stalled, stop_detail
from kapso.measuring.verdicts import Auditor
from kapso.run.opened import Run
from kapso.run.solution import Solution, solution_of
from kapso.secrets import redact
from kapso.state.history_file import HistoryFile
from kapso.state.locate import resume_hint
from kapso.workspace.root import check_out


class Closing:
    """Lives in the loop's thread. `made` is how many nodes the call has finalized."""

    def __init__(self, run: Run, maker: CandidateMaker, history: HistoryFile) -> None:
        self._run, self._maker, self._history = run, maker, history
        self._concluded: bool | None = None
        """Whether the verdict could be taken, once that has been tried for good."""

    def _conclude(self, made: int) -> bool:
        """Bring the winner and its verdict up to date, and say whether that could be done."""
        run, call, state = self._run, self._run.call, self._run.state
        kernel, before = state.kernel, state.best
        if kernel.ending and state.status != "completed":
            run.save()
        call.renew_scope()
        run.budget.keeps_review = False
        try:
            if call.searches and not (kernel.ending or call.stopping):
                self._maker.assessor.measurer.examine_last_results()
            unjudged = not kernel.verdict_on(before) or bool(made)
            # Without iterations, only a call that ends a search which was cut off pays an agent.
            cut_off = unjudged and before is not None and before.node_id >= kernel.inherited_below
            may_ask = call.searches and bool(run.settings.iterations or cut_off)
            Auditor(self._maker.assessor).settle(
                run_off=unjudged and kernel.ending != "goal_achieved",
                fails_review=lambda: fails_review(run, self._maker, may_ask),
            )
            best, was = state.leader, before and (before.node_id, before.score)
            if best and (best.node_id, best.score) != was:
                call.emit(NodeRemeasured(node=best, is_best=True))
        except StepCancelled:
            return False
        except KapsoError as error:
            call.fail(error)
            return False
        return True

    def takes_back_goal(self, made: int) -> bool:
        """Audit the node that has reached the goal, and say whether the search has to go on."""
        concluded = self._conclude(made)
        goes_on = concluded and not self._run.state.kernel.ending
        self._concluded = None if goes_on else concluded
        return goes_on

    def _move_root(self) -> tuple[str | None, str]:
        """Check out the best branch. Returns the branch that the root is on, and why."""
        state, workspace = self._run.state, self._run.workspace
        if (best := state.best) is None:
            branch, why = BASELINE_BRANCH, "no candidate has a score"
        elif not state.winner and best.merit != state.kernel.baseline_score:
            branch, why = BASELINE_BRANCH, "the baseline is better than every candidate"
        else:
            branch, why = best.branch_name, "it is the best candidate"
        if check_out(workspace, branch):
            return branch, f"The campaign folder is on {branch}, because {why}."
        note = f"The campaign folder was not moved to {branch}: that would overwrite a file in it."
        self._run.call.warn(note)
        return None if workspace.repo.head_is_detached else workspace.repo.head.shorthand, note

    def _settle_status(self, made: int, edits_wait: bool) -> None:
        """Take the verdict, and note how the call ends."""
        run, call, state = self._run, self._run.call, self._run.state
        kernel, over = state.kernel, state.status == "completed"
        spent = None if call.stopping or call.purpose == "amend" else run.budget.spent()
        if spent and not (kernel.ending or edits_wait):
            kernel.ending, kernel.spent_budget = "budget_exhausted", spent
        if kernel.ending and isinstance(call.error, RunStoppedError) and not over:
            # Another worker's trouble is no reason to withhold a goal that was reached.
            call.warn(str(call.error))
            call.error, call.draining = None, False
        concluded = self._conclude(made) if self._concluded is None else self._concluded
        if over:
            return
        if kernel.ending and concluded:
            state.status, reason = "completed", str(kernel.ending)
        elif call.error:
            reason = "error"
        elif call.stopping:
            reason = "interrupted"
        elif call.purpose == "amend":
            return
        elif is_stalled(run) and call.searches:
            reason, kernel.stall = "no_progress", 0
            run.plan(0)
        else:
            reason = "max_iterations"
        kernel.stopped_reason = reason
        kernel.stop_detail = redact(stop_detail(run, reason, call.error))

    def announce_end(self, made: int, error: BaseException) -> None:
        status = solution_of(self._run, made, None, "").metadata
        if not isinstance(error, RunStoppedError):  # which is in the checkpoint
            status |= {"stopped_reason": "error", "stop_detail": redact(clip(str(error), 2000))}
        with contextlib.suppress(KapsoError):
            self._run.call.emit(CallEnded(status=status))

    def finish(self, made: int, edits_wait: bool) -> Solution:
        """While paid `edits_wait` for their measurement, a spent budget completes nothing."""
        run, call = self._run, self._run.call
        self._settle_status(made, edits_wait)
        try:
            run.workspace.configure(())  # which an agent's `git config` can reach
            run.branches.restore(thorough=True)
            # The root moves first, since a completed campaign is never opened again.
            root = self._move_root()
            self._history.update(last=True)
            run.save()
        except KapsoError as error:
            raise call.error or error from None
        if isinstance(call.error, RunStoppedError):
            if not call.searches:
                raise RunStoppedError(f"{call.error}\nThen give the same command again.")
            hint = resume_hint(run.folder, remaining=True)
            raise RunStoppedError(f"{call.error}\nThen go on with: {hint}")
        if call.error:
            raise call.error
        return solution_of(run, made, *root)

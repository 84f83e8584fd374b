"""The loop: keep candidates in flight, finalize each as it ends, and close the call."""

import concurrent.futures as futures
import contextlib

import attrs

from kapso.contracts.errors import KapsoError, RunStoppedError
from kapso.contracts.events import BaselineMeasured, NodeFinalized
from kapso.contracts.nodes import BASELINE_BRANCH
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import StepCancelled
from kapso.contracts.text import clip
from kapso.engine.bench import ByHand
from kapso.engine.candidate import CandidateMaker, Finished, Opening, brief_for, opening_of, propose
from kapso.engine.run import Run
from kapso.engine.solution import Solution, solution_of
from kapso.state.history_file import HistoryFile
from kapso.state.locate import resume_hint
from kapso.state.schema import reaches_target
from kapso.workspace.root import check_out

_BREAKER = 3


class Loop:
    """Lives in the caller's thread, which alone touches the strategy and the checkpoint."""

    def __init__(self, run: Run) -> None:
        self.run, self.call, self.state, self.budget = run, run.call, run.state, run.budget
        self.settings, self.kernel = run.settings, run.state.kernel
        self.maker, self._history = CandidateMaker(run), HistoryFile(run.folder, run.state)
        self.call.emit(BaselineMeasured(objective=self.state.objective))
        for note in self.kernel.notes:
            self.call.say(note)
        self.open: dict[int, Opening] = {
            int(owner): opening
            for owner, journal in self.budget.journals.items()
            if owner.isdigit() and (opening := opening_of(journal))
        }
        """The candidates that are proposed and not finalized."""
        self.finalized = 0
        self._running: dict[futures.Future[Finished], int] = {}
        self._failures_in_a_row = 0
        self._error: BaseException | None = None

    def open_candidate(self) -> int:
        node_id = max(self.kernel.next_node_id, max(self.open, default=-1) + 1)
        self.open[node_id] = propose(self.run, node_id, self.open)
        return node_id

    def _affordable(self, in_flight: list[int]) -> bool:
        costs = [
            node.cost or 0.0
            for node in self.state.nodes[-20:]
            if node.node_id >= self.kernel.inherited_below and node.outcome != "agent_failed"
        ]
        journals = [self.run.journal(str(node_id)) for node_id in in_flight]
        return self.budget.admits(journals, sum(costs) / len(costs) if costs else None)

    def iterate(self, iterations: int) -> Solution:
        if iterations and reaches_target(self.settings, self.kernel.baseline_score):
            self.call.say("The baseline reaches the target already.")
            self.kernel.ending = "goal_achieved"
        waiting = sorted(node_id for node_id, o in self.open.items() if not o.by_hand)
        if self.kernel.ending:
            self._salvage(waiting)
        with futures.ThreadPoolExecutor(self.settings.workers, "kapso-worker") as pool:
            try:
                while True:
                    for node_id in self._admit(waiting, iterations):
                        iterations -= 1
                        self._start(pool, node_id)
                    if not self._running:
                        break
                    self._collect()
            except BaseException as error:
                # The state may be half updated, so nothing more is saved. Steps that are under
                # way still reach their journals, unless the user wants out.
                self.call.draining = True
                with contextlib.ExitStack() as stack:
                    stack.callback(self.call.scope.cancel)
                    if isinstance(error, Exception):
                        futures.wait(self._running)
                raise
        return self.close()

    def _admit(self, waiting: list[int], most: int) -> list[int]:
        """The candidates to start now: first those that an earlier call left, then new ones."""
        running, chosen = list(self._running.values()), list[int]()
        while len(chosen) < min(most, self.settings.workers - len(running)):
            if self.call.stopping or self.kernel.ending:
                break
            affordable = self._affordable(running + chosen)
            if ready := [n for n in waiting if affordable or self._unmeasured(n)]:
                waiting.remove(ready[0])
            elif not affordable:
                break
            chosen.append(ready[0] if ready else self.open_candidate())
        self.budget.share_among(len(running) + len(chosen))
        return chosen

    def _salvage(self, waiting: list[int]) -> None:
        """Finalize the candidates that had done all their steps when the campaign ended."""
        self.call.scope.cancel()
        for node_id in filter(self._unmeasured, waiting):
            with contextlib.suppress(StepCancelled):
                self.run_by_hand(node_id, None)

    def _start(self, pool: futures.Executor, node_id: int) -> None:
        brief = brief_for(self.run, node_id, self.open[node_id])
        self._running[pool.submit(self.maker.make, brief, self.open[node_id])] = node_id

    def _collect(self) -> None:
        self._history.update()
        done, _ = futures.wait(self._running, 0.2, futures.FIRST_COMPLETED)
        for future in sorted(done, key=self._running.__getitem__):
            del self._running[future]
            if (error := future.exception()) is None:
                self.finalize(future.result())
            elif not isinstance(error, StepCancelled):
                self._fail(error)

    def run_by_hand(self, node_id: int, edit: ByHand | None) -> None:
        """Take a candidate through its workflow in this thread."""
        brief = brief_for(self.run, node_id, self.open[node_id])
        self.finalize(self.maker.make(brief, self.open[node_id], edit))

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.call.draining = True

    def finalize(self, finished: Finished) -> None:
        state, call, node = self.state, self.call, finished.node
        self.budget.settle(finished.journal)
        record = attrs.evolve(finished.record, cumulative_cost=self.budget.cost)
        state.add(node, record)
        state.feedback = node.feedback or None
        del self.open[node.node_id]
        self.finalized += 1
        met = (
            finished.goal_met
            if self.settings.target is None
            else reaches_target(self.settings, node.score)
        )
        if met and node.eligible:
            self.kernel.ending = "goal_achieved"
        self.kernel.stopped_reason = None
        self.run.save()
        if self.kernel.ending:
            call.scope.cancel()
        self.run.registry.drop_scope(finished.journal.owner)
        is_best = state.leader is node
        call.emit(
            NodeFinalized(node=node, is_best=is_best, external_metrics=record.external_metrics)
        )
        with blaming(self.run.plugins.label("judge")):
            if doubt := self.run.plugins.judge.warn(state.objective, state.nodes):
                call.warn(doubt)
        self._failures_in_a_row = self._failures_in_a_row + 1 if finished.agent_failed else 0
        if self._failures_in_a_row >= _BREAKER:
            cause = (
                f"The agent failed {_BREAKER} times in a row, last with: {clip(node.error, 1500)}"
            )
            self._fail(RunStoppedError(cause))

    def _conclude(self) -> bool:
        """Bring the verdict up to date, and say whether that could be done."""
        best = self.state.best
        winner = best.node_id if best else None
        if self.kernel.verdict and self.kernel.verdict_node_id == winner:
            return True
        if self.kernel.ending:
            self.run.save()
        self.call.renew_scope()
        try:
            self.kernel.verdict, self.kernel.verdict_node_id = (
                self.maker.measures.conclude(),
                winner,
            )
        except StepCancelled:
            return False
        except KapsoError as error:
            self._fail(error)
            return False
        return True

    def _move_root(self) -> tuple[str | None, str]:
        """Check out the best branch. Returns the branch that the root is on, and why."""
        best, workspace = self.state.best, self.run.workspace
        if best is None:
            branch, why = BASELINE_BRANCH, "no candidate has a score"
        elif self.state.objective.beats(self.kernel.baseline_score, best.score):
            branch, why = BASELINE_BRANCH, "the baseline is better than every candidate"
        else:
            branch, why = best.branch_name, "it is the best candidate"
        if check_out(workspace, branch):
            return branch, f"The campaign folder is on {branch}, because {why}."
        note = f"The campaign folder was not moved to {branch}: that would overwrite a file in it."
        self.call.warn(note)
        return None if workspace.repo.head_is_detached else workspace.repo.head.shorthand, note

    def close(self) -> Solution:
        kernel = self.kernel
        spent = self.budget.spent() and not self.call.stopping
        if spent and not any(self._unmeasured(node_id) for node_id in self.open):
            kernel.ending = kernel.ending or "budget_exhausted"
        if kernel.ending and isinstance(self._error, RunStoppedError):
            # Another worker's trouble is no reason to withhold a goal that was reached.
            self.call.warn(str(self._error))
            self._error, self.call.draining = None, False
        concluded = self._conclude()
        if kernel.ending and concluded:
            self.state.status, kernel.stopped_reason = "completed", kernel.ending
        elif self._error:
            kernel.stopped_reason = "error"
        else:
            kernel.stopped_reason = "interrupted" if self.call.stopping else "max_iterations"
        try:
            self.run.workspace.configure(())  # which an agent's `git config` can reach
            self.run.branches.restore(thorough=True)
            # The root moves first, since a completed campaign is never opened again.
            root = self._move_root()
            self._history.update(last=True)
            self.run.save()
        except KapsoError as error:
            raise self._error or error from None
        if isinstance(self._error, RunStoppedError):
            raise RunStoppedError(f"{self._error}\nThen go on with: {resume_hint(self.run.folder)}")
        if self._error:
            raise self._error
        return solution_of(self.run, self.finalized, *root)

    def _unmeasured(self, node_id: int) -> bool:
        """Whether an open candidate has an edit that was paid for."""
        return self.run.journal(str(node_id)).has_finished("implement")

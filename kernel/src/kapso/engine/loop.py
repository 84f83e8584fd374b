"""The loop: keep candidates in flight, finalize each as it ends, and close the call."""

import concurrent.futures as futures
import contextlib

import attrs

from kapso.contracts.errors import KapsoError, RunStoppedError
from kapso.contracts.events import NodeFinalized
from kapso.contracts.nodes import BASELINE_BRANCH
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import StepCancelled
from kapso.contracts.text import clip
from kapso.engine.bench import ByHand
from kapso.engine.candidate import Made, Opening, brief_for, make, opening_of, propose
from kapso.engine.run import Campaign
from kapso.state.schema import reaches_target
from kapso.state.status import Solution, resume_hint, solution_of
from kapso.workspace.root import check_out

_BREAKER = 3


class Loop:
    """Lives in the caller's thread, which alone touches the strategy and the checkpoint."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.session, self.ledger = campaign, campaign.session, campaign.ledger
        self.settings, self.kernel = self.ledger.team.settings, self.ledger.kernel
        self.open: dict[int, Opening] = {
            int(owner): opening
            for owner, journal in self.session.accounts.open.items()
            if owner.isdigit() and (opening := opening_of(journal))
        }
        """The candidates that are proposed and not finalized."""
        self.finalized = 0
        self._running: dict[futures.Future[Made], int] = {}
        self._failures_in_a_row = 0
        self._error: BaseException | None = None

    def open_candidate(self) -> int:
        node_id = max(self.kernel.next_node_id, max(self.open, default=-1) + 1)
        self.open[node_id] = propose(self.campaign, node_id, self.open)
        return node_id

    def _affordable(self, in_flight: list[int]) -> bool:
        """Whether the budget has room beyond what those in flight should cost or may spend."""
        if self.session.spent_budget(self.settings):
            return False
        accounts, budget = self.session.accounts, self.settings.cost_budget
        if budget is None or not in_flight:
            return True
        own = [
            node
            for node in self.ledger.nodes[-20:]
            if node.node_id >= self.kernel.inherited_below and node.outcome != "agent_failed"
        ]
        if not own:  # the first candidate that gets through shows what one costs
            return False
        usual = sum(node.cost or 0.0 for node in own) / len(own)
        journals = (accounts.open[str(node_id)] for node_id in in_flight)
        reserved = sum(max(usual - j.cost, self.campaign.desk.promised(j)) for j in journals)
        return accounts.totals()[0] + reserved < budget - 1e-9

    def run(self, iterations: int) -> Solution:
        if iterations and reaches_target(self.settings, self.kernel.baseline_score):
            self.session.say("The baseline reaches the target already.")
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
                # The ledger may be half updated, so nothing more is saved. Steps that are under
                # way still reach their journals, unless the user wants out.
                self.session.draining = True
                with contextlib.ExitStack() as stack:
                    stack.callback(self.session.scope.cancel)
                    if isinstance(error, Exception):
                        futures.wait(self._running)
                raise
        return self.close()

    def _admit(self, waiting: list[int], most: int) -> list[int]:
        """The candidates to start now: first those that an earlier call left, then new ones."""
        running, chosen = list(self._running.values()), list[int]()
        while len(chosen) < min(most, self.settings.workers - len(running)):
            if self.session.stopping or self.kernel.ending:
                break
            affordable = self._affordable(running + chosen)
            if ready := [n for n in waiting if affordable or self._unmeasured(n)]:
                waiting.remove(ready[0])
            elif not affordable:
                break
            chosen.append(ready[0] if ready else self.open_candidate())
        # Set before any of them starts, so that their dollar caps add up to what is left.
        self.campaign.desk.in_flight = max(1, len(running) + len(chosen))
        return chosen

    def _salvage(self, waiting: list[int]) -> None:
        """Finalize the candidates that had done all their steps when the campaign ended."""
        self.session.scope.cancel()
        for node_id in filter(self._unmeasured, waiting):
            with contextlib.suppress(StepCancelled):
                self.run_by_hand(node_id, None)

    def _start(self, pool: futures.Executor, node_id: int) -> None:
        brief = brief_for(self.campaign, node_id, self.open[node_id])
        self._running[pool.submit(make, self.campaign, brief, self.open[node_id])] = node_id

    def _collect(self) -> None:
        self.campaign.history.update()
        done, _ = futures.wait(self._running, 0.2, futures.FIRST_COMPLETED)
        for future in sorted(done, key=self._running.__getitem__):
            del self._running[future]
            if (error := future.exception()) is None:
                self.finalize(future.result())
            elif not isinstance(error, StepCancelled):
                self._fail(error)

    def run_by_hand(self, node_id: int, edit: ByHand | None) -> None:
        """Take a candidate through its workflow in this thread."""
        brief = brief_for(self.campaign, node_id, self.open[node_id])
        self.finalize(make(self.campaign, brief, self.open[node_id], edit))

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self.session.draining = True

    def finalize(self, made: Made) -> None:
        ledger, session, node = self.ledger, self.session, made.node
        session.accounts.settle(made.journal)
        record = attrs.evolve(made.record, cumulative_cost=session.accounts.totals()[0])
        ledger.add(node, record)
        ledger.feedback = node.feedback or None
        del self.open[node.node_id]
        self.finalized += 1
        met = (
            made.goal_met
            if self.settings.target is None
            else reaches_target(self.settings, node.score)
        )
        if met and node.eligible:
            self.kernel.ending = "goal_achieved"
        self.kernel.stopped_reason = None
        self.campaign.save()
        if self.kernel.ending:
            session.scope.cancel()
        self.campaign.desk.registry.drop_scope(made.journal.owner)
        is_best = ledger.leader is node
        session.emit(
            NodeFinalized(node=node, is_best=is_best, external_metrics=record.external_metrics)
        )
        with blaming(ledger.team.label("judge")):
            if doubt := ledger.team.judge.warn(ledger.objective, ledger.nodes):
                session.say(doubt, warning=True)
        self._failures_in_a_row = self._failures_in_a_row + 1 if made.agent_failed else 0
        if self._failures_in_a_row >= _BREAKER:
            cause = (
                f"The agent failed {_BREAKER} times in a row, last with: {clip(node.error, 1500)}"
            )
            self._fail(RunStoppedError(cause))

    def _conclude(self) -> bool:
        """Bring the verdict up to date, and say whether that could be done."""
        best = self.ledger.best
        winner = best.node_id if best else None
        if self.kernel.verdict and self.kernel.verdict_node_id == winner:
            return True
        if self.kernel.ending:
            self.campaign.save()
        self.session.renew_scope()
        try:
            self.kernel.verdict, self.kernel.verdict_node_id = self.campaign.lab.conclude(), winner
        except StepCancelled:
            return False
        except KapsoError as error:
            self._fail(error)
            return False
        return True

    def _move_root(self) -> tuple[str | None, str]:
        """Check out the best branch. Returns the branch that the root is on, and why."""
        best, workspace = self.ledger.best, self.campaign.workspace
        if best is None:
            branch, why = BASELINE_BRANCH, "no candidate has a score"
        elif self.ledger.objective.beats(self.kernel.baseline_score, best.score):
            branch, why = BASELINE_BRANCH, "the baseline is better than every candidate"
        else:
            branch, why = best.branch_name, "it is the best candidate"
        if check_out(workspace, branch):
            return branch, f"The campaign folder is on {branch}, because {why}."
        note = f"The campaign folder was not moved to {branch}: that would overwrite a file in it."
        self.session.say(note, warning=True)
        return None if workspace.repo.head_is_detached else workspace.repo.head.shorthand, note

    def close(self) -> Solution:
        kernel = self.kernel
        spent = self.session.spent_budget(self.settings) and not self.session.stopping
        if spent and not any(self._unmeasured(node_id) for node_id in self.open):
            kernel.ending = kernel.ending or "budget_exhausted"
        if kernel.ending and isinstance(self._error, RunStoppedError):
            # Another worker's trouble is no reason to withhold a goal that was reached.
            self.session.say(str(self._error), warning=True)
            self._error, self.session.draining = None, False
        concluded = self._conclude()
        if kernel.ending and concluded:
            self.ledger.status, kernel.stopped_reason = "completed", kernel.ending
        elif self._error:
            kernel.stopped_reason = "error"
        else:
            kernel.stopped_reason = "interrupted" if self.session.stopping else "max_iterations"
        try:
            self.campaign.workspace.configure(())  # which an agent's `git config` can reach
            self.campaign.guard.restore(thorough=True)
            # The root moves first, since a completed campaign is never opened again.
            root = self._move_root()
            self.campaign.history.update(now=True)
            self.campaign.save()
        except KapsoError as error:
            raise self._error or error from None
        if isinstance(self._error, RunStoppedError):
            raise RunStoppedError(
                f"{self._error}\nThen go on with: {resume_hint(self.session.folder)}"
            )
        if self._error:
            raise self._error
        return solution_of(self.campaign, self.finalized, *root)

    def _unmeasured(self, node_id: int) -> bool:
        """Whether an open candidate has an edit that was paid for."""
        return "implement.1" in self.session.accounts.open[str(node_id)].finished

"""The loop: keep candidates in flight, and finalize each as it ends."""

import concurrent.futures as futures
import contextlib
import math
import time
from collections.abc import Sequence

import attrs

from kapso.checkpoint.journal import Owner
from kapso.contracts.errors import RunStoppedError
from kapso.contracts.events import BaselineMeasured, CallEnded, NodeFinalized, NodeRemeasured
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import reaches_target
from kapso.contracts.steps import StepCancelled
from kapso.contracts.strategy import Proposal
from kapso.engine.bench import ByHand
from kapso.engine.candidate import (
    CandidateMaker,
    Finished,
    Opening,
    brief_for,
    open_candidate,
    opening_of,
    propose,
)
from kapso.engine.closing import Closing
from kapso.engine.stopping import Streaks, is_stalled
from kapso.measuring.amending import apply_guards, remeasure
from kapso.run.budget import RECENT
from kapso.run.opened import Run
from kapso.run.solution import Solution
from kapso.state.history_file import HistoryFile
from kapso.state.rejections import Rejections, sources_of

_START_GAP = 0.1
"""More than the engine's seconds for a candidate, since workers in step wait for each other."""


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
            owner.candidate: opening
            for owner, journal in self.budget.journals.items()
            if owner.candidate is not None and (opening := opening_of(journal))
        }
        """The candidates that are proposed and not finalized."""
        self.finalized, self._started_at = 0, -math.inf
        self._running: dict[futures.Future[Finished], int] = {}
        self._streaks = Streaks(self.settings.max_failures)
        self._rejections = Rejections(run.folder)
        self._rejected: set[int] | None = None
        self._closing = Closing(run, self.maker, self._history)
        self.follow_rejections()
        if self.call.purpose != "amend":
            apply_guards(self.maker.assessor)

    def open_candidate(self, can_pay: bool = True, chosen: Proposal | None = None) -> int | None:
        """Open what the strategy proposes, or what the user has `chosen`."""
        node_id = max(self.kernel.next_node_id, max(self.open, default=-1) + 1)
        if not (proposal := chosen or propose(self.run, node_id, self.open, can_pay)):
            return None
        self.open[node_id] = open_candidate(self.run, node_id, proposal, len(self.open))
        return node_id

    def follow_rejections(self) -> None:
        """The user may reject a node at any time."""
        if (rejected := self._rejections.reasons().keys()) != self._rejected:
            self._rejected = set(rejected)
            if self.state.apply_rejections(rejected):
                self.run.save()
                listed = ", ".join(f"node {n}" for n in sorted(rejected)) or "none"
                self.call.say(f"Out of the ranking, with all that is built on them: {listed}.")

    def _affordable(self, in_flight: list[int]) -> bool:
        costs = [
            node.cost or 0.0
            for node in self.state.nodes[-RECENT:]
            if node.node_id >= self.kernel.inherited_below and node.outcome != "agent_failed"
            if node.cost or not node.merged_from  # a free merge says nothing of an edit's price
        ]
        journals = [self.run.journal(Owner("node", node_id)) for node_id in in_flight]
        return self.budget.admits(journals, sum(costs) / len(costs) if costs else None)

    def iterate(self, iterations: int) -> Solution:
        if iterations and self.state.baseline_reaches_target:  # which a new verdict may take back
            self.kernel.ending, self.kernel.verdict = "goal_achieved", None
        waiting = sorted(node_id for node_id, o in self.open.items() if not o.by_hand)
        if self.kernel.ending:
            self._salvage(waiting)
        elif iterations and not self.state.nodes and not self.open:
            with blaming(self.run.plugins.label("search_strategy")):
                if advice := self.run.plugins.strategy.advise(self.settings.workers):
                    self.call.say(advice)
        before = self.finalized
        self._search(waiting, iterations)
        # A goal that the audit takes back leaves the rest of the iterations to be made.
        while self.kernel.ending == "goal_achieved" and not self.call.error:
            if not self._closing.takes_back_goal(self.finalized):
                break
            left = iterations - (self.finalized - before)
            self._search(sorted(n for n, o in self.open.items() if not o.by_hand), left)
        return self.close()

    def _search(self, waiting: list[int], iterations: int) -> None:
        self.budget.keeps_review = self.run.plugins.strategy.proposes_merges  # which go unread
        with futures.ThreadPoolExecutor(self.settings.workers, "kapso-worker") as pool:
            try:
                while True:
                    self.follow_rejections()
                    if not self.call.stopping:
                        self.remeasure([n for n in self.kernel.suspects if n in self.state.by_id])
                    for node_id in self._admit(waiting, iterations):
                        self._keep_apart()
                        iterations -= 1
                        self._start(pool, node_id)
                    if not self._running:
                        break
                    self._collect(pool)
            except BaseException as error:
                # The state may be half updated, so nothing more is saved. Steps that are under
                # way still reach their journals, unless the user wants out.
                self.call.draining = True
                with contextlib.ExitStack() as stack:
                    stack.callback(self.call.scope.cancel)
                    if isinstance(error, Exception):
                        futures.wait(self._running)
                        self._closing.announce_end(self.finalized, error)
                raise

    def _admit(self, waiting: list[int], most: int) -> list[int]:
        """The candidates to start now: first those that an earlier call left, then new ones."""
        running, chosen = list(self._running.values()), list[int]()
        while len(chosen) < min(most, self.settings.workers - len(running)):
            if self.call.stopping or self.kernel.ending or is_stalled(self.run):
                break
            affordable = self._affordable(running + chosen)
            if ready := [n for n in waiting if affordable or self._unmeasured(n)]:
                waiting.remove(ready[0])
                chosen.append(ready[0])
                continue
            may_merge = self.run.plugins.strategy.proposes_merges
            may_merge = may_merge and self.budget.affords(1, len(running + chosen))
            if (
                not (affordable or may_merge)
                or (node_id := self.open_candidate(affordable)) is None
            ):
                break
            chosen.append(node_id)
        self.budget.share_among(len(running) + len(chosen))
        return chosen

    def _salvage(self, waiting: list[int]) -> None:
        """Finalize the candidates that had done all their steps when the campaign ended."""
        self.call.scope.cancel()
        for node_id in filter(self._unmeasured, waiting):
            with contextlib.suppress(StepCancelled):
                self.run_by_hand(node_id, None)

    def _keep_apart(self) -> None:
        """Space the starts, but by so little that quick candidates keep their pace."""
        last = self.kernel.records[-1].seconds if self.kernel.records else math.inf
        gap = min(_START_GAP, last / (2 * self.settings.workers))
        if self._running and not self.call.stopping:
            time.sleep(max(0.0, self._started_at + gap - time.monotonic()))
        self._started_at = time.monotonic()

    def _start(self, pool: futures.Executor, node_id: int) -> None:
        brief = brief_for(self.run, node_id, self.open)
        self._running[pool.submit(self.maker.make, brief, self.open[node_id])] = node_id

    def _collect(self, pool: futures.Executor) -> None:
        self._history.update()
        done, _ = futures.wait(self._running, 0.2, futures.FIRST_COMPLETED)
        # One at a time, so that its worker goes on at once and the workers fall out of step.
        for future in sorted(done, key=self._running.__getitem__)[:1]:
            node_id = self._running.pop(future)
            if (error := future.exception()) is None:
                if self.maker.is_outdated(future.result()):
                    self._start(pool, node_id)  # its finished steps are replayed
                else:
                    self.finalize(future.result())
            elif not isinstance(error, StepCancelled):
                self.call.fail(error)

    def run_by_hand(self, node_id: int, edit: ByHand | None) -> None:
        """Take a candidate through its workflow in this thread."""
        brief = brief_for(self.run, node_id, self.open)
        self.finalize(self.maker.make(brief, self.open[node_id], edit))

    def finalize(self, finished: Finished) -> None:
        state, call, node = self.state, self.call, finished.node
        self.budget.settle(finished.journal)
        record = attrs.evolve(finished.record, cumulative_cost=self.budget.cost)
        node = self._with_rejected_twin(node)
        if finished.parent_probes:
            own = state.record(node.parent_node_id)
            if finished.parent_probes.keys() - own.probes.keys():
                state.replace_record(
                    attrs.evolve(own, probes={**own.probes, **finished.parent_probes})
                )
        sources = (state.by_id.get(other) for other in sources_of(node))  # type: ignore[call-overload]
        if any(source and source.rejected_by_user for source in sources):
            node = attrs.evolve(node, rejected_by_user=True)
        state.add(node, record)
        state.feedback = node.feedback or None
        del self.open[node.node_id]
        self.finalized += 1
        met = (
            finished.goal_met
            if self.settings.target is None
            else reaches_target(self.settings, node.score) and (state.best is node)
        )
        if met and node.eligible:
            self.kernel.ending = "goal_achieved"
        kernel, is_best = self.kernel, state.leader is node
        kernel.stopped_reason = kernel.stop_detail = None
        kernel.stall = 0 if is_best else kernel.stall + 1
        kernel.judge_memory = finished.finding.assessment.memory or kernel.judge_memory
        if outage := finished.journal.note("outage"):
            kernel.suspects = sorted({*kernel.suspects, *outage["suspects"]})
        kernel.suspects = list(filter(self._is_in_doubt, kernel.suspects))
        self.run.reserve_for_verdict()
        self.run.save()
        if self.kernel.ending:
            call.scope.cancel()
        self.run.registry.drop_scope(str(finished.journal.owner))
        call.emit(
            NodeFinalized(node=node, is_best=is_best, external_metrics=record.external_metrics)
        )
        with blaming(self.run.plugins.label("judge")):
            if doubt := self.run.plugins.judge.warn(state.objective, state.nodes):
                call.warn(doubt)
        if error := self._streaks.note(finished):
            self.call.fail(error)

    def _with_rejected_twin(self, node: SearchNode) -> SearchNode:
        """The same files are rejected too, also where their result was not taken over."""
        if node.duplicate_of is not None or not self._rejected:
            return node
        tree, out = self.run.workspace.tree, (n for n in self.state.nodes if n.rejected_by_user)
        own = (n for n in out if n.commit != self.state.diff_base(n))
        twin = next((n for n in own if tree(n.commit).id == tree(node.commit).id), None)
        return attrs.evolve(node, duplicate_of=twin.node_id) if twin else node

    def _is_in_doubt(self, node_id: int) -> bool:
        """Whether a node that an outage may have hit is still open, or has code to measure."""
        if (node := self.state.by_id.get(node_id)) is None:
            return node_id in self.open
        return node.commit != self.state.diff_base(node) and node.outcome != "rejected"

    def remeasure(self, node_ids: Sequence[int]) -> None:
        """Measure nodes again, until that is stopped."""
        for node_id in node_ids:
            try:
                node = remeasure(self.maker.assessor, node_id)
            except StepCancelled:
                return
            except RunStoppedError as error:
                self.call.fail(error)
                return
            outcome = (
                node.outcome if node.score is None else f"{self.settings.metric} {node.score:.10g}"
            )
            self.call.say(f"Node {node_id} was measured again: {outcome}.")
            self.call.emit(NodeRemeasured(node=node, is_best=self.state.leader is node))
            self.kernel.stall *= self.state.leader is not node
            if node is self.state.best and reaches_target(self.settings, node.score):
                self.kernel.ending = self.kernel.ending or "goal_achieved"

    def close(self) -> Solution:
        try:
            self.follow_rejections()
            solution = self._closing.finish(self.finalized, any(map(self._unmeasured, self.open)))
        except Exception as error:
            self._closing.announce_end(self.finalized, error)
            raise
        self.call.emit(CallEnded(status=solution.metadata))
        return solution

    def _unmeasured(self, node_id: int) -> bool:
        """Whether an open candidate has an edit that was paid for."""
        return self.run.journal(Owner("node", node_id)).has_finished("implement")

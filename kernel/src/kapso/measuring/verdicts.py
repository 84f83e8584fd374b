"""The audit: the commit that would be handed over passes everything afresh, or the next does."""

import math
from collections.abc import Callable
from typing import Any

import attrs

from kapso.checkpoint.journal import Owner
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.judge import Assessment, Final, Standing, Verdict
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import derive_seed
from kapso.contracts.text import clip
from kapso.measuring import amending
from kapso.measuring.assessing import AFRESH, Assessor, Trying
from kapso.measuring.measurer import Order
from kapso.measuring.probing import failure_in
from kapso.measuring.results import Finding, assessment_of
from kapso.measuring.subjects import CommitSubject
from kapso.run.replay import Steps
from kapso.state.schema import Record
from kapso.state.status import evidence_from, evidence_of

_CONTENDERS = 24


class Auditor:
    def __init__(self, assessor: Assessor) -> None:
        self._assessor, self._run, self._state = assessor, assessor.run, assessor.run.state
        self._renewed: frozenset[int | None] = frozenset()

    def final(self, steps: Steps, winner: Standing | None, budgeted: bool) -> Final:
        """Measurements that are `budgeted` stay within what the budgets have left."""
        run, kernel, taken = self._run, self._state.kernel, list[float]()
        allowed = run.budget.left_for_verdict() if budgeted else math.inf
        allowed += steps.unread_measurements()

        def measure(side: Standing, seed: int) -> EvaluationResult:
            job = run.jobs.job(side.commit, side.node_id, seed, **AFRESH)
            key = steps.next_key("confirm", side.commit[:12])
            result = self._assessor.measurer.measure(Order(steps, key, job))
            taken.append(steps.journal.latest(key).seconds)
            return result

        records = [kernel.baseline, *kernel.records]
        verdicts = {**kernel.other_verdicts, str(kernel.verdict_node_id): kernel.verdict}
        verdicts.pop(str(winner.node_id if winner else None), None)
        return Final(
            seed=derive_seed(run.settings.seed, str(steps.journal.owner)),
            objective=self._state.objective,
            baseline=self._state.standing(None),
            winner=winner,
            measure=measure,
            affords=lambda count: len(taken) + count <= allowed,
            seconds=lambda: sum(taken),
            discard=lambda: steps.journal.append("reset", durable=True),
            search_measurements=sum(record.measurements for record in records),
            search_seconds=sum(record.measuring_seconds for record in records),
            doubted=sum(
                bool(v and v.interval and v.verdict != "improved") for v in verdicts.values()
            ),
            memory=kernel.judge_memory,
            renewed=self._renewed,
            rows=tuple(
                n for n, c in run.outputs.cases(kernel.baseline.cases).items() if "unit" in c
            ),
        )

    def conclude(self, final: Final) -> Verdict | Assessment:
        with blaming(self._run.plugins.label("judge")):
            found = self._run.plugins.judge.conclude(final)
            kind = Assessment if isinstance(found, Assessment) else Verdict
            return structure(unstructure(found), kind)  # type: ignore[return-value]

    def audit(
        self, steps: Steps, final: Final, record: Record, node: SearchNode | None, settled: bool
    ) -> tuple[Verdict | Assessment, Record]:
        """What fails the commit, or else the judge's verdict; and the record with the probes'.

        A `settled` verdict is `final.earlier`, and only the probes are asked again.
        """
        assert final.winner
        probes, winner = self._assessor.probes, final.winner
        subject = self._assessor.subject(steps, winner.commit, winner.node_id, AFRESH)
        record = probes.take("audit", subject, record, "repair", node=node)
        found = failure_in(record) or (final.earlier if settled else None)
        found = found or self.conclude(attrs.evolve(final, trial=Trying(subject).trial))
        if isinstance(found, Assessment) or set(found.stale) - self._renewed:
            return found, record
        record = self._with_artifacts(subject, record)
        for seen_by in ("user", "editor"):
            record = probes.take("audit", subject, record, seen_by, node=node)
        return attrs.evolve(found, audited=True, stale=()), record

    def _with_artifacts(self, subject: CommitSubject, record: Record) -> Record:
        """Only the best few nodes keep their files, and a commit that is no node has none."""
        run, steps = self._run, subject.steps
        stored = attrs.evolve(subject, artifacts=record.artifacts).kept_files()
        if not run.settings.artifact or (record.samples and len(stored) == len(record.artifacts)):
            return record
        run.call.say(f"The artifacts of node {subject.node_id} are gone, so it is measured again.")
        seed = derive_seed(run.settings.seed, subject.node_id)
        job = run.jobs.job(
            subject.commit, subject.node_id, seed, artifacts=run.settings.artifact, **AFRESH
        )
        # A new key each time, since the files of an earlier try may be gone too.
        order = Order(steps, f"artifacts.{len(steps.journal.steps)}", job, keeps_outputs=True)
        if (result := self._assessor.measurer.measure(order, judged=False)).error:
            run.call.warn(f"Node {subject.node_id} failed this time: {clip(result.error, 300)}")
        if result.error or result.artifacts == record.artifacts:
            return record
        public = {name: p for name, p in record.probes.items() if name not in record.private}
        return attrs.evolve(record, artifacts=result.artifacts, probes=public, private=())

    def _run_off(self) -> None:
        run, state = self._run, self._state
        own = (node for node in state.objective.ranked(state.nodes) if node.duplicate_of is None)
        standings = filter(None, map(state.standing, [*own][:_CONTENDERS]))
        searched = sum(r.measurements for r in [state.kernel.baseline, *state.kernel.records])
        if (fresh := searched - state.kernel.run_off_at) <= 0:
            return
        final = self.final(run.steps(Owner("runoff", detail=f"at{searched}")), None, budgeted=True)
        final = attrs.evolve(final, contenders=tuple(standings), search_measurements=fresh)
        with blaming(run.plugins.label("judge")):
            merits = run.plugins.judge.choose(final)
        state.kernel.run_off_at = searched  # which is saved together with the merits
        findings = {}
        for node_id, merit in merits.items():
            found = assessment_of(state.node(node_id), record := state.record(node_id))
            findings[node_id] = Finding(attrs.evolve(found, adjusted_score=float(merit)), record)
        if findings:
            amending.amend(run, findings)

    def settle(self, run_off: bool, fails_review: Callable[[], bool]) -> None:
        """Bring the winner and its verdict up to date."""
        if run_off and self._state.best:
            self._run_off()
        while fails_review() or not self.judge(self._state.best):
            pass

    def confirm(self, node_id: int | None, against: int | None) -> dict[str, Any]:
        """Add to the evidence on a node, by default the winner, past the budgets."""
        run, state, kernel = self._run, self._state, self._state.kernel
        if not (node := state.best if node_id is None else state.node(node_id)):
            raise ConfigurationError("No candidate has a score, so there is no gain to confirm.")
        other = None if against is None else state.node(against)
        for each in (each for each in (node, other) if each and not each.eligible):
            raise ConfigurationError(
                f"Node {each.node_id} has no valid score. `kapso remeasure` measures a node again."
            )
        if other is None:
            while node.eligible and not self.judge(node, more=True, budgeted=False):
                node = state.node(node.node_id)
            run.save()
            return {"node_id": node.node_id, **evidence_of(kernel, run.settings, node)}
        if other is node:
            raise ConfigurationError(f"Node {against} cannot be measured against itself.")
        steps = run.steps(Owner("verdict", node.node_id, f"against{against}"))
        note = steps.journal.note("verdict")
        final = attrs.evolve(
            self.final(steps, state.standing(node), budgeted=False),
            baseline=state.standing(other),
            earlier=structure(note["verdict"], Verdict) if note else None,
            more=True,
            renewed=frozenset([node.node_id, against]),
        )
        if isinstance(found := self.conclude(final), Assessment):
            found = Verdict(verdict="no_improvement", note=found.error)
        steps.journal.append("verdict", durable=True, verdict=unstructure(found))
        fields = evidence_from(found, attrs.evolve(kernel, baseline_score=other.score), Record())
        return {"node_id": node.node_id, "against": against, **fields}

    def judge(self, node: SearchNode | None, more: bool = False, budgeted: bool = True) -> bool:
        """Take the verdict on a node. False if that has changed any node's result instead."""
        run, state, kernel = self._run, self._state, self._state.kernel
        record, earlier = state.record(node.node_id) if node else Record(), kernel.verdict_on(node)
        # Measurements from before a correction count for nothing, nor do those that had `keep`.
        again = f"r{kernel.baseline.remeasured}x{record.remeasured}"
        detail = again if again != "r0x0" or run.settings.keep else ""
        earlier = None if detail and earlier and not earlier.audited else earlier
        steps = run.steps(Owner("verdict", record.node_id, detail if node else "none"))
        final = self.final(steps, state.standing(node) if node else None, budgeted)
        final = attrs.evolve(final, earlier=earlier, more=more)
        if not node or not (node is state.winner or not budgeted):
            found = earlier or self.conclude(final)
        else:
            sure = earlier and (earlier.verdict != "unconfirmed" or state.status == "completed")
            settled = bool(sure and earlier and earlier.audited and not more)
            found, record = self.audit(steps, final, record, node, settled)
            state.replace_record(record)
        if isinstance(found, Assessment):
            assert node
            twin = node.duplicate_of if isinstance(node.duplicate_of, int) else node.node_id
            amending.disqualify(run, {twin: found})
        elif stale := [each for each in found.stale if each not in self._renewed]:
            self._renewed |= {*stale}
            if None in stale:
                amending.remeasure_baseline(self._assessor)
            for node_id in sorted(state.by_id.keys() & {*kernel.suspects, *stale}):
                was = state.node(node_id).score
                now = amending.remeasure(self._assessor, node_id, AFRESH).score
                if was is not None and now is not None and was != now:
                    run.call.warn(
                        f"Node {node_id} read {was:.10g} at first, and {now:.10g} afresh."
                    )
        else:
            kernel.note_verdict(node, found, state.best)
            return True
        return False

"""Runs the probes on their occasions, and holds each to what it has declared."""

import functools
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER
from kapso.checkpoint.journal import Owner
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import PluginError
from kapso.contracts.judge import Assessment
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.probe import Occasion, ProbeRequest, ProbeResult
from kapso.measuring.measurer import Measurer
from kapso.measuring.subjects import BASELINE, CommitSubject
from kapso.secrets import redact_json
from kapso.state.schema import Record


def failure_in(record: Record) -> Assessment | None:
    """How a probe has failed the candidate, if one has."""
    found = (
        Assessment(outcome=p.outcome, error=p.text) for p in record.probes.values() if p.outcome
    )
    return next(found, None)


class Probes:
    """Any thread may use it."""

    def __init__(self, measurer: Measurer) -> None:
        self._measurer, self._run, self._state = measurer, measurer.run, measurer.run.state
        self.wanted = measurer.run.jobs.probes

    def take(
        self,
        occasion: Occasion,
        subject: CommitSubject,
        record: Record,
        only: str = "",
        **told: Any,
    ) -> Record:
        """The record with the results of this occasion's probes, or of those that `only` sees."""
        run, state = self._run, self._state
        for name, probe in self.wanted.items():
            if occasion not in probe.occasions or only not in ("", probe.seen_by, name):
                continue
            request = ProbeRequest(
                occasion=occasion,
                settings=run.settings,
                objective=state.objective,
                subject=attrs.evolve(subject, artifacts=record.artifacts),
                baseline=subject.baseline(),
                results=functools.partial(self._stored, name),
                cases=run.outputs.cases,
                say=functools.partial(run.call.say, topic=name),
                store=run.folder / STATE_FOLDER / "probes" / name,
                earlier=record.probes.get(name),
                subject_of=functools.partial(self._subject_of, subject),
                affords=functools.partial(run.budget.has_room_for, name),
                noisy=len(set(state.kernel.baseline.samples)) > 1,
                nodes=state.by_id,
                cases_id=record.cases,
                functions={k: f for k, f in run.call.functions.items() if k in probe.functions},
                withheld=run.jobs.withheld if run.jobs.substitute else None,
                **told,
            )
            with blaming(label := f"probe {name!r}"):
                if (given := probe.run(request)) is None:
                    continue
                result = structure(redact_json(unstructure(given), names=False), ProbeResult)
            may_fail = probe.seen_by == "repair" and occasion in ("candidate", "audit", "asked")
            if result.outcome and not may_fail:
                raise PluginError(f"The {label} cannot fail a candidate on {occasion!r}.")
            private = {*record.private, *[name] * (probe.seen_by == "user")}
            probes = {**record.probes, name: result}
            record = attrs.evolve(record, probes=probes, private=tuple(sorted(private)))
            if result.outcome:
                break
        return record

    def _subject_of(self, beside: CommitSubject, node: SearchNode) -> CommitSubject:
        own = self._state.record(node.node_id).artifacts
        return attrs.evolve(beside, commit=node.commit, node_id=node.node_id, artifacts=own)

    def _stored(self, name: str, node_id: int | None) -> ProbeResult | None:
        return self._state.record(node_id).probes.get(name)

    def for_editor(self, parent: SearchNode | None) -> dict[str, ProbeResult]:
        """What the editor of a child sees of a node, or with None of the baseline."""
        run, node_id = self._run, parent.node_id if parent else None
        names = [name for name, probe in self.wanted.items() if probe.seen_by == "editor"]
        record = self._state.record(node_id)
        if any(name not in record.probes for name in names):
            owner = Owner("parent", node_id, f"r{record.remeasured}") if parent else BASELINE
            with self._measurer.one_at_a_time(owner):
                steps = run.steps(owner, node_id)
                subject = CommitSubject(self._measurer, steps, run.base_commit(parent), node_id)
                record = self.take("parent", subject, record, "editor", node=parent)
        return {name: record.probes[name] for name in names if name in record.probes}

"""What the evaluator said of a finalized node or the baseline, for the next editor."""

import functools
from collections.abc import Mapping
from pathlib import Path

from kapso.checkpoint.journal import Journal, Owner
from kapso.contracts.nodes import SearchNode
from kapso.contracts.probe import ProbeResult
from kapso.contracts.workflow import Evidence
from kapso.run.opened import Run

_EVALUATIONS = ("check", "stage", "measure", "compare")


@functools.lru_cache(8)
def _finalized(folder: Path, node_id: int, call_began: float) -> Journal:
    """The journal of a finalized node, which no longer changes and which each child asks for."""
    return Journal(folder, Owner("node", node_id))


def _words(run: Run, node: SearchNode | None) -> tuple[str, ...]:
    """The feedback and the output of the last evaluation of a node's commit."""
    if node and node.duplicate_of is not None:
        return _words(run, run.state.by_id.get(node.duplicate_of))  # type: ignore[arg-type]
    if node is None:
        return run.state.kernel.baseline_words
    again = (("setup", None), ("remeasure", node.node_id))  # which replace the node's own
    journals = [_finalized(run.folder, node.node_id, run.call.began)]
    journals += [j for owner, j in list(run.budget.journals.items()) if owner[:2] in again]
    own = [
        step
        for journal in journals
        for step in list(journal.finished.values())
        if step.step in _EVALUATIONS and step.key.split(".")[1].startswith(node.commit[:12])
    ]
    last = max(own, key=lambda step: step.started_at, default=None)
    return (last.result["feedback"], last.result["output"]) if last else ()


def evidence_of(run: Run, node: SearchNode | None, probes: Mapping[str, ProbeResult]) -> Evidence:
    record = run.state.record(node.node_id if node else None)
    if name := run.jobs.substitute:
        shown = (probes := dict(probes)).pop(name, ProbeResult())
        feedback, output, cases = shown.text, "", shown.cases_id
    else:
        feedback, output, cases = *(_words(run, node) or ("", "")), record.cases
    return Evidence(
        metrics=run.jobs.for_agents(node.metrics if node else run.state.kernel.baseline_metrics),
        samples=record.samples,
        seconds=record.measuring_seconds / record.measurements if record.measurements else None,
        feedback=feedback,
        output=output,
        cases=run.outputs.cases(cases),
        probes=probes,
        probe_cases={name: run.outputs.cases(each.cases_id) for name, each in probes.items()},
    )

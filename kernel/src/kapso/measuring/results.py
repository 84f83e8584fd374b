"""The one way in which a result gets into a node."""

import attrs

from kapso.contracts.judge import Assessment, Standing
from kapso.contracts.nodes import SearchNode
from kapso.contracts.text import clip
from kapso.secrets import redact
from kapso.state.schema import Record

TEXT_LIMIT = 4000


@attrs.frozen
class Finding:
    """The judge's assessment, and what the kernel keeps beside it."""

    assessment: Assessment
    kept: Record = attrs.field(factory=Record)
    """Has the fields in `MEASURED`."""
    rival: Standing | None = None
    """The leader that the commit was measured against."""


def with_result(node: SearchNode, record: Record, finding: Finding) -> tuple[SearchNode, Record]:
    """A reviewer's objection to a node, and which node is its twin, outlast every measurement."""
    found = finding.assessment
    invalid = record.invalid or not (node.evaluation_valid or node.outcome == "rejected")
    fresh = attrs.evolve(
        node,
        outcome=found.outcome,
        score=found.score,
        adjusted_score=found.adjusted_score,
        metrics=found.metrics,
        error=clip(redact(found.error), TEXT_LIMIT),
        had_error=found.outcome not in ("scored", "no_change", "unmeasured"),
        evaluation_valid=not invalid and found.outcome != "rejected",
        duplicate_of=node.duplicate_of if found.duplicate_of is None else found.duplicate_of,
    )
    return fresh, attrs.evolve(record.measured_as(finding.kept), invalid=invalid)


def assessment_of(node: SearchNode, record: Record) -> Assessment:
    """The result that a node holds."""
    return Assessment(
        outcome=node.outcome,
        score=node.score,
        adjusted_score=node.adjusted_score,
        samples=record.samples,
        metrics=dict(node.metrics),
        error=node.error,
        feedback=node.feedback if node.score is None else "",
    )

"""The constraints on other metrics."""

from collections.abc import Mapping

import attrs

import kapso
from kapso.judging import Constraint
from kapso_judge_standard.rows import EACH


def _on_metrics(settings: kapso.Settings, seen: Mapping[str, float]) -> list[Constraint]:
    rules = map(Constraint.parse, settings.constraint)
    return [rule for rule in rules if rule.metric != EACH or EACH in seen]


def breaches(
    settings: kapso.Settings, metrics: Mapping[str, float], baseline: Mapping[str, float]
) -> str:
    """A sentence for each constraint that these metrics break."""
    rules = _on_metrics(settings, baseline)
    return " ".join(filter(None, (rule.breach(metrics, baseline) for rule in rules)))


def within_limits(
    found: kapso.Assessment, trial: kapso.Trial, settings: kapso.Settings
) -> kapso.Assessment:
    """The baseline keeps its score although it breaks a constraint."""
    if trial.node_id is None:
        _check_names(settings, {} if found.score is None else found.metrics)
    if found.score is None:
        return found
    baseline = trial.baseline.metrics if trial.baseline else found.metrics
    if not (error := breaches(settings, found.metrics, baseline)) or trial.node_id is None:
        return attrs.evolve(found, error=error)
    return attrs.evolve(
        found, outcome="infeasible", score=None, adjusted_score=None, error=error, memory=None
    )


def _check_names(settings: kapso.Settings, seen: Mapping[str, float]) -> None:
    for rule in _on_metrics(settings, seen):
        if rule.metric not in seen and (seen or rule.relative):
            raise kapso.ConfigurationError(
                f"'constraint' names the metric {rule.metric!r}, which the baseline did not give. "
                f"Metrics seen: {', '.join(seen) or 'none'}."
            )

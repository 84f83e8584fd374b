"""Which nodes are worth measuring again when a fork changes the measurement."""

import kapso
from kapso.judging import Constraint, Inheritance

REMEASURED = 5


def _best_within_limits(
    old: Inheritance, settings: kapso.Settings, objective: kapso.Objective
) -> list[kapso.SearchNode]:
    """The best few whose old metrics keep the new constraints, as far as those metrics tell."""
    before = old.baseline_metrics
    objective = objective if settings.metric in before else old.objective
    rules = [rule for rule in map(Constraint.parse, settings.constraint) if rule.metric in before]
    fitting = [
        node
        for node in old.nodes
        if (node.eligible or node.outcome == "infeasible")
        and objective.metric in node.metrics
        and not any(rule.breach(node.metrics, before) for rule in rules)
    ]
    fitting.sort(key=lambda node: -objective.utility(node.metrics[objective.metric]))
    return fitting[:REMEASURED]


def chosen(
    old: Inheritance, settings: kapso.Settings, objective: kapso.Objective
) -> list[kapso.SearchNode]:
    """The best few, and a few that the change may have given a chance."""
    ranking = objective if old.settings.metric == settings.metric else old.objective
    best = ranking.ranked(old.nodes)[:REMEASURED]

    def latest(wanted: bool, *outcomes: str) -> list[kapso.SearchNode]:
        return [node for node in reversed(old.nodes) if wanted and node.outcome in outcomes]

    def changed(*keys: str) -> bool:
        return any(getattr(old.settings, k, None) != getattr(settings, k, None) for k in keys)

    failed = ("check_failed", "eval_failed", "timeout", "unmeasured", "infeasible")
    others = [
        *(_best_within_limits(old, settings, objective) if changed("constraint") else ()),
        *latest(old.moved, *failed),
        *latest(changed("constraint"), "infeasible"),
        *latest(changed("editable"), "rejected"),
        *latest(changed("check"), "check_failed"),
        *latest(changed("eval_timeout"), "timeout"),
        *latest(changed("compare", "compare_tolerance", "evaluator"), "output_changed"),
        *latest(old.moved or changed("stages"), "pruned"),
    ]
    return [*{node.node_id: node for node in [*best, *others]}.values()][: len(best) + REMEASURED]

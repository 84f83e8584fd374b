"""Tells when a node is the result although it does not beat the baseline."""

import kapso

ONLY_FEASIBLE = "The baseline breaks a constraint, and node {} is the best that keeps them all."


def baseline_is_infeasible(view: "kapso.CampaignView") -> bool:
    from kapso.judging import Constraint

    seen, rules = view.baseline_metrics, map(Constraint.parse, view.settings.constraint)
    return bool(seen) and any(rule.breach(seen, seen) for rule in rules)

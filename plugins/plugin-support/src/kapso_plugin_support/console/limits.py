"""Tells when a node is the result although it does not beat the baseline."""

import kapso

ONLY_FEASIBLE = "The baseline breaks a constraint, and node {} is the best that keeps them all."


def baseline_is_infeasible(view: "kapso.CampaignView") -> bool:
    return bool(view.baseline_breach)

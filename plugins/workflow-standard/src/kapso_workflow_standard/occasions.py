"""When a candidate is worth a call for ideas, or a review."""

from kapso import Bench, Brief

STALL = 8
"""The candidates without a new best after which ideation runs, and runs again."""
PLANNED_IDEAS = 8


def plans(brief: Brief) -> bool:
    """Whether the strategy wants ideas for the other workers from this candidate."""
    return brief.settings.workers > 1 and bool(brief.proposal.data.get("plan"))


def ideas_wanted(brief: Brief, usual: int) -> int:
    stated = "workflow.params.ideas" in brief.explicit
    return PLANNED_IDEAS if usual and plans(brief) and not stated else usual


def is_stalled(brief: Brief) -> bool:
    """True for one node id in `STALL`, so that several workers do not all ask for ideas."""
    leader = brief.best if brief.objective.leads(brief.best) else None
    first = leader.node_id + 1 if leader else 0
    results = sum(node.node_id >= first for node in brief.history[-STALL:])
    if plans(brief):
        return results == STALL
    return results >= STALL // 2 and ((brief.node_id or 0) - first) % STALL == 0


def wants_ideas(bench: Bench, mode: str) -> bool:
    brief = bench.brief
    if mode == "always" or bench.has_finished("ideate"):
        return True
    is_first = not brief.history and all(other > (brief.node_id or 0) for other in brief.in_flight)
    is_planned = any(other.data.get("plan") for other in brief.in_flight.values())
    is_due = plans(brief) or (not is_planned and (is_first or is_stalled(brief)))
    return is_due and not bench.has_finished("implement")


def wants_review(bench: Bench, mode: bool | str, merit: float | None) -> bool:
    brief, objective = bench.brief, bench.brief.objective
    if mode != "best":
        return bool(mode)
    if bench.has_finished("review"):
        return True
    rivals = objective.baseline_score, brief.best.merit if brief.best else None
    return all(objective.beats(merit, rival) for rival in rivals)

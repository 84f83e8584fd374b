"""When a candidate is worth a call for ideas, or a review."""

from typing import Any

from kapso import Bench, Brief, Role

STALL = 8
"""The candidates without a new best after which ideation runs, and runs again."""
PLANNED_IDEAS = 8


def _is_asked_for(brief: Brief, role: Role) -> bool:
    """Whether the user gave the role an agent, or put it on an agent's list of roles."""
    agent = brief.settings.coding_agent
    listed: Any = agent.params.get("roles") if agent else None
    return role in brief.settings.role_agents or role in (listed or ())


def _is_set(brief: Brief, parameter: str) -> bool:
    return f"workflow.params.{parameter}" in brief.explicit


def plans(brief: Brief) -> bool:
    """Whether the strategy wants ideas for the other workers from this candidate."""
    return brief.settings.workers > 1 and bool(brief.proposal.data.get("plan"))


def ideas_wanted(brief: Brief, usual: int) -> int:
    return PLANNED_IDEAS if usual and plans(brief) and not _is_set(brief, "ideas") else usual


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
    if not _is_set(brief, "ideate") and (_is_set(brief, "ideas") or _is_asked_for(brief, "ideate")):
        mode = "always"
    if mode == "always" or bench.has_finished("ideate"):
        return True
    is_first = not brief.history and all(other > (brief.node_id or 0) for other in brief.in_flight)
    is_planned = any(other.data.get("plan") for other in brief.in_flight.values())
    is_due = plans(brief) or (not is_planned and (is_first or is_stalled(brief)))
    return is_due and not bench.has_finished("implement")


def wants_review(bench: Bench, mode: bool | str, score: float) -> bool:
    brief, objective = bench.brief, bench.brief.objective
    if mode != "best":
        return bool(mode)
    if bench.has_finished("review") or (
        _is_asked_for(brief, "review") and not _is_set(brief, "review")
    ):
        return True
    rivals = objective.baseline_score, brief.best.score if brief.best else None
    return all(objective.beats(score, rival) for rival in rivals)

"""Puts into words how two measurements' cases differ."""

from collections.abc import Mapping

import kapso
from kapso_plugin_support.console.terminal import digits_for, number, one_line

Scores = Mapping[str, float]


def short_name(name: str, limit: int) -> str:
    """Without its middle, since the names of cases often begin alike."""
    line = one_line(name, 1000)
    return (
        line if len(line) <= limit else f"{line[: limit // 3]}...{line[3 + limit // 3 - limit :]}"
    )


def case_scores(view: "kapso.CampaignView", node_id: int | None) -> Scores:
    return {name: case["score"] for name, case in view.cases(node_id).items()}


def changed_cases(
    objective: "kapso.Objective", old: Scores, new: Scores, form: str
) -> tuple[list[str], list[str]]:
    """Those that got better and those that got worse, a line each, the largest change first.

    `form` has a place for the name, and one for the change.
    """
    moves = {name: objective.utility(new[name] - old[name]) for name in new if name in old}

    def line(name: str) -> str:
        scores = old[name], new[name]
        change = " -> ".join(number(score, digits_for(scores)) for score in scores)
        return form.format(short_name(name, 50), change)

    names = sorted(moves, key=lambda name: -abs(moves[name]))
    return [line(n) for n in names if moves[n] > 0], [line(n) for n in names if moves[n] < 0]

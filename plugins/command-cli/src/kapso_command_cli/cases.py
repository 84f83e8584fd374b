"""Puts into words how two measurements' cases differ."""

from collections.abc import Mapping
from typing import Any

import kapso
from kapso_command_cli.terminal import digits_for, number, one_line

Cases = Mapping[str, Mapping[str, Any]]
_NAMED = 10


def changed_cases(objective: "kapso.Objective", old: Cases, new: Cases) -> tuple[str, str]:
    """Those that got better and those that got worse, a line each, the largest change first."""
    moves = {
        name: objective.utility(case["score"] - old[name]["score"])
        for name, case in new.items()
        if name in old
    }

    def listed(sign: int) -> str:
        names = sorted((n for n in moves if sign * moves[n] > 0), key=lambda n: -abs(moves[n]))
        lines = []
        for name in names[:_NAMED]:
            scores = old[name]["score"], new[name]["score"]
            change = " -> ".join(number(score, digits_for(scores)) for score in scores)
            lines.append(f"{one_line(name, 50)}: {change}")
        return "\n".join(lines + [f"and {len(names) - _NAMED} more"] * (len(names) > _NAMED))

    return listed(1), listed(-1)

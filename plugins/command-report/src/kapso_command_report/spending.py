"""Adds up dollars and seconds by role, by model and by outcome."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

import kapso
from kapso_command_report.steps import ROLES, model_of, seconds_of

_ELSEWHERE = "before a fork or migration"


class Charge(NamedTuple):
    role: str
    model: str
    outcome: str
    cost: float
    seconds: float
    unpriced: bool


@attrs.define
class Total:
    cost: float = 0.0
    seconds: float = 0.0
    unpriced: int = 0


def charges(
    settings: kapso.Settings, steps: Sequence[kapso.StepRecord], outcome: str
) -> list[Charge]:
    """One for each step. A try or a subagent runs within an agent's call, and counts only once."""
    found = []
    for at, step in enumerate(steps):
        seconds = seconds_of(step)
        end = step.started_at + seconds
        if step.step in ROLES and step.step != "subagent":
            inner = (s for s in steps[at + 1 :] if s.started_at + seconds_of(s) / 2 < end)
            seconds = max(0.0, seconds - sum(map(seconds_of, inner)))
        role = step.step if step.step in (*ROLES, "holdout", "confirm") else "evaluate"
        model = model_of(settings, step) or "no model"
        found.append(Charge(role, model, outcome, step.cost or 0.0, seconds, step.unpriced))
    return found


def inherited(cost: float, seconds: float, outcome: str = _ELSEWHERE) -> Charge:
    """For what no journal of this campaign accounts for."""
    return Charge(_ELSEWHERE, _ELSEWHERE, outcome, cost, seconds, False)


def totals(paid: Iterable[Charge], whole_cost: float) -> dict[str, list[tuple[str, Total]]]:
    """The rows of the three tables, the dearest first. Each adds up to `whole_cost`."""
    paid = list(paid)
    if (rest := whole_cost - sum(charge.cost for charge in paid)) > 1e-6:
        paid.append(inherited(rest, 0.0))
    tables = {}
    for column, title in enumerate(Charge._fields[:3]):
        rows: dict[str, Total] = defaultdict(Total)
        for charge in paid:
            total = rows[str(charge[column])]
            total.cost = round(total.cost + charge.cost, 10)  # as the campaign's own sum is
            total.seconds += charge.seconds
            total.unpriced += charge.unpriced
        tables[title] = sorted(rows.items(), key=lambda row: (-row[1].cost, -row[1].seconds))
    return tables

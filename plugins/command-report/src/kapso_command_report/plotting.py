"""Lays a chart out in a square of 1000 units, which the page stretches to any width."""

import math
from collections.abc import Sequence

import attrs

import kapso

SIDE = 1000
_FAR = 5
"""A poor score is pinned to the edge if it lies this many spans beyond the usual ones."""


@attrs.frozen
class Point:
    node_id: int
    x: float
    score: float | None
    """None for a node that has no valid score."""
    holdout: float | None = None
    failed: bool = False


@attrs.frozen
class Axis:
    low: float
    high: float

    def place(self, value: float) -> float:
        share = (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)
        return round(SIDE * min(max(share, 0.0), 1.0), 1)

    def ticks(self, whole: bool = False) -> list[tuple[float, str]]:
        """Round values, each with its place and a label that tells it from its neighbours."""
        rough = max(self.high / 6 - self.low / 6, 1.0 if whole else 0.0)
        power = math.floor(math.log10(rough))
        step = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= rough)
        values = [
            n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]
        size, last = max(abs(self.low), abs(self.high)), math.floor(math.log10(step))
        style = f",.{max(0, -last)}f"
        if not 1e-4 <= size < 1e7:
            style = f".{max(1, math.floor(math.log10(size)) - last + 1)}g"
        return [(self.place(value), format(value, style)) for value in values]


def _padded(low: float, high: float) -> Axis:
    margin = high / 16 - low / 16 or abs(high) / 16 or 1.0
    margin = max(margin, abs(high) * 1e-12, 1e-300)
    return Axis(max(low - margin, -1.79e308), min(high + margin, 1.79e308))


def _score_axis(values: list[float], objective: kapso.Objective) -> Axis:
    """An axis on which a few very poor scores do not flatten all the others."""
    ranked = sorted(map(objective.utility, values), reverse=True) or [0.0]
    usual = ranked[len(ranked) * 3 // 4]
    if objective.baseline_score is not None:
        usual = min(usual, objective.utility(objective.baseline_score))
    limit = usual - _FAR * (ranked[0] - usual) if ranked[0] > usual else -math.inf
    worst = min(value for value in ranked if value >= limit)
    return _padded(*sorted(map(objective.utility, (worst, ranked[0]))))


@attrs.frozen(kw_only=True)
class Chart:
    """The paths are SVG path data, one for each kind of mark, however many nodes there are."""

    title: str
    x_label: str
    note: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    baseline: float | None
    holdout_baseline: float | None
    scores: str
    holdouts: str
    failures: str
    best_so_far: str
    best: str
    targets: list[tuple[int, float, float | None]]
    """Where a click finds each node. A failure has no height."""


def plot(
    title: str,
    x_label: str,
    points: Sequence[Point],
    objective: kapso.Objective,
    *,
    best_id: int | None,
    holdout_baseline: float | None = None,
    note: str = "",
) -> Chart:
    """`points` are in the order of finishing."""
    baseline = objective.baseline_score
    given = [baseline, holdout_baseline, *(v for p in points for v in (p.score, p.holdout))]
    values = [value for value in given if value is not None]
    across = Axis(0.0, max(max((p.x for p in points), default=0.0) * 1.02, 1e-9))
    up = _score_axis(values, objective)
    if beyond := sum(not up.low <= value <= up.high for value in values):
        note += f" Values off the scale are drawn at its edge ({beyond:,})."

    def height(value: float) -> float:
        return round(SIDE - up.place(value), 1)

    def dots(pairs: Sequence[tuple[float, float | None]]) -> str:
        return "".join(f"M{across.place(x)} {height(y)}h.01" for x, y in pairs if y is not None)

    record, line = baseline, "" if baseline is None else f"M0 {height(baseline)}"
    for point in points:
        if point.score is not None and objective.beats(point.score, record):
            record, x, y = point.score, across.place(point.x), height(point.score)
            line += f"H{x}V{y}" if line else f"M{x} {y}"
    return Chart(
        title=title,
        x_label=x_label,
        note=note.strip(),
        x_ticks=across.ticks(whole=all(isinstance(point.x, int) for point in points)),
        y_ticks=[(SIDE - place, label) for place, label in up.ticks()] if values else [],
        baseline=None if baseline is None else height(baseline),
        holdout_baseline=None if holdout_baseline is None else height(holdout_baseline),
        scores=dots([(p.x, p.score) for p in points]),
        holdouts=dots([(p.x, p.holdout) for p in points]),
        failures="".join(f"M{across.place(p.x)} 1025v35" for p in points if p.failed),
        best_so_far=line and f"{line}H{SIDE}",
        best=dots([(p.x, p.score) for p in points if p.node_id == best_id]),
        targets=[
            (p.node_id, across.place(p.x), None if p.score is None else height(p.score))
            for p in points
            if p.score is not None or p.failed
        ],
    )

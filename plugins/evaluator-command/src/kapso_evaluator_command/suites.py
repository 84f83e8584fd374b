"""Makes a score, cases and metrics of the rows of a benchmark suite."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence

import attrs

import kapso
from kapso_evaluator_command.tools.row import Figure, Row
from kapso_evaluator_command.units import RATE, TIME, convert_figure, kind_of

_Rows = Mapping[str, Row]

_POSITION = re.compile(r"(?:results|benchmarks)\.([0-9]{1,5})\.(?:stats\.)?(\w+)")
_OTHER_NAMES = {
    "mean": "time",
    "real_time": "time",
    "wall time": "time",
    "time (mean ± \u03c3)": "time",
    "cpu": "cpu_time",
}
_BEFORE_NAME = r"(?:^|[./:] ?|> )(?:Benchmark_?|BM_|(?:test|bench|time)_)?"
_AFTER_NAME = r"(?:$|[/\[(]| >| \(|::|-[0-9]+$)"
_TIME_UNITS = ("s/op", "ms/op", "us/op", "ns/op")


@attrs.frozen
class Choice:
    """What a metric stands for: the geometric mean of these rows' figures, in this unit."""

    rows: tuple[str, ...]
    column: str
    """Empty for each row's first."""
    unit: str


@attrs.frozen
class Suite:
    """The baseline's rows, which every candidate has to give."""

    rows: tuple[str, ...]
    metrics: Mapping[str, Choice] = attrs.field(factory=dict)
    """Without the campaign's metric, if the evaluation gives that by itself."""


def by_name(rows: Sequence[Row], suite: Suite | None, request: kapso.EvaluationRequest) -> _Rows:
    """Under names that are the same in every checkout and for every seed."""
    if suite and len(rows) == len(suite.rows) and all(row.by_position for row in rows):
        return dict(zip(suite.rows, rows, strict=True))
    named: dict[str, Row] = {}
    for row in rows:
        name = row.name
        for folder in (request.workdir.resolve(), request.workdir):
            name = name.replace(f"{folder}/", "")
        if request.seed > 99_999:  # a smaller one may well be the size of an input
            name = name.replace(str(request.seed), "SEED")
        name = kapso.redact(name)
        named[f"{name} #{len(named) + 1}" if row.by_position and name in named else name] = row
    return named


def _figure(row: Row, column: str) -> Figure | None:
    if column in row.figures or (column and kind_of(column) not in (TIME, RATE)):
        return row.figures.get(column)
    return next(iter(row.figures.values()))  # which converts to any other unit of speed


def _value(row: Row, column: str, unit: str) -> float | None:
    found = _figure(row, column)
    return found and convert_figure(found.value, found.unit, unit)


def _column(rows: _Rows, name: str) -> str:
    columns = {column.casefold(): column for row in rows.values() for column in row.figures}
    return columns.get(name.casefold()) or columns.get(_OTHER_NAMES.get(name.casefold(), ""), "")


def _named(rows: _Rows, name: str) -> list[str]:
    """The row of this name, or those that have it between their group and their parameters."""
    for alike in ([name], [row for row in rows if row.casefold() == name.casefold()]):
        if alike and alike[0] in rows:
            return alike
    if name.casefold() in ("score", "time") or kind_of(name) in (TIME, RATE):
        return []
    for short in (name, re.sub(r"-[0-9]+$", "", name)):  # Go's count of processors
        pattern = re.compile(_BEFORE_NAME + re.escape(short) + _AFTER_NAME, re.IGNORECASE)
        if found := list(filter(pattern.search, rows)):
            return found
    return []


def _meant(rows: _Rows, name: str) -> tuple[list[str], str] | None:
    """The rows and the column that a metric's name picks out, if it does."""
    if column := _column(rows, name):
        return list(rows), column
    if (place := _POSITION.fullmatch(name)) and (column := _column(rows, place[2])):
        return list(rows)[int(place[1]) :][:1], column
    if named := _named(rows, name):
        return named, ""
    row, _, last = name.rpartition(" ")
    if row and (column := _column(rows, last)) and (named := _named(rows, row)):
        return named, column
    return None


def _unit(row: Row, first: Figure, direction: str | None) -> str:
    """Less time and more speed are the same goal, so a row is given as the direction wants it."""
    if (kind_of(first.unit), direction) == (TIME, "maximize"):
        return "ops/s"
    if (kind_of(first.unit), direction) != (RATE, "minimize"):
        return first.unit
    printed = [got.unit for got in row.figures.values() if kind_of(got.unit) == TIME]
    fitting = [unit for unit in _TIME_UNITS if (_value(row, "", unit) or 0) >= 1]
    return (printed or fitting or _TIME_UNITS[-1:])[0]


def _choice(
    rows: _Rows, names: Iterable[str], column: str, direction: str | None, unit: str = ""
) -> Choice | None:
    found = {name: got for name in names if (got := _figure(rows[name], column))}
    speeds = [name for name in found if kind_of(found[name].unit) in (TIME, RATE)]
    if first := next(iter(speeds or found), None):
        if kind_of(column) in (TIME, RATE):
            unit = next(row.figures[column].unit for row in rows.values() if column in row.figures)
        unit = unit or _unit(rows[first], found[first], direction)
    alike = tuple(name for name in found if _value(rows[name], column, unit) is not None)
    return Choice(alike, column, unit) if alike else None


def survey(rows: _Rows, request: kapso.EvaluationRequest, has_own_score: bool) -> Suite:
    """What the campaign's metrics stand for, decided once from the baseline's rows."""
    metric = request.metric
    direction = "minimize" if "time" in metric.casefold().split() else request.direction
    chosen: dict[str, Choice | None] = {}
    if meant := _meant(rows, metric):
        chosen[metric] = _choice(rows, *meant, direction)
    elif not has_own_score and not _POSITION.fullmatch(metric):
        unit = metric if kind_of(metric) in (TIME, RATE) else ""
        chosen[metric] = _choice(rows, rows, "", direction, unit)
    # Rows that a constraint names are in the score's unit, or else as they were printed.
    score = chosen.get(metric)
    for name in request.other_metrics:
        if name != metric and (meant := _meant(rows, name)):
            same = (
                score and not (meant[1] or score.column) and _choice(rows, *meant, None, score.unit)
            )
            chosen[name] = same or _choice(rows, *meant, None)
    for column in dict.fromkeys(column for row in rows.values() for column in row.figures):
        if column.casefold() != metric.casefold():
            chosen.setdefault(column, _choice(rows, rows, column, None))
    return Suite(tuple(rows), {name: choice for name, choice in chosen.items() if choice})


def _mean(rows: _Rows, choice: Choice) -> float | None:
    found = [_value(rows[name], choice.column, choice.unit) for name in choice.rows]
    values = [value for value in found if value is not None]
    if len(values) < len(found) or (len(values) > 1 and min(values) < 0):
        return None
    if len(set(values)) == 1:
        return values[0]
    # A zero would hide every other row, so it counts as less than anything that is printed.
    least = convert_figure(1, "ps", choice.unit) if kind_of(choice.unit) == TIME else None
    least = least or min(0.5, min(filter(None, values)) / 2)
    return float(f"{statistics.geometric_mean(value or least for value in values):.12g}")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" * (len(names) > 5)
    return ", ".join(kapso.clip(name, 100).replace("\n", "") for name in names[:5]) + more


def read_suite(rows: _Rows, suite: Suite, metric: str) -> kapso.EvaluationResult:
    if missing := [name for name in suite.rows if name not in rows]:
        return kapso.EvaluationResult(
            error=f"The benchmark gave no result for {len(missing)} of the baseline's "
            f"{len(suite.rows)} rows: {listed(missing)}. Each has to run, under the same name."
        )
    means = {name: _mean(rows, choice) for name, choice in suite.metrics.items()}
    metrics = {name: mean for name, mean in means.items() if mean is not None}
    if not (score := suite.metrics.get(metric)):
        return kapso.EvaluationResult(metrics=metrics)
    if not math.isfinite(metrics.get(metric, math.nan)):
        return kapso.EvaluationResult(
            error=f"The metric {metric!r} needs a figure in {score.unit or 'no unit'} that is not "
            f"negative from each of these rows: {listed(score.rows)}."
        )
    found = {name: _value(rows[name], score.column, score.unit) for name in suite.rows}
    values = {name: value for name, value in found.items() if value is not None}
    return kapso.EvaluationResult(
        metrics=metrics | {n: v for n, v in values.items() if len(values) > 1 and n not in metrics},
        cases={name: {"score": value, "unit": score.unit} for name, value in values.items()},
    )


def announcement(suite: Suite, metric: str) -> tuple[str, ...]:
    if not (score := suite.metrics.get(metric)) or len(score.rows) < 2:
        return ()
    return (
        f"The score is the geometric mean of {len(score.rows)} rows, in {score.unit or 'no unit'}: "
        f"{listed(score.rows)}. To score one row alone, give its name as the metric.",
    )

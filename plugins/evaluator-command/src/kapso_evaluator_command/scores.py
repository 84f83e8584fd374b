"""Turns readings into a result that compares with the baseline's."""

import os
from collections.abc import Mapping

import attrs

import kapso
from kapso.secrets import secrets_in
from kapso_evaluator_command.counts import Count
from kapso_evaluator_command.readings import MAX_NAMES, Named, Readings
from kapso_evaluator_command.suites import Suite
from kapso_evaluator_command.units import convert
from kapso_evaluator_command.values import Reading, words_of

MAX_METRICS = 200
NUMBER_FIRST = "<number first>"


@attrs.frozen
class Form:
    """How the baseline printed its metrics."""

    label: str = ""
    """The longer name under which it gave the score, or `NUMBER_FIRST`."""
    unit: str = ""
    after: str | None = None
    """The text after the unit. None where it is not known, as in state version 1."""
    commas: bool = False
    """True if it marked thousands with commas."""
    other_units: Mapping[str, str] = attrs.field(factory=dict)
    by_rows: bool = False
    """False up to state version 2, which knew no suites: the last figure of a table counts."""
    suite: Suite | None = None
    count: Count | None = None
    is_written: bool = False
    """True if the score stood in the result file."""
    failing_parts: tuple[str, ...] | None = None
    """Of the command, where that is known. All others have to succeed for a candidate."""

    @property
    def has_score(self) -> bool:
        """False if only other metrics were printed."""
        is_printed = self.label or self.unit or self.after is not None
        return bool(is_printed or self.suite or self.count or self.is_written)


def reported(error: str) -> str:
    return f"The evaluation reported an error: {error}"


def _choose(readings: Readings, form: Form | None, is_baseline: bool) -> tuple[str, Reading | None]:
    """The reading that is the score, with its label."""
    if readings.pattern:
        return "", readings.matched
    named, bare = readings.named, readings.bare
    if named:
        return "", named if named.text else bare or named
    number_first = {NUMBER_FIRST: readings.before_name} if readings.before_name else {}
    # "Total score" can stand for "score", but only if it did so for the baseline: a candidate
    # that stops early must not get the "maximum score" of a heading.
    for choices in (*readings.longer_names(), number_first):
        if form and form.label in choices:
            return form.label, choices[form.label]
        if is_baseline and not form and choices and (not bare or bare.unit):
            return next(iter(choices.items())) if len(choices) == 1 else ("", bare)
    return "", bare


def _score(metric: str, wanted: Reading, form: Form | None) -> float:
    """The value in the baseline's unit. Raises ValueError if there is none."""
    if wanted.failure:
        raise ValueError(reported(wanted.failure))
    if wanted.value is None:
        raise ValueError(f"The metric {metric!r} {wanted.explanation()}")
    if form is None or (form.after is None and not form.unit):
        return wanted.value
    value, after = convert(wanted.value, wanted.unit, form.unit), wanted.after()
    if value is not None and (form.after is None or words_of(form.after) == words_of(after)):
        return value
    now, then = (wanted.unit + after).strip(), (form.unit + (form.after or "")).strip()
    raise ValueError(
        f"The number of the metric {metric!r} is followed by {repr(now) if now else 'nothing'}, "
        f"and the baseline's was followed by {repr(then) if then else 'nothing'}. Print it in "
        "one unit and with the same words, or pick it out with the evaluator's parameter 'pattern'."
    )


def _kept(readings: Readings, room: int) -> tuple[list[Named], tuple[str, ...]]:
    """The other metrics that there is room for, and a warning if that is not all."""
    others = readings.others()
    if len(others) <= room:
        return others, ()
    plain = [other for other in others if not other.is_item]
    if len(plain) <= room:
        # Without a count, which changes from run to run and would repeat the warning.
        items = [other for other in others if other.is_item][: room - len(plain)]
        warning = f"Only {MAX_METRICS} metrics are kept, so some numbers in lists are left out."
        return plain + items, (warning,)
    count = f"at least {MAX_NAMES}" if len(plain) >= MAX_NAMES else len(plain) + MAX_METRICS - room
    warning = f"The evaluation gave {count} metrics. Only {MAX_METRICS} are kept, the last ones."
    return plain[-room:], (warning,)


def result_of(readings: Readings, wanted: Reading | None) -> kapso.EvaluationResult:
    """The result of a file's readings, which have no units."""
    others, warnings = _kept(readings, MAX_METRICS - bool(wanted))
    metrics = {o.name: o.reading.value for o in others if o.reading.value is not None}
    return _with_score(kapso.EvaluationResult(metrics=metrics, warnings=warnings), readings, wanted)


def _with_score(
    result: kapso.EvaluationResult,
    readings: Readings,
    wanted: Reading | None,
    form: Form | None = None,
) -> kapso.EvaluationResult:
    if wanted is None:
        failure = readings.last_error
        return attrs.evolve(result, error=reported(failure)) if failure else result
    try:
        score = _score(readings.metric, wanted, form)
    except ValueError as error:
        return attrs.evolve(result, error=str(error))
    return attrs.evolve(result, metrics={readings.metric: score, **result.metrics})


def gives_score(readings: Readings, form: Form | None, request: kapso.EvaluationRequest) -> bool:
    return _choose(readings, form, request.node_id is None)[1] is not None


def printed_result(
    readings: Readings, form: Form | None, request: kapso.EvaluationRequest, with_score: bool
) -> kapso.EvaluationResult:
    """The result of printed readings. Its state is `form`, or else the form that they have."""
    label, wanted = _choose(readings, form, request.node_id is None) if with_score else ("", None)
    others, warnings = _kept(readings, MAX_METRICS - bool(wanted))
    # Any word before a colon is a name, such as the password in a database's address.
    secrets = secrets_in(os.environ) | secrets_in(request.env)
    found = {kapso.redact(o.name, secrets): o.reading for o in others}
    result = kapso.EvaluationResult(metrics=_converted(found, form), warnings=warnings)
    if label == NUMBER_FIRST and len(readings.table) > 1:
        lines = "; ".join(repr(kapso.redact(line)[-80:]) for line in readings.table.values())
        error = (
            f"The output has several figures in {readings.metric}, in a table that Kapso does not "
            f"know: {lines}. Pick one out with the evaluator's parameter 'pattern', or write the "
            "score to KAPSO_RESULT."
        )
        return attrs.evolve(result, error=error, state=form)
    result = _with_score(result, readings, wanted, form)
    is_first = form is None or (wanted and not form.has_score)
    if is_first and result.metrics and not result.error:
        form = Form(
            label,
            wanted.unit if wanted else "",
            wanted.after() if wanted else None,
            commas=any("," in got.text for got in (wanted, *found.values()) if got),
            other_units={name: got.unit for name, got in found.items() if got.unit},
            by_rows=readings.by_rows,
        )
    return attrs.evolve(result, state=form, unit=form.unit if form else "")


def _converted(found: Mapping[str, Reading], form: Form | None) -> dict[str, float]:
    """The values in the baseline's units. One that does not convert is left out."""
    values = {}
    for name, got in found.items():
        value = got.value
        if value is not None and form and name in form.other_units:
            value = convert(value, got.unit, form.other_units[name])
        elif value is not None and form and form.after is not None and got.unit:
            value = convert(value, got.unit, "") or value
        if value is not None:
            values[name] = value
    return values

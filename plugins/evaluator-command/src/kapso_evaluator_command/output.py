"""Decides whether what a command gave is a checker's count, a suite's rows or plain metrics."""

import re
from pathlib import Path

import attrs

import kapso
from kapso_evaluator_command.counts import Count, count_in
from kapso_evaluator_command.excerpt import Excerpt
from kapso_evaluator_command.readings import Readings
from kapso_evaluator_command.result_file import UnreadableError, read_result, text_of
from kapso_evaluator_command.scores import MAX_METRICS, Form, gives_score, printed_result
from kapso_evaluator_command.suites import Suite, announcement, by_name, read_suite, survey
from kapso_evaluator_command.tools import may_hold_rows, rows_in

_TOO_LONG = (
    "The evaluation printed so much that only its start, its end and the last parts that name "
    "the metric were read. Print less, or write the metrics to KAPSO_RESULT."
)
_OWN_LINE = re.compile(r"^(?:METRIC )?(\w[\w ./-]{0,99}?) ?[:=] *+\S++(?: \S++)?$", re.MULTILINE)


class Output:
    """Of one measurement. A candidate's is read in the way that the baseline's was."""

    def __init__(self, request: kapso.EvaluationRequest, pattern: str | None, rows: bool) -> None:
        form: Form | None = request.baseline_state
        if not (form and form.has_score):  # then a candidate at least compares with its parent
            form = request.parent_state or form
        self._request, self._form = request, form
        self._is_settled = bool(form and form.has_score)
        self._pattern = re.compile(pattern, re.MULTILINE) if pattern else None
        self._by_rows = rows and not pattern and (form is None or form.by_rows)
        self.excerpt = Excerpt(self._is_relevant)

    def _is_relevant(self, text: str) -> object:
        if self._pattern:
            return self._pattern.search(kapso.printable(text))
        named = self._request.metric.casefold() in text.casefold()
        return named or (self._by_rows and may_hold_rows(text))

    def from_file(self, path: Path, has_cases: bool) -> kapso.EvaluationResult | None:
        """None if the command wrote nothing."""
        try:
            result = read_result(path, self._request, has_cases)
            is_own = bool(result and (result.error or self._request.metric in result.metrics))
        except UnreadableError as error:
            result, is_own = kapso.EvaluationResult(error=str(error)), False
        if not (result and self._by_rows) or result.retry:
            return result
        suite, found = self._suite(kapso.printable(text_of(path)), is_own)
        if suite:
            result = self._with_rows(result, suite, found, "")
        if self._request.metric not in result.metrics:
            return result
        form = self._form if self._is_settled else Form(by_rows=True, suite=suite, is_written=True)
        return attrs.evolve(result, state=form)

    def from_stream(self, done: kapso.ProcessResult) -> kapso.EvaluationResult | None:
        """None if the command failed."""
        form, metric = self._form, self._request.metric
        text = kapso.printable(self.excerpt.text()).replace("\ufeff", "") if self._by_rows else ""
        baseline = form.count if form else None
        count = count_in(text, metric) if baseline or not self._is_settled else None
        if done.failure and not (count and count.is_last and done.returncode == 1):
            return None
        if count or baseline:
            return self._counted(count, baseline)
        readings = self._readings(done)
        # Under a unit as the metric, the figures of a suite would pass for its own.
        is_own = readings.named if readings.is_unit else gives_score(readings, form, self._request)
        is_jmh = metric.casefold() == "score" and '"primaryMetric"' in text  # its name for a row's
        suite, found = self._suite(text, bool(is_own) and not is_jmh)
        has_rows = bool(suite and metric in suite.metrics)
        result = printed_result(readings, form, self._request, with_score=not has_rows)
        if suite:
            result = self._with_rows(result, suite, found, text)
        if suite and not self._is_settled and metric in result.metrics:
            form = attrs.evolve(result.state or Form(), by_rows=True, suite=suite)
            result = attrs.evolve(result, state=form)
        if not self.excerpt.is_whole:
            result = attrs.evolve(result, warnings=(*result.warnings, _TOO_LONG))
        return result if result.error or metric in result.metrics else self._missed(result, done)

    def _readings(self, done: kapso.ProcessResult) -> Readings:
        commas = bool(self._form and self._form.commas)
        readings = Readings(self._request.metric, self._pattern, commas, self._by_rows)
        for lines in self.excerpt.blocks():
            kapso.current_step().check()
            for line in lines:
                readings.add_line(line)
            readings.finish()
        if self._pattern and not readings.matched:  # it may span lines
            readings.search(kapso.printable(done.stdout))
        return readings

    def _suite(self, text: str, is_own: bool) -> tuple[Suite | None, kapso.EvaluationResult]:
        """The suite, if there is one, and the result of its rows."""
        suite = self._form.suite if self._form else None
        if self._is_settled and not suite:
            return None, kapso.EvaluationResult()
        rows = by_name(rows_in(text), suite, self._request)
        if not (suite or rows):
            return None, kapso.EvaluationResult()
        suite = suite or survey(rows, self._request, is_own)
        return suite, read_suite(rows, suite, self._request.metric)

    def _with_rows(
        self, own: kapso.EvaluationResult, suite: Suite, found: kapso.EvaluationResult, text: str
    ) -> kapso.EvaluationResult:
        metric, named = self._request.metric, self._request.other_metrics
        if found.error:
            return attrs.evolve(own, metrics={}, cases={}, warnings=(), error=found.error)
        if metric not in suite.metrics:
            return attrs.evolve(own, metrics={**own.metrics, **found.metrics})
        # What else looks like a metric in a tool's output is its set-up, or of its last row.
        by_path = metric.startswith(("results.", "benchmarks."))
        wanted = {*named, *_OWN_LINE.findall(text)}
        others = {name: value for name, value in own.metrics.items() if by_path or name in wanted}
        metrics = {**found.metrics, **others, **found.metrics}
        kept = sorted(metrics, key=lambda name: (name != metric, name not in named))[:MAX_METRICS]
        return attrs.evolve(
            own,
            metrics={name: metrics[name] for name in kept},
            cases=found.cases,
            error=None,
            warnings=() if self._is_settled else announcement(suite, metric),
        )

    def _counted(self, count: Count | None, baseline: Count | None) -> kapso.EvaluationResult:
        if count is None or (baseline and count.checkers < baseline.checkers):
            return kapso.EvaluationResult(error="A checker ended without its summary.")
        if baseline and count.unparsed > baseline.unparsed:
            return kapso.EvaluationResult(
                error="The checker could not parse some of the code, so its count is incomplete."
            )
        return kapso.EvaluationResult(
            metrics={self._request.metric: float(count.problems)},
            state=Form(by_rows=True, count=baseline or count),
        )

    def _missed(
        self, result: kapso.EvaluationResult, done: kapso.ProcessResult
    ) -> kapso.EvaluationResult:
        if pattern := self._pattern:
            error = f"Nothing on standard output matches the pattern {pattern.pattern}"
            result = attrs.evolve(result, error=error, state=None)
        misplaced = Readings(kapso.redact(self._request.metric), pattern)  # as stderr is masked
        misplaced.add_line(done.stderr)
        if not (misplaced.named or misplaced.matched):
            return result
        hint = "The metric went to standard error. Print it on standard output."
        return attrs.evolve(result, feedback=hint)

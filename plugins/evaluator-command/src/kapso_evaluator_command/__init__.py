"""Reads a score from a shell command."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_evaluator_command.excerpt import Excerpt
from kapso_evaluator_command.readings import Readings
from kapso_evaluator_command.result_file import read_result
from kapso_evaluator_command.scores import Form, printed_result

__all__ = ["CommandEvaluator"]

_TOO_LONG = (
    "The evaluation printed so much that only its start, its end and the last parts that name "
    "the metric were read. Print less, or write the metrics to KAPSO_RESULT."
)


def _has_a_group(_: Any, __: Any, pattern: str | None) -> None:
    try:
        groups = pattern is None or re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"'pattern' is not a regular expression: {error}") from None
    if not groups:
        raise ValueError(r"'pattern' needs a group around the score, as in 'took (\S+ \w+)'")


class CommandEvaluator(kapso.Evaluator):
    """Runs a command that writes its metrics to `KAPSO_RESULT` or prints them."""

    @attrs.frozen
    class Params:
        command: str = attrs.field()
        pattern: str | None = attrs.field(default=None, validator=_has_a_group)
        """A regular expression for standard output, whose first group is the score."""
        cases: bool = attrs.field(default=True, metadata={"before": False})
        """False makes nested metrics of the result file's `cases`."""

        @command.validator
        def _not_blank(self, _: Any, value: str) -> None:
            if not value.strip():
                raise ValueError("'command' must not be empty")

    State = Form
    state_version = 2

    def upgrade_state(self, state: Any, version: int) -> Any:
        return state  # the defaults of the newer fields say that they are not known

    def commands(self) -> Sequence[str]:
        return (self.params.command,)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        pattern = re.compile(self.params.pattern, re.MULTILINE) if self.params.pattern else None
        metric = request.metric.casefold()
        excerpt = Excerpt(
            lambda text: (
                pattern.search(kapso.printable(text)) if pattern else metric in text.casefold()
            )
        )
        result_path = Path(request.env.get("KAPSO_RESULT") or request.scratch_dir / "result.json")
        done = kapso.run_process(
            self.params.command,
            cwd=request.workdir,
            env={**request.env, "KAPSO_RESULT": str(result_path)},
            timeout=request.timeout,
            log_path=request.log_path,
            on_line=excerpt.add_line,
            raw=True,
            defer=True,
        )
        written = read_result(result_path, request, self.params.cases)
        if done.failure:
            result = _failed(written or kapso.EvaluationResult(), done)
        else:
            result = written or _from_output(excerpt, pattern, request, done)
        return attrs.evolve(result, output=done.output, timed_out=done.timed_out)


def _failed(written: kapso.EvaluationResult, done: kapso.ProcessResult) -> kapso.EvaluationResult:
    asks_to_wait = done.returncode == os.EX_TEMPFAIL and not done.timed_out
    return attrs.evolve(
        written,
        metrics={},
        cases={},
        error=f"The evaluation {done.failure}. {written.error or ''}".strip(),
        retry=written.retry or asks_to_wait,
    )


def _from_output(
    excerpt: Excerpt,
    pattern: re.Pattern[str] | None,
    request: kapso.EvaluationRequest,
    done: kapso.ProcessResult,
) -> kapso.EvaluationResult:
    form: Form | None = request.baseline_state
    if not (form and form.has_score):  # then a candidate at least compares with its parent
        form = request.parent_state or form
    readings = Readings(request.metric, pattern, commas=bool(form and form.commas))
    for lines in excerpt.blocks():
        kapso.current_step().check()
        for line in lines:
            readings.add_line(line)
        readings.finish()
    if pattern and not readings.matched:  # it may span lines
        readings.search(kapso.printable(done.stdout))
    result = printed_result(readings, form, request)
    if not excerpt.is_whole:
        result = attrs.evolve(result, warnings=(*result.warnings, _TOO_LONG))
    if result.error or request.metric in result.metrics:
        return result
    if pattern:
        error = f"Nothing on standard output matches the pattern {pattern.pattern}"
        result = attrs.evolve(result, error=error, state=None)
    misplaced = Readings(kapso.redact(request.metric), pattern)  # as standard error is masked
    misplaced.add_line(done.stderr)
    hint = "The metric went to standard error. Print it on standard output."
    return attrs.evolve(result, feedback=hint) if misplaced.named or misplaced.matched else result

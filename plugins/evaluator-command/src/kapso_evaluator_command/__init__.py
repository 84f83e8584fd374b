"""Reads a score from a shell command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_evaluator_command.readings import Reading, Readings

__all__ = ["CommandEvaluator"]


@attrs.frozen
class Form:
    """How the baseline printed its score, where that was more than the name and a number."""

    label: str = ""
    unit: str = ""


class CommandEvaluator(kapso.Evaluator):
    """Runs a command that writes its metrics to `KAPSO_RESULT` or prints them."""

    @attrs.frozen
    class Params:
        command: str = attrs.field()

        @command.validator
        def _not_blank(self, _: Any, value: str) -> None:
            if not value.strip():
                raise ValueError("'command' must not be empty")

    State = Form

    def commands(self) -> Sequence[str]:
        return (self.params.command,)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        readings = Readings(request.metric)
        result_path = Path(request.env.get("KAPSO_RESULT") or request.scratch_dir / "result.json")
        done = kapso.run_process(
            self.params.command,
            cwd=request.workdir,
            env={**request.env, "KAPSO_RESULT": str(result_path)},
            timeout=request.timeout,
            log_path=request.log_path,
            on_line=readings.add_line,
        )
        try:
            written = kapso.read_result_file(result_path)
            if written is None:
                result = _from_output(readings, request, done.stderr)
            else:
                result = _from_file(written, request.metric)
        except ValueError as error:
            result = kapso.EvaluationResult(error=str(error))
        if done.failure:
            result = attrs.evolve(
                result, metrics={}, state=None, error=f"The evaluation {done.failure}."
            )
        return attrs.evolve(result, output=done.output, timed_out=done.timed_out)


def _result(readings: Readings, wanted: Reading | None) -> kapso.EvaluationResult:
    if wanted is None:
        return kapso.EvaluationResult(metrics=readings.others())
    if wanted.value is None:
        error = f"The metric {readings.metric!r} {wanted.problem}"
        return kapso.EvaluationResult(metrics=readings.others(), error=error)
    return kapso.EvaluationResult(metrics={readings.metric: wanted.value, **readings.others()})


def _from_file(written: dict[str, Any], metric: str) -> kapso.EvaluationResult:
    feedback = written.pop("feedback", None) or ""
    # Where the cost of a route or a plan is what is optimized, it is not money spent.
    cost = 0 if metric.casefold() == "cost" else written.pop("cost", None) or 0
    if type(cost) not in (int, float) or not 0 <= cost < 1e300:
        raise ValueError(f"The result file's 'cost' must be dollars, 0 or more, not {cost!r:.60}.")
    if isinstance(feedback, list):
        feedback = "\n".join(map(str, feedback))
    readings = Readings(metric)
    readings.add_object(written)
    result = _result(readings, readings.named)
    return attrs.evolve(result, feedback=str(feedback), cost=float(cost))


def _from_output(
    readings: Readings, request: kapso.EvaluationRequest, stderr: str
) -> kapso.EvaluationResult:
    readings.finish()
    baseline: Form = request.baseline_state or Form()
    wanted, label = readings.named, ""
    if readings.bare and (wanted is None or not wanted.text):
        wanted = readings.bare
    if wanted is None:
        # "Total score" can stand for "score", but only if it did so for the baseline: a candidate
        # that stops early must not get the "maximum score" of a heading.
        longer = readings.longer_names()
        if len(longer) == 1 and (request.node_id is None or baseline.label in longer):
            ((label, wanted),) = longer.items()
    result = _result(readings, wanted)
    if wanted is None:
        misplaced = Readings(request.metric)
        misplaced.add_line(stderr)
        hint = "The metric went to standard error. Print it on standard output."
        return attrs.evolve(result, feedback=hint) if misplaced.named else result
    if wanted.unit and baseline.unit and wanted.unit != baseline.unit:
        raise ValueError(
            f"The metric {request.metric!r} is in {wanted.unit}, and the baseline's was in "
            f"{baseline.unit}. Print it in one unit."
        )
    form = Form(label, wanted.unit)
    return attrs.evolve(result, state=None if form == Form() else form)

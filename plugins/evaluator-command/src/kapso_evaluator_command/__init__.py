"""Reads a score from a shell command."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_evaluator_command.output import Output
from kapso_evaluator_command.scores import Form
from kapso_plugin_support.hidden_failures import WatchedCommand

__all__ = ["CommandEvaluator"]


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
        rows: bool = attrs.field(default=True, metadata={"before": False})
        """False reads the output of benchmark tools and checkers like any other text."""
        protect: tuple[str, ...] = attrs.field(default=(), metadata={"added": True})
        """Patterns of further files that a candidate may neither change nor add."""

        @command.validator
        def _not_blank(self, _: Any, value: str) -> None:
            if not value.strip():
                raise ValueError("'command' must not be empty")

    State = Form
    state_version = 4

    def upgrade_state(self, state: Any, version: int) -> Any:
        """The defaults of the newer fields say that they are not known."""
        return {key: value for key, value in state.items() if key in attrs.fields_dict(Form)}

    def commands(self) -> Sequence[str]:
        return (self.params.command,)

    def protected(self) -> Sequence[str]:
        return tuple(self.params.protect)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        output = Output(request, self.params.pattern, self.params.rows)
        result_path = Path(request.env.get("KAPSO_RESULT") or request.scratch_dir / "result.json")
        baseline = request.baseline_state
        usual = baseline.failing_parts if baseline else None
        command = WatchedCommand(self.params.command, request.scratch_dir, usual)
        done = kapso.run_process(
            command.text,
            cwd=request.workdir,
            env={**request.env, "KAPSO_RESULT": str(result_path)},
            timeout=request.timeout,
            log_path=request.log_path,
            on_line=output.excerpt.add_line,
            raw=True,
            defer=True,
        )
        done, cause = command.ending(done)
        written = output.from_file(result_path, self.params.cases)
        result = (not done.failure and written) or (not written and output.from_stream(done))
        result = result or _failed(written or kapso.EvaluationResult(), done, cause)
        if result.state and not baseline:
            state = attrs.evolve(result.state, failing_parts=tuple(command.failing))
            result = attrs.evolve(result, state=state)
        parts = command.unexplained
        return attrs.evolve(
            result, output=done.output, timed_out=done.timed_out, failed_parts=parts
        )


def _failed(
    written: kapso.EvaluationResult, done: kapso.ProcessResult, cause: str
) -> kapso.EvaluationResult:
    asks_to_wait = done.returncode == os.EX_TEMPFAIL and not done.timed_out
    return attrs.evolve(
        written,
        metrics={},
        cases={},
        state=None,
        error=" ".join(filter(None, [f"The evaluation {done.failure}.", cause, written.error])),
        retry=written.retry or asks_to_wait,
    )

"""Scores the wall time of a command."""

import statistics
import time
from collections.abc import Sequence

import attrs
from attrs.validators import ge

import kapso

__all__ = ["TimingEvaluator"]


class TimingEvaluator(kapso.Evaluator):
    """The median seconds of a command that succeeds. Whether it is right is for the checks."""

    @attrs.frozen
    class Params:
        command: str
        warmup: int = attrs.field(default=1, validator=ge(0))
        """Runs that come first and are not timed."""
        repeats: int = attrs.field(default=5, validator=ge(1))
        """Timed runs in one measurement."""

        def __attrs_post_init__(self) -> None:
            if not self.command.strip():
                raise ValueError("'command' must not be empty")

    default_metric = "seconds"
    default_direction = "minimize"
    exclusive = True
    noisy = True

    def commands(self) -> Sequence[str]:
        return (self.params.command,)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        times, began, runs = [], time.monotonic(), self.params.warmup + self.params.repeats
        for run in range(1, runs + 1):
            done = kapso.run_process(
                self.params.command,
                cwd=request.workdir,
                env=request.env,
                timeout=request.timeout and request.timeout - (time.monotonic() - began),
                log_path=request.log_path,
            )
            if done.failure:
                return kapso.EvaluationResult(
                    error=f"Run {run} of {runs} of the timed command {done.failure}.",
                    output=done.output,
                    timed_out=done.timed_out,
                )
            times.append(done.seconds)
        del times[: self.params.warmup]
        return kapso.EvaluationResult(
            metrics={
                "seconds": statistics.median(times),
                "fastest": min(times),
                "slowest": max(times),
            },
            output=done.output,
        )

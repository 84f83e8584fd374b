"""Calls evaluate(program_path) in a Python module."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_plugin_support.task_files import active_python, missing, not_started, relative

__all__ = ["PythonEvaluator"]

_RUNNER = Path(__file__).with_name("runner.py")


def _named(cases: Mapping[str, Any], request: kapso.EvaluationRequest) -> dict[str, float]:
    """The scores of the cases that the campaign names as metrics."""
    wanted = (request.metric, *request.other_metrics)
    return {
        path: case["score"]
        for name, case in cases.items()
        for path in (f"cases.{name}", f"cases.{name}.score")
        if path in wanted
    }


class PythonEvaluator(kapso.Evaluator):
    """Runs the module in a process of its own. The defaults fit an OpenEvolve task."""

    @attrs.frozen
    class Params:
        module: str = attrs.field(default="evaluator.py", validator=relative)
        program: str = attrs.field(default="initial_program.py", validator=relative)
        """The file whose path `evaluate` gets."""
        python: str | None = None
        """The interpreter; by default that of the active environment, else Kapso's own."""
        cost_is_dollars: bool = attrs.field(default=True, metadata={"before": False})
        """Whether a returned `cost` is money that the evaluation spent, or only a metric."""
        cases: bool = attrs.field(default=True, metadata={"before": False})
        """False makes feedback of the returned `cases`."""
        function: str = attrs.field(default="evaluate", validator=attrs.validators.min_len(1))
        cascade: bool = False
        """Score as a stage of OpenEvolve does: `combined_score`, else the mean of the numbers."""

    default_metric = "combined_score"

    def commands(self) -> Sequence[str]:
        return (shlex.quote(self.params.module),)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        params, workdir = self.params, request.workdir
        if failure := missing(workdir, module=params.module, program=params.program):
            return failure
        python = params.python or active_python(request.env)
        switches = {
            "dollars": params.cost_is_dollars,
            "cases": params.cases,
            "cascade": params.cascade,
        }
        flags = [flag for flag, is_set in switches.items() if is_set]
        report = request.scratch_dir / "returned.json"
        try:
            done = kapso.run_process(
                [
                    python,
                    str(_RUNNER),
                    str(workdir / params.module),
                    params.function,
                    str(workdir / params.program),
                    request.metric,
                    str(report),
                    *flags,
                ],
                cwd=request.workdir,
                env=request.env,
                timeout=request.timeout,
                log_path=request.log_path,
            )
        except OSError as error:
            return not_started(python, error)
        try:
            fields = None if done.failure else kapso.read_result_file(report)
            if fields:
                fields["cases"] = json.loads(Path(f"{report}.cases").read_bytes())
                fields["metrics"] = _named(fields["cases"], request) | fields.get("metrics", {})
        except (OSError, ValueError) as error:
            fields = {"error": str(error)}
        if fields is None:
            ending = done.failure or f"exited before {params.function}() returned"
            retry = done.returncode == os.EX_TEMPFAIL and not done.timed_out
            fields = {"error": f"The evaluation {ending}.", "retry": retry}
        fields["warnings"] = tuple(fields.get("warnings", ()))
        return kapso.EvaluationResult(**fields, output=done.output, timed_out=done.timed_out)

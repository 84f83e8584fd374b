"""Calls evaluate(program_path) in a Python module."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

import kapso

__all__ = ["PythonEvaluator"]

_RUNNER = Path(__file__).with_name("runner.py")


def _relative(_: Any, field: "attrs.Attribute[str]", value: str) -> None:
    path = PurePosixPath(value)
    if path.is_absolute() or not path.parts or ".." in path.parts:
        raise ValueError(f"{field.name!r} takes a path inside the repository, not {value!r}")


def _active_python(env: Mapping[str, str]) -> str:
    prefix = env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX")
    if prefix and (python := Path(prefix, "bin", "python")).exists():
        return str(python)
    return sys.executable


class PythonEvaluator(kapso.Evaluator):
    """Runs the module in a process of its own. The defaults fit an OpenEvolve task."""

    @attrs.frozen
    class Params:
        module: str = attrs.field(default="evaluator.py", validator=_relative)
        program: str = attrs.field(default="initial_program.py", validator=_relative)
        """The file whose path `evaluate` gets."""
        python: str | None = None
        """The interpreter; by default that of the active environment, else Kapso's own."""
        cost_is_dollars: bool = attrs.field(default=True, metadata={"before": False})
        """Whether a returned `cost` is money that the evaluation spent, or only a metric."""
        cases: bool = attrs.field(default=True, metadata={"before": False})
        """False makes feedback of the returned `cases`."""

    default_metric = "combined_score"

    def commands(self) -> Sequence[str]:
        return (shlex.quote(self.params.module),)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        paths = {key: request.workdir / getattr(self.params, key) for key in ("module", "program")}
        for key, path in paths.items():
            if not path.exists():
                return kapso.EvaluationResult(
                    error=f"The checkout has no {getattr(self.params, key)}, which is the "
                    f"evaluator's parameter {key!r}."
                )
        python = self.params.python or _active_python(request.env)
        flags = ["dollars"] * self.params.cost_is_dollars + ["cases"] * self.params.cases
        report = request.scratch_dir / "returned.json"
        try:
            done = kapso.run_process(
                [
                    python,
                    str(_RUNNER),
                    *map(str, paths.values()),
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
            return kapso.EvaluationResult(
                error=f"Cannot start {python}: {error.strerror}. Set the parameter 'python'."
            )
        try:
            fields = None if done.failure else kapso.read_result_file(report)
            if fields:
                fields["cases"] = json.loads(Path(f"{report}.cases").read_bytes())
        except (OSError, ValueError) as error:
            fields = {"error": str(error)}
        if fields is None:
            ending = done.failure or "exited before evaluate() returned"
            retry = done.returncode == os.EX_TEMPFAIL and not done.timed_out
            fields = {"error": f"The evaluation {ending}.", "retry": retry}
        fields["warnings"] = tuple(fields.get("warnings", ()))
        return kapso.EvaluationResult(**fields, output=done.output, timed_out=done.timed_out)

"""Runs the evaluate.py of a ShinkaEvolve task."""

import os
import shlex
from collections.abc import Sequence

import attrs

import kapso
from kapso_evaluator_shinka.results import read_results
from kapso_plugin_support.task_files import active_python, missing, not_started, relative

__all__ = ["ShinkaEvaluator"]

_TRACEBACK = "Traceback (most recent call last):"


def _crash(done: kapso.ProcessResult) -> kapso.EvaluationResult:
    """Of what was printed it gives only a traceback, since scripts print their private metrics."""
    _, mark, rest = done.stderr.rpartition(_TRACEBACK)
    error = f"The evaluation {done.failure}."
    if "No module named 'shinka'" in done.stderr:
        error += " Install shinka-evolve, or name an interpreter that has it in 'python'."
    lines = (mark + rest).splitlines() if mark else []
    end = next((n for n, line in enumerate(lines) if n and line[:1].strip()), len(lines))
    is_refused = done.returncode == 2 and done.stderr.startswith("usage:")  # by argparse
    return kapso.EvaluationResult(
        error=error,
        output=done.stderr if is_refused else "\n".join(lines[: end + 1]),
        timed_out=done.timed_out,
        retry=done.returncode == os.EX_TEMPFAIL and not done.timed_out,
    )


class ShinkaEvaluator(kapso.Evaluator):
    """An incorrect program fails, and nothing private is passed on."""

    @attrs.frozen
    class Params:
        script: str = attrs.field(default="evaluate.py", validator=relative)
        program: str = attrs.field(default="initial.py", validator=relative)
        """The file whose path the script gets as `--program_path`."""
        args: tuple[str, ...] = ()
        """Further arguments for the script."""
        python: str | None = None
        """The interpreter; by default that of the active environment, else Kapso's own."""

    default_metric = "combined_score"

    def commands(self) -> Sequence[str]:
        return (shlex.quote(self.params.script),)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        params, workdir = self.params, request.workdir
        if failure := missing(workdir, script=params.script, program=params.program):
            return failure
        python = params.python or active_python(request.env)
        (results := request.scratch_dir / "results").mkdir(exist_ok=True)
        places = ["--program_path", str(workdir / params.program), "--results_dir", str(results)]
        try:
            done = kapso.run_process(
                [python, str(workdir / params.script), *places, *params.args],
                cwd=workdir,
                env=request.env,
                timeout=request.timeout,
                log_path=request.log_path,
            )
        except OSError as error:
            return not_started(python, error)
        result = read_results(results, (request.metric, *request.other_metrics))
        if not done.failure:
            return result
        crash = _crash(done)
        if result.error and (results / "correct.json").exists():
            error_text = f"{crash.error} {result.error}"
            return attrs.evolve(crash, error=error_text, feedback=result.feedback)
        return crash

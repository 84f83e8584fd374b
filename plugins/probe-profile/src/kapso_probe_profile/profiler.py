"""The job that makes a profile. It is an evaluator, so that it runs wherever evaluations do."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

import kapso
from kapso_probe_profile import callgrind, interpreted, perf
from kapso_probe_profile.summary import Summary

_NATIVE = (perf, callgrind)
_ENOUGH = 0.25
"""With less of a run's processor time in Python or Node, compiled code does the work."""
_TIMED = '/bin/sh -c "$1" && times > "$2"'
_LEAST_NATIVE_SECONDS, _NATIVE_SLOWDOWN = 60, 5
_OWN_LIMIT = 4000


def _processor_seconds(times: str) -> float:
    used = re.findall(r"([0-9]+)m([0-9]+)[.,]([0-9]+)", times)
    return sum(int(minutes) * 60 + float(f"{whole}.{part}") for minutes, whole, part in used)


class _Runs:
    """The runs of one profile."""

    def __init__(self, request: kapso.EvaluationRequest) -> None:
        self._request, self._samples = request, request.scratch_dir / "samples"
        self.cost = 0.0

    def _run(
        self, command: str | Sequence[str], env: Mapping[str, str], timeout: float | None
    ) -> kapso.ProcessResult:
        request = self._request
        done = kapso.run_process(
            command, cwd=request.workdir, env=env, timeout=timeout, log_path=request.log_path
        )
        result = Path(env.get("KAPSO_RESULT") or request.scratch_dir / "result.json")
        with contextlib.suppress(ValueError, OSError):  # a profile needs no result
            cost = (kapso.read_result_file(result) or {}).get("cost")
            self.cost += cost if isinstance(cost, int | float) and 0 < cost < 1e6 else 0
            result.unlink()
        return done

    def of_tool(self, command: str) -> str:
        done = self._run(command, self._request.env, self._request.timeout)
        if done.failure:
            raise ValueError(f"The command {done.failure}. {done.output[-500:]}")
        text = kapso.printable(done.stdout).strip("\n") or kapso.printable(done.stderr)
        return kapso.clip(text, _OWN_LIMIT)

    def of_evaluator(self, evaluator: kapso.Evaluator) -> str:
        env = interpreted.prepare(self._samples, self._request.env)
        result = evaluator.evaluate(attrs.evolve(self._request, env=env))
        self.cost += result.cost
        if result.error:
            raise ValueError(result.error)
        return Summary(interpreted.read(self._samples), self._request.workdir).text("time")

    def of_command(self, command: str) -> str:
        request, times = self._request, self._samples / "times"
        env = interpreted.prepare(self._samples, request.env)
        hooked = interpreted.with_hooks(command, self._samples)
        done = self._run(["/bin/sh", "-c", _TIMED, "sh", hooked, str(times)], env, request.timeout)
        if done.failure:
            raise ValueError(f"The profiled evaluation {done.failure}. {done.output[-500:]}")
        summary = Summary(interpreted.read(self._samples), request.workdir)
        text = summary.text("time")
        if text and summary.everything >= _ENOUGH * _processor_seconds(times.read_text()):
            return text
        limit = max(_LEAST_NATIVE_SECONDS, done.seconds * _NATIVE_SLOWDOWN)
        return self._of_compiled(command, min(limit, request.timeout or limit)) or text

    def _of_compiled(self, command: str, timeout: float) -> str:
        request, checkout = self._request, self._request.workdir
        (folder := request.scratch_dir / "native").mkdir()
        # `go test` would strip its program, and delete it before it is read. What it inlines
        # would be listed under the caller's name.
        flags = f"-work -ldflags=-s=false -gcflags=-l {request.env.get('GOFLAGS', '')}"
        env = {**request.env, "GOFLAGS": flags, "GOTMPDIR": str(folder), "DEBUGINFOD_URLS": ""}
        for tool in _NATIVE:
            if prefix := tool.prefix(folder, env, checkout):
                done = self._run([*prefix, "/bin/sh", "-c", command], env, timeout)
                if text := Summary(tool.read(folder, env, checkout), checkout).text(tool.MEASURE):
                    return text + "\nThis covers only the start of the run." * done.timed_out
                if not done.failure:
                    break
        return ""


class Profiler(kapso.Evaluator):
    """The job of the probe `profile`: gives a profile as its feedback, and its size as a metric."""

    @attrs.frozen
    class Params:
        command: str | None = None
        """Prints the profile."""
        of: kapso.PluginSpec | None = None
        """Else the evaluator whose work is profiled."""

        def __attrs_post_init__(self) -> None:
            if bool(self.command) == bool(self.of):
                raise ValueError("it takes either 'command' or 'of'")

    default_metric = "characters"

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        spec = self.params.of
        runs = _Runs(attrs.evolve(request, baseline_state=None, parent_state=None))
        try:
            if spec is None:
                text = runs.of_tool(self.params.command)
            elif spec.type in ("command", "timing"):
                text = runs.of_command(spec.params["command"])
            else:
                text = runs.of_evaluator(kapso.build_plugin("evaluator", spec))
        except (ValueError, OSError, kapso.PluginError, kapso.ConfigurationError) as error:
            return kapso.EvaluationResult(error=str(error).strip(), cost=runs.cost)
        return kapso.EvaluationResult(
            metrics={self.default_metric: len(text)}, feedback=text, cost=runs.cost
        )

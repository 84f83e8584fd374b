"""The job of a comparison: run a command for some seeds, and bring back all that it printed."""

import base64
import hashlib
import os
import zlib
from collections.abc import Sequence

import attrs

import kapso
from kapso_plugin_support.printed import Printed

LIMIT = 4 << 20
"""The characters of an output that are kept. A digest stands for the rest."""


class _Lines:
    def __init__(self, places: Sequence[tuple[str, str]]) -> None:
        self._places, self._size = places, 0
        self._kept, self._rest = list[str](), hashlib.sha256()

    def add(self, line: str) -> None:
        for path, name in self._places:
            line = line.replace(path, name)
        self._size += len(line) + 1
        if self._size <= LIMIT:
            self._kept.append(line)
        else:
            self._rest.update(f"{line}\n".encode())

    def packed(self) -> str:
        rest = [f"[all past {LIMIT >> 20} MiB, as a digest: x{self._rest.hexdigest()}]"]
        text = "".join(f"{line}\n" for line in self._kept + rest * (self._size > LIMIT))
        return base64.b64encode(zlib.compress(text.encode())).decode()


def _places(request: kapso.EvaluationRequest) -> list[tuple[str, str]]:
    """The folders that each job has under another path, and the names that replace them."""
    named = {request.env.get(name): f"${name}" for name in ("TMPDIR", "KAPSO_SCRATCH")}
    named |= {str(request.workdir): "$PWD", str(request.scratch_dir): "$JOB"}
    paths = {way(p): n for p, n in named.items() if p for way in (str, os.path.realpath)}
    return sorted(paths.items(), key=lambda place: -len(place[0]))


class OutputEvaluator(kapso.Evaluator):
    """Counts the lines that a command prints. The probe `compare` reads them from its state."""

    @attrs.frozen
    class Params:
        command: str
        seeds: tuple[int, ...] = ()
        """One run for each. By default one run, with the job's seed."""
        script: bool = False
        """Whether `command` is the text of a file, which may name its interpreter after `#!`."""

    @attrs.frozen
    class State:
        runs: tuple[Printed, ...] = ()

    default_metric = "lines"
    params: Params

    def _command(self, request: kapso.EvaluationRequest) -> str | list[str]:
        text = self.params.command
        if not self.params.script:
            return text
        (path := request.scratch_dir / "comparison").write_text(text, "utf-8", "replace")
        first = text.partition("\n")[0]
        program = first[2:].split() if first.startswith("#!") else []
        return ["env", *(program or ["sh"]), str(path)]

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        command, runs = self._command(request), list[Printed]()
        for seed in self.params.seeds or (request.seed,):
            lines = _Lines(_places(request))
            done = kapso.run_process(
                command,
                cwd=request.workdir,
                env={**request.env, "KAPSO_SEED": str(seed)},
                timeout=request.timeout,
                log_path=request.log_path,
                on_line=lines.add,
                errors="backslashreplace",  # so that bytes which are no text can differ too
            )
            if done.returncode == os.EX_TEMPFAIL and not (done.timed_out or self.params.script):
                error = f"The comparison {done.failure}."
                return kapso.EvaluationResult(error=error, output=done.output, retry=True)
            if done.stdout and not done.stdout.endswith("\n"):
                lines.add("[no line break at the end]")
            failure = f"{done.failure}.\n{done.stderr[-1500:]}".strip() if done.failure else ""
            runs.append(Printed(lines.packed(), failure))
            if done.timed_out:
                break
        metrics = {"lines": sum(len(run.lines) for run in runs)}
        # The user hears of a write that the fence denied, unless a reviewer's script made it.
        errors = "" if self.params.script else "\n".join(run.failure for run in runs).strip()
        return kapso.EvaluationResult(metrics=metrics, output=errors, state=self.State(tuple(runs)))

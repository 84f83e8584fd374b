"""A commit as the judge and the probes run their own jobs on it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.journal import Owner
from kapso.checkpoint.validation import fingerprint
from kapso.contracts.codec import plain_json, structure, unstructure
from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.plugin import PluginSpec, SavedState
from kapso.measuring.measurer import Measurer, Order, succeeded
from kapso.plugins import load_plugin
from kapso.run.replay import Done, Steps
from kapso.secrets import redact_json

BASELINE = Owner("baseline")
"""Of the jobs on the baseline whose results all candidates share."""
_JUDGED = ("check", "stage")


@attrs.define
class CommitSubject:
    measurer: Measurer
    steps: Steps
    commit: str
    node_id: int | None
    fields: Mapping[str, Any] = attrs.field(factory=dict)
    """Of each of its jobs."""
    artifacts: Mapping[str, str] = attrs.field(factory=dict)

    def baseline(self) -> "CommitSubject":
        run, kernel = self.measurer.run, self.measurer.run.state.kernel
        if self.node_id is None:
            return self
        steps, own = run.steps(BASELINE), kernel.baseline.artifacts
        return CommitSubject(self.measurer, steps, kernel.baseline_commit, None, self.fields, own)

    def kept_files(self) -> dict[str, str]:
        """The artifacts that are still stored, by their paths in the checkout."""
        paths = {n: self.measurer.run.outputs.path(d) for n, d in self.artifacts.items()}
        return {name: str(path) for name, path in paths.items() if path.is_file()}

    def run(
        self,
        step: str,
        job: str | tuple[str, ...] | PluginSpec | None,
        seed: int = 0,
        *,
        name: str | None = None,
        artifacts: bool = False,
        repeat_failure: bool = False,
        timeout: float | None = None,
        lines: str = "",
        without: Sequence[str] = (),
    ) -> EvaluationResult:
        run, kernel, fields = self.measurer.run, self.measurer.run.state.kernel, dict(self.fields)
        state_name = f"{step}{name or ''}"
        if isinstance(job, str | tuple):
            fields |= {
                "evaluator": None,
                "checks": (job,) if isinstance(job, str) else job,
                "exclusive": False,
                "lines": lines,
            }
        elif job:
            fields |= {"evaluator": job, "baseline_state": kernel.baseline_states.get(state_name)}
        if step not in _JUDGED:
            fields |= {"metric_required": False, "private_temp": False}
        if artifacts:
            fields |= {"artifacts": run.settings.artifact, "given": self.kept_files()}
            if gone := self.artifacts.keys() - fields["given"].keys():
                return EvaluationResult(error=f"Its artifact {min(gone)} is no longer kept.")
        if timeout:
            fields["timeout"] = min(timeout, run.settings.eval_timeout)
        detail = fingerprint({"job": unstructure(job), "seed": seed})[:12] if name is None else name
        key = f"{step}.{self.commit[:12]}{f'-{detail}' * bool(detail)}.1"
        full = run.jobs.job(self.commit, self.node_id, seed, outputs=tuple(without), **fields)
        order = Order(self.steps, key, full, keeps_outputs=step not in _JUDGED)
        order = attrs.evolve(order, finishes=succeeded) if repeat_failure else order
        if self.node_id is None:
            with self.measurer.one_at_a_time(key):
                result = self._of_set_up(key) if name is None else None
                result = result or self.measurer.measure(order, judged=False)
        else:
            result = self.measurer.measure(order, judged=step in _JUDGED)
        first = self.node_id is None and state_name not in kernel.baseline_states
        if first and name is not None and isinstance(job, PluginSpec) and result.state is not None:
            saved = SavedState(load_plugin("evaluator", job.type).state_version, result.state)
            kernel.baseline_states = {**kernel.baseline_states, state_name: saved}
        return attrs.evolve(result, cases=run.outputs.cases(result.cases_id))

    def _of_set_up(self, key: str) -> EvaluationResult | None:
        for owner, journal in list(self.measurer.run.budget.journals.items()):
            if owner.kind == "setup" and (done := journal.finished.get(key)):
                return structure(done.result, EvaluationResult)
        return None

    def call(self, step: str, function: Callable[[Path], Any], repeat_failure: bool = False) -> Any:
        run, key = self.measurer.run, f"{step}.1"

        def work(_: Path) -> Done:
            own = {"artifacts": run.settings.artifact, "given": self.kept_files(), **self.fields}
            with run.jobs.site.checkout(run.jobs.job(self.commit, self.node_id, 0, **own)) as path:
                value = redact_json(plain_json(function(path)))
            return Done(value, 0.0, repeat_failure and isinstance(value, dict) and "error" in value)

        if earlier := self.steps.journal.finished.get(key):
            return earlier.result
        with self.measurer.one_at_a_time(step), self.measurer.slot(self.steps):
            return self.steps.perform(key, step, work).result

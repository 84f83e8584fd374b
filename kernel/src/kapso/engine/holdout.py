"""Metrics that only the user sees: the holdout's and the `iteration_evaluator`'s."""

import copy
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.contracts.codec import plain_json
from kapso.contracts.errors import IterationEvaluationError
from kapso.contracts.judge import Verdict
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import PluginSpec, SavedState, blaming
from kapso.contracts.steps import derive_seed
from kapso.contracts.text import clip
from kapso.engine.job_steps import JobSteps
from kapso.evaluation.site import finite_metrics
from kapso.plugins import load_plugin
from kapso.run.opened import Run
from kapso.run.replay import Done, Steps
from kapso.secrets import redact, redact_json
from kapso.state.schema import Record


@attrs.frozen
class IterationEvaluationContext:
    """A finalized candidate, checked out in a detached worktree that lasts for the call."""

    iteration: int
    """Counted from 1 over the whole campaign."""
    goal: str
    workspace_dir: Path
    git_ref: str
    parent_ref: str
    node: SearchNode


@attrs.frozen
class IterationEvaluationResult:
    metrics: Mapping[str, float]
    primary_metric: str | None = None
    metadata: Mapping[str, Any] = attrs.field(factory=dict)


def _fields(result: object) -> dict[str, Any]:
    if not isinstance(result, IterationEvaluationResult):
        raise TypeError(f"it returned {type(result).__name__}, not an IterationEvaluationResult")
    metrics = finite_metrics(result.metrics)
    if odd := result.metrics.keys() - metrics.keys():
        raise ValueError(f"its metric {odd.pop()!r} is no finite number")
    if result.primary_metric not in (None, *metrics):
        raise ValueError(f"its primary metric {result.primary_metric!r} is not among its metrics")
    metadata = redact_json(plain_json(dict(result.metadata)))
    return {
        "external": metrics,
        "primary_metric": result.primary_metric,
        "external_metadata": metadata,
    }


class HoldoutSteps:
    """Adds these metrics to a record. Under the policy `raise`, a failure leaves the step open."""

    def __init__(self, run: Run, jobs: JobSteps) -> None:
        self._run, self._jobs = run, jobs
        self._strict = run.settings.iteration_evaluator_failure_policy == "raise"
        self._failed_now: set[int | None] = set()
        self._one_at_a_time = threading.Lock()

    def _failed(self, record: Record, what: str, reason: str, for_good: bool = False) -> Record:
        """A failure that is `for_good` never stops the run, since no resume could get past it."""
        subject = "the baseline" if record.node_id is None else f"node {record.node_id}"
        if self._strict and not for_good:
            raise IterationEvaluationError(f"The {what} failed on {subject}: {reason}")
        self._run.call.say(f"The {what} failed on {subject}: {clip(reason, 300)}", True, "holdout")
        text = f"{record.external_error}\n{what}: {reason}".strip()
        return attrs.evolve(record, external_error=clip(text, 4000))

    def _artifacts(self, record: Record) -> dict[str, str]:
        """The stored files that are still there, by their paths in the checkout."""
        paths = {name: self._run.outputs.path(digest) for name, digest in record.artifacts.items()}
        return {name: str(path) for name, path in paths.items() if path.is_file()}

    def holdout(self, steps: Steps, record: Record, commit: str, again: bool = False) -> Record:
        run = self._run
        later = run.settings.holdout_on == "winner" and record.node_id is not None and not again
        if not run.settings.holdout or later:
            return record
        files = self._artifacts(record)
        if gone := record.artifacts.keys() - files.keys():
            reason = f"Its artifact {min(gone)} is no longer kept."
            return self._failed(record, "holdout", reason, for_good=True)
        params: dict[str, Any] = {"command": run.settings.holdout}
        if run.settings.evaluator and not run.settings.evaluator.params.get("cases", True):
            params["cases"] = False  # as in a campaign that is older than cases
        job = run.jobs.job(
            commit,
            record.node_id,
            derive_seed(run.settings.seed, record.node_id),
            evaluator=PluginSpec("command", params),
            metric_required=False,
            baseline_state=run.state.kernel.baseline.holdout_state,
            private_temp=False,
            artifacts=run.settings.artifact,
            given=files,
        )
        result = self._jobs.perform(
            steps, "holdout", job, keep_failure=not (self._strict or again), keep_cases=True
        )
        if result.error:
            self._failed_now.add(record.node_id)
            return self._failed(
                record, "holdout", f"{result.error}\n{result.output[-1000:]}".strip()
            )
        if record.node_id is None and result.state is not None:
            version = load_plugin("evaluator", "command").state_version
            record = attrs.evolve(record, holdout_state=SavedState(version, result.state))
        return attrs.evolve(record, holdout=result.metrics, holdout_cases=result.cases_id)

    def _restore_artifacts(self, node: SearchNode) -> None:
        """A rejection can make a winner of a node whose files were removed long before."""
        run, record = self._run, self._run.state.record(node.node_id)
        if self._artifacts(record).keys() == record.artifacts.keys():
            return
        run.call.say(f"The artifacts of node {node.node_id} are gone, so it is measured again.")
        # A new journal each time, since the files of an earlier try may be gone too.
        tries = sum(owner.startswith("artifacts-") for owner in list(run.budget.journals))
        steps = run.steps(f"artifacts-{node.node_id}-{tries}", node.node_id)
        seed = derive_seed(run.settings.seed, node.node_id)
        job = run.jobs.job(node.commit, node.node_id, seed, artifacts=run.settings.artifact)
        if (result := self._jobs.perform(steps, "measure", job)).error:
            run.call.warn(f"Node {node.node_id} failed this time: {clip(result.error, 300)}")
        elif result.artifacts != record.artifacts:
            record = attrs.evolve(record, artifacts=result.artifacts, holdout={}, holdout_cases="")
            run.state.replace_record(self.holdout(steps, record, node.commit, again=True))

    def retry(self, node: SearchNode | None) -> None:
        """Run the holdout where a node, or with None the baseline, has no result of it yet."""
        state, node_id = self._run.state, node.node_id if node else None
        if node:
            self._restore_artifacts(node)
        record = state.record(node_id)
        done = record.holdout or record.holdout_cases or node_id in self._failed_now
        if done or not state.settings.holdout:
            return
        _, mark, rest = record.external_error.partition("iteration_evaluator: ")
        commit = node.commit if node else state.kernel.baseline_commit
        steps, cleared = (
            self._run.steps(f"holdout-{node_id}", node_id),
            attrs.evolve(record, external_error=""),
        )
        record = self.holdout(steps, cleared, commit, again=True)
        text = f"{record.external_error}\n{mark}{rest}".strip()
        state.replace_record(attrs.evolve(record, external_error=text))

    def verdict_on_cases(self, record: Record) -> Verdict | None:
        """Have the judge pair the holdout's cases of a record with the baseline's."""
        run, records = self._run, (self._run.state.kernel.baseline, record)
        before, after = (run.outputs.cases(each.holdout_cases) for each in records)
        if not (names := [name for name in before if name in after]):
            return None
        scores = ([cases[name]["score"] for name in names] for cases in (before, after))
        with blaming(run.plugins.label("judge")):
            return run.plugins.judge.compare_cases(run.state.objective, *scores)

    def compare_cases(self, node: SearchNode) -> None:
        state = self._run.state
        if verdict := self.verdict_on_cases(state.record(node.node_id)):
            state.kernel.holdout_verdicts[str(node.node_id)] = verdict

    def callback(self, steps: Steps, record: Record, node: SearchNode, iteration: int) -> Record:
        run, callback = self._run, self._run.call.iteration_evaluator
        if callback is None:
            return record

        def work(_: Path) -> Done:
            own = {"artifacts": run.settings.artifact, "given": self._artifacts(record)}
            job = run.jobs.job(node.commit, node.node_id, 0, **own)
            with run.jobs.site.checkout(job) as path:
                refs = node.branch_name, node.parent_branch_name
                context = IterationEvaluationContext(
                    iteration, run.settings.goal, path, *refs, copy.deepcopy(node)
                )
                try:
                    return Done(_fields(callback(context)), 0.0)
                except Exception as error:
                    reason = redact(f"{type(error).__name__}: {error}")
                    return Done({"error": reason}, 0.0, refused=self._strict)

        key = steps.next_key("external")
        if earlier := steps.journal.finished.get(key):
            fields = earlier.result
        else:
            with self._one_at_a_time, self._jobs.slot(steps):
                fields = steps.perform(key, "external", work).result
        if "error" in fields:
            return self._failed(record, "iteration_evaluator", fields["error"])
        return attrs.evolve(record, **fields)

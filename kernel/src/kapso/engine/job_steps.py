"""Runs an evaluation job as a step, and tells a failure of the candidate from an outage."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import attrs

from kapso.checkpoint.journal import StepRecord
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import RunStoppedError
from kapso.contracts.evaluation import EvaluationJob, EvaluationResult
from kapso.contracts.patterns import matches
from kapso.contracts.plugin import blaming
from kapso.evaluation.artifacts import PROBLEMS
from kapso.folders import remove
from kapso.run.opened import Run
from kapso.run.replay import Done, Steps
from kapso.run.waiting import AFTER_A_FAULT, Outage
from kapso.workspace.links import changed_files

FAILED_EVALUATION = ("check_failed", "eval_failed", "timeout")


class _Keep(NamedTuple):
    failure: bool = False
    """Whether a failure finishes the step, or leaves it to be tried again by a later call."""
    cases: bool = False
    artifacts: bool = False


def _cause(result: EvaluationResult) -> str:
    return f"{result.error} {result.output[-500:]}".strip()


class JobSteps:
    """Any thread may use it."""

    def __init__(self, run: Run) -> None:
        self._run, self._state = run, run.state
        self._capacity = self._free = run.settings.eval_workers or run.settings.workers
        self._queue, self._freed = threading.Lock(), threading.Condition()
        self._streak: list[int | None] = [*self._latest_failures()]
        """The node of each evaluation or check that failed since the last score."""
        self._down_at = -math.inf
        """When code that had passed before was last seen to fail, or to work again."""
        self._down = False
        self._unexamined: EvaluationJob | None = None
        """The control for the latest failure, if it was not run."""

    @contextlib.contextmanager
    def slot(self, steps: Steps, exclusive: bool = False) -> Iterator[None]:
        """Wait for room to evaluate. One waits at a time, so an exclusive job is not starved."""
        need = self._capacity if exclusive else 1
        with self._queue, self._freed:
            self._freed.wait_for(lambda: self._free >= need)
            steps.may_start()
            self._free -= need
        try:
            yield
        finally:
            with self._freed:
                self._free += need
                self._freed.notify()

    def perform(
        self,
        steps: Steps,
        step: str,
        job: EvaluationJob,
        subject: str = "",
        keep_failure: bool = True,
        keep_cases: bool = False,
    ) -> EvaluationResult:
        """The job's own result, from the journal if it is there. Outages are waited out."""
        key, outage = steps.next_key(step, subject or job.commit[:12]), Outage(self._run, steps)
        began, hit, passed = time.monotonic(), False, False
        keep = _Keep(keep_failure, keep_cases, artifacts=step != "holdout")
        if earlier := steps.journal.finished.get(key):
            result = structure(earlier.result, EvaluationResult)
            if not (result.error and self._is_unexamined(steps, earlier)):
                return result
            hit = (steps.journal.note("outage") or {}).get("key") == key
            last = steps.journal.steps[-1]
            passed = (last.step, last.status) == ("control", "finished") and not last.result.get(
                "error"
            )
        else:
            result = self._until_answered(steps, key, step, job, keep, outage)
        if result.error and step == "confirm":  # both sides have passed before
            result = self._until_answered(steps, key, step, job, keep, outage)
        doubted = False
        while result.error and step != "holdout" and (control := self._control_for(job)):
            self._streak.append(steps.node_id)
            with blaming(self._run.plugins.label("judge")):
                chance = self._run.plugins.judge.suspects_outage(result, len(self._streak))
            hit = hit or self._down or self._down_at > began  # as another worker found
            if not chance and self._run.budget.control_pays(steps.journal):
                chance = "possible" if result.output.strip() or result.timed_out else "likely"
            self._unexamined = None if chance or doubted or hit else control
            if self._unexamined:
                break
            if (not passed and self._was_down(steps, key, control, outage)) or hit:
                doubted = False
            elif doubted or chance == "possible":
                steps.journal.append("own_failure", key=key)
                break
            else:  # the outage may have ended between the two
                doubted = True
            began, hit, passed = time.monotonic(), False, False
            result = self._until_answered(steps, key, step, job, keep, outage)
        if not result.error and job.evaluator:
            self._streak, self._unexamined = [], None
        return result

    def examine_last_failures(self) -> None:
        """Before a call ends on failures, find out whether the next should measure them again."""
        control, self._unexamined = self._unexamined, None
        if not (control and self._run.budget.affords(1)):
            return
        steps, kernel = self._run.steps(f"outage-{len(self._state.nodes)}"), self._state.kernel
        result = self._attempt(
            steps, f"control.{len(steps.journal.steps)}", "control", control, _Keep()
        )
        if result.error and (hit := sorted({n for n in self._streak if n is not None})):
            kernel.suspects = sorted({*kernel.suspects, *hit})
            self._run.call.warn(
                f"The evaluator is down: code that passed before fails now. {_cause(result)}\n"
                f"The next call measures node {', '.join(map(str, hit))} again, also with -i 0."
            )

    def _is_unexamined(self, steps: Steps, failed: StepRecord) -> bool:
        """Whether the call ended before it was settled whose failure that was."""
        last = next(step for step in reversed(steps.journal.steps) if step.step != "control")
        return (
            last.key == failed.key
            and (steps.journal.note("own_failure") or {}).get("key") != failed.key
        )

    def _control_for(self, job: EvaluationJob) -> EvaluationJob | None:
        """The same job for code that has passed it before."""
        kernel, best = self._state.kernel, self._state.best
        job = attrs.evolve(job, artifacts=())
        if best and self._state.record(best.node_id).samples:
            return attrs.evolve(job, commit=best.commit, node_id=best.node_id, parent_state=None)
        if kernel.baseline_score is None:
            return None
        return attrs.evolve(job, commit=kernel.baseline_commit, node_id=None, parent_state=None)

    def _latest_failures(self) -> list[int]:
        """The nodes that failed since the last that has a score."""
        latest = itertools.takewhile(lambda node: node.score is None, reversed(self._state.nodes))
        own = (node for node in latest if node.node_id >= self._state.kernel.inherited_below)
        failed = (node.node_id for node in own if node.outcome in FAILED_EVALUATION)
        return sorted(n for n in failed if not self._state.record(n).agent_failed)

    def _was_down(self, steps: Steps, key: str, control: EvaluationJob, outage: Outage) -> bool:
        """Run `control` until it passes, and say whether it failed first."""
        for tries in itertools.count():
            result = self._attempt(
                steps, f"control.{len(steps.journal.steps)}", "control", control, _Keep()
            )
            if result.error or self._down:
                self._down, self._down_at = bool(result.error), time.monotonic()
            if not result.error:
                break
            if not tries:
                earlier = (steps.journal.note("outage") or {}).get("suspects", ())
                others = (n for n in self._streak if n is not None and n != steps.node_id)
                suspects = sorted({*earlier, *others})
                steps.journal.append("outage", key=key, suspects=suspects)
            self._wait(outage, f"Code that passed before fails now. {_cause(result)}", result)
        return bool(tries)

    def _until_answered(
        self,
        steps: Steps,
        key: str,
        step: str,
        job: EvaluationJob,
        keep: _Keep,
        outage: Outage,
    ) -> EvaluationResult:
        while (result := self._attempt(steps, key, step, job, keep)).retry is not False:
            try:
                self._wait(outage, f"The evaluation asks for another try. {_cause(result)}", result)
            except RunStoppedError:
                if not self._only_this_asks(steps, key, job):
                    steps.journal.append("gave_up", key=key)
                    raise
                result = attrs.evolve(result, retry=False)
                steps.perform(key, step, lambda _, own=result: Done(unstructure(own), 0.0))  # type: ignore[misc]
                break
        return result

    def _only_this_asks(self, steps: Steps, key: str, job: EvaluationJob) -> bool:
        """Whether a commit has outlasted `max_outage` twice, while other code passes."""
        again = (steps.journal.note("gave_up") or {}).get("key") == key
        if not (again and (control := self._control_for(job)) and control.commit != job.commit):
            return False
        name = f"control.{len(steps.journal.steps)}"
        return not self._attempt(steps, name, "control", control, _Keep()).error

    def _wait(self, outage: Outage, reason: str, result: EvaluationResult) -> None:
        budget = self._run.budget
        until = None if isinstance(result.retry, bool) else time.time() + result.retry
        if key := budget.exceeded():
            raise RunStoppedError(f"The evaluator is down, and the {key} is spent. {reason}")
        if not outage.wait(reason, until, AFTER_A_FAULT, budget.exceeded):
            raise RunStoppedError(
                f"The evaluator has been down for {self._run.settings.max_outage:g} s "
                f"(max_outage). No edit is lost. {reason}"
            )

    def _check_links(self) -> None:
        if changed := changed_files(self._state.kernel.linked, self._run.jobs.links):
            raise RunStoppedError(
                f"The linked file {changed[0]} has changed since the baseline was measured, "
                "perhaps by an agent, so scores would not compare. Restore it, or measure afresh "
                "with `kapso fork`."
            )

    def _execute(
        self, steps: Steps, job: EvaluationJob, log_path: Path, keep: _Keep
    ) -> EvaluationResult:
        """Run the job, and store its artifacts and cases before its step can finish."""
        outputs, owner, artifacts = self._run.outputs, steps.journal.owner, {}
        if not (job.artifacts and keep.artifacts):
            result = self._run.jobs.execute(job, log_path)
        else:
            problems = Path(f"{(folder := outputs.incoming())}{PROBLEMS}")
            try:
                job = attrs.evolve(job, artifact_folder=str(folder))
                if not (result := self._run.jobs.execute(job, log_path)).error:
                    artifacts = outputs.take_artifacts(owner, folder)
                    self._warn_of_missing(job, artifacts, problems)
            finally:
                remove(folder)
                remove(problems)
        stored = outputs.put_cases(owner, result.cases) if keep.cases and result.cases else ""
        return attrs.evolve(result, cases={}, cases_id=stored, artifacts=artifacts)

    def _warn_of_missing(
        self, job: EvaluationJob, found: Mapping[str, str], problems: Path
    ) -> None:
        who = "the baseline" if job.node_id is None else f"node {job.node_id}"
        if problems.exists():
            self._run.call.warn(f"Left out of the artifacts of {who}: {problems.read_text()}.")
        for pattern in (pattern for pattern in job.artifacts if pattern[0] != "!"):
            if not any(matches(name, [pattern]) for name in found):
                why = (
                    "no such file is kept"
                    if problems.exists()
                    else "its evaluation wrote no such file"
                )
                text = f"The artifact {pattern} of {who} is missing: {why}."
                self._run.call.say(text, warning=True, topic="artifact")

    def _attempt(
        self, steps: Steps, key: str, step: str, job: EvaluationJob, keep: _Keep
    ) -> EvaluationResult:
        result = EvaluationResult()

        def work(log_path: Path) -> Done:
            nonlocal result
            self._check_links()
            result = self._execute(steps, job, log_path, keep)
            self._check_links()
            refused = result.retry is not False or (bool(result.error) and not keep.failure)
            return Done(unstructure(result), result.cost, refused)

        try:
            with self.slot(steps, job.exclusive):
                steps.perform(key, step, work)
        finally:
            self._run.branches.restore()
        for warning in result.warnings:
            self._run.call.warn(warning)
        return result

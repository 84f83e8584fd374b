"""Measures commits: the judge decides, the executor runs, and the journal remembers."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import PluginError, RunStoppedError
from kapso.contracts.evaluation import EvaluationJob, EvaluationResult
from kapso.contracts.judge import Assessment, Final, Standing, Trial, Verdict
from kapso.contracts.plugin import SavedState, blaming
from kapso.contracts.steps import derive_seed
from kapso.engine.replay import Done, Steps
from kapso.engine.run import Run
from kapso.workspace.links import changed_files


class MeasureSteps:
    """Any thread may use it."""

    def __init__(self, run: Run) -> None:
        self._run, self.state, self.jobs, self.workspace = run, run.state, run.jobs, run.workspace
        self.plugins, self.settings = run.plugins, run.settings
        self._capacity = self._free = self.settings.eval_workers or self.settings.workers
        self._queue = threading.Lock()
        self._freed = threading.Condition()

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

    def _check_links(self) -> None:
        if changed := changed_files(self.state.kernel.linked, self.jobs.links):
            raise RunStoppedError(
                f"The linked file {changed[0]} has changed since the baseline was measured, "
                "perhaps by an agent, so scores would not compare. Restore it, or measure afresh "
                "with `kapso fork`."
            )

    def perform(
        self, steps: Steps, step: str, job: EvaluationJob, keep_failure: bool = True
    ) -> EvaluationResult:
        key = steps.next_key(step, job.commit[:12])
        if earlier := steps.journal.finished.get(key):
            return structure(earlier.result, EvaluationResult)
        result = EvaluationResult()

        def work(log_path: Path) -> Done:
            nonlocal result
            self._check_links()
            result = self.jobs.execute(job, log_path)
            self._check_links()
            return Done(unstructure(result), result.cost, bool(result.error) and not keep_failure)

        try:
            with self.slot(steps, job.exclusive):
                steps.perform(key, step, work)
        finally:
            self._run.branches.restore()
        for warning in result.warnings:
            self._run.call.warn(warning)
        return result

    def assess(
        self, steps: Steps, commit: str, node_id: int | None, parent_state: SavedState | None = None
    ) -> tuple[Assessment, SavedState | None]:
        """The judge's finding on a commit, and the state that the evaluator returned for it."""
        seed, state = derive_seed(self.settings.seed, node_id), None
        job = self.jobs.job

        def check() -> EvaluationResult:
            if not (checks := self.settings.check):
                return EvaluationResult()
            fields = {"evaluator": None, "checks": checks, "exclusive": False}
            return self.perform(steps, "check", job(commit, node_id, seed, **fields))

        def measure(seed: int) -> EvaluationResult:
            nonlocal state
            result = self.perform(
                steps, "measure", job(commit, node_id, seed, parent_state=parent_state)
            )
            if result.state is not None and (state is None or not result.error):
                state = SavedState(self.plugins.records["evaluator"].state_version, result.state)
            return result

        trial = Trial(
            node_id=node_id,
            seed=seed,
            objective=self.state.objective,
            changes=self.workspace.changes(self.state.kernel.baseline_commit, commit),
            files=self.workspace.files(commit),
            leader=None if node_id is None else self.state.standing(self.state.leader),
            check=check,
            measure=measure,
        )
        with blaming(label := self.plugins.label("judge")):
            found = structure(unstructure(self.plugins.judge.assess(trial)), Assessment)
        if (found.outcome == "scored") != (found.score is not None):
            raise PluginError(f"The {label} gave {found.outcome!r} with the score {found.score}.")
        return found, state

    def conclude(self) -> Verdict:
        state, best = self.state, self.state.best
        owner = f"verdict-{best.node_id if best else 'none'}"
        steps = self._run.steps(owner)
        commits: Mapping[int | None, str] = {None: state.kernel.baseline_commit}
        if best:
            commits = {**commits, best.node_id: best.commit}

        def measure(side: Standing, seed: int) -> EvaluationResult:
            job = self.jobs.job(commits[side.node_id], side.node_id, seed)
            return self.perform(steps, "confirm", job)

        final = Final(
            seed=derive_seed(self.settings.seed, owner),
            objective=state.objective,
            baseline=state.standing(None),
            winner=state.standing(best) if best else None,
            measure=measure,
        )
        with blaming(self.plugins.label("judge")):
            return structure(unstructure(self.plugins.judge.conclude(final)), Verdict)

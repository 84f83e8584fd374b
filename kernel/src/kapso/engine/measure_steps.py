"""Measures commits: the judge decides, the executor runs, and the journal remembers."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kapso.config.plugin_set import Team
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import PluginError, RunStoppedError
from kapso.contracts.evaluation import EvaluationJob, EvaluationResult
from kapso.contracts.judge import Assessment, Final, Standing, Survey, Trial, Verdict
from kapso.contracts.plugin import SavedState, blaming
from kapso.engine.call import Session, derive_seed
from kapso.engine.replay import Done, Steps
from kapso.evaluation.site import EvaluationSite, PreparedSite
from kapso.state.nodes import Ledger
from kapso.state.schema import KernelState
from kapso.workspace.branches import BranchGuard
from kapso.workspace.links import changed_files, links_of
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import Worktree


class Instruments:
    """The judge, the evaluator and the executor, made ready for one baseline."""

    def __init__(
        self, team: Team, kernel: KernelState, workspace: Workspace, scratch: Path
    ) -> None:
        assert team.evaluator
        self.team, self.kernel, settings = team, kernel, team.settings
        with blaming(team.label("evaluator")):
            self.commands = tuple(team.evaluator.commands())
            protected = tuple(team.evaluator.protected())
        survey = Survey(
            settings=settings,
            files=workspace.files(kernel.baseline_commit),
            commands=(*self.commands, *settings.check, *filter(None, [settings.holdout])),
            protected=(*protected, *(f"/{path}/" for path in kernel.origin.submodules)),
            noisy=team.evaluator.noisy,
            source=Path(kernel.origin.folder) if kernel.origin.folder else None,
        )
        with blaming(team.label("judge")):
            self.rules = team.judge.prepare(survey)
        record = team.records["evaluator"]
        self._objects = {} if record.distribution else {record.name: team.evaluator}
        self.site = EvaluationSite(workspace.path, scratch, self._objects)
        self.links = links_of(settings, kernel.origin)

    def job(self, commit: str, node_id: int | None, seed: int, **fields: Any) -> EvaluationJob:
        """A job for the campaign's evaluator, unless `fields` say otherwise."""
        settings = self.team.settings
        usual: dict[str, Any] = {
            "evaluator": settings.evaluator,
            "exclusive": bool(self.team.evaluator and self.team.evaluator.exclusive),
            "baseline_state": self.kernel.baseline.evaluator_state,
        }
        return EvaluationJob(
            commit=commit,
            node_id=node_id,
            seed=seed,
            setup=settings.setup,
            keep=settings.keep,
            links=self.links,
            environment=self.rules.environment,
            metric=settings.metric,
            timeout=settings.eval_timeout,
            **(usual | fields),
        )

    def execute(self, job: EvaluationJob, log_path: Path) -> EvaluationResult:
        if job.evaluator and job.evaluator.type in self._objects:
            return self.site.run(job, log_path)
        with blaming(self.team.label("executor")):
            return self.team.executor.run(job, self.site, log_path)

    def set_up(self, worktree: Worktree, node_id: int | None, log_path: Path) -> EvaluationResult:
        """Run `setup` in an editor's checkout, within the executor's sandbox if it has one."""
        seed = derive_seed(self.team.settings.seed, node_id)
        job = self.job(worktree.commit, node_id, seed, evaluator=None, exclusive=False)
        site = PreparedSite(self.site.repository, self.site.scratch, worktree.path)
        if self.team.executor.remote:
            return site.run(job, log_path)
        with blaming(self.team.label("executor")):
            return self.team.executor.run(job, site, log_path)


class Lab:
    """Any thread may use it."""

    def __init__(
        self, session: Session, ledger: Ledger, workspace: Workspace, guard: BranchGuard
    ) -> None:
        self.session, self.ledger, self.workspace, self.guard = session, ledger, workspace, guard
        self.team, self.settings = ledger.team, ledger.team.settings
        self.instruments = Instruments(self.team, ledger.kernel, workspace, session.scratch)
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
        if changed := changed_files(self.ledger.kernel.linked, self.instruments.links):
            raise RunStoppedError(
                f"The linked file {changed[0]} has changed since the baseline was measured, "
                "perhaps by an agent, so scores would not compare. Restore it, or measure afresh "
                "with `kapso fork`."
            )

    def run(
        self, steps: Steps, step: str, job: EvaluationJob, keep_failure: bool = True
    ) -> EvaluationResult:
        key = steps.next_key(step, job.commit[:12])
        if earlier := steps.journal.finished.get(key):
            return structure(earlier.result, EvaluationResult)
        result = EvaluationResult()

        def work(log_path: Path) -> Done:
            nonlocal result
            self._check_links()
            result = self.instruments.execute(job, log_path)
            self._check_links()
            return Done(unstructure(result), result.cost, bool(result.error) and not keep_failure)

        try:
            with self.slot(steps, job.exclusive):
                steps.perform(key, step, work)
        finally:
            self.guard.restore()
        for warning in result.warnings:
            self.session.say(warning, warning=True)
        return result

    def assess(
        self, steps: Steps, commit: str, node_id: int | None, parent_state: SavedState | None = None
    ) -> tuple[Assessment, SavedState | None]:
        """The judge's finding on a commit, and the state that the evaluator returned for it."""
        seed, state = derive_seed(self.settings.seed, node_id), None
        job = self.instruments.job

        def check() -> EvaluationResult:
            if not (checks := self.settings.check):
                return EvaluationResult()
            fields = {"evaluator": None, "checks": checks, "exclusive": False}
            return self.run(steps, "check", job(commit, node_id, seed, **fields))

        def measure(seed: int) -> EvaluationResult:
            nonlocal state
            result = self.run(
                steps, "measure", job(commit, node_id, seed, parent_state=parent_state)
            )
            if result.state is not None and (state is None or not result.error):
                state = SavedState(self.team.records["evaluator"].state_version, result.state)
            return result

        trial = Trial(
            node_id=node_id,
            seed=seed,
            objective=self.ledger.objective,
            changes=self.workspace.changes(self.ledger.kernel.baseline_commit, commit),
            files=self.workspace.files(commit),
            leader=None if node_id is None else self.ledger.standing(self.ledger.leader),
            check=check,
            measure=measure,
        )
        with blaming(label := self.team.label("judge")):
            found = structure(unstructure(self.team.judge.assess(trial)), Assessment)
        if (found.outcome == "scored") != (found.score is not None):
            raise PluginError(f"The {label} gave {found.outcome!r} with the score {found.score}.")
        return found, state

    def conclude(self) -> Verdict:
        ledger, best = self.ledger, self.ledger.best
        owner = f"verdict-{best.node_id if best else 'none'}"
        steps = Steps(self.session, self.session.journal(owner), None)
        commits: Mapping[int | None, str] = {None: ledger.kernel.baseline_commit}
        if best:
            commits = {**commits, best.node_id: best.commit}

        def measure(side: Standing, seed: int) -> EvaluationResult:
            job = self.instruments.job(commits[side.node_id], side.node_id, seed)
            return self.run(steps, "confirm", job)

        final = Final(
            seed=derive_seed(self.settings.seed, owner),
            objective=ledger.objective,
            baseline=ledger.standing(None),
            winner=ledger.standing(best) if best else None,
            measure=measure,
        )
        with blaming(self.team.label("judge")):
            return structure(unstructure(self.team.judge.conclude(final)), Verdict)

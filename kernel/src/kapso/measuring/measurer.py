"""Runs a job on a commit as a journalled step, and waits while the evaluator is down."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from kapso.checkpoint.files import STATE_FOLDER, writing
from kapso.checkpoint.journal import MEASUREMENTS, Journal, Owner
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import RunStoppedError
from kapso.contracts.evaluation import EvaluationJob, EvaluationResult
from kapso.contracts.judge import Reading, Standing
from kapso.contracts.patterns import matches
from kapso.contracts.plugin import blaming
from kapso.evaluation.artifacts import PROBLEMS
from kapso.folders import remove
from kapso.run.opened import Run
from kapso.run.replay import Done, Steps
from kapso.run.waiting import AFTER_A_FAULT, Outage
from kapso.workspace.links import changed_files

Passes = Callable[[EvaluationResult], bool]


def succeeded(result: EvaluationResult) -> bool:
    return not result.error


@attrs.frozen
class Order:
    """A job, and its place in a journal."""

    steps: Steps
    key: str
    job: EvaluationJob
    finishes: Passes = lambda result: True
    """Whether a result finishes the step, or leaves it to be tried when it is next asked for."""
    keeps_outputs: bool = False
    """Whether its cases are stored, and its artifacts unless it was given some."""

    @property
    def step(self) -> str:
        return self.key.partition(".")[0]


class Measurer:
    """Any thread may use it."""

    def __init__(self, run: Run) -> None:
        self.run, self._state = run, run.state
        self._capacity = self._free = run.settings.eval_workers or run.settings.workers
        self._queue, self._freed = threading.Lock(), threading.Condition()
        self._links_due = 0.0
        self.created: set[str] | None = None
        """While the baseline is first tried, the files that its jobs have created."""
        self.one_at_a_time = functools.cache(lambda *key: threading.Lock())
        """Gives the lock of this name."""
        self.time_limits: Mapping[str, float] = {}
        """By step, in place of the campaign's."""

    def time_limits_from(self, journal: Journal, commit: str) -> dict[str, float]:
        """By step, from the slowest job that passed on this commit."""
        own = (s for s in journal.finished.values() if commit[:12] in s.key)
        passed = sorted((s.seconds, s.step) for s in own if not s.result.get("error"))
        with blaming(self.run.plugins.label("judge")):
            return {step: self.run.plugins.judge.time_limit(seconds) for seconds, step in passed}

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

    def measure(self, order: Order, judged: bool = True) -> EvaluationResult:
        """The job's result, from the journal if it is there.

        One that is `judged` is taken again for as long as the judge puts it down to an outage.
        """
        journal, outage = order.steps.journal, Outage(self.run, order.steps)
        if earlier := journal.finished.get(order.key):
            result = structure(earlier.result, EvaluationResult)
            # Whatever came after it shows that the judge had accepted it.
            judged &= (
                next(s for s in reversed(journal.steps) if s.step != "control").key == order.key
            )
        else:
            result = self._until_answered(order, outage)
        while judged and (known := self._known(order)):
            with blaming(self.run.plugins.label("judge")):
                if not self.run.plugins.judge.measures_again(
                    self._reading(order, result, known, outage)
                ):
                    break
            result = self._until_answered(order, outage)
        self._remove_scratch(order)
        if result.outputs is not None and not result.error:
            (created := set() if self.created is None else self.created).update(result.outputs)
            if order.step in MEASUREMENTS or self._state.kernel.outputs is not None:
                self._note_outputs(created)
        return result

    def _note_outputs(self, names: set[str]) -> None:
        """What the user lets candidates edit, or keeps between jobs, stays where it is."""
        settings = self.run.settings
        kept = [f"/{Path(path).as_posix()}" for path in settings.keep]
        own = (name for name in names if name not in settings.editable and not matches(name, kept))
        self._state.kernel.outputs = tuple(sorted({*own, *(self._state.kernel.outputs or ())}))

    def examine_last_results(self) -> None:
        """Before a call ends, find out whether the next should measure some nodes again."""
        run, kernel = self.run, self._state.kernel
        if not ((known := self._known(None)) and run.budget.affords(1)):
            return
        if known.score == 0:  # which may be the very result that is in doubt
            known = self._state.standing(None) or known
        job = run.jobs.job(
            known.commit, known.node_id, run.settings.seed, checks=run.settings.check
        )

        def control(on_baseline: bool = False) -> EvaluationResult:
            steps = run.steps(Owner("outage", detail=f"at{len(self._state.nodes)}"))
            return self._control(Order(steps, "", job), known, lambda _: False, None, on_baseline)

        with blaming(run.plugins.label("judge")):
            cause, hit = run.plugins.judge.suspects(control)
        if hit:
            kernel.suspects = sorted({*kernel.suspects, *hit})
            run.call.warn(
                f"The evaluator is down: code that passed before fails now. {cause}\n"
                f"The next run measures node {', '.join(map(str, hit))} again, also with -i 0."
            )

    def try_fence(self) -> None:
        """Stop if the baseline, which was measured without the fence, cannot pass inside it."""
        run = self.run
        if known := self._state.standing(None):
            job = run.jobs.job(known.commit, None, run.settings.seed, checks=run.settings.check)
            steps = run.steps(Owner("outage", detail="fence"))
            self._control(Order(steps, "", job), known, lambda result: False)

    def _known(self, order: Order | None) -> Standing | None:
        """Code that has passed before. In the audit it is the best node that is in doubt."""
        best = self._state.best
        audited = best and order and (order.step == "confirm" or order.job.commit == best.commit)
        audited = audited and order and order.job.node_id is not None
        own = best and not audited and self._state.record(best.node_id).samples
        return self._state.standing(best if own else None)

    def _control(
        self,
        order: Order,
        known: Standing,
        passes: Passes = succeeded,
        seed: int | None = None,
        on_baseline: bool = False,
    ) -> EvaluationResult:
        journal, job = order.steps.journal, order.job
        known = (on_baseline and self._state.standing(None)) or known
        job = attrs.evolve(
            job,
            commit=known.commit,
            node_id=known.node_id,
            seed=job.seed if seed is None else seed,
            parent_state=None,
        )
        key = f"control.{order.key}.{sum(step.key == order.key for step in journal.steps)}"
        if earlier := journal.finished.get(key):
            return structure(earlier.result, EvaluationResult)
        result = self._attempt(control := Order(order.steps, key, job, passes))
        self._remove_scratch(control)
        if result.error and result.denied:  # which no waiting mends
            raise RunStoppedError(
                f"Code that passed before has to write elsewhere. {result.error}\n"
                "To go on, resume with --writable PATH, or with --no-fence."
            )
        return result

    def _reading(
        self, order: Order, result: EvaluationResult, known: Standing, outage: Outage
    ) -> Reading:
        journal, key = order.steps.journal, order.key
        attempts = sum(s.key == key and s.status == "finished" for s in journal.steps)
        note = journal.note("outage") or {}

        def wait(reason: str, suspects: Sequence[int]) -> None:
            named = sorted({*note.get("suspects", ()), *suspects})
            journal.append("outage", key=key, attempts=attempts, suspects=named)
            self._wait(outage, reason, None)

        return Reading(
            result=result,
            node_id=order.steps.node_id,
            step=order.step,
            started_at=journal.latest(key).started_at,
            attempts=attempts,
            was_down=(note.get("key"), note.get("attempts", attempts)) == (key, attempts),
            known=known,
            control=functools.partial(self._control, order, known),
            control_pays=lambda: self.run.budget.control_pays(journal),
            wait=wait,
            history=self._state.nodes,
            memory=self._state.kernel.judge_memory,
        )

    def _until_answered(self, order: Order, outage: Outage) -> EvaluationResult:
        journal = order.steps.journal
        while (result := self._attempt(order)).retry is not False:
            until = None if isinstance(result.retry, bool) else time.time() + result.retry
            cause = f"{result.error} {result.output[-500:]}".strip()
            try:
                self._wait(outage, f"The evaluation asks for a retry. {cause}", until)
            except RunStoppedError:
                # It is the commit's own failure once it has outlasted two waits and others pass.
                again = (journal.note("gave_up") or {}).get("key") == order.key
                known = self._known(order) if again else None
                if (
                    not known
                    or known.commit == order.job.commit
                    or self._control(order, known).error
                ):
                    journal.append("gave_up", key=order.key)
                    raise
                done = Done(unstructure(result := attrs.evolve(result, retry=False)), 0.0)
                order.steps.perform(order.key, order.step, lambda _: done)  # noqa: B023
                break
        return result

    def _wait(self, outage: Outage, reason: str, until: float | None) -> None:
        budget = self.run.budget
        if key := budget.exceeded():
            raise RunStoppedError(f"The evaluator is down, and the {key} is spent. {reason}")
        if not outage.wait(reason, until, AFTER_A_FAULT, budget.exceeded):
            raise RunStoppedError(
                f"The evaluator has been down for {self.run.settings.max_outage:g} s "
                f"(max_outage). No edit is lost. {reason}"
            )

    def _remove_scratch(self, order: Order) -> None:
        with writing(folder := self._scratch(order)):
            remove(folder)

    def _scratch(self, order: Order) -> Path:
        return (
            self.run.folder / STATE_FOLDER / "scratch" / f"{order.steps.journal.owner}.{order.key}"
        )

    def _check_links(self) -> None:
        """However much data is linked, this takes no more than a twentieth of the time."""
        if (began := time.monotonic()) < self._links_due:
            return
        changed = changed_files(self._state.kernel.linked, self.run.jobs.links)
        if not changed and (took := time.monotonic() - began) > 0.05:
            self._links_due = began + 20 * took
        if changed:
            raise RunStoppedError(
                f"The linked {changed[0]} has changed since the baseline was measured, so scores "
                "would not compare. Restore it, or measure afresh with `kapso fork`."
            )

    def _execute(self, order: Order, log_path: Path) -> EvaluationResult:
        """Run the job, and store its artifacts and cases before its step can finish."""
        outputs, owner, artifacts = self.run.outputs, order.steps.journal.owner, {}
        with writing(scratch := self._scratch(order)):
            scratch.mkdir(parents=True, exist_ok=True)
        known, job = self._state.kernel.outputs, order.job
        first = self.created is not None or (known is None and order.step in MEASUREMENTS)
        learns = first and job.node_id is None
        absent = None if learns and not job.outputs else (*(known or ()), *(job.outputs or ()))
        job = attrs.evolve(job, scratch=str(scratch), outputs=absent)
        if job.node_id is not None:
            step = "measure" if order.step in MEASUREMENTS else order.step
            limit = self.run.time_limit(step, self.time_limits)
            job = attrs.evolve(job, timeout=min(job.timeout or limit, limit))
        if not (job.artifacts and order.keeps_outputs and job.metric_required):
            result = self.run.jobs.execute(job, log_path)
        else:
            problems = Path(f"{(folder := outputs.incoming())}{PROBLEMS}")
            try:
                job = attrs.evolve(job, artifact_folder=str(folder))
                if not (result := self.run.jobs.execute(job, log_path)).error:
                    artifacts = outputs.take_artifacts(owner, folder)
                    self._warn_of_missing(job, artifacts, problems)
            finally:
                remove(folder)
                remove(problems)
        stored = (
            outputs.put_cases(owner, result.cases) if order.keeps_outputs and result.cases else ""
        )
        return attrs.evolve(result, cases={}, cases_id=stored, artifacts=artifacts)

    def _warn_of_missing(
        self, job: EvaluationJob, found: Mapping[str, str], problems: Path
    ) -> None:
        who = "the baseline" if job.node_id is None else f"node {job.node_id}"
        why = "its evaluation wrote no such file"
        if problems.exists():
            why = "no such file is kept"
            self.run.call.warn(f"Left out of the artifacts of {who}: {problems.read_text()}.")
        for pattern in (pattern for pattern in job.artifacts if pattern[0] != "!"):
            if not any(matches(name, [pattern]) for name in found):
                text = f"The artifact {pattern} of {who} is missing: {why}."
                self.run.call.say(text, warning=True, topic="artifact")

    def _attempt(self, order: Order) -> EvaluationResult:
        result = EvaluationResult()

        def work(log_path: Path) -> Done:
            nonlocal result
            self._check_links()
            result = self._execute(order, log_path)
            self._check_links()
            refused = result.retry is not False or not order.finishes(result)
            return Done(unstructure(result), result.cost, refused)

        try:
            with self.slot(order.steps, order.job.exclusive):
                order.steps.perform(order.key, order.step, work)
        finally:
            self.run.branches.restore()
        for warning in result.warnings:
            self.run.call.warn(warning)
        return result

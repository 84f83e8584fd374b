"""Settles what `main` is and what it scores, with an agent writing the evaluation if need be."""

from collections.abc import Iterable

import attrs

from kapso.checkpoint.journal import Owner
from kapso.config.fingerprint import storable
from kapso.contracts.agent import ROLES
from kapso.contracts.errors import BaselineError, ConfigurationError
from kapso.contracts.evaluation import EVALUATION_FOLDER
from kapso.contracts.judge import Assessment
from kapso.contracts.nodes import BASELINE_BRANCH, Parent
from kapso.contracts.plugin import blaming
from kapso.contracts.strategy import Proposal
from kapso.contracts.text import clip
from kapso.engine.bench import CandidateBench
from kapso.engine.candidate import CandidateMaker
from kapso.measuring.amending import note_baseline
from kapso.measuring.results import Finding
from kapso.measuring.subjects import CommitSubject
from kapso.run.opened import Run
from kapso.state.schema import Record
from kapso.workspace import root
from kapso.workspace.linking import make_links
from kapso.workspace.links import linked_data, linked_files
from kapso.workspace.suite import write_suite


class Baseline:
    """The steps of a campaign's set-up. They are journalled, so a kill repeats none."""

    def __init__(self, run: Run, name: str) -> None:
        """The run's baseline is still the commit that the campaign starts from."""
        self.run, self.plugins, self.kernel = run, run.plugins, run.state.kernel
        self.maker, self.source = CandidateMaker(run), self.kernel.baseline_commit
        self.steps = run.steps(Owner("setup", detail=name))
        self._found: dict[str, Finding] = {}
        self._earlier_steps = len(self.steps.journal.steps)
        self._written = self.plugins.evaluator is None

    def _with_suite_of(self, commit: str) -> str:
        suite = self.run.workspace.folder_id(commit, EVALUATION_FOLDER)
        return self.run.workspace.with_folder(self.source, EVALUATION_FOLDER, suite)

    def _try(self, commit: str) -> bool:
        """Make `commit` the baseline. False if there is no way to evaluate it."""
        if self._written:
            with blaming(self.plugins.label("workflow")):
                spec = self.plugins.workflow.find_evaluator(self.run.workspace.files(commit))
            if spec is None:
                return False
            self.plugins.adopt_evaluator(spec)
            self.kernel.settings = storable(self.plugins.settings)
        if self._written or commit != self.kernel.baseline_commit:
            self.kernel.baseline_commit = commit
            self.run = self.run.with_new_baseline()
            self.maker = CandidateMaker(self.run)
        return True

    def _subject(self, commit: str) -> CommitSubject:
        return self.maker.assessor.subject(self.steps, commit, None)

    def _assess(self, commit: str) -> Finding:
        if not self._try(commit):
            error = f"There is no evaluation to run in {EVALUATION_FOLDER}/."
            return Finding(Assessment(outcome="eval_failed", error=error))
        if commit not in self._found:
            self._found[commit] = self.maker.assessor.assess(self._subject(commit))
        return self._found[commit]

    def _write_evaluation(self) -> str:
        brief = self.run.brief(None, Proposal(Parent.baseline()), rules=(), commands=())
        bench = CandidateBench(
            self.maker.assessor,
            self.maker.agents,
            self.steps,
            brief,
            self.source,
            lambda c: self._assess(self._with_suite_of(c)),
        )
        self.run.call.say(
            f"No evaluator is given, so the agent writes one in {EVALUATION_FOLDER}/."
        )
        with blaming(self.plugins.label("workflow")):
            self.plugins.workflow.write_evaluation(bench)
        commit = self._with_suite_of(bench.commit)
        if not self._try(commit):
            raise self._failure(
                f"The agent wrote no evaluation. {bench.measure().error}\nGive --eval CMD."
            )
        text = clip(self.run.workspace.diff(self.source, commit), 8000)
        self.run.call.say(f"Every candidate will be measured by this evaluation:\n{text}")
        return commit

    def _failure(self, message: str, metrics: Iterable[str] = ()) -> BaselineError:
        # The cause may lie outside the repository, so the same command has to try afresh.
        self.steps.journal.append("reset", durable=True)
        (error := BaselineError(message)).metrics = tuple(metrics)
        return error

    def settle(self, measure: bool = True) -> Run:
        """Put the suite on `main`, and unless its score is known, measure it.

        Returns the run to go on with.
        """
        settings, workspace = self.plugins.settings, self.run.workspace
        commit = self.source
        self.run.branches.expect({BASELINE_BRANCH: workspace.tip(BASELINE_BRANCH) or commit})
        if settings.eval_dir and measure:
            commit = workspace.with_folder(
                commit, EVALUATION_FOLDER, write_suite(workspace, settings.eval_dir)
            )
        if not self._try(commit):
            if settings.eval_dir:
                raise ConfigurationError(
                    f"Give --eval CMD to say how the suite in {settings.eval_dir} is run."
                )
            commit = self._write_evaluation()
        for note in self.run.jobs.rules.notes:
            self.run.call.say(note, topic="guards")
        if measure:
            self._measure(commit)
        else:
            self._check_metrics()
        if workspace.tip(BASELINE_BRANCH) != commit:
            workspace.set_branch(BASELINE_BRANCH, commit)
        self.run.branches.expect({BASELINE_BRANCH: commit})
        if workspace.repo.head_is_detached:
            root.check_out(workspace, BASELINE_BRANCH)
        make_links(workspace.path, self.run.jobs.links)
        return self.run

    def _check_metrics(self) -> None:
        seen = self.kernel.baseline_metrics
        for name in self.plugins.settings.trade_off if seen else ():
            if name not in seen:
                raise ConfigurationError(
                    f"'trade_off' names the metric {name!r}, which the baseline did not give. "
                    f"Metrics seen: {', '.join(seen)}."
                )

    def _heed_fence(self) -> None:
        """Refuse if the fence failed a job since the last edit, for no candidate could pass."""
        for step in reversed(self.steps.journal.steps[self._earlier_steps :]):
            result = step.result if isinstance(step.result, dict) else {}
            if step.step in ROLES:
                return
            if result.get("error") and result.get("denied"):
                raise self._failure(f"The baseline has to write elsewhere. {result['error']}")

    def _linked(self) -> dict[str, str]:
        jobs, settings = self.run.jobs, self.plugins.settings
        named = linked_files(jobs.links, [*jobs.survey.commands, settings.setup or ""])
        return named | linked_data(jobs.links, settings.writable)

    def _measure(self, commit: str) -> None:
        kernel = self.kernel
        kernel.baseline, kernel.baseline_score, kernel.linked = Record(), None, {}
        kernel.judge_memory, kernel.baseline_states, kernel.outputs = None, {}, None
        if (before := self._linked()) and not self.steps.journal.note("linked"):
            self.steps.journal.append("linked", digests=before)
        found = (finding := self._assess(commit)).assessment
        if found.score is None:
            self._heed_fence()
            cause = f"{found.error}\n{found.output[-4000:]}".strip()
            empty = not len(self.run.workspace.tree(self.source))
            if not (empty or self.plugins.settings.allow_failing_baseline):
                raise self._failure(
                    f"The baseline has no score. {cause}\n"
                    "Mend the evaluation, or go on without a score with --allow-failing-baseline.",
                    found.metrics if self.plugins.settings.metric not in found.metrics else (),
                )
            self.run.call.say(f"The baseline has no score. {found.error}", warning=not empty)
        note_baseline(self.maker.assessor, self._subject(commit), finding)
        self._heed_fence()
        self._check_metrics()
        if breach := kernel.baseline_breach:
            words = f"The baseline breaks a constraint, which is allowed for it alone: {breach}"
            kernel.notes += [words] * (words not in kernel.notes)
        if note := self.steps.journal.note("linked"):  # what the evaluation changed is its output
            kernel.linked = dict(sorted(note["digests"].items() & self._linked().items()))
        seconds = round(sum(step.seconds for step in self.steps.journal.steps), 3)
        kernel.baseline = attrs.evolve(kernel.baseline, seconds=seconds)

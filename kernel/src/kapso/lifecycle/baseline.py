"""Settles what `main` is and what it scores, with an agent writing the evaluation if need be."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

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
from kapso.secrets import redact
from kapso.state.schema import Record
from kapso.workspace import root
from kapso.workspace.linking import make_links
from kapso.workspace.links import linked_data, linked_files
from kapso.workspace.suite import write_suite


class _SetUpBench(CandidateBench):
    def __init__(self, baseline: "Baseline", commit: str) -> None:
        self._baseline, run, maker = baseline, baseline.run, baseline.maker
        explicit, folder = tuple(baseline.kernel.explicit), baseline.kernel.origin.folder
        brief = run.brief(
            None, Proposal(Parent.baseline()), rules=(), commands=(), explicit=explicit
        )
        super().__init__(maker.assessor, maker.agents, baseline.steps, brief, commit, self._judged)
        self.source, self.told = Path(folder) if folder else None, list[tuple[str, bool]]()

    def kept(self) -> str:
        return self._baseline.with_suite_of(self.commit)

    def _judged(self, _: str) -> Finding:
        return self._baseline.assess(self.kept())

    def finding(self) -> Finding:
        return self._judged("") if self._baseline.take(self.kept()) else super().finding()

    def files(self) -> Mapping[str, bytes]:
        return self._workspace.files(self.kept())

    def subject(self, replaced: Mapping[str, bytes] = {}) -> CommitSubject:
        self._baseline.take(commit := self.kept())
        commit = self._workspace.with_contents(commit, replaced) if replaced else commit
        return self._baseline.subject(commit)

    def adopt(self, settings: Mapping[str, Any]) -> None:
        self._baseline.adopted = {k: v for k, v in settings.items() if k not in self.brief.explicit}
        self._baseline.take(self.kept())
        self._agents = self._baseline.maker.agents

    def tell(self, text: str, warning: bool = False) -> None:
        self.told.append((text, warning))


class Baseline:
    """The steps of a campaign's set-up. They are journalled, so a kill repeats none."""

    def __init__(self, run: Run, name: str) -> None:
        """The run's baseline is still the commit that the campaign starts from."""
        self.run, self.plugins, self.kernel = run, run.plugins, run.state.kernel
        self.maker, self.source = CandidateMaker(run), self.kernel.baseline_commit
        self.steps = run.steps(Owner("setup", detail=name))
        self._found: dict[tuple[str, str], Finding] = {}
        self._earlier_steps = len(self.steps.journal.steps)
        self._given, self._written = self.plugins.settings, self.plugins.evaluator is None
        self.adopted: dict[str, Any] = {}

    def with_suite_of(self, commit: str) -> str:
        suite = self.run.workspace.folder_id(commit, EVALUATION_FOLDER)
        return self.run.workspace.with_folder(self.source, EVALUATION_FOLDER, suite)

    def take(self, commit: str) -> bool:
        """Make `commit` the baseline. False if there is no way to evaluate it."""
        if self._written:
            with blaming(self.plugins.label("workflow")):
                spec = self.plugins.workflow.find_evaluator(self.run.workspace.files(commit))
            self.plugins.adopt(self._given, {"evaluator": spec, **self.adopted})
            self.kernel.settings = storable(self.plugins.settings)
        if self._written or commit != self.kernel.baseline_commit:
            self.kernel.baseline_commit = commit
            self.run = self.run.with_new_baseline()
            self.maker = CandidateMaker(self.run)
            self.run.workspace.configure(self.run.jobs.left_out)
        return self.plugins.evaluator is not None

    def subject(self, commit: str) -> CommitSubject:
        return self.maker.assessor.subject(self.steps, commit, None)

    def assess(self, commit: str) -> Finding:
        if not self.take(commit):
            error = f"There is no evaluation to run in {EVALUATION_FOLDER}/."
            return Finding(Assessment(outcome="eval_failed", error=error))
        if (key := (commit, repr(self.adopted))) not in self._found:
            self._found[key] = self.maker.assessor.assess(self.subject(commit))
        return self._found[key]

    def _set_up(self, commit: str) -> str:
        """Let the workflow take the suite that `commit` has, or have one written."""
        run, workflow, written = self.run, self.plugins.workflow, not self.take(commit)
        if written and (suite := self._given.eval_dir):
            raise ConfigurationError(f"Give --eval CMD to say how the suite in {suite} is run.")
        if written:
            run.call.say(f"No evaluator is given, so the agent writes one in {EVALUATION_FOLDER}/.")
        bench = _SetUpBench(self, commit)
        with blaming(self.plugins.label("workflow")):
            (workflow.write_evaluation if written else workflow.take_evaluation)(bench)
        if not self.take(commit := bench.kept()):
            raise self._failure(
                f"The agent wrote no evaluation. {bench.measure().error}\nGive --eval CMD."
            )
        if written:
            text = clip(run.workspace.diff(self.source, commit), 8000)
            run.call.say(f"Every candidate will be measured by this evaluation:\n{text}")
        for text, warning in bench.told:
            run.call.say(text, warning)
            self.kernel.notes += [redact(text)] * warning
        self.kernel.doubts = list(self.run.jobs.rules.doubts)
        for doubt in self.kernel.doubts:
            run.call.say(doubt, warning=True, topic="doubt")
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
        if self._written:
            commit = self._set_up(commit)
        self.take(commit)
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
        named = linked_files(jobs.links, jobs.rules.inputs)
        return named | linked_data(jobs.links, settings.writable)

    def _measure(self, commit: str) -> None:
        kernel = self.kernel
        kernel.baseline, kernel.baseline_score, kernel.linked = Record(), None, {}
        kernel.judge_memory, kernel.baseline_states, kernel.outputs = None, {}, None
        if (before := self._linked()) and not self.steps.journal.note("linked"):
            self.steps.journal.append("linked", digests=before)
        (measurer := self.maker.assessor.measurer).created = set()
        found = (finding := self.assess(commit)).assessment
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
        try:
            note_baseline(self.maker.assessor, self.subject(commit), finding)
        except BaselineError as error:  # a probe's refusal
            raise self._failure(str(error)) from None
        measurer.created = None
        self._heed_fence()
        self._check_metrics()
        if breach := kernel.baseline_breach:
            words = f"The baseline breaks a constraint, which is allowed for it alone: {breach}"
            kernel.notes += [words] * (words not in kernel.notes)
        if note := self.steps.journal.note("linked"):  # what the evaluation changed is its output
            kernel.linked = dict(sorted(note["digests"].items() & self._linked().items()))
        seconds = round(sum(step.seconds for step in self.steps.journal.steps), 3)
        kernel.baseline = attrs.evolve(kernel.baseline, seconds=seconds)

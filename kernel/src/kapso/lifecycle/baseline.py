"""Settles what `main` is and what it scores, with an agent writing the evaluation if need be."""

import attrs

from kapso.checkpoint.journal import Journal
from kapso.contracts.errors import ConfigurationError, RunStoppedError
from kapso.contracts.evaluation import EVALUATION_FOLDER
from kapso.contracts.judge import Assessment
from kapso.contracts.nodes import BASELINE_BRANCH, Parent
from kapso.contracts.plugin import SavedState, blaming
from kapso.contracts.strategy import Proposal
from kapso.contracts.text import clip
from kapso.engine.bench import CandidateBench
from kapso.engine.replay import Steps
from kapso.engine.run import Campaign
from kapso.lifecycle.preflight import storable
from kapso.state.schema import Record
from kapso.workspace import root
from kapso.workspace.links import linked_files
from kapso.workspace.suite import write_suite
from kapso.workspace.worktrees import make_links


class BaselineError(RunStoppedError):
    """`main` has no score."""


class Baseline:
    """The steps of a campaign's set-up. They are journalled, so a kill repeats none."""

    def __init__(self, campaign: Campaign, journal: Journal, source: str) -> None:
        self.campaign, self.source = campaign, source
        self.team, self.kernel = campaign.ledger.team, campaign.ledger.kernel
        self.steps = Steps(campaign.session, journal, None)
        self._found: dict[str, tuple[Assessment, SavedState | None]] = {}
        self._written = self.team.evaluator is None

    def _with_suite_of(self, commit: str) -> str:
        suite = self.campaign.workspace.folder_id(commit, EVALUATION_FOLDER)
        return self.campaign.workspace.with_folder(self.source, EVALUATION_FOLDER, suite)

    def _equip(self, commit: str) -> bool:
        """Make `commit` the baseline. False if there is no way to evaluate it."""
        self.kernel.baseline_commit = commit
        if self._written:
            with blaming(self.team.label("workflow")):
                spec = self.team.workflow.find_evaluator(self.campaign.workspace.files(commit))
            if spec is None:
                return False
            self.team.adopt_evaluator(spec)
            self.kernel.settings = storable(self.team.settings)
        self.campaign.equip()
        return True

    def _assess(self, commit: str) -> tuple[Assessment, SavedState | None]:
        if not self._equip(commit):
            error = f"There is no evaluation to run in {EVALUATION_FOLDER}/."
            return Assessment(outcome="eval_failed", error=error), None
        if commit not in self._found:
            self._found[commit] = self.campaign.lab.assess(self.steps, commit, None)
        return self._found[commit]

    def _write_evaluation(self) -> str:
        campaign = self.campaign
        brief = campaign.brief(None, Proposal(Parent.baseline()), rules=(), commands=())
        bench = CandidateBench(
            campaign.desk,
            self.steps,
            brief,
            self.source,
            lambda c: self._assess(self._with_suite_of(c)),
        )
        campaign.session.say(
            f"No evaluator is given, so the agent writes one in {EVALUATION_FOLDER}/."
        )
        with blaming(self.team.label("workflow")):
            self.team.workflow.write_evaluation(bench)
        commit = self._with_suite_of(bench.commit)
        if not self._equip(commit):
            raise self._failure(
                f"The agent wrote no evaluation. {bench.measure().error}\nGive --eval CMD."
            )
        text = clip(campaign.workspace.diff(self.source, commit), 8000)
        campaign.session.say(f"Every candidate will be measured by this evaluation:\n{text}")
        return commit

    def _failure(self, message: str) -> BaselineError:
        # The cause may lie outside the repository, so the same command has to try afresh.
        self.steps.journal.append("reset", durable=True)
        return BaselineError(message)

    def settle(self, measure: bool = True) -> None:
        """Put the suite on `main`, and unless its score is known, measure it."""
        campaign, settings, workspace = self.campaign, self.team.settings, self.campaign.workspace
        commit = self.source
        campaign.guard.expect({BASELINE_BRANCH: workspace.tip(BASELINE_BRANCH) or commit})
        if settings.eval_dir and measure:
            commit = workspace.with_folder(
                commit, EVALUATION_FOLDER, write_suite(workspace, settings.eval_dir)
            )
        if not self._equip(commit):
            if settings.eval_dir:
                raise ConfigurationError(
                    f"Give --eval CMD to say how the suite in {settings.eval_dir} is run."
                )
            commit = self._write_evaluation()
        for note in campaign.lab.instruments.rules.notes:
            campaign.session.say(note)
        if measure:
            self._measure(commit)
        if workspace.tip(BASELINE_BRANCH) != commit:
            workspace.set_branch(BASELINE_BRANCH, commit)
        campaign.guard.expect({BASELINE_BRANCH: commit})
        if workspace.repo.head_is_detached:
            root.check_out(workspace, BASELINE_BRANCH)
        make_links(workspace.path, campaign.desk.links)

    def _linked(self) -> dict[str, str]:
        instruments, settings = self.campaign.lab.instruments, self.team.settings
        commands = [*instruments.commands, *settings.check, settings.holdout or ""]
        return linked_files(instruments.links, commands)

    def _measure(self, commit: str) -> None:
        kernel, campaign = self.kernel, self.campaign
        kernel.baseline, kernel.baseline_score, kernel.linked = Record(), None, {}
        if (before := self._linked()) and not self.steps.journal.note("linked"):
            self.steps.journal.append("linked", digests=before)
        found, state = self._assess(commit)
        if found.score is None:
            cause = f"{found.error}\n{found.output[-4000:]}".strip()
            empty = not len(campaign.workspace.tree(self.source))
            if not (empty or self.team.settings.allow_failing_baseline):
                raise self._failure(
                    f"The baseline has no score. {cause}\n"
                    "Mend the evaluation, or go on without a score with --allow-failing-baseline."
                )
            campaign.session.say(f"The baseline has no score. {found.error}", warning=not empty)
        kernel.baseline_score, kernel.baseline_metrics = found.score, found.metrics
        record = kernel.baseline = Record(samples=found.samples, evaluator_state=state)
        if found.score is not None:
            record = campaign.observer.holdout(self.steps, record, commit)
        if note := self.steps.journal.note("linked"):  # what the evaluation changed is its output
            kernel.linked = dict(sorted(note["digests"].items() & self._linked().items()))
        seconds = round(sum(step.seconds for step in self.steps.journal.steps), 3)
        kernel.baseline = attrs.evolve(record, seconds=seconds)

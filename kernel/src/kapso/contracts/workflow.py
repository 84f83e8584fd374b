"""The workflow contract: how one candidate is made."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import attrs

from kapso.contracts.agent import Role
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.judge import Assessment
from kapso.contracts.nodes import Objective, SearchNode
from kapso.contracts.plugin import Plugin, PluginSpec
from kapso.contracts.probe import ProbeResult, Subject
from kapso.contracts.settings import Settings
from kapso.contracts.strategy import Proposal


@attrs.frozen(kw_only=True)
class Brief:
    """What is known when a candidate starts. It holds no holdout or external metric."""

    settings: Settings
    objective: Objective
    node_id: int | None
    """None while the evaluation is being written."""
    proposal: Proposal
    parent: SearchNode | None
    best: SearchNode | None
    history: Sequence[SearchNode]
    inspirations: tuple[SearchNode, ...]
    feedback: str | None
    steering: tuple[str, ...]
    rules: tuple[str, ...]
    """The judge's notes on what is protected."""
    commands: tuple[str, ...]
    """What the evaluator runs."""
    rejections: Mapping[int, str] = attrs.field(factory=dict)
    """The nodes that the user rejected, with the reasons."""
    in_flight: Mapping[int, Proposal] = attrs.field(factory=dict)
    """The other candidates that have no result yet."""
    conflicts: tuple[str, ...] = ()
    """With `proposal.merge`: the files in which the merge kept the parent's side of a conflict."""
    by_hand: bool = False
    """Whether a person waits for `implement`, which then has to be called."""
    explicit: tuple[str, ...] = ()
    """The dotted keys of the settings that the user gave. The others are defaults."""


@attrs.frozen(kw_only=True)
class Evidence:
    """What was measured of a node or the baseline."""

    metrics: Mapping[str, float]
    samples: tuple[float, ...]
    seconds: float | None
    """Of one measurement."""
    feedback: str
    output: str
    """The evaluator's own words."""
    cases: Mapping[str, Mapping[str, Any]]
    """By name, each with `score` and `feedback`."""
    probes: Mapping[str, ProbeResult] = attrs.field(factory=dict)
    probe_cases: Mapping[str, Mapping[str, Mapping[str, Any]]] = attrs.field(factory=dict)
    """By probe, of those that the editor sees. Asking for the parent's evidence runs them."""


@attrs.frozen(kw_only=True)
class Reply:
    """An agent's answer."""

    text: str = ""
    result: Any = None
    error: str | None = None
    changed: bool = False
    """Whether an edit made a new commit."""


class Bench(Protocol):
    """The only way in which a workflow acts.

    Each call is journalled. After a restart the workflow runs again from the top, and finished
    calls return what they returned before, so it must make the same calls for the same results.
    The calls that may return None do so if no agent has the role or the budget is spent.
    """

    @property
    def brief(self) -> Brief: ...

    def can(self, role: Role) -> bool:
        """Whether an agent has this role."""

    def reads_prompts(self, role: Role) -> bool:
        """Whether the prompt for this role is worth writing."""

    def runs_commands(self, role: Role) -> bool:
        """Whether whoever has this role can run commands."""

    def has_finished(self, role: Role) -> bool:
        """Whether a call in this role has finished, perhaps before a restart.

        The brief may be newer after a restart, and this keeps a choice that rested on it the same.
        """

    def ask(
        self,
        role: Role,
        prompt: str,
        final_schema: Mapping[str, Any] | None = None,
        continues: bool = False,
    ) -> Reply | None:
        """Run an agent read-only at the present commit, or go on with the last review's talk."""

    def can_measure(self) -> bool:
        """Whether the implementer has a way to ask for measurements."""

    def implement(self, prompt: str, tries: int = 0) -> Reply:
        """Run the implementer, and commit what it changed.

        It and its repairs may ask for `tries` measurements in all. The candidate is the files that
        it ends with; only if it fails or is cut off does `measure` give the best of its tries.
        """

    def repair(self, prompt: str) -> Reply | None:
        """Continue the implementer's conversation, and commit what it changed."""

    def measure(self) -> Assessment:
        """Put the present commit before the judge. An unchanged one gives `no_change`."""

    def evidence(self, node: SearchNode | None) -> Evidence:
        """Of a finalized node, or with None of the baseline."""

    def probe(self, name: str, asked: Any) -> ProbeResult | None:
        """Ask a probe that the repair may see about the present commit, which it may fail."""

    def leave_out(self, paths: Sequence[str]) -> bool:
        """Put these paths back as the parent has them. False if that leaves no change."""

    def diff(
        self, node: SearchNode | None = None, since: SearchNode | None = None, whole: bool = False
    ) -> str:
        """The candidate's changes against its parent or, if `whole`, the baseline; or a node's.

        With `since`, all that `node` has changed since the two lines parted.
        """


class SetUpBench(Bench, Protocol):
    """For a campaign without an evaluator. Of an edit, only `kapso_evaluation/` is kept."""

    @property
    def source(self) -> Path | None:
        """The user's own folder, if there is one."""

    def files(self) -> Mapping[str, bytes]:
        """Those of the baseline as it would be now."""

    def subject(self, replaced: Mapping[str, bytes] = {}) -> Subject:
        """For jobs on that baseline, or on a copy in which these files have other contents."""

    def adopt(self, settings: Mapping[str, Any]) -> None:
        """Give settings that the user left unset, in place of those that the last call gave.

        The only plugin among them may be `evaluator`.
        """

    def tell(self, text: str, warning: bool = False) -> None:
        """For the user, when the set-up ends. The campaign keeps a warning among its notes."""


@attrs.frozen(kw_only=True)
class Candidate:
    """The workflow's words about a candidate. Outcome and score come from the last `measure`."""

    idea: str = ""
    summary: str = ""
    spare_ideas: tuple[str, ...] = ()
    feedback: str = ""
    lesson: str = ""
    shown_cases: tuple[str, ...] = ()
    evaluation_valid: bool = True
    reviewed: bool = False
    must_fix: str = ""
    goal_met: bool = False
    """Counts only for an eligible node in a campaign without a target."""


class Workflow(Plugin, abc.ABC):
    """Owns the prompts and the order of steps. `run` is called from several threads."""

    @abc.abstractmethod
    def run(self, bench: Bench) -> Candidate: ...

    def review(self, bench: Bench, node: SearchNode) -> Candidate | None:
        """Review an unread winner when a search ends. The bench's parent is the baseline."""
        return None

    def after_cut_off(self, prompt: str) -> str:
        """The prompt for an edit that goes on from the files of one that was cut off."""
        return prompt

    def find_evaluator(self, files: Mapping[str, bytes]) -> PluginSpec | None:
        """With no evaluator configured: the one that runs the suite among `files`, if any."""
        return None

    def take_evaluation(self, bench: SetUpBench) -> None:
        """Comes in place of `write_evaluation` if `find_evaluator` finds a suite at once."""
        return None

    def write_evaluation(self, bench: SetUpBench) -> None:
        """Have an agent write a suite that `find_evaluator` recognizes.

        Only changes under `kapso_evaluation/` are kept, and `bench.measure` runs the suite.
        """
        raise ConfigurationError("This workflow cannot write an evaluation. Give --eval CMD.")

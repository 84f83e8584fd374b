"""The probe contract: what else is learned about a commit, and who may see it."""

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

import attrs

from kapso.contracts.evaluation import EvaluationResult
from kapso.contracts.nodes import Objective, Outcome, SearchNode
from kapso.contracts.plugin import Plugin, PluginSpec
from kapso.contracts.settings import Settings

if TYPE_CHECKING:
    from kapso.contracts.judge import Survey

Occasion = Literal["baseline", "candidate", "finalized", "parent", "audit", "asked"]
"""The baseline has a score; a candidate has one; a node is made, with a score or not; a node or
the baseline is about to be edited; a commit is about to be handed over; a workflow asks."""

Word = Literal["improved", "unconfirmed", "no_improvement"]


class Subject(Protocol):
    """A commit on which jobs run, each in a clean checkout, fenced and journalled."""

    node_id: int | None
    commit: str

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
        """Run shell commands, an evaluator, or with None the campaign's, under any metrics.

        The same job with the same seed runs once, or else the same `step` and `name`. With
        `artifacts` the checkout has those of the commit's evaluation. With `repeat_failure`
        a failed job runs again when it is next asked for. Of commands that pass, `output` has
        the lines that the pattern `lines` finds. The checkout lacks the files in `without`.
        """

    def call(self, step: str, function: Callable[[Path], Any], repeat_failure: bool = False) -> Any:
        """Call a function once, in this process, on a checkout with the commit's artifacts.

        It returns JSON, which for a failure is a mapping with `error`.
        """


@attrs.frozen(kw_only=True)
class ProbeResult:
    """What a probe found. It is stored with the node."""

    text: str = ""
    metrics: Mapping[str, float] = attrs.field(factory=dict)
    cases_id: str = ""
    """That of the `EvaluationResult` whose cases are to be kept."""
    data: Any = None
    error: str = ""
    """Why the probe found nothing."""
    passed: bool | None = None
    """In the audit, True or False lists `text` among the verdict's evidence."""
    outcome: Outcome | None = None
    """From a probe that the repair sees: fails the candidate, with `text` as the reason."""
    verdict: Word | None = None
    """In the audit: the most that the verdict may claim, with `text` as the reason."""


@attrs.frozen(kw_only=True)
class ProbeRequest:
    occasion: Occasion
    settings: Settings
    objective: Objective
    subject: Subject
    baseline: Subject
    results: Callable[[int | None], ProbeResult | None]
    """This probe's stored result for a finalized node, or with None for the baseline."""
    cases: Callable[[str], Mapping[str, Mapping[str, Any]]]
    """Reads the cases of a `cases_id`."""
    say: Callable[..., None]
    """Tells the user a sentence, once; takes `warning=True`."""
    store: Path
    """A folder of the campaign, which may not exist yet, for this probe's own files."""
    earlier: ProbeResult | None = None
    """This probe's result for the same files, if there is one."""
    subject_of: Callable[[SearchNode], Subject] | None = None
    """For jobs on another finalized node."""
    affords: Callable[[int], bool] = lambda jobs: True
    """Whether the budgets have room for jobs that the probe could do without."""
    noisy: bool = False
    """Whether the baseline's readings differ."""
    nodes: Mapping[int, SearchNode] = attrs.field(factory=dict)
    """The finalized ones by id."""
    node: SearchNode | None = None
    """The subject's, once it is made. None also for a commit that `--trim` made."""
    cases_id: str = ""
    """That of the subject's own evaluation."""
    iteration: int = 0
    gains: bool = False
    """On `candidate`: whether it beats its parent or the leader."""
    asked: Any = None
    """On `asked`: the workflow's JSON."""
    functions: Mapping[str, Callable[..., Any]] = attrs.field(factory=dict)
    withheld: tuple[str, ...] | None = None
    """If agents are to hear nothing of what the evaluation prints: its files."""


class Probe(Plugin, abc.ABC):
    """Runs jobs on a commit. `run` is called from several threads, and again after a restart.

    Each field of `Params` is a top-level key of `kapso.yaml`. A change of one takes a fork, and
    with the metadata `{"kind": "measurement"}` that fork measures afresh.
    """

    occasions: ClassVar[Sequence[Occasion]] = ("finalized",)
    seen_by: ClassVar[Literal["user", "editor", "repair"]] = "user"
    """Besides the user: nobody; the editor of a child; or the candidate's own repair."""
    functions: ClassVar[Sequence[str]] = ()
    """Keywords of the Python interface that take a function for this probe. One that is also a
    key takes an `Evaluator`, which `Subject.run` knows as `PluginSpec(evaluator.identity)`."""
    replaces_evaluation: ClassVar[bool] = False
    """True if agents get its text and cases, and none of the evaluation's. It is `asked` about a
    candidate whose evaluation failed."""

    def is_wanted(self, settings: Settings, functions: Mapping[str, object]) -> bool:
        """Whether it has anything to do in this campaign. By default, if any key is set."""
        return bool(functions) or self.params != self.Params()

    def commands(self) -> Sequence[str]:
        """The shell commands that it runs. The judge protects the scripts that they name."""
        return ()

    def withheld(self, survey: "Survey") -> Sequence[str]:
        """The baseline's files that no prompt or tool is to show."""
        return ()

    @abc.abstractmethod
    def run(self, request: ProbeRequest) -> ProbeResult | None:
        """None leaves the stored result as it is."""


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

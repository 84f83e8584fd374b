"""The judge contract: whether a commit is admissible, what it scores, and the final verdict."""

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from kapso.contracts.evaluation import Environment, EvaluationResult
from kapso.contracts.nodes import Duplicate, Objective, Outcome, SearchNode
from kapso.contracts.plugin import Plugin
from kapso.contracts.settings import Settings


@attrs.frozen(kw_only=True)
class Survey:
    """The campaign as a judge sees it."""

    settings: Settings
    files: Mapping[str, bytes]
    """The baseline's regular files by POSIX path, read on demand."""
    commands: tuple[str, ...] = ()
    """What the evaluator, the checks and the holdout run."""
    protected: tuple[str, ...] = ()
    """Patterns from `Evaluator.protected`, and one for each submodule."""
    noisy: bool = False
    source: Path | None = None
    """The user's own folder, from which the baseline was read."""
    direction_stated: bool = False
    """Whether the user gave `direction`, or it is a default."""


@attrs.frozen(kw_only=True)
class Rules:
    """What a judge derives from the survey, at the start of each call."""

    notes: tuple[str, ...] = ()
    """Sentences about what is protected, for the user and the agent."""
    for_agents: tuple[str, ...] | None = None
    """What agents are told in place of `notes`."""
    environment: Environment = attrs.field(factory=Environment)
    protected_files: tuple[str, ...] = ()
    """The baseline's files that the measurement rests on."""
    doubts: tuple[str, ...] = ()
    """Why the settings may not be what the user means. They are said before the first paid call
    and beside the verdict, and fail `kapso doctor`."""


@attrs.frozen
class Change:
    path: str
    status: Literal["added", "modified", "deleted"]


@attrs.frozen(kw_only=True)
class Standing:
    """The baseline or an eligible node, with the measurements behind its score."""

    node_id: int | None
    score: float
    samples: tuple[float, ...]
    """Empty for a score that was migrated rather than measured here."""


@attrs.frozen(kw_only=True)
class Trial:
    """One commit before the judge.

    `check` and `measure` each get a clean checkout and are journalled, so make the same calls
    in the same order when given the same results.
    """

    node_id: int | None
    """None for the baseline."""
    seed: int
    objective: Objective
    changes: tuple[Change, ...]
    """How the commit differs from the baseline, inherited changes included."""
    files: Mapping[str, bytes]
    leader: Standing | None
    """The best so far, which may be the baseline."""
    check: Callable[[], EvaluationResult]
    """Runs the `check` commands."""
    measure: Callable[[int], EvaluationResult]
    """Runs the evaluator with a seed. Without an `error`, the metric is there and finite."""
    compare: Callable[[int, bool], EvaluationResult] | None = None
    """Like `measure`, or with True of the leader. If another node takes the lead meanwhile, and
    this one would pass it, the commit is assessed again and these calls are made afresh."""
    affords: Callable[[int], bool] = lambda count: True
    """Whether the budgets have room for so many more measurements. The first needs no asking."""
    memory: Any = None
    """The latest `Assessment.memory`."""


@attrs.frozen(kw_only=True)
class Assessment:
    """A judge's finding. Only the outcome `scored` has a score; the others have an `error`."""

    outcome: Outcome
    score: float | None = None
    samples: tuple[float, ...] = ()
    metrics: Mapping[str, float] = attrs.field(factory=dict)
    error: str = ""
    feedback: str = ""
    output: str = ""
    strays: tuple[str, ...] = ()
    """With `rejected`: new files whose removal alone would make the commit admissible."""
    memory: Any = None
    """JSON for the judge's own use, which is stored and comes back in later trials."""
    warnings: tuple[str, ...] = ()
    """Sentences for the user."""
    duplicate_of: Duplicate = None
    """Set by the kernel, where it took the result from code that is the same."""


@attrs.frozen(kw_only=True)
class Verdict:
    """Whether the gain is real."""

    verdict: Literal["improved", "unconfirmed", "no_improvement"]
    note: str = ""
    """A sentence on the evidence."""
    gain: float | None = None
    """In the metric's units, positive where the winner is better."""
    interval: tuple[float, ...] | None = None
    """The gain's lower and upper bound."""
    confidence: float | None = None
    baseline_samples: tuple[float, ...] = ()
    winner_samples: tuple[float, ...] = ()


@attrs.frozen(kw_only=True)
class Final:
    """The comparison that ends a call."""

    seed: int
    objective: Objective
    baseline: Standing | None
    winner: Standing | None
    """The best eligible node, whether or not it beats the baseline."""
    measure: Callable[[Standing, int], EvaluationResult]
    """Measures one of the two afresh with a seed; journalled like `Trial.measure`."""
    affords: Callable[[int], bool] = lambda count: True
    """Whether the budgets have room for so many more measurements."""
    seconds: Callable[[], float] = lambda: 0.0
    """How long the calls of `measure` have taken so far."""
    search_measurements: int = 0
    search_seconds: float = 0.0
    """The number and the time of the measurements behind the baseline's and the nodes' scores."""
    memory: Any = None
    earlier: Verdict | None = None
    """The last verdict on this winner. Its measurements are replayed at no cost."""
    more: bool = False
    """Whether the user has asked for more evidence than `earlier` has."""


@attrs.frozen(kw_only=True)
class Surroundings:
    """The places around a campaign's checkouts."""

    files: Mapping[str, bytes]
    """The regular files that the campaign started from."""
    source: Path | None
    """The top of the user's own repository or folder."""
    links: tuple[Path, ...]
    """What every checkout links to."""
    checkouts: tuple[Path, ...]
    """How the paths of the campaign's checkouts begin, those of a killed call included."""
    store: Path
    """A folder of the campaign in which the judge may keep files."""


class Judge(Plugin, abc.ABC):
    """Guards and statistics. After `prepare`, `assess` is called from several threads."""

    @abc.abstractmethod
    def prepare(self, survey: Survey) -> Rules:
        """Take in the campaign. Comes before the other methods, and again if `main` changes."""

    @abc.abstractmethod
    def assess(self, trial: Trial) -> Assessment: ...

    @abc.abstractmethod
    def conclude(self, final: Final) -> Verdict: ...

    def suspects_outage(
        self, failure: EvaluationResult, in_a_row: int
    ) -> Literal["possible", "likely"] | None:
        """Whether to run code that passed before, to see if this failure is the candidate's.

        If that passes, a `likely` outage may just have ended, so the candidate gets another try.
        """
        return "possible" if in_a_row % 3 == 0 and (in_a_row // 3).bit_count() == 1 else None

    def compare_cases(
        self, objective: Objective, before: Sequence[float], after: Sequence[float]
    ) -> Verdict | None:
        """What the holdout's cases show, given in the same order for baseline and winner."""
        return None

    def verdict_measurements(self, memory: Any) -> int:
        """How many measurements the budgets should keep back for `conclude`."""
        return 0

    def warn(self, objective: Objective, history: Sequence[SearchNode]) -> str | None:
        """A doubt about the campaign so far. Asked after each node, and shown once."""
        return None

    def watch(self, surroundings: Surroundings) -> Callable[[bool], Sequence[str]]:
        """A function that undoes what steps did outside their checkouts, and returns warnings.

        It is called before the first step, after each, and with True at the end of the call;
        never from two threads at once.
        """
        return lambda last: ()

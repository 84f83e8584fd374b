"""The judge contract: whether a commit is admissible, what it scores, and the final verdict."""

import abc
import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import attrs

from kapso.contracts.evaluation import Environment, EvaluationResult
from kapso.contracts.nodes import Duplicate, Objective, Outcome, SearchNode
from kapso.contracts.plugin import Plugin
from kapso.contracts.probe import Subject, Word
from kapso.contracts.settings import Settings


@attrs.frozen(kw_only=True)
class Survey:
    """The campaign as a judge sees it."""

    settings: Settings
    files: Mapping[str, bytes]
    """The baseline's regular files by POSIX path, read on demand."""
    commands: tuple[str, ...] = ()
    """What the evaluator, the checks and the probes run."""
    probe_commands: tuple[str, ...] = ()
    private_commands: tuple[str, ...] = ()
    """Among `commands`: the probes', and those of which no agent may hear."""
    protected: tuple[str, ...] = ()
    """Patterns from `Evaluator.protected`, and one for each submodule."""
    noisy: bool = False
    source: Path | None = None
    """The user's own folder, from which the baseline was read."""
    direction_stated: bool = False
    """Whether the user gave `direction`, or it is a default."""
    defaults: tuple[str, ...] = ()
    """The dotted keys of the settings that the user did not give."""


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
    inputs: tuple[str, ...] = ()
    """Paths that it may read. The run stops if such a file, linked or absolute, changes."""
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
    merit: float = attrs.Factory(lambda self: self.score, takes_self=True)
    commit: str = ""
    metrics: Mapping[str, float] = attrs.field(factory=dict)
    stage_scores: tuple[float, ...] = ()
    seconds: float = 0.0
    """Of one measurement."""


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
    measure_baseline: Callable[[int], EvaluationResult] | None = None
    affords: Callable[[int], bool] = lambda count: True
    """Whether the budgets have room for so many more measurements. The first needs no asking."""
    memory: Any = None
    """The latest `Assessment.memory`."""
    parent: Standing | None = None
    baseline: Standing | None = None
    subject: Subject | None = None
    baseline_subject: Subject | None = None
    """For other jobs on the commit, and on the baseline."""
    seconds: Callable[[], float] = lambda: 0.0
    """How long the calls of `measure` and `compare` have taken so far."""


@attrs.frozen(kw_only=True)
class Assessment:
    """A judge's finding. Only the outcome `scored` has a score; the others have an `error`.

    The baseline alone may have both: the error then says which constraint it breaks.
    """

    outcome: Outcome
    score: float | None = None
    adjusted_score: float | None = None
    """As in `SearchNode`."""
    stage_scores: tuple[float, ...] = ()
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
    timed: bool = False
    """Of the baseline: whether the score is a time, so that `Judge.time_limit` applies."""
    duplicate_of: Duplicate = None
    """Set by the kernel, where it took the result from code that is the same."""

    @property
    def merit(self) -> float | None:
        return self.score if self.adjusted_score is None else self.adjusted_score


@attrs.frozen
class Proof:
    """One item of the evidence on a winner."""

    kind: str
    passed: bool
    detail: str


@attrs.frozen(kw_only=True)
class Verdict:
    """Whether the gain is real."""

    verdict: Word
    note: str = ""
    """A sentence on the evidence."""
    gain: float | None = None
    """In the metric's `unit`, positive where the winner is better."""
    unit: str = ""
    interval: tuple[float, ...] | None = None
    """The gain's lower and upper bound."""
    confidence: float | None = None
    baseline_samples: tuple[float, ...] = ()
    winner_samples: tuple[float, ...] = ()
    paired_metrics: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict)
    """Of rows and other metrics: the means `before` and `after`, and the change's `interval`."""
    evidence: tuple[Proof, ...] = ()
    stale: tuple[int | None, ...] = ()
    """The nodes, or with None the baseline, whose scores turned out to be wrong. The kernel has
    them measured again, and asks for another verdict."""
    audited: bool = False
    """Set by the kernel."""


@attrs.frozen(kw_only=True)
class Final:
    """The comparison that ends a call."""

    seed: int
    objective: Objective
    baseline: Standing | None
    winner: Standing | None
    """The best eligible node, whether or not it beats the baseline."""
    measure: Callable[[Standing, int], EvaluationResult]
    """Measures afresh with a seed, and with nothing carried in `keep`. Journalled as in `Trial`."""
    affords: Callable[[int], bool] = lambda count: True
    """Whether the budgets have room for so many more measurements."""
    seconds: Callable[[], float] = lambda: 0.0
    """How long the calls of `measure` have taken so far."""
    search_measurements: int = 0
    search_seconds: float = 0.0
    """The number and the time of the measurements behind the baseline's and the nodes' scores.
    In `choose`, the number is of those since it was last asked."""
    discard: Callable[[], None] = lambda: None
    """Has the next verdict measure anew, where these measurements show nothing."""
    doubted: int = 0
    """How many other winners have been tested, and not found `improved`."""
    memory: Any = None
    earlier: Verdict | None = None
    """The last verdict on this winner. Its measurements are replayed at no cost."""
    more: bool = False
    """Whether the user has asked for more evidence than `earlier` has."""
    trial: Trial | None = None
    """For the winner's checks, if it is to be handed over."""
    renewed: frozenset[int | None] = frozenset()
    """What has just been measured again, and so cannot be `stale`."""
    contenders: tuple[Standing, ...] = ()
    """For `choose`: the best nodes that differ from each other, best first."""
    rows: tuple[str, ...] = ()
    """The names of the baseline's rows, if it is a benchmark suite."""


@attrs.frozen(kw_only=True)
class Pairing:
    """Two commits to compare, an old and a new one."""

    objective: Objective
    measure: Callable[[bool, int], EvaluationResult]
    """Takes whether the side is the new one, and a seed. Journalled by its arguments."""
    purpose: str
    """Names the seeds, so the same purpose gives the same pairs."""
    most: int | None = None
    """The number of pairs. None leaves it to the judge, and the `seconds` of a measurement."""
    seconds: float = 0.0
    bar: float | None = None
    """Fewer pairs will do once they show the gain to be above or below this."""
    confidence: float = 0.95
    spread: float | None = None
    """That of an earlier comparison, which lets fewer pairs tell."""


@attrs.frozen(kw_only=True)
class Comparison:
    pairs: tuple[tuple[EvaluationResult, EvaluationResult], ...]
    """The old side's result and the new one's. A failure ends them, and gives the `error`."""
    error: str | None = None
    gain: float = 0.0
    """In the metric's units, positive where the new side is better."""
    interval: tuple[float, float] = (-math.inf, math.inf)
    spread: float = 0.0
    """The standard deviation of one pair's gain."""


@attrs.frozen(kw_only=True)
class Reading:
    """The result of a check or a measurement, before it counts."""

    result: EvaluationResult
    node_id: int | None
    step: str
    started_at: float
    attempts: int
    """How often this job has given a result."""
    was_down: bool
    """Whether `control` has failed for this very result, perhaps before a restart."""
    known: Standing
    """Code that passed before."""
    control: Callable[..., EvaluationResult]
    """Runs the same job on `known`. Takes `passes`, a test of its result, a `seed`, and
    `on_baseline`, to run it there instead."""
    control_pays: Callable[[], bool]
    """Whether that costs less than the repair which it may spare."""
    wait: Callable[[str, Sequence[int]], None]
    """Pauses, for this reason. The nodes that are named are measured again later."""
    history: Sequence[SearchNode]
    memory: Any = None


@attrs.frozen(kw_only=True)
class Inheritance:
    """What a fork takes over from a campaign that measured in another way."""

    nodes: tuple[SearchNode, ...]
    """Those with code of their own."""
    settings: Settings
    objective: Objective
    baseline_metrics: Mapping[str, float]
    """These three are the old campaign's."""
    moved: bool
    """Whether the baseline is another commit."""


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

    applies: ClassVar[Sequence[str]] = ()
    """Which of `constraint` and `stages` it applies. A run that sets another is refused."""

    @abc.abstractmethod
    def prepare(self, survey: Survey) -> Rules:
        """Take in the campaign. Comes before the other methods, and again if `main` changes."""

    @abc.abstractmethod
    def assess(self, trial: Trial) -> Assessment: ...

    @abc.abstractmethod
    def conclude(self, final: Final) -> Verdict | Assessment:
        """An assessment without a score fails the winner, and the next best comes up."""

    def guard(self, trial: Trial) -> Assessment | None:
        """Why the commit is not admissible, as far as that takes no job."""
        return None

    def compare(self, pairing: Pairing) -> Comparison:
        """By default the median gain of pairs in alternating order, with a sign test's interval."""
        seeds, metric = random.Random(pairing.purpose), pairing.objective.metric
        pairs, gains = list[tuple[EvaluationResult, EvaluationResult]](), list[float]()
        for number in range(count := pairing.most or 12):
            seed, sides = seeds.randrange(2**31), (bool(number % 2), not number % 2)
            results = {is_new: pairing.measure(is_new, seed) for is_new in sides}
            pairs.append((old := results[False], new := results[True]))
            if error := new.error or old.error:
                return Comparison(pairs=tuple(pairs), error=error)
            gains.append(pairing.objective.utility(new.metrics[metric] - old.metrics[metric]))
        width = statistics.NormalDist().inv_cdf((1 + pairing.confidence) / 2) * math.sqrt(count)
        ends, rank = [-math.inf, *sorted(gains), math.inf], max(0, int((count + 1 - width) / 2))
        return Comparison(
            pairs=tuple(pairs),
            gain=statistics.median(gains),
            interval=(ends[rank], ends[-1 - rank]),
            spread=statistics.stdev(gains) if count > 1 else 0.0,
        )

    def choose(self, final: Final) -> Mapping[int, float]:
        """Before a call's verdict: new values of `adjusted_score`, by node id."""
        return {}

    def carry(self, old: Inheritance, objective: Objective) -> Sequence[SearchNode]:
        """The nodes that a fork measures again. The others lose their scores."""
        return old.objective.ranked(old.nodes)

    def measures_again(self, reading: Reading) -> bool:
        """Whether a result is that of an outage. Returns once the outage is over."""
        if not (reading.result.error and self.suspects_outage(reading.result, 1)):
            return False
        down = reading.was_down
        while error := reading.control().error:
            down = True
            reading.wait(f"Code that passed before fails now. {error}", ())
        return down

    def suspects(self, control: Callable[..., EvaluationResult]) -> tuple[str, Sequence[int]]:
        """At the end of a call: if the evaluator is down, why, and the nodes that it has hit.

        `control()` measures the best code so far, and `control(True)` the baseline.
        """
        return "", ()

    def suspects_outage(
        self, failure: EvaluationResult, in_a_row: int
    ) -> Literal["possible", "likely"] | None:
        """Whether to run code that passed before, to see if this failure is the candidate's."""
        return "possible"

    def time_limit(self, seconds: float) -> float:
        """For a job that took so long on sound code, in `--trim` and where the score is `timed`.

        It holds unless the user set `eval_timeout`.
        """
        return 20.0 * math.ceil(max(seconds, 2) / 2)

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

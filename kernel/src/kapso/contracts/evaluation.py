"""The evaluator contract (score a checkout) and the executor contract (where that happens)."""

import abc
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import attrs

from kapso.contracts.fence import FenceMode
from kapso.contracts.nodes import Direction
from kapso.contracts.plugin import Plugin, PluginSpec, SavedState

EVALUATION_FOLDER = "kapso_evaluation"
DATA_FOLDER = "kapso_datasets"


@attrs.frozen(kw_only=True)
class EvaluationRequest:
    """One measurement. The evaluator keeps nothing between calls, and may get several at once."""

    workdir: Path
    """A clean checkout of the commit, after `setup`."""
    scratch_dir: Path
    """An empty folder outside `workdir`, which is removed afterwards."""
    env: Mapping[str, str]
    """The whole environment for processes: no keys, and with `KAPSO_SEED`, `KAPSO_NODE_ID`,
    `KAPSO_SCRATCH` and `KAPSO_RESULT`."""
    log_path: Path | None = None
    metric: str = "score"
    direction: Direction | None = None
    other_metrics: tuple[str, ...] = ()
    """Those that a constraint or a trade-off names."""
    seed: int = 0
    node_id: int | None = None
    """None for the baseline."""
    timeout: float | None = None
    parent_state: Any = None
    baseline_state: Any = None


@attrs.frozen(kw_only=True)
class EvaluationResult:
    """How a measurement ended. A failure is returned, not raised."""

    metrics: Mapping[str, float] = attrs.field(factory=dict)
    """Every metric that was seen. The kernel fails the measurement if the wanted one is missing
    or not finite, and leaves out other values that are not finite."""
    feedback: str = ""
    output: str = ""
    """The end of what the evaluation printed."""
    error: str | None = None
    timed_out: bool = False
    cost: float = 0.0
    state: Any = None
    """A `State` from an evaluator; as JSON once it has passed through a `Site`."""
    retry: bool | float = False
    """True, or the seconds to wait, if the failure is not the candidate's and should pass."""
    warnings: tuple[str, ...] = ()
    """Sentences for the user about the measurement. Each is shown once in a call."""
    cases: Mapping[str, Any] = attrs.field(factory=dict)
    """Up to 10,000 by name: each a number, or a mapping with `score` and `feedback`. With a
    `unit` as well, it is a row of a benchmark suite, and the score has that unit too."""
    failed_parts: tuple[str, ...] = ()
    """Those of its command that failed, if it cannot tell whether they do on the baseline."""
    unit: str = ""  # the score's, if the evaluation gave one
    rows: Mapping[str, float] = attrs.field(factory=dict)
    """The kernel's: the scores of the cases that are rows, which stay with every reading."""
    cases_id: str = ""
    artifacts: Mapping[str, str] = attrs.field(factory=dict)
    """These two are the kernel's: the digests under which it stored the cases and each file."""
    outputs: tuple[str, ...] | None = None
    """The kernel's, for a job whose `outputs` are None: the files that the evaluator created."""
    denied: str = ""
    """The kernel's too: its words for a write that the fence denied."""


class Evaluator(Plugin, abc.ABC):
    """Scores a checkout. Start programs with `run_process` and `request.env`."""

    default_metric: str = "score"
    default_direction: Direction = "maximize"
    exclusive: bool = False
    """True if no other evaluation may run beside this one."""
    noisy: bool = False
    """True if two measurements of one commit are expected to differ."""
    private_temp: bool = False
    """True for a `TMPDIR` within `scratch_dir`, which holds only what `setup` put there."""

    def commands(self) -> Sequence[str]:
        """The shell commands or quoted paths that it runs. The judge protects what they name."""
        return ()

    def protected(self) -> Sequence[str]:
        """Patterns, for `matches`, of further files that a candidate must not change or add."""
        return ()

    @abc.abstractmethod
    def evaluate(self, request: EvaluationRequest) -> EvaluationResult: ...


@attrs.frozen(kw_only=True)
class Environment:
    """How an evaluation's environment differs from that of the process which runs it."""

    drop: tuple[str, ...] = ()
    """Shell-style patterns of the names that are taken out, in upper case."""
    keep: tuple[str, ...] = ()
    """Names that stay although `drop` matches them."""
    python_path: tuple[str, ...] = ()
    """Folders of the checkout that go before `PYTHONPATH`."""
    variables: Mapping[str, str] = attrs.field(factory=dict)

    def added(self, workdir: Path) -> dict[str, str]:
        """The variables that it sets for a checkout."""
        folders = [str(workdir / folder) for folder in self.python_path]
        path = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
        return {**({"PYTHONPATH": path} if folders else {}), **self.variables}


@attrs.frozen(kw_only=True)
class EvaluationJob:
    """A measurement or a round of checks, complete enough to be sent to another machine."""

    commit: str
    evaluator: PluginSpec | None = None
    """None for a job that only runs `checks`."""
    checks: tuple[str, ...] = ()
    outputs: tuple[str, ...] | None = ()
    """Files that a site takes out of the checkout first, or None to find out which they are."""
    lines: str = ""
    """A pattern for the lines of passing checks that are the result's `output`."""
    scratch: str | None = None
    """A folder for `KAPSO_SCRATCH` that lasts through retries. A site makes it if it can."""
    setup: str | None = None
    keep: tuple[str, ...] = ()
    """Paths in the checkout whose content stays from one job to the next."""
    links: Mapping[str, str] = attrs.field(factory=dict)
    """Symbolic links to make, from a path in the checkout to an absolute path."""
    environment: Environment = attrs.field(factory=Environment)
    metric: str = "score"
    direction: Direction | None = None
    other_metrics: tuple[str, ...] = ()
    metric_required: bool = True
    seed: int = 0
    node_id: int | None = None
    timeout: float | None = None
    """Seconds for each of set-up, a check and the evaluator."""
    exclusive: bool = False
    private_temp: bool = False
    fence: FenceMode = "required"
    writable: tuple[str, ...] = ()
    """Absolute paths that it may write to, besides its own folders and the tools' caches."""
    artifacts: tuple[str, ...] = ()
    artifact_folder: str | None = None
    """When its checkout ends, a site copies the files that match `artifacts` into this folder,
    and writes what it left out into the file of that name with `.problems` added. Without a
    folder, it first deletes such files from the paths of `keep`, since they are another job's."""
    given: Mapping[str, str] = attrs.field(factory=dict)
    """Files that a site copies into the checkout, from a path there to an absolute path."""
    parent_state: SavedState | None = None
    baseline_state: SavedState | None = None


class Site(Protocol):
    """A repository on this machine in which jobs run. `kapso.EvaluationSite` is one."""

    repository: Path
    scratch: Path

    def checkout(self, job: EvaluationJob) -> AbstractContextManager[Path]:
        """A clean checkout of the job's commit, with its links. The job's fence holds meanwhile."""

    def set_up(self, job: EvaluationJob, workdir: Path, log_path: Path) -> EvaluationResult | None:
        """Run the job's `setup`. Returns the failure, if any."""

    def evaluate(self, job: EvaluationJob, workdir: Path, log_path: Path) -> EvaluationResult:
        """Run the job's checks, then its evaluator."""

    def run(self, job: EvaluationJob, log_path: Path) -> EvaluationResult:
        """`checkout`, `set_up` and `evaluate` in turn."""


class Executor(Plugin, abc.ABC):
    """Decides where jobs run. Raise RunStoppedError when that place is out of reach."""

    remote: bool = False
    """True if jobs run in checkouts of its own making, and not in those of `site`."""
    has_sandbox: bool = False
    """True if jobs run in a sandbox of its own. They then come to it without a fence."""

    def open(self) -> None:
        """Connect, or check that jobs can run. Comes before the campaign writes anything."""

    def close(self) -> None:
        """Release what `open` took."""

    @abc.abstractmethod
    def run(self, job: EvaluationJob, site: Site, log_path: Path) -> EvaluationResult:
        """Run one job, from any thread. `site` is the campaign's own repository."""

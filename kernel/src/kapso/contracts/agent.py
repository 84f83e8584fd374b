"""The agent contract: do a task in a directory. Also the tool servers that agents are handed."""

import abc
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal, get_args

import attrs

from kapso.contracts.nodes import Objective
from kapso.contracts.plugin import Plugin
from kapso.contracts.steps import Usage

Role = Literal["ideate", "implement", "repair", "review", "subagent"]
ROLES: tuple[Role, ...] = get_args(Role)


@attrs.frozen
class ToolServer:
    """An MCP server on standard input and output, which the agent program starts."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str] = attrs.field(factory=dict)
    writable: tuple[Path, ...] = ()
    """Where it has to write, since it runs inside the agent's fence."""


@attrs.frozen(kw_only=True)
class Attempt:
    """A finalized node as its agent may see it: the result, and the state that it returned."""

    node_id: int
    parent_node_id: int | None
    score: float | None
    """None if the node is not eligible."""
    state: Any = None
    cost: float | None = None
    """The dollars of the whole candidate."""
    member: str = ""
    """The `AgentResult.member` of its edit."""
    commit: str = ""


@attrs.frozen(kw_only=True)
class AgentRequest:
    """One call. The agent keeps nothing between calls, and may get several at once."""

    role: Role
    prompt: str
    workdir: Path
    scratch_dir: Path
    """An empty folder outside `workdir`, which is removed after the call."""
    log_path: Path | None = None
    """Where the transcript goes."""
    read_only: bool = False
    final_schema: Mapping[str, Any] | None = None
    """A JSON Schema that `AgentResult.result` has to meet."""
    resume_state: Any = None
    """In a continuation, the `resume_state` of the previous turn. `workdir` may have moved."""
    fallback_prompt: str | None = None
    """With `resume_state`: the prompt with the earlier turns, in case resuming is impossible."""
    tools: tuple[ToolServer, ...] = ()
    timeout: float | None = None
    """Seconds on `current_step().clock()`, which `run_process` and `run_async` go by."""
    max_cost: float | None = None
    """The dollars that this call may spend."""
    seed: int = 0
    run_id: str = ""
    node_id: int | None = None
    parent_node_id: int | None = None
    editable: tuple[str, ...] = ()
    """The user's `editable` patterns, for `matches`. Empty means every file."""
    withheld: tuple[str, ...] = ()
    """The evaluation's files. An agent that shows files to its model leaves these out."""
    objective: Objective = attrs.field(factory=Objective)
    parent_state: Any = None
    """The `State` that this agent returned for the parent."""
    history: Sequence[Attempt] = ()
    commands: tuple[str, ...] = ()
    """What the evaluator runs, which names its files."""
    env: Mapping[str, str] = attrs.field(factory=dict)
    """What the evaluation adds to the environment, such as a `PYTHONPATH` into `workdir`.
    `run_process` and `open_process` add it by themselves."""
    needs_prompt: bool = False
    """Whether the task makes no sense unless the prompt is read, as with a merge's conflicts."""
    focus: tuple[str, ...] = ()
    """For an agent that `tunes`: if any, the only marked values to change, each as `PATH:LINE`."""


@attrs.frozen(kw_only=True)
class AgentResult:
    """How a call ended. A failure is returned, not raised."""

    text: str = ""
    result: Any = None
    """The JSON value for `final_schema`. If None, `text` is read as JSON."""
    usage: Usage = Usage()
    """For this call alone. An agent that costs nothing says `Usage(cost=0)`."""
    resume_state: Any = None
    """JSON with which a later call continues this conversation."""
    state: Any = None
    error: str | None = None
    failure: Literal["failed", "timeout", "unavailable", "rate_limited", "outage"] = "failed"
    """The kind of `error`. `unavailable` is a lasting fault and stops the run; `rate_limited`
    and `outage` are passing ones and wait. None of the three uses an iteration. The others fail
    the candidate."""
    retry_at: float | None = None
    """When a passing fault ends, in seconds since the epoch."""
    fork_options: tuple[str, ...] = ()
    """With `unavailable`, if the mend changes a setting: options for `kapso fork` that make it."""
    member: str = ""
    """For an agent that is made of several: the name of the one that answered."""


@attrs.frozen
class Availability:
    """Whether an agent can work here, found out without spending anything."""

    usable: bool
    message: str = ""
    """If usable, what will be billed. If not, the cause and the mend."""
    priced: bool = True
    """Whether calls will come with a cost in dollars."""


@attrs.frozen(kw_only=True)
class AgentProbe:
    """The campaign that an agent is asked about."""

    files: Mapping[str, bytes] = attrs.field(factory=dict)
    """The baseline's regular files by POSIX path, read on demand."""
    editable: tuple[str, ...] = ()


class Agent(Plugin, abc.ABC):
    """Does tasks. Start programs with `run_process`; in other waits, heed `current_step()`."""

    default_priority: int | None = None
    """With no agent named, the usable one with the highest priority is taken; None opts out."""
    takes_tools: bool = False
    reads_prompts: bool = True
    """False for an agent that ignores its prompt, and so cannot write an evaluation."""
    runs_commands: bool = True
    """False for an agent that cannot run the code. Like one that reads no prompts, it gets its
    checkout without `setup`."""
    writes_code: bool = True
    """False for an agent that only changes values, and so may run where no fence works."""
    tunes: bool = False
    """True for an agent that varies the literals which `tune:` comments mark."""
    has_sandbox: bool = False
    """True if its commands run in a sandbox of its own, and so need no fence."""

    @property
    def roles(self) -> Sequence[Role]:
        """The roles that it can fill. The workflow skips the others."""
        return ["implement"]

    @property
    def hidden_paths(self) -> Sequence[str]:
        """What it takes out of the checkout during a call. A try has these as they were."""
        return ()

    @property
    def members(self) -> Mapping[str, "Agent"]:
        """For an agent that is made of several: each by its name."""
        return {}

    def availability(self, probe: AgentProbe) -> Availability:
        return Availability(True)

    def examine(self, probe: AgentProbe) -> Sequence[Availability]:
        """Slower checks for `kapso doctor`, such as of a version. They spend nothing."""
        return ()

    @abc.abstractmethod
    def run(self, request: AgentRequest) -> AgentResult: ...


@attrs.frozen(kw_only=True)
class ToolContext:
    """The agent call that tools are attached to."""

    campaign: Path
    workdir: Path
    scratch_dir: Path
    role: Role
    node_id: int | None
    parent_node_id: int | None
    subagents: Any = None
    """The campaign's registry as this call's profile, or None if it may not delegate."""
    measure: Callable[[], dict[str, Any]] | None = None
    """If the agent may ask for measurements: measures its present files, from any thread, and
    gives `outcome`, `score`, `metrics`, `feedback` and `tries_left`."""
    withheld: tuple[str, ...] = ()
    """The evaluation's files, of which a tool shows nothing."""
    hides_metrics: bool = False
    """True if the evaluation's metrics may be named by its cases, which agents are not to see."""
    shared_dir: Path | None = None
    """Lasts through all agent calls of a run. Agents can read it, and cannot write to it."""


class ToolProvider(Plugin, abc.ABC):
    """Hands tool servers to the agents that take them."""

    offers_measure: bool = False
    """True if it passes `ToolContext.measure` on to the agent."""

    @abc.abstractmethod
    def attach(self, context: ToolContext) -> AbstractContextManager[Sequence[ToolServer]]:
        """The servers for one call, good until the context ends."""

    def variables(self, context: ToolContext) -> AbstractContextManager[Mapping[str, str]]:
        """Variables by which commands reach `measure`. Entered for each call that may measure,
        before `attach`, whether or not the agent takes servers."""
        return nullcontext({})

"""The five operations that a profile has on the registry."""

import copy
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, overload

import attrs

from kapso.contracts.agent import AgentRequest, AgentResult
from kapso.contracts.steps import current_step
from kapso.subagents.flight import Flight
from kapso.subagents.profiles import Profile
from kapso.subagents.records import Run, SubagentHandle, SubagentResult, SubagentRunError

Schema = Mapping[str, Any] | None
_CANCEL_SECONDS = 10.0


@attrs.frozen
class Launch:
    """An admitted run, for a host that runs the agent itself."""

    profile: Profile
    request: AgentRequest
    caller: "Caller"
    """Acts as the child, for its own delegations."""


Launcher = Callable[[Launch], AgentResult]


class _Registry(Protocol):
    """What a caller needs of the registry that made it."""

    _profiles: dict[str, Profile]

    def _find(self, run_id: str, owner: str, scope: str) -> tuple[Run, Flight | None]: ...

    def _start(
        self,
        caller: "Caller",
        subagent: str,
        after: str | None,
        task: str,
        schema: Schema,
        background: bool,
    ) -> SubagentResult | SubagentHandle: ...


@attrs.frozen(eq=False)
class Caller:
    """The registry as one profile in one scope. Any thread may use it."""

    _registry: _Registry
    _profile: Profile
    _scope: str
    _launch: Launcher | None
    _metered: bool
    _depth: int
    _read_only: bool

    @property
    def subagents(self) -> tuple[Profile, ...]:
        """The profiles that it may delegate to."""
        return tuple(self._registry._profiles[name] for name in self._profile.subagents)

    @overload
    def delegate_task(
        self,
        subagent: str,
        task: str,
        final_schema: Schema = None,
        background: Literal[False] = False,
    ) -> SubagentResult: ...
    @overload
    def delegate_task(
        self, subagent: str, task: str, final_schema: Schema = None, *, background: Literal[True]
    ) -> SubagentHandle: ...
    def delegate_task(
        self, subagent: str, task: str, final_schema: Schema = None, background: bool = False
    ) -> SubagentResult | SubagentHandle:
        """Start a new conversation with a child."""
        return self._registry._start(self, subagent, None, task, final_schema, background)

    @overload
    def continue_subagent(
        self,
        run_id: str,
        task: str,
        final_schema: Schema = None,
        background: Literal[False] = False,
    ) -> SubagentResult: ...
    @overload
    def continue_subagent(
        self, run_id: str, task: str, final_schema: Schema = None, *, background: Literal[True]
    ) -> SubagentHandle: ...
    def continue_subagent(
        self, run_id: str, task: str, final_schema: Schema = None, background: bool = False
    ) -> SubagentResult | SubagentHandle:
        """Add a turn after a conversation's latest completed run. The new run has a new id."""
        subagent = self._find(run_id)[0].subagent
        return self._registry._start(self, subagent, run_id, task, final_schema, background)

    def subagent_status(self, run_id: str) -> SubagentHandle:
        return self._find(run_id)[0].handle()

    def wait_subagent(self, run_id: str, timeout: float | None = None) -> SubagentResult:
        """The run's result. After `timeout` seconds raises TimeoutError, and the run goes on."""
        run, flight = self._find(run_id)
        if flight is None:
            return result_of(run)
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not flight.done.wait(max(0, min(0.05, deadline - time.monotonic()))):
            current_step().check()
            if not time.monotonic() < deadline:
                raise TimeoutError(f"The run {run_id} is still going. Wait again, or cancel it.")
        if flight.trouble:
            raise flight.trouble
        return result_of(flight.run)

    def cancel_subagent(self, run_id: str) -> SubagentHandle:
        """Stop a run, and wait up to ten seconds for its end. A finished run stays as it is."""
        run, flight = self._find(run_id)
        if flight is None:
            return run.handle()
        flight.unwanted = True
        flight.step.cancel()
        flight.done.wait(_CANCEL_SECONDS)
        return flight.run.handle()

    def _find(self, run_id: str) -> tuple[Run, Flight | None]:
        return self._registry._find(run_id, self._profile.name, self._scope)


def result_of(run: Run) -> SubagentResult:
    if run.status != "completed":
        message = f"The run {run.run_id} of {run.subagent!r} gave no result: {run.error}"
        raise SubagentRunError(message, run.run_id, run.status)
    value = copy.deepcopy(run.final_result)
    return SubagentResult(run.run_id, run.subagent, run.task_summary, value)

"""Starts, awaits and cancels runs on behalf of profiles."""

import contextlib
import copy
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from kapso.contracts.agent import Agent, AgentRequest, AgentResult
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import ConfigurationError, KapsoError
from kapso.contracts.steps import StepCancelled, Usage, current_step
from kapso.contracts.text import clip, nearest
from kapso.folders import lasting_parent, remove_abandoned, temporary_folder
from kapso.plugins import build_plugin
from kapso.subagents.caller import Caller, Launch, Launcher, Schema, result_of
from kapso.subagents.conversations import Conversations
from kapso.subagents.flight import Flight
from kapso.subagents.profiles import Limits, Profile, by_name
from kapso.subagents.records import (
    Run,
    SubagentAdmissionError,
    SubagentHandle,
    SubagentResult,
    SubagentStateError,
)
from kapso.subagents.store import Store
from kapso.subagents.turns import check_task, validator_for, whole_prompt

_UNLIMITED = Limits(depth=None)
_INTERRUPTED = "InterruptedError: The process ended while this run was under way."


class SubagentRegistry:
    """Keeps the runs of a set of profiles, in memory or also in the file `subagent_state_path`.

    `on_finished(scope, record, metered)` gets each ended run as `export_run` gives it, in the
    run's own thread and before any caller learns of the ending.
    """

    def __init__(
        self,
        profiles: Iterable[Profile],
        *,
        limits: Limits | Mapping[str, Any] | None = None,
        subagent_state_path: str | os.PathLike[str] | None = None,
        workdir: str | os.PathLike[str] | None = None,
        on_finished: Callable[[str, dict[str, Any], bool], object] | None = None,
    ) -> None:
        self._profiles = by_name(profiles)
        self._conversations = Conversations(structure(limits or {}, Limits, "limits"))
        self._workdir = Path(workdir or "").absolute()
        self._on_finished = on_finished
        self._agents: dict[str, Agent] = {}
        self._flights: dict[str, Flight] = {}
        self._unrecorded: dict[str, Flight] = {}
        self._lock = threading.Lock()
        self._closed = self._unsaved = False
        self._store = None if subagent_state_path is None else Store(Path(subagent_state_path))
        if self._store:
            remove_abandoned()
            try:
                self._load(self._store)
            except BaseException:
                self._store.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the runs under way, wait for them, and release the file."""
        with self._lock:
            self._closed = True
        self._stop(None)
        with self._lock:
            try:
                if self._unsaved:
                    self._save()
            finally:
                if self._store:
                    self._store.close()
                self._store = None

    def as_profile(
        self, name: str, *, scope: str = "", launch: Launcher | None = None, metered: bool = True
    ) -> Caller:
        """Act as a profile. A conversation belongs to the profile and scope that began it.

        `launch` runs the children in place of their own agents, and what it raises reaches a
        foreground caller unchanged. Runs that are not `metered` stand outside the limits.
        """
        if name not in self._profiles:
            hint = nearest(name, self._profiles)
            raise ConfigurationError(f"There is no profile {name!r}. {hint}")
        profile = self._profiles[name]
        return Caller(self, profile, scope, launch, metered, 0, profile.read_only)

    def export_run(self, run_id: str) -> dict[str, Any]:
        """A run as JSON, for a host that keeps runs in a store of its own."""
        with self._lock:
            return dict(unstructure(self._conversations.find(run_id)))

    def import_run(self, record: Mapping[str, Any]) -> None:
        """Put an exported run back. If completed, it becomes the latest of its conversation."""
        with self._lock:
            self._check_open()
            try:
                run = structure(record, Run, "run")
                if any(f.run.conversation == run.conversation for f in self._flights.values()):
                    raise ValueError("Its conversation has a run under way.")
                self._restore(run)
            except (ConfigurationError, ValueError) as error:
                raise SubagentStateError(f"Cannot import the run. {error}") from None
            self._save()

    def drop_scope(self, scope: str) -> None:
        """Cancel a scope's runs, wait for them, and forget them. What they used stays spent."""
        while True:
            self._stop(scope)
            with self._lock:
                if all(flight.run.scope != scope for flight in self._flights.values()):
                    if self._conversations.drop(scope):
                        self._save()
                    return

    def _find(self, run_id: str, owner: str, scope: str) -> tuple[Run, Flight | None]:
        with self._lock:
            run = self._conversations.owned(run_id, owner, scope)
            return run, self._flights.get(run_id) or self._unrecorded.get(run_id)

    def _load(self, store: Store) -> None:
        spent, runs = store.load()
        try:
            for run in runs:
                self._restore(run)
        except ValueError as error:
            raise store.unreadable(str(error)) from None
        self._conversations.spent = spent
        self._conversations.expire()

    def _restore(self, run: Run) -> None:
        if run.active:
            run = attrs.evolve(run, status="failed", error=_INTERRUPTED)
        self._conversations.put(run)

    def _save(self) -> None:
        self._conversations.expire()
        if self._store:
            self._unsaved = True
            self._store.save(self._conversations.spent, self._conversations.runs)
            self._unsaved = False

    def _check_open(self) -> None:
        if self._closed:
            raise SubagentStateError("The registry is closed. Open a new one.")

    def _stop(self, scope: str | None) -> None:
        with self._lock:
            flights = [f for f in self._flights.values() if scope in (None, f.run.scope)]
        for flight in flights:
            flight.step.cancel()
        for flight in flights:
            flight.done.wait()

    def _own_launcher(self, profile: Profile) -> Launcher:
        key = f"profiles.{profile.name}.agent"
        if profile.agent is None:
            raise ConfigurationError(f"{key!r} is missing. Name the agent that does its tasks.")
        agent = profile.agent
        if not isinstance(agent, Agent):
            agent = self._agents.get(profile.name) or build_plugin("agent", agent, key)
            self._agents[profile.name] = agent

        def launch(call: Launch) -> AgentResult:
            try:
                return agent.run(call.request)
            except KapsoError:
                raise
            except Exception as error:
                return AgentResult(error=f"{type(error).__name__}: {error}")

        return launch

    def _start(
        self,
        caller: Caller,
        subagent: str,
        after: str | None,
        task: str,
        schema: Schema,
        background: bool,
    ) -> SubagentResult | SubagentHandle:
        if subagent not in caller._profile.subagents:
            raise SubagentAdmissionError(
                f"{caller._profile.name!r} may not delegate to {clip(repr(subagent), 80)}. "
                + nearest(str(subagent), caller._profile.subagents),
                "child_not_allowed",
            )
        if caller._metered:
            check_task(task)
        profile, conversations = self._profiles[subagent], self._conversations
        validator = None if schema is None else validator_for(schema)
        launch = caller._launch or self._own_launcher(profile)
        limits = conversations.limits if caller._metered else _UNLIMITED
        child = attrs.evolve(
            caller,
            profile=profile,
            metered=True,
            depth=caller._depth + caller._metered,
            read_only=caller._read_only or profile.read_only,
        )
        current_step().check()
        with self._lock:
            self._check_open()
            turns = [] if after is None else conversations.turns_up_to(conversations.find(after))
            # A conversation stays under the limits, or outside them, as it began.
            if turns and turns[-1].metered != caller._metered:
                raise SubagentAdmissionError(f"Another caller began {after}.", "not_owner")
            if caller._metered:
                conversations.check_limits(child._depth)
            flight = Flight(_new_run(caller, profile, turns, task), validator, limits.time)
            max_cost = None if limits.cost is None else limits.cost - conversations.spent.cost
            self._admit(flight)

        def work(scratch: Path) -> AgentResult:
            whole = whole_prompt(profile.instructions, turns, task)
            native = turns and turns[-1].agent == flight.run.agent
            state = copy.deepcopy(turns[-1].resume_state) if native else None
            request = AgentRequest(
                role="subagent",
                prompt=whole if state is None else task,
                fallback_prompt=None if state is None else whole,
                resume_state=state,
                final_schema=schema,
                run_id=flight.run.run_id,
                read_only=child._read_only,
                timeout=limits.time,
                max_cost=max_cost,
                workdir=self._workdir,
                scratch_dir=scratch,
            )
            return launch(Launch(profile, request, child))

        if not background:
            self._fly(flight, work)
            return result_of(flight.run)

        def unattended() -> None:
            with contextlib.suppress(BaseException):  # the run and the flight say what happened
                self._fly(flight, work)

        handle = flight.run.handle()
        try:
            threading.Thread(target=unattended, name=f"kapso-{handle.run_id}", daemon=True).start()
        except RuntimeError as error:
            self._land(flight, flight.raised(error))
            return result_of(flight.run)
        return handle

    def _admit(self, flight: Flight) -> None:
        unsaved = self._unsaved
        self._conversations.put(flight.run)
        try:
            self._save()
        except BaseException:
            self._conversations.withdraw(flight.run)
            self._unsaved = unsaved
            raise
        self._flights[flight.run.run_id] = flight

    def _fly(self, flight: Flight, work: Callable[[Path], AgentResult]) -> None:
        try:
            with self._lock:
                flight.run = attrs.evolve(flight.run, status="running")
                self._conversations.put(flight.run)
            with temporary_folder(lasting_parent()) as scratch, flight.step.entered():
                flight.step.check()
                ended = flight.replied(work(scratch))
        except BaseException as error:
            # Stopping a child alone is no reason for its caller to stop.
            alone = flight.run.metered and flight.step.cancelled and not flight.parent.cancelled
            if isinstance(error, SubagentStateError):
                flight.trouble = error
            self._land(flight, flight.raised(error))
            if not (alone and isinstance(error, StepCancelled)):
                raise
        else:
            self._land(flight, ended)

    def _land(self, flight: Flight, run: Run) -> None:
        try:
            if self._on_finished:
                self._on_finished(run.scope, unstructure(run), run.metered)
        except BaseException as error:
            flight.trouble = error
            raise
        finally:
            with self._lock:
                try:
                    flight.run = run
                    self._conversations.put(run)
                    self._save()
                except SubagentStateError as error:
                    message = f"{error} The run {run.run_id} ({run.status}) is only in memory."
                    flight.trouble = SubagentStateError(message)
                    raise flight.trouble from error
                finally:
                    if flight.trouble:
                        self._unrecorded[run.run_id] = flight
                    del self._flights[run.run_id]
                    flight.done.set()


def _new_run(caller: Caller, profile: Profile, turns: Sequence[Run], task: str) -> Run:
    run_id, agent = f"run-{os.urandom(8).hex()}", profile.agent
    return Run(
        run_id=run_id,
        conversation=turns[-1].conversation if turns else run_id,
        turn=turns[-1].turn + 1 if turns else 1,
        owner=caller._profile.name,
        scope=caller._scope,
        subagent=profile.name,
        agent=agent.identity if isinstance(agent, Agent) else agent.type if agent else "",
        metered=caller._metered,
        task=task,
        status="pending",
        error=None,
        task_summary="",
        final_result=None,
        resume_state=None,
        usage=Usage(),
    )

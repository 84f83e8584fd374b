"""Several agents as one, which spends where the gains are."""

import contextlib
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Availability, PluginSpec, Usage
from kapso_agent_pool import tuning
from kapso_agent_pool.choosing import Ledger
from kapso_agent_pool.members import Member, State, build_members, fork_options

__all__ = ["PoolAgent"]

_REST_SECONDS = 60.0
_LONGEST_REST = 86_400.0


def _named(member: Member, found: Availability) -> Availability:
    return attrs.evolve(found, message=f"{member.name} ({found.message or 'ready'})")


class PoolAgent(kapso.Agent):
    """Gives each call to one member, or to the next while that one is limited or down."""

    State = State

    @attrs.frozen
    class Params:
        agents: tuple[PluginSpec, ...] = attrs.field()
        """The cheapest first."""

        @agents.validator
        def _usable(self, _: Any, value: tuple[PluginSpec, ...]) -> None:
            if not value:
                raise ValueError("'agents' must list at least one agent, the cheapest first")
            if any(spec.type == "pool" for spec in value):
                raise ValueError("'agents' cannot hold a pool: list its members instead")

    def __init__(self, params: Any = None, key: str = "pool") -> None:
        super().__init__(params)
        self._members = build_members(self.params.agents, f"{key}.params.agents")
        self.params = self.Params(tuple(member.spec for member in self._members))
        agents = self.members.values()
        self.takes_tools = any(agent.takes_tools for agent in agents)
        self.reads_prompts = any(agent.reads_prompts for agent in agents)
        self.runs_commands = any(agent.reads_prompts and agent.runs_commands for agent in agents)
        self._editors = [m.name for m in self._members if m.agent.reads_prompts]
        tuners = (m for m in self._members if m.agent.tunes and self._editors)
        self._tuner = next(tuners, None)
        """The member that tunes the editors' ideas."""
        self._resting: dict[str, tuple[float, AgentResult]] = {}
        """Until when a member is left alone, and why. A resumed run asks it again."""

    @classmethod
    def configured(cls, params: Mapping[str, Any], key: str) -> Self:
        return cls(kapso.structure(params, cls.Params, f"{key}.params"), key)

    @property
    def members(self) -> Mapping[str, kapso.Agent]:
        return {member.name: member.agent for member in self._members}

    @property
    def roles(self) -> Sequence[kapso.Role]:
        readers = [agent for agent in self.members.values() if agent.reads_prompts]
        offered = {"implement", *(role for agent in readers for role in agent.roles)}
        return [role for role in kapso.ROLES if role in offered]

    @property
    def hidden_paths(self) -> Sequence[str]:
        return [path for agent in self.members.values() for path in agent.hidden_paths]

    def _availability(self, member: Member, probe: kapso.AgentProbe) -> Availability:
        with contextlib.suppress(kapso.ConfigurationError):  # which the member reports
            beside = self._tuner and member.agent.tunes
            if beside and not tuning.markers().marked(probe.files, probe.editable):
                return Availability(True, "free; it waits for an editor to mark a value")
        return member.agent.availability(probe)

    def availability(self, probe: kapso.AgentProbe) -> Availability:
        found = [_named(member, self._availability(member, probe)) for member in self._members]
        if unusable := [each.message for each in found if not each.usable]:
            return Availability(False, f"Mend or take out its member {'; '.join(unusable)}.")
        message = "; ".join(each.message for each in found)
        return Availability(True, message, all(each.priced for each in found))

    def examine(self, probe: kapso.AgentProbe) -> Sequence[Availability]:
        return [_named(m, found) for m in self._members for found in m.agent.examine(probe)]

    def _order(self, request: AgentRequest) -> list[Member]:
        """The chosen member, the stronger ones and then the cheaper. Empty if none is needed."""
        members, first = self._members, 0
        chooses = request.role in ("ideate", "implement")
        if chooses and self._tuner and not tuning.can_tune(request):
            members = [member for member in members if not member.agent.tunes]
        names = [member.name for member in members]
        if chooses:
            ledger = Ledger(names, request.history, request.objective)
            first = ledger.editor(is_draft=request.parent_node_id is None)
        if request.role == "ideate" and request.node_id is not None:
            if not members[first].agent.reads_prompts:  # which would ignore the ideas
                return []
            first = len(members) - 1 if request.history else first
        if (earlier := (request.resume_state or {}).get("member")) in names:
            first = names.index(earlier)
            if request.role == "repair" and not members[first].serves(request):
                return []
        return [m for m in (*members[first:], *members[:first][::-1]) if m.serves(request)]

    def _rests(self, member: Member) -> AgentResult | None:
        until, refusal = self._resting.get(member.name, (0.0, None))
        return refusal if time.time() < until else None

    def _rest(self, member: Member, refusal: AgentResult, until: float) -> None:
        until = min(until, time.time() + _LONGEST_REST)
        why = AgentResult(error=refusal.error, failure=refusal.failure, retry_at=until)
        self._resting[member.name] = until, why

    def run(self, request: AgentRequest) -> AgentResult:
        if self._tuner and request.node_id is not None and request.role in ("ideate", "implement"):
            step = None if request.needs_prompt else tuning.next_step(request, self._editors)
            if step and request.role == "ideate":  # a tuner would ignore the ideas
                return AgentResult(usage=Usage(cost=0))
            if step and not request.resume_state:
                return step.take(self._tuner, request)
        order, refusals = self._order(request), list[AgentResult]()
        if self._tuner and request.node_id is not None and request.role == "implement":
            request = attrs.evolve(
                request, prompt=f"{request.prompt}\n{tuning.markers().marking}\n"
            )
        for member in order:
            if refusal := self._rests(member):
                refusals.append(refusal)
                continue
            scratch = Path(tempfile.mkdtemp(dir=request.scratch_dir))
            result = member.run(attrs.evolve(request, scratch_dir=scratch), self.runs_commands)
            if not result.error or result.failure not in ("rate_limited", "outage"):
                options = fork_options(self._members, member, result.fork_options)
                return attrs.evolve(result, fork_options=options)
            if result.retry_at:
                self._rest(member, result, result.retry_at)
            if any(attrs.astuple(result.usage)):
                # The kernel stores what was paid for, under this member, and then calls again.
                others = [self._rests(other) for other in order if other is not member]
                if not all(others):
                    self._rest(member, result, result.retry_at or time.time() + _REST_SECONDS)
                    return attrs.evolve(result, retry_at=time.time() + 0.5)
                return attrs.evolve(result, retry_at=_first_end([*filter(None, others), result]))
            refusals.append(result)
        if not refusals:
            return AgentResult(usage=Usage(cost=0), resume_state=request.resume_state)
        return AgentResult(
            error="\n".join(str(refusal.error) for refusal in refusals),
            failure="outage" if any(r.failure == "outage" for r in refusals) else "rate_limited",
            retry_at=_first_end(refusals),
            usage=Usage(cost=0),
        )


def _first_end(refusals: Sequence[AgentResult]) -> float | None:
    """None if one of them names no end, and so may be over at any time."""
    return min(refusal.retry_at or 0.0 for refusal in refusals) or None

"""A member of the pool, and how its own state and conversation pass through the pool's."""

import json
from collections.abc import Sequence
from typing import Any

import attrs
import yaml

import kapso
from kapso import AgentRequest, AgentResult, Attempt, PluginSpec

_NO_COMMANDS = "\n\nIn this call you can run no command and no tool, whatever is said above.\n"


@attrs.frozen
class State:
    """The state that a member returned, as JSON."""

    member: str
    version: int
    value: Any
    idea: int | None = None
    start: int | None = None
    """For a step of tuning: the near miss, and the node whose values it started from."""


@attrs.frozen
class Member:
    name: str
    type: str
    agent: kapso.Agent

    @property
    def spec(self) -> PluginSpec:
        """With every default spelled out, so that a later release does not alter a campaign."""
        return PluginSpec(self.type, kapso.unstructure(self.agent.params))

    def serves(self, request: AgentRequest) -> bool:
        if not self.agent.reads_prompts:
            return request.role == "implement" and not request.needs_prompt
        return request.role in (*self.agent.roles, "subagent")

    def own_state(self, state: State | None) -> Any:
        if state is None or state.member != self.name or state.value is None:
            return None
        agent, value = self.agent, state.value
        if state.version != agent.state_version:
            value = agent.upgrade_state(value, state.version)
        plain = agent.State is kapso.Agent.State
        return value if plain else kapso.structure(value, agent.State, "state")

    def state_of(self, own: Any) -> State:
        return State(self.name, self.agent.state_version, kapso.unstructure(own))

    def run(self, request: AgentRequest, others_run_commands: bool) -> AgentResult:
        agent, earlier = self.agent, request.resume_state or {}
        resumed = earlier.get("state") if earlier.get("member") == self.name else None
        prompt = (request.fallback_prompt if resumed is None else None) or request.prompt
        if others_run_commands and not agent.runs_commands and not request.read_only:
            prompt += _NO_COMMANDS
        result = agent.run(
            attrs.evolve(
                request,
                prompt=prompt,
                resume_state=resumed,
                fallback_prompt=None if resumed is None else request.fallback_prompt,
                tools=request.tools if agent.takes_tools else (),
                parent_state=self.own_state(request.parent_state),
                history=_OwnHistory(self, request.history),
            )
        )
        return attrs.evolve(
            result,
            member=self.name,
            error=result.error and f"Member {self.name!r}: {result.error}",
            state=None if result.state is None else self.state_of(result.state),
            resume_state={"member": self.name, "state": result.resume_state},
        )


@attrs.frozen
class _OwnHistory(Sequence[Attempt]):
    """The history with one member's states. Only those that it looks at are converted."""

    _member: Member
    _attempts: Sequence[Attempt]

    def __len__(self) -> int:
        return len(self._attempts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(_OwnHistory(self._member, self._attempts[index]))
        attempt = self._attempts[index]
        return attrs.evolve(attempt, state=self._member.own_state(attempt.state))


def build_members(specs: Sequence[PluginSpec], key: str) -> list[Member]:
    """Each is named by its type and model, and by its position too if that is not enough."""
    agents = [kapso.build_plugin("agent", s, f"{key}.{n}") for n, s in enumerate(specs)]
    models = (getattr(agent.params, "model", None) for agent in agents)
    names = [f"{s.type}:{m}"[:80] if m else s.type for s, m in zip(specs, models, strict=True)]
    return [
        Member(f"{name}#{n + 1}" if names.count(name) > 1 else name, specs[n].type, agents[n])
        for n, name in enumerate(names)
    ]


def fork_options(members: Sequence[Member], own: Member, options: Sequence[str]) -> tuple[str, ...]:
    """A member words its mend as if it were the campaign's agent."""
    if not options:
        return ()
    specs = [kapso.unstructure(member.spec) for member in members]
    for flag, value in zip(options[::2], options[1::2], strict=False):
        key, _, text = ("model", "", value) if flag == "--model" else value.partition("=")
        specs[members.index(own)]["params"][key.rpartition(".")[2]] = yaml.safe_load(text)
    return "--set", f"coding_agent.params.agents={json.dumps(specs)}"

"""Builds the plugins that a campaign names, and resolves its settings through them."""

import contextlib
import copy
import itertools
import json
import os
from collections.abc import Mapping
from typing import Any

import attrs

import kapso
from kapso.config.absent import Absent
from kapso.config.layers import SECTIONS, lay_over, read_section
from kapso.config.probes import build_probes
from kapso.contracts.agent import Agent, AgentProbe, Availability, Role, ToolProvider
from kapso.contracts.codec import Unparsed, plain_json, structure, unstructure
from kapso.contracts.constraints import Stage
from kapso.contracts.errors import ConfigurationError, PluginError, RunStoppedError
from kapso.contracts.evaluation import Evaluator, Executor
from kapso.contracts.events import Notice
from kapso.contracts.judge import Judge
from kapso.contracts.plugin import Plugin, PluginSpec, blaming
from kapso.contracts.settings import Settings
from kapso.contracts.strategy import SearchStrategy
from kapso.contracts.workflow import Workflow
from kapso.plugins import base_class, build_plugin, load_plugin, plugin_info, plugin_names
from kapso.secrets import is_unmistakable, secrets_in
from kapso.subagents import Limits, Profile, SubagentRegistry, profiles_from_settings

NO_AGENT = "none"
"""The `coding_agent` of a campaign whose edits all come through `next` and `submit`."""

PARALLEL_STRATEGY = PluginSpec("tree")
"""The default with several workers, whose gains have to be merged."""

CAMPAIGN_PROFILE = "kapso"
_ROLE_PROFILES = ("ideate", "implement", "review")


@attrs.frozen
class PluginRecord:
    """What the checkpoint says of a plugin. An embedder's object has no distribution."""

    kind: str
    name: str
    distribution: str | None
    version: str | None
    state_version: int


def preliminary(wanted: Mapping[str, Any]) -> Settings:
    """The settings without their plugins, which may not be chosen yet."""
    if wanted.get("goal") is None or not str(wanted["goal"]).strip():
        raise ConfigurationError(
            "There is no goal. Give --goal TEXT or --goal-file FILE, or put `goal:` in kapso.yaml."
        )
    later = {*SECTIONS, "role_agents", "tools"}
    return structure(
        {k: v for k, v in wanted.items() if v is not None and k not in later}, Settings
    )


def _resolve_reporter(spec: PluginSpec, strict: bool) -> PluginSpec:
    """A campaign goes on without a reporter that is gone, so none is among its `records`."""
    try:
        params = build_plugin("reporter", spec, "reporters").params
    except (ConfigurationError, PluginError):
        if strict:
            raise
        return PluginSpec(spec.type, plain_json(spec.params))
    return PluginSpec(spec.type, plain_json(unstructure(params)))


class PluginSet:
    """One instance of each plugin, and the settings with every default spelled out."""

    def __init__(self, wanted: Mapping[str, Any], stored: Settings | None = None) -> None:
        """`stored` is what a checkpoint holds already, so that refusing it would hide nothing."""
        self._stored = json.dumps(unstructure(stored))
        base = preliminary(wanted)
        self.records: dict[str, PluginRecord] = {}
        self.stated: set[str] = set()
        """The dotted keys of the parameters that were given to plugins outside `SECTIONS`."""
        self._built: dict[str, Any] = {}
        resolved: dict[str, Any] = {}
        for key, kind in SECTIONS.items():
            default = getattr(base, key)
            section = wanted.get(key) or {"type": None, "params": {}}
            if key == "search_strategy" and base.workers > 1 and not section["params"]:
                default = PARALLEL_STRATEGY
            name = section["type"] or (default and default.type)
            if (key, name) == ("coding_agent", NO_AGENT):
                resolved[key] = PluginSpec(NO_AGENT)
            elif name:
                resolved[key] = self._build(key, kind, section | {"type": name})
            elif section["params"] and key == "evaluator":
                raise ConfigurationError("'evaluator' has parameters but no type.")
        self.strategy: SearchStrategy = self._built["search_strategy"]
        self._blank_strategy: dict[str, Any] = {"node_history": [], "iteration_count": 0}
        if not self.records["search_strategy"].distribution and not self.strategy.node_history:
            with contextlib.suppress(Exception):  # which the first save reports, with its cause
                self._blank_strategy = copy.deepcopy(self.strategy.dump_state())
        self.evaluator: Evaluator | None = self._built.get("evaluator")
        self.workflow: Workflow = self._built["workflow"]
        self.judge: Judge = self._built["judge"]
        self.executor: Executor = self._built["executor"]
        if self.evaluator:
            for key in ("metric", "direction"):
                if wanted.get(key) is None:
                    resolved[key] = getattr(self.evaluator, f"default_{key}")
        self.settings = attrs.evolve(
            base,
            **resolved,
            probes=build_probes(base)[1],
            role_agents=self._build_role_agents(wanted),
            tools=self._build_tools(wanted.get("tools"), base),
            profiles=self._build_profiles(base),
            stages=tuple(map(self._build_stage, itertools.count(), base.stages)),
            reporters=tuple(_resolve_reporter(spec, stored is None) for spec in base.reporters),
            subagent_limits=unstructure(structure(base.subagent_limits, Limits, "subagent_limits")),
        )
        self.tools: list[ToolProvider] = [p for k, p in self._built.items() if k[:6] == "tools."]
        self._refuse_keys()

    def _build(self, key: str, kind: str, section: Mapping[str, Any]) -> PluginSpec:
        if isinstance(plugin := section["type"], Absent):
            self._built[key], self.records[key] = plugin, plugin.record
            return plugin.spec
        if isinstance(plugin, Plugin):
            if not isinstance(plugin, getattr(kapso, base := base_class(kind))):
                raise ConfigurationError(f"{key!r} must be a kapso.{base}, not {plugin.identity}.")
            if key not in SECTIONS:
                raise ConfigurationError(f"{key!r} takes the name of a plugin, not an object.")
            if section["params"]:
                raise ConfigurationError(f"{key!r} is an object, which takes no parameters.")
            name, distribution, version = plugin.identity, None, None
        else:
            plugin = build_plugin(kind, PluginSpec(section["type"], section["params"]), key)
            _, name, distribution, version, _ = plugin_info(kind, section["type"])
        self._built[key] = plugin
        if key not in SECTIONS:
            self.stated.update(f"{key}.params.{name}" for name in section["params"])
        self.records[key] = PluginRecord(kind, name, distribution, version, plugin.state_version)
        with blaming(self.label(key)):
            own = attrs.has(type(plugin.params))
            return PluginSpec(name, plain_json(unstructure(plugin.params)) if own else {})

    def _build_role_agents(self, wanted: Mapping[str, Any]) -> dict[Role, PluginSpec]:
        given = structure(wanted.get("role_agents") or {}, dict[Role, Unparsed], "role_agents")
        specs = {}
        for role, value in given.items():
            key = f"role_agents.{role}"
            section = read_section(value, key)
            if not section["type"]:
                section = lay_over(wanted.get("coding_agent"), section)
            if section["type"]:
                specs[role] = self._build(key, "agent", section)
                if role not in self._built[key].roles:
                    raise ConfigurationError(f"The {self.label(key)} lacks the role {role!r}.")
        return specs

    def _build_tools(self, given: Any, base: Settings) -> tuple[PluginSpec, ...]:
        if given is None:
            given = [spec for spec in base.tools if spec.type in plugin_names("tool")]
        return tuple(
            self._build(f"tools.{index}", "tool", read_section(value, f"tools.{index}"))
            for index, value in enumerate(structure(given, list[Unparsed], "tools"))
        )

    def _build_stage(self, number: int, stage: Stage) -> Stage:
        if stage.evaluator is None:
            return stage
        spec = self._build(f"stages.{number}.evaluator", "evaluator", unstructure(stage.evaluator))
        return attrs.evolve(stage, evaluator=spec)

    def _build_profiles(self, base: Settings) -> dict[str, Any]:
        """Also sets `profiles`: the campaign's own, one for each role, and the user's."""
        declared = {profile.name: profile for profile in profiles_from_settings(base.profiles)}
        resolved = {}
        for name, profile in declared.items():
            spec = None
            if isinstance(profile.agent, PluginSpec):
                if name in _ROLE_PROFILES:
                    raise ConfigurationError(f"Name the agent for {name!r} in 'role_agents'.")
                spec = self._build(f"profiles.{name}.agent", "agent", unstructure(profile.agent))
            fields = attrs.asdict(profile, recurse=False) | {"agent": spec}
            resolved[name] = unstructure({k: v for k, v in fields.items() if k != "name"})
        children = [name for name in declared if name not in _ROLE_PROFILES]
        for role in _ROLE_PROFILES:
            profile = declared.get(role) or Profile(role, subagents=children)
            declared[role] = attrs.evolve(profile, read_only=role != "implement")
            if role in resolved:
                stated: Any = base.profiles[role] or {}
                if "read_only" in stated and profile != declared[role]:
                    raise ConfigurationError(f"'profiles.{role}.read_only' is fixed by the role.")
                resolved[role]["read_only"] = declared[role].read_only
        self.profiles = [Profile(CAMPAIGN_PROFILE, subagents=_ROLE_PROFILES), *declared.values()]
        SubagentRegistry(self.profiles).close()  # which checks that they fit together
        return resolved

    def _refuse_keys(self) -> None:
        text = json.dumps(unstructure(attrs.evolve(self.settings, initial_repo=None)))
        for name, value in os.environ.items():
            for secret in secrets_in({name: value}):
                if secret in text and is_unmistakable(name, secret) and secret not in self._stored:
                    raise ConfigurationError(
                        f"The settings hold the value of {name}, and settings are stored. "
                        f"Write ${name} in single quotes, so that it is read when the command runs."
                    )

    def adopt(self, given: Settings, found: Mapping[str, Any]) -> None:
        """Take the settings that the workflow found, in a campaign that named no evaluator."""
        new = preliminary({**found, "goal": given.goal})
        values = {key: getattr(new, key) for key in found.keys() - new.probes.keys()}
        if spec := found["evaluator"]:
            values["evaluator"] = self._build("evaluator", "evaluator", unstructure(spec))
        self.evaluator = self._built["evaluator"] if spec else None
        self.settings = attrs.evolve(given, **values, probes={**given.probes, **new.probes})

    def reset_strategy(self) -> None:
        """Make the strategy forget every node."""
        with blaming(self.label(key := "search_strategy")):
            if self.records[key].distribution:
                self.strategy = build_plugin("strategy", self.settings.search_strategy, key)
            else:
                self.strategy.load_state(copy.deepcopy(self._blank_strategy))

    def __getitem__(self, key: str) -> Any:
        return self._built[key]

    def label(self, key: str) -> str:
        return f"{self.records[key].kind} {self.records[key].name!r}"

    def agent_key(self, role: Role, profile: str = "") -> str | None:
        """The key of the agent for a role, or for a subagent's profile."""
        keys = [f"profiles.{profile}.agent", f"role_agents.{role}"]
        keys += ["role_agents.implement"] * (role == "repair") + ["coding_agent"]
        key = next((key for key in keys if key in self._built), None)
        return key if key and (role == "subagent" or role in self._built[key].roles) else None

    def check_agents(self, probe: AgentProbe) -> list[Notice]:
        """Refuse agents that cannot work or be budgeted, and say what the others will bill."""
        if not self.agent_key("implement"):
            raise ConfigurationError(
                "No agent of this campaign can implement. Edit with `kapso next` and "
                "`kapso submit`, or `kapso fork` it with another --coding-agent."
            )
        notes = []
        for key, plugin in self._built.items():
            if isinstance(plugin, Agent):
                with blaming(label := self.label(key)):
                    found = plugin.availability(probe)
                if not found.usable:
                    raise RunStoppedError(f"The {label} cannot be used. {found.message}")
                if self.settings.cost_budget and not found.priced:
                    raise ConfigurationError(
                        f"The {label} gives no cost in dollars, so 'cost_budget' cannot be kept. "
                        "Set its prices, or use --time-budget or --iterations."
                    )
                notes.append(
                    f"Using the {label}" + (f": {found.message}" if found.message else ".")
                )
        return [Notice(text, topic="agent") for text in dict.fromkeys(notes)]


def choose_agent(params: Mapping[str, Any], probe: AgentProbe) -> str:
    """The name of the usable agent with the highest default priority."""
    ranked, reasons = [], []
    for name in plugin_names("agent"):
        try:
            if (priority := load_plugin("agent", name).default_priority) is not None:
                ranked.append((-priority, name))
        except PluginError as error:
            reasons.append(f"{name}: {error}")
    for _, name in sorted(ranked):
        try:
            with blaming(f"agent {name!r}"):
                agent = build_plugin("agent", PluginSpec(name, params), "coding_agent")
                found = agent.availability(probe)
        except (ConfigurationError, PluginError) as error:
            found = Availability(False, str(error))
        if found.usable:
            return name
        reasons.append(f"{name}: {found.message}")
    others = ", ".join(sorted({*plugin_names("agent")} - {name for _, name in ranked}))
    reasons.append(f"Or name another with --coding-agent ({others}), or give --agent-command CMD.")
    reasons.append(f"With --coding-agent {NO_AGENT} -i 0, you edit through `kapso next` yourself.")
    raise ConfigurationError("No coding agent is usable here.\n  " + "\n  ".join(reasons))


def assemble(
    wanted: Mapping[str, Any], files: Mapping[str, bytes]
) -> tuple[PluginSet, list[Notice]]:
    """Build the plugins of a new campaign, with the first usable agent if none is named."""
    section = wanted.get("coding_agent") or {"type": None, "params": {}}
    if section["type"]:
        return PluginSet(wanted), []
    name = choose_agent(
        section["params"], AgentProbe(files=files, editable=preliminary(wanted).editable)
    )
    plugins = PluginSet({**wanted, "coding_agent": section | {"type": name}})
    text = f"No agent was named, and {name!r} is the first that is usable."
    return plugins, [Notice(text, topic="agent")]

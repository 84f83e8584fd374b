"""Who may delegate to whom, and how much."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
from attrs.validators import ge, gt, optional

from kapso.contracts.agent import Agent
from kapso.contracts.codec import Duration, structure
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.plugin import PluginSpec
from kapso.contracts.text import nearest

_COUNT: Any = optional(ge(0))


def _agent(value: Agent | PluginSpec | Mapping[str, Any] | str | None) -> Agent | PluginSpec | None:
    if value is None or isinstance(value, Agent):
        return value
    return structure(value, PluginSpec, "agent")


def _names(value: Iterable[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))


@attrs.frozen
class Profile:
    """A named agent, and the profiles that it may delegate to."""

    name: str
    agent: Agent | PluginSpec | None = attrs.field(default=None, converter=_agent)
    subagents: tuple[str, ...] = attrs.field(default=(), converter=_names)
    instructions: str = ""
    """Stands before the first task of each of its conversations."""
    read_only: bool = False
    """Also binds every run below it."""
    description: str = ""
    """Tells a parent what this profile is good for."""


@attrs.frozen(kw_only=True)
class Limits:
    """What all runs together may use, across restarts too. None is unlimited."""

    starts: int | None = attrs.field(default=None, validator=_COUNT)
    """Delegations and continuations."""
    concurrency: int | None = attrs.field(default=None, validator=optional(ge(1)))
    depth: int | None = attrs.field(default=3, validator=_COUNT)
    """1 allows children but no grandchildren."""
    cost: float | None = attrs.field(default=None, validator=optional(gt(0.0)))
    tokens: int | None = attrs.field(default=None, validator=optional(gt(0)))
    time: Duration | None = attrs.field(default=None, validator=optional(gt(Duration(0))))
    """Seconds for each run."""
    retention: int | None = attrs.field(default=None, validator=optional(ge(1)))
    """How many idle conversations are kept. Those that have been idle longest go first."""


@attrs.frozen
class _Declared:
    agent: PluginSpec | None = None
    subagents: tuple[str, ...] = ()
    instructions: str = ""
    read_only: bool = False
    description: str = ""


def profiles_from_settings(mapping: Mapping[str, Any]) -> list[Profile]:
    """Read `Settings.profiles`. A ConfigurationError names the bad key."""
    profiles = []
    for name, fields in mapping.items():
        declared = structure({} if fields is None else fields, _Declared, f"profiles.{name}")
        profiles.append(Profile(str(name), **attrs.asdict(declared, recurse=False)))
    return profiles


def by_name(profiles: Iterable[Profile]) -> dict[str, Profile]:
    """Index profiles, and check that names are unique and that every child exists."""
    named: dict[str, Profile] = {}
    for profile in profiles:
        if profile.name in named:
            raise ConfigurationError(f"Two profiles are named {profile.name!r}. Rename one.")
        named[profile.name] = profile
    for profile in named.values():
        for child in profile.subagents:
            if child not in named:
                raise ConfigurationError(
                    f"'profiles.{profile.name}.subagents' names {child!r}, which is no profile. "
                    + nearest(child, named)
                )
    return named

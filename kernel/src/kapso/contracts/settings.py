"""A campaign's settings, once the file, the mode and the options are merged."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import attrs
from attrs.validators import ge, gt, le, optional

from kapso.contracts.agent import Role
from kapso.contracts.codec import Duration, Unparsed
from kapso.contracts.nodes import Direction
from kapso.contracts.plugin import PluginSpec

MAX_WORKERS = 256


def _inside_checkout(_: Any, field: "attrs.Attribute[Any]", paths: tuple[str, ...]) -> None:
    for path in map(PurePosixPath, paths):
        if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
            raise ValueError(f"{field.name!r} takes paths inside the repository, not '{path}'")


@attrs.frozen(kw_only=True)
class Settings:
    """Each field is a key of `kapso.yaml`."""

    goal: str
    output: Path | None = None
    iterations: int = attrs.field(default=10, validator=ge(0))
    initial_repo: str | None = None
    eval_dir: Path | None = None
    data_dir: Path | None = None
    mode: str | None = None

    search_strategy: PluginSpec = PluginSpec("generic")
    coding_agent: PluginSpec | None = None
    role_agents: Mapping[Role, PluginSpec] = attrs.field(factory=dict)
    evaluator: PluginSpec | None = None
    workflow: PluginSpec = PluginSpec("standard")
    judge: PluginSpec = PluginSpec("standard")
    executor: PluginSpec = PluginSpec("local")
    tools: tuple[PluginSpec, ...] = (PluginSpec("mcp"),)
    profiles: Mapping[str, Unparsed] = attrs.field(factory=dict)
    """Subagent profiles by name, each with the fields of `kapso.subagents.Profile`."""
    subagent_limits: Mapping[str, Unparsed] = attrs.field(factory=dict)

    metric: str = "score"
    direction: Direction = "maximize"
    target: float | None = None
    check: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    setup: str | None = None
    keep: tuple[str, ...] = attrs.field(default=(), validator=_inside_checkout)
    link: tuple[str, ...] = attrs.field(default=(), validator=_inside_checkout)
    pass_env: tuple[str, ...] = ()
    holdout: str | None = None
    iteration_evaluator_failure_policy: Literal["record", "raise"] = "record"
    repeats: int = attrs.field(default=1, validator=ge(1))
    allow_failing_baseline: bool = False
    seed: int = 0

    workers: int = attrs.field(default=1, validator=[ge(1), le(MAX_WORKERS)])
    eval_workers: int | None = attrs.field(default=None, validator=optional(ge(1)))
    cost_budget: float | None = attrs.field(default=None, validator=optional(gt(0)))
    time_budget: Duration | None = None
    agent_timeout: Duration = Duration(1800)
    eval_timeout: Duration = Duration(1800)

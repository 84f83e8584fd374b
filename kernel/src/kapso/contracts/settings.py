"""A campaign's settings, once the file, the mode and the options are merged."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

import attrs
from attrs.validators import ge, gt, le, optional

from kapso.contracts.agent import Role
from kapso.contracts.codec import Duration, Unparsed
from kapso.contracts.constraints import Constraint, Stage
from kapso.contracts.nodes import Direction, Objective
from kapso.contracts.plugin import PluginSpec

MAX_WORKERS = 256

Kind = Literal["call", "pacing", "location", "search", "measurement"]
"""What a change of a setting means.

`call` says what one call is about, and is no part of the fingerprint. `pacing` and `location` may
change on resume. `search` and `measurement` need a fork, and after a change of `measurement` the
old scores do not compare.
"""


def _inside_checkout(_: Any, field: "attrs.Attribute[Any]", paths: tuple[str, ...]) -> None:
    for path in map(PurePosixPath, paths):
        if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
            raise ValueError(f"{field.name!r} takes paths inside the repository, not '{path}'")


def _rules(_: Any, __: Any, rules: tuple[str, ...]) -> None:
    for rule in rules:
        Constraint.parse(rule)


def _patterns(_: Any, field: "attrs.Attribute[Any]", patterns: tuple[str, ...]) -> None:
    _inside_checkout(_, field, tuple(pattern.lstrip("!/") for pattern in patterns))


def _setting(kind: Kind, default: Any = None, **options: Any) -> Any:
    return attrs.field(default=default, metadata={"kind": kind}, **options)


@attrs.frozen(kw_only=True)
class Settings:
    """Each field is a key of `kapso.yaml`, and has its `Kind` as `metadata["kind"]`."""

    goal: str = _setting("call", attrs.NOTHING)
    output: Path | None = _setting("call")
    iterations: int = _setting("call", 10, validator=ge(0))
    initial_repo: str | None = _setting("call")
    eval_dir: Path | None = _setting("location")
    data_dir: Path | None = _setting("location")
    mode: str | None = _setting("call")

    search_strategy: PluginSpec = _setting("search", PluginSpec("generic"))
    coding_agent: PluginSpec | None = _setting("search")
    role_agents: Mapping[Role, PluginSpec] = _setting("search", attrs.Factory(dict))
    evaluator: PluginSpec | None = _setting("measurement")
    workflow: PluginSpec = _setting("search", PluginSpec("standard"))
    judge: PluginSpec = _setting("measurement", PluginSpec("standard"))
    executor: PluginSpec = _setting("pacing", PluginSpec("local"))
    tools: tuple[PluginSpec, ...] = _setting("search", (PluginSpec("mcp"),))
    profiles: Mapping[str, Unparsed] = _setting("search", attrs.Factory(dict))
    """Subagent profiles by name, each with the fields of `kapso.subagents.Profile`."""
    subagent_limits: Mapping[str, Unparsed] = _setting("search", attrs.Factory(dict))

    metric: str = _setting("measurement", "score")
    direction: Direction = _setting("search", "maximize")
    target: float | None = _setting("search")
    check: tuple[str, ...] = _setting("measurement", ())
    editable: tuple[str, ...] = _setting("measurement", ())
    setup: str | None = _setting("measurement")
    keep: tuple[str, ...] = _setting("measurement", (), validator=_inside_checkout)
    link: tuple[str, ...] = _setting("measurement", (), validator=_inside_checkout)
    pass_env: tuple[str, ...] = _setting("measurement", ())
    repeats: int = _setting("measurement", 1, validator=ge(1))
    constraint: tuple[str, ...] = _setting("measurement", (), validator=_rules)
    artifact: tuple[str, ...] = _setting("measurement", (), validator=_patterns)
    stages: tuple[Stage, ...] = _setting("measurement", ())
    trade_off: Mapping[str, Direction] = _setting("search", attrs.Factory(dict))
    allow_failing_baseline: bool = _setting("search", False)
    seed: int = _setting("measurement", 0)

    workers: int = _setting("pacing", 1, validator=[ge(1), le(MAX_WORKERS)])
    eval_workers: int | None = _setting("pacing", validator=optional(ge(1)))
    writable: tuple[Path, ...] = _setting("pacing", ())
    fence: bool = _setting("pacing", True)
    cost_budget: float | None = _setting("pacing", validator=optional(gt(0)))
    time_budget: Duration | None = _setting("pacing")
    agent_timeout: Duration = _setting("pacing", Duration(1800))
    max_failures: int = _setting("pacing", 3, validator=ge(1))
    max_outage: Duration = _setting("pacing", Duration(3600))
    max_stall: int | None = _setting("pacing", validator=optional(ge(1)))
    reporters: tuple[PluginSpec, ...] = _setting("pacing", ())
    eval_timeout: Duration = _setting("measurement", Duration(1800))
    probes: Mapping[str, Unparsed] = _setting("search", attrs.Factory(dict))
    """The keys that probes claim. They stand beside the others, and are attributes too."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        own = attrs.fields_dict(cls)
        claimed = {key: item for key, item in value.items() if key not in own}
        return {"probes": claimed} | {key: item for key, item in value.items() if key in own}

    @staticmethod
    def to_shorthand(plain: dict[str, Any]) -> dict[str, Any]:
        claimed = dict(plain.pop("probes"))
        return plain | claimed

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "probes" or name not in self.probes:
                raise AttributeError(f"There is no setting {name!r}")
            return self.probes[name]


def reaches_target(settings: Settings, score: float | None) -> bool:
    if settings.target is None or score is None:
        return False
    return not Objective(direction=settings.direction).beats(settings.target, score)


def keys_of(*kinds: Kind) -> tuple[str, ...]:
    """The settings of these kinds."""
    return tuple(field.name for field in attrs.fields(Settings) if field.metadata["kind"] in kinds)

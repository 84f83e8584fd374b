"""The fields of upstream's schema 1 that a migration reads."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import attrs
from attrs.validators import ge


class _Record:
    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """Pass over fields that we do not read, and take a null for a field's default."""
        if not isinstance(value, dict):
            return value
        known = attrs.fields_dict(cls)  # type: ignore[arg-type]
        return {name: value[name] for name in known if value.get(name) is not None}


@attrs.frozen(kw_only=True)
class Node(_Record):
    node_id: int = attrs.field(validator=ge(0))
    parent_node_id: int | None = None
    branch_name: str = ""
    parent_branch_name: str = ""
    solution: str = ""
    code_changes_summary: str = ""
    feedback: str = ""
    score: float | None = None
    had_error: bool = False
    error_message: str = ""
    evaluation_valid: bool = True
    evaluation_integrity_error: str = ""
    metrics: Mapping[str, float] = attrs.field(factory=dict)
    """From the external evaluator."""

    parent_id: int | None = None
    is_root: bool = False
    is_terminated: bool = False
    node_event_history: tuple[tuple[Any, ...], ...] = ()

    unusable_score: bool = False
    """Derived: the score was NaN or infinite. Upstream still took the node for a scored one."""
    states_parent: bool = True
    """Derived: the record has the field `parent_node_id`, which the earliest formats lack."""

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = super().from_shorthand(value)
        fields["states_parent"] = "parent_node_id" in value
        if isinstance(score := fields.get("score"), float) and not math.isfinite(score):
            fields.update(score=None, unusable_score=True)
        return fields


@attrs.frozen(kw_only=True)
class GenericState(_Record):
    node_history: tuple[Node, ...]
    previous_errors: tuple[str, ...] = ()
    parent_policy: Literal["best", "baseline"] = "best"


@attrs.frozen(kw_only=True)
class TreeState(_Record):
    nodes: tuple[Node, ...]
    node_history_ids: tuple[int, ...]
    experimentation_count: int = attrs.field(default=0, validator=ge(0))
    previous_errors: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class RunState(_Record):
    """All but `strategy_state`, whose shape depends on the strategy."""

    strategy_type: str
    goal: str
    goal_hash: str
    status: Literal["running", "completed"]
    cumulative_cost: float = attrs.field(validator=ge(0))
    current_feedback: str | None = None


@attrs.frozen
class Event:
    experiment: int
    kind: str

"""What a running campaign tells its subscriber. Later releases may add kinds and fields."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.contracts.nodes import Objective, SearchNode
from kapso.contracts.settings import Settings


@attrs.frozen
class Event:
    """The base of all events. They arrive one at a time, from any of the campaign's threads."""


@attrs.frozen(kw_only=True)
class CampaignStarted(Event):
    path: Path
    settings: Settings
    resumed: bool
    history: tuple[SearchNode, ...]
    cumulative_cost: float
    unpriced_calls: int
    seconds: float
    """The time that earlier calls spent."""


@attrs.frozen(kw_only=True)
class BaselineMeasured(Event):
    """Also sent on resume, with the stored score."""

    objective: Objective


@attrs.frozen(kw_only=True)
class StepStarted(Event):
    node_id: int | None
    step: str
    """An agent's role, `check`, `stage`, `measure`, `compare`, `control`, `holdout`,
    `external` or `confirm`."""


@attrs.frozen(kw_only=True)
class StepFinished(Event):
    node_id: int | None
    step: str
    seconds: float
    cumulative_cost: float
    unpriced_calls: int


@attrs.frozen(kw_only=True)
class NodeFinalized(Event):
    """Sent once the node is in the checkpoint."""

    node: SearchNode
    is_best: bool
    """Whether it beats the baseline and all earlier nodes."""
    external_metrics: Mapping[str, float]


@attrs.frozen(kw_only=True)
class NodeRemeasured(Event):
    """A node that had failed was measured again, and is in the checkpoint with its new result."""

    node: SearchNode
    is_best: bool


@attrs.frozen(kw_only=True)
class Waiting(Event):
    """A provider or the evaluator is down, or an agent met a rate or usage limit."""

    node_id: int | None
    reason: str
    until: float
    """Seconds since the epoch."""


@attrs.frozen(kw_only=True)
class CallEnded(Event):
    """The last event of a call that has announced itself, however it ends."""

    status: Mapping[str, Any]
    """The fields of a result's `metadata`."""


@attrs.frozen
class Notice(Event):
    text: str
    warning: bool = False
    topic: str = ""
    """`agent`, `guards`, `noise`, `holdout`, `doubt` or `empty_start`, or nothing."""

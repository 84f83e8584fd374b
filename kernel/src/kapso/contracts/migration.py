"""The migration contract: turn an older tool's workspace into a checkpoint."""

import abc
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.contracts.errors import RunCheckpointError
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import Plugin, PluginSpec


@attrs.frozen(kw_only=True)
class OldCampaign:
    """What an older workspace holds. Scores are kept as recorded."""

    strategy: PluginSpec
    """The strategy, with the parameters that the source records."""
    nodes: tuple[SearchNode, ...]
    """The finalized nodes, parents first. The kernel fills in `commit` from each branch."""
    strategy_state: Mapping[str, Any] = attrs.field(factory=dict)
    """Fields of the strategy's `State`, which it is given before it observes `nodes`."""
    state_version: int = 1
    next_node_id: int = 0
    """One more than the highest id in use, ideas that never ran included."""
    goal: str | None = None
    completed: bool = False
    cost: float | None = None
    feedback: str | None = None
    external_metrics: Mapping[int, Mapping[str, float]] = attrs.field(factory=dict)
    notes: tuple[str, ...] = ()


class Migration(Plugin, abc.ABC):
    """Is asked about a workspace that has no checkpoint of ours."""

    @abc.abstractmethod
    def recognize(self, folder: Path) -> RunCheckpointError | None:
        """If the workspace is of this kind, the error for a user who has not opted in."""

    @abc.abstractmethod
    def read(self, folder: Path) -> OldCampaign:
        """Read the workspace, and write nothing."""

    def before_save(self, folder: Path) -> None:
        """Keep what the new checkpoint will replace. May run again after a kill."""

    def after_save(self, folder: Path) -> None:
        """Retire the old files once the checkpoint is durable. May run again after a kill."""

"""The saved tree: who descends from whom, and what happened to each. Links are ids."""

from collections.abc import Iterator
from typing import Any

import attrs


@attrs.frozen
class Event:
    experiment: int
    """The experiment count at the time."""
    kind: str
    """`create`, `experiment`, `expand` or `prune`; in a migrated campaign also `terminate`."""


@attrs.frozen(kw_only=True, cache_hash=True)
class Vertex:
    """A node's place in the tree. A migrated campaign also has vertices that never ran."""

    node_id: int
    parent_id: int | None = None
    children_ids: tuple[int, ...] = ()
    events: tuple[Event, ...] = ()
    terminated: bool = False
    root: bool = False
    """Whether this is a migrated campaign's stand-in for the baseline."""
    idea: str = ""
    """The text of a vertex that never ran."""

    @property
    def closed(self) -> bool:
        """Whether it came terminated from a migrated campaign."""
        return self.terminated and all(event.kind != "prune" for event in self.events)


@attrs.define(kw_only=True)
class TreeState:
    experiment_count: int = attrs.field(default=0, validator=attrs.validators.ge(0))
    tree: list[Vertex] = attrs.field(factory=list)
    previous_errors: list[str] = attrs.field(factory=list)
    """Those of a migrated campaign. Later errors stand on their nodes."""


class Tree:
    """Finds and edits the vertices of a `TreeState` by id. Raises ValueError for broken links."""

    def __init__(self, state: TreeState) -> None:
        self._state = state
        self._places = {vertex.node_id: place for place, vertex in enumerate(state.tree)}
        upward = {(v.parent_id, v.node_id) for v in state.tree if v.parent_id is not None}
        links = [(v.node_id, child) for v in state.tree for child in v.children_ids]
        downward = set(links)
        if len(self._places) != len(state.tree) or len(downward) != len(links):
            raise ValueError("The tree holds a node id twice.")
        for parent, child in (upward ^ downward) | {link for link in upward if link[0] >= link[1]}:
            raise ValueError(f"The tree's link from node {parent} to node {child} is broken.")

    def __contains__(self, node_id: int | None) -> bool:
        return node_id in self._places

    def __getitem__(self, node_id: int) -> Vertex:
        return self._state.tree[self._places[node_id]]

    def __iter__(self) -> Iterator[Vertex]:
        return iter(self._state.tree)

    def grow(self, node_id: int, parent_id: int | None) -> None:
        """Count an experiment, and hang its vertex under its parent's."""
        self._state.experiment_count += 1
        if parent_id is not None:
            self.record(parent_id, "expand", children_ids=(*self[parent_id].children_ids, node_id))
        now = self._state.experiment_count
        events = Event(now, "create"), Event(now, "experiment")
        self._places[node_id] = len(self._state.tree)
        self._state.tree.append(Vertex(node_id=node_id, parent_id=parent_id, events=events))

    def record(self, node_id: int, kind: str, **changes: Any) -> None:
        """Add an event to a vertex's history, and change the fields that it affects."""
        vertex = self[node_id]
        events = (*vertex.events, Event(self._state.experiment_count, kind))
        self._state.tree[self._places[node_id]] = attrs.evolve(vertex, events=events, **changes)

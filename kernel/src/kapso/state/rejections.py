"""`.kapso/rejections.json`: the nodes that the user has taken out of the ranking."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

import attrs

from kapso.checkpoint.files import STATE_FOLDER
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.nodes import SearchNode
from kapso.secrets import redact
from kapso.state.shared_files import editing_shared, read_shared

MAX_REASON = 1000


@attrs.frozen
class _File:
    format: Literal[1] = 1
    reasons: dict[str, str] = attrs.field(factory=dict)
    """By node id."""


class Rejections:
    def __init__(self, folder: Path) -> None:
        self._path = folder / STATE_FOLDER / "rejections.json"

    def reasons(self) -> dict[int, str]:
        stored = read_shared(self._path, _File()).reasons
        return {int(key): text for key, text in stored.items() if key.isdecimal()}

    def add(self, node_id: int, reason: str) -> None:
        if len(reason := reason.strip()) > MAX_REASON:
            raise ConfigurationError(f"A reason may have at most {MAX_REASON} characters.")
        with editing_shared(self._path, _File()) as file:
            file.reasons[str(node_id)] = redact(reason) or file.reasons.get(str(node_id), "")

    def undo(self, node_id: int) -> None:
        with editing_shared(self._path, _File()) as file:
            if file.reasons.pop(str(node_id), None) is None:
                named = f" You rejected: {', '.join(file.reasons)}." if file.reasons else ""
                raise ConfigurationError(f"Node {node_id} was not itself rejected.{named}")


def sources_of(node: SearchNode) -> tuple[object, ...]:
    """The nodes whose code a node holds."""
    return node.parent_node_id, node.duplicate_of, *node.merged_from


def marked(nodes: Iterable[SearchNode], rejected: Collection[int]) -> list[SearchNode]:
    """The nodes, in the order of finishing, with those, their twins and all that was built on
    them marked."""
    out, result, nodes = set[object](rejected), [], list(nodes)
    out.update({n.duplicate_of for n in nodes if n.node_id in out} - {None, "baseline"})
    for node in nodes:
        if is_out := bool(out) and (node.node_id in out or not out.isdisjoint(sources_of(node))):
            out.add(node.node_id)
        same = node.rejected_by_user == is_out
        result.append(node if same else attrs.evolve(node, rejected_by_user=is_out))
    return result

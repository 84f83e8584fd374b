"""Reads upstream's pickles into plain values, without importing or calling what they name."""

import io
import pickle
from typing import Any

_RELEASED, _PRERELEASE = "kapso.execution.search_strategies", "src.execution.search_strategies"
_CLASSES = {
    (f"{_RELEASED}.base", "SearchNode"),
    (f"{_RELEASED}.benchmark_tree_search", "TreeSearchNode"),
    (f"{_PRERELEASE}.base", "SearchNode"),
    (f"{_PRERELEASE}.base", "ExperimentResult"),
    (f"{_PRERELEASE}.benchmark_tree_search", "TreeSearchNode"),
    (f"{_PRERELEASE}.llm_tree_search", "TreeSearchNode"),
    (f"{_PRERELEASE}.llm_tree_search", "Node"),
}


class _Record:
    """Stands for an object of any of upstream's node classes."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _CLASSES:
            raise ValueError(f"It refers to {f'{module}.{name}'!r}, which is not a node class")
        # A pickle can set attributes on a class too, so it never gets one that outlives it.
        return type(name, (_Record,), {})


def strategy_state(data: bytes) -> tuple[str, dict[str, Any]]:
    """The pickle as a strategy's name and its state, in the shape of upstream's JSON schema 1.

    Links between nodes become ids and are never followed further, so depth does not matter.
    Raises ValueError for content that upstream did not write.
    """
    try:
        loaded = _Unpickler(io.BytesIO(data)).load()
    except (EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"It is cut short or damaged ({error})") from None
    except ValueError:
        raise
    except Exception as error:  # damaged opcodes raise errors of nearly any class
        raise ValueError(f"It is damaged ({type(error).__name__}: {error})") from None
    match loaded:
        case list():
            return "generic", {"node_history": list(map(_fields, loaded))}
        case {"nodes": list(nodes), "node_history": list(history)} | {
            "nodes": list(nodes),
            "experiment_history": list(history),
        }:
            return "benchmark_tree_search", {
                "nodes": list(map(_tree_fields, nodes)),
                "node_history_ids": [_fields(node).get("node_id") for node in history],
            }
    raise ValueError("It holds neither a list of nodes nor a search tree")


def _fields(record: Any) -> dict[str, Any]:
    if not isinstance(record, _Record):
        raise ValueError(f"It has a value of the type {type(record).__name__} in place of a node")
    fields = dict(vars(record))
    if "feedbacks" in fields:  # an ExperimentResult
        fields["feedback"] = fields.pop("feedbacks")
    return fields


def _tree_fields(record: Any) -> dict[str, Any]:
    fields = _fields(record)
    if (result := fields.get("experiment_result")) is not None:
        fields |= _fields(result)
    if (parent := fields.get("parent_node")) is not None:
        fields["parent_id"] = _fields(parent).get("node_id")
    return fields

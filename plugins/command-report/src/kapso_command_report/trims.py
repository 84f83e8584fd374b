"""Reads what `kapso apply --trim` stored. Nothing else in the page knows that file's shape."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_command_report import standing, words

_OF_A_CHANGE = ("files", "lines", "line", "what")


@attrs.frozen
class Change:
    kept: bool
    worth: str
    files: tuple[str, ...]
    lines: int
    line: int | None = None
    what: str = ""


@attrs.frozen
class Trim:
    node_id: int
    commit: str = ""
    verdict: str = ""
    """The trimmed commit's own, in words, with a line for each remark."""
    scores: tuple[float | None, ...] = ()
    """The baseline's and the trimmed commit's."""
    dropped: str = ""
    """What was dropped at what loss, or why nothing was."""
    changes: tuple[Change, ...] = ()
    error: str = ""


def _changes(stored: Mapping[str, Any]) -> list[dict[str, Any]]:
    # A note and no worth at all mean that trimming gave up before it tried any change.
    tried = not stored["note"] or any(change["worth"] is not None for change in stored["kept"])
    unpriced = {"kept": "needed" if tried else "not measured", "dropped": ""}
    return [
        {name: change[name] for name in _OF_A_CHANGE if name in change}
        | {"kept": key == "kept"}
        | {"worth": word if change["worth"] is None else words.number(change["worth"], 4)}
        for key, word in unpriced.items()
        for change in stored[key]
    ]


def _dropped(stored: Mapping[str, Any]) -> str:
    if not stored["dropped"]:
        return stored["note"] or "Nothing was dropped: every change is needed."
    bound = stored["loss_bound"]
    loss = "nothing" if bound is None else f"at most {words.number(bound, 3)} (at 95%)"
    amount = words.count(len(stored["dropped"]), "change")
    return f"Without {amount}, the score loses {loss}. Your checks may miss what else is lost."


def _read(view: kapso.CampaignView, node_id: int, path: Path) -> Trim:
    try:
        stored = json.loads(path.read_bytes())
        fresh = stored["confirmed_baseline_score"], stored["confirmed_best_score"]
        own = view.objective.baseline_score, stored["score"]
        found = {
            "node_id": node_id,
            "commit": stored["commit"],
            "verdict": standing.in_full(stored),
            "scores": list(fresh if stored["gain_interval"] else own),
            "dropped": _dropped(stored),
            "changes": _changes(stored),
        }
        return kapso.structure(found, Trim)
    except (OSError, ValueError, LookupError, TypeError, kapso.ConfigurationError):
        again = f"Run kapso apply --trim --node {node_id} again."
        return Trim(node_id, error=f".kapso/{path.name} cannot be read. {again}")


def stored_in(view: kapso.CampaignView) -> list[Trim]:
    """One for each node that was trimmed, the best node's first."""
    names = (re.fullmatch(r"trimmed-(\d+)\.json", p.name) for p in (view.path / ".kapso").iterdir())
    paths = {int(name[1]): view.path / ".kapso" / name[0] for name in names if name}
    nodes = [node for node in view.nodes if node.node_id in paths] if paths else []
    nodes.sort(key=lambda node: node is not view.best)
    return [_read(view, node.node_id, paths[node.node_id]) for node in nodes]

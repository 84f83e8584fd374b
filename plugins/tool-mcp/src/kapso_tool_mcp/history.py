"""The history tools. Their docstrings are what the model reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso

CHECKPOINT = ".kapso/run_state.json"
CAMPAIGNS = ".kapso-campaigns"

_MOST_NODES = 50
_DIFF_PAGE = 20_000
# Named one by one, so that no field which nodes gain later is shown by accident.
_FACTS = ("node_id", "parent_node_id", "outcome", "score", "evaluation_valid")
_TEXTS = ("idea", "summary", "feedback", "error")


def _describe(node: kapso.SearchNode, width: int) -> dict[str, Any]:
    texts = {name: kapso.clip(text, width) for name in _TEXTS if (text := getattr(node, name))}
    return {name: getattr(node, name) for name in _FACTS} | texts


@attrs.frozen
class History:
    """Reads the campaign anew for each call, since other workers go on finishing nodes."""

    campaign: Path | None
    root: Path
    """With no `campaign`, the newest one under this folder is read."""
    shows_metrics: bool = True

    def history_best(self, limit: int = 5) -> dict[str, Any]:
        """The valid experiments with the best scores, best first, and the baseline's score."""
        view = self._view()
        return self._listing(view, view.objective.ranked(view.history) if view else [], limit)

    def history_recent(self, limit: int = 5) -> dict[str, Any]:
        """The latest finished experiments, newest first, failed ones included."""
        view = self._view()
        return self._listing(view, view.nodes[::-1] if view else [], limit)

    def history_search(self, query: str, limit: int = 5) -> dict[str, Any]:
        """Find out whether something was tried: search ideas, summaries, feedback and errors.

        Experiments that contain more of the query's words come first. Case does not matter.
        """
        if not (words := set(query.casefold().split())):
            raise kapso.KapsoError("The query is empty. Give a few words.")
        view, hits = self._view(), []
        for node in view.nodes if view else []:
            text = " ".join(getattr(node, name) for name in ("outcome", *_TEXTS)).casefold()
            if count := sum(word in text for word in words):
                hits.append((count, node.node_id, node))
        return self._listing(view, [node for *_, node in sorted(hits, reverse=True)], limit)

    def history_node(self, node_id: int, diff_offset: int = 0) -> dict[str, Any]:
        """One finished experiment in full, with its metrics and its diff against its parent.

        A long diff comes in pages: pass `next_diff_offset` as `diff_offset` for the next one.
        """
        view = self._view()
        if not view or all(node.node_id != node_id for node in view.nodes):
            raise kapso.KapsoError(f"No experiment {node_id} has finished. See history_recent.")
        if diff_offset < 0:
            raise kapso.KapsoError("'diff_offset' cannot be negative.")
        node, diff, end = view.node(node_id), view.diff(node_id), diff_offset + _DIFF_PAGE
        return _describe(node, 4000) | {
            "metrics": dict(node.metrics) if self.shows_metrics else {},
            "diff": diff[diff_offset:end],
            "next_diff_offset": end if end < len(diff) else None,
        }

    def lineage(self, node_id: int | None) -> list[int]:
        """A finished node and its ancestors, oldest first."""
        view = self._view() if node_id is not None else None
        parents = {node.node_id: node.parent_node_id for node in view.nodes} if view else {}
        line = []
        while node_id is not None:
            line.append(node_id)
            node_id = parents.pop(node_id, None)
        return line[::-1]

    def _view(self) -> Any:
        """None while there is no campaign, or while it is being set up."""
        path = self.campaign
        if path is None:
            found = self.root.glob(f"{CAMPAIGNS}/*/{CHECKPOINT}")
            if not (newest := max(found, key=lambda file: file.stat().st_mtime, default=None)):
                return None
            path = newest.parents[1]
        try:
            return kapso.CampaignView(path)
        except kapso.RunCheckpointMissingError:
            return None

    def _listing(self, view: Any, nodes: Sequence[kapso.SearchNode], limit: int) -> dict[str, Any]:
        if not 1 <= limit <= _MOST_NODES:
            raise kapso.KapsoError(f"'limit' must be from 1 to {_MOST_NODES}.")
        if view is None:
            return {"total": 0, "experiments": [], "note": "No campaign has any history yet."}
        return {
            "metric": view.objective.metric,
            "direction": view.objective.direction,
            "baseline_score": view.objective.baseline_score,
            "total": len(nodes),
            "experiments": [_describe(node, min(600, 6000 // limit)) for node in nodes[:limit]],
        }

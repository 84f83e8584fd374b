"""Answers what a served page asks about a campaign that may be running."""

import threading
import time
from typing import Any

import kapso
from kapso_command_report import details, diffs, page
from kapso_command_report.overview import Overview

_IDLE = 10
"""After reading a checkpoint, this many times as long passes before the next is read."""


def _node_id(name: str) -> int | None:
    return None if name == "baseline" else int(name)


class Follower:
    """Any thread may use it. It works only when it is asked."""

    def __init__(self, view: kapso.CampaignView) -> None:
        self._view, self._overview, self._lock = view, Overview(), threading.Lock()
        self._version, self._max_age = 0, 0.0
        self._known: dict[tuple[str, Any], tuple[int, Any]] = {}
        """Each piece of the overview, with the version in which it last changed."""

    def _refresh(self) -> None:
        began, overview = time.monotonic(), self._overview
        earlier, self._view = self._view, self._view.refreshed(self._max_age)
        if self._view.history is not earlier.history:
            self._max_age = _IDLE * (time.monotonic() - began)
        overview.update(self._view)
        self._version += 1
        groups: dict[str, dict[Any, Any]] = {
            "parts": overview.parts,
            "rows": overview.rows,
            "campaign": overview.campaign,
        }
        now = {(kind, key): v for kind, group in groups.items() for key, v in group.items()}
        for key, value in (dict.fromkeys(self._known) | now).items():  # None for one that is gone
            if key not in self._known or self._known[key][1] != value:
                self._known[key] = self._version, value

    def page(self) -> str:
        with self._lock:
            self._refresh()
            return page.as_served(self._view, self._overview, self._version)

    def changes(self, since: str) -> dict[str, Any]:
        with self._lock:
            self._refresh()
            found: dict[str, Any] = {"parts": {}, "rows": {}, "campaign": {}}
            for (kind, key), (version, value) in self._known.items():
                if version > int(since):
                    found[kind][key] = value
            return found | {"version": self._version}

    def texts(self, name: str) -> dict[str, Any]:
        view, node_id = self._view, _node_id(name)
        if node_id is None:
            return details.of_baseline(view)
        if node := next((node for node in view.nodes if node.node_id == node_id), None):
            return details.of_node(view, node, view.steps(node_id), view.steps(None))
        if view.proposal(node_id) is None:
            raise LookupError(name)
        return details.of_open(view, node_id)

    def log(self, name: str, step: str) -> str:
        """All that a step's program printed."""
        view, node_id = self._view, _node_id(name)
        steps = details.steps_of_baseline(view) if node_id is None else view.steps(node_id)
        path = steps[int(step)].log_path
        if path.is_symlink() or not path.is_file():
            return ""
        return kapso.printable(kapso.redact(path.read_bytes().decode(errors="replace")))

    def diff(self, old: str, new: str) -> str:
        return diffs.shown(self._view.diff_between, _node_id(old), _node_id(new))

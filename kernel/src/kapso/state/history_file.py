"""`.kapso/experiment_history.json`: the nodes, for readers that have no strategy."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from kapso.checkpoint.encoding import ListEncoder
from kapso.checkpoint.files import STATE_FOLDER, write_atomically
from kapso.contracts.nodes import SearchNode
from kapso.state.nodes import Ledger

_INTERVAL = 0.75


class HistoryFile:
    """Rebuilt from the checkpoint's nodes. Fields that another tool wrote there are kept."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        self._path, self._ledger = folder / STATE_FOLDER / "experiment_history.json", ledger
        self._encode: ListEncoder | None = None
        self._written, self._time = -1, time.monotonic()  # the first agent call goes first

    def _encoder(self) -> ListEncoder:
        own = SearchNode(node_id=0).to_dict().keys()
        foreign: dict[int, dict[str, Any]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            for entry in json.loads(self._path.read_bytes(), parse_constant=lambda _: None):
                if extra := {key: entry[key] for key in entry if key not in own}:
                    foreign[entry["node_id"]] = extra
        if not foreign:
            return self._ledger.encode_nodes
        return ListEncoder(lambda node: node.to_dict() | foreign.get(node.node_id, {}))

    def update(self, now: bool = False) -> None:
        """Catch up with the ledger, unless that was done a moment ago."""
        nodes = self._ledger.nodes
        if self._written != len(nodes) and (now or time.monotonic() - self._time >= _INTERVAL):
            self._encode = self._encode or self._encoder()
            write_atomically(self._path, *self._encode(nodes).chunks, b"\n")
            self._written, self._time = len(nodes), time.monotonic()

"""`.kapso/experiment_history.json`: the nodes, for readers that have no strategy."""

import contextlib
import functools
import json
import os
import time
from pathlib import Path
from typing import Any

from kapso.checkpoint.encoding import encode
from kapso.checkpoint.files import STATE_FOLDER, sync_descriptor, write_atomically, writing
from kapso.contracts.nodes import SearchNode
from kapso.state.nodes import CampaignState

_INTERVAL = 0.75
_LONG = 4 << 20
_END = b"\n]\n"


class HistoryFile:
    """Rebuilt from the checkpoint's nodes. Fields that another tool wrote there are kept.

    It is replaced whole, so that a reader never finds half of it. While a long one grows, the
    version before it is kept aside and extended to become the next, which writes only new nodes.
    """

    def __init__(self, folder: Path, state: CampaignState) -> None:
        self._path, self._state = folder / STATE_FOLDER / "experiment_history.json", state
        self._spare, self._next = (self._path.with_suffix(f".{n}.tmp") for n in ("spare", "next"))
        self._lines: list[bytes] = []
        self._counts = (-1, -1)
        """The nodes in the spare version and in the file, or -1 where that is of no use."""
        self._revision, self._time = state.revision, time.monotonic()  # an agent call goes first

    @functools.cached_property
    def _foreign(self) -> dict[int, dict[str, Any]]:
        own = SearchNode(node_id=0).to_dict().keys()
        foreign: dict[int, dict[str, Any]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            for entry in json.loads(self._path.read_bytes(), parse_constant=lambda _: None):
                if extra := {key: entry[key] for key in entry if key not in own}:
                    foreign[entry["node_id"]] = extra
        return foreign

    def update(self, last: bool = False) -> None:
        """Catch up with the state, unless that was done a moment ago."""
        if self._revision != self._state.revision:
            self._revision, self._lines, self._counts = self._state.revision, [], (-1, -1)
        nodes, due = self._state.nodes, time.monotonic() - self._time >= _INTERVAL
        if self._counts[1] != len(nodes) and (last or due):
            for node in nodes[len(self._lines) :]:
                line = encode(node.to_dict() | self._foreign.get(node.node_id, {}))
                self._lines.append(b",\n" + line if self._lines else b"\n" + line)
            self._write()
            self._time = time.monotonic()
        if last:
            with writing(self._spare):
                self._spare.unlink(missing_ok=True)

    def _write(self) -> None:
        spare, present = self._counts
        self._counts = (-1, -1)
        with contextlib.suppress(OSError):  # such as on a file system without hard links
            if sum(map(len, self._lines)) > _LONG and present >= 0:
                # With a second name, the spare version has become part of someone's backup.
                usable = spare >= 0 and self._spare.stat().st_nlink == 1
                self._spare.replace(self._next) if usable else self._spare.unlink(missing_ok=True)
                os.link(self._path, self._spare)
                self._counts = (present, -1)
                if usable:
                    self._extend(spare)
                    return
        write_atomically(self._path, b"[", *self._lines, _END)
        self._counts = (self._counts[0], len(self._lines))

    def _extend(self, count: int) -> None:
        with self._next.open("r+b") as file:
            file.seek(-len(_END), os.SEEK_END)
            file.writelines([*self._lines[count:], _END])
            file.flush()
            sync_descriptor(file.fileno())
        self._next.replace(self._path)
        self._counts = (self._counts[0], len(self._lines))

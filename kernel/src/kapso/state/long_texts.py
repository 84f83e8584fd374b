"""`.kapso/node_texts.jsonl`: the long texts of nodes, each written once.

The checkpoint is rewritten after every node. So a node with much text stands there with the
start of each, and with the digest of the line that holds them whole.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from kapso.checkpoint.encoding import encode
from kapso.checkpoint.files import STATE_FOLDER, sync, sync_descriptor, writing

_TEXTS = ("feedback", "idea", "summary", "error")
_FIELDS = (*_TEXTS, "spare_ideas", "data")
_MOST_BYTES, _SHOWN = 1500, 100
_MARK = "long_texts"


def _digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()[:16]


class LongTexts:
    def __init__(self, folder: Path) -> None:
        self.path = folder / STATE_FOLDER / "node_texts.jsonl"
        self._stored: set[str] = set()
        self._pending: dict[str, bytes] = {}

    def shortened(self, node: dict[str, Any]) -> dict[str, Any]:
        """A node as the checkpoint holds it. `write` has to come before the checkpoint."""
        if len(line := encode({name: node[name] for name in _FIELDS})) <= _MOST_BYTES:
            return node
        if (digest := _digest(line)) not in self._stored:
            self._pending[digest] = line
        short = {name: node[name][:_SHOWN] for name in _TEXTS}
        return node | short | {"spare_ideas": [], "data": {}, _MARK: digest}

    def write(self) -> None:
        if self._pending:
            with writing(self.path), self.path.open("ab") as file:
                # Each line begins anew, in case a kill has torn the last one.
                file.writelines(b"\n" + line for line in self._pending.values())
                file.flush()
                sync_descriptor(file.fileno())
                if not self._stored:
                    sync(self.path.parent)
            self._stored.update(self._pending)
            self._pending.clear()

    def fill_in(self, nodes: Any) -> None:
        """Give a checkpoint's list of nodes their whole texts. Raises ValueError if one is gone."""
        marked = [n for n in nodes if isinstance(n, dict) and _MARK in n] if nodes else []
        if not marked:
            return
        lines = self.path.read_bytes().split(b"\n") if self.path.is_file() else []
        by_digest = {_digest(line): line for line in lines}
        for node in marked:
            if (line := by_digest.get(digest := str(node.pop(_MARK)))) is None:
                raise ValueError(f"{self.path} lacks the texts of node {node.get('node_id')}")
            node.update(json.loads(line))
            self._stored.add(digest)

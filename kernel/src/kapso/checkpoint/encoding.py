"""JSON for state that is saved again and again while little of it changes."""

import functools
import json
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs

_BLOCK = 64
_encoder = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def encode(value: Any) -> bytes:
    return _encoder.encode(value).encode()


@functools.lru_cache(256)
def _opening(key: str, first: bool) -> bytes:
    return b"%s\n%s: " % (b"," * (not first), encode(key))


@attrs.frozen
class Encoded:
    """A JSON value that is already bytes. It may stand in a `Document`."""

    chunks: Sequence[bytes]


class Document(dict[str, Any]):
    """A JSON object whose values may be `Encoded` or further documents."""

    def chunks(self) -> list[bytes]:
        chunks = [b"{"]
        for index, (key, value) in enumerate(self.items()):
            chunks.append(_opening(key, not index))
            if isinstance(value, Document):
                chunks += value.chunks()
            else:
                chunks += value.chunks if isinstance(value, Encoded) else [encode(value)]
        return [*chunks, b"\n}"]


class ListEncoder:
    """Encodes a list of immutable items, one on a line, and each item only once."""

    def __init__(self, to_json: Callable[[Any], Any]) -> None:
        self._to_json = to_json
        self._blocks: dict[int, tuple[Sequence[Any], bytes]] = {}

    def forget(self, position: int) -> None:
        """Encode the item at this position again, since it has changed after all."""
        self._blocks.pop(position - position % _BLOCK, None)

    def __call__(self, items: Sequence[Any]) -> Encoded:
        chunks = [b"["]
        for start in range(0, len(items), _BLOCK):
            block = items[start : start + _BLOCK]
            known, text = self._blocks.get(start, ((), b""))
            if len(block) != len(known) or not all(map(operator.is_, block, known)):
                old = text[2:].split(b",\n")
                lines = [
                    old[i] if i < len(known) and item is known[i] else encode(self._to_json(item))
                    for i, item in enumerate(block)
                ]
                text = (b",\n" if start else b" \n") + b",\n".join(lines)
                self._blocks[start] = block, text
            chunks.append(text)
        return Encoded([*chunks, b"\n]"])

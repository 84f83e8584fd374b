"""Fits a campaign's data into the page: plain if it is small, else compressed and shortened."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import kapso

Details = Mapping[str, Mapping[str, Any]]

_TEXT_GROUPS = ("trouble", "facts", "said", "texts", "link")
_LIMITS = (200_000, 50_000, 12_000, 4000, 1500, 600, 240, 100, 0)
"""Characters of one text, from which the largest that fits is taken."""
_EFFORT = 5
"""Takes half the time of zlib's default, for 4% more bytes."""


def plain(value: Any) -> str:
    """JSON that cannot end the element it stands in."""
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def compressed(text: str) -> str:
    """A JSON string, by which the page tells it from an object."""
    return f'"{base64.b64encode(zlib.compress(text.encode(), _EFFORT)).decode()}"'


def _shortened(entry: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """Prompts give way first. Errors and diffs give way last, since comparing needs whole diffs."""
    cut = []

    def clipped(texts: Mapping[str, str], usual: int) -> dict[str, str]:
        kept = {}
        for label, text in texts.items():
            room = {"Diff": 4 * limit, "Error": max(limit, 200)}.get(label, usual)
            if room:
                kept[label] = kapso.clip(text, room)
            if len(text) > room:
                cut.append(label)
        return kept

    short = {group: clipped(entry[group], limit) for group in _TEXT_GROUPS if group in entry}
    lost_diff, cases = "Diff" in cut, entry.get("cases", [])
    steps = [
        step | {"texts": clipped(step["texts"], limit // 2), "gist": step["gist"][: limit + 20]}
        for step in entry["steps"]
    ]
    kept_cases = [(name, score, text[:limit]) for name, score, text in cases[: limit // 10]]
    shortened = bool(cut) or kept_cases != cases
    short = {name: entry[name] for name in ("objection",) if name in entry} | short
    return short | {"steps": steps, "cases": kept_cases, "shortened": shortened, "lost": lost_diff}


class Packer:
    """Packs bundles of candidates, each within its share of the bytes that are left."""

    def __init__(self, room: int, candidates: int) -> None:
        self._room, self._candidates, self._level = room, candidates, 0
        self._growth = 1.0
        """How much larger a bundle became with the next higher limit, when that was last tried."""

    def pack(self, bundle: Details) -> str:
        share, too_large = self._room * len(bundle) // self._candidates, 0
        for level in range(self._level, len(_LIMITS)):
            text = plain({name: _shortened(one, _LIMITS[level]) for name, one in bundle.items()})
            if len(text) <= share // 2 or len(text := compressed(text)) <= share:
                break
            too_large = len(text)
        self._room, self._candidates = self._room - len(text), self._candidates - len(bundle)
        self._growth = too_large / len(text) or self._growth
        # The next bundle is likely to need much the same, so a higher limit is tried if it may fit.
        may_fit = len(text) * self._growth * self._candidates <= self._room * len(bundle)
        self._level = max(0, level - may_fit)
        return text

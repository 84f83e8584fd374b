"""Decides where a prompt's cached prefixes end, for providers that cache only where told to.

A write costs a quarter more than plain input, and a read nine tenths less. So a prefix is marked
only while prefixes of its kind come again often enough before they expire.
"""

import hashlib
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from kapso_agent_llm.apis.common import Mark, Message
from kapso_agent_llm.params import Params

_WINDOW = 8
"""The latest prompts of a role by which the next are foreseen."""
_BREAK_EVEN = 0.25
_FILE_END = re.compile(r"^>>>>>>> END(?=\n\n)", re.MULTILINE)


@attrs.frozen
class Dialect:
    marker: Mapping[str, Any]
    lifetime: float
    fields: Mapping[str, Any] = attrs.field(factory=dict)


ANTHROPIC = Dialect({"cache_control": {"type": "ephemeral"}}, 300)
# Its implicit breakpoint would pay to write each task, which never comes again.
OPENAI = Dialect(
    {"prompt_cache_breakpoint": {"mode": "explicit"}},
    1800,
    {"prompt_cache_options": {"mode": "explicit"}},
)


def dialect_for(params: Params) -> Dialect | None:
    """Routers pass on the marks of a model's maker. Other providers cache prefixes unasked."""
    model = params.model.lower()
    on_alibaba = params.host == "openrouter.ai" and model.startswith("qwen/")
    if params.first_api == "anthropic" or re.search(r"claude|anthropic", model) or on_alibaba:
        return ANTHROPIC
    version = re.search(r"\bgpt-(\d)(?:\.(\d+))?\b", model)
    return OPENAI if version and (int(version[1]), int(version[2] or 0)) >= (5, 6) else None


def prefixes(messages: Sequence[Message], files_end: Mark) -> dict[str, Mark]:
    """The places where a prefix may end, in order, by its digest: after the rules and each file."""
    index, last = files_end
    text = messages[index]["content"][:last]
    digest = hashlib.sha256(messages[0]["content"].encode())
    found = {digest.hexdigest(): (0, len(messages[0]["content"]))}
    digest.update(repr(messages[1:index]).encode())
    ends = sorted({*(end.end() for end in _FILE_END.finditer(text)), len(text)} - {0})
    for start, end in zip([0, *ends], ends, strict=False):
        digest.update(text[start:end].encode())
        found[digest.hexdigest()] = (index, end)
    return found


class Cache:
    """What a provider's cache should hold. It changes marks only, never a prompt's text."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._prompts: dict[str, deque[set[str]]] = defaultdict(lambda: deque(maxlen=_WINDOW))
        self._came_again: dict[tuple[str, str], deque[bool]] = defaultdict(
            lambda: deque([True], maxlen=_WINDOW)
        )
        self._sent: dict[str, float] = {}
        self._written: set[str] = set()

    def marks(self, role: str, places: Mapping[str, Mark], lifetime: float) -> list[Mark]:
        """After the files that the role's latest prompts all began with, and after all files."""
        with self._lock:
            now = time.monotonic()
            self._sent = {digest: at for digest, at in self._sent.items() if now - at < lifetime}
            self._written &= self._sent.keys()
            shared = [d for d in places if all(d in earlier for earlier in self._prompts[role])]
            self._prompts[role].append(set(places))
            chosen = set()
            for kind, digests in (("shared", shared), ("all", list(places))):
                for digest in digests[-1:]:
                    record = self._came_again[role, kind]
                    record.append(digest in self._sent)
                    if digest in self._written or sum(record) / len(record) > _BREAK_EVEN:
                        chosen.add(digest)
            self._written |= chosen
            self._sent |= dict.fromkeys(places, now)
            return sorted(places[digest] for digest in chosen)

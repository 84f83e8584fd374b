"""Token counts, read from the messages themselves.

They are a draft part of the protocol, so the `acp` package's classes have only the form that was
current at its release, while programs send either form.
"""

from typing import Any

import attrs


@attrs.frozen
class Tokens:
    read: int
    written: int
    cached: int
    """Among those that were `read`."""
    stored: int = 0
    """Written to the cache; also among those that were `read`."""


def tokens_in(message: dict[str, Any]) -> Tokens | None:
    """The session's total so far, if this is a reply or an update that states it."""
    match message:
        case {"result": {"usage": dict(usage)}} | {
            "params": {"update": {"cumulativeUsage": dict(usage)}}
        }:
            counts = {name: n for name, n in usage.items() if isinstance(n, int) and n >= 0}
        case _:
            return None
    if not counts.keys() >= {"totalTokens", "inputTokens", "outputTokens"}:
        return None
    read, written = counts["inputTokens"], counts["outputTokens"]
    cached, thought = counts.get("cachedReadTokens", 0), counts.get("thoughtTokens", 0)
    stored = counts.get("cachedWriteTokens", 0)
    cache = cached + stored
    # Programs differ in whether input includes the cache, and output the thoughts; the total tells.
    rest = counts["totalTokens"] - read - written
    if rest != thought and rest >= cache:
        read, rest = read + cache, rest - cache
    return Tokens(read, written + (thought if rest >= thought else 0), cached, stored)

"""Anthropic's Messages API, since its endpoint for chat completions does not cache."""

from typing import Any

import attrs

from kapso_agent_llm.apis.common import Counts, Prompt, Reply, count, renamed, stated_cost
from kapso_agent_llm.params import Params

_NAMES = {"max_completion_tokens": "max_tokens", "reasoning_effort": "output_config.effort"}
_LONGEST_REPLY = 32_000
"""The API needs a limit, and every current model allows this one."""


def body(params: Params, prompt: Prompt) -> dict[str, Any]:
    system, *turns = prompt.turns("text")
    fields = {"system": system["content"], "messages": turns, "max_tokens": _LONGEST_REPLY}
    return fields | renamed(params.options, _NAMES)


def _count(reply: Reply, usage: Any) -> None:
    """Later counts replace earlier ones, and may leave out the input."""
    if not isinstance(usage, dict):
        return
    cached = count(usage, "cache_read_input_tokens")
    stored = count(usage, "cache_creation_input_tokens")
    counts = Counts(count(usage, "input_tokens") + cached + stored, 0, cached, stored)
    if reply.counts and reply.counts.read >= counts.read:
        counts = reply.counts
    reply.counts = attrs.evolve(
        counts, written=count(usage, "output_tokens"), cost=stated_cost(usage)
    )


def _finish(reply: Reply, reason: str, usage: Any) -> None:
    reply.finished = True
    reply.cut_off = reason in ("max_tokens", "model_context_window_exceeded")
    _count(reply, usage)


def take(reply: Reply, event: dict[str, Any]) -> None:
    """Take in an event, or a whole message."""
    match event:
        case {"type": "message_start", "message": {"usage": usage}}:
            _count(reply, usage)
        case {"type": "content_block_start", "content_block": block}:
            reply.add(block)
        case {"delta": {"type": "text_delta", "text": str(text)}}:
            reply.add(text)
        case {"type": "message_delta", "delta": {"stop_reason": str(reason)}}:
            _finish(reply, reason, event.get("usage"))
        case {"type": "message", "content": content, "stop_reason": str(reason)}:
            reply.add(content)
            _finish(reply, reason, event.get("usage"))

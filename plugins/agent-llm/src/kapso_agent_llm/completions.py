"""Reads the body of a chat completion, in the shapes that endpoints really send."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

import kapso
from kapso import Usage
from kapso_agent_llm.blocks import after_reasoning
from kapso_plugin_support.results import MAX_COST

_PIECE = re.compile(r"[^A-Za-z\d\s]?[A-Za-z]{1,12}|\d{1,3}|[^A-Za-z\d\s]{1,32}\n*|\n+")
_SMALLEST_CONTEXT = 1024


@attrs.frozen
class Answer:
    text: str
    cut_off: bool


def _text(content: Any) -> str:
    match content:
        case str():
            return content
        case list():
            return "".join(map(_text, content))
        case {"text": str(text)} if content.get("type") in (None, "text", "output_text"):
            return text
    return ""


def answer_in(body: Any) -> Answer | None:
    match body:
        case {"choices": [{"message": dict(said)} as choice, *_]}:
            text = _text(said.get("content")) or _text(said.get("refusal"))
            cut_off = choice.get("finish_reason") in ("length", "model_length")
            return Answer(after_reasoning(text), cut_off)
    return None


def error_in(body: Any) -> dict[str, Any] | None:
    """The error object of a body, which some endpoints send with status 200."""
    match body:
        case [first, *_]:
            return error_in(first)
        case {"error": dict(error)} | {"choices": [{"error": dict(error)}, *_]}:
            return error
        case {"error": str(message)} if message:
            return {"message": message}
    return None


def _count(fields: Any, name: str) -> int:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, int) and 0 < value < 1e12 else 0


def usage_in(body: Any, prices: kapso.Prices | None) -> Usage:
    match body:
        case {"usage": {"prompt_tokens": int(), "completion_tokens": int()} as used}:
            read = _count(used, "prompt_tokens")
            # Some endpoints count reasoning only in the total, and bill it as output.
            written = max(_count(used, "completion_tokens"), _count(used, "total_tokens") - read)
            if prices:
                cached = _count(used.get("prompt_tokens_details"), "cached_tokens")
                return Usage(prices.cost(read, written, cached), read, written)
            stated = used.get("cost")
            is_cost = isinstance(stated, int | float) and 0 <= stated <= MAX_COST
            return Usage(stated if is_cost else None, read, written)
    return Usage()


def was_truncated(messages: Sequence[Mapping[str, str]], body: Any) -> bool:
    """Whether the server counted fewer tokens than any tokenizer could make of the prompt."""
    used = body.get("usage")
    read = _count(used, "prompt_tokens")
    if read < _SMALLEST_CONTEXT - 8:  # no context is this small, so it counts something else
        return False
    if _count(used.get("prompt_tokens_details"), "cached_tokens") > read:  # counted apart
        return False
    # A word, a number or a run of signs takes about one token or more.
    pieces = sum(len(_PIECE.findall(message["content"])) for message in messages)
    fills_a_context = (read + 8) % _SMALLEST_CONTEXT <= 16
    return read < pieces * (0.8 if fills_a_context else 0.5)

"""What the APIs share: the conversation that is sent, and the reply as far as it has come."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from kapso_plugin_support.results import MAX_COST

Message = dict[str, str]
Mark = tuple[int, int]
"""Where a prefix ends that is to be cached: a message's index, and an offset in its content."""


@attrs.frozen
class Prompt:
    messages: Sequence[Message]
    marks: Sequence[Mark] = ()
    marker: Mapping[str, Any] = attrs.field(factory=dict)
    """The fields with which a part ends at a mark."""

    @property
    def size(self) -> int:
        return sum(len(message["content"].encode(errors="replace")) for message in self.messages)

    def turns(self, kind: str) -> list[dict[str, Any]]:
        """The messages. One with marks is in parts of type `kind`."""
        turns: list[dict[str, Any]] = [dict(message) for message in self.messages]
        for index in {index for index, _ in self.marks}:
            text = turns[index]["content"]
            ends = sorted(end for place, end in self.marks if place == index)
            parts = [
                {"type": kind, "text": text[start:end], **self.marker}
                for start, end in zip([0, *ends], ends, strict=False)
            ]
            rest = text[ends[-1] :]
            turns[index]["content"] = parts + [{"type": kind, "text": rest}] * bool(rest)
        return turns


@attrs.frozen
class Counts:
    """A request's tokens. Those that are `cached` or `stored` in the cache are among the `read`."""

    read: int
    written: int
    cached: int = 0
    stored: int = 0
    cost: float | None = None
    """The dollars that the endpoint states."""


@attrs.define
class Reply:
    status: int = 0
    headers: Mapping[str, str] = attrs.field(factory=dict)
    streamed: bool = False
    parts: list[str] = attrs.field(factory=list)
    finished: bool = False
    """Whether the text is all there. The counts may come after it."""
    cut_off: bool = False
    counts: Counts | None = None
    refusal: Any = None
    """The JSON or the text that came in place of an answer, or of its end."""
    broken_by: BaseException | None = None
    from_ollama: bool = False

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def add(self, content: Any) -> None:
        """Take in text, which may be in parts among which is reasoning."""
        match content:
            case str():
                self.parts += [content] if content else []
            case list():
                for part in content:
                    self.add(part)
            case {"text": str(text)} if content.get("type") in (None, "text", "output_text"):
                self.add(text)


def error_in(body: Any) -> dict[str, Any] | None:
    """The error object of a body or an event, which may come with status 200."""
    match body:
        case [first, *_]:
            return error_in(first)
        case (
            {"error": dict(error)}
            | {"choices": [{"error": dict(error)}, *_]}
            | {"response": {"error": dict(error)}}
        ):
            return error
        case {"error": str(message)} if message:
            return {"message": message}
        case {"type": "error"}:
            return dict(body)
    return None


def count(fields: Any, name: str) -> int:
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if isinstance(value, int) and 0 < value < 1e12 else 0


def stated_cost(usage: Mapping[str, Any]) -> float | None:
    def dollars(fields: Any, name: str) -> float | None:
        value = fields.get(name) if isinstance(fields, dict) else None
        return value if isinstance(value, int | float) and 0 <= value <= MAX_COST / 2 else None

    if (cost := dollars(usage, "cost")) is None:
        return None
    # With the user's own key at the provider, OpenRouter's `cost` is only its fee.
    upstream = dollars(usage.get("cost_details"), "upstream_inference_cost")
    if usage.get("is_byok", (upstream or 0) > cost):
        return None if upstream is None else cost + upstream
    return cost


def openai_counts(usage: Any, input_name: str, output_name: str) -> Counts | None:
    if not isinstance(usage, dict) or not all(
        isinstance(usage.get(name), int) for name in (input_name, output_name)
    ):
        return None
    read, details = count(usage, input_name), usage.get(f"{input_name}_details")
    return Counts(
        read,
        # Some endpoints count reasoning only in the total, and bill it as output.
        max(count(usage, output_name), count(usage, "total_tokens") - read),
        count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        count(details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
        stated_cost(usage),
    )


def renamed(options: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Options of chat completions under another API's names, in which a dot nests."""
    fields = {name: value for name, value in options.items() if name not in names}
    for name in options.keys() & names.keys():
        outer, _, inner = names[name].partition(".")
        fields[outer] = {**fields.get(outer, {}), inner: options[name]} if inner else options[name]
    return fields

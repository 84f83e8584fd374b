"""OpenAI's Responses API, the only one that serves some of its models."""

from typing import Any

from kapso_agent_llm.apis.common import Prompt, Reply, openai_counts, renamed
from kapso_agent_llm.params import Params

_NAMES = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "verbosity": "text.verbosity",
}


def body(params: Params, prompt: Prompt) -> dict[str, Any]:
    # Unlike chat completions, responses are kept by the provider unless told otherwise.
    return {"input": prompt.turns("input_text"), "store": False, **renamed(params.options, _NAMES)}


def _finish(reply: Reply, response: dict[str, Any]) -> None:
    if not reply.parts:
        for item in response.get("output") or ():
            _add_item(reply, item)
    reply.finished, reply.cut_off = True, response.get("status") == "incomplete"
    reply.counts = openai_counts(response.get("usage"), "input_tokens", "output_tokens")


def _add_item(reply: Reply, item: Any) -> None:
    match item:
        case {"type": "message", "content": list(content)}:
            reply.add(content)


def take(reply: Reply, event: dict[str, Any]) -> None:
    """Take in an event, or a whole response."""
    match event:
        case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": str(text)}:
            reply.add(text)
        case {"type": "response.output_item.added", "item": {"type": "message"}} if reply.parts:
            reply.add("\n\n")
        case {"type": "response.output_item.done", "item": item} if not reply.parts:
            _add_item(reply, item)
        case {
            "type": "response.completed" | "response.incomplete" | "response.failed",
            "response": dict(response),
        }:
            _finish(reply, response)
        case {"output": list()}:
            _finish(reply, event)

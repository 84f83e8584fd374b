"""Chat completions, in the shapes that endpoints really send."""

from typing import Any

from kapso_agent_llm.apis.common import Prompt, Reply, openai_counts
from kapso_agent_llm.params import Params


def body(params: Params, prompt: Prompt) -> dict[str, Any]:
    return {"messages": prompt.turns("text"), **params.options}


def take(reply: Reply, event: dict[str, Any]) -> None:
    """Take in a chunk, or a whole completion."""
    match event:
        case {"choices": [{"delta": dict(said)} | {"message": dict(said)} as choice, *_]}:
            reply.add(said.get("content") or said.get("refusal"))
            reply.finished |= not isinstance(choice.get("delta"), dict)
    match event:
        case {"choices": [{"finish_reason": "error"}, *_]}:
            reply.refusal = reply.refusal or {"message": "The reply broke off", "code": 502}
        case {"choices": [{"finish_reason": str(reason)}, *_]} if reason:
            reply.finished, reply.cut_off = True, reason in ("length", "model_length")
    counts = openai_counts(event.get("usage"), "prompt_tokens", "completion_tokens")
    reply.counts = counts or reply.counts
    reply.from_ollama |= event.get("system_fingerprint") == "fp_ollama"

"""Turns an endpoint's refusal into a failure with the mend."""

import json
import re
import time
from collections.abc import Mapping

import kapso
from kapso import AgentResult
from kapso_agent_llm.apis.common import Reply, error_in
from kapso_agent_llm.params import Params
from kapso_agent_llm.server import NEEDS_RESPONSES
from kapso_plugin_support.faults import OTHER_MODEL, Cause, Mend, cause_of, refusal

NARROW = "Name the files that matter with --editable, or use a model with a larger context."
_SETTING = "coding_agent.params"
_RENAMED = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_SENT_AS = {
    "effort": ("reasoning_effort",),
    "max_tokens": ("max_completion_tokens",),
    "max_output_tokens": ("max_tokens", "max_completion_tokens"),
}
"""The options that another API knows, and refuses, under these names."""


def _without_key(words: str, key: str) -> str:
    """Some providers quote a part of the key that they reject."""

    def hide(found: re.Match[str]) -> str:
        word = found[0]
        is_part = "***" in word or (len(key) >= 8 and key[:8] in word)
        return "[redacted]" if is_part else word

    return re.sub(r"[\w*-]+", hide, words.replace(key, "[redacted]") if len(key) >= 8 else words)


def _option_mend(params: Params, name: str, words: str) -> Mend:
    options = {key: value for key, value in params.options.items() if key != name}
    advice = f"Take {name} out of the agent's `options`."
    if (other := _RENAMED.get(name)) and re.search(rf"\b{other}\b", words):
        options[other] = params.options[name]
        advice = f"In the agent's `options`, rename {name} to {other}."
    return Mend(advice, ("--set", f"{_SETTING}.options={json.dumps(options, default=dict)}"))


def _mends(params: Params) -> dict[Cause, Mend]:
    where = params.key_variable or "a variable, and name it in the agent's `api_key_env`"
    address = "Check --model, and that the agent's `base_url` ends as it should, often in /v1."
    return {
        "key": Mend(f"The key was rejected. Put a valid one in {where}."),
        "access": Mend(
            f"Get access or name another model with --model. If it is the key, put one in {where}.",
            OTHER_MODEL,
        ),
        "model": Mend(address, OTHER_MODEL),
        "context": Mend(NARROW),
        "allowance": Mend(
            "No wait helps, as one request is larger than the account's limit. Raise the limit, "
            "or send less with a lower `context_tokens` or with --editable.",
            ("--set", f"{_SETTING}.context_tokens=N"),
        ),
    }


def _retry_at(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,10}(\.\d+)?", wait := headers.get(name, "")):
            return time.time() + float(wait) * unit
    try:
        return parsedate_to_datetime(headers.get("retry-after", "")).timestamp()
    except ValueError:
        return None


def _labels(error: Mapping[str, object]) -> str:
    details = error.get("metadata")
    kind = details.get("error_type") if isinstance(details, dict) else None
    return f"{error.get('code')} {error.get('type')} {kind}"


def _refused(params: Params, reply: Reply) -> AgentResult:
    status, body = reply.status, reply.refusal
    error = error_in(body) or (body if isinstance(body, dict) else {"message": body})
    if status == 200 and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])
    elif status == 200 and re.search(r"server_error|api_error", _labels(error)):
        status = 500
    words = str(error.get("message") or error.get("detail") or error)
    match error:
        case {"metadata": {"raw": str(raw)}}:  # a router's own message says next to nothing
            words += f": {raw}"
    words = kapso.clip(kapso.redact(_without_key(words, params.key)), 1000)
    cause = cause_of(f"{words} {_labels(error)}", status)
    mends = _mends(params)
    match error:  # OpenRouter's details
        case {"metadata": {"flagged_input": _} | {"patterns": _}}:
            cause = "moderation"
        case {"metadata": {"limit_source": str(source)}} if status in (402, 403):
            cause = "limit" if source == "openrouter_in_flight_budget" else "credit"
    if status in (400, 404) and params.api == "chat" and NEEDS_RESPONSES.search(words):
        to_responses = ("--set", f"{_SETTING}.api=responses")
        cause, mends["model"] = "model", Mend("Set the agent's `api` to responses.", to_responses)
    if cause == "parameter" or (cause is None and status in (400, 422)):
        said = re.findall(r"\w+", f"{error.get('param')} {words}")
        meant = (name for word in said for name in (word, *_SENT_AS.get(word, ())))
        if name := next((name for name in meant if name in params.options), None):
            cause, mends["parameter"] = "parameter", _option_mend(params, name, words)
    what = "sent no answer" if status == 200 else f"answered {status}"
    message = f"{params.base_url} {what}: {words}"
    return refusal(message, cause, mends, None, _retry_at(reply.headers))


def broke_after_sending(reply: Reply) -> bool:
    unsent = ("NoneType", "ConnectError", "ConnectTimeout", "ProxyError")
    return type(reply.broken_by).__name__ not in unsent


def explain(params: Params, reply: Reply, has_answered: bool) -> AgentResult:
    """Why `reply` holds no answer. An address that has never answered is taken to be wrong."""
    if (error := reply.broken_by) is None or reply.refusal is not None:
        return _refused(params, reply)
    what = "broke off its reply" if reply.status else "did not answer"
    message = f"{params.base_url} {what}: {str(error) or type(error).__name__}"
    if broke_after_sending(reply):
        return refusal(message, "outage", {})
    if cause_of(str(error)) == "certificate":
        return refusal(message, "certificate", {})
    mend = "Start the server, or mend the agent's `base_url`."
    if has_answered:
        return refusal(message, "unreachable", {"unreachable": Mend(mend)})
    return AgentResult(error=f"{message.rstrip('.')}. {mend}", failure="unavailable")


def is_brief(reply: Reply, result: AgentResult) -> bool:
    """Whether a refusal may be over in a moment."""
    may_retry = reply.status and reply.headers.get("x-should-retry") != "false"
    return bool(may_retry) and result.failure in ("outage", "rate_limited")


def is_crowded_out(reply: Reply) -> bool:
    """llama.cpp's slots share one context, and all their requests fail when it is full."""
    return "context size has been exceeded" in str(reply.refusal).lower()


def no_client(error: Exception) -> AgentResult:
    return AgentResult(
        error=f"No connection can be set up: {str(error).rstrip('.')}. Check ALL_PROXY, "
        "HTTPS_PROXY and SSL_CERT_FILE. A SOCKS proxy needs `pip install socksio` where Kapso is "
        "installed.",
        failure="unavailable",
    )


def truncated(params: Params, tokens: int) -> AgentResult:
    return AgentResult(
        error=f"{params.base_url} read only {tokens:,} tokens of a longer prompt: the server's "
        "context is too small, and it cut the rest. Raise it (for Ollama, with "
        f"OLLAMA_CONTEXT_LENGTH={params.context_tokens}), or lower `context_tokens` to it.",
        failure="unavailable",
    )

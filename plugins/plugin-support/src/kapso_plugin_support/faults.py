"""Sorts a provider's refusal: one that will pass, one that the user has to mend, or neither.

Statuses alone mislead: a 400 may be a bad key, and a 429 a request that will never fit. So the
words of lasting faults are looked for first. The same words tell an evaluation's outage.
"""

import re
import time
from collections.abc import Mapping
from typing import Literal

import attrs

import kapso
from kapso import AgentResult

Cause = Literal[
    "key", "access", "credit", "model", "parameter", "version", "allowance", "certificate",
    "memory", "context", "moderation", "limit", "unreachable", "outage",
]  # fmt: skip


@attrs.frozen
class Mend:
    """What the user can do. `fork_options` make the change, if it is one of a setting."""

    words: str
    fork_options: tuple[str, ...] = ()


OTHER_MODEL = ("--model", "NAME")
_MENDS: dict[Cause, Mend] = {
    "key": Mend("Log in again, or set a valid key."),
    "access": Mend(
        "Get the account access, or use another account or another model (--model).", OTHER_MODEL
    ),
    "credit": Mend("Add credit to the account or raise its limit, or use another account."),
    "model": Mend("Name a model that the account may use with --model.", OTHER_MODEL),
    "parameter": Mend("Remove that setting, or name a model that takes it.", OTHER_MODEL),
    "version": Mend("Update the agent's program."),
    "allowance": Mend(
        "No wait helps, as one request is larger than the account's limit. Raise the limit, or "
        "name another model with --model.",
        OTHER_MODEL,
    ),
    "certificate": Mend("Have the program trust the certificate of the server or of your proxy."),
    "memory": Mend(
        "Free memory on the model's server, give it a smaller context, or name a smaller model "
        "with --model.",
        OTHER_MODEL,
    ),
    "unreachable": Mend("Check the network, any proxy and the provider's address."),
}

_LASTING: dict[Cause, str] = {
    "version": r"requires? a newer version|(version|client).{0,40}(too old|no longer supported)",
    "allowance": r"request too large.{0,200}per (min|day)|\blimit: 0\b(?!\.\d)",
    "credit": r"credit balance|insufficient.(quota|credit|balance|funds)|out of credits"
    r"|credits.(are.)?(required|depleted|exhausted)|requires? (more |usage )?credits"
    r"|spend(ing)?.(cap|limit)|budget limit exceeded"
    r"|plan, upgrade to plus|extra usage is required"
    r"|specified (workspace )?API usage limits|check your plan and billing|key limit exceeded"
    r"|billing.(hard.limit|not.active)|(plan|subscription) has (expired|lapsed)",
    "key": r"unauthori[sz]ed|unauthenticated|authenticat(ion|e)\b(?! (service|server))"
    r"|(invalid|incorrect|missing).{0,12}\bkey\b|\bkey.{0,12}(not valid|invalid|missing|expired)"
    r"|(access|refresh) token|sign in again|not logged in|missing environment variable",
    "access": r"organi[sz]ation.{0,40}(disabled|verified|not have access)|not have access to",
    "model": r"\bmodels?\b.{0,80}(not.?found|does not exist|decommissioned)|not a valid model"
    r"|(unknown|invalid|unsupported|no such) model|model.{0,20} is not supported|ModelNotFound",
    "parameter": r"(unsupported|unknown|unrecognized) (parameter|value|request argument)"
    r"|not supported with this model|extra inputs are not permitted|unknown name"
    r"|does not support (the )?(parameter|tools)"
    r"|max_(completion_)?tokens( is too large|: \d+ > \d+)",
    "certificate": r"certificate.(verify.failed|verification)|self.signed cert|UnknownIssuer",
    "memory": r"requires more (system |gpu )?memory|memory layout cannot be allocated",
}
_CONTEXT = r"context.{0,20}(length|size|window)"
_MODERATION = (
    r"content.(policy|filter|management policy)|(input|prompt|message) was flagged"
    r"|flagged (by|for|as)|requires moderation|prompt injection|\bguardrail.blocked"
)
_CROWDED = r"openrouter_in_flight_budget|current in.flight requests|context size has been exceeded"
"""Too many requests at once, in words and with statuses that suggest another cause: OpenRouter's
402, and the 500 of llama.cpp, whose slots share one context."""
_PASSING: dict[Cause, str] = {
    "limit": r"(rate|usage).?limit|too many requests|slow down|quota|resource.exhausted",
    "unreachable": r"connect(ion)?.?(error|refused|failed|timed|timeout)|ECONNREFUSED|ENOTFOUND"
    r"|EAI_AGAIN|fetch failed|error sending request|name resolution|(network|host) is unreachable"
    r"|(fail(ed)?|unable) to connect|(could ?n.t|can ?n?.t) (connect|resolve host)",
    "outage": r"overloaded(?! (function|method|operator))|at capacity|capacity (is )?unavailable"
    r"|high demand|bad gateway|(service|temporarily|currently).?unavailable|internal server error"
    r"|gateway time.?out|stream disconnected|connection.?(reset|closed|aborted)|socket hang up"
    r"|ECONN(RESET|ABORTED)|request timed out|server (is )?(busy|down)",
}
_PERHAPS_PASSING = (
    r"unavailable|unreachable|outage|(is|are) (down|busy)|(could ?n.t|can ?n?.t) (resolve|reach)"
    r"|(http|status).{0,12}(429|50[234]|529)|no space left|stale file handle|no cuda"
    r"|licen[sc]e server"
)
"""Enough to look for an outage, but not to wait for one."""
_BY_STATUS: dict[int, Cause] = {
    401: "key", 402: "credit", 403: "access", 404: "model", 408: "outage", 413: "context",
    426: "version", 429: "limit",
}  # fmt: skip
_STATUS = re.compile(r"\b(?:status(?:.?code)?|API Error|HTTP)[\"':= ]{1,3}([45]\d\d)\b", re.I)
_WAIT = re.compile(r"(?:try again|retry|resets?) (?:in|after) ((?:[\d.]+ ?[a-z]+ ?)+)", re.I)
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _first(patterns: Mapping[Cause, str], words: str) -> Cause | None:
    return next((cause for cause, p in patterns.items() if re.search(p, words, re.I)), None)


def cause_of(words: str, status: int | None = None) -> Cause | None:
    """Why a request was refused, or None if the request itself may be at fault."""
    if status is None or not 400 <= status < 600:
        status = int(named[1]) if (named := _STATUS.search(words)) else 0
    if re.search(_CROWDED, words, re.I):
        return "limit"
    if re.search(_LASTING["memory"], words, re.I):  # Ollama says it with a 500
        return "memory"
    # A local server may answer a prompt that is too long with a 500.
    if status >= 500 and status not in (501, 505) and not re.search(_CONTEXT, words, re.I):
        # Some programs give a status of their own to a connection that failed.
        return "unreachable" if _first(_PASSING, words) == "unreachable" else "outage"
    if status == 401:
        return "key"
    if re.search(_MODERATION, words, re.I):  # it concerns this request, even with a 403
        return "moderation"
    lasting = _first(_LASTING, words)
    # Gemini's limits per minute also advise a look at the plan, but they name their end.
    if lasting and not (lasting == "credit" and named_end(words)):
        return lasting
    if re.search(f"{_CONTEXT}|too long|too large", words, re.I) and status != 429:
        return "context"
    return _BY_STATUS.get(status) or _first(_PASSING, words)


def suggests_outage(output: str) -> bool:
    """Whether a failed evaluation or check speaks of trouble that is not the candidate's.

    The code under test can print anything, so this is only a reason to run code that has passed.
    """
    patterns = (*_PASSING.values(), _PERHAPS_PASSING, _CROWDED, _LASTING["credit"])
    return any(re.search(pattern, output, re.I) for pattern in patterns)


def is_lasting(cause: Cause | None) -> bool:
    return cause in _LASTING


def is_passing(cause: Cause | None) -> bool:
    return cause in _PASSING


def named_end(words: str) -> float | None:
    """The time that "try again in 1m30s" and the like stand for."""
    if not (found := _WAIT.search(words)):
        return None
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|milli|[smhd])", found[1].lower())
    return time.time() + sum(float(n) * _SECONDS[unit] for n, unit in parts) if parts else None


def refusal(
    message: str,
    cause: Cause | None,
    mends: Mapping[Cause, Mend],
    ended: AgentResult | None = None,
    retry_at: float | None = None,
) -> AgentResult:
    """`ended` as a failure with `message`, which holds the provider's words, and with the mend.

    `mends` are those that the agent knows better than this module.
    """
    mend = {**_MENDS, **mends}.get(cause, Mend("")) if cause else Mend("")
    # Masked first, since half a secret would no longer be found.
    error = f"{kapso.clip(kapso.redact(message).strip(), 2200).rstrip('.')}. {mend.words}".strip()
    ended = attrs.evolve(ended or AgentResult(), error=error)
    if is_passing(cause):
        return attrs.evolve(
            ended,
            failure="rate_limited" if cause == "limit" else "outage",
            retry_at=retry_at or named_end(message),
        )
    if is_lasting(cause):
        return attrs.evolve(ended, failure="unavailable", fork_options=mend.fork_options)
    return ended

"""How an agent's call ends, where all agents do the same."""

from collections.abc import Iterable, Sequence

import attrs

import kapso
from kapso import AgentRequest, AgentResult
from kapso.secrets import redact_json
from kapso_plugin_support.replies import last_json


def is_spent(request: AgentRequest, cost: float | None) -> bool:
    """Whether a call that has cost this much has reached its cap."""
    return cost is not None and request.max_cost is not None and cost >= request.max_cost


def at_limit(request: AgentRequest, ended: AgentResult, message: str) -> AgentResult:
    """A call that its own cap ended. An edit is paid for and still counts; an answer fails."""
    if request.role in ("implement", "repair"):
        return attrs.evolve(ended, text=message)
    return attrs.evolve(ended, error=message)


def with_denials(result: AgentResult, denied: Iterable[str], mend: str) -> AgentResult:
    """End the text with what the agent was not allowed to do, which explains a missing edit."""
    if not (names := ", ".join(dict.fromkeys(denied))):
        return result
    note = f"Permission was denied for: {kapso.clip(names, 500)}. {mend}"
    return attrs.evolve(result, text=f"{result.text}\n\n{note}".strip())


def tool_tokens(request: AgentRequest) -> list[str]:
    """The secrets of the call's tool servers, which are not in this process's environment."""
    variables = (item for tool in request.tools for item in tool.env.items())
    return [value for name, value in variables if "TOKEN" in name.upper() and value]


def mask(text: str, more: Sequence[str] = ()) -> str:
    """`text` without the environment's secrets, and without `more`."""
    return kapso.redact(kapso.redact(text), more)


def masked(result: AgentResult, more: Sequence[str] = ()) -> AgentResult:
    """What an agent may return of output that it read unmasked.

    A JSON answer that masking would break, as a secret may also be a name or a number in it, is
    parsed first and returned as `result`.
    """
    text, value = mask(result.text, more), result.result
    if value is None and text != result.text:
        value = last_json(result.text)
    value = redact_json(redact_json(value, names=False), more, names=False)
    error = result.error and mask(result.error, more)
    return attrs.evolve(result, text=text, result=value, error=error)

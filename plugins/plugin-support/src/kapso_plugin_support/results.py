"""How an agent's call ends, where all agents do the same."""

from collections.abc import Iterable, Sequence

import attrs

import kapso
from kapso import AgentRequest, AgentResult
from kapso.secrets import redact_json
from kapso_plugin_support.replies import last_json

MAX_COST = 1e9
"""The most dollars that the kernel believes of one call."""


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


def masked(request: AgentRequest, result: AgentResult, more: Sequence[str] = ()) -> AgentResult:
    """What an agent may return of output that it read unmasked.

    A secret may also be a name or a number in a JSON answer, which masking would then break. So
    such an answer is parsed first, and returned as `result`.
    """
    more = [*more, *tool_tokens(request)]
    text, value = mask(result.text, more), result.result
    is_read_as_json = request.final_schema is not None or request.role in ("ideate", "review")
    if value is None and is_read_as_json and text != result.text:
        value = last_json(result.text)
    try:
        value = redact_json(redact_json(value, names=False), more, names=False)
    except RecursionError:
        value = None
    error = result.error and mask(result.error, more)
    return attrs.evolve(result, text=text, result=value, error=error)

"""Reads Claude Code's stream of events into a call's usage and outcome."""

import json
from typing import Any

import attrs

import kapso
from kapso import AgentResult, Usage

LOG_IN = "Run `claude auth login`, or set ANTHROPIC_API_KEY to a valid key."
_MENDS = {
    "authentication_failed": LOG_IN,
    "billing_error": "Add credit to the account, or log in with another.",
    "model_not_found": "Name a model that the account may use with --model.",
}
_LIMITS = {"error_max_budget_usd": "cost limit", "error_max_turns": "turn limit"}


@attrs.frozen
class _Tokens:
    fresh: int
    cached: int
    output: int


class Events:
    """Follows one run. It cancels `scope` when going on would be useless or cost too much."""

    def __init__(self, request: kapso.AgentRequest, prices: kapso.Prices | None) -> None:
        self.scope = kapso.StepScope(kapso.current_step())
        self.began = False
        """Whether it got as far as opening the conversation."""
        self._request, self._prices = request, prices
        self._messages: dict[str, _Tokens] = {}
        self._usage = Usage()
        self._result: dict[str, Any] = {}
        self._api_error: str | None = None
        self._limit: str | None = None
        self._retry_at: float | None = None

    def take(self, line: str) -> None:
        """Take in a line of output. Lines that are no known event are passed over."""
        try:
            event = json.loads(line)
        except ValueError:
            return
        match event:
            case {"type": "system", "subtype": "init"}:
                self.began = True
            case {"type": "assistant", "error": str(kind)}:
                self._api_error = kind
            case {"type": "assistant", "message": {"id": str(name), "usage": dict(used)}}:
                if not self.scope.cancelled:
                    self._api_error = None
                self._accrue(name, used)
            case {"subtype": "api_retry", "error": "authentication_failed", "attempt": int(n)}:
                # One retry can refresh a login. Left alone, it would go on for three minutes.
                if n > 1:
                    self._api_error = "authentication_failed"
                    self.scope.cancel()
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(end) | float(end)}}:
                self._retry_at = end
            case {"type": "result"}:
                self._settle(event)

    def _accrue(self, name: str, used: dict[str, Any]) -> None:
        """Count a message. Its output is not complete yet, so this is a lower bound."""
        self._messages[name] = _Tokens(
            (used.get("input_tokens") or 0) + (used.get("cache_creation_input_tokens") or 0),
            used.get("cache_read_input_tokens") or 0,
            used.get("output_tokens") or 0,
        )
        self._report(list(self._messages.values()), None)
        cost, cap = self._usage.cost, self._request.max_cost
        if cost is not None and cap is not None and cost >= cap:
            self._limit = "cost limit"
            self.scope.cancel()

    def _settle(self, result: dict[str, Any]) -> None:
        self._result = result
        self._limit = self._limit or _LIMITS.get(result.get("subtype", ""))
        # `modelUsage` also covers the earlier turns of a conversation.
        whole = result.get("modelUsage") if self._request.resume_state is None else None
        by_model = result.get("model_usage_since_last_result", whole)
        if by_model is None:
            return
        models = by_model.values()
        tokens = [
            _Tokens(
                model["inputTokens"] + model["cacheCreationInputTokens"],
                model["cacheReadInputTokens"],
                model["outputTokens"],
            )
            for model in models
        ]
        guessed = any(model.get("costBasis") == "unknown" for model in models)
        self._report(tokens, None if guessed else sum(model["costUSD"] for model in models))

    def _report(self, tokens: list[_Tokens], cost: float | None) -> None:
        read = sum(part.fresh + part.cached for part in tokens)
        written = sum(part.output for part in tokens)
        if self._prices:
            cost = self._prices.cost(read, written, sum(part.cached for part in tokens))
        self._usage = Usage(cost, read, written)
        self.scope.report(self._usage)

    def outcome(self, done: kapso.ProcessResult | None) -> AgentResult:
        """How the run ended. `done` is None if `scope` ended it."""
        session = self._result.get("session_id")
        ended = AgentResult(usage=self._usage, resume_state=session and {"session_id": session})
        text = self._result.get("result") or ""
        if self._result.get("is_error") is False:
            return attrs.evolve(ended, text=text, result=self._result.get("structured_output"))
        if self._limit:
            message = f"Claude Code stopped at its {self._limit}."
            if self._request.role in ("implement", "repair"):  # the edits so far are paid for
                return attrs.evolve(ended, text=message)
            return attrs.evolve(ended, error=message)
        if self._api_error in _MENDS:
            message = f"Claude Code was refused: {text or 'the login or key is not accepted'}."
            message += f" {_MENDS[self._api_error]}"
            return attrs.evolve(ended, error=message, failure="unavailable")
        if self._api_error == "rate_limit":
            message = f"Claude Code reached a limit: {text}"
            return attrs.evolve(
                ended, error=message, failure="rate_limited", retry_at=self._retry_at
            )
        assert done is not None
        if done.timed_out:
            return attrs.evolve(ended, error=f"Claude Code {done.failure}.", failure="timeout")
        cause = text or " ".join(map(str, self._result.get("errors", []))) or done.stderr.strip()
        message = f"Claude Code {done.failure or 'gave no answer'}. {kapso.clip(cause, 2000)}"
        return attrs.evolve(ended, error=message.strip())

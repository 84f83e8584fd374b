"""Reads Claude Code's stream of events into a call's usage and outcome."""

import time
from typing import Any

import attrs

import kapso
from kapso import AgentResult, Usage
from kapso_plugin_support.faults import OTHER_MODEL, Cause, Mend, cause_of, is_lasting, refusal
from kapso_plugin_support.prices import with_known_rates
from kapso_plugin_support.replies import parse_json
from kapso_plugin_support.results import at_limit, is_spent, with_denials

LOG_IN = "Run `claude auth login`, or set ANTHROPIC_API_KEY to a valid key."
UPDATE = "Run `claude update`."
_MENDS: dict[Cause, Mend] = {"key": Mend(LOG_IN), "version": Mend(UPDATE)}
# Claude Code's names for lasting faults, with the mend where the usual one does not fit.
_LASTING: dict[str, tuple[Cause, Mend | None]] = {
    "billing_error": ("credit", None),
    "model_not_found": ("model", None),
    "oauth_org_not_allowed": ("access", Mend(f"Renew the plan, or use another account. {LOG_IN}")),
    "org_disabled_credential": ("access", Mend(f"Use another account. {LOG_IN}")),
    "long_context_credits_required": (
        "credit",
        Mend("Add credit, or name a model of the usual context with --model.", OTHER_MODEL),
    ),
}
_KINDS: dict[str, Cause] = {
    "authentication_failed": "key",
    "rate_limit": "limit",
    "server_error": "outage",
    "overloaded": "outage",
}
_LIMITS = {"error_max_budget_usd": "cost limit", "error_max_turns": "turn limit"}
_COUNTS = (
    *("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"),
    "costUSD",
)
_LONGEST_PAUSE_MS = 10_000

_ByModel = dict[str, dict[str, Any]]


def _since(totals: _ByModel, before: _ByModel) -> _ByModel:
    """What each model has used beyond the conversation's earlier totals."""
    added = {
        name: used | {n: used.get(n, 0) - before.get(name, {}).get(n, 0) for n in _COUNTS}
        for name, used in totals.items()
    }
    started_anew = any(used[count] < -1e-9 for used in added.values() for count in _COUNTS)
    return totals if started_anew else added


@attrs.frozen
class _ApiError:
    kind: str
    detail: str = ""
    status: int | None = None


@attrs.frozen
class _Tokens:
    fresh: int
    stored: int
    cached: int
    output: int


class Events:
    """Follows one run. It cancels `scope` when going on would be useless or cost too much."""

    def __init__(self, request: kapso.AgentRequest, prices: kapso.Prices | None) -> None:
        self.scope = kapso.StepScope(kapso.current_step())
        self.began = False
        """Whether it got as far as opening the conversation."""
        self._request, self._prices = request, with_known_rates(prices, "anthropic")
        self._messages: dict[str, _Tokens] = {}
        self._usage = Usage()
        self._result: dict[str, Any] = {}
        self._api_error: _ApiError | None = None
        self._limit: str | None = None
        self._retry_at: float | None = None

    def take(self, line: str) -> None:
        """Take in a line of output. Lines that are no known event are passed over."""
        match event := parse_json(line):
            case {"type": "system", "subtype": "init"}:
                self.began = True
            case {"type": "assistant", "error": str(kind)}:
                detail, status = str(event.get("api_error")), event.get("api_error_status")
                self._api_error = _ApiError(kind, detail, status)
            case {"type": "assistant", "message": {"id": str(name), "usage": dict(used)}}:
                if not self.scope.cancelled:
                    self._api_error = None
                self._accrue(name, used)
            case {"subtype": "api_retry", "error": str(kind)}:
                self._weigh_retry(kind, event)
            case {"rate_limit_info": {"status": "rejected", "resetsAt": int(end) | float(end)}}:
                self._retry_at = end
            case {"type": "result"}:
                self._settle(event)

    def _weigh_retry(self, kind: str, retry: dict[str, Any]) -> None:
        """End a wait that is useless, or so long that the user should see it."""
        pause = retry.get("retry_delay_ms") or 0
        # One retry can refresh a login.
        rejected = kind == "authentication_failed" and retry.get("attempt", 0) > 1
        if rejected or pause > _LONGEST_PAUSE_MS:
            known = kind if kind in _KINDS else "server_error"
            self._api_error = _ApiError(known, status=retry.get("error_status"))
            self._retry_at = self._retry_at or time.time() + pause / 1000
            self.scope.cancel()

    def _accrue(self, name: str, used: dict[str, Any]) -> None:
        """Count a message. Its output is not complete yet, so this is a lower bound."""
        self._messages[name] = _Tokens(
            used.get("input_tokens") or 0,
            used.get("cache_creation_input_tokens") or 0,
            used.get("cache_read_input_tokens") or 0,
            used.get("output_tokens") or 0,
        )
        self._report(list(self._messages.values()), None)
        if is_spent(self._request, self._usage.cost):
            self._limit = "cost limit"
            self.scope.cancel()

    def _settle(self, result: dict[str, Any]) -> None:
        self._result = result
        self._limit = self._limit or _LIMITS.get(result.get("subtype", ""))
        by_model = result.get("model_usage_since_last_result")
        # Older versions give only `modelUsage`, which also covers the conversation's earlier turns.
        before = (self._request.resume_state or {"totals": {}}).get("totals")
        if by_model is None and before is not None and "modelUsage" in result:
            by_model = _since(result["modelUsage"], before)
        if by_model is None:
            return
        models = by_model.values()
        tokens = [
            _Tokens(
                model["inputTokens"],
                model["cacheCreationInputTokens"],
                model["cacheReadInputTokens"],
                model["outputTokens"],
            )
            for model in models
        ]
        guessed = any(model.get("costBasis") == "unknown" for model in models)
        self._report(tokens, None if guessed else max(0, sum(m["costUSD"] for m in models)))

    def _report(self, tokens: list[_Tokens], cost: float | None) -> None:
        cached, stored = sum(part.cached for part in tokens), sum(part.stored for part in tokens)
        read = sum(part.fresh for part in tokens) + cached + stored
        written = sum(part.output for part in tokens)
        if self._prices:
            cost = self._prices.cost(read, written, cached, stored)
        self._usage = Usage(cost, read, written)
        self.scope.report(self._usage)

    def _resume_state(self) -> dict[str, Any] | None:
        if not (session := self._result.get("session_id")):
            return None
        models = (self._result.get("modelUsage") or {}).items()
        totals = {name: {n: used.get(n, 0) for n in _COUNTS} for name, used in models}
        return {"session_id": session, "totals": totals}

    def outcome(self, done: kapso.ProcessResult | None) -> AgentResult:
        """How the run ended. `done` is None if `scope` ended it."""
        denials = self._result.get("permission_denials") or []
        # In a read-only call, denials are as intended.
        denied = [] if self._request.read_only else [str(d.get("tool_name")) for d in denials]
        mend = "If that was needed, see `permissions` in Claude Code's settings."
        return with_denials(self._ending(done), denied, mend)

    def _ending(self, done: kapso.ProcessResult | None) -> AgentResult:
        ended = AgentResult(usage=self._usage, resume_state=self._resume_state())
        text = self._result.get("result") or ""
        if self._result.get("is_error") is False:
            return attrs.evolve(ended, text=text, result=self._result.get("structured_output"))
        if self._limit:
            return at_limit(self._request, ended, f"Claude Code stopped at its {self._limit}.")
        if self._api_error and not (done and done.timed_out):
            return self._refusal(self._api_error, text, ended)
        assert done is not None
        if done.timed_out:
            return attrs.evolve(ended, error=f"Claude Code {done.failure}.", failure="timeout")
        cause = text or " ".join(map(str, self._result.get("errors", []))) or done.stderr.strip()
        message = f"Claude Code {done.failure or 'gave no answer'}. {cause}"
        if done.returncode > 0 and not self.began:  # no task will fare better
            mend = Mend(f"Check the agent's `args` and Claude Code's settings. {UPDATE}")
            return refusal(message, "version", {"version": mend}, AgentResult(usage=Usage(cost=0)))
        return refusal(message, None, {}, ended)

    def _refusal(self, error: _ApiError, words: str, ended: AgentResult) -> AgentResult:
        cause, mend = _LASTING.get(error.detail) or _LASTING.get(error.kind) or (None, None)
        if cause is None and error.kind == "rate_limit" and self._retry_at:
            cause = "limit"  # it has an end, whatever plan its words advertise
        cause = cause or cause_of(words, error.status) or _KINDS.get(error.kind)
        if error.kind == "authentication_failed" and not is_lasting(cause):
            cause = "key"
        if not self._messages and not self._usage.cost and not self._usage.input_tokens:
            ended = attrs.evolve(ended, usage=Usage(cost=0))
        words = words or f"{error.kind.replace('_', ' ')} (status {error.status or 'unknown'})"
        mends = _MENDS | ({cause: mend} if cause and mend else {})
        return refusal(f"Claude Code was refused: {words}", cause, mends, ended, self._retry_at)

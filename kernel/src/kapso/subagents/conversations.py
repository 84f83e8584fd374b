"""The runs by conversation, and the rules that admit another. The registry does the locking."""

from collections import OrderedDict

import attrs

from kapso.contracts.text import clip
from kapso.subagents.profiles import Limits
from kapso.subagents.records import MAX_TURNS, Run, Spent, SubagentAdmissionError


@attrs.define
class _Conversation:
    first: Run
    run_ids: set[str] = attrs.field(factory=set)
    turns: list[Run] = attrs.field(factory=list)
    """The completed runs, oldest first."""
    active: str | None = None


class Conversations:
    """No operation looks at runs outside the conversation or the scope that it is about."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.spent = Spent(0, 0.0, 0, 0)
        self.runs: dict[str, Run] = {}
        """In the order of their last change, so that putting them back gives the same state."""
        self._conversations: dict[str, _Conversation] = {}
        self._scopes: dict[str, set[str]] = {}
        self._idle: OrderedDict[str, None] = OrderedDict()
        self._busy: set[str] = set()

    def put(self, run: Run) -> None:
        """Add or replace a run. A completed one becomes the latest of its conversation."""
        key, old = run.conversation, self.runs.get(run.run_id)
        conversation = self._conversations.get(key) or _Conversation(run)
        for field in ("conversation", "owner", "scope", "subagent", "metered"):
            if getattr(run, field) != getattr(old or conversation.first, field):
                raise ValueError(f"The run {run.run_id!r} disagrees with another on its {field}")
        self._conversations[key] = conversation
        self._scopes.setdefault(run.scope, set()).add(key)
        if old:
            self.spent = self.spent.plus(self.runs.pop(run.run_id), -1)
        self.runs[run.run_id], self.spent = run, self.spent.plus(run)
        conversation.run_ids.add(run.run_id)
        if run.status == "completed":
            conversation.turns = [*(t for t in conversation.turns if t.turn < run.turn), run]
        if run.active or conversation.active == run.run_id:
            conversation.active = run.run_id if run.active else None
        if run.metered:
            self._idle.pop(key, None)
            self._busy.discard(key)
            if conversation.active:
                self._busy.add(key)
            else:
                self._idle[key] = None

    def withdraw(self, run: Run) -> None:
        """Undo the `put` of a run that never started."""
        self.put(attrs.evolve(run, status="cancelled"))
        self.spent = self.spent.plus(self.runs.pop(run.run_id), -1)
        remaining = self._conversations[run.conversation].run_ids
        remaining.remove(run.run_id)
        if not remaining:
            self._forget(run.conversation)

    def expire(self) -> None:
        while self.limits.retention and len(self._idle) > self.limits.retention:
            self._forget(next(iter(self._idle)))

    def drop(self, scope: str) -> bool:
        """Forget a scope, and say whether it had any runs."""
        keys = list(self._scopes.get(scope, ()))
        for key in keys:
            self._forget(key)
        return bool(keys)

    def _forget(self, key: str) -> None:
        conversation = self._conversations.pop(key)
        for run_id in conversation.run_ids:
            del self.runs[run_id]
        self._idle.pop(key, None)
        scope = conversation.first.scope
        self._scopes[scope].remove(key)
        if not self._scopes[scope]:
            del self._scopes[scope]

    def find(self, run_id: str) -> Run:
        if isinstance(run_id, str) and run_id in self.runs:
            return self.runs[run_id]
        raise SubagentAdmissionError(
            f"There is no run {clip(repr(run_id), 80)}, or it is no longer kept. "
            "Use an id that a delegation returned, or delegate afresh.",
            "unknown_run",
        )

    def owned(self, run_id: str, owner: str, scope: str) -> Run:
        run = self.find(run_id)
        if (run.owner, run.scope) != (owner, scope):
            message = f"The run {run_id} belongs to another caller. Delegate a task of your own."
            raise SubagentAdmissionError(message, "not_owner")
        return run

    def turns_up_to(self, run: Run) -> list[Run]:
        """The turns that a continuation of `run` builds on, if it may be continued."""
        conversation = self._conversations[run.conversation]
        if run.status != "completed":
            reason = "not_completed"
            message = f"Only a completed run can be continued, and {run.run_id} is {run.status}."
        elif (latest := conversation.turns[-1].run_id) != run.run_id:
            reason = "stale_run"
            message = f"The conversation has gone on since {run.run_id}. Continue {latest}."
        elif conversation.active:
            reason = "continuation_active"
            message = f"{conversation.active} is continuing this conversation. Wait for it."
        elif run.turn >= MAX_TURNS:
            reason = "turn_limit"
            message = f"The conversation has had its {MAX_TURNS} turns. Delegate afresh."
        else:
            return conversation.turns
        raise SubagentAdmissionError(message, reason)

    def check_limits(self, depth: int) -> None:
        """Refuse a metered run at `depth` if it would pass a limit."""
        spent = self.spent
        for name, used, reason in (
            ("depth", depth - 1, "depth"),
            ("starts", spent.starts, "start_budget"),
            ("cost", spent.cost, "usage_budget"),
            ("tokens", spent.tokens, "usage_budget"),
            ("concurrency", len(self._busy), "concurrency"),
        ):
            if (limit := getattr(self.limits, name)) is not None and used >= limit:
                mend = "Wait for a run to end" if name == "concurrency" else "Do without a subagent"
                message = f"The limit {name!r} ({limit}) is reached. {mend}, or raise the limit."
                raise SubagentAdmissionError(message, reason)
        if self.limits.cost is not None and spent.unpriced:
            raise SubagentAdmissionError(
                "A subagent did not say what it cost, so the limit 'cost' cannot be kept. "
                "Remove that limit, or limit 'tokens' or 'starts' instead.",
                "usage_budget",
            )

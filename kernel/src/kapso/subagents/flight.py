"""A run while it is under way: how it is stopped, and how its ending is recorded."""

import os
import threading
import time
from typing import Any

import attrs

from kapso.contracts.agent import AgentResult
from kapso.contracts.codec import plain_json
from kapso.contracts.steps import (
    StepCancelled,
    StepScope,
    Usage,
    current_step,
    is_cost,
    is_countable,
)
from kapso.contracts.text import clip
from kapso.secrets import redact, redact_json, secrets_in
from kapso.subagents.records import Run, Status, SubagentStateError
from kapso.subagents.turns import EARLIER_TURNS_LIMIT, final_result

_SUMMARY_LIMIT = 4000
_GRACE_SECONDS = 1.0  # lets an agent that keeps its own time return what it used


@attrs.define(eq=False)
class _TimedScope(StepScope):
    deadline: float = float("inf")

    @property
    def cancelled(self) -> bool:
        return super().cancelled or time.monotonic() > self.deadline + _GRACE_SECONDS


class Flight:
    """Made in the delegating thread, whose step becomes the parent of this run's."""

    def __init__(self, run: Run, validator: Any, seconds: float | None) -> None:
        self._secrets = secrets_in(os.environ)
        self.run = attrs.evolve(run, task=self._stored(run.task, EARLIER_TURNS_LIMIT // 2))
        self._validator, self._seconds, self._usage = validator, seconds, Usage()
        self.parent = current_step()
        # What a child uses must not pass for the running total of its parent's call.
        self.step = _TimedScope(self.parent, on_usage=self._note if run.metered else None)
        if seconds is not None:
            self.step.deadline = time.monotonic() + seconds
        self.unwanted = False
        """Set by the owner's cancellation, after which even a reply does not count."""
        self.trouble: BaseException | None = None
        """Why the ending could not be recorded."""
        self.done = threading.Event()

    def _note(self, usage: Usage) -> None:
        if is_countable(usage) and is_cost(usage.cost or 0):
            self._usage = usage

    def _stored(self, text: str, limit: int = _SUMMARY_LIMIT) -> str:
        return clip(redact(text, self._secrets), limit)

    def _without_result(self, status: Status, error: str) -> Run:
        if self.unwanted:
            status, error = "cancelled", "The run was cancelled."
        elif time.monotonic() > self.step.deadline:
            status, error = "timed_out", f"The run passed the limit 'time' ({self._seconds:g} s)."
        return attrs.evolve(self.run, status=status, error=self._stored(error), usage=self._usage)

    def raised(self, error: BaseException) -> Run:
        if isinstance(error, StepCancelled | KeyboardInterrupt):
            return self._without_result("cancelled", "The run was cancelled.")
        return self._without_result("failed", f"{type(error).__name__}: {error}")

    def replied(self, reply: AgentResult) -> Run:
        if not (is_countable(reply.usage) and is_cost(reply.usage.cost or 0)):
            return self._without_result("failed", f"The agent reported {reply.usage}.")
        if reply.usage != Usage():
            self._usage = reply.usage
        if reply.error is not None or self.unwanted or time.monotonic() > self.step.deadline:
            status: Status = "timed_out" if reply.failure == "timeout" else "failed"
            return self._without_result(status, reply.error or "The agent gave no reason.")
        try:
            result = final_result(reply, self._validator)
        except (ValueError, RecursionError) as error:
            return self._without_result("failed", f"The reply {error}")
        try:
            resume_state = plain_json(reply.resume_state)
        except (ValueError, RecursionError) as error:
            message = f"The resume_state of {self.run.subagent!r} cannot be saved: it {error}"
            raise SubagentStateError(self._stored(message)) from None
        return attrs.evolve(
            self.run,
            status="completed",
            task_summary=self._stored(reply.text),
            final_result=redact_json(result, self._secrets),
            resume_state=redact_json(resume_state, self._secrets, names=False),
            usage=self._usage,
        )

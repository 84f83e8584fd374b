"""What the registry remembers of a run, and what it hands to callers."""

from typing import Any, Literal

import attrs
from attrs.validators import ge, le

from kapso.contracts.errors import KapsoError
from kapso.contracts.steps import Usage, is_countable

MAX_TURNS = 8

Status = Literal["pending", "running", "completed", "failed", "cancelled", "timed_out"]


class SubagentAdmissionError(KapsoError):
    """A request was refused, and used no budget. `reason` names the rule."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class SubagentRunError(KapsoError):
    """A run ended without a result. `status` is `failed`, `cancelled` or `timed_out`."""

    def __init__(self, message: str, run_id: str = "", status: Status = "failed") -> None:
        super().__init__(message)
        self.run_id, self.status = run_id, status


class SubagentStateError(KapsoError):
    """The registry's state cannot be loaded or saved."""


@attrs.frozen
class SubagentResult:
    """A completed run."""

    run_id: str
    subagent: str
    task_summary: str
    """The child's own account of its work, shortened if it is long."""
    final_result: Any
    """The value that met `final_schema`; with no schema, the child's whole reply."""


@attrs.frozen
class SubagentHandle:
    """A run as it stood when it was asked about."""

    run_id: str
    subagent: str
    status: Status
    error: str | None = None


@attrs.frozen(kw_only=True)
class Run:
    """One turn of a conversation, exactly as it is stored. No field may be left out."""

    run_id: str
    conversation: str
    """The id of the conversation's first run."""
    turn: int = attrs.field(validator=[ge(1), le(MAX_TURNS)])
    owner: str
    scope: str
    subagent: str
    agent: str
    """Whose `resume_state` this is; empty where the host chooses the agent."""
    metered: bool
    task: str
    status: Status
    error: str | None
    task_summary: str
    final_result: Any
    resume_state: Any
    usage: Usage

    def __attrs_post_init__(self) -> None:
        if not self.run_id or (self.turn == 1) != (self.conversation == self.run_id):
            raise ValueError(f"The run {self.run_id!r} does not fit its conversation")
        if not is_countable(self.usage):
            raise ValueError(f"The run {self.run_id!r} has {self.usage}")

    @property
    def active(self) -> bool:
        return self.status in ("pending", "running")

    def handle(self) -> SubagentHandle:
        return SubagentHandle(self.run_id, self.subagent, self.status, self.error)


@attrs.frozen
class Spent:
    """What the metered runs have used, forgotten ones included."""

    starts: int = attrs.field(validator=ge(0))
    cost: float = attrs.field(validator=ge(0))
    tokens: int = attrs.field(validator=ge(0))
    unpriced: int = attrs.field(validator=ge(0))
    """Completed runs whose cost is unknown."""

    def plus(self, run: Run, times: int = 1) -> "Spent":
        if not run.metered:
            return self
        usage = run.usage
        return Spent(
            max(0, self.starts + times),
            max(0.0, round(self.cost + times * (usage.cost or 0), 12)),
            max(0, self.tokens + times * (usage.input_tokens + usage.output_tokens)),
            max(0, self.unpriced + times * (run.status == "completed" and usage.cost is None)),
        )

"""The running step, through which work is cancelled and spend is reported as it accrues."""

import contextvars
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import attrs


class StepCancelled(BaseException):
    """The step was told to stop. Let it pass: it is not a failure of the candidate."""


@attrs.frozen
class Usage:
    """What one call consumed. A cost of None is unknown, which is not the same as free."""

    cost: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0


@attrs.frozen
class ProcessMark:
    """Identifies a started process and all that it spawns, even after a restart."""

    tag: str
    """The name of an environment variable that only this process and its children have."""
    pid: int | None = None
    started: float | None = None


@attrs.define(eq=False)
class StepScope:
    """One cancellable piece of work. Cancelling a scope cancels the scopes under it."""

    parent: "StepScope | None" = None
    on_usage: Callable[[Usage], None] | None = None
    on_process: Callable[[ProcessMark], None] | None = None
    _cancelled: bool = attrs.field(default=False, init=False)

    @property
    def cancelled(self) -> bool:
        return self._cancelled or (self.parent is not None and self.parent.cancelled)

    def cancel(self) -> None:
        self._cancelled = True

    def check(self) -> None:
        """Raise StepCancelled if the step should stop."""
        if self.cancelled:
            raise StepCancelled

    def sleep(self, seconds: float) -> None:
        """Wait, but raise StepCancelled as soon as the step should stop."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, 0.02))

    def report(self, usage: Usage) -> None:
        """Give the call's usage so far, which is what counts if the call is cut off."""
        if self.on_usage:
            self.on_usage(usage)
        elif self.parent:
            self.parent.report(usage)

    def started(self, mark: ProcessMark) -> None:
        if self.on_process:
            self.on_process(mark)
        elif self.parent:
            self.parent.started(mark)

    @contextmanager
    def entered(self) -> Iterator[Self]:
        """Make this the current step of the calling thread."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_current: contextvars.ContextVar[StepScope] = contextvars.ContextVar("kapso_step")


def current_step() -> StepScope:
    """The step that the calling thread works for; outside any, one that is never cancelled."""
    return _current.get(None) or StepScope()

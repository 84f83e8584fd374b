"""The running step, through which work is cancelled and spend is reported as it accrues."""

import contextvars
import hashlib
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import attrs

T = TypeVar("T")

MAX_COST = 1e9


class StepCancelled(BaseException):
    """The step was told to stop. Let it pass: it is not a failure of the candidate."""


@attrs.frozen
class Usage:
    """What one call consumed. A cost of None is unknown, which is not the same as free."""

    cost: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4]) >> 1


def is_countable(usage: Usage) -> bool:
    amounts = (usage.cost or 0, usage.input_tokens, usage.output_tokens)
    return all(0 <= amount < float("inf") for amount in amounts)


def is_cost(value: object) -> bool:
    """Whether this can be the dollars of one step. Any number of those have a finite sum."""
    return isinstance(value, int | float) and 0 <= value <= MAX_COST


@attrs.frozen(kw_only=True)
class Prices:
    """Dollars per million tokens, for an agent whose program or endpoint gives no cost."""

    input: float = attrs.field(validator=attrs.validators.ge(0))
    output: float = attrs.field(validator=attrs.validators.ge(0))
    cached_input: float | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.ge(0))
    )
    """By default the price of `input`."""
    cache_write: float | None = attrs.field(
        default=None,
        validator=attrs.validators.optional(attrs.validators.ge(0)),
        metadata={"added": True},
    )
    """By default the rate that the agent knows for its provider, else the price of `input`."""

    def cost(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, stored_tokens: int = 0
    ) -> float:
        """In dollars. The tokens read from a cache and those stored in it are among the input."""
        cached = min(cached_tokens, input_tokens)
        parts = (
            (cached, self.cached_input),
            (min(stored_tokens, input_tokens - cached), self.cache_write),
        )
        extra = sum(count * (price - self.input) for count, price in parts if price is not None)
        return (input_tokens * self.input + extra + output_tokens * self.output) / 1e6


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
    env: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    """Variables for the programs that are started in this scope, or under it."""
    waited: Callable[[], float] | None = attrs.field(default=None, kw_only=True)
    """The seconds for which this work has had to wait for the kernel so far."""
    _cancelled: bool = attrs.field(default=False, init=False)

    @property
    def cancelled(self) -> bool:
        return self._cancelled or (self.parent is not None and self.parent.cancelled)

    def variables(self) -> dict[str, str]:
        return {**(self.parent.variables() if self.parent else {}), **self.env}

    def clock(self) -> float:
        """Monotonic seconds for timeouts. They stand still while an agent's try is measured."""
        now = self.parent.clock() if self.parent else time.monotonic()
        return now - self.waited() if self.waited else now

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


def run_async(work: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
    """Run a coroutine to its end, whether or not this thread has an event loop.

    The coroutine is cancelled with the current step, which raises StepCancelled, and after
    `timeout` seconds, which raises TimeoutError.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    scope = StepScope(current_step())

    async def watch() -> T:
        task = asyncio.ensure_future(work)
        deadline = scope.clock() + (float("inf") if timeout is None else timeout)
        while not task.done() and not scope.cancelled and (left := deadline - scope.clock()) > 0:
            await asyncio.wait([task], timeout=min(left, 0.05))
        if task.cancel():
            await asyncio.gather(task, return_exceptions=True)
            raise StepCancelled if scope.cancelled else TimeoutError
        return task.result()

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(contextvars.copy_context().run, asyncio.run, watch()).result()
        finally:
            scope.cancel()  # so that a KeyboardInterrupt does not wait for the work

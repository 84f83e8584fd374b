"""One call into the kernel: what its caller asked for, the events for it, and its way to stop."""

import contextlib
import copy
import inspect
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs

from kapso.checkpoint.files import storage_errors, writing
from kapso.contracts.codec import plain_json
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.events import Event, Notice
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import StepScope
from kapso.contracts.text import printable
from kapso.folders import lasting_parent, remove_abandoned, temporary_folder
from kapso.secrets import redact

Purpose = Literal["search", "edit", "amend"]
"""Agents make candidates; the caller makes one; or finalized nodes are looked at again, which a
completed campaign allows too."""

_NOT_ASYNC = (
    "'on_event' is called from the campaign's threads, so it cannot be async. To reach a loop, "
    "pass `lambda event: loop.call_soon_threadsafe(queue.put_nowait, event)`."
)


class StopToken:
    """Stops a campaign, resumably, from any thread or from a signal handler."""

    def __init__(self) -> None:
        self.requested = False
        self._scope = StepScope()

    def stop(self, now: bool = False) -> None:
        """Start no further step. With `now`, also cut off the steps that are running."""
        self.requested = True
        if now:
            self._scope.cancel()


def _copy(value: Any) -> Any:
    """A deep copy that is quick for the thousands of nodes in a history."""
    if isinstance(value, SearchNode):
        return attrs.evolve(value, metrics=dict(value.metrics), data=plain_json(value.data))
    if isinstance(value, Event):
        fields = attrs.asdict(value, recurse=False)
        return type(value)(**{name: _copy(field) for name, field in fields.items()})
    return tuple(map(_copy, value)) if isinstance(value, tuple) else copy.deepcopy(value)


class Call:
    """Lasts as long as `stack`, on which all that the call opens is put."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        *,
        on_event: Callable[[Event], object] | None,
        stop: StopToken,
        functions: Mapping[str, Callable[..., Any]],
        allow_legacy_checkpoint: bool,
        reads_file: bool,
        purpose: Purpose,
    ) -> None:
        if inspect.iscoroutinefunction(on_event):
            raise ConfigurationError(_NOT_ASYNC)
        self.stack, self.stop, self.functions = stack, stop, functions
        self.allow_legacy_checkpoint = allow_legacy_checkpoint
        self.reads_file = reads_file
        """The settings come from a configuration file, or would if there were one."""
        self.purpose, self.by_hand, self.searches = purpose, purpose == "edit", purpose == "search"
        self.began = time.monotonic()
        self.scope = StepScope(stop._scope)
        self.draining = False
        """Set when an error or the end of the campaign lets no further step start."""
        self.error: BaseException | None = None
        """The first that a step has raised. The call ends with it."""
        self.subscribers: list[Callable[[Event], object]] = []
        """Besides the caller's. They neither wait nor raise."""
        self._on_event, self._emitting = on_event, threading.RLock()
        self._said: set[str] = set()
        stack.enter_context(storage_errors())
        remove_abandoned()
        with writing(parent := lasting_parent()):
            self.scratch = stack.enter_context(temporary_folder(parent))

    def fail(self, error: BaseException) -> None:
        self.error, self.draining = self.error or error, True

    def renew_scope(self) -> None:
        """Let steps run again after the candidates in flight were cancelled."""
        self.scope = StepScope(self.stop._scope)

    @property
    def stopping(self) -> bool:
        return self.draining or self.stop.requested or self.scope.cancelled

    def emit(self, event: Event) -> None:
        """Each subscriber gets a copy of its own, and so cannot alter the campaign."""
        with self._emitting:
            for subscriber in self.subscribers:
                subscriber(_copy(event))
        if self._on_event:
            with self._emitting, blaming("on_event callback"):
                if inspect.iscoroutine(returned := self._on_event(_copy(event))):
                    returned.close()
                    raise ConfigurationError(_NOT_ASYNC)

    def say(self, text: str, warning: bool = False, topic: str = "") -> None:
        """Send a notice, once."""
        if text not in self._said:
            self._said.add(text)
            self.emit(Notice(printable(redact(text)), warning, topic))

    def warn(self, text: str) -> None:
        self.say(text, warning=True)

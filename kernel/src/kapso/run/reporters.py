"""Hands events to reporters, so that none can stop or slow the run."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Iterator, Sequence

from kapso.contracts.errors import KapsoError
from kapso.contracts.events import CallEnded, Event
from kapso.contracts.plugin import PluginSpec
from kapso.contracts.reporter import Reporter
from kapso.contracts.steps import StepCancelled, StepScope
from kapso.contracts.text import clip
from kapso.plugins import build_plugin
from kapso.run.call import Call
from kapso.secrets import redact

_BACKLOG = 10_000


class _Queue:
    def __init__(self, call: Call, name: str, reporter: Reporter) -> None:
        self._call, self._name, self._reporter = call, name, reporter
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._scope, self._warned, self._has_end = StepScope(), False, False
        self._hurry_at = self._deadline = math.inf
        self._thread = threading.Thread(target=self._serve, name=f"kapso-{name}", daemon=True)
        self._thread.start()

    def _warn(self, trouble: str) -> None:
        if not self._warned:
            self._warned = True
            with contextlib.suppress(KapsoError):
                self._call.warn(f"The reporter {self._name!r} {trouble}")

    def put(self, event: Event) -> None:
        self._has_end |= isinstance(event, CallEnded)
        if self._events.qsize() < _BACKLOG or isinstance(event, CallEnded):
            self._events.put(event)
        else:
            self._warn("is too slow, and misses events.")

    def _serve(self) -> None:
        with contextlib.suppress(StepCancelled), self._scope.entered():
            while (event := self._events.get()) is not None and not self._scope.cancelled:
                if time.monotonic() > self._hurry_at and not isinstance(event, CallEnded):
                    self._warn("is too slow, and misses events.")
                    continue
                try:
                    self._reporter.report(event)
                except (Exception, SystemExit) as error:
                    self._warn(f"failed: {clip(redact(str(error)) or type(error).__name__, 500)}")

    def fail(self, error: BaseException) -> None:
        """Tell of a call that broke off before its loop could."""
        if not self._has_end:
            reason = "error" if isinstance(error, Exception) else "interrupted"
            detail = clip(redact(str(error)), 2000)
            self.put(CallEnded(status={"stopped_reason": reason, "stop_detail": detail}))

    def close(self) -> None:
        now, seconds = time.monotonic(), self._reporter.last_seconds
        if self._call.stop.requested:  # somebody waits for the exit
            seconds = min(seconds, Reporter.last_seconds)
        self._hurry_at, self._deadline = now + seconds / 2, now + seconds
        self._events.put(None)

    def finish(self) -> None:
        self._thread.join(max(0.0, self._deadline - time.monotonic()))
        if self._thread.is_alive():
            self._warn("is too slow, and has missed the last events.")
            self._scope.cancel()
            self._thread.join(1)


@contextlib.contextmanager
def reporting(call: Call, specs: Sequence[PluginSpec]) -> Iterator[None]:
    queues = []
    for spec in specs:
        try:
            queues.append(_Queue(call, spec.type, build_plugin("reporter", spec)))
        except KapsoError as error:
            call.warn(f"The reporter {spec.type!r} is left out. {error}")
    call.subscribers += [each.put for each in queues]
    try:
        yield
    except BaseException as error:
        for each in queues:
            each.fail(error)
        raise
    finally:
        for each in queues:
            each.close()
        for each in queues:
            each.finish()

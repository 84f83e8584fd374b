"""Waits for a provider or an evaluator that is down, for no longer than `max_outage`."""

import time
from collections.abc import Callable

from kapso.contracts.events import Waiting
from kapso.contracts.text import clip
from kapso.run.opened import Run
from kapso.run.replay import Steps

Pauses = tuple[float, float, float]
"""The first pause, the factor by which it grows, and the longest."""
AFTER_A_LIMIT: Pauses = (5.0, 2.0, 900.0)
AFTER_A_FAULT: Pauses = (0.5, 1.4, 120.0)

_SHORTEST_END = 60.0
"""An end that is nearer than this says only when to ask again, not when the trouble is over."""


class Outage:
    """The pauses of one step, which grow for as long as it is turned away."""

    def __init__(self, run: Run, steps: Steps) -> None:
        self._run, self._steps = run, steps
        self._pause, self._deadline = 0.0, float("inf")

    def wait(
        self, reason: str, until: float | None, pauses: Pauses, over: Callable[[], object]
    ) -> bool:
        """Pause once, or return False if `max_outage` is used up. `over` ends the pause early."""
        now, limit = time.time(), self._run.settings.max_outage
        self._deadline = min(self._deadline, now + limit)
        first, factor, longest = pauses
        self._pause = min(max(self._pause * factor, first), longest)
        if until and until - now >= _SHORTEST_END:
            self._deadline += until - now
        elif now >= self._deadline:
            return False
        end = max(until, now + 0.1) if until else min(now + self._pause, self._deadline)
        self._run.call.emit(
            Waiting(node_id=self._steps.node_id, reason=clip(reason, 2000), until=end)
        )
        self._steps.journal.append("waiting", reason=clip(reason, 300), until=end)
        while time.time() < end and not over():
            self._steps.may_start()
            time.sleep(0.05)
        return True

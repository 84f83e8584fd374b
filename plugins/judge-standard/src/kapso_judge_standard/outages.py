"""Tells a candidate's own bad result from one of an evaluator that is down.

The test is always the same: code that passed before runs the same job. What is decided here is
when that is worth its price.
"""

import itertools
import math
import time
from collections.abc import Callable, Sequence

import kapso
from kapso.judging import Reading, reaches_target
from kapso_judge_standard.samples import passed_seed
from kapso_plugin_support.faults import suggests_outage

_FAILED = ("check_failed", "eval_failed", "timeout")
_MOST_EARLIER = 20


def speaks_of_outage(result: kapso.EvaluationResult) -> bool:
    return suggests_outage(f"{result.error or ''} {result.feedback} {result.output[-3000:]}")


def _cause(result: kapso.EvaluationResult) -> str:
    return f"{result.error or ''} {result.output[-500:]}".strip()


class Outages:
    """Of one run. Any thread may use it."""

    def __init__(self, judge: kapso.Judge, settings: kapso.Settings) -> None:
        self._judge, self._metric = judge, settings.metric
        self._zero_ends = reaches_target(settings, 0)
        """Whether a zero would end the campaign, and so is always tested."""
        self._objective = kapso.Objective(direction=settings.direction)
        self._check_seed, self._passed_seed = settings.seed, passed_seed(settings)
        self._words_tell = True
        """False once a sound result has spoken of an outage too."""
        self._streak: list[int | None] | None = None
        """The node of each doubtful result since the last sound score."""
        self._last: Reading | None = None
        """The latest doubtful result, if no control was run for it."""
        self._up_since = -math.inf

    def _is_doubtful(self, result: kapso.EvaluationResult, reading: Reading) -> bool:
        """A failure, or the zero or penalty that an evaluator prints when it has caught one."""
        if result.error:
            return True
        value, known = result.metrics.get(self._metric), reading.known
        if value is None or value in (known.score, *known.samples):
            return False
        if value:
            is_penalty = value % 1 == 0 and self._objective.beats(known.score, value)
            return is_penalty and self._words_tell and speaks_of_outage(result)
        exact = len(set(reading.known.samples)) == 1 and not (reading.memory or {}).get("noisy")
        return speaks_of_outage(result) or (
            (exact or self._zero_ends) and reading.step != "confirm"
        )

    def measures_again(self, reading: Reading) -> bool:
        result = reading.result
        if self._streak is None:
            latest = itertools.takewhile(lambda node: not node.score, reversed(reading.history))
            self._streak = [n.node_id for n in latest if n.outcome in _FAILED or n.score == 0]
            self._streak = self._streak[:_MOST_EARLIER]
        if not self._is_doubtful(result, reading):
            if reading.step != "check":
                self._streak, self._last = [], None
            return False
        self._streak.append(reading.node_id)
        chance = self._judge.suspects_outage(result, len(self._streak))
        ends = self._zero_ends and result.metrics.get(self._metric) == 0
        if not chance and (ends or reading.step == "confirm" or reading.control_pays()):
            silent = result.error and not (result.output.strip() or result.timed_out)
            chance = "likely" if silent and reading.step != "confirm" else "possible"
        overlapped = reading.was_down or self._up_since > reading.started_at
        if not (chance or overlapped or reading.attempts > 1):
            self._last = reading
            return False
        self._last = None
        # An outage may also have ended between the result and the control.
        return (
            self._wait_for_control(reading)
            or overlapped
            or (chance, reading.attempts) == ("likely", 1)
        )

    def _wait_for_control(self, reading: Reading) -> bool:
        """Run the control until it passes, and say whether the result may be an outage's."""

        def passes(result: kapso.EvaluationResult) -> bool:
            return not self._is_down(result, reading)

        # In the audit the baseline may fail on a fresh seed too, which no waiting would mend.
        seed, down = self._passed_seed if reading.step == "confirm" else None, False
        try:
            while not passes(result := reading.control(passes, seed)):
                if self._is_its_own_fault(result, reading, passes):
                    return down or reading.attempts == 1
                down, self._up_since = True, math.inf
                others = sorted({n for n in self._streak or () if n not in (None, reading.node_id)})
                reading.wait(f"Code that passed before fails now. {_cause(result)}", others)
        finally:
            if down:
                self._up_since = time.time()
        if not result.error and speaks_of_outage(result):
            self._words_tell = False
        return down

    def _is_its_own_fault(
        self,
        failure: kapso.EvaluationResult,
        reading: Reading,
        passes: Callable[[kapso.EvaluationResult], bool],
    ) -> bool:
        """The best node may fail on a new seed, or without what `keep` once gave it.

        A failure that speaks of an outage may be that of a service which the baseline does without.
        """
        if reading.step == "confirm" and reading.known.node_id is None:
            return False
        seed = self._check_seed if reading.step == "check" else self._passed_seed
        test = (lambda result: not result.error) if failure.error else passes  # it may score 0
        return test(reading.control(test, seed, not speaks_of_outage(failure)))

    def _is_down(self, control: kapso.EvaluationResult, reading: Reading) -> bool:
        value = control.metrics.get(self._metric)
        same = not value or value == reading.result.metrics.get(self._metric)
        return self._is_doubtful(control, reading) and bool(control.error or same)

    def suspects(self, control: Callable[..., kapso.EvaluationResult]) -> tuple[str, Sequence[int]]:
        last, self._last = self._last, None
        if not (last and self._is_down(result := control(), last)):
            return "", ()
        own = result.error and last.known.node_id is not None and not speaks_of_outage(result)
        if own and not control(True).error:  # which the audit deals with
            return "", ()
        return _cause(result), sorted({n for n in self._streak or () if n is not None})

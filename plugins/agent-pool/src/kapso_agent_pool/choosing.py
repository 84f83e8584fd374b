"""Which member is next. It follows from the finalized nodes alone, so a resume changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from kapso import Attempt, Objective

_DRAFTS = 3
"""The first member makes the first draft, and the last member this many more."""
_PATIENCE = 3
"""Edits without a new best, after which the next member has its turn."""
_FADING = 0.9
"""The weight that an edit keeps with each later one, since gains shrink as a campaign goes on."""
_DEARER = 3.0
"""A member of unknown price is taken to cost this many times as much as the one before it."""
_OVERHEAD = 0.1
"""What even a free edit costs, as a share of the dearest: it takes an iteration."""
_REST_EDITS, _REST_PRICES = 8, 4
"""A member is tried again after this many edits by others that cost this many times its price."""


class _Edit(NamedTuple):
    member: int
    cost: float | None
    gain: float
    is_draft: bool


class Ledger:
    """What each member has cost and gained. Members are numbered, the cheapest first."""

    def __init__(
        self, names: Sequence[str], history: Sequence[Attempt], objective: Objective
    ) -> None:
        self._members, self._edits, self._stall = range(len(names)), list[_Edit](), 0
        scores, best = dict[int | None, float](), objective.baseline_score
        for attempt in history:
            # A draft, or the child of a failure, earns only what it adds to the best.
            before, score = scores.get(attempt.parent_node_id, best), attempt.score
            if attempt.member in names and getattr(attempt.state, "idea", None) is None:
                gain = 0.0
                if score is not None and before is not None:
                    gain = max(0.0, objective.utility(score) - objective.utility(before))
                member, is_draft = names.index(attempt.member), attempt.parent_node_id is None
                self._edits.append(_Edit(member, attempt.cost, gain, is_draft))
                self._stall += 1
            if score is not None:
                scores[attempt.node_id] = score
            if objective.beats(score, best):
                best, self._stall = score, 0

    def _prices(self) -> list[float]:
        known = [
            [e.cost for e in self._edits if e.member == member and e.cost is not None]
            for member in self._members
        ]
        prices: list[float] = []
        for costs in known:
            guess = _DEARER * prices[-1] if prices else 0.0
            prices.append(sum(costs) / len(costs) if costs else guess)
        if not any(prices):
            prices = [_DEARER**member for member in self._members]
        return [price + _OVERHEAD * max(prices) for price in prices]

    def _gains(self) -> list[float]:
        """The mean gain of each member's edits, in which the latest weigh most."""
        gains, counts = [0.0 for _ in self._members], [0.0 for _ in self._members]
        for age, edit in enumerate(reversed(self._edits)):
            gains[edit.member] += edit.gain * _FADING**age
            counts[edit.member] += _FADING**age
        return [gains[member] / (counts[member] or 1) for member in self._members]

    def _is_due(self, member: int, prices: Sequence[float]) -> bool:
        spent = 0.0
        for count, edit in enumerate(reversed(self._edits), 1):
            if edit.member == member:
                break
            spent += prices[edit.member]
            if count >= _REST_EDITS and spent >= _REST_PRICES * prices[member]:
                return True
        return False

    def editor(self, is_draft: bool) -> int:
        if self._stall >= _PATIENCE:
            first = self._edits[-self._stall].member
            return (first + self._stall // _PATIENCE) % len(self._members)
        if not any(edit.member == 0 for edit in self._edits):  # also if it was down at the start
            return 0
        last = self._members[-1]
        if is_draft and sum(e.is_draft and e.member == last for e in self._edits) < _DRAFTS:
            return last
        prices, gains = self._prices(), self._gains()
        due = [member for member in self._members if self._is_due(member, prices)]
        return max(due or self._members, key=lambda member: gains[member] / prices[member])

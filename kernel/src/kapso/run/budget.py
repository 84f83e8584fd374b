"""The campaign's dollars and seconds: what is spent, what is promised and what may still start."""

import contextlib
import itertools
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kapso.checkpoint.journal import MEASUREMENTS, Journal, Owner, StepRecord
from kapso.contracts.agent import ROLES
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.settings import Settings

RECENT = 20
"""How many of the last steps, or candidates, give the price of the next."""
_EPSILON = 1e-9
_LEAST_CAP = 0.01
_VERDICT_SHARE = 1 / 3
_SHORT_EVALUATION = 60
_NEGLIGIBLE_SECONDS = 5


class _Account(NamedTuple):
    """One budget, in its own unit."""

    key: str
    left: float
    """For the search."""
    measurement: float
    evaluation: float
    """What any edit takes: its checks, one measurement and the probes."""
    kept: int
    """The measurements that are kept back for the verdict."""


def _succeeded(step: StepRecord) -> bool:
    return step.status == "finished" and not (step.result or {}).get("error")


def _is_measured(journal: Journal) -> bool:
    """Whether a candidate's latest edit has been."""
    steps = (s for s in reversed(journal.steps) if s.step in ("implement", "repair", "measure"))
    return any(step.step == "measure" and _succeeded(step) for step in itertools.islice(steps, 1))


class Budget:
    """The spend is that of the finalized nodes, and what the open journals say. Any thread."""

    def __init__(
        self,
        settings: Settings,
        began: float,
        *,
        cost: float = 0.0,
        unpriced_calls: int = 0,
        assumed_cost: float = 0.0,
        seconds: float = 0.0,
    ) -> None:
        """`began` is this call's start on the monotonic clock; the others are of earlier calls."""
        self._cost_limit, self._time_limit = settings.cost_budget, settings.time_budget
        self.other_steps = ["check", *["stage"] * len(settings.stages)]
        """What any edit takes besides a measurement. A probe's step has its name."""
        self._began, self.earlier_seconds = began, seconds
        self.settled, self.settled_unpriced = cost, unpriced_calls
        self.settled_assumed = assumed_cost
        self.journals: dict[Owner, Journal] = {}
        """The open ones by owner."""
        self.verdict_measurements = 0
        """How many to keep back."""
        self.keeps_review = False
        """Whether to keep back what a review costs, for a winner that nobody has read."""
        self._recent: dict[str, deque[StepRecord]] = defaultdict(lambda: deque(maxlen=RECENT))
        self._in_flight = 1
        self._ceilings: dict[Journal, float] = {}
        self._expected: dict[Journal, float] = {}
        """What a journal may have cost when its running call is over, and what it should."""
        self._lock = threading.RLock()

    def track(self, journal: Journal) -> Journal:
        with self._lock:
            return self.journals.setdefault(journal.owner, journal)

    def learn_prices(self, journal: Journal) -> None:
        for step in filter(_succeeded, journal.steps):
            self._recent[step.step].append(step)

    def settle(self, journal: Journal) -> None:
        """Count a journal's cost for good."""
        with self._lock:
            self.journals.pop(journal.owner, None)
            self.learn_prices(journal)
            self.settled = round(self.settled + journal.cost, 10)
            self.settled_unpriced += journal.unpriced_calls
            self.settled_assumed = round(self.settled_assumed + self._assumed(journal), 10)

    @property
    def cost(self) -> float:
        """The known dollars."""
        with self._lock:
            return round(self.settled + sum(j.cost for j in self.journals.values()), 10)

    def _assumed(self, journal: Journal) -> float:
        cut = (s for s in journal.steps if s.status == "interrupted" and s.cost is None)
        return sum(self._usual(step.step)[0] for step in cut)

    @property
    def assumed_cost(self) -> float:
        """For the steps that were cut off before they named a cost: what their like cost."""
        with self._lock:
            return self.settled_assumed + sum(map(self._assumed, self.journals.values()))

    @property
    def unpriced_calls(self) -> int:
        with self._lock:
            return self.settled_unpriced + sum(j.unpriced_calls for j in self.journals.values())

    @property
    def seconds(self) -> float:
        return round(self.earlier_seconds + time.monotonic() - self._began, 3)

    def _latest(self, *names: str) -> list[StepRecord]:
        with self._lock:
            steps = (step for journal in self.journals.values() for step in journal.steps)
            done = [step for step in steps if step.step in names and _succeeded(step)]
            return done + [step for name in names for step in self._recent[name]]

    def _price(self, role: str) -> float:
        """The mean of the paid calls in this role, or before the first, of those in any."""
        paid = [s.cost for s in self._latest(role) if s.cost]
        paid = paid or [s.cost for s in self._latest(*ROLES) if s.cost]
        return sum(paid) / (len(paid) or 1)

    def _usual(self, *names: str) -> tuple[float, float]:
        """The mean dollars and seconds of the steps with these names."""
        done = self._latest(*names)
        count = len(done) or 1
        return sum(s.cost or 0.0 for s in done) / count, sum(s.seconds for s in done) / count

    def _accounts(self) -> Iterator["_Account"]:
        limits = {"cost_budget": self._cost_limit, "time_budget": self._time_limit}
        for index, (key, limit) in enumerate(limits.items()):
            if limit:
                each = self._usual(*MEASUREMENTS)[index]
                others = sum(self._usual(name)[index] for name in self.other_steps)
                # A verdict is worth little if nothing is left to find a winner with.
                pairs = int(limit * _VERDICT_SHARE / (2 * each) + _EPSILON) if each else 0
                kept = min(self.verdict_measurements, 2 * pairs)
                used = self.seconds if index else self.cost + self.assumed_cost
                used += self._usual("review")[0] if self.keeps_review and not index else 0
                yield _Account(key, limit - used - kept * each, each, each + others, kept)

    def spent(self, dollars: float | None = None) -> str | None:
        """The key of a budget with no room for an evaluation and `dollars`, or else an edit."""
        dollars = self._price("implement") if dollars is None else dollars
        for account in self._accounts():
            needed = account.evaluation + dollars * (account.key == "cost_budget")
            if account.left < max(needed - _EPSILON, _EPSILON):
                return account.key
        return None

    def _evaluations(self, others: int, own: Journal | None = None) -> float:
        """The dollars that the evaluations of so many other candidates should still cost."""
        if not self._cost_limit:
            return 0.0
        with self._lock:
            journals = (
                j for j in self.journals.values() if j is not own and j.owner.kind == "node"
            )
            measured, dollars = sum(map(_is_measured, journals)), next(self._accounts())
        return others * dollars.evaluation - min(measured, others) * dollars.measurement

    def _owed(self, others: int | None = None, own: Journal | None = None) -> float:
        """The same, with what the running calls should still cost."""
        with self._lock:
            running = sum(max(0, end - journal.cost) for journal, end in self._expected.items())
        return running + self._evaluations(self._in_flight - 1 if others is None else others, own)

    def _spared(self, journal: Journal, role: str) -> float:
        """The dollars of an evaluation that do not follow this call, if it is a review."""
        if role != "review" or not self._cost_limit:
            return 0.0
        dollars = next(self._accounts())
        return dollars.measurement if journal.owner.kind == "node" else dollars.evaluation

    def affords(self, measurements: int, others: int | None = None) -> bool:
        """Whether the search has room for these, beside what the other candidates are owed."""
        return measurements <= 0 or all(
            measurements * a.measurement
            + (a.evaluation - a.measurement)
            + self._owed(others) * (a.key == "cost_budget")
            <= a.left + _EPSILON
            for a in self._accounts()
            if a.measurement
        )

    def has_room_for(self, step: str, count: int) -> bool:
        """At their own price, which may fit where no edit does."""
        dollars, seconds = (count * each for each in self._usual(step))
        cost = (self._cost_limit or math.inf) - self.cost - self.assumed_cost
        time_left = max((self._time_limit or math.inf) - self.seconds, _NEGLIGIBLE_SECONDS)
        return dollars <= max(cost, 0) + _EPSILON and seconds <= time_left

    def control_pays(self, journal: Journal) -> bool:
        """Whether one more evaluation costs less than the repair that it may spare."""
        edits = [step for step in journal.steps if step.step == "implement"]
        dollars, seconds = self._usual(*MEASUREMENTS)
        quick = seconds <= max(_SHORT_EVALUATION, sum(step.seconds for step in edits))
        return quick and dollars < sum(step.cost or 0.0 for step in edits) and self.affords(1)

    def left_for_verdict(self) -> float:
        """In measurements. What was kept back holds even if the last agent call overran."""
        accounts = (a for a in self._accounts() if a.measurement)
        return min(
            (a.kept + max(0.0, a.left + _EPSILON) // a.measurement for a in accounts),
            default=math.inf,
        )

    def exceeded(self) -> str | None:
        """The key of a budget that is used up, with all that was kept back."""
        if self._cost_limit and self.cost + self.assumed_cost >= self._cost_limit - _EPSILON:
            return "cost_budget"
        return "time_budget" if self._time_limit and self.seconds >= self._time_limit else None

    def refuse_if_spent(self, key: str) -> None:
        """Raise if earlier calls have used up the budget with this key."""
        if key == "cost_budget":
            limit, used = self._cost_limit, self.cost + self.assumed_cost
            amount = f"${used:g}"
        else:
            limit, used = self._time_limit, self.earlier_seconds
            amount = f"{used:.0f} s"
        if limit and used >= limit:
            raise ConfigurationError(
                f"{key!r} is {limit:g}, and the campaign has used {amount} already. A budget is "
                f"for the whole campaign, so give a larger --{key.replace('_', '-')}."
            )

    def admits(self, in_flight: Sequence[Journal], usual: float | None) -> bool:
        """Whether there is room beyond what those in flight should cost or may spend.

        `usual` is what a candidate costs, or None until the first has shown that.
        """
        if self.spent():
            return False
        if self._cost_limit is None or not in_flight:
            return True
        if usual is None:
            return False
        reserved = sum(
            max(max(usual, self._expected.get(journal, 0)) - journal.cost, self._promised(journal))
            for journal in in_flight
        )
        reserved = max(reserved, self._owed(len(in_flight)))
        return not self.spent(reserved + (self._price("implement") or usual))

    def share_among(self, candidates: int) -> None:
        """Comes before any of them starts, so that their dollar caps add up to what is left."""
        self._in_flight = max(1, candidates)

    def _promised(self, journal: Journal) -> float:
        """What a candidate's running call may still spend under its cap."""
        return max(0.0, self._ceilings.get(journal, 0.0) - journal.cost)

    def cap(self, journal: Journal, role: str = "") -> float:
        """The dollars that a call may spend if it starts now, beside the other candidates'."""
        if self._cost_limit is None:
            return math.inf
        with self._lock:
            dollars = next(self._accounts())
            left = dollars.left - self._in_flight * dollars.evaluation + self._spared(journal, role)
            others = sum(self._promised(other) for other in self._ceilings if other is not journal)
        return max(min(left / self._in_flight, left - others), _LEAST_CAP)

    @contextlib.contextmanager
    def promising(self, journal: Journal, role: str) -> Iterator[float | None]:
        """Gives a call's cap and holds those dollars for it, or None if its price has no room."""
        with self._lock:
            price = self._price(role)
            edit = self._price("implement") if role == "ideate" else 0  # ideas alone are no use
            needed = self._owed(own=journal) + price + edit - self._spared(journal, role)
            cap = None if self.spent(needed) else self.cap(journal, role)
            if cap is not None:
                self._ceilings[journal] = journal.cost + cap
                self._expected[journal] = journal.cost + price
        try:
            yield cap
        finally:
            with self._lock:
                self._ceilings.pop(journal, None)
                self._expected.pop(journal, None)

"""The comparison of two commits: measurements in pairs that share a seed, in a balanced order."""

import math
import random
import statistics
from collections.abc import Callable, Sequence

import kapso
from kapso.judging import Comparison, Pairing
from kapso_judge_standard import prices
from kapso_judge_standard.samples import candidate_first, deviation, fails_alike, mean, value_of
from kapso_plugin_support.intervals import t_quantile

FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 4, 12, 32
_UNLIKE = 1.25
"""The ratio of two scores from which a test of the ratio differs from one of the difference."""


class Incomparable(Exception):
    """The pairs show nothing, for the reason given."""


class Pairs:
    def __init__(
        self,
        objective: kapso.Objective,
        measure: Callable[[bool, int], kapso.EvaluationResult],
        purpose: str,
    ) -> None:
        """`measure` takes whether the side is the new one, and a seed."""
        self.objective, self._measure, self._seeds = objective, measure, random.Random(purpose)
        self.seed = 0
        """That of the latest pair."""
        self.old_results: list[kapso.EvaluationResult] = []
        self.new_results: list[kapso.EvaluationResult] = []
        self.sound: list[tuple[kapso.EvaluationResult, kapso.EvaluationResult]] = []
        """The pairs in which neither side failed, with their scores in `before` and `after`."""
        self.before: list[float] = []
        self.after: list[float] = []

    @staticmethod
    def beside_baseline(trial: kapso.Trial, purpose: str) -> "Pairs":
        def measure(is_new: bool, seed: int) -> kapso.EvaluationResult:
            assert trial.measure_baseline
            return trial.measure(seed) if is_new else trial.measure_baseline(seed)

        return Pairs(trial.objective, measure, f"{trial.seed} {purpose}")

    def __len__(self) -> int:
        return len(self.sound)

    def next_seed(self) -> int:
        return self._seeds.randrange(2**31)

    def add(self) -> tuple[kapso.EvaluationResult, kapso.EvaluationResult]:
        """Measure one more, and give the old side's result and the new one's."""
        self.seed, first = self.next_seed(), candidate_first(len(self))
        results = {is_new: self._measure(is_new, self.seed) for is_new in (first, not first)}
        old, new = results[False], results[True]
        self.old_results.append(old)
        self.new_results.append(new)
        if not (old.error or new.error):
            self.sound.append((old, new))
            self.before.append(value_of(old, self.objective))
            self.after.append(value_of(new, self.objective))
        return old, new

    @property
    def mostly_fail(self) -> bool:
        return len(self.new_results) - len(self) > max(4, 2 * len(self))

    @property
    def gains(self) -> list[float]:
        pairs = zip(self.before, self.after, strict=True)
        return [self.objective.utility(new - old) for old, new in pairs]

    def estimate(self, chance: float, spread: float | None = None) -> Comparison:
        """The mean gain, with an interval that misses the truth with that chance.

        `spread` is the standard deviation of one pair's gain, where that is known already.
        """
        gains = self.gains
        if not max(map(abs, gains)) < 1e300:
            raise Incomparable("The scores are too far apart to compare.")
        gain = statistics.mean(gains)
        if spread is None and self._noise_grows():
            low, high = self._by_ratio(chance)
        else:
            if spread is None:
                margin = _margin(gains, chance)
            else:
                margin = statistics.NormalDist().inv_cdf(1 - chance / 2) * spread / len(self) ** 0.5
            # What rounding alone can make of a drift without noise.
            margin = max(margin, 4 * math.ulp(max(map(abs, self.before + self.after))))
            low, high = gain - margin, gain + margin
        return Comparison(
            pairs=tuple(self.sound), gain=gain, interval=(low, high), spread=deviation(gains)
        )

    def _noise_grows(self) -> bool:
        """Whether the scores are positive and far apart, and the larger is the noisier."""
        small, large = sorted((self.before, self.after), key=mean)
        apart = min(small + large) > 0 and _UNLIKE < mean(large) / mean(small) < 1e100
        return apart and deviation(large) > deviation(small)

    def _by_ratio(self, chance: float) -> list[float]:
        """The bounds of the gain. They hold both the usual ratio and that of the two means."""
        old, pairs = mean(self.before), zip(self.before, self.after, strict=True)
        logs = [math.log(new) - math.log(before) for before, new in pairs]
        low, high = sorted((mean(logs), math.log(mean(self.after) / old)))
        margin = max(_margin(logs, chance), 1e-12)
        ends = (
            min(old * math.expm1(min(end, 300)), 1e300) for end in (low - margin, high + margin)
        )
        return sorted(map(self.objective.utility, ends))


def _margin(gains: Sequence[float], chance: float) -> float:
    if len(gains) < 2:
        return math.inf
    spread, freedom = deviation(gains), len(gains) - 1
    # Drift adds to the pairs of one order what it takes from the others, so within each it
    # does not pass for noise. But a few pairs of one order may well agree by chance.
    if len(gains) >= USUAL_PAIRS:
        orders = ([g for n, g in enumerate(gains) if candidate_first(n) == o] for o in (0, 1))
        spread, freedom = math.hypot(*map(deviation, orders)) / math.sqrt(2), freedom - 1
    return t_quantile(1 - chance, freedom) * spread / math.sqrt(len(gains))


def compare(pairing: Pairing) -> Comparison:
    """Without a known spread, the chance of error is shared among a few looks."""
    pairs, bar = Pairs(pairing.objective, pairing.measure, pairing.purpose), pairing.bar
    most = pairing.most or int(max(FEWEST_PAIRS, min(MOST_PAIRS, prices.room(pairing.seconds) / 2)))
    looks, chance = [most], 1 - pairing.confidence
    if bar is not None and pairing.spread is not None:
        looks = list(range(1, most + 1))
    elif bar is not None:
        looks = [*(count for count in (4, 8, 16, 32) if count < most), most]
        chance /= len(looks)
    for count in looks:
        while len(pairs) < count:
            old, new = pairs.add()
            if (cause := new.error or old.error) and (
                pairs.mostly_fail or not fails_alike(old, new)
            ):
                return Comparison(pairs=(*pairs.sound, (old, new)), error=cause)
        try:
            found = pairs.estimate(chance, pairing.spread)
        except Incomparable as error:
            return Comparison(pairs=tuple(pairs.sound), error=str(error))
        if bar is not None and not found.interval[0] <= bar <= found.interval[1]:
            break
    return found

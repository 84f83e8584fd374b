"""Scores a candidate under noise: it leads only by beating the leader in interleaved pairs.

Its score is the median of its readings. It is ranked by an adjusted score, which stays on the
scale of the campaign's start however the machine drifts, and never contradicts the pairs.
"""

import math

import attrs

import kapso
from kapso_judge_standard import prices
from kapso_judge_standard.noise import CLEAR, RECENT, Noise, pooled, spread_of
from kapso_judge_standard.pairs import Pairs
from kapso_judge_standard.samples import (
    baseline_shares,
    fails_alike,
    failure,
    just_past,
    mean,
    median,
    passed_seed,
    scored,
    seeds,
    value_of,
)

# In standard deviations of one measurement, or of the mean that they are held against.
_PROMISING, _PROMISING_IF_DEAR, _AHEAD = 0.3, 1.0, 0.75
_STALE, _PAIRS = 4, 4
_FIRST_CHALLENGES, _CHALLENGED_SHARE = 2, 0.4
"""Where measuring is dear, so many candidates get a pair at first, and then this share of all."""


class Challenge:
    """One candidate against the leader."""

    def __init__(self, trial: kapso.Trial, settings: kapso.Settings, noise: Noise) -> None:
        assert trial.leader and trial.compare
        self._trial, self._leader, self._compare = trial, trial.leader, trial.compare
        self._objective, self._repeats = trial.objective, settings.repeats
        purpose, compare = f"{settings.seed} node {trial.node_id}", trial.compare
        self._seed, self._passed_seed = seeds(purpose, 1)[0], passed_seed(settings)
        self._pairs = Pairs(
            trial.objective, lambda is_new, seed: compare(seed, not is_new), f"{purpose} pairs"
        )
        if noise.leader != self._leader.node_id:
            noise = attrs.evolve(
                noise.with_spread(noise.spread_in(self._leader.samples)),
                leader=self._leader.node_id,
                anchor=self._leader.merit,
                recent=(),
            )
        self._noise = attrs.evolve(noise, age=noise.age + 1, candidates=noise.candidates + 1)
        self._own: list[kapso.EvaluationResult] = []

    def assess(self) -> kapso.Assessment:
        if (first := self._first_reading()).error:
            return failure(first, "eval_failed")
        self._own.append(first)
        value = value_of(first, self._objective)
        dear = prices.is_dear(max(self._trial.seconds(), self._leader.seconds))
        if not self._is_promising(value, dear):
            return self._assessment(leads=False)
        noise = self._noise
        allowed = max(_FIRST_CHALLENGES, _CHALLENGED_SHARE * noise.candidates)
        if dear and self._repeats == 1 and noise.challenges >= allowed:
            return self._assessment(self._lead(value) > _PROMISING_IF_DEAR * noise.spread)
        self._noise = attrs.evolve(noise, challenges=noise.challenges + 1)
        for _ in range(max(1 if dear else _PAIRS, self._repeats)):
            if not self._trial.affords(2):
                break
            other, own = self._pairs.add()
            if not own.error:
                self._own.append(own)
            elif not (fails_alike(other, own) and self._baseline_fails_too(own)):
                return failure(own, "eval_failed")
            if not other.error:  # a failure of the leader's only loses the pair
                self._noise = self._noise.seeing(self._pairs.before[-1])
                if (ahead := self._settled()) is not None:
                    return self._assessment(ahead)
        if not self._pairs:
            return self._assessment(self._lead(value) > CLEAR * self._noise.spread)
        return self._assessment(mean(self._pairs.gains) > _AHEAD * self._error())

    def _first_reading(self) -> kapso.EvaluationResult:
        """A seed on which the baseline fails alike gives way to one on which it has passed."""
        trial, seed = self._trial, self._seed
        if not ((first := trial.measure(seed)).error and trial.baseline and trial.affords(2)):
            return first
        self._seed, other = self._passed_seed, None
        # Broken code fails on that one too, and sooner than a long evaluation would tell.
        if prices.is_dear(trial.baseline.seconds) and not first.timed_out:
            other = trial.measure(self._seed)
        if (other and other.error) or not baseline_shares(trial, first, seed):
            return first
        return other or trial.measure(self._seed)

    def _baseline_fails_too(self, own: kapso.EvaluationResult) -> bool:
        """In a pair whose leader has failed alike."""
        return self._leader.node_id is None or baseline_shares(self._trial, own, self._pairs.seed)

    @property
    def _values(self) -> list[float]:
        return [value_of(result, self._objective) for result in self._own]

    def _lead(self, value: float) -> float:
        level = self._noise.level if self._noise.recent else self._leader.score
        return self._objective.utility(value - level)

    def _is_promising(self, value: float, dear: bool) -> bool:
        noise = self._noise
        far_behind = self._lead(value) < -CLEAR * noise.spread
        # Seeds or the moment may make most of the noise, which only a pair takes out.
        pairs_see_more = not dear if noise.paired is None else noise.paired < noise.spread / 3
        if noise.spread and pairs_see_more and not far_behind:
            return True
        least = _PROMISING_IF_DEAR if dear else _PROMISING
        least = (least - max(0, self._repeats - 3) / 4) * noise.spread
        # A candidate may look bad because the machine has become slower.
        doubtful = ((far_behind and not dear) or noise.age > _STALE) and self._lead(value) <= least
        if (doubtful or not noise.recent) and self._trial.affords(1):
            result = self._compare(self._seed, True)
            self._noise = noise if result.error else noise.seeing(value_of(result, self._objective))
        return self._lead(value) > least

    def _error(self) -> float:
        """The standard error of the mean gain."""
        noise = self._noise
        spread = math.hypot(noise.spread_in(self._pairs.before), noise.spread_in(self._values))
        spread = spread if noise.paired is None else min(spread, CLEAR * noise.paired)
        return spread / math.sqrt(len(self._pairs))

    def _settled(self) -> bool | None:
        """Whether the candidate is ahead, once more pairs would hardly change that."""
        gains, error, count = self._pairs.gains, self._error(), len(self._pairs)
        if count > 1 and mean(gains) > 2 * error and min(gains) > 0:
            return True
        if mean(gains) <= (-0.25 if count == 1 else 0.25) * error and (
            count > 1 or self._noise.paired is not None
        ):
            return False
        return None

    def _assessment(self, leads: bool) -> kapso.Assessment:
        noise, objective, record = self._noise, self._objective, self._leader.merit
        values, gains = self._values, self._pairs.gains
        others = self._pairs.before or noise.recent or [noise.anchor]
        score = estimate = noise.on_scale(mean(values), others)
        if leads and not objective.beats(score, record):
            score = just_past(objective, record, mean(gains) if gains else noise.spread)
        elif not leads and objective.beats(score, record):
            score = record
        if len(gains) > 1:
            paired = spread_of(gains) / math.sqrt(2)
            before = paired if noise.paired is None else noise.paired
            noise = attrs.evolve(noise, paired=pooled(before, paired, len(gains) - 1))
        if leads:
            noise = attrs.evolve(
                noise.with_spread(noise.spread_in(values)),
                leader=self._trial.node_id,
                anchor=estimate,
                # The first measurement chose the candidate for its pairs, and so flatters it.
                recent=tuple((values[1:] or values)[-RECENT:]),
            )
        else:
            noise = attrs.evolve(noise, spread=noise.spread_in(self._pairs.before))
        found = scored(objective, median(values), self._own, self._own)
        return attrs.evolve(found, adjusted_score=score, memory=kapso.unstructure(noise))

"""Decides whether the winner's gain over the baseline is real."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

import attrs

import kapso
from kapso_judge_standard.challenges import Noise
from kapso_judge_standard.samples import candidate_first, seeds, value_of

CONFIDENCE = 0.95
"""That of all looks at one winner together. A false gain takes at most half of the rest."""
_LOOKS = {4: 0.003, 6: 0.003, 8: 0.005, 12: 0.008, 16: 0.008, 20: 0.008, 24: 0.005}
"""After how many pairs the gain is tested, and the chance of error that each test may add."""
_HOPELESS = {8: 0.0, 12: 0.2, 16: 0.4, 20: 0.6}
"""The share of its margin below which a gain will hardly be shown by the last of those looks."""
EXACT_PAIRS, USUAL_PAIRS = 2, 12
_SINGLE_TEST = 0.01
"""With `confirm: false`. It is that strict because a campaign that is resumed is tested again."""
_MEND = "`kapso confirm` measures more."


def _looks() -> Iterator[tuple[int, float]]:
    """Without end, and with chances that add up to no more than `CONFIDENCE` allows."""
    yield from _LOOKS.items()
    rest, pairs = 1 - CONFIDENCE - sum(_LOOKS.values()), max(_LOOKS)
    for number in itertools.count(1):
        pairs += pairs // 12 * 4
        yield pairs, rest / (number * (number + 1))


def t_quantile(confidence: float, freedom: int) -> float:
    """The half-width of Student's t distribution, for an even number of degrees of freedom."""

    def coverage(angle: float) -> float:
        term = total = 1.0
        for k in range(2, freedom, 2):
            term *= math.cos(angle) ** 2 * (k - 1) / k
            total += term
        return math.sin(angle) * total

    low, high = 0.0, math.pi / 2
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if coverage(middle) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


class _Failed(Exception):
    """The pairs cannot be compared, for the reason given."""


class _Pairs:
    """Fresh measurements of baseline and winner. The two of a pair share a new seed."""

    def __init__(self, final: kapso.Final, baseline: kapso.Standing, winner: kapso.Standing):
        self.final, self._sides = final, {"baseline": baseline, "winner": winner}
        self.before: list[float] = []
        self.after: list[float] = []

    def __len__(self) -> int:
        return len(self.before)

    def extend(self, count: int) -> None:
        final = self.final
        for seed in seeds(f"{final.seed} final {self._sides['winner'].node_id}", count)[
            len(self) :
        ]:
            names, values = list(self._sides), {}
            for name in reversed(names) if candidate_first(len(self)) else names:
                if (result := final.measure(self._sides[name], seed)).error:
                    raise _Failed(f"The {name} failed when it was measured again: {result.error}")
                values[name] = value_of(result, final.objective)
            self.before.append(values["baseline"])
            self.after.append(values["winner"])

    def estimate(self, chance: float) -> tuple[float, float]:
        """The mean gain, and the margin that it is off by with that chance."""
        utility = self.final.objective.utility
        gains = [utility(new - old) for old, new in zip(self.before, self.after, strict=True)]
        if not max(map(abs, gains)) < 1e300:
            raise _Failed("The scores are too far apart to compare.")
        spread = statistics.stdev(gains)
        # Drift adds to the pairs of one order what it takes from the others, so within each it
        # does not pass for noise. But a few pairs of one order may well agree by chance.
        if len(gains) >= USUAL_PAIRS:
            orders = ([g for n, g in enumerate(gains) if candidate_first(n) == o] for o in (0, 1))
            spread = math.hypot(*map(statistics.stdev, orders)) / math.sqrt(2)
        margin = t_quantile(1 - chance, len(gains) - 2) * spread / math.sqrt(len(gains))
        # What rounding alone can make of a drift without noise.
        rounding = 4 * math.ulp(max(map(abs, self.before + self.after)))
        return statistics.mean(gains), max(margin, rounding)

    def verdict(self, chance: float, confidence: float) -> kapso.Verdict:
        gain, margin = self.estimate(chance)
        low, high = gain - margin, gain + margin
        finding = "" if low > 0 else " That does not show a gain."
        if low <= 0 < gain:
            finding = f" That may be noise; {_MEND}"
        return kapso.Verdict(
            verdict="improved" if low > 0 else "unconfirmed" if gain > 0 else "no_improvement",
            note=f"In {len(self)} fresh pairs of measurements the gain is {gain:.4g} "
            f"({confidence:.0%} interval {low:.4g} to {high:.4g}).{finding}",
            gain=gain,
            interval=(low, high),
            confidence=confidence,
            baseline_samples=tuple(self.before),
            winner_samples=tuple(self.after),
        )


def _has_room(pairs: _Pairs, count: int, repeats: int) -> bool:
    """Whether a call's own verdict may go on to `count` pairs."""
    final = pairs.final
    if count > max(max(_LOOKS), 2 * repeats) or not final.affords(2 * (count - len(pairs))):
        return False
    if repeats > 1 and count <= max(USUAL_PAIRS, 2 * repeats):
        return True
    seconds = final.seconds() * count / len(pairs) if len(pairs) else 0.0
    return 2 * count <= final.search_measurements and seconds <= max(final.search_seconds, 1.0)


def _test_in_turn(pairs: _Pairs, repeats: int) -> kapso.Verdict | None:
    """Measure until the answer is settled or the room is used up. None if no look was reached."""
    final, verdict = pairs.final, None
    known = len(final.earlier.winner_samples) if final.earlier and final.earlier.interval else 0
    for count, chance in _looks():
        if final.more:
            if len(pairs) > known and count > max(max(_LOOKS), 2 * known):
                break
        elif count > known and not _has_room(pairs, count, repeats):
            break
        pairs.extend(count)
        if count < known:
            continue
        verdict = pairs.verdict(chance, CONFIDENCE)
        gain, margin = pairs.estimate(chance)
        hopeless = not final.more and count in _HOPELESS and gain <= _HOPELESS[count] * margin
        if (abs(gain) > margin or hopeless) and count >= known + 4 * final.more:
            break
    return verdict


def _by_search_scores(final: kapso.Final, improved: bool, note: str) -> kapso.Verdict:
    assert final.baseline and final.winner
    gain = final.objective.utility(final.winner.score - final.baseline.score)
    return kapso.Verdict(
        verdict="improved" if improved else "unconfirmed",
        note=note,
        gain=gain if math.isfinite(gain) else None,
        baseline_samples=final.baseline.samples if improved else (),
        winner_samples=final.winner.samples if improved else (),
    )


def _confirmed(pairs: _Pairs, repeats: int, noise: Noise | None) -> kapso.Verdict:
    final, baseline, winner = pairs.final, pairs.final.baseline, pairs.final.winner
    assert baseline and winner
    if (
        noise
        and not noise.noisy
        and not final.more
        and not (final.earlier and final.earlier.interval)
    ):
        while len(pairs) < EXACT_PAIRS and final.affords(2):
            pairs.extend(len(pairs) + 1)
        if {*pairs.before} == {baseline.score} and {*pairs.after} == {winner.score}:
            note = "The score is exact: baseline and winner gave the same when measured again."
            return _by_search_scores(final, True, note)
    if verdict := _test_in_turn(pairs, repeats):
        return verdict
    limit = "the search's own measurements took" if final.affords(8) else "the budget has left"
    note = "The gain is that of the search's own scores, and may be noise."
    note += f" To test it takes more than {limit}; {_MEND}"
    return _by_search_scores(final, False, note)


def _taken_at_its_word(pairs: _Pairs, repeats: int, noisy: bool) -> kapso.Verdict:
    if repeats == 1:
        note = f"The gain rests on a single measurement{' by an evaluator that is noisy' * noisy}."
        return _by_search_scores(pairs.final, not noisy, f"{note} {_MEND}")
    wanted = range(max(USUAL_PAIRS, 2 * repeats), 3, -2)
    if not (count := next((n for n in wanted if pairs.final.affords(2 * n)), None)):
        return _by_search_scores(
            pairs.final, False, f"The budget leaves no test of the gain. {_MEND}"
        )
    pairs.extend(count)
    return pairs.verdict(_SINGLE_TEST, 1 - _SINGLE_TEST)


def conclude(final: kapso.Final, repeats: int, noisy: bool, noise: Noise | None) -> kapso.Verdict:
    """The scores that chose the winner flatter it, so under noise only fresh ones count.

    Without `noise`, nothing has been found out about the score, and it is taken at its word.
    """
    baseline, winner = final.baseline, final.winner
    if winner is None:
        return kapso.Verdict(verdict="no_improvement", note="No candidate has a score.")
    if baseline is None:
        note = "The winner has a score and the baseline has none, so no gain can be measured."
        return kapso.Verdict(verdict="unconfirmed", note=note)
    if not (final.more or final.objective.beats(winner.score, baseline.score)):
        return kapso.Verdict(verdict="no_improvement", note="No candidate beat the baseline.")
    if not winner.samples:
        # Fresh pairs would not do: its commit never met the guards and checks.
        note = (
            "The gain rests on a score that was migrated, not measured here. `kapso fork` with "
            "another --repeats checks and measures the best nodes."
        )
        return _by_search_scores(final, False, note)
    pairs = _Pairs(final, baseline, winner)
    try:
        if noise or final.more or (final.earlier and final.earlier.confidence == CONFIDENCE):
            return _confirmed(pairs, repeats, noise)
        return _taken_at_its_word(pairs, repeats, noisy)
    except _Failed as error:
        return attrs.evolve(_by_search_scores(final, False, str(error)), gain=None)


def compare_cases(
    objective: kapso.Objective, before: Sequence[float], after: Sequence[float]
) -> kapso.Verdict | None:
    """The mean gain of a case, with the interval for other cases of that kind."""
    gains = [objective.utility(new - old) for old, new in zip(before, after, strict=True)]
    if len(gains) < 3 or not max(map(abs, gains)) < 1e300:
        return None
    freedom, gain = min((len(gains) - 1) // 2 * 2, 200), statistics.mean(gains)
    margin = t_quantile(CONFIDENCE, freedom) * statistics.stdev(gains) / math.sqrt(len(gains))
    low, high = gain - margin, gain + margin
    return kapso.Verdict(
        verdict="improved" if low > 0 else "unconfirmed" if gain > 0 else "no_improvement",
        note=f"On the holdout's {len(gains)} cases the gain is {gain:.4g} "
        f"({CONFIDENCE:.0%} interval "
        f"{low:.4g} to {high:.4g}).{'' if low > 0 else ' That does not show a gain.'}",
        gain=gain,
        interval=(low, high),
        confidence=CONFIDENCE,
    )

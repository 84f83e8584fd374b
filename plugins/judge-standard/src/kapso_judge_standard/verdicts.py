"""Decides whether the winner's gain over the baseline is real."""

import itertools
import math
from collections.abc import Iterator

import attrs

import kapso
from kapso_judge_standard.challenges import Noise
from kapso_judge_standard.limits import breaches
from kapso_judge_standard.pairs import USUAL_PAIRS, Incomparable, NewSideFailed, Pairs
from kapso_judge_standard.rows import with_rows
from kapso_judge_standard.samples import failure

CONFIDENCE = 0.95
"""That of all looks at one winner together. A false gain takes at most half of the rest."""
_LOOKS = {4: 0.003, 6: 0.003, 8: 0.005, 12: 0.008, 16: 0.008, 20: 0.008, 24: 0.005}
"""After how many pairs the gain is tested, and the chance of error that each test may add."""
_HOPELESS = {8: 0.0, 12: 0.2, 16: 0.4, 20: 0.6}
"""The share of its margin below which a gain will hardly be shown by the last of those looks."""
EXACT_PAIRS = 2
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


def _verdict(pairs: Pairs, chance: float, confidence: float) -> kapso.Verdict:
    gain, margin = pairs.estimate(chance)
    low, high = gain - margin, gain + margin
    finding = "" if low > 0 else " That does not show a gain."
    if low <= 0 < gain:
        finding = f" That may be noise; {_MEND}"
    return kapso.Verdict(
        verdict="improved" if low > 0 else "unconfirmed" if gain > 0 else "no_improvement",
        note=f"In {len(pairs)} fresh pairs of measurements the gain is {gain:.4g} "
        f"({confidence:.0%} interval {low:.4g} to {high:.4g}).{finding}",
        gain=gain,
        interval=(low, high),
        confidence=confidence,
        baseline_samples=tuple(pairs.before),
        winner_samples=tuple(pairs.after),
    )


def _has_room(pairs: Pairs, count: int, repeats: int) -> bool:
    """Whether a call's own verdict may go on to `count` pairs."""
    final = pairs.final
    if count > max(max(_LOOKS), 2 * repeats) or not final.affords(2 * (count - len(pairs))):
        return False
    if repeats > 1 and count <= max(USUAL_PAIRS, 2 * repeats):
        return True
    seconds = final.seconds() * count / len(pairs) if len(pairs) else 0.0
    return 2 * count <= final.search_measurements and seconds <= max(final.search_seconds, 1.0)


def _test_in_turn(pairs: Pairs, repeats: int) -> kapso.Verdict | None:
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
        verdict = _verdict(pairs, chance, CONFIDENCE)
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


def _has_moved(side: kapso.Standing, readings: list[float]) -> bool:
    """Whether fresh readings agree with each other far better than with the stored score."""
    return min(abs(value - side.score) for value in readings) > 4 * (max(readings) - min(readings))


def _exact(pairs: Pairs) -> kapso.Verdict | None:
    """None if the score is not exact after all."""
    final, baseline, winner = pairs.final, pairs.final.baseline, pairs.final.winner
    assert baseline and winner
    while len(pairs) < EXACT_PAIRS and final.affords(2):
        pairs.extend(len(pairs) + 1)
    if {*pairs.before} == {baseline.score} and {*pairs.after} == {winner.score}:
        note = "The score is exact: baseline and winner gave the same when measured again."
        return None if final.more else _by_search_scores(final, True, note)
    sides = ((baseline, pairs.before), (winner, pairs.after)) if len(pairs) > 1 else ()
    moved = [side.node_id for side, readings in sides if _has_moved(side, readings)]
    if len(moved) == 2 and len({*pairs.before, *pairs.after}) == 1:
        note = f"Both now read {pairs.after[0]:.10g}, so the evaluator may be down."
        return _by_search_scores(final, False, f"{note} {_MEND}")
    if stale := tuple(side for side in moved if side not in final.renewed):
        return kapso.Verdict(verdict="unconfirmed", note="An exact score has moved.", stale=stale)
    return None


def _confirmed(pairs: Pairs, repeats: int, noise: Noise | None) -> kapso.Verdict:
    final = pairs.final
    exact = noise and not noise.noisy and not (final.earlier and final.earlier.interval)
    if exact and (verdict := _exact(pairs)):
        return verdict
    if verdict := _test_in_turn(pairs, repeats):
        return verdict
    limit = "the search's own measurements took" if final.affords(8) else "the budget has left"
    note = "The gain is that of the search's own scores, and may be noise."
    note += f" To test it takes more than {limit}; {_MEND}"
    return _by_search_scores(final, False, note)


def _taken_at_its_word(pairs: Pairs, repeats: int, noisy: bool) -> kapso.Verdict:
    if repeats == 1:
        note = f"The gain rests on a single measurement{' by an evaluator that is noisy' * noisy}."
        return _by_search_scores(pairs.final, not noisy, f"{note} {_MEND}")
    wanted = range(max(USUAL_PAIRS, 2 * repeats), 3, -2)
    if not (count := next((n for n in wanted if pairs.final.affords(2 * n)), None)):
        return _by_search_scores(
            pairs.final, False, f"The budget leaves no test of the gain. {_MEND}"
        )
    pairs.extend(count)
    return _verdict(pairs, _SINGLE_TEST, 1 - _SINGLE_TEST)


def _without_a_lead(final: kapso.Final, noise: Noise | None) -> kapso.Verdict:
    """An unbeaten zero may be what an evaluator printed while it was down."""
    verdict = kapso.Verdict(verdict="no_improvement", note="No candidate beat the baseline.")
    baseline, exact = final.baseline, noise and not noise.noisy
    if exact and baseline and not baseline.score and None not in final.renewed and final.affords(1):
        result = final.measure(baseline, final.seed)
        if result.metrics.get(final.objective.metric):
            return attrs.evolve(verdict, stale=(None,))
    return verdict


def _of_pairs(pairs: Pairs, repeats: int, noisy: bool, noise: Noise | None) -> kapso.Verdict:
    final, baseline, winner = pairs.final, pairs.final.baseline, pairs.final.winner
    assert winner
    if baseline is None or not (final.more or final.objective.beats(winner.merit, baseline.merit)):
        pairs.extend_alone(EXACT_PAIRS if final.trial and noise else 0)
        note = "The winner has a score and the baseline has none, so no gain can be measured."
        return (
            _without_a_lead(final, noise)
            if baseline
            else kapso.Verdict(verdict="unconfirmed", note=note)
        )
    if not winner.samples:
        note = (
            "The gain rests on a score that was migrated, not measured here. `kapso remeasure` "
            "measures a node."
        )
        return _by_search_scores(final, False, note)
    if noise or final.more or (final.earlier and final.earlier.confidence == CONFIDENCE):
        return _confirmed(pairs, repeats, noise)
    return _taken_at_its_word(pairs, repeats, noisy)


def conclude(
    final: kapso.Final, settings: kapso.Settings, noisy: bool, noise: Noise | None
) -> kapso.Verdict | kapso.Assessment:
    """The scores that chose the winner flatter it, so under noise only fresh ones count.

    Without `noise`, nothing has been found out about the score, and it is taken at its word.
    """
    if final.winner is None:
        return kapso.Verdict(verdict="no_improvement", note="No candidate has a score.")
    pairs = Pairs(final, final.baseline, final.winner)
    try:
        verdict = _of_pairs(pairs, settings.repeats, noisy, noise)
    except Incomparable as error:
        return attrs.evolve(_by_search_scores(final, False, str(error)), gain=None)
    except NewSideFailed as failed:
        where = f"It failed {failed.count} of {failed.runs} fresh measurements. "
        found = failure(failed.result, "eval_failed", where)
        return attrs.evolve(found, error=f"{found.error} {found.output[-200:]}".strip())
    if final.trial and pairs.new_results and not verdict.stale:
        metrics = pairs.metrics(of_new=True)
        if broken := breaches(settings, metrics, pairs.metrics(of_new=False)):
            return kapso.Assessment(outcome="infeasible", error=broken, metrics=metrics)
    return with_rows(attrs.evolve(verdict, note=verdict.note + pairs.failures()), pairs, settings)

"""Decides whether the winner's gain over the baseline is real."""

import itertools
import math
from collections.abc import Iterator

import attrs

import kapso
from kapso.judging import reaches_target
from kapso_judge_standard import limits, prices
from kapso_judge_standard.fresh_pairs import FreshPairs, NewSideFailed
from kapso_judge_standard.noise import Noise
from kapso_judge_standard.pairs import FEWEST_PAIRS, MOST_PAIRS, USUAL_PAIRS, Incomparable
from kapso_judge_standard.rows import with_rows
from kapso_judge_standard.samples import failure, mean
from kapso_plugin_support.metric_names import after_a_gain
from kapso_plugin_support.ratios import times

CONFIDENCE = 0.95
"""That of all looks at one winner together. A false gain takes at most half of the rest."""
_LOOKS = {4: 0.001, 6: 0.001, 8: 0.002, 12: 0.003, 16: 0.004, 20: 0.004, 24: 0.005, 32: 0.006}
"""After how many pairs the gain is tested, and the chance of error that each test may add."""
_LOOKS_IF_DEAR = {4: 0.036, 6: 0.004, 8: 0.002, 12: 0.001, 16: 0.001, 24: 0.0005, 32: 0.0005}
_LATER_LOOKS = 0.005
_HOPELESS = {8: 0.0, 12: 0.15, 16: 0.3, 20: 0.45, 24: 0.65}
"""The share of its margin below which a gain will hardly be shown by the last of those looks."""
EXACT_PAIRS = 2
_SINGLE_TEST = 0.01
"""With `confirm: false`. It is that strict because a campaign that is resumed is tested again."""
_MEND = "`kapso confirm` measures more."


def _looks(final: kapso.Final) -> Iterator[tuple[int, float]]:
    """Without end, and with chances that add up to no more than `CONFIDENCE` allows.

    Each winner that failed its test makes the next one's stricter, or luck would tell in time.
    """
    dear = prices.is_dear(prices.each(final.baseline))
    looks, share = _LOOKS_IF_DEAR if dear else _LOOKS, (1 + final.doubted) ** -2
    yield from ((count, chance * share) for count, chance in looks.items())
    rest, pairs = _LATER_LOOKS * share, max(looks)
    for number in itertools.count(1):
        pairs += pairs // 12 * 4
        yield pairs, rest / (number * (number + 1))


def _verdict(pairs: FreshPairs, chance: float, confidence: float) -> kapso.Verdict:
    found = pairs.estimate(chance)
    gain, (low, high), unit = found.gain, found.interval, after_a_gain(pairs.unit)
    finding = "" if low > 0 else " That does not show a gain."
    if low <= 0 < gain:
        finding = f" That may be noise; {_MEND}"
    return kapso.Verdict(
        verdict="improved" if low > 0 else "unconfirmed" if gain > 0 else "no_improvement",
        note=f"In {len(pairs)} fresh pairs of measurements the gain is {gain:.4g}{unit} "
        f"({confidence:.0%} interval {low:.4g} to {high:.4g}).{finding}",
        gain=gain,
        interval=(low, high),
        confidence=confidence,
        baseline_samples=tuple(pairs.before),
        winner_samples=tuple(pairs.after),
    )


def _has_room(pairs: FreshPairs, count: int, repeats: int) -> bool:
    """Whether a call's own verdict may go on to `count` pairs."""
    final = pairs.final
    if count > max(MOST_PAIRS, 2 * repeats) or not final.affords(2 * (count - len(pairs))):
        return False
    granted = max(USUAL_PAIRS, 2 * repeats) if repeats > 1 else FEWEST_PAIRS
    # Without what `keep` held, a measurement may take far longer than it did in the search.
    taken = final.seconds() / (len(pairs.old_results) + len(pairs.new_results) or 1)
    room = prices.room(max(prices.each(final.baseline, final.winner), taken), final.search_seconds)
    return count <= max(granted, room / 2)


def _test_in_turn(pairs: FreshPairs, repeats: int) -> kapso.Verdict | None:
    """Measure until the answer is settled or the room is used up. None if no look was reached."""
    final, verdict = pairs.final, None
    known = len(final.earlier.winner_samples) if final.earlier and final.earlier.interval else 0
    for count, chance in _looks(final):
        if final.more:
            most = 0 if prices.is_dear(prices.each(final.baseline)) else MOST_PAIRS
            if len(pairs) >= known + 4 and count > max(most, 2 * known):
                break
        elif len(pairs) >= known and not _has_room(pairs, count, repeats):
            break
        pairs.extend(count)
        if count < known:
            continue
        verdict = _verdict(pairs, chance, CONFIDENCE)
        assert verdict.interval and verdict.gain is not None
        gain, (low, high) = verdict.gain, verdict.interval
        hopeless = count in _HOPELESS and gain <= _HOPELESS[count] * (gain - low)
        settled = low > 0 or high < 0 or (hopeless and not final.more)
        if settled and count >= known + 4 * final.more:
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


def _was_misread(pairs: FreshPairs) -> bool:
    """Whether the winner alone is far from its stored score, by more than any noise explains."""
    baseline, winner = pairs.final.baseline, pairs.final.winner
    assert baseline and winner
    if winner.node_id is None or winner.node_id in pairs.final.renewed:
        return False
    spread = sum(max(side) - min(side) for side in (pairs.before, pairs.after))
    moves = mean(pairs.before) - baseline.score, mean(pairs.after) - winner.score
    return abs(moves[1]) > 3 * spread + 2 * abs(moves[0])


def _exact(pairs: FreshPairs) -> kapso.Verdict | None:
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
        final.discard()
        note = f"Both now read {pairs.after[0]:.10g}, so the evaluator may be down."
        return _by_search_scores(final, False, f"{note} {_MEND}")
    if stale := tuple(side for side in moved if side not in final.renewed):
        return kapso.Verdict(verdict="unconfirmed", note="An exact score has moved.", stale=stale)
    return None


def _confirmed(pairs: FreshPairs, repeats: int, noise: Noise | None) -> kapso.Verdict:
    final = pairs.final
    exact = noise and not noise.noisy and not (final.earlier and final.earlier.interval)
    if exact and (verdict := _exact(pairs)):
        return verdict
    if verdict := _test_in_turn(pairs, repeats):
        assert final.winner
        misread = final.trial and _was_misread(pairs)
        return attrs.evolve(verdict, stale=(final.winner.node_id,)) if misread else verdict
    note = "The gain is that of the search's own scores, and may be noise."
    note += f" To test it takes more than the budget has left; {_MEND}"
    return _by_search_scores(final, False, note)


def _taken_at_its_word(pairs: FreshPairs, repeats: int, noisy: bool) -> kapso.Verdict:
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


def _without_a_lead(
    final: kapso.Final, settings: kapso.Settings, noise: Noise | None
) -> kapso.Verdict:
    """An unbeaten zero, or a baseline at the target, may come from an evaluator that was down."""
    note = "No candidate beat the baseline." if final.winner else "No candidate has a valid score."
    verdict, baseline = kapso.Verdict(verdict="no_improvement", note=note), final.baseline
    if not (noise and baseline and None not in final.renewed and final.affords(1)):
        return verdict
    at_target = reaches_target(settings, baseline.score)
    if not (at_target or (final.winner and not noise.noisy and not baseline.score)):
        return verdict
    value = final.measure(baseline, final.seed).metrics.get(settings.metric, baseline.score)
    if at_target:
        final.discard()  # it has to hold when it ends the campaign, which may be in a later call
    moved = not reaches_target(settings, value) if noise.noisy else value != baseline.score
    return attrs.evolve(verdict, stale=(None,) * moved)


def _of_pairs(
    pairs: FreshPairs, settings: kapso.Settings, noisy: bool, noise: Noise | None
) -> kapso.Verdict:
    final, baseline, winner = pairs.final, pairs.final.baseline, pairs.final.winner
    assert winner
    if baseline is None or not (final.more or final.objective.beats(winner.merit, baseline.merit)):
        pairs.extend_alone(EXACT_PAIRS if final.trial and noise else 0)
        note = "The winner has a score and the baseline has none, so no gain can be measured."
        if baseline:
            return _without_a_lead(final, settings, noise)
        return kapso.Verdict(verdict="unconfirmed", note=note)
    if not winner.samples:
        note = (
            "The gain rests on a score that was migrated, not measured here. `kapso remeasure` "
            "measures a node."
        )
        return _by_search_scores(final, False, note)
    if noise or final.more or (final.earlier and final.earlier.confidence == CONFIDENCE):
        return _confirmed(pairs, settings.repeats, noise)
    return _taken_at_its_word(pairs, settings.repeats, noisy)


def with_ratio(verdict: kapso.Verdict, is_speed: bool) -> kapso.Verdict:
    """Begins the note on a large gain with how many times better the winner is."""
    sides = verdict.baseline_samples, verdict.winner_samples
    if verdict.verdict != "improved" or not all(sides):
        return verdict
    words = times(mean(sides[0]), mean(sides[1]), is_speed)
    return attrs.evolve(verdict, note=f"That is {words}. {verdict.note}") if words else verdict


def conclude(
    final: kapso.Final, settings: kapso.Settings, noisy: bool, noise: Noise | None
) -> kapso.Verdict | kapso.Assessment:
    """The scores that chose the winner flatter it, so under noise only fresh ones count.

    Without `noise`, nothing has been found out about the score, and it is taken at its word.
    """
    if final.winner is None:
        return _without_a_lead(final, settings, noise)
    pairs = FreshPairs(final)
    try:
        verdict = _of_pairs(pairs, settings, noisy, noise)
        audited = final.trial and pairs.new_results and not verdict.stale
        if audited and (broken := limits.audit(pairs, settings, noise)):
            metrics = pairs.metrics(of_new=True)
            return kapso.Assessment(outcome="infeasible", error=broken, metrics=metrics)
    except Incomparable as error:
        final.discard()
        return attrs.evolve(_by_search_scores(final, False, str(error)), gain=None)
    except NewSideFailed as failed:
        where = f"It failed {failed.count} of {failed.runs} fresh measurements. "
        found = failure(failed.result, "eval_failed", where)
        return attrs.evolve(found, error=f"{found.error} {found.output[-200:]}".strip())
    others = pairs.others() if verdict.interval else {}
    verdict = attrs.evolve(verdict, note=verdict.note + pairs.failures(), paired_metrics=others)
    return with_rows(attrs.evolve(verdict, unit=pairs.unit), pairs, settings)

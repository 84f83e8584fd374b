"""Before the verdict, the nodes that may be the best are measured in rounds that drop the worst.

A round is to several commits what a pair is to two: one seed, and an order that turns. Each node
starts from what the search found, and is judged by how it stands to the others in its rounds.
"""

import itertools
import math

import attrs

import kapso
from kapso_judge_standard import prices
from kapso_judge_standard.noise import RECENT, Noise
from kapso_judge_standard.pairs import USUAL_PAIRS
from kapso_judge_standard.samples import candidate_first, just_past, mean, seeds, value_of

_BEHIND = 2.0
"""By how many standard errors a node has to trail the best to be out."""
_PER_NODE, _MOST = 2.0, 40
"""The measurements that a run-off may take. It takes no more than the search since the last."""
_FIRST_ROUND, _STAYING = 0.25, 0.75
"""The share of those that the first round takes, and of a round's nodes that go on."""
_SEARCH_WEIGHT = 3
"""For how many rounds the search's readings count at most. The machine may have drifted."""


@attrs.define
class _Runner:
    standing: kapso.Standing
    utility: float
    """Its estimate on the campaign's scale, with the sign set so that more is better."""
    weight: float
    spread: float
    offsets: list[float] = attrs.field(factory=list)
    """Of its readings from their rounds' levels."""


def _in_reach(runners: list[_Runner], most: int) -> list[_Runner]:
    """Those that may be the best, the likeliest first."""
    best = max(runners, key=lambda runner: runner.utility)

    def behind(runner: _Runner) -> float:
        error = math.hypot(*(each.spread / math.sqrt(each.weight) for each in (runner, best)))
        return (best.utility - runner.utility) / error if error else math.inf

    others = sorted((r for r in runners if r is not best and behind(r) < _BEHIND), key=behind)
    return [best, *others][:most]


def _round(final: kapso.Final, runners: list[_Runner], number: int) -> bool:
    """False if the round shows nothing. A node whose measurement fails is out."""
    objective, seed = final.objective, seeds(f"{final.seed} run-off {number}", 1)[0]
    order = sorted(runners, key=lambda r: r.standing.commit, reverse=candidate_first(number))
    results = [final.measure(runner.standing, seed) for runner in order]
    for runner, result in zip(order, results, strict=True):
        if result.error:
            runners.remove(runner)
    read = [
        (runner, objective.utility(value_of(result, objective)))
        for runner, result in zip(order, results, strict=True)
        if not result.error
    ]
    level = mean([value - runner.utility for runner, value in read] or [0.0])
    if len(read) < 2 or not all(abs(value - level) < 1e150 for _, value in read):
        return False
    for runner, value in read:
        runner.weight += 1
        runner.utility += (value - level - runner.utility) / runner.weight
        runner.offsets.append(value - level)
    return True


def run_off(final: kapso.Final, noise: Noise, with_baseline: bool) -> dict[int, float]:
    """The new merits. The winner's is the best, and beats the baseline unless that won."""
    objective, baseline = final.objective, final.baseline
    sides = [*filter(None, [baseline if with_baseline else None]), *final.contenders]
    seconds = prices.each(*sides)
    if prices.is_dear(seconds) or not sides:
        return {}
    left = min(_PER_NODE * len(sides), _MOST, final.search_measurements)
    left = int(min(left, prices.room(seconds, final.search_seconds)))
    while left and not final.affords(left + 2 * USUAL_PAIRS):
        left -= 1
    everyone = [
        _Runner(
            side,
            objective.utility(side.merit),
            min(len(side.samples), _SEARCH_WEIGHT),
            noise.spread_in(side.samples[-RECENT:]),
        )
        for side in sides
        if side.samples
    ]
    if not everyone:
        return {}
    runners = _in_reach(everyone, max(3, round(left * _FIRST_ROUND)))
    for number in itertools.count():
        if not (1 < len(runners) <= left):
            break
        left, count = left - len(runners), len(runners)
        if not _round(final, runners, number):
            break
        runners = _in_reach(runners, max(2, round(count * _STAYING)))
    if not (runners and any(runner.offsets for runner in everyone)):
        return {}
    winner = max(runners, key=lambda runner: runner.utility)
    top = objective.utility(winner.utility)
    if baseline and with_baseline and winner.standing is baseline:
        top = baseline.merit
    elif baseline and with_baseline and not objective.beats(top, baseline.merit):
        top = just_past(objective, baseline.merit, winner.spread)
    below = objective.utility(just_past(objective, top, winner.spread, back=True))
    merits = {
        runner.standing.node_id: objective.utility(min(runner.utility, below))
        for runner in everyone
    }
    merits[winner.standing.node_id] = top
    return {
        side.node_id: merits[side.node_id]
        for side in final.contenders
        if side.node_id is not None and merits.get(side.node_id, side.merit) != side.merit
    }

"""Before the verdict, the nodes that may be the best are measured in rounds that drop the worst.

A round is to several commits what a pair is to two: one seed, and an order that turns. Each node
starts from what the search found, and is judged by how it stands to the others in its rounds.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import attrs

import kapso
from kapso_judge_standard import prices
from kapso_judge_standard.noise import RECENT, Noise
from kapso_judge_standard.pairs import USUAL_PAIRS
from kapso_judge_standard.samples import candidate_first, just_past, kind_of, mean, seeds, value_of

_BEHIND = 2.0
"""By how many standard errors a node has to trail the best to be out."""
_PER_NODE, _MOST = 4, 40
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
    failures: set[tuple[str, ...]] = attrs.field(factory=set)
    """The kinds of those in its rounds."""


def _in_reach(runners: list[_Runner], most: int) -> list[_Runner]:
    """Those that may be the best, the likeliest first."""
    best = max(runners, key=lambda runner: runner.utility)

    def behind(runner: _Runner) -> float:
        error = math.hypot(*(each.spread / math.sqrt(each.weight) for each in (runner, best)))
        return (best.utility - runner.utility) / error if error else math.inf

    others = sorted((r for r in runners if r is not best and behind(r) < _BEHIND), key=behind)
    return [best, *others][:most]


def _round(final: kapso.Final, runners: list[_Runner], number: int) -> bool:
    """Whether the round has shown anything."""
    objective, seed = final.objective, seeds(f"{final.seed} run-off {number}", 1)[0]
    read = list[tuple[_Runner, float]]()
    for runner in sorted(runners, key=lambda r: r.standing.commit, reverse=candidate_first(number)):
        if (result := final.measure(runner.standing, seed)).error:
            runner.failures.add(kind_of(result))
        else:
            read.append((runner, objective.utility(value_of(result, objective))))
    level = mean([value - runner.utility for runner, value in read] or [0.0])
    if len(read) < 2 or not all(abs(value - level) < 1e150 for _, value in read):
        return False
    for runner, value in read:
        runner.weight += 1
        runner.utility += (value - level - runner.utility) / runner.weight
    return True


def _measurements(final: kapso.Final, sides: Sequence[kapso.Standing]) -> int:
    """How many the run-off may take, and still leave the verdict its own."""
    if prices.is_dear(seconds := prices.each(*sides)):
        return 0
    room = prices.room(seconds, final.search_seconds)
    most = int(min(_PER_NODE * len(sides), _MOST, final.search_measurements, room))
    return next((n for n in range(most, 0, -1) if final.affords(n + 2 * USUAL_PAIRS)), 0)


def _winner(final: kapso.Final, everyone: list[_Runner], left: int) -> _Runner | None:
    """None if nothing was measured. A node that fails as no other does comes last."""
    runners, first = _in_reach(everyone, max(3, round(left * _FIRST_ROUND))), left
    for number in itertools.count():
        late = final.seconds() > prices.room(1.0, final.search_seconds)  # as without `keep`
        if late or not 1 < len(runners) <= left:
            break
        left -= len(runners)
        if _round(final, runners, number):
            runners = _in_reach(runners, max(2, round(len(runners) * _STAYING)))
    kinds = Counter(kind for runner in everyone for kind in runner.failures)
    sound = [runner for runner in runners if all(kinds[kind] > 1 for kind in runner.failures)]
    return max(sound or runners, key=lambda runner: runner.utility) if left < first else None


def run_off(final: kapso.Final, noise: Noise, with_baseline: bool) -> dict[int, float]:
    """The new merits. The winner's is the best, and beats the baseline unless that won."""
    objective, nodes = final.objective, final.contenders
    baseline = final.baseline if with_baseline else None
    if not nodes:
        return {}
    # The nodes that are no contenders stand behind the last, and have to stay behind the winner.
    floor = nodes[-1].merit
    if baseline and objective.beats(floor, baseline.merit):
        baseline = None
    everyone = [
        _Runner(
            side,
            objective.utility(side.merit),
            min(len(side.samples), _SEARCH_WEIGHT),
            noise.spread_in(side.samples[-RECENT:]),
        )
        for side in (baseline, *nodes)
        if side and side.samples
    ]
    left = _measurements(final, [runner.standing for runner in everyone])
    if not (left and (winner := _winner(final, everyone, left))):
        return {}
    top, floor = objective.utility(winner.utility), baseline.merit if baseline else floor
    if winner.standing is baseline:
        top = floor
    elif not objective.beats(top, floor):
        top = just_past(objective, floor, winner.spread)
    below = objective.utility(just_past(objective, top, winner.spread, back=True))
    merits = {r.standing.node_id: objective.utility(min(r.utility, below)) for r in everyone}
    merits[winner.standing.node_id] = top
    return {
        node.node_id: merits[node.node_id]
        for node in nodes
        if node.node_id is not None and merits.get(node.node_id, node.merit) != node.merit
    }

"""How often the `standard` judge says "improved", in seeded campaigns whose truth is known.

Run: contrib/run python contrib/benchmarks/noise.py

The real judge assesses and concludes; only the measurements are drawn, in standard deviations.
"""

import argparse
import itertools
import math
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

import kapso

MOST_FALSE = 0.05
LEAST_CONFIRMED = 0.9


class World(NamedTuple):
    """What a measurement gives: `error(generator, clock)`, plus `gain` for one candidate."""

    error: Callable[[random.Random, int], float]
    gain: float = 0.0
    calls: int = 1
    """A campaign of several calls counts as improved if any of them says so."""
    alone: bool = False
    """One candidate only: under drift, the order of many would decide the search."""


def normal(generator: random.Random, _: int) -> float:
    return generator.gauss(0, 1)


def drifting(generator: random.Random, clock: int) -> float:
    return generator.gauss(0, 1) + 0.1 * clock


def skewed(generator: random.Random, _: int) -> float:
    """Mostly near the best, and now and then far worse, as timings are."""
    return -generator.lognormvariate(0, 1) / math.sqrt((math.e - 1) * math.e)


WORLDS = {
    "normal noise": World(normal),
    "skewed noise": World(skewed),
    "pass or fail": World(lambda generator, _: 2.0 * generator.randrange(2)),
    "noise and drift": World(drifting),
    "drift alone": World(lambda _, clock: 0.1 * clock),
    "drift that levels off": World(lambda _, clock: math.log1p(clock)),
    "noise, in any of 10 calls": World(normal, calls=10),
    "gain of 3, normal noise": World(normal, gain=3),
    "gain of 3, skewed noise": World(skewed, gain=3),
    "gain of 3, noise and drift, one candidate": World(drifting, gain=3, alone=True),
}
# Drift lifts the late candidates above the better one, so this tests the search, not the verdict.
WITHOUT_TARGET = {"gain of 3, noise and drift, all candidates": World(drifting, gain=3)}


def says_improved(world: World, repeats: int, candidates: int, seed: int) -> bool:
    """Play one campaign. Where there is a gain, it counts only if the right candidate won."""
    generator, clock, objective = random.Random(seed), itertools.count(), kapso.Objective()
    candidates = 1 if world.alone else candidates
    better = generator.randrange(candidates)
    judge = kapso.build_plugin("judge", kapso.PluginSpec("standard"))
    settings = kapso.Settings(goal="Simulate", repeats=repeats, seed=seed)
    judge.prepare(kapso.Survey(settings=settings, files={}))

    def measure(node_id: int | None) -> kapso.EvaluationResult:
        score = world.error(generator, next(clock)) + world.gain * (node_id == better)
        return kapso.EvaluationResult(metrics={"score": score})

    def assess(node_id: int | None, leader: kapso.Standing | None) -> kapso.Standing:
        found = judge.assess(
            kapso.Trial(
                node_id=node_id,
                seed=seed,
                objective=objective,
                changes=(),
                files={},
                leader=leader,
                check=kapso.EvaluationResult,
                measure=lambda _: measure(node_id),
            )
        )
        return kapso.Standing(node_id=node_id, score=found.score, samples=found.samples)

    baseline = assess(None, None)
    winner = concluded = None
    for node_id in range(candidates):
        leader = winner if winner and winner.score > baseline.score else baseline
        standing = assess(node_id, leader)
        if winner is None or standing.score > winner.score:
            winner = standing
        if (node_id + 1) * world.calls % candidates < world.calls and winner is not concluded:
            concluded = winner
            final = kapso.Final(
                seed=seed,
                objective=objective,
                baseline=baseline,
                winner=winner,
                measure=lambda side, _: measure(side.node_id),
            )
            if judge.conclude(final).verdict == "improved":
                return not world.gain or winner.node_id == better
    return False


def rate(world: World, repeats: int, candidates: int, campaigns: int) -> float:
    return sum(says_improved(world, repeats, candidates, s) for s in range(campaigns)) / campaigns


def meets_target(world: World, share: float) -> bool:
    return share >= LEAST_CONFIRMED if world.gain else share <= MOST_FALSE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--campaigns", type=int, default=2000)
    parser.add_argument("--candidates", type=int, default=20)
    parser.add_argument("--repeats", type=int, nargs="+", default=[2, 3, 5])
    options = parser.parse_args()
    print("| Truth | Target |", *(f"`--repeats {n}` |" for n in options.repeats))
    print("|---" * (2 + len(options.repeats)) + "|")
    missed = False
    for name, world in WORLDS.items():
        target = f"at least {LEAST_CONFIRMED:.0%}" if world.gain else f"at most {MOST_FALSE:.0%}"
        shares = [rate(world, n, options.candidates, options.campaigns) for n in options.repeats]
        cells = (f"{s:.1%}{'' if meets_target(world, s) else ' (missed)'} |" for s in shares)
        print(f"| {name} | {target} |", *cells, flush=True)
        missed |= not all(meets_target(world, share) for share in shares)
    for name, world in WITHOUT_TARGET.items():
        shares = [rate(world, n, options.candidates, options.campaigns) for n in options.repeats]
        print(f"| {name} | none |", *(f"{share:.1%} |" for share in shares))
    return missed


if __name__ == "__main__":
    sys.exit(main())

"""How often the `standard` judge says "improved", in seeded campaigns whose truth is known.

Run: contrib/run python contrib/benchmarks/noise.py

The real judge assesses and concludes; only the measurements are drawn, in standard deviations.
"""

import argparse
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
    confirms: int = 0
    """So does one that says so after any of this many `kapso confirm`."""
    least: float | None = LEAST_CONFIRMED
    """The target where there is a gain."""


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
    "pass one time in five": World(lambda generator, _: float(generator.random() < 0.2)),
    "noise and drift": World(drifting),
    "drift alone": World(lambda _, clock: 0.1 * clock),
    "drift that levels off": World(lambda _, clock: math.log1p(clock)),
    "noise and a jump": World(lambda generator, clock: generator.gauss(10 * (clock > 25), 1)),
    "noise, in any of 10 calls": World(normal, calls=10),
    "noise, after any of 4 confirms": World(normal, confirms=4),
    "gain of 3, normal noise": World(normal, gain=3),
    "gain of 3, skewed noise": World(skewed, gain=3),
    "gain of 3, noise and drift": World(drifting, gain=3),
    "gain of 3, drift for the worse": World(lambda g, clock: -drifting(g, clock), gain=3),
    "gain of 1, normal noise": World(normal, gain=1, least=None),
}


class Campaign:
    """Does the kernel's part: it asks the judge, and keeps the standings and the journal."""

    def __init__(self, world: World, repeats: int, candidates: int, seed: int, confirm: bool):
        self.world, self.seed, self.generator = world, seed, random.Random(seed)
        self.better, self.measurements, self.searching = self.generator.randrange(candidates), 0, 0
        self.judge = kapso.build_plugin("judge", kapso.PluginSpec("standard", {"confirm": confirm}))  # type: ignore[dict-item]
        settings = kapso.Settings(goal="Simulate", repeats=repeats, seed=seed)
        self.judge.prepare(kapso.Survey(settings=settings, files={}))
        self.memory = None
        self.journal: dict[tuple[int | None, int], kapso.EvaluationResult] = {}
        self.verdicts: dict[int | None, kapso.Verdict] = {}
        self.leader = self.baseline = self.assess(None, None)

    def measure(self, node_id: int | None) -> kapso.EvaluationResult:
        error = self.world.error(self.generator, self.measurements)
        self.measurements += 1
        return kapso.EvaluationResult(
            metrics={"score": error + self.world.gain * (node_id == self.better)}
        )

    def assess(self, node_id: int | None, leader: kapso.Standing | None) -> kapso.Standing:
        before = self.measurements
        trial = kapso.Trial(
            node_id=node_id,
            seed=self.seed,
            objective=kapso.Objective(),
            changes=(),
            files={},
            leader=leader,
            check=kapso.EvaluationResult,
            measure=lambda _: self.measure(node_id),
            compare=lambda _, other: self.measure(leader.node_id if leader and other else node_id),
            memory=self.memory,
        )
        found = self.judge.assess(trial)
        self.memory = found.memory or self.memory
        self.searching += self.measurements - before
        return kapso.Standing(
            node_id=node_id, score=found.score, samples=found.samples, merit=found.merit
        )

    def improved(self, more: bool = False) -> bool:
        def measure(side: kapso.Standing, seed: int) -> kapso.EvaluationResult:
            if (side.node_id, seed) not in self.journal:
                self.journal[side.node_id, seed] = self.measure(side.node_id)
            return self.journal[side.node_id, seed]

        if self.leader is self.baseline:
            return False
        earlier = self.verdicts.get(self.leader.node_id)
        if more or not earlier or earlier.verdict == "unconfirmed":
            final = kapso.Final(
                seed=self.seed,
                objective=kapso.Objective(),
                baseline=self.baseline,
                winner=self.leader,
                measure=measure,
                search_measurements=self.searching,
                memory=self.memory,
                earlier=earlier,
                more=more,
            )
            self.verdicts[self.leader.node_id] = self.judge.conclude(final)
        return self.verdicts[self.leader.node_id].verdict == "improved"


def play(world: World, repeats: int, candidates: int, seed: int, confirm: bool) -> tuple[bool, int]:
    """Whether a campaign says improved, of the right candidate if there is one, and its work."""
    campaign, said = Campaign(world, repeats, candidates, seed, confirm), False
    for node_id in range(candidates):
        standing = campaign.assess(node_id, campaign.leader)
        if standing.merit > campaign.leader.merit:
            campaign.leader = standing
        if (node_id + 1) * world.calls % candidates < world.calls:
            said |= campaign.improved()
    for _ in range(world.confirms):
        said |= campaign.improved(more=True)
    right = not world.gain or campaign.leader.node_id == campaign.better
    return said and right, campaign.measurements


def figures(
    world: World, repeats: int, candidates: int, campaigns: int, confirm: bool = True
) -> tuple[float, float]:
    """The share of campaigns that say improved, and their mean number of measurements."""
    played = [play(world, repeats, candidates, seed, confirm) for seed in range(campaigns)]
    return sum(said for said, _ in played) / campaigns, sum(n for _, n in played) / campaigns


def meets_target(world: World, share: float) -> bool:
    return share >= (world.least or 0) if world.gain else share <= MOST_FALSE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--campaigns", type=int, default=2000)
    parser.add_argument("--candidates", type=int, default=20)
    parser.add_argument("--repeats", type=int, nargs="+", default=[1, 3, 5])
    options = parser.parse_args()
    columns = {"Defaults" if n == 1 else f"`--repeats {n}`": (n, True) for n in options.repeats}
    columns["`--repeats 3`, `confirm: false`"] = 3, False
    print("| Truth |", *(f"{title} |" for title in columns))
    print("|---" * (1 + len(columns)) + "|")
    missed = False
    for name, world in WORLDS.items():
        cells = []
        for repeats, confirm in columns.values():
            share, work = figures(world, repeats, options.candidates, options.campaigns, confirm)
            missed |= (misses := confirm and not meets_target(world, share))
            cells.append(f"{share:.1%} ({work:.0f}){' missed' * misses} |")
        print(f"| {name} |", *cells, flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())

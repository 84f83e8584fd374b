"""How often the `standard` judge says "improved", in seeded campaigns whose truth is known.

Run: contrib/run python contrib/benchmarks/noise.py

The real judge assesses and concludes; only the measurements are drawn, in standard deviations.
The judge's constants were chosen on the seeds from 1,000,000 on; the default seeds start at 0.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs

import kapso

MOST_FALSE = 0.03
LIMIT = "cold_ms <= 105%"


class World(NamedTuple):
    """What a measurement gives: `error(generator, clock)`, plus `gain` for one candidate."""

    error: Callable[[random.Random, int], float]
    gain: float = 0.0
    calls: int = 1
    """A campaign of several calls counts as improved if any of them says so."""
    confirms: int = 0
    """So does one that says so after any of this many `kapso confirm`."""
    least: float = 0.95
    """The target where there is a gain."""
    most_work: float = math.inf
    """The target for the mean number of measurements, at the defaults."""
    limit: float = math.inf
    """The same for every single campaign."""
    candidates: int = 20
    seconds: float = 1.0
    reading: Callable[[int | None, float, float], float] = lambda node, gain, error: gain + error
    cold_ms: float = 0.0
    """If set, `LIMIT` holds: that metric is 100 with 3% noise, and this where there is the gain."""

    @property
    def should_win(self) -> bool:
        return bool(self.gain) and self.cold_ms <= 105


def quieter(node_id: int | None, gain: float, error: float) -> float:
    """The baseline reads 0.70 ± 0.08, and the candidates 0.95 to 0.97, or 0.99, each ± 0.002."""
    if node_id is None:
        return 0.7 + 0.08 * error
    return (0.99 if gain else 0.95 + node_id % 3 / 100) + 0.002 * error


def noisier(node_id: int | None, gain: float, error: float) -> float:
    return gain + error * (1 if node_id is None or node_id % 2 else 5)


def growing(_: int | None, gain: float, error: float) -> float:
    """Noise of 12%, with `gain` as a factor."""
    return 500 * (gain or 1) * math.exp(0.12 * error)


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
    "unequal noise": World(normal, reading=noisier),
    "noise of 12%": World(normal, reading=growing),
    "20-minute evaluation": World(normal, candidates=5, seconds=1200, limit=20),
    "gain of 5, 10% over a noisy limit of 5%": World(normal, gain=5, cold_ms=110),
    "gain of 3, normal noise": World(normal, gain=3),
    "gain of 3, skewed noise": World(skewed, gain=3),
    "gain of 3, noise and drift": World(drifting, gain=3),
    "gain of 3, drift for the worse": World(lambda g, clock: -drifting(g, clock), gain=3),
    "gain of 1, normal noise": World(normal, gain=1, least=0.45, most_work=130),
    "0.99 among nodes far quieter than the baseline": World(normal, gain=1, reading=quieter),
    "20 times the score, noise of 12%, 1 candidate": World(
        normal, gain=20, candidates=1, reading=growing
    ),
    "gain of 5, within a noisy limit": World(normal, gain=5, cold_ms=100),
    "gain of 5, 20-minute evaluation": World(
        normal, gain=5, candidates=5, seconds=1200, least=0.9, limit=20
    ),
}


class Campaign:
    """Does the kernel's part: it asks the judge, and keeps the standings and the journal."""

    def __init__(self, world: World, repeats: int, seed: int, confirm: bool):
        self.world, self.seed, self.generator = world, seed, random.Random(seed)
        self.better = self.generator.randrange(world.candidates)
        self.measurements = self.searching = self.run_off_at = 0
        self.judge = kapso.build_plugin("judge", kapso.PluginSpec("standard", {"confirm": confirm}))  # type: ignore[dict-item]
        limits = (LIMIT,) * bool(world.cold_ms)
        settings = kapso.Settings(goal="Simulate", repeats=repeats, seed=seed, constraint=limits)
        self.judge.prepare(kapso.Survey(settings=settings, files={}))
        self.memory = None
        self.journal: dict[tuple[int | None, int], kapso.EvaluationResult] = {}
        self.verdicts: dict[int | None, kapso.Verdict] = {}
        self.standings: dict[int | None, kapso.Standing] = {}
        self.assess(None)

    @property
    def ranked(self) -> list[kapso.Standing]:
        """The baseline among them. Of equals, the first stays ahead."""
        return sorted(self.standings.values(), key=lambda standing: -standing.merit)

    def measure(self, node_id: int | None) -> kapso.EvaluationResult:
        world, better = self.world, node_id == self.better
        error = world.error(self.generator, self.measurements)
        self.measurements += 1
        metrics = {"score": world.reading(node_id, world.gain * better, error)}
        if world.cold_ms:
            metrics["cold_ms"] = (world.cold_ms if better else 100) * self.generator.gauss(1, 0.03)
        return kapso.EvaluationResult(metrics=metrics)

    def trial(self, node_id: int | None) -> kapso.Trial:
        before, leader = self.measurements, next(iter(self.ranked), None)
        return kapso.Trial(
            node_id=node_id,
            seed=self.seed,
            objective=kapso.Objective(),
            changes=(),
            files={},
            leader=leader,
            baseline=self.standings.get(None),
            check=kapso.EvaluationResult,
            measure=lambda _: self.measure(node_id),
            compare=lambda _, other: self.measure(leader.node_id if leader and other else node_id),
            measure_baseline=lambda _: self.measure(None),
            memory=self.memory,
            seconds=lambda: (self.measurements - before) * self.world.seconds,
        )

    def assess(self, node_id: int | None) -> None:
        before, found = self.measurements, self.judge.assess(self.trial(node_id))
        self.memory = found.memory or self.memory
        self.searching += self.measurements - before
        if found.score is not None:
            self.standings[node_id] = kapso.Standing(
                node_id=node_id,
                score=found.score,
                samples=found.samples,
                merit=found.merit,
                commit=f"{self.generator.getrandbits(32):x}",
                metrics=found.metrics,
                seconds=self.world.seconds,
            )

    def final(self, winner: kapso.Standing | None, seed: int, **fields: Any) -> kapso.Final:
        def measure(side: kapso.Standing, seed: int) -> kapso.EvaluationResult:
            if (side.node_id, seed) not in self.journal:
                self.journal[side.node_id, seed] = self.measure(side.node_id)
            return self.journal[side.node_id, seed]

        return kapso.Final(
            seed=seed,
            objective=kapso.Objective(),
            baseline=self.standings[None],
            winner=winner,
            measure=measure,
            search_seconds=self.searching * self.world.seconds,
            memory=self.memory,
            **fields,
        )

    def run_off(self) -> None:
        nodes = tuple(standing for standing in self.ranked if standing.node_id is not None)
        fresh, self.run_off_at = self.searching - self.run_off_at, self.searching
        final = self.final(None, self.searching, contenders=nodes, search_measurements=fresh)
        for node_id, merit in self.judge.choose(final).items():
            self.standings[node_id] = attrs.evolve(self.standings[node_id], merit=merit)

    def improved(self, more: bool = False) -> bool:
        while (node_id := (leader := self.ranked[0]).node_id) is not None:
            earlier = self.verdicts.get(node_id)
            if earlier and earlier.verdict != "unconfirmed" and not more:
                return earlier.verdict == "improved"
            others = (v for n, v in self.verdicts.items() if n != node_id and v.interval)
            fields: dict[str, Any] = {"doubted": sum(v.verdict != "improved" for v in others)}
            fields |= {"trial": self.trial(node_id), "more": more}
            found = self.judge.conclude(self.final(leader, self.seed, earlier=earlier, **fields))
            if isinstance(found, kapso.Verdict):
                self.verdicts[node_id] = found
                return found.verdict == "improved"
            del self.standings[node_id]
        return False


def play(world: World, repeats: int, seed: int, confirm: bool) -> tuple[bool, int]:
    """Whether a campaign says improved, of the right candidate if there is one, and its work."""
    campaign, said = Campaign(world, repeats, seed, confirm), False
    for node_id in range(world.candidates):
        campaign.assess(node_id)
        if (node_id + 1) * world.calls % world.candidates < world.calls:
            campaign.run_off()
            said |= campaign.improved()
    for _ in range(world.confirms):
        said |= campaign.improved(more=True)
    right = not world.should_win or campaign.ranked[0].node_id == campaign.better
    return said and right, campaign.measurements


def figures(
    world: World, repeats: int, seeds: range, confirm: bool = True
) -> tuple[float, float, int]:
    """The share of campaigns that say improved, and their mean and most measurements."""
    said, work = zip(*(play(world, repeats, seed, confirm) for seed in seeds), strict=True)
    return sum(said) / len(seeds), sum(work) / len(seeds), max(work)


def meets_target(world: World, share: float, work: float, most: int) -> bool:
    right = share >= world.least if world.should_win else share <= MOST_FALSE
    return right and work <= world.most_work and most <= world.limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--campaigns", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, nargs="+", default=[1])
    parser.add_argument("--trusting", action="store_true", help="add `confirm: false`")
    parser.add_argument("--rows", default="", help="only those whose names have this text")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.campaigns)
    columns = {"Defaults" if n == 1 else f"`--repeats {n}`": (n, True) for n in options.repeats}
    columns |= {"`--repeats 3`, `confirm: false`": (3, False)} if options.trusting else {}
    print("| Truth |", *(f"{title} |" for title in columns))
    print("|---" * (1 + len(columns)) + "|")
    missed = False
    for name in (name for name in WORLDS if options.rows in name):
        cells = []
        for repeats, confirm in columns.values():
            share, work, most = figures(WORLDS[name], repeats, seeds, confirm)
            missed |= (misses := repeats == 1 and not meets_target(WORLDS[name], share, work, most))
            cells.append(f"{share:.1%} ({work:.0f}){' missed' * misses} |")
        print(f"| {name} |", *cells, flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())

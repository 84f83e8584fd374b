"""The seeded tasks, and the simulated agent that every method shares. Standard library only.

A program is a list of numbers between 0 and 1, and it may be broken. A task gives it a loss above
zero. The methods see only the score 1 / (1 + loss), which is positive as OpenEvolve expects.
"""

import functools
import math
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

DEMO = Path(__file__).resolve().parents[2] / "plugins/command-demo/src/kapso_command_demo/problem"
KNOB = re.compile(r"^(\w+) = (\S+) +# tune: (\S+?)\.\.(\S+)$", re.MULTILINE)

Point = tuple[float, ...]
Loss = Callable[[Point], float]


class Program(NamedTuple):
    values: tuple[float, ...]
    broken: bool = False

    @property
    def text(self) -> str:
        lines = [f"X{place} = {value}" for place, value in enumerate(self.values)]
        return "\n".join([*lines, f"BROKEN = {self.broken}"])

    @classmethod
    def parse(cls, text: str) -> "Program":
        *values, broken = (line.split(" = ")[1] for line in text.strip().splitlines())
        return cls(tuple(map(float, values)), broken == "True")


@dataclass(frozen=True)
class Problem:
    """One task under one seed."""

    key: str
    start: Program
    loss: Loss
    noise: float = 0.0
    breakage: float = 0.0

    def edit(self, parent: Program, number: int) -> Program:
        """The edit number `number` of a run. It depends on the parent and on nothing else seen.

        One edit in ten rewrites every value. The others move one to three values by a step
        between 0.01 and 0.3. An edit of a broken program is an attempt to mend it, and succeeds
        as often as any other edit does.
        """
        random = Random(f"{self.key} edit {number}")
        broken = random.random() < self.breakage
        values = list(parent.values)
        if parent.broken:
            values[0] += random.choice([-1e-4, 1e-4])  # OpenEvolve drops an unchanged program
        elif random.random() < 0.1:
            values = [random.random() for _ in values]
        else:
            step = 0.01 * 30 ** random.random()
            for place in random.sample(range(len(values)), random.randint(1, min(3, len(values)))):
                values[place] += random.gauss(0, step)
        return Program(tuple(round(abs((value + 1) % 2 - 1), 5) for value in values), broken)

    def score(self, program: Program) -> float | None:
        if program.broken:
            return None
        error = Random(f"{self.key} {program.text}").gauss(0, self.noise) if self.noise else 0
        return 1 / (1 + self.loss(program.values) * math.exp(error))

    def curve(self, programs: Sequence[Program]) -> list[float]:
        """The true loss of the program that scored best, at the start and after each edit."""
        losses, record, loss = [], 0.0, math.inf
        for program in (self.start, *programs):
            if (score := self.score(program) or 0) > record:
                record, loss = score, self.loss(program.values)
            losses.append(loss)
        return losses


def _point(random: Random, size: int) -> tuple[float, ...]:
    return tuple(round(random.uniform(0.1, 0.9), 5) for _ in range(size))


def _smooth(key: str, random: Random) -> Problem:
    """One bowl in ten dimensions, steeper in some than in others."""
    goal = _point(random, 10)

    def loss(point: Point) -> float:
        return sum((place + 1) * (point[place] - goal[place]) ** 2 for place in range(10))

    return Problem(key, Program(_point(random, 10)), loss)


def _deceptive(key: str, random: Random) -> Problem:
    """The start lies in a wide, shallow bowl. A narrower, deeper one lies on the far side."""
    goal = [random.choice([0.2, 0.8]) for _ in range(4)]
    trap = [1 - value for value in goal]

    def loss(point: Point) -> float:
        return min(0.3 + math.dist(point, trap) ** 2, 0.05 + 3 * math.dist(point, goal) ** 2)

    start = tuple(round(value + random.uniform(-0.2, 0.2), 5) for value in trap)
    return Problem(key, Program(start), loss)


def _noisy(key: str, random: Random) -> Problem:
    """A bowl in six dimensions. Each measurement of the loss is off by about 20%."""
    goal = _point(random, 6)
    start = Program(_point(random, 6))
    return Problem(key, start, lambda point: 0.1 + 4 * math.dist(point, goal) ** 2, noise=0.2)


def _many_optima(key: str, random: Random) -> Problem:
    """Rastrigin's function in five dimensions, shifted, with about 8 optima along each."""
    goal = _point(random, 5)

    def loss(point: Point) -> float:
        offsets = [8 * (value - aim) for value, aim in zip(point, goal, strict=True)]
        return sum(x * x / 10 + 1 - math.cos(2 * math.pi * x) for x in offsets)

    return Problem(key, Program(_point(random, 5)), loss)


def _often_failing(key: str, random: Random) -> Problem:
    """Rosenbrock's valley in five dimensions. Half of all edits break the program."""

    def loss(point: Point) -> float:
        x = [4 * value - 2 for value in point]
        return sum((x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 / 10 for i in range(4))

    return Problem(key, Program(_point(random, 5)), loss, breakage=0.5)


def _bin_packing(key: str, random: Random) -> Problem:
    """The demo's heuristic and packer on one seeded instance. The loss is the excess in percent."""
    source = (DEMO / "heuristic.py").read_text()
    knobs = [(name, float(a), float(b), float(c)) for name, a, b, c in KNOB.findall(source)]
    heuristic: dict[str, Any] = {}
    exec(source, heuristic)
    with mock.patch.dict(sys.modules, heuristic=SimpleNamespace(**heuristic)):
        demo = runpy.run_path(str(DEMO / "evaluate.py"))
    items = [random.randint(demo["SMALLEST"], demo["LARGEST"]) for _ in range(demo["ITEMS"])]
    floor: float = sum(items) / demo["CAPACITY"]

    @functools.cache
    def loss(point: Point) -> float:
        for (name, _, low, high), share in zip(knobs, point, strict=True):
            heuristic[name] = low + share * (high - low)
        return 100 * (float(demo["pack"](items)) - floor) / floor

    start = tuple(round((value - low) / (high - low), 5) for _, value, low, high in knobs)
    return Problem(key, Program(start), loss)


TUNING = {"smooth": _smooth, "deceptive": _deceptive, "noisy": _noisy}
HELD_OUT = {
    "many optima": _many_optima,
    "often failing": _often_failing,
    "bin packing": _bin_packing,
}


@functools.lru_cache(maxsize=1)
def problem(task: str, seed: int) -> Problem:
    key = f"{task} {seed}"
    return (TUNING | HELD_OUT)[task](key, Random(key))

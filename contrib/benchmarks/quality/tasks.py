"""Seeded tasks. A program is a row of stages, and each stage runs at most one technique."""

import functools
import math
from dataclasses import dataclass, replace
from random import Random

from quality.evaluator import START, Program, Table, assess, worth

GOAL = "Raise the throughput of the stages in program.py"


@dataclass(frozen=True)
class Kind:
    risk: float
    """The share of a technique's variants that fail."""
    gaining: float
    tying: float
    """The shares of the techniques that gain and that change nothing. The others lose."""
    median: float
    spread: float
    """The size of an effect is log-normal."""
    stages: int = 24
    choices: int = 7
    dependent: float = 0.15
    clashing: float = 0.15
    """The shares of the gaining techniques that need another, and that another spoils."""


SYSTEMS = Kind(risk=0.05, gaining=0.41, tying=0.51, median=0.035, spread=0.9)
PACKING = Kind(risk=0.44, gaining=0.62, tying=0.06, median=0.021, spread=1.1)
TRAINING = Kind(risk=0.01, gaining=0.19, tying=0.02, median=0.0004, spread=1.6)
TUNING = {"systems": SYSTEMS, "packing": PACKING, "training": TRAINING}
HELD_OUT = {
    "prerequisites": replace(SYSTEMS, dependent=0.45, choices=9),
    "conflicts": replace(PACKING, risk=0.25, clashing=0.5, stages=16, choices=10),
    "rare gains": replace(TRAINING, gaining=0.15, tying=0.2, median=0.004, stages=28),
}


@dataclass(frozen=True)
class Technique:
    """What a model knows of a technique before it is tried."""

    stage: str
    appeal: float
    """How readily it comes to mind, which says nothing of its effect."""
    promise: float
    """A noisy guess at its effect, which takes a call of its own to think of."""


@dataclass(frozen=True)
class Task:
    key: str
    stages: list[str]
    techniques: dict[str, Technique]
    table: Table
    """The truth, for the evaluator alone."""

    def score(self, program: Program) -> float | None:
        return assess(self.table, program)[0]

    @functools.cached_property
    def attainable(self) -> float:
        """The logarithmic gain at which no change of one stage helps any more."""
        chosen: dict[str, str] = {}

        def total(choice: dict[str, str]) -> float:
            used = set(choice.values())
            return sum(worth(self.table, name, used) for name in choice.values())

        gaining = [(row[0], name) for name, row in self.table.items() if row[1] > 0]
        while True:
            best = max((chosen | {stage: name} for stage, name in gaining), key=total)
            if total(best) <= total(chosen) + 1e-12:
                return total(chosen)
            chosen = best

    def share(self, score: float) -> float:
        """How much of the attainable gain a score has."""
        return math.log(max(score, START) / START) / self.attainable


def line(stage: str, choice: tuple[str, str] | None) -> str:
    name, variant = choice or ("plain", "v0")
    return f'    return run("{stage}", "{name}", "{variant}", data)'


def source(stages: list[str], program: Program) -> str:
    """Unchanged lines part the stages, so only two edits of the same stage conflict in Git."""
    functions = (
        f'def stage_{stage}(data):\n    """Step {number} of the pipeline."""\n'
        f"{line(stage, program.get(stage))}\n"
        for number, stage in enumerate(stages, 1)
    )
    return "\n\n".join(["from pipeline import run\n", *functions])


def _words(random: Random, count: int, syllables: tuple[int, int]) -> list[str]:
    words: dict[str, None] = {}
    while len(words) < count:
        length = random.randint(*syllables)
        parts = (random.choice("bdfgklmnprstvz") + random.choice("aeiou") for _ in range(length))
        words["".join(parts) + "q"] = None  # no English word ends so
    return list(words)


def unrelated_files(count: int) -> dict[str, str]:
    """Modules of about 7 kB that have nothing to do with the goal."""
    body = "".join(f"def first_{n}(rows):\n    return sorted(rows)[:{n}]\n\n\n" for n in range(140))
    return {f"library/module_{n}.py": f'"""Helpers, part {n}."""\n\n{body}' for n in range(count)}


@functools.cache
def task(name: str, seed: int) -> Task:
    kind, key = (TUNING | HELD_OUT)[name], f"{name} {seed}"
    random = Random(key)
    stages = _words(random, kind.stages, (2, 2))
    names = _words(random, kind.stages * kind.choices, (3, 6))
    homes = {name: stages[number % kind.stages] for number, name in enumerate(names)}
    effects = {}
    for each in names:
        shares = [kind.gaining, kind.tying, 1 - kind.gaining - kind.tying]
        [sign] = random.choices([1, 0, -1], shares)
        effects[each] = sign * min(kind.median * random.lognormvariate(0, kind.spread), 0.4)

    def partner(of: str, chance: float) -> str:
        others = [n for n in names if effects[n] > 0 and homes[n] != homes[of]]
        return random.choice(others) if effects[of] > 0 and random.random() < chance else ""

    table = {
        n: (homes[n], effects[n], kind.risk, partner(n, kind.dependent), partner(n, kind.clashing))
        for n in names
    }
    techniques = {
        n: Technique(homes[n], 1 / (rank + 15), effects[n] + random.gauss(0, kind.median))
        for rank, n in enumerate(random.sample(names, len(names)))
    }
    return Task(key, stages, techniques, table)

"""Which runs make up the benchmark."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from quality.model import Assumptions
from quality.runs import Case

UNRELATED_FILES = 80
_NAMES = [each.name for each in fields(Assumptions)]
SWEEP = {f"no {name}": replace(Assumptions(), **{name: 0.0}) for name in _NAMES}
SWEEP["none of them"] = Assumptions(**dict.fromkeys(_NAMES, 0.0))


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[str]
    seeds: int
    sweep_runs: int
    sweep_calls: int

    def main(self, workers: int = 1) -> list[Case]:
        return [Case(t, seed, workers=workers) for seed in range(self.seeds) for t in self.tasks]

    def sweep(self, assumptions: Assumptions) -> list[Case]:
        return [
            Case(task, seed, self.sweep_calls, assumptions=assumptions)
            for seed in range(self.sweep_runs)
            for task in self.tasks
        ][: self.sweep_runs]

    def with_unrelated_files(self) -> Case:
        return Case(self.tasks[0], 0, calls=30, unrelated_files=UNRELATED_FILES)

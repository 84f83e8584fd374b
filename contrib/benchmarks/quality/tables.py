"""Prints the benchmark's Markdown tables."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from quality import figures, plain, tasks
from quality.figures import Run
from quality.plan import SWEEP, UNRELATED_FILES, Plan
from quality.runs import Case

Method = Callable[[Case], Run]


def table(caption: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in [heads, *rows]]
    print("", caption, "", lines[0], "|---" * len(heads) + "|", *lines[1:], sep="\n", flush=True)


def cell(values: tuple[float, float, float], style: str = "z.0f", scale: float = 100) -> str:
    return "{:{s}} ({:{s}} to {:{s}})".format(*(scale * value for value in values), s=style)


def _share(case: Case, score: float) -> float:
    return tasks.task(case.task, case.seed).share(score)


def _paired(pairs: Iterable[tuple[Case, Run, Run]]) -> tuple[list[float], list[float]]:
    """Each side's shares of the attainable gain, at equal dollars."""
    both = [[_share(c, s) for s in figures.at_equal_dollars(a, b)] for c, a, b in pairs]
    return [one for one, _ in both], [other for _, other in both]


def outcome_shares(seeds: int = 20) -> None:
    rows = []
    for name in tasks.TUNING | tasks.HELD_OUT:
        runs = [plain.search(Case(name, seed), independent=False) for seed in range(seeds)]
        shares, gain = figures.outcomes(runs)
        rows.append([name, *(f"{share:.0%}" for share in shares), f"{100 * gain:.2g}%"])
    caption = f"Edits against their parent, in {seeds} plain loops of 100 calls:"
    table(caption, ["Task", "Fail", "Better", "Same", "Worse", "Median gain"], rows)


@dataclass(frozen=True)
class Comparison:
    plan: Plan
    new: Mapping[str, Method]
    released: Mapping[str, Method]
    peers: Mapping[str, Method]

    @property
    def kapsos(self) -> dict[str, Method]:
        return {**self.new, **self.released}

    @property
    def tools(self) -> dict[str, Method]:
        return {**self.kapsos, **self.peers}

    def scores(self, workers: int) -> None:
        methods, cases, rows = self.tools, self.plan.main(workers), []
        if workers == 1:
            methods["Independent tries"] = lambda case: plain.search(case, independent=True)
        for name, method in methods.items():
            runs, row = [method(case) for case in cases], [name]
            for calls in (10, 30, 100):
                shares = [_share(c, r[calls - 1].best) for c, r in zip(cases, runs, strict=True)]
                cost = statistics.fmean(figures.dollars(run[:calls]) for run in runs)
                row.append(f"{cell(figures.interval(shares))}, ${cost:.2f}")
            rows.append(row)
        caption = f"Percent of the attainable gain, and dollars, over {len(cases)} runs:"
        heads = [f"{workers} worker{'s' * (workers > 1)}", "10 calls", "30 calls", "100 calls"]
        table(caption, heads, rows)

    def costs(self) -> None:
        rows, large = [], self.plan.with_unrelated_files()
        for name, method in self.tools.items():
            runs, added = [method(case) for case in self.plan.main()], ""
            if name in self.kapsos:
                small = method(replace(large, calls=100, unrelated_files=0))[: large.calls]
                grown = sum(c.read for c in method(large)) / sum(c.read for c in small)
                added = f"{grown - 1:+,.0%}"
            calls = figures.interval([figures.calls_a_candidate(run) for run in runs])
            read = statistics.fmean(call.read for run in runs for call in run)
            rows.append([name, cell(calls, ".2f", 1), f"{read:,.0f}", added])
        heads = ["Calls a candidate", "Input tokens a call", f"With {UNRELATED_FILES} more files"]
        table("Calls over the first 30 candidates, and tokens:", ["", *heads], rows)

    def _best(self, methods: Mapping[str, Method], cases: Sequence[Case]) -> str:
        def total(name: str) -> float:
            return sum(_share(case, methods[name](case)[-1].best) for case in cases)

        return max(methods, key=total)

    def dollars_to_match(self) -> None:
        def text(share: float) -> str:
            return "never" if math.isinf(share) else f"{share:.0%}"

        heads, columns = [], []
        for task in self.plan.tasks:
            cases = [case for case in self.plan.main() if case.task == task]
            name = self._best(self.peers, cases)
            heads.append(f"{task}: {name}")
            column, goals = [], [self.peers[name](case) for case in cases]
            for method in self.kapsos.values():
                shares = [
                    figures.dollars_to_reach(method(case), goal[-1].best) / figures.dollars(goal)
                    for case, goal in zip(cases, goals, strict=True)
                ]
                column.append("{} ({} to {})".format(*map(text, figures.median_interval(shares))))
            columns.append(column)
        caption = (
            "Dollars to reach the better OpenEvolve setting's 100-call score, as a share of its "
            f"dollars. The median of {self.plan.seeds} seeds, with its interval from six on; "
            '"never" is not within 100 calls:'
        )
        table(caption, ["", *heads], zip(self.kapsos, *columns, strict=True))

    def workers(self) -> None:
        rows = []
        for name, method in self.tools.items():
            pairs = [(c, method(replace(c, workers=4)), method(c)) for c in self.plan.main()]
            overlap = statistics.fmean(call.open_calls for _, run, _ in pairs for call in run)
            rows.append([name, cell(figures.ratio(*_paired(pairs))), f"{overlap:.1f}"])
        heads = ["", "Percent of one worker's gain", "Calls open at once"]
        table("Four workers for the same dollars:", heads, rows)

    def targets(self) -> None:
        """The fewest runs that say whether the targets are met."""
        self.scores(workers=1)
        self.dollars_to_match()
        replace(self, peers={}).workers()
        for name, method in self.kapsos.items():
            runs = {n: [method(case) for case in self.plan.main(n)] for n in (1, 4)}
            calls = (figures.interval([*map(figures.calls_a_candidate, r)]) for r in runs.values())
            row = [name, *(cell(each, ".2f", 1) for each in calls)]
            table("Calls a candidate, over the first 30:", ["", "1 worker", "4 workers"], [row])

    def _lead(self, one: Method, other: Method, cases: list[Case]) -> tuple[float, float, float]:
        calls = self.plan.sweep_calls
        ours, theirs = _paired((case, one(case)[:calls], other(case)[:calls]) for case in cases)
        return figures.interval([a - b for a, b in zip(ours, theirs, strict=True)])

    def sweep(self) -> None:
        """The new Kapso against the best of each rival's settings."""
        ours, rivals = self.new, {"OpenEvolve": self.peers}
        rivals |= {"released": self.released} if self.released else {}
        pairings = [(name, rival) for rival in rivals for name in ours]
        settings = {"as assumed": self.plan.main()}
        settings |= {label: self.plan.sweep(each) for label, each in SWEEP.items()}
        results = {
            label: [
                min(self._lead(ours[name], other, cases) for other in rivals[rival].values())
                for name, rival in pairings
            ]
            for label, cases in settings.items()
        }
        rows = [
            [label, *(cell(each, "+z.0f") + " **behind**" * (each[2] < 0) for each in row)]
            for label, row in results.items()
        ]
        worst = [
            min(zip(column, results, strict=True))[1]
            for column in zip(*results.values(), strict=True)
        ]
        caption = (
            "Lead over the rival's better setting, in points of the attainable gain, at equal "
            f"dollars within {self.plan.sweep_calls} calls. The first row has "
            f"{len(self.plan.main())} runs, and each other {len(settings['none of them'])}:"
        )
        heads = [f"{name} against {rival}" for name, rival in pairings]
        table(caption, ["Assumptions", *heads], [*rows, ["The worst case", *worst]])

"""What `kapso apply --trim` removes, keeps and spends, on diffs whose truth is known.

Run: contrib/run python contrib/benchmarks/trimming.py

The real search runs on drawn measurements, and then the real command on one real campaign.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import kapso
from kapso.judging import Comparison, Pairing
from kapso_command_apply.gauges import Merits, Trimmer
from kapso_command_apply.search import Some, union

HUNKS, BASELINE, GAIN = 40, 1000.0, 100.0
EXACT_VERDICT = 4
"""The evaluations that the judge adds to an exact score. Under noise it takes 8 to 64."""


class World(NamedTuple):
    worths: tuple[float, ...] = (40, 30, 20, 10)
    """Of the hunks that matter, in percent of the gain."""
    noise: float = 0.0
    """One measurement's standard deviation, in the same unit."""
    drift: float = 0.0
    """What each measurement adds to all later ones."""
    beside: int = 0
    """Useless statements inside each hunk that matters."""
    pairs: int = 0
    """Pairs of useless hunks that fail the checks if only one of them goes."""
    workers: int = 1


WORLDS = {
    "exact, 4 of 40 matter": World(),
    "exact, 4 workers": World(workers=4),
    "exact, 2 useless statements in each of the 4": World(beside=2),
    "exact, 3 useless pairs that need each other": World(pairs=3),
    "exact, 20 of 40 matter": World((5,) * 20),
    "noise 2% of the gain": World(noise=2),
    "noise 5%": World(noise=5),
    "noise 5%, drifting": World(noise=5, drift=0.1),
    "noise 10%": World(noise=10),
    "noise 25%": World(noise=25),
    "noise 5%, 20 hunks worth 1.5% each": World((40, 30, *(1.5,) * 20), noise=5),
}


class Judged:
    """Has the real judge compare what `measure` draws."""

    judge = kapso.build_plugin("judge", kapso.PluginSpec("standard"))

    def measure(self, kept: Some, seed: int, again: bool) -> Merits | None:
        raise NotImplementedError

    def compare(self, old: Some, new: Some, purpose: str, merit: int, **fields: Any) -> Comparison:
        def measure(is_new: bool, seed: int) -> kapso.EvaluationResult:
            if merits := self.measure(new if is_new else old, seed, not is_new):
                return kapso.EvaluationResult(metrics={"score": merits[merit]})
            return kapso.EvaluationResult(error="It fails.")

        fields |= {"measure": measure, "purpose": f"{purpose} {sorted(old)} {sorted(new)}"}
        found: Comparison = self.judge.compare(Pairing(objective=kapso.Objective(), **fields))
        return found


class Diff(Judged):
    """A meter that draws its measurements, and like a journal pays for none twice."""

    def __init__(self, world: World, seed: int) -> None:
        self.world, self.random = world, random.Random(seed)
        order = self.random.sample(range(HUNKS), HUNKS)
        self.hunks, self.worths = list[Some](), dict[int, float]()
        for number in range(HUNKS):
            matters, first = order.index(number) < len(world.worths), len(union(self.hunks))
            own = range(first, first + 1 + world.beside * matters)
            self.hunks.append(frozenset(own))
            if matters:
                self.worths[self.random.choice(own)] = world.worths[order.index(number)]
        self.links = [
            self.hunks[order[-1 - n]] | self.hunks[order[-1 - n - world.pairs]]
            for n in range(world.pairs)
        ]
        self.lines = {part: self.random.randint(1, 8) for part in sorted(union(self.hunks))}
        self.measured: dict[tuple[Some, int, bool], Merits | None] = {}

    def gain(self, kept: Some) -> float:
        return sum(worth for part, worth in self.worths.items() if part in kept)

    def admit(self, kept: Some) -> Merits | None:
        return self.measure(kept, -1, False)

    def measure(self, kept: Some, seed: int, again: bool) -> Merits | None:
        if (key := (kept, seed, again)) not in self.measured:
            error = self.random.gauss(self.world.drift * len(self.measured), self.world.noise)
            broken = any(link & kept and link - kept for link in self.links)
            self.measured[key] = None if broken else (BASELINE + self.gain(kept) + error,)
        return self.measured[key]


def simulate(world: World, seed: int) -> tuple[float, float, int]:
    """The share of the useless lines removed and of the gain kept, and the evaluations."""
    diff = Diff(world, seed)
    trimmer = Trimmer(diff, diff.hunks, diff.links, world.workers)
    found = trimmer.noisy(BASELINE + GAIN, GAIN) if world.noise else trimmer.exact()
    kept = union(change for change, _ in found.changes)
    useless = {part: lines for part, lines in diff.lines.items() if part not in diff.worths}
    removed = sum(lines for part, lines in useless.items() if part not in kept)
    evaluations = len(diff.measured) + (0 if world.noise else EXACT_VERDICT)
    return removed / sum(useless.values()), diff.gain(kept) / GAIN, evaluations


def run_for_real(folder: Path) -> tuple[float, float, int]:
    """The same figures from the command, on a file in which an agent changed 40 lines."""
    useful = dict(zip(random.Random(0).sample(range(HUNKS), 4), (40, 30, 20, 10), strict=True))
    repo, tally = folder / "repo", folder / "tally"

    def code(edited: bool) -> str:
        added = (f"{useful.get(n, '0 * 1') if edited else 0}" for n in range(HUNKS))
        return "total = 0\n" + "".join(f"\ntotal += {a}\nstep = {n}\n" for n, a in enumerate(added))

    def run(*command: str | Path) -> str:
        return subprocess.run(command, cwd=repo, check=True, capture_output=True, text=True).stdout

    repo.mkdir()
    (repo / "model.py").write_text(code(False))
    (folder / "edited.py").write_text(code(True))
    (repo / "score.py").write_text(
        f"import model\nopen({str(tally)!r}, 'a').write('.')\nprint('score:', model.total)\n"
    )
    run("git", "init", "-q")
    run("git", "add", ".")
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "commit", "-m", "a")
    kapso.evolve(
        "Raise the total",
        initial_repo=str(repo),
        output_path=folder / "campaign",
        max_iterations=1,
        agent_command="cp " + json.dumps(str(folder / "edited.py")) + " model.py",
        eval_command="python score.py",
        writable=[str(folder)],
    )
    tally.write_text("")
    command = [sys.executable, "-m", "kapso", "apply", "../campaign", "--trim", "--json"]
    facts = json.loads(run(*command))
    left = run("git", "show", f"{facts['commit']}:model.py").count("0 * 1")
    return 1 - left / (HUNKS - len(useful)), facts["score"] / GAIN, len(tally.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="seeded diffs for each row")
    runs = parser.parse_args().runs
    rows = {name: [simulate(world, n) for n in range(runs)] for name, world in WORLDS.items()}
    with tempfile.TemporaryDirectory() as folder:
        rows["exact, 4 of 40, one real campaign"] = [run_for_real(Path(folder))]
    print(
        "| Diff | Useless lines removed | Gain kept (least) | Evaluations (most) |"
        "\n|---|---|---|---|"
    )
    for name, results in rows.items():
        removed, gain, evaluations = zip(*results, strict=True)
        print(
            f"| {name} | {statistics.mean(removed):.1%} "
            f"| {statistics.mean(gain):.1%} ({min(gain):.0%}) "
            f"| {statistics.mean(evaluations):.0f} ({max(evaluations)}) |"
        )


if __name__ == "__main__":
    main()

"""Measures a `pool` of `tune` and a scripted editor whose ideas pay only once tuned.

    contrib/run python contrib/benchmarks/tuned_ideas.py [--seeds 10] [--lucky]

Each idea adds a marked constant with a value that loses. Half of the ideas gain near their best
value, and the others never do. With --lucky, a quarter of the guesses are near enough as they are.
The editor marks its constants whether or not it is asked to.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import CACHE
from quality import installs
from quality.figures import interval

UNTUNED = "81a097f"
"""The last revision whose pool left near misses alone."""

EVALUATION = """\
import random
values, score = {}, 0.9
exec(open("model.py").read(), values)
for name in sorted(name for name in values if name.startswith("IDEA_")):
    draw = random.Random(name)
    worth, best = draw.choice([0.01, -0.002]), draw.uniform(0.5, 3.5)
    score += worth - 0.02 * min(abs(values[name] - best), 1.5)
print(f"score: {score:.5f}")
"""
EDITOR = """\
import os, random, sys
name = f"IDEA_{sys.argv[1]}_{os.environ['KAPSO_NODE_ID']}"
(draw := random.Random(name)).choice([0, 1])
best, guesses = draw.uniform(0.5, 3.5), random.Random(f"{name} guess")
while abs((guess := guesses.uniform(0, 4)) - best) < float(sys.argv[2]):
    pass
open("model.py", "a").write(f"{name} = {guess:.3f}  # tune: 0..4\\n")
open(os.environ["KAPSO_RESULT"], "w").write('{"cost": 1}')
"""


def run(
    program: Path, seed: int, limit: list[str], least_error: float
) -> tuple[float, float, float]:
    """The gain in points of a hundred, the editor's calls of $1 each, and the iterations."""
    python = f"{sys.executable} -I -S"
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "source")).mkdir()
        (source / "model.py").write_text("IDEA_FIRST = 2.0  # tune: 0..4\n")
        (source / "evaluate.py").write_text(EVALUATION)
        (script := Path(name, "edit.py")).write_text(EDITOR)
        editor = {
            "type": "command",
            "params": {"command": f"{python} {script} {seed} {least_error}"},
        }
        settings = {
            "goal": "Raise the score",
            "eval": f"{python} evaluate.py",
            "editable": ["model.py"],
            "coding_agent": {"type": "pool", "params": {"agents": ["tune", editor]}},
        }
        (source / "kapso.yaml").write_text(json.dumps(settings))
        options = ["-o", f"{name}/campaign", *limit, "--seed", str(seed), "--json"]
        done = subprocess.run([program, "evolve", *options], cwd=source, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    status = json.loads(done.stdout)
    gain = 100 * max(0, status["best_score"] - status["baseline_score"])
    return gain, status["cumulative_cost"], status["completed_iterations"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--iterations", type=int, default=40)
    parser.add_argument("--dollars", type=int, default=6, help="0 leaves that limit out")
    parser.add_argument("--lucky", action="store_true", help="a guess may be good as it is")
    parser.add_argument("--released", default=UNTUNED, help="a program or a revision")
    parser.add_argument("--cache", type=Path, default=CACHE)
    options = parser.parse_args()
    released = installs.kapso(options.cache.absolute(), options.released).program
    limits = {
        f"{options.iterations} iterations": ["-i", str(options.iterations)],
        f"${options.dollars}": ["-i", "200", "--cost-budget", str(options.dollars)],
    }
    if not options.dollars:
        del limits["$0"]
    print("| Limit | Pool | Gain, in points | The editor's calls | Iterations |")
    print("|---|---|---|---|---|")
    for label, limit in limits.items():
        rows = {}
        for name, program in {"Kapso": installs.OWN_KAPSO, "Released": released}.items():
            results = [
                run(program, seed, limit, 0 if options.lucky else 0.6)
                for seed in range(options.seeds)
            ]
            rows[name], calls, iterations = zip(*results, strict=True)
            gain = "{:.2f} ({:.2f} to {:.2f})".format(*interval(rows[name]))
            counts = f"{statistics.fmean(calls):.1f} | {statistics.fmean(iterations):.0f}"
            print(f"| {label} | {name} | {gain} | {counts} |", flush=True)
        leads = [ours - theirs for ours, theirs in zip(*rows.values(), strict=True)]
        lead = "{:+.2f} ({:+.2f} to {:+.2f})".format(*interval(leads))
        print(f"| {label} | Kapso's lead | {lead} | | |", flush=True)


if __name__ == "__main__":
    main()

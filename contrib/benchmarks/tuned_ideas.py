"""Measures a `pool` of `tune` and a scripted editor whose ideas mostly pay only once tuned.

    contrib/run python contrib/benchmarks/tuned_ideas.py [--seeds 10] [--iterations 40]

Each idea adds a marked constant with a guessed value. Half of the ideas gain near their best
value, and the others never do. The editor marks its constants whether or not it is asked to.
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
guess = random.Random(f"{name} guess").uniform(0, 4)
open("model.py", "a").write(f"{name} = {guess:.3f}  # tune: 0..4\\n")
open(os.environ["KAPSO_RESULT"], "w").write('{"cost": 1}')
"""


def run(program: Path, seed: int, iterations: int) -> tuple[float, float]:
    """The gain in points of a hundred, and the editor's calls."""
    python = f"{sys.executable} -I -S"
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "source")).mkdir()
        (source / "model.py").write_text("IDEA_FIRST = 2.0  # tune: 0..4\n")
        (source / "evaluate.py").write_text(EVALUATION)
        (script := Path(name, "edit.py")).write_text(EDITOR)
        editor = {"type": "command", "params": {"command": f"{python} {script} {seed}"}}
        settings = {
            "goal": "Raise the score",
            "eval": f"{python} evaluate.py",
            "editable": ["model.py"],
            "coding_agent": {"type": "pool", "params": {"agents": ["tune", editor]}},
        }
        (source / "kapso.yaml").write_text(json.dumps(settings))
        options = ["-o", f"{name}/campaign", "-i", str(iterations), "--seed", str(seed), "--json"]
        done = subprocess.run([program, "evolve", *options], cwd=source, capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    status = json.loads(done.stdout)
    return 100 * max(0, status["best_score"] - status["baseline_score"]), status["cumulative_cost"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--iterations", type=int, default=40)
    parser.add_argument("--released", default=UNTUNED, help="a program or a revision")
    parser.add_argument("--cache", type=Path, default=CACHE)
    options = parser.parse_args()
    released = installs.kapso(options.cache.absolute(), options.released).program
    print("| Pool | Gain, in points | The editor's calls |\n|---|---|---|")
    for name, program in {"Kapso": installs.OWN_KAPSO, "Released": released}.items():
        results = [run(program, seed, options.iterations) for seed in range(options.seeds)]
        gain = "{:.2f} ({:.2f} to {:.2f})".format(*interval([gain for gain, _ in results]))
        calls = statistics.fmean(calls for _, calls in results)
        print(f"| {name} | {gain} | {calls:.1f} |", flush=True)


if __name__ == "__main__":
    main()

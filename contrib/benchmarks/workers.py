"""How much of the time parallel workers are busy.

    contrib/run python contrib/benchmarks/workers.py [--workers 8] [--seconds 2] [--candidates 160]

Only the agent's sleep counts as busy. Checkouts, commits, evaluations, checkpoints and starting
the agent's process all count against Kapso.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kapso

KAPSO = Path(sys.executable).with_name("kapso")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=2, help="that the agent takes")
    parser.add_argument("--candidates", type=int, default=160)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        Path(root, "source").mkdir()
        Path(root, "source/value.txt").write_text("-1\n")
        command = [str(KAPSO), "evolve", "-g", "Raise the value", "-o", "campaign"]
        command += ["--initial-repo", "source", "--editable", "value.txt"]
        command += ["--agent-command", f"sleep {options.seconds}; echo $KAPSO_NODE_ID > value.txt"]
        command += ["--eval", "read value < value.txt; echo $value"]
        command += ["--workers", str(options.workers), "-i", str(options.candidates)]
        command += ["--strategy", "generic"]  # so that each candidate takes an agent call
        began = time.monotonic()
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        whole = time.monotonic() - began
        if done.returncode:
            sys.exit(done.stderr[-4000:])
        view = kapso.CampaignView(Path(root, "campaign"))
        if [node.score for node in view.nodes] != list(range(options.candidates)):
            sys.exit("Not every candidate got its score.")
        steps = [step for node in view.nodes for step in view.steps(node.node_id)]
    span = max(s.started_at + s.seconds for s in steps) - min(s.started_at for s in steps)
    ideal = options.candidates * options.seconds / options.workers
    print(f"{options.candidates} candidates, {options.workers} workers, {options.seconds:g} s each")
    print("\n| Over | Seconds | Busy |\n|---|---|---|")
    for name, seconds in [("The first step to the last", span), ("The whole command", whole)]:
        print(f"| {name} | {seconds:.2f} | {ideal / seconds:.1%} |")


if __name__ == "__main__":
    main()

"""Kills campaigns with SIGKILL at random moments, resumes them, and counts the damage.

    contrib/run python contrib/benchmarks/soak.py [--kills 500] [--workers 1 8]

Each number of workers gets all the kills, over as many campaigns as that takes. The agent and the
evaluator keep a ledger of their own. The agent is charged as it starts and reports its cost as it
ends, and it leaves a child behind for Kapso to end. The exit status is 1 if anything was damaged.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

import kapso

KAPSO = Path(sys.executable).with_name("kapso")
PRICE = 0.25
CANDIDATES_PER_WORKER = 8
AGENT = f"""
echo "$KAPSO_NODE_ID $KAPSO_ROLE" >> "$SOAK_LEDGER"
sleep 600 &
sleep 0.0$((KAPSO_SEED % 10))
read value < value.txt
[ $KAPSO_ROLE = implement ] && echo $((value + KAPSO_SEED % 7 * 2 - 5)) > value.txt
echo "$KAPSO_ROLE of $value"
echo '{{"cost": {PRICE}}}' > "$KAPSO_RESULT"
"""
# A commit is measured several times, each with another seed. The journal gets the ledger's line.
EVALUATOR = """
echo "seed $KAPSO_SEED of node $KAPSO_NODE_ID measure" | tee -a "$SOAK_LEDGER" >&2
sleep 0.02
cat value.txt
"""
DAMAGE = (
    "candidates lost",
    "wrong nodes",
    "journalled steps repeated",
    "failed resumes",
    "processes left",
    "worktrees left",
    "dollars neither recorded nor shown as unknown",
    "dollars recorded and never spent",
)


class Campaign:
    """One campaign in `root`, with its own ledger and temporary folder."""

    def __init__(self, root: Path, workers: int) -> None:
        self.root, self.folder, self.ledger = root, root / "campaign", root / "ledger"
        self.size = CANDIDATES_PER_WORKER * workers
        for name in ("source", "tmp"):
            (root / name).mkdir(parents=True)
        (root / "source/value.txt").write_text("0\n")
        os.utime(root / "source/value.txt", (0, 0))  # so that equal campaigns have equal commits
        self.ledger.touch()
        agent = {"command": AGENT, "roles": ["ideate", "review"]}
        settings = {
            "goal": "Raise the value",
            "initial_repo": "source",
            "output": "campaign",
            "workers": workers,
            "coding_agent": {"type": "command", "params": agent},
            "evaluator": {"type": "command", "params": {"command": EVALUATOR}},
            "editable": ["value.txt"],
        }
        (root / "kapso.yaml").write_text(json.dumps(settings))

    @property
    def saved(self) -> bool:
        return (self.folder / ".kapso/run_state.json").exists()

    def nodes(self) -> set[tuple[Any, ...]]:
        nodes = kapso.CampaignView(self.folder).nodes if self.saved else ()
        return {(n.node_id, n.parent_node_id, n.commit, n.score) for n in nodes}

    def run(self, kill_after: float | None = None) -> int:
        """Go on toward the campaign's size, and return the exit status."""
        command = ["resume", "campaign"] if self.saved else ["evolve"]
        return self.call([*command, "-i", str(self.size - len(self.nodes()))], kill_after)

    def call(self, command: list[str], kill_after: float | None = None) -> int:
        """Run one `kapso` command, and return its exit status."""
        env = os.environ | {"SOAK_LEDGER": str(self.ledger), "KAPSO_WRITABLE": str(self.ledger)}
        env |= dict.fromkeys(("TMPDIR", "XDG_STATE_HOME"), str(self.root / "tmp"))
        with (self.root / "output").open("w") as log:
            driver = subprocess.Popen(
                [str(KAPSO), *command], cwd=self.root, env=env, stdout=log, stderr=log
            )
        with contextlib.suppress(subprocess.TimeoutExpired):
            driver.wait(kill_after)
        driver.kill()
        if driver.wait() > 0:
            print((self.root / "output").read_text()[-4000:], file=sys.stderr)
        return driver.returncode

    def calls(self) -> list[str]:
        return self.ledger.read_text().splitlines()

    def finished(self) -> set[str]:
        """The steps that the journals hold as finished, named as in the ledger."""
        names = set()
        for path in self.folder.glob(".kapso/steps/*.jsonl"):
            for record in map(json.loads, path.read_bytes().split(b"\n")[:-1]):
                if record.get("event") == "finished":
                    names.add(f"{path.stem} {record['key'].partition('.')[0]}")
                    names.update(record["result"].get("output", "").splitlines())
        return names

    def survivors(self) -> int:
        """End, and count, the campaign's processes that are still there after ten seconds."""
        deadline = time.monotonic() + 10
        while left := [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SOAK_LEDGER") == str(self.ledger)
        ]:
            if time.monotonic() > deadline:
                for process in left:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                break
            time.sleep(0.02)
        return len(left)

    def misrecorded(self) -> int:
        """The nodes whose branch does not hold the code that earns their score."""

        def value(branch: str) -> float:
            command = ["git", "-C", str(self.folder), "show", f"{branch}:value.txt"]
            return float(subprocess.check_output(command))

        nodes = kapso.CampaignView(self.folder).nodes
        return sum(n.score is not None and value(n.branch_name) != n.score for n in nodes)


def batter(campaign: Campaign, kills: int, window: float, dice: random.Random) -> Counter[str]:
    """Take a campaign to its end through at most `kills` kills."""
    tally, seen = Counter[str](), set[tuple[Any, ...]]()
    while True:
        finished, before = campaign.finished(), len(campaign.calls())
        status = campaign.run(dice.uniform(0, window) if tally["kills"] < kills else None)
        # Half of the resumes come at once, while the dead run's processes are still ending.
        if status >= 0 or dice.random() < 0.5:
            tally["processes left"] += campaign.survivors()
        tally["journalled steps repeated"] += sum(c in finished for c in campaign.calls()[before:])
        seen |= campaign.nodes()
        if status >= 0:
            break
        tally["kills"] += 1
    tally["campaigns"], tally["failed resumes"] = 1, int(status > 0)
    if status:
        return tally
    nodes, report = campaign.nodes(), kapso.CampaignView(campaign.folder).status()
    paid = [call for call in campaign.calls() if not call.endswith("measure")]
    gap = PRICE * len(paid) - report["cumulative_cost"]
    checkouts = [*campaign.root.glob("tmp/**/*.git"), *campaign.root.glob("tmp/**/value.txt")]
    figures = {
        "candidates": len(nodes),
        "candidates lost": len(seen - nodes) + campaign.size - len(nodes),
        "wrong nodes": campaign.misrecorded() + sum(score is None for *_, score in nodes),
        "worktrees left": len(checkouts),
        "agent calls": len(paid),
        "agent calls repeated": len(paid) - len(set(paid)),
        "calls shown as of unknown cost": report["unpriced_calls"],
        "dollars spent": PRICE * len(paid),
        "dollars unrecorded": max(0, gap),
        "dollars neither recorded nor shown as unknown": max(
            0, gap - PRICE * report["unpriced_calls"]
        ),
        "dollars recorded and never spent": max(0, -gap),
    }
    tally.update(figures)
    return tally


def soak(root: Path, workers: int, kills: int, seed: int) -> dict[str, float]:
    unbroken, began = Campaign(root / "unbroken", workers), time.monotonic()
    if unbroken.run():
        sys.exit("The unbroken campaign failed.")
    whole = time.monotonic() - began
    unbroken.run()
    start_up = time.monotonic() - began - whole
    # Kills fall anywhere from the first import to a third of the way through a campaign.
    window, dice = start_up + max(whole - start_up, start_up) / 3, random.Random(seed)
    total = Counter[str]()
    while total["kills"] < kills and not total["failed resumes"]:
        campaign = Campaign(root / str(total["campaigns"]), workers)
        total.update(batter(campaign, kills - total["kills"], window, dice))
        if workers == 1:  # the only case in which the order, and so the lineage, is fixed
            total["wrong nodes"] += len(campaign.nodes() - unbroken.nodes())
        print(f"{workers} workers: {total['kills']} of {kills} kills", file=sys.stderr)
    return {
        **{name: total[name] for name in ("kills", "campaigns", "candidates", *DAMAGE)},
        "agent calls": total["agent calls"],
        "agent calls repeated per kill": total["agent calls repeated"] / max(1, total["kills"]),
        "calls shown as of unknown cost": total["calls shown as of unknown cost"],
        "dollars spent": total["dollars spent"],
        "dollars unrecorded": total["dollars unrecorded"],
        "seconds": round(time.monotonic() - began),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=500, help="for each number of workers")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--seed", type=int, default=0, help="for the moments of the kills")
    options = parser.parse_args()
    columns = []
    for workers in options.workers:
        with tempfile.TemporaryDirectory() as root:
            columns.append(soak(Path(root), workers, options.kills, options.seed))
    print("| Workers |", " | ".join(map(str, options.workers)), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in columns[0]:
        values = " | ".join(f"{round(column[name], 2):g}" for column in columns)
        print(f"| {name.capitalize()} | {values} |")
    sys.exit(any(column[name] for column in columns for name in DAMAGE))


if __name__ == "__main__":
    main()

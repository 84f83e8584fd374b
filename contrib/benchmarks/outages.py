"""Runs a campaign while provider and evaluator go down at random, kills it, and counts the waste.

    contrib/run python contrib/benchmarks/outages.py [--candidates 200] [--provider KIND...]

Every edit is sound and differs from all others, so a node without a score is an outage's doing.
Once the candidates are made, the campaign goes on in the same way until its budget ends it. Agent
and evaluator keep a ledger of their own, and are charged as they start unless they are down. The
exit status is 1 if anything was wasted.
"""

import argparse
import contextlib
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from soak import PRICE, Campaign

import kapso

EVALUATION_PRICE = 0.05
MARK = "$((271828 * 3))"
"""In all that an outage prints. The shell works it out, since a prompt may quote the command."""
KINDS = {
    "status": f"echo {MARK} >&2; exit 75",
    "retry": f"""echo {MARK} >&2; echo '{{"retry": 1}}' > "$KAPSO_RESULT"; exit 0""",
    "connection": f'echo "[Errno 111] Connection refused {MARK}" >&2; exit 1',
    "mute": f"echo {MARK} >&2; exit 1",
}
UP_SECONDS, DOWN_SECONDS, KILL_SECONDS = (1.0, 6.0), (0.1, 2.5), (3.0, 10.0)
MOST_STOPS = 50
WASTE = (
    "candidates missing or extra",
    "iterations used by a provider's outage",
    "iterations used by an evaluator's outage",
    "paid edits unscored",
    "repairs paid for",
    "prompts with an outage's text",
    "wrong scores",
    "stops that needed a resume",
    "processes left",
    "dollars recorded beyond the budget and one step per worker",
    "dollars neither recorded nor shown as unknown",
)


def unless_down(service: str) -> str:
    """Shell code that fails in the way that the service's file names, if it names one."""
    cases = " ".join(f"{kind}) {code};;" for kind, code in KINDS.items())
    # Kapso would stop at a change of a file whose path the command spells out.
    return f"""service={service}; read kind < "$SOAK_LEDGER.$service"
[ $kind = up ] || echo "$KAPSO_NODE_ID {service}-$kind" >> "$SOAK_LEDGER"
case $kind in {cases} esac
"""


AGENT = f"""grep -qw {MARK} && echo "$KAPSO_NODE_ID told" >> "$SOAK_LEDGER"
{unless_down("provider")}
echo "$KAPSO_NODE_ID $KAPSO_ROLE" >> "$SOAK_LEDGER"
sleep 0.2
read value < value.txt
echo $((value + KAPSO_SEED % 7 * 2 - 9)) > value.txt
echo $KAPSO_NODE_ID > node.txt
echo '{{"cost": {PRICE}}}' > "$KAPSO_RESULT"
"""
EVALUATOR = f"""{unless_down("evaluator")}
echo "$KAPSO_NODE_ID measure" >> "$SOAK_LEDGER"
sleep 0.05
read value < value.txt
echo '{{"score": '$value', "cost": {EVALUATION_PRICE}}}' > "$KAPSO_RESULT"
"""


class Service:
    """The provider or the evaluator. A file beside the ledger says how it is."""

    def __init__(self, campaign: Campaign, name: str, kinds: Sequence[str], seed: int) -> None:
        self._file, self._kinds = campaign.ledger.with_suffix(f".{name}"), kinds
        self._dice, self.outages = random.Random(f"{name} {seed}"), 0
        self._set("up")

    def _set(self, kind: str) -> None:
        (draft := self._file.with_name(f"{self._file.name}.new")).write_text(f"{kind}\n")
        draft.replace(self._file)

    def _alternate(self, over: threading.Event) -> None:
        while self._kinds and not over.wait(self._dice.uniform(*UP_SECONDS)):
            self._set(self._dice.choice(self._kinds))
            self.outages += 1
            over.wait(self._dice.uniform(*DOWN_SECONDS))
            self._set("up")

    @contextlib.contextmanager
    def unreliable(self) -> Iterator[None]:
        over = threading.Event()
        (thread := threading.Thread(target=self._alternate, args=[over])).start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def finish(campaign: Campaign, iterations: int, dice: random.Random, tally: Counter[str]) -> None:
    """Ask for candidates once, and from then on type only `resume --remaining`."""
    nodes, command = len(campaign.nodes()), ["resume", "campaign", "-i", str(iterations)]
    # A call that is killed as it starts has not yet stored what it owes.
    while status := campaign.call(command, dice.uniform(*KILL_SECONDS)):
        if status == kapso.RunCheckpointCompletedError.exit_status:
            break
        tally["kills" if status < 0 else "stops that needed a resume"] += 1
        if status > 1 or tally["stops that needed a resume"] > MOST_STOPS:
            sys.exit("The campaign cannot go on.")
        if len(campaign.nodes()) > nodes:
            command = ["resume", "campaign", "--remaining"]
    tally["processes left"] += campaign.survivors()


def audit(campaign: Campaign, budget: float, workers: int) -> dict[str, float]:
    """Hold the campaign's record against the ledger."""
    view = kapso.CampaignView(campaign.folder)
    report, entries = view.status(), [line.split(" ") for line in campaign.calls()]
    count = Counter(what for _, what in entries)
    edited = {int(node) for node, what in entries if what == "implement"}
    unscored = {node.node_id for node in view.nodes if node.score is None}
    answered = {
        node_id
        for node_id in edited
        for step in view.steps(node_id)
        if (step.step, step.status) == ("implement", "finished") and step.cost
    }
    scored = {node.node_id for node in view.nodes} - unscored
    spent = PRICE * (count["implement"] + count["repair"]) + EVALUATION_PRICE * count["measure"]
    recorded = report["cumulative_cost"]
    return {
        "calls that met an outage": sum(n for what, n in count.items() if "-" in what),
        "candidates at the end of the budget": len(view.nodes),
        "iterations used by a provider's outage": len(unscored - answered),
        "iterations used by an evaluator's outage": len(unscored & answered),
        "paid edits unscored": len(answered - scored),
        "repairs paid for": count["repair"],
        "prompts with an outage's text": count["told"],
        "wrong scores": campaign.misrecorded(),
        "budget in dollars": budget,
        "dollars recorded": recorded,
        "dollars in the ledger": spent,
        "calls shown as of unknown cost": report["unpriced_calls"],
        "dollars recorded beyond the budget and one step per worker": max(
            0, round(recorded - budget - workers * PRICE, 6)
        ),
        "dollars neither recorded nor shown as unknown": max(
            0, round(spent - recorded - PRICE * report["unpriced_calls"], 6)
        ),
    }


def soak(root: Path, options: argparse.Namespace) -> dict[str, float]:
    size, workers, began = options.candidates, options.workers, time.monotonic()
    budget = round((1.2 * size + 3 * workers) * (PRICE + EVALUATION_PRICE), 2)
    campaign = Campaign(root, workers)
    settings = {"goal": "Raise the value", "initial_repo": "source", "output": "campaign"}
    paced = {"workers": workers, "cost_budget": budget, "editable": ["*.txt"]}
    agent = {"type": "command", "params": {"command": AGENT, "roles": ["repair"]}}
    commands = {"coding_agent": agent, "eval": EVALUATOR}
    (root / "kapso.yaml").write_text(json.dumps(settings | paced | commands))
    provider = Service(campaign, "provider", options.provider, options.seed)
    evaluator = Service(campaign, "evaluator", options.evaluator, options.seed)
    if campaign.call(["evolve", "-i", "0"]):
        sys.exit("The baseline failed.")
    dice, tally = random.Random(options.seed), Counter[str](kills=0)
    with provider.unreliable(), evaluator.unreliable():
        finish(campaign, size, dice, tally)
        made = len(campaign.nodes())
        finish(campaign, 100 * size, dice, tally)
    return {
        "candidates": made,
        "candidates missing or extra": abs(made - size),
        "outages of the provider": provider.outages,
        "outages of the evaluator": evaluator.outages,
        **{name: tally[name] for name in ("kills", "stops that needed a resume", "processes left")},
        **audit(campaign, budget, workers),
        "seconds": round(time.monotonic() - began),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--workers", type=int, default=4)
    # An agent that fails without a word cannot be told from one that failed at its task.
    for name, kinds in (("--provider", [*KINDS][:-1]), ("--evaluator", [*KINDS])):
        parser.add_argument(
            name, nargs="*", choices=KINDS, default=kinds, help="the ways in which it fails"
        )
    parser.add_argument("--seed", type=int, default=0, help="for the outages and the kills")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the campaign")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        figures = soak((options.keep or Path(root)).absolute(), options)
    print("| Measure | Figure |\n|---|---|")
    for name, value in figures.items():
        print(f"| {name.capitalize()} | {round(value, 2):g} |")
    sys.exit(any(figures[name] for name in WASTE))


if __name__ == "__main__":
    main()

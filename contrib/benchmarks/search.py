"""Compares Kapso's strategies with OpenEvolve on seeded tasks, under one simulated agent."""

import argparse
import hashlib
import json
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from peers import CACHE, Peer
from search_tasks import DEMO, HELD_OUT, TUNING, Problem, Program, problem

import kapso

HERE = Path(__file__).resolve().parent
EVALUATIONS = 200
OURS = {
    "tree": "tree",
    "generic": "generic",
    "islands": "islands",
    "independent": {"type": "generic", "params": {"parent_policy": "baseline"}},
}
PEERS = {"OpenEvolve": "default", "OpenEvolve, greedy": "greedy"}
CROSS_CHECKED = ("smooth", "often failing")

Curves = list[list[float]]
Results = dict[str, dict[str, Curves]]


def search(spec: object, task: Problem) -> list[float]:
    """Drive a strategy as the kernel does, with no Git."""
    strategy = kapso.build_plugin("strategy", kapso.structure(spec, kapso.PluginSpec))
    strategy.objective = kapso.Objective(baseline_score=task.score(task.start))
    programs: list[Program] = []
    for node_id in range(EVALUATIONS):
        random = Random(f"{task.key} strategy {node_id}")
        proposal = strategy.propose(
            kapso.ProposalContext(goal="", direction="maximize", random=random, node_id=node_id)
        )
        parent = proposal.parent.node_id
        programs.append(task.edit(task.start if parent is None else programs[parent], node_id))
        score = task.score(programs[-1])
        node = kapso.SearchNode(
            node_id=node_id,
            parent_node_id=parent,
            branch_name=f"node-{node_id}",
            parent_branch_name=proposal.parent.branch_name,
            outcome="eval_failed" if score is None else "scored",
            had_error=score is None,
            score=score,
            # For the cells of `islands`. OpenEvolve derives its own from the program's text.
            metrics={"distance": math.dist(programs[-1].values, task.start.values)},
            data=proposal.data,
        )
        strategy.observe(node)
    return task.curve(programs)


def peer_curves(peer: Peer, task: str, seeds: int, mode: str) -> Curves:
    """OpenEvolve's results, which are kept until their inputs change."""
    inputs = [HERE / "search_tasks.py", HERE / "search_peer.py", *sorted(DEMO.glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:12]
    saved = peer.cache / f"{task}-{seeds}-{EVALUATIONS}-{mode}-{digest}.json"
    if not saved.exists():
        saved.write_text(peer.run(HERE / "search_peer.py", task, seeds, EVALUATIONS, mode))
    return list(json.loads(saved.read_text()))


def interval(
    values: Sequence[float], statistic: Callable[[Sequence[float]], float] = statistics.median
) -> tuple[float, float, float]:
    """The statistic, and the ends of its 95% bootstrap interval."""
    random = Random(0)
    samples = sorted(statistic(random.choices(values, k=len(values))) for _ in range(2000))
    return statistic(values), samples[50], samples[-51]


def at(curves: Curves, step: int) -> list[float]:
    return [curve[step] for curve in curves]


def ratio(curves: Curves, others: Curves, step: int) -> tuple[float, float, float]:
    """The geometric mean of one method's loss over another's, seed by seed."""
    pairs = zip(at(curves, step), at(others, step), strict=False)
    return interval([loss / other for loss, other in pairs], statistics.geometric_mean)


def cell(figures: tuple[float, float, float], style: str = "#.3g") -> str:
    return "{:{style}} ({:{style}} to {:{style}})".format(*figures, style=style)


def title(task: str) -> str:
    return f"{task} ({'tuning' if task in TUNING else 'held out'})"


def table(caption: str, heads: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(f"\n{caption}\n")
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(str, row)), "|")


def report(results: Results) -> None:
    for step in (50, EVALUATIONS):
        table(
            f"Median loss after {step} evaluations:",
            ["Task", *OURS, *PEERS],
            [
                [title(task), *(cell(interval(at(curves, step))) for curves in methods.values())]
                for task, methods in results.items()
            ],
        )

    def catches_up(methods: dict[str, Curves], peer: str) -> object:
        goal = statistics.median(at(methods[peer], EVALUATIONS))
        steps = range(EVALUATIONS + 1)
        reached = (step for step in steps if statistics.median(at(methods["tree"], step)) <= goal)
        return next(reached, f"over {EVALUATIONS}")

    table(
        f"Evaluations until the median of `tree` reaches the peer's median at {EVALUATIONS}:",
        ["Task", *PEERS],
        [[title(task), *(catches_up(each, p) for p in PEERS)] for task, each in results.items()],
    )
    head_to_head(results, "generic", "independent")


def head_to_head(results: Results, *names: str) -> None:
    rivals = [(rival, step) for rival in names for step in (50, EVALUATIONS)]
    rows = []
    for task, methods in results.items():
        ratios = [ratio(methods["tree"], methods[rival], step) for rival, step in rivals]
        rows.append([title(task), *(cell(r, ".2f") + " **worse**" * (r[1] > 1) for r in ratios)])
    seeds = len(methods["tree"])
    table(
        f"Loss of `tree` divided by the rival's, paired over {seeds} seeds:",
        ["Task", *(f"{rival} at {step}" for rival, step in rivals)],
        rows,
    )


def closer_look(seeds: int) -> None:
    """Ten times the seeds show smaller differences. Bin packing is too slow for that."""
    fresh, pair = range(1000, 1000 + 10 * seeds), ("tree", "generic")
    results = {
        task: {name: [search(OURS[name], problem(task, seed)) for seed in fresh] for name in pair}
        for task in TUNING | HELD_OUT
        if task != "bin packing"
    }
    head_to_head(results, "generic")


def cross_check(peer: Peer, results: Results, seeds: int) -> None:
    rows = []
    for task in CROSS_CHECKED:
        whole, quick = peer_curves(peer, task, seeds, "loopback"), results[task]["OpenEvolve"]
        rows.append([task, *(cell(ratio(whole, quick, s), ".2f") for s in (50, EVALUATIONS))])
    caption = f"OpenEvolve's loss by loopback divided by its loss in process, over {seeds} seeds:"
    table(caption, ["Task", "At 50", f"At {EVALUATIONS}"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="runs per task and method (20)")
    parser.add_argument("--loopback", type=int, default=10, help="seeds to cross-check (10)")
    parser.add_argument("--cache", type=Path, default=CACHE, help=f"for the peer ({CACHE})")
    parser.add_argument("--plot", type=Path, help="an .svg or .png file to write")
    options = parser.parse_args()
    if options.seeds < 1 or options.loopback < 0:
        parser.error("--seeds must be at least 1, and --loopback at least 0")
    peer, seeds = Peer(options.cache.absolute()), options.seeds

    results: Results = {}
    for task in TUNING | HELD_OUT:
        print(f"Running {task}", file=sys.stderr)
        methods = results[task] = {method: [] for method in OURS}
        for seed in range(seeds):
            for method, spec in OURS.items():
                methods[method].append(search(spec, problem(task, seed)))
        methods |= {method: peer_curves(peer, task, seeds, mode) for method, mode in PEERS.items()}
    report(results)
    closer_look(seeds)
    if options.loopback:
        cross_check(peer, results, min(options.loopback, seeds))
    if options.plot:
        steps = range(0, EVALUATIONS + 1, 5)
        panels = {
            title(task): {
                method: [(step, *interval(at(curves, step))) for step in steps]
                for method, curves in methods.items()
            }
            for task, methods in results.items()
        }
        peer.run(HERE / "search_plot.py", options.plot, text=json.dumps(panels))


if __name__ == "__main__":
    main()

"""Compares Kapso and OpenEvolve for score against dollars, on a scripted model.

See README.md. Finished runs are kept, so the command goes on where it was stopped.
"""

import argparse
import functools
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from peers import CACHE
from quality import installs, runs, tables, tasks
from quality.plan import Plan
from quality.tools import Tool


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--kapso", default=str(installs.OWN_KAPSO), help="a program or a revision (this checkout)")
    add("--options", default="", help="more options for its `evolve`, as --options='--set a=1'")
    add("--released", help="another Kapso to compare with: a program or a revision")
    add("--targets", action="store_true", help="only the defaults against greedy OpenEvolve")
    add("--tuning", action="store_true", help="use the tuning tasks and not the held-out ones")
    add("--seeds", type=int, default=3, help="for each task (%(default)s)")
    add("--sweep-runs", type=int, default=4, help="in a row of the sweep, or 0 (%(default)s)")
    add("--sweep-calls", type=int, default=30, help="in a run of the sweep (%(default)s)")
    add("--outcomes", action="store_true", help="print only the outcome shares of the tasks")
    add("--cache", type=Path, default=CACHE, help="for programs and runs (%(default)s)")
    options = parser.parse_args()
    if options.seeds < 1 or options.sweep_runs < 0 or not 1 <= options.sweep_calls <= 100:
        parser.error("--seeds starts at 1, --sweep-runs at 0, and --sweep-calls is 1 to 100")
    return options


def main() -> None:
    options = arguments()
    if options.outcomes:
        tables.outcome_shares()
        return
    cache = options.cache.absolute()

    def method(name: str, tool: Tool) -> tables.Method:
        @functools.cache
        def run(case: runs.Case) -> list[runs.Call]:
            if sys.stderr.isatty():
                print(f"\x1b[K{name}: {case.task}, seed {case.seed}", end="\r", file=sys.stderr)
            return runs.cached(tool, case, cache)

        return run

    def kapso(name: str, which: str, extra: list[str]) -> dict[str, tables.Method]:
        tool = installs.kapso(cache, which)
        settings = {name: extra, f"{name}, `tree`": ["--strategy", "tree", *extra]}
        return {n: method(n, replace(tool, options=tuple(o))) for n, o in settings.items()}

    names = list(tasks.TUNING if options.tuning else tasks.HELD_OUT)
    peers = {"OpenEvolve": False, "OpenEvolve, greedy": True}
    plan = Plan(names, options.seeds, options.sweep_runs, options.sweep_calls)
    if options.targets:
        own = {"Kapso": kapso("Kapso", options.kapso, shlex.split(options.options))["Kapso"]}
        greedy = method(name := "OpenEvolve, greedy", installs.openevolve(cache, True))
        tables.Comparison(plan, own, {}, {name: greedy}).targets()
        return
    comparison = tables.Comparison(
        plan,
        kapso("Kapso", options.kapso, shlex.split(options.options)),
        kapso("Released", options.released, []) if options.released else {},
        {
            name: method(name, installs.openevolve(cache, setting))
            for name, setting in peers.items()
        },
    )
    comparison.scores(workers=1)
    comparison.costs()
    comparison.dollars_to_match()
    comparison.scores(workers=4)
    comparison.workers()
    if options.sweep_runs:
        comparison.sweep()


if __name__ == "__main__":
    main()

"""Which of an evaluation's cases the editor sees."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from random import Random
from typing import Any

from kapso import Bench, Brief, Objective
from kapso_plugin_support.console.cases import short_name
from kapso_workflow_standard.history import number, one_line

_CASES, _MOST_CASES, _CHARACTERS = 5, 16, 4000
"""Beyond the first five, a sample holds at most half of the bad cases, and only what fits."""
_FADING = 8
"""A case's chance is divided by this for each editor that has seen it already."""

Cases = Mapping[str, Mapping[str, Any]]


def sample(brief: Brief, cases: Cases) -> list[str]:
    """The names of some bad cases, the worst first. Each candidate draws its own.

    A case's chance grows with the square of its distance from the best case. One that is still bad
    after editors have seen it may be beyond mending, as with a wrong label, and gives way.
    """
    merits = {name: brief.objective.utility(case["score"]) for name, case in cases.items()}
    best, random = max(merits.values(), default=0), Random(f"{brief.settings.seed} {brief.node_id}")
    seen = Counter(name for node in brief.history for name in node.shown_cases)

    def wait(name: str) -> tuple[bool, float]:
        """The logarithm of an exponential time. The shortest make a weighted sample."""
        gap = best - merits[name]
        weight = 2 * math.log(gap or 1) - seen[name] * math.log(_FADING)
        return not gap, math.log(random.expovariate(1) or 1) - weight

    bad = sum(merit < best for merit in merits.values()) or len(cases)
    first = heapq.nsmallest(min(max(bad // 2, _CASES), _MOST_CASES), cases, wait)
    sizes = itertools.accumulate(len(_line(name, cases[name])) for name in first)
    drawn = set(first[: max(_CASES, sum(size <= _CHARACTERS for size in sizes))])
    return sorted((name for name in cases if name in drawn), key=merits.__getitem__)


def shown_cases(bench: Bench) -> tuple[str, ...]:
    """The candidate's sample, if there was a choice and its editor reads prompts."""
    cases = bench.evidence(bench.brief.parent).cases if bench.reads_prompts("implement") else {}
    return tuple(sample(bench.brief, cases)) if len(cases) > _CASES else ()


def _line(name: str, case: Mapping[str, Any], before: str = "") -> str:
    words = one_line(str(case.get("feedback") or ""), 400)
    unit = f" {one_line(str(case['unit']), 20)}" if case.get("unit") else ""
    return f"{short_name(name, 120)}: {number(case['score'])}{unit}{before}. {words}".strip()


def worst_cases(brief: Brief, cases: Cases) -> list[str]:
    return [_line(name, cases[name]) for name in sample(brief, cases)]


def worse_cases(objective: Objective, cases: Cases, before: Cases) -> list[str]:
    """The cases that lost the most."""
    losses = {
        name: objective.utility(before[name]["score"] - case["score"])
        for name, case in cases.items()
        if name in before and objective.beats(before[name]["score"], case["score"])
    }
    names = heapq.nlargest(_CASES, losses, losses.__getitem__)
    lines = [_line(n, cases[n], f", was {number(before[n]['score'])}") for n in names]
    return lines + [f"and {len(losses) - _CASES} more"] * (len(losses) > _CASES)

"""`apply --trim`: measures a node without some of its changes, in the campaign's own way."""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import pygit2

import kapso
from kapso.judging import Comparison
from kapso.variants import Variants
from kapso_command_apply.gauges import FEWEST_PAIRS, Merits, Trimmer
from kapso_command_apply.parts import Parts
from kapso_command_apply.search import Some, union
from kapso_plugin_support.console.terminal import count, duration, number, one_line

Tell = Callable[[str], object]


class _Meter:
    """Turns sets of parts into commits, and tells of each the first time."""

    def __init__(self, variants: Variants, parts: Parts, objective: kapso.Objective, tell: Tell):
        self._variants, self._parts, self._objective, self._tell = variants, parts, objective, tell
        self._commits: dict[Some, str | None] = {union(parts.hunks): variants.commit}
        self._admitted: dict[Some, Merits | None] = {}
        self._tries, self._lock = itertools.count(1), threading.Lock()

    def commit(self, kept: Some) -> str | None:
        with self._lock:
            if kept not in self._commits:
                tree = self._parts.tree(kept)
                self._commits[kept] = tree and self._variants.write(tree)
            return self._commits[kept]

    @functools.cached_property
    def _ways(self) -> list[tuple[str, Any]]:
        own, known = self._objective, self._variants.node.metrics
        return [(own.metric, own.direction), *(way for way in own.trade_off if way[0] in known)]

    def merits(self, metrics: Mapping[str, float]) -> Merits | None:
        if any(name not in metrics for name, _ in self._ways):
            return None
        return tuple(metrics[name] * (1 if way == "maximize" else -1) for name, way in self._ways)

    def admit(self, kept: Some) -> Merits | None:
        if kept not in self._admitted and (commit := self.commit(kept)):
            found, hunks = self._variants.admit(commit), self._parts.hunks
            self._admitted[kept] = None if found.score is None else self.merits(found.metrics)
            result = f"{one_line(self._objective.metric)} {number(found.score)}"
            result = found.outcome.replace("_", " ") if found.score is None else result
            held = f"{sum(bool(hunk & kept) for hunk in hunks)} of {count(len(hunks), 'change')}"
            held += ", some in part" * any(hunk & kept and hunk - kept for hunk in hunks)
            self._tell(f"[{next(self._tries)}] With {held}: {result}")
        return self._admitted.get(kept)

    def compare(self, old: Some, new: Some, purpose: str, merit: int, **fields: Any) -> Comparison:
        metric, direction = self._ways[merit]
        objective = kapso.Objective(metric=metric, direction=direction)
        commits = self.commit(old) or "", self.commit(new) or ""
        return self._variants.compare(*commits, purpose, objective=objective, **fields)


def _forecast(view: kapso.CampaignView, variants: Variants, hunks: int, pairs: int) -> str:
    """`pairs` is the most that a try takes, and 0 for an exact score."""
    tries = 2 + min(2 * hunks, math.ceil(hunks / 2) + 8)
    evaluations = tries * (3 + pairs) + 60 + 14 * pairs if pairs else tries + 4
    steps = [
        s for s in view.steps(variants.node.node_id) + view.steps(None) if s.status == "finished"
    ]
    check, measure = (
        next((s.seconds for s in steps if s.step == n), 0) for n in ("check", "measure")
    )
    lanes = 1 if variants.exclusive else min(variants.workers, math.ceil(hunks / 10))
    seconds = (tries * check + evaluations * measure) / lanes
    return (
        f"Trimming the {count(hunks, 'change')} of node {variants.node.node_id} takes about "
        f"{evaluations} evaluations{' of a noisy score' * bool(pairs)}"
        f"{f', or {duration(seconds)}' * bool(measure)}. After a stop, none is made twice."
    )


def trim(view: kapso.CampaignView, variants: Variants, share: float, tell: Tell) -> dict[str, Any]:
    """The outcome, which is also stored in the campaign. It holds `share` of the gain."""
    node, objective = variants.node, view.objective
    parts = Parts(
        pygit2.Repository(str(variants.repository)), view.baseline_commit, variants.commit
    )
    if not parts.hunks:
        raise kapso.KapsoError(f"Node {node.node_id} does not differ from the baseline.")

    @functools.cache
    def foresee(pairs: int) -> None:
        tell(_forecast(view, variants, len(parts.hunks), pairs))

    foresee(FEWEST_PAIRS if variants.noisy else 0)
    meter = _Meter(variants, parts, objective, tell)
    if (whole := meter.admit(union(parts.hunks))) is None:
        cause = variants.admit(variants.commit).error
        raise kapso.KapsoError(
            f"Node {node.node_id} has no score when it is measured again. {cause}"
        )
    variants.limit_time()
    trimmer = Trimmer(
        meter, parts.hunks, parts.links(), variants.workers, variants.map, tell, foresee
    )
    noisy = variants.noisy or whole != meter.merits(node.metrics)
    gain = (view.evidence(node.node_id) or {}).get("gain") if noisy else None
    gain = gain or objective.utility((node.score or 0) - (objective.baseline_score or 0))
    if share < 1 and (objective.baseline_score is None or gain <= 0):
        raise kapso.KapsoError(f"Node {node.node_id} has no gain of which to --keep a share.")
    allowed = (1 - share) * gain * (1 + 1e-9) if share < 1 else math.inf
    if noisy:
        foresee(FEWEST_PAIRS)
    found = trimmer.noisy(whole[0], gain, allowed) if noisy else trimmer.exact()
    if share < 1:
        tell(f"Looking for the smallest patch that holds {share * 100:g}% of the gain.")
        found = trimmer.keeping(found, parts.size, allowed, noisy)
    changes = sorted(found.changes, key=lambda c: math.inf if c[1] is None else -c[1])
    if not (kept := union(change for change, _ in changes)):
        raise kapso.KapsoError(
            f"No change of node {node.node_id} pays: the baseline does as well. No branch was made."
        )
    commit, described = meter.commit(kept) or "", parts.describe(change for change, _ in changes)
    outcome = {
        "node_id": node.node_id,
        "commit": commit,
        "kept": [d | {"worth": worth} for d, (_, worth) in zip(described, changes, strict=True)],
        "dropped": [d | {"worth": None} for d in parts.left_out(kept)],
        "note": found.note,
        "loss_bound": found.loss_bound,
        **variants.conclude(commit, thorough=noisy),
    }
    outcome["holdout"] = outcome.pop("probes").get("holdout", {})
    variants.keep(commit, {key: value for key, value in outcome.items() if key != "cases"})
    return outcome

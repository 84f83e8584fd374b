"""What the table and the charts know of every candidate, and of the campaign."""

import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import kapso
from kapso.judging import Constraint
from kapso_command_report import spending, words
from kapso_command_report.steps import ROLES, gist, output_of

_UNRANKED = {"no_change": "idle", "unmeasured": "out", "infeasible": "out", "pruned": "out"}
_UNRANKED |= {"output_changed": "changed"}
_LARGEST = 1e150  # whose square is still finite
_SIDES = {True: "most", False: "least"}
_SEARCHED = 1_500_000
"""The characters that the rows share for the search to look through."""


def _named(metrics: Mapping[str, float]) -> dict[str, float]:
    return {kapso.printable(name): value for name, value in metrics.items()}


def _metrics(view: kapso.CampaignView, node: kapso.SearchNode | None) -> dict[str, float]:
    record = view.record(node.node_id if node else None)
    others = (record.probe(name) for name in record.private if name != "holdout")
    external = {name: value for probe in others for name, value in probe.metrics.items()}
    own = node.metrics if node else view.baseline_metrics
    if node and node.outcome == "pruned":  # not to be compared with those of a full evaluation
        own = {f"stage {name}": value for name, value in own.items()}
    score = node.score if node else view.objective.baseline_score
    return _named(
        {
            **own,
            **({} if score is None else {view.objective.metric: score}),
            **{f"holdout {name}": value for name, value in record.probe("holdout").metrics.items()},
            **{f"external {name}": value for name, value in external.items()},
        }
    )


def _kind(node: kapso.SearchNode) -> str:
    """Which mark and colour it gets."""
    if node.eligible:
        return "scored"
    return "out" if node.rejected_by_user else _UNRANKED.get(node.outcome, "failed")


def _readings(view: kapso.CampaignView, node_id: int | None) -> dict[str, Any]:
    """How often the score was read, and how much the readings differ."""
    samples = view.record(node_id).samples
    if node_id is None and len(set(samples)) < 2:  # the noise may have shown only in the verdict
        samples = view.verdict.baseline_samples or samples
    if len(samples) < 2:
        return {}
    spread = statistics.stdev(max(-_LARGEST, min(value, _LARGEST)) for value in samples)
    return {"readings": len(samples), "spread": spread}


def _spent(cost: float | None, seconds: float, steps: Sequence[kapso.StepRecord]) -> dict[str, Any]:
    return {
        "cost": cost,
        "costText": words.money(cost, sum(step.unpriced for step in steps)),
        "seconds": seconds,
        "timeText": words.duration(seconds),
    }


def of_node(
    view: kapso.CampaignView,
    node: kapso.SearchNode,
    iteration: int,
    steps: Sequence[kapso.StepRecord],
) -> dict[str, Any]:
    record, kind = view.record(node.node_id), _kind(node)
    evidence = view.evidence(node.node_id) if node.eligible else None
    said = [node.must_fix, node.idea, node.summary, node.lesson]
    if node.outcome == "output_changed":  # the difference first, and then where it showed
        where, _, difference = node.error.partition("\n")
        said[:0] = words.one_line(difference, 200), where
    elif why := view.failed_audits.get(node.node_id):  # its own steps passed
        said.insert(0, why)
    elif node.had_error:
        said.insert(0, gist(node.error, output_of(steps, node.commit) if kind == "failed" else ""))
    said.insert(0, view.rejections.get(node.node_id, ""))
    text = " \N{MIDDLE DOT} ".join(filter(None, said)) or node.error or node.feedback
    limit = max(200, _SEARCHED // len(view.nodes))
    return {
        "id": node.node_id,
        "parent": "baseline" if node.parent_node_id is None else node.parent_node_id,
        "merged": node.merged_from,
        "twin": node.duplicate_of,
        "iteration": iteration,
        "kind": kind,
        "outcome": words.outcome(node),
        "score": node.score if node.eligible else None,
        "metrics": _metrics(view, node),
        "total": record.cumulative_cost,
        "text": words.one_line(text, limit),
        **({"failed": True} if kind == "failed" or node.had_error else {}),
        **({"failedAudit": True} if node.node_id in view.failed_audits else {}),
        **({"verdict": evidence["verdict"].replace("_", " ")} if evidence else {}),
        **_readings(view, node.node_id),
    } | _spent(node.cost, record.seconds, steps)


def of_open(
    view: kapso.CampaignView, status: Mapping[str, Any], candidate: Mapping[str, Any]
) -> dict[str, Any]:
    """`candidate` is one of the status's `open_candidates`."""
    node_id, step, wait = candidate["node_id"], candidate["step"], candidate["waiting"]
    proposal, steps = view.proposal(node_id), view.steps(node_id)
    parent = proposal.parent.node_id if proposal else None
    cost = sum(each.cost or 0.0 for each in steps)
    unknown = not cost and any(each.cost is None and each.step in ROLES for each in steps)
    seconds = sum(charge.seconds for charge in spending.charges(view.settings, steps, ""))
    if wait:
        until = time.strftime("%H:%M:%S %Z", time.localtime(wait["until"]))
        outcome, text = "waiting", f"Waits until {until}: {wait['reason']}"
    elif status["driver"] == "live":
        outcome, text = "running", f"At the step {step}." if step else "About to start."
    elif candidate["worktree"]:
        outcome, text = "open", "Being edited by hand, until kapso submit."
    else:
        place = "after" if candidate["step_status"] == "finished" else "in"
        where = f"{place} the step {step}" if step else "before its first step"
        outcome, text = "cut off", f"Stopped {where}. A resume goes on from there."
    return {
        "id": node_id,
        "parent": "baseline" if parent is None else parent,
        "merged": proposal.merge if proposal else (),
        "kind": "open",
        "outcome": outcome,
        "score": None,
        "metrics": {},
        "text": words.one_line(text, 400),
    } | _spent(None if unknown else cost, seconds, steps)


def of_baseline(view: kapso.CampaignView) -> dict[str, Any]:
    return {
        "id": "baseline",
        "merged": (),
        "iteration": 0,
        "kind": "baseline",
        "outcome": "baseline",
        "score": view.objective.baseline_score,
        "metrics": _metrics(view, None),
        "total": 0,
        "text": "",
    } | _readings(view, None)


def directions(view: kapso.CampaignView) -> dict[str, Any]:
    """The direction of each metric that has one, and the limits of the constraints."""
    objective, rules = view.objective, [Constraint.parse(r) for r in view.settings.constraint]
    ways = {rule.metric: "minimize" if rule.at_most else "maximize" for rule in rules}
    ways |= {**view.settings.trade_off, objective.metric: objective.direction}
    ways |= {f"holdout {name}": way for name, way in ways.items()}
    known = (rule for rule in rules if not rule.relative or rule.metric in view.baseline_metrics)
    return {
        "metric": kapso.printable(objective.metric),
        "ways": {kapso.printable(name): way for name, way in ways.items()},
        "limits": [
            (kapso.printable(r.metric), r.limit(view.baseline_metrics), _SIDES[r.at_most])
            for r in known
        ],
    }

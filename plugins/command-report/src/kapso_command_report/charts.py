"""Chooses what a campaign's charts show."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

import kapso
from kapso_command_report.plotting import Chart, Point, plot
from kapso_command_report.words import count


def failed(node: kapso.SearchNode) -> bool:
    return node.had_error or not node.evaluation_valid


def holdout_metric(view: kapso.CampaignView) -> str | None:
    """The campaign's own metric if the holdout gives it, or else the holdout's first."""
    ids = [None, *(node.node_id for node in view.nodes)]
    names = dict.fromkeys(name for each in ids for name in view.record(each).holdout)
    return view.objective.metric if view.objective.metric in names else next(iter(names), None)


def _spending(
    view: kapso.CampaignView, status: Mapping[str, Any]
) -> tuple[str, str, Sequence[float], str]:
    """The second chart's subject, label, values and note. Without dollars, the cost is time."""
    records = [view.record(node.node_id) for node in view.history]
    unpriced = status["unpriced_calls"]
    if any(record.cumulative_cost for record in records):
        spent = [float(record.cumulative_cost) for record in records]
        if not unpriced:
            return "cost", "Dollars spent", spent, ""
        note = f"The cost of {count(unpriced, 'call')} is unknown and is left out."
        return "cost", "Dollars known to be spent", spent, note
    seconds = list(itertools.accumulate(record.seconds for record in records))
    units = (("Hours", 3600.0), ("Minutes", 60.0), ("Seconds", 1.0))
    unit, size = next((pair for pair in units if seconds[-1] >= 3 * pair[1]), units[-1])
    free = not unpriced and not status["cumulative_cost"]
    note = "No money was spent" if free else "The nodes' cost in dollars is unknown"
    times = [each / size for each in seconds]
    return "time spent", f"{unit} of work", times, f"{note}, so time stands in for cost."


def charts(view: kapso.CampaignView, status: Mapping[str, Any]) -> list[Chart]:
    if not view.history:
        return []
    objective, held = view.objective, holdout_metric(view)
    best_id = view.best.node_id if view.best and view.verdict.verdict != "no_improvement" else None
    points = [
        Point(
            node.node_id,
            iteration,
            node.score if node.eligible else None,
            view.record(node.node_id).holdout.get(objective.metric) if node.eligible else None,
            failed(node),
        )
        for iteration, node in enumerate(view.history, 1)
    ]
    shared: dict[str, Any] = {
        "best_id": best_id,
        "holdout_baseline": view.record(None).holdout.get(objective.metric),
    }
    subject, label, spent, note = _spending(view, status)
    by_cost = [attrs.evolve(point, x=x) for point, x in zip(points, spent, strict=True)]
    drawn = [plot("Score by iteration", "Iteration", points, objective, **shared)]
    if any(spent):  # migrated nodes have neither a cost nor a time
        drawn.append(plot(f"Score by {subject}", label, by_cost, objective, note=note, **shared))
    if held not in (None, objective.metric):  # another unit, and its direction is not known
        others = [
            Point(point.node_id, point.x, None, view.record(point.node_id).holdout.get(held))
            for point in points
        ]
        start = view.record(None).holdout.get(held)
        title, unranked = f"Holdout {held} by iteration", kapso.Objective()
        drawn.append(
            plot(title, "Iteration", others, unranked, best_id=None, holdout_baseline=start)
        )
    return drawn

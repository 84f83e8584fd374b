"""Puts the verdict and the reason for a stop into words."""

from collections.abc import Mapping
from typing import Any

import attrs

import kapso
from kapso.probing import ProbeResult
from kapso_command_report import words
from kapso_plugin_support.console.summary import going_on
from kapso_plugin_support.metric_names import after_a_gain

Status = Mapping[str, Any]
_TITLES = {
    "error": "Stopped by an error",
    "interrupted": "Interrupted",
    "no_progress": "Stopped for lack of progress",
    "goal_achieved": "The goal is achieved",
}


def _verdict(evidence: Status) -> str:
    """The verdict with its own gain, which after a confirmation is not that of the two scores."""
    name = str(evidence["verdict"]).replace("_", " ").capitalize()
    if evidence["gain"] is None or evidence["verdict"] == "no_improvement":
        return name
    gain = words.number(evidence["gain"], 4) + after_a_gain(evidence.get("unit"))
    if (share := evidence["relative_gain"]) is not None:
        gain += f" ({words.number(100 * share, 3)}%)"
    return f"{name} by {gain}" if evidence["verdict"] == "improved" else f"{name} gain of {gain}"


def in_full(evidence: Status) -> str:
    """`evidence` has the verdict's fields of a status."""
    interval = " to ".join(words.number(end, 4) for end in evidence["gain_interval"] or ())
    interval = interval and f", interval {interval}{after_a_gain(evidence.get('unit'))}"
    return f"{_verdict(evidence)}{interval}\n{evidence['verdict_note']}"


def headline(view: kapso.CampaignView, status: Status) -> str:
    if view.nodes:
        return _verdict(status)
    return "No candidate has finished yet" if status["open_candidates"] else "Nothing was tried yet"


def remarks(view: kapso.CampaignView, status: Status) -> list[str]:
    """The lines of the verdict's note that neither the evidence nor the failed audits repeat."""
    apart = {line for proof in status["evidence"] for line in proof["detail"].splitlines()}
    apart |= {f"Node {n} failed its audit: {why}" for n, why in view.failed_audits.items()}
    return [line for line in view.verdict.note.splitlines() if view.nodes and line not in apart]


def _part_in_verdict(found: ProbeResult) -> str:
    if found.verdict == "no_improvement":
        return "got worse, so the verdict is no improvement"
    return {True: "holds up", False: "leaves the gain unconfirmed", None: ""}[found.passed]


def holdout(view: kapso.CampaignView) -> dict[str, Any] | None:
    """The metric that decided the verdict, or else the campaign's own, or else the first."""
    if view.best is None:
        return None
    start, end = (view.record(each).probe("holdout") for each in (None, view.best.node_id))
    if not (names := [*start.metrics, *end.metrics]):
        return None
    deciding = (name for name in names if f" {name} went from " in end.text)
    name = next(deciding, view.objective.metric if view.objective.metric in names else names[0])
    return {
        "name": name,
        "before": start.metrics.get(name),
        "after": end.metrics.get(name),
        "passed": end.passed,
        "part": _part_in_verdict(end),
    }


def state(status: Status) -> str:
    if status["driver"] != "stopped":
        return "still running" if status["driver"] == "live" else "its process died"
    return "completed" if status["status"] == "completed" else "stopped"


@attrs.frozen
class Stop:
    title: str
    detail: str
    command: str
    """The one that goes on."""
    broken: bool = False
    planned: bool = False
    """Whether the call simply made all its candidates."""


def _spent_budget(settings: kapso.Settings, status: Status) -> str:
    """A campaign of release 0.1 may not have stored which."""
    by_cost = settings.cost_budget and status["cumulative_cost"] >= settings.cost_budget
    guess = "time" if settings.time_budget and not by_cost else "cost"
    return str(status["spent_budget"] or guess).removesuffix("_budget")


def stop(view: kapso.CampaignView, status: Status) -> Stop | None:
    """Why the campaign stands still, and how to go on."""
    if status["driver"] == "live":
        return None
    reason = "error" if status["driver"] == "died" else status["stopped_reason"]
    detail = kapso.redact(status["stop_detail"] or "")
    command, _ = going_on(status, view.settings)
    made = words.count(len(view.nodes), "candidate")
    if reason == "budget_exhausted":
        return Stop(f"Ended by the {_spent_budget(view.settings, status)} budget", detail, command)
    if reason not in _TITLES:
        if reason == "max_iterations" and status["coding_agent"] != "none":
            return Stop(f"Its iterations are used up, after {made}", "", command, planned=True)
        return Stop(f"Paused after {made}", "", command, planned=True)
    title = "The process died" if status["driver"] == "died" else _TITLES[reason]
    if status["status"] == "completed":
        return Stop(title, detail, command)
    title += f" after {made}"
    if owed := status["remaining_iterations"]:
        title += f", with {owed:,} to go"
    return Stop(title, "" if reason == "interrupted" else detail, command, reason == "error")

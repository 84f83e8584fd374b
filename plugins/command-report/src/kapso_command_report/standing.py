"""Puts the verdict and the reason for a stop into words."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_command_report import words

Status = Mapping[str, Any]
_TITLES = {
    "error": "Stopped by an error",
    "interrupted": "Interrupted",
    "no_progress": "Stopped for lack of progress",
    "goal_achieved": "The goal is achieved",
}


def headline(view: kapso.CampaignView, status: Status) -> str:
    """The verdict with its own gain, which after a confirmation is not that of the two scores."""
    if not view.nodes:
        begun = status["open_candidates"]
        return "No candidate has finished yet" if begun else "Nothing was tried yet"
    verdict, share = view.verdict, status["relative_gain"]
    name = verdict.verdict.replace("_", " ").capitalize()
    if verdict.gain is None or verdict.verdict == "no_improvement":
        return name
    gain = words.number(verdict.gain, 4)
    if share is not None:
        gain += f" ({words.number(100 * share, 3)}%)"
    return f"{name} by {gain}" if verdict.verdict == "improved" else f"{name} gain of {gain}"


def holdout(view: kapso.CampaignView) -> dict[str, Any] | None:
    """The campaign's own metric if the holdout gives it, or else the holdout's first."""
    if view.best is None:
        return None
    start, end = (view.record(each).holdout for each in (None, view.best.node_id))
    if not (names := [*start, *end]):
        return None
    name = view.objective.metric if view.objective.metric in names else names[0]
    before, after = start.get(name), end.get(name)
    comparable = name == view.objective.metric and None not in (before, after)
    leads = view.verdict.verdict != "no_improvement"
    doubt = leads and comparable and not view.objective.beats(after, before)
    return {"name": name, "before": before, "after": after, "doubt": doubt}


def state(status: Status) -> str:
    if status["driver"] != "stopped":
        return "still running" if status["driver"] == "live" else "its process died"
    return "completed" if status["status"] == "completed" else "stopped"


@attrs.frozen
class Stop:
    title: str
    detail: str
    command: str = ""
    """The one that goes on."""
    broken: bool = False


def _command(view: kapso.CampaignView, status: Status) -> str:
    near = view.path.is_relative_to(Path.cwd())
    folder = str(view.path.relative_to(Path.cwd()) if near else view.path)
    folder = shlex.quote(f"./{folder}" if folder.startswith("-") else folder)
    if status["coding_agent"] == "none":
        return f"kapso next {folder}"
    return f"kapso resume {folder}{' --remaining' * bool(status['remaining_iterations'])}"


def _spent_budget(settings: kapso.Settings, status: Status) -> str:
    """A campaign of release 0.1 may not have stored which."""
    by_cost = settings.cost_budget and status["cumulative_cost"] >= settings.cost_budget
    guess = "time" if settings.time_budget and not by_cost else "cost"
    return str(status["spent_budget"] or guess).removesuffix("_budget")


def stop(view: kapso.CampaignView, status: Status) -> Stop | None:
    """Why the campaign stands still, unless the call simply made all its candidates."""
    reason = "error" if status["driver"] == "died" else status["stopped_reason"]
    detail = kapso.redact(status["stop_detail"] or "")
    if status["driver"] == "live":
        return None
    if reason == "budget_exhausted":
        return Stop(f"Ended by the {_spent_budget(view.settings, status)} budget", detail)
    if reason not in _TITLES:
        return None
    title = "The process died" if status["driver"] == "died" else _TITLES[reason]
    if status["status"] == "completed":
        return Stop(title, detail)
    title += f" after {words.count(len(view.nodes), 'candidate')}"
    if owed := status["remaining_iterations"]:
        title += f", with {owed:,} to go"
    detail = "" if reason == "interrupted" else detail
    return Stop(title, detail, _command(view, status), reason == "error")

"""Puts the page together."""

import base64
import hashlib
import time
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

import kapso
from kapso_command_report import charts, details, lineage, words
from kapso_plugin_support.amounts import digits_for


def _plain(value: Any) -> Any:
    return kapso.printable(value) if type(value) is str else value


def _headline(view: kapso.CampaignView) -> str:
    """The verdict with its own gain, which after a confirmation is not that of the two scores."""
    verdict, share = view.verdict, view.status()["relative_gain"]
    name = verdict.verdict.replace("_", " ").capitalize()
    if verdict.gain is None or verdict.verdict == "no_improvement":
        return name
    gain = words.number(verdict.gain, 4)
    if share is not None:
        gain += f" ({words.number(100 * share, 3)}%)"
    return f"{name} by {gain}" if verdict.verdict == "improved" else f"{name} gain of {gain}"


def _holdout(view: kapso.CampaignView) -> dict[str, Any] | None:
    if (name := charts.holdout_metric(view)) is None or view.best is None:
        return None
    before, after = (view.record(each).holdout.get(name) for each in (None, view.best.node_id))
    comparable = name == view.objective.metric and None not in (before, after)
    leads = view.verdict.verdict != "no_improvement"
    doubt = leads and comparable and not view.objective.beats(after, before)
    return {"name": name, "before": before, "after": after, "doubt": doubt}


def _state(status: dict[str, Any]) -> str:
    if status["driver"] != "stopped":
        return "still running" if status["driver"] == "live" else "its process died"
    state = "completed" if status["status"] == "completed" else "stopped"
    reason = status["stopped_reason"]
    return f"{state} ({reason.replace('_', ' ')})" if reason else state


def render(view: kapso.CampaignView) -> str:
    files = resources.files(__package__) / "templates"
    style, script = ((files / name).read_text("utf-8") for name in ("page.css", "page.js"))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    status, best = view.status(), view.best
    winning, node = set(), best if view.verdict.verdict != "no_improvement" else None
    while node is not None:
        winning.add(node.node_id)
        node = None if node.parent_node_id is None else view.node(node.parent_node_id)
    return environment.get_template("page.html").render(
        view=view,
        status=status,
        goal=kapso.redact(view.settings.goal).strip(),
        headline=_headline(view),
        state=_state(status),
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        holdout=_holdout(view),
        outcomes=Counter(map(details.outcome, view.nodes)).most_common(),
        charts=charts.charts(view, status),
        rows=lineage.rows(view.nodes),
        winning=winning,
        files=details.by_file(details.shown_diff(view, best.node_id, True)) if best else [],
        details=details.details(view),
        outcome=details.outcome,
        failed=charts.failed,
        words=words,
        digits=digits_for([view.objective.baseline_score, *(node.score for node in view.nodes)]),
        row_height=lineage.ROW,
        lane_width=lineage.LANE,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

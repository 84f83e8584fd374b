"""Puts a campaign's standing into words, for the end of a call and for `kapso status`."""

import itertools
import re
from collections.abc import Mapping
from os.path import exists
from typing import Any

import kapso
from kapso_plugin_support.console.limits import baseline_is_infeasible
from kapso_plugin_support.console.terminal import (
    count,
    digits_for,
    duration,
    money,
    number,
    one_line,
    table,
    typed,
)
from kapso_plugin_support.metric_names import after_a_gain

_REASONS = {
    "max_iterations": "the iterations of the run are done",
    "goal_achieved": "the goal is achieved",
    "budget_exhausted": "the budget is spent",
    "no_progress": "the search has stalled",
    "interrupted": "it was interrupted",
    "error": "it met an error",
}


def why_stopped(status: Mapping[str, Any]) -> str:
    reason, plain = status["stopped_reason"], ("max_iterations", "interrupted")
    detail = "" if reason in plain else status["stop_detail"] or ""
    return f"{_REASONS.get(reason, reason.replace('_', ' '))}\n{detail}"


def spend(settings: "kapso.Settings", cost: float, unpriced_calls: int) -> str:
    budget = f" (budget {money(settings.cost_budget)})" if settings.cost_budget else ""
    return money(cost, unpriced_calls) + budget


def elapsed(settings: "kapso.Settings", seconds: float) -> str:
    budget = f" (budget {duration(settings.time_budget)})" if settings.time_budget else ""
    return duration(seconds) + budget


def baseline(score: float | None, metric: str, direction: str, digits: int = 6) -> str:
    way = "higher" if direction == "maximize" else "lower"
    return f"{number(score, digits)} ({metric}, {way} is better)"


def verdict(status: Mapping[str, Any]) -> str:
    words, unit = status["verdict"].replace("_", " "), after_a_gain(status.get("unit"))
    if (gain := status["gain"]) is not None and status["verdict"] != "no_improvement":
        words += f", a gain of {gain:.4g}{unit}"
        if status["relative_gain"] is not None:
            words += f" ({status['relative_gain']:.2%})"
    if interval := status["gain_interval"]:
        words += f", interval {interval[0]:.4g} to {interval[1]:.4g}{unit}"
    return "\n".join([words, status["verdict_note"], *shown(status)])


def shown(status: Mapping[str, Any]) -> list[str]:
    """A line for each item of the evidence that the verdict's note does not hold already."""
    proofs = (p for p in status.get("evidence", ()) if p["detail"] not in status["verdict_note"])
    return [f"{proof['kind'].capitalize()}: {one_line(proof['detail'], 300)}" for proof in proofs]


def gain(
    evidence: Mapping[str, Any], objective: "kapso.Objective", score: float | None, name: str = ""
) -> list[tuple[str, str]]:
    """The verdict with the figures that it rests on. `score` is the node's from the search."""
    found = objective.baseline_score, score
    fresh = evidence["confirmed_baseline_score"], evidence["confirmed_best_score"]
    before, after = fresh if evidence["gain_interval"] else found
    digits = digits_for([before, after])
    own = " -> ".join(number(value, digits_for(found)) for value in found)
    own += " were the search's own scores. Those above are means of fresh pairs."
    return [
        ("Verdict", verdict(evidence)),
        ("Baseline", baseline(before, objective.metric, objective.direction, digits)),
        ("Best" if name else "Score", f"{number(after, digits)} {name}"),
        ("Searched", own if evidence["gain_interval"] else ""),
    ]


def _stages(saved: float | None) -> str:
    if saved is None:
        return ""
    if saved < 0:
        return f"took about {duration(-saved)} more than they saved"
    return f"saved about {duration(saved)} of evaluation, after their own time"


def _member(member: Mapping[str, Any]) -> list[str]:
    calls, gains = count(member["calls"], "call"), count(member["gains"], "gain")
    return [one_line(member["name"], 50), calls, money(member["cost"]), gains]


def standing(status: Mapping[str, Any], settings: "kapso.Settings") -> list[tuple[str, str]]:
    """The verdict, the scores and the spend. `status` is a status or a result's metadata."""
    objective = kapso.Objective(
        metric=settings.metric,
        direction=settings.direction,
        baseline_score=status["baseline_score"],
    )
    name = " "
    if status["best_node_id"] is not None:
        name = f"(node {status['best_node_id']}, branch {status['best_branch']})"
    return [
        *gain(status, objective, status["best_score"], name),
        ("Cost", spend(settings, status["cumulative_cost"], status["unpriced_calls"])),
        ("Time", elapsed(settings, status["seconds"])),
        ("Stages", _stages(status["stage_seconds_saved"])),
        ("Members", "\n".join(table([_member(each) for each in status["members"]]))),
    ]


def _fork(status: Mapping[str, Any], settings: "kapso.Settings") -> str:
    """The command that goes on from a completed campaign, with as much budget again."""
    folder, cost, seconds = status["output_path"], status["cumulative_cost"], status["seconds"]
    names = (f"{folder}-fork{n if n > 1 else ''}" for n in itertools.count(1))
    command = f"kapso fork {typed(folder)} -o {typed(next(n for n in names if not exists(n)))}"
    if status["stopped_reason"] == "goal_achieved" and settings.target is not None:
        command += " --set target=null"
    spent = status["spent_budget"]
    if settings.cost_budget and (cost >= settings.cost_budget or spent == "cost_budget"):
        command += f" --cost-budget {cost + settings.cost_budget:.4g}"
    if settings.time_budget and (seconds >= settings.time_budget or spent == "time_budget"):
        command += f" --time-budget {seconds + settings.time_budget + 1:.0f}s"
    return command


def _has_several_parts(status: Mapping[str, Any]) -> bool:
    diff = kapso.CampaignView(status["output_path"]).diff(status["best_node_id"], True)
    starts = (r"^diff --git ", r"^[ @].*\n[+-]")
    return any(len(re.findall(start, diff, re.MULTILINE)) > 1 for start in starts)


def _has_result(status: Mapping[str, Any], settings: "kapso.Settings") -> bool:
    if status["verdict"] != "no_improvement":
        return True
    may = status["best_node_id"] is not None and bool(settings.constraint)
    return may and baseline_is_infeasible(kapso.CampaignView(status["output_path"]))


def going_on(status: Mapping[str, Any], settings: "kapso.Settings") -> tuple[str, str]:
    """The command that takes the search further, and what it does."""
    folder = typed(status["output_path"])
    if status.get("driver") == "live":
        return f"kapso steer {folder} TEXT", "guide the coming iterations"
    if status["status"] == "completed":
        return _fork(status, settings), "go on in a new campaign"
    if status["coding_agent"] == "none":
        return f"kapso next {folder}", "make the next edit"
    return f"kapso resume {folder}{' --remaining' * bool(status['remaining_iterations'])}", "go on"


def next_commands(status: Mapping[str, Any], settings: "kapso.Settings") -> str:
    """What the user may want to type now, a command a line."""
    folder, rows = typed(status["output_path"]), [going_on(status, settings)]
    if status["verdict"] == "unconfirmed" and status.get("driver") != "live":
        rows.append((f"kapso confirm {folder}", "measure the gain in more pairs"))
    if _has_result(status, settings):
        rows.append((f"kapso diff {folder}", "what the best candidate changed"))
        if settings.initial_repo:
            rows.append((f"kapso apply {folder}", "take it to a branch of your repository"))
            if _has_several_parts(status):
                rows.append((f"kapso apply {folder} --trim", "the same, with only what pays"))
    elif status["completed_iterations"]:
        rows.append((f"kapso log {folder}", "what was tried"))
    if status["completed_iterations"]:
        rows.append((f"kapso report {folder}", "charts and lineage in one page"))
    if max(len(command) + len(remark) for command, remark in rows) > 85:
        return "\n".join(command for command, _ in rows)
    return "\n".join(table([(command, f"# {remark}") for command, remark in rows]))

"""`kapso status`: where a campaign stands."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

import kapso
from kapso_plugin_support.console import options, summary
from kapso_plugin_support.console.terminal import (
    duration,
    labelled,
    money,
    one_line,
    say,
    say_json,
    typed,
)

_LISTED_STEPS = 10


def _state(status: Mapping[str, Any]) -> str:
    if status["driver"] == "live":
        return f"running, in process {status['pid']}"
    if status["driver"] == "died":
        return "died: its process ended without closing the run. Every finished step is kept."
    state = "completed" if status["status"] == "completed" else "stopped"
    reason = status["stopped_reason"]
    return f"{state}: {summary.why_stopped(status)}" if reason else state


def _open(candidate: Mapping[str, Any], folder: str) -> str:
    node_id, step = candidate["node_id"], candidate["step"]
    if candidate["step_status"] == "running":
        doing = f"{step}, for {duration(max(0, time.time() - candidate['started_at']))}"
    elif wait := candidate["waiting"]:
        until = time.strftime("%H:%M:%S", time.localtime(wait["until"]))
        doing = f"waits until {until}: {one_line(wait['reason'])}"
    elif candidate["worktree"]:
        doing = f"edit {typed(candidate['worktree'])}, then: kapso submit {folder} {node_id}"
    else:
        doing = f"{step} {candidate['step_status']}" if step else "proposed"
    return f"node {node_id}: {doing}"


def _cut_off(steps: list[dict[str, Any]]) -> str:
    lines = [
        ("the set-up or a verdict" if step["node_id"] is None else f"node {step['node_id']}")
        + f": {step['step']} was interrupted"
        + (f", cost {money(step['cost'])}" if step["cost"] or step["step"] in kapso.ROLES else "")
        for step in steps[-_LISTED_STEPS:]
    ]
    earlier = len(steps) - len(lines)
    return "\n".join([*lines, f"and {earlier} more, which --json lists" if earlier else ""])


@click.command(epilog=options.examples("kapso status", "kapso status ./campaign --json"))
@options.campaign
@options.as_json
def status(folder: str | None, as_json: bool) -> None:
    """Show where a campaign stands, also while it runs.

    DIR is by default the current folder if it is a campaign, else the newest one under
    .kapso-campaigns/.
    """
    view = kapso.CampaignView(folder)
    found = view.status()
    if as_json:
        say_json(found)
        return
    outcomes = Counter(node.outcome.replace("_", " ") for node in view.nodes).most_common()
    tally = ", ".join(f"{amount} {outcome}" for outcome, amount in outcomes)
    guidance = (entry for entry in kapso.Steering(view.path).entries() if not entry.withdrawn)
    rows = [
        ("Campaign", typed(view.path)),
        ("Goal", one_line(found["goal"], 300)),
        ("State", _state(found)),
        ("Search", f"strategy {found['strategy_type']}, agent {found['coding_agent']}"),
        ("Nodes", f"{len(view.nodes)}: {tally}" if tally else "none yet"),
        *summary.standing(found, view.settings),
        ("Open", "\n".join(_open(each, typed(view.path)) for each in found["open_candidates"])),
        ("Cut off", _cut_off(found["interrupted_steps"])),
        ("Guidance", "\n".join(f"{entry.id}. {one_line(entry.text)}" for entry in guidance)),
        ("Notes", "\n".join(found["notes"])),
        ("Next", summary.next_commands(found, view.settings)),
    ]
    say(*labelled(rows))

"""`kapso show`: all that is known of one node."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import click

import kapso
from kapso_plugin_support.console import options, summary
from kapso_plugin_support.console.cases import case_scores, changed_cases
from kapso_plugin_support.console.terminal import (
    clean,
    duration,
    first,
    labelled,
    money,
    number,
    one_line,
    say,
    say_json,
    typed,
)

_SHORT, _LISTED_CASES = 2000, 10
_WORDS = ("idea", "summary", "lesson", "error", "feedback")
_VERDICT = ("verdict", "verdict_note", "gain", "unit", "relative_gain", "gain_interval")


def _step(step: "kapso.StepRecord") -> dict[str, Any]:
    result = step.result if isinstance(step.result, Mapping) else {}
    reply = result.get("text") or ""
    if not reply and result.get("result") is not None:
        reply = json.dumps(result["result"], indent=2, ensure_ascii=False)
    return {
        "step": step.step,
        "status": step.status,
        "started_at": step.started_at,
        "seconds": step.seconds,
        "cost": step.cost,
        "prompt": step.prompt,
        "reply": reply,
        "output": result.get("output") or "",
        "error": result.get("error") or "",
        "log_path": str(step.log_path) if step.log_path.exists() else None,
    }


def _gather(view: "kapso.CampaignView", node_id: int | None) -> dict[str, Any]:
    """What `--json` prints. An open candidate has only its steps, and no outcome."""
    steps = view.steps(node_id)
    found: dict[str, Any] = {"node_id": node_id, "outcome": None}
    if node_id is None:
        steps = [step for step in steps if step.step != "confirm"]
        found |= {"commit": view.baseline_commit, "score": view.objective.baseline_score}
        kept = [name for name, path in view.artifacts(None).items() if path]
        found |= {"metrics": dict(view.baseline_metrics), "artifacts": kept}
    elif any(each["node_id"] == node_id for each in view.status()["open_candidates"]):
        return found | {"steps": list(map(_step, steps))}
    else:
        found |= view.log()[[n.node_id for n in view.nodes].index(view.node(node_id).node_id)]
        own = view.evidence(node_id) if view.node(node_id).eligible else None
        found |= {key: own and own[key] for key in _VERDICT}
    record = view.record(node_id)
    return found | {
        "samples": list(record.samples),
        "seconds": record.seconds,
        "external_metrics": record.external_metrics,
        "external_error": record.external_error,
        "cases": view.cases(node_id),
        "steps": list(map(_step, steps)),
    }


def _head(found: Mapping[str, Any]) -> list[tuple[str, str]]:
    from kapso_plugin_support.console.progress import metrics

    if found["node_id"] is None:
        rows = [("Node", "the baseline, branch main")]
    elif found["outcome"] is None:
        return [("Node", f"{found['node_id']}, still open")]
    else:
        parent = found["parent_node_id"]
        rows = [
            ("Node", f"{found['node_id']}, branch {found['branch_name']}"),
            ("Parent", "main" if parent is None else f"node {parent}"),
            ("Merged", ", ".join(f"node {other}" for other in found["merged_from"])),
            ("Outcome", found["outcome"] + ("" if found["evaluation_valid"] else " (invalid)")),
            ("Must fix", found["must_fix"]),
            ("Ranking", "left out by `kapso reject`" * found["rejected_by_user"]),
            ("Front", "no other node beats it on every metric" * found["on_front"]),
        ]
    samples = found["samples"] if len(found["samples"]) > 1 else ()
    return [
        *rows,
        ("Commit", found["commit"]),
        ("Score", number(found["score"], 10)),
        ("Verdict", summary.verdict(found) if found.get("verdict") else ""),
        ("Samples", ", ".join(map(number, samples))),
        ("Metrics", metrics(found.get("metrics", {}))),
        ("External", f"{metrics(found['external_metrics'])}\n{found['external_error']}"),
        ("Artifacts", one_line(", ".join(found["artifacts"]), 500)),
        ("Cost", money(found["cost"]) if "cost" in found else ""),
        ("Time", duration(found["seconds"])),
        *((key.title(), found.get(key, "")) for key in _WORDS),
    ]


def _cases(view: "kapso.CampaignView", found: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not (cases := found.get("cases")):
        return []
    if found["node_id"] is None:
        return [("Cases", f"{len(cases)}, which --json lists")]
    parent = found["parent_node_id"]
    if parent is not None and not view.cases(parent):
        parent = None
    old, new = case_scores(view, parent), case_scores(view, found["node_id"])
    changed = changed_cases(view.objective, old, new, "{}: {}")
    better, worse = (first(lines, _LISTED_CASES) for lines in changed)
    against = "the baseline" if parent is None else f"node {parent}"
    head = f"{len(cases)}, which --json lists. Against {against}:"
    return [("Cases", head), ("Better", better or "none"), ("Worse", worse or "none")]


def _lines(index: int, step: Mapping[str, Any], full: bool) -> Iterator[str]:
    facts = [step["status"], *[duration(step["seconds"])] * bool(step["seconds"])]
    if step["cost"] or step["step"] in kapso.ROLES:
        facts.append(f"cost {money(step['cost'])}")
    yield f"\nStep {index}: {step['step']} ({', '.join(facts)})"
    for key in ("prompt", "reply", "output", "error"):
        if text := clean(step[key]).strip("\n"):
            cut = not full and len(text) > _SHORT
            yield f"  {key.title()}{' (--full shows all of it)' * cut}:"
            yield textwrap.indent(kapso.clip(text, _SHORT) if cut else text, "    ")
    if step["log_path"]:
        yield f"  Log: {typed(step['log_path'])}"


@click.command(epilog=options.examples("kapso show best", "kapso show ./campaign 3 --full"))
@options.campaign_and("NODE")
@click.option("--full", is_flag=True, help="Shorten no prompt, reply or output.")
@options.as_json
def show(words: tuple[str, ...], full: bool, as_json: bool) -> None:
    """Show a node's idea, prompts, replies, output, cost and time.

    NODE is a number, a branch, `best` or `baseline`. It may still be in flight.
    """
    folder, word = options.split(words)
    if word is None:
        raise click.UsageError("Name the NODE to show. `kapso log` lists them.")
    view = kapso.CampaignView(folder)
    found = _gather(view, options.node_in(view, word))
    if as_json:
        say_json(found)
        return
    steps = enumerate(found["steps"], 1)
    rows = [*_head(found), *_cases(view, found)]
    say(*labelled(rows), *(line for n, step in steps for line in _lines(n, step, full)))

"""What the page shows of one node when it is opened, and of the winner's diff."""

import re
from typing import Any

import attrs

import kapso
from kapso_command_report.words import duration, money, number

_ALL_TEXTS = 20_000_000
"""The characters that the nodes' texts share, so that a long campaign's page still opens."""
_EVALUATIONS = ("check", "measure")


def shown_diff(view: kapso.CampaignView, node_id: int, against_baseline: bool = False) -> str:
    """A diff in which no character of a file can hide text or pass for the start of a line."""
    text = kapso.redact(view.diff(node_id, against_baseline)).replace("\r\n", "\n")
    text = text.replace("\r", "\N{SYMBOL FOR CARRIAGE RETURN}")
    return kapso.printable(text.replace("\x1b", "\N{SYMBOL FOR ESCAPE}"))


@attrs.frozen
class FileDiff:
    name: str
    text: str
    added: int
    removed: int


def by_file(diff: str) -> list[FileDiff]:
    files = []
    for part in re.split(r"^diff --git ", diff, flags=re.MULTILINE)[1:]:
        both, _, text = part.partition("\n")
        name = both[: len(both) // 2]
        if name.startswith('"'):  # Git quotes an unusual name, with its bytes escaped as in C
            raw = name[1:-1].encode().decode("unicode_escape").encode("latin-1")
            name = raw.decode(errors="replace")
        hunks = text.partition("\n@@")[2]
        text = re.sub(r"^index .*\n--- .*\n\+\+\+ .*\n", "", text, flags=re.MULTILINE)
        files.append(
            FileDiff(name.removeprefix("a/"), text, hunks.count("\n+"), hunks.count("\n-"))
        )
    return files


def outcome(node: kapso.SearchNode) -> str:
    invalid = node.outcome == "scored" and not node.eligible
    return "invalid" if invalid else node.outcome.replace("_", " ")


def _output(steps: list[kapso.StepRecord], commit: str) -> str:
    """What the last check or measurement of a commit printed."""
    ours = (step for step in steps if step.step in _EVALUATIONS and commit[:12] in step.key)
    done = [step for step in ours if step.status == "finished"]
    return str(done[-1].result.get("output", "")) if done else ""


def _listed(metrics: Any) -> str:
    return ", ".join(f"{name} {number(value)}" for name, value in metrics.items())


def _entry(title: str, facts: dict[str, str], texts: dict[str, str], **more: Any) -> dict[str, Any]:
    return {
        "title": title,
        "facts": [(label, kapso.printable(text)) for label, text in facts.items() if text],
        "texts": [(label, kapso.printable(text)) for label, text in texts.items() if text.strip()],
        **more,
    }


def _node(
    view: kapso.CampaignView, node: kapso.SearchNode, set_up: list[kapso.StepRecord], limit: int
) -> dict[str, Any]:
    """The steps of the `set_up` hold what a fork measured again, which replaces the node's own."""
    measured = node.outcome not in ("unmeasured", "no_change")
    record, steps = view.record(node.node_id), view.steps(node.node_id)
    try:
        diff = shown_diff(view, node.node_id)
    except kapso.WorkspaceError as error:
        diff = str(error)
    facts = {
        "Outcome": outcome(node),
        "Score": "" if node.score is None else number(node.score, 10),
        "Samples": ", ".join(map(number, record.samples)) if len(record.samples) > 1 else "",
        "Metrics": kapso.clip(_listed(node.metrics), limit) if len(node.metrics) > 1 else "",
        "Holdout": kapso.clip(_listed(record.holdout), limit),
        "External": kapso.clip(_listed(record.external), limit),
        "Cost": money(node.cost, sum(step.unpriced for step in steps)),
        "Time": duration(record.seconds),
        "Branch": f"{node.branch_name} at {node.commit[:10]}",
    }
    texts = {
        "Idea": node.idea,
        "What the agent did": node.summary,
        "Error": node.error,
        "Diff": diff,
        "Output": _output([*steps, *set_up], node.commit) if measured else "",
        "Feedback": node.feedback,
        "External error": record.external_error,
    }
    room = dict.fromkeys(texts, limit // 4) | {"Diff": limit}
    return _entry(
        f"Node {node.node_id}",
        facts,
        {label: kapso.clip(text, room[label]) for label, text in texts.items()},
        parent="baseline" if node.parent_node_id is None else str(node.parent_node_id),
        shortened=any(len(text) > room[label] for label, text in texts.items()),
    )


def details(view: kapso.CampaignView) -> dict[str, dict[str, Any]]:
    """An entry for each node by its id, and one for `baseline`."""
    limit = min(max(_ALL_TEXTS // (2 * len(view.nodes) + 1), 1000), 200_000)
    record = view.record(None)
    set_up = [step for step in view.steps(None) if step.step in _EVALUATIONS]
    facts = {
        "Score": number(view.objective.baseline_score, 10),
        "Samples": ", ".join(map(number, record.samples)) if len(record.samples) > 1 else "",
        "Holdout": _listed(record.holdout),
        "Branch": f"main at {view.baseline_commit[:10]}",
    }
    texts = {
        "Output": _output(set_up, view.baseline_commit),
        "External error": record.external_error,
    }
    found = {str(node.node_id): _node(view, node, set_up, limit) for node in view.nodes}
    return found | {"baseline": _entry("Baseline", facts, texts)}

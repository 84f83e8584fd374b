"""What the page shows of one candidate when it is opened. No text is shortened here."""

from collections.abc import Sequence
from typing import Any

import kapso
from kapso_command_report import diffs, standing
from kapso_command_report.steps import EDITS, describe, output_of, result_of
from kapso_command_report.words import filled, number, one_line

Steps = Sequence[kapso.StepRecord]
_RANKED_BY = "{}, which allows for drift and luck"


def _steps(view: kapso.CampaignView, steps: Steps, start: str | None) -> list[dict[str, Any]]:
    """With the commit at which the candidate started, each edit gets its own diff."""
    described = [describe(view.settings, step) for step in steps]
    for step, entry in zip(steps, described, strict=True):
        commit = result_of(step).get("commit")
        if start and commit and step.step in EDITS:
            entry["texts"] |= filled({"Diff": diffs.shown(view.diff_commits, start, commit)})
            start = start if entry["state"] else commit
    return described


def _start(view: kapso.CampaignView, parent_id: int | None) -> str:
    return view.baseline_commit if parent_id is None else view.node(parent_id).commit


def _measured(view: kapso.CampaignView, node_id: int | None) -> dict[str, str]:
    samples = view.record(node_id).samples
    return {
        "Samples": ", ".join(map(number, samples)) if len(samples) > 1 else "",
        "Artifacts": ", ".join(name for name, path in view.artifacts(node_id).items() if path),
    }


def _cases(view: kapso.CampaignView, node_id: int | None) -> list[tuple[str, float, str]]:
    return [
        (kapso.printable(name), case["score"], kapso.printable(case.get("feedback") or ""))
        for name, case in view.cases(node_id).items()
    ]


def _account(node: kapso.SearchNode, steps: Steps) -> dict[str, str]:
    """What the agent said of each edit, since the diff is that of them all."""
    edits = [result_of(s) for s in steps if s.step in EDITS and s.status == "finished"]
    if len(edits) < 2:
        return {"What the agent did": node.summary}
    said = {"What the agent did first": edits[0].get("text", "")}
    for turn, repair in enumerate(edits[1:], 1):
        if error := repair.get("error"):
            said[f"Repair {turn} failed, and is not in the diff"] = error
        else:
            said[f"Repair {turn}"] = repair.get("text") or "The agent gave no reply."
    return said


def _rejection(view: kapso.CampaignView, node: kapso.SearchNode) -> str:
    if node.node_id in view.rejections:
        return view.rejections[node.node_id] or "No reason was given."
    return "It is built on a rejected node." if node.rejected_by_user else ""


def of_node(
    view: kapso.CampaignView, node: kapso.SearchNode, steps: Steps, set_up: Steps
) -> dict[str, Any]:
    """The steps of the `set_up` hold what a fork measured again, which replaces the node's own."""
    node_id, record = node.node_id, view.record(node.node_id)
    measured = node.outcome not in ("unmeasured", "no_change")
    output = output_of([*steps, *set_up], node.commit) if measured else ""
    start = record.base or _start(view, node.parent_node_id)
    several_edits = sum(step.step in EDITS for step in steps) > 1
    evidence = view.evidence(node_id) if node.eligible else None
    compared = record.probe("compare")
    facts = {
        "Verdict": standing.in_full(evidence) if evidence else "",
        "Audit": view.failed_audits.get(node_id, "") and "It led, and then failed its audit.",
        "Comparison": compared.text if compared.passed is not None else "",
        "Ranked by": "" if node.merit == node.score else _RANKED_BY.format(number(node.merit)),
        **_measured(view, node_id),
        "Rejected": _rejection(view, node),
        "Branch": f"{node.branch_name} at {node.commit[:10]}",
    }
    trouble = {"Error": node.error, "Output": output} if node.had_error else {}
    said = {"Idea": node.idea, "Note": "" if trouble else node.error} | _account(node, steps)
    if node.outcome == "output_changed":  # what the evaluation printed has no part in that
        trouble = {"First difference": node.error}
    texts = {
        "Diff": diffs.shown(view.diff, node_id),
        "Output": "" if "Output" in trouble else output,
        "Feedback": node.feedback,
        "Lesson": node.lesson,
        "External error": record.external_error,
    }
    # The page adds up the diffs between parents and children to compare any two nodes.
    link = diffs.shown(view.diff_between, node.parent_node_id, node_id) if record.base else None
    objection = _rejection(view, node) or node.error or node.must_fix or node.feedback
    return {
        **filled({"objection": "" if node.eligible else one_line(objection, 300)}),
        "trouble": filled(trouble | {"Must fix, says the review": node.must_fix}),
        "facts": filled(facts),
        "said": filled(said),
        "steps": _steps(view, steps, start if several_edits else None),
        "texts": filled(texts),
        "cases": _cases(view, node_id),
    } | ({} if link is None else {"link": {"Diff": link}})


def of_open(view: kapso.CampaignView, node_id: int) -> dict[str, Any]:
    proposal = view.proposal(node_id)
    parent_id = proposal.parent.node_id if proposal else None
    # A followed campaign may have finalized the parent since its checkpoint was read.
    known = parent_id is None or any(node.node_id == parent_id for node in view.nodes)
    return {
        "said": filled({"Idea": (proposal and proposal.idea) or ""}),
        "steps": _steps(view, view.steps(node_id), _start(view, parent_id) if known else None),
    }


def steps_of_baseline(view: kapso.CampaignView) -> list[kapso.StepRecord]:
    """Its measurements, and the calls in which an agent wrote the evaluation."""
    commit = view.baseline_commit[:12]
    return [s for s in view.steps(None) if s.prompt or (commit in s.key and s.step != "confirm")]


def of_baseline(view: kapso.CampaignView) -> dict[str, Any]:
    steps = steps_of_baseline(view)
    texts = {
        "Output": output_of(steps, view.baseline_commit),
        "External error": view.record(None).external_error,
    }
    return {
        "facts": filled(_measured(view, None) | {"Branch": f"main at {view.baseline_commit[:10]}"}),
        "steps": _steps(view, steps, None),
        "texts": filled(texts),
        "cases": _cases(view, None),
    }

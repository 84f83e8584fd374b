"""The message of the commit, which says nothing that its diff and its figures do not bear out."""

import textwrap

import kapso
from kapso_command_apply import evidence, lineage
from kapso_command_apply.evidence import Result, Verification
from kapso_plugin_support.console.limits import baseline_is_infeasible
from kapso_plugin_support.console.terminal import (
    count,
    digits_for,
    labelled,
    money,
    number,
    one_line,
)

_WIDTH, _LABEL = 72, 9
_LISTED_STEPS, _LISTED_CHANGES = 12, 20


def subject(view: kapso.CampaignView, result: Result) -> str:
    objective = view.objective
    before, after = result.scores(objective)
    doubt = "" if result.word == "improved" else ", unconfirmed"
    if after is None or not result.node.eligible:
        return f"Apply Kapso's node {result.node.node_id}, which has no valid score"
    digits = 4 if number(before, 4) != number(after, 4) else digits_for([before, after])
    figures = f"from {number(before, digits)} to {number(after, digits)}"
    if not objective.beats(after, before) and baseline_is_infeasible(view):
        verb, doubt = "Meet the limits, with", ""
    elif before is None:
        verb, figures = "Bring", f"to {number(after, digits)}"
    elif before == after:
        verb, figures, doubt = "Keep", f"at {number(after, digits)}", ""
    else:
        verb = "Raise" if after > before else "Lower"
        if before and 0.0005 <= (share := abs(after / before - 1)) < 100:
            figures = f"by {share:.1%}, {figures}"
        doubt = doubt if objective.beats(after, before) else ", which is worse"
    room = _WIDTH - len(f"{verb}  {figures}{doubt}")
    return f"{verb} {one_line(objective.metric, max(room, 4))} {figures}{doubt}"[:_WIDTH]


def _steps(view: kapso.CampaignView, result: Result) -> list[str]:
    told = [
        textwrap.fill(f"- node {each.node_id}: {words}", _WIDTH, subsequent_indent="  ")
        for each in lineage.surviving(view, result.node, result.commit)
        if (words := one_line(each.summary or each.idea, 200))
    ]
    if len(told) > _LISTED_STEPS:
        told[:-_LISTED_STEPS] = [f"- {count(len(told) - _LISTED_STEPS, 'earlier step')}"]
    return ["", "The steps that this diff holds in full, in the agent's words:", *told] * bool(told)


def message(
    view: kapso.CampaignView, result: Result, verified: Verification | None, head: str | None
) -> str:
    status, start, trimmed = view.status(), view.origin.commit, result.trimmed
    room, measured = _WIDTH - _LABEL - 1, ""
    if view.baseline_of(result.node.node_id) != view.baseline_commit:
        measured = "on an earlier baseline of the campaign"
    elif start and start != head:
        measured = f"on {start[:12]}, which is not this commit's parent"
    kept = evidence.ranking(trimmed["kept"], _LISTED_CHANGES, room) if trimmed else ""
    node = f"node {result.node.node_id}{', trimmed' * bool(trimmed and trimmed['dropped'])}"
    rows = [
        ("Goal", one_line(view.settings.goal, 1000)),
        *evidence.evidence(view, result, verified),
        ("Changes", kept),
        ("Scored", measured),
        ("Campaign", f"{one_line(view.path.name)}, {node}"),
        ("Search", f"{count(len(view.nodes), 'candidate')}, agent {status['coding_agent']}"),
        ("Cost", money(status["cumulative_cost"], status["unpriced_calls"])),
    ]
    wrapped = [
        (label, "\n".join(textwrap.fill(line, room) for line in text.splitlines()))
        for label, text in rows
    ]
    trailer = f"Kapso-Commit: {result.commit}"  # by which a later `apply` finds this one
    body = [*labelled(wrapped, _LABEL), *_steps(view, result)]
    return "\n".join([subject(view, result), "", *body, "", trailer]) + "\n"

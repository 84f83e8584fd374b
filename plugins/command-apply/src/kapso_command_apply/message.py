"""The message of the commit, which says nothing that its diff and its figures do not bear out."""

import textwrap
from typing import Any, Self

import attrs

import kapso
from kapso_command_apply import evidence, lineage
from kapso_command_apply.evidence import Result, Verification
from kapso_command_apply.subject import WIDTH, subject
from kapso_command_apply.trees import Merge
from kapso_plugin_support.console.terminal import count, labelled, money, one_line

_LABEL = 9
_LISTED_STEPS, _LISTED_CHANGES = 12, 20


@attrs.frozen(kw_only=True)
class Change:
    """What the commit's message and the description tell of."""

    result: Result
    verified: Verification | None
    merge: Merge
    subject: str
    steps: list[kapso.SearchNode]
    """Those that the diff holds in full."""
    traces: list[kapso.SearchNode]
    """Those of which it holds anything."""
    replaces: dict[str, Any] | None

    @classmethod
    def of(
        cls, view: kapso.CampaignView, result: Result, verified: Verification | None, merge: Merge
    ) -> Self:
        inner = [path.removeprefix(f"{merge.prefix}/") for path in merge.left_out]
        steps, traces = lineage.surviving(view, result.node, result.commit, inner)
        old, new = merge.code
        files = [path for path in merge.files() if f"/{kapso.EVALUATION_FOLDER}/" not in f"/{path}"]
        replaces = None
        if merge.earlier:
            theirs, own = merge.earlier
            base = merge.repo.merge_base(own, result.commit)
            start = merge.repo.merge_base(base, view.baseline_commit)
            gone = lineage.undone(merge.repo, (str(start), own), (str(old.id), str(new.id)))
            replaces = {"commit": theirs, "gone": gone}
        functions = lineage.functions(merge.repo, old, new)
        title = subject(view, result, steps, len(traces) == 1, files, functions)
        return cls(
            result=result,
            verified=verified,
            merge=merge,
            subject=title if files else "Add the benchmark",
            steps=steps,
            traces=traces,
            replaces=replaces,
        )

    @property
    def remarks(self) -> evidence.Rows:
        """How the commit differs from the node."""
        left_out, replaced = ", ".join(one_line(path, 200) for path in self.merge.left_out), ""
        if self.replaces:
            gone = evidence.changes(self.replaces["gone"], _LISTED_CHANGES, 60)
            replaced = f"{self.replaces['commit'][:12]}" + f", of which this goes:\n{gone}" * bool(
                gone
            )
        return [
            ("Left out", f"{left_out}, which the campaign's scores include" * bool(left_out)),
            ("Replaces", replaced),
        ]


def _steps(change: Change) -> list[str]:
    told = [
        textwrap.fill(f"- node {each.node_id}: {words}", WIDTH, subsequent_indent="  ")
        for each in change.steps
        if (words := one_line(each.summary or each.idea, 200))
    ]
    if len(told) > _LISTED_STEPS:
        told[:-_LISTED_STEPS] = [f"- {count(len(told) - _LISTED_STEPS, 'earlier step')}"]
    return ["", "The steps that this diff holds in full, in the agent's words:", *told] * bool(told)


def message(view: kapso.CampaignView, change: Change) -> str:
    result, verified, head = change.result, change.verified, change.merge.head
    status, start, trimmed = view.status(), view.origin.commit, result.trimmed
    room, measured = WIDTH - _LABEL - 1, ""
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
        *change.remarks,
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
    body = [*labelled(wrapped, _LABEL), *_steps(change)]
    return "\n".join([change.subject, "", *body, "", trailer]) + "\n"

"""What is known of a node's gain: the measurement of `--verify`, and the commit's message."""

import statistics
import textwrap

import attrs

import kapso
from kapso_command_cli import summary
from kapso_command_cli.terminal import count, digits_for, labelled, money, number, one_line

_LISTED_STEPS = 12


@attrs.frozen
class Verification:
    """The medians of fresh measurements of `HEAD` and of the merged result."""

    head_score: float | None
    score: float
    repeats: int

    def __str__(self) -> str:
        how = "one measurement" if self.repeats == 1 else f"the median of {self.repeats}"
        return f"{number(self.head_score)} before this change, {number(self.score)} with it ({how})"


def verify(
    view: kapso.CampaignView, node: kapso.SearchNode, repository: str, before: str, after: str
) -> Verification:
    """Measure both commits on the same seeds. A failure or a lost gain is an error."""
    objective, repeats = view.objective, view.settings.repeats
    scores: dict[str, list[float]] = {before: [], after: []}
    mend = "No branch was made; without --verify it is made all the same."
    for turn in range(repeats):
        for commit in reversed(scores) if turn % 2 == 0 else scores:
            result = view.measure(commit, repository, view.settings.seed + turn)
            if not result.error:
                scores[commit].append(result.metrics[objective.metric])
            elif commit == after:
                cause = f"{result.error}\n{result.output[-2000:]}".strip()
                raise kapso.KapsoError(f"The merged result has no score. {cause}\n{mend}")
    head_score = statistics.median(scores[before]) if scores[before] else None
    found = Verification(head_score, statistics.median(scores[after]), repeats)
    led = objective.beats(node.score, objective.baseline_score)
    if led and not objective.beats(found.score, head_score):
        raise kapso.KapsoError(
            f"The gain does not hold on HEAD: {objective.metric} is {found}. {mend}"
        )
    return found


def _standing(view: kapso.CampaignView, node: kapso.SearchNode) -> list[tuple[str, str]]:
    """A verdict is about one node, and says nothing of any other."""
    objective, found = view.objective, view.evidence(node.node_id)
    way = "higher" if objective.direction == "maximize" else "lower"

    def change(*values: float | None) -> str:
        return " -> ".join(number(value, digits_for(values)) for value in values)

    shown = own = change(objective.baseline_score, node.score)
    if fresh := found and found["gain_interval"]:
        shown = change(found["confirmed_baseline_score"], found["confirmed_best_score"])
    if found:
        verdict = dict(summary.gain(found, objective, node.score))["Verdict"]
    elif node.eligible:
        verdict = "none: this is not the campaign's best node, and its score was not confirmed"
    else:
        outcome = "invalid" if node.outcome == "scored" else node.outcome.replace("_", " ")
        verdict = f"none: this node has no valid score ({outcome})\n{one_line(node.error, 200)}"
    return [
        ("Score", f"{one_line(objective.metric)} {shown} ({way} is better)"),
        ("Verdict", verdict),
        ("Searched", f"{own} were the search's own scores" if fresh else ""),
    ]


def evidence(
    view: kapso.CampaignView, node: kapso.SearchNode, verified: Verification | None
) -> list[tuple[str, str]]:
    before, after = view.record(None).holdout, view.record(node.node_id).holdout
    held = (f"{one_line(k)} {number(before.get(k))} -> {number(v)}" for k, v in after.items())
    return [
        *_standing(view, node),
        ("Holdout", "\n".join(list(held)[:5])),
        ("Verified", str(verified or "")),
    ]


def _steps(view: kapso.CampaignView, node: kapso.SearchNode) -> list[str]:
    line = [node]
    while (parent := line[-1].parent_node_id) is not None:
        line.append(view.node(parent))
    told = [
        textwrap.fill(f"- node {each.node_id}: {words}", 72, subsequent_indent="  ")
        for each in reversed(line[:_LISTED_STEPS])
        if (words := one_line(each.idea or each.summary, 200))
    ]
    if told and len(line) > _LISTED_STEPS:
        told.insert(0, f"- {count(len(line) - _LISTED_STEPS, 'earlier step')}")
    return ["", "The steps, in the agent's words:", *told] if told else []


def message(
    view: kapso.CampaignView,
    node: kapso.SearchNode,
    verified: Verification | None,
    head: str | None,
) -> str:
    status, goal, start = view.status(), view.settings.goal, view.origin.commit
    measured = ""
    if start and start != head:
        measured = f"on {start[:12]}, which is not this commit's parent"
    rows = [
        *evidence(view, node, verified),
        ("Scored", measured),
        ("Campaign", f"{one_line(view.path.name)}, node {node.node_id}"),
        ("Search", f"{count(len(view.nodes), 'candidate')}, agent {status['coding_agent']}"),
        ("Cost", money(status["cumulative_cost"], status["unpriced_calls"])),
    ]
    subject = f"Apply Kapso's node {node.node_id}: {one_line(goal, 1000)}"
    rows = [("Goal", one_line(goal, 1000) if len(subject) > 72 else ""), *rows]
    wrapped = [
        (label, "\n".join(textwrap.fill(line, 62) for line in text.splitlines()))
        for label, text in rows
    ]
    trailer = f"Kapso-Commit: {node.commit}"  # by which a later `apply` finds this one
    subject = textwrap.shorten(subject, 72, placeholder="...")
    return "\n".join([subject, "", *labelled(wrapped, 9), *_steps(view, node), "", trailer]) + "\n"

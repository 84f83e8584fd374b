"""Words for what the evaluator found."""

import re
import statistics
from collections.abc import Callable

import kapso
from kapso import Assessment, Bench, Brief, SearchNode
from kapso.workflows import Evidence
from kapso_workflow_standard.history import RECENT_NODES, number, one_line, trend

_CHANGED_FILE = re.compile(r"^diff --git \"?a/(.*?)\"? \"?b/", re.MULTILINE)
_METRICS = 20
_REMARK = 300


def account(bench: Bench, result: Assessment) -> str:
    """What happened, from the score, the diff and the end of the evaluator's output."""
    brief, objective = bench.brief, bench.brief.objective
    if result.score is None:
        lines = [f"Node {brief.node_id} has no score ({result.outcome}). {result.error}"]
    else:
        before = brief.parent.score if brief.parent else objective.baseline_score
        text = f"Node {brief.node_id} has {objective.metric} {number(result.score)}"
        if before is not None:
            text += f", {trend(objective, result, brief.parent)} its parent's {number(before)}"
        lines = [f"{text}."]
    if changed := _CHANGED_FILE.findall(bench.diff()):
        lines.append(f"It changed {', '.join(changed[:8])}{' and more' * (len(changed) > 8)}.")
    if result.feedback:
        lines.append(kapso.clip(result.feedback, 1500))
    if output := result.output[-(300 if result.score is not None else 1200) :].strip():
        lines.append(f"The output ended with:\n{output}")
    return kapso.printable("\n".join(lines))


def is_account(node: SearchNode) -> bool:
    """Whether a node's feedback only retells its measurement."""
    return node.feedback.startswith(f"Node {node.node_id} has ")


def remarks(brief: Brief, evidence: Callable[[SearchNode | None], Evidence]) -> dict[int, str]:
    """By node, what the evaluator said of the last scored ones and not of the parent."""

    def words(node: SearchNode | None) -> tuple[str, str]:
        """The words, and the same without the figures that vary with each measurement."""
        found = evidence(node)
        text = one_line(found.feedback, _REMARK) or one_line(found.output[-_REMARK:], _REMARK)
        score = node.score if node else brief.objective.baseline_score
        own = "" if score is None else rf"|\b{re.escape(number(abs(score)))}\b"
        return text, re.sub(rf"\d+\.\d+{own}", "", text)

    known, new = {"", words(brief.parent)[1]}, {}
    for node in reversed(brief.history[-RECENT_NODES:]):
        if node.eligible and (said := words(node))[1] not in known:
            known.add(said[1])
            new[node.node_id] = said[0]
    return new


def only_files(diff: str, paths: tuple[str, ...]) -> str:
    """The parts of a diff that are about these files, or all of it if none is."""
    parts = re.split(r"(?m)^(?=diff --git )", diff)
    return "".join(p for p in parts if set(_CHANGED_FILE.findall(p)) & set(paths)) or diff


def figures(brief: Brief, evidence: Evidence) -> list[str]:
    """Sentences on the other metrics, the spread and the time."""
    settings, lines = brief.settings, []
    limits = " ".join([*settings.constraint, *settings.trade_off])
    names = sorted(evidence.metrics.keys() - {settings.metric}, key=lambda n: (n not in limits, n))
    if listed := [f"{one_line(n, 60)} {number(evidence.metrics[n])}" for n in names[:_METRICS]]:
        more = f", and {len(names) - _METRICS} more" * (len(names) > _METRICS)
        lines.append(f"Its other metrics: {', '.join(listed)}{more}.")
    if len(set(samples := evidence.samples)) > 1:
        lines.append(
            f"The score is noisy: {len(samples)} measurements have a standard deviation of "
            f"{statistics.stdev(samples):.3g}, so a smaller gain will hardly show."
        )
    if evidence.seconds is not None:
        # Milliseconds would only make two runs of one campaign send different prompts.
        about = f"{float(f'{evidence.seconds:.2g}'):g}" if evidence.seconds >= 1 else "under 1"
        lines.append(f"One evaluation of it takes {about} s.")
    return lines

"""A commit's subject: what changed, then the gain with its unit."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import kapso
from kapso_command_apply.evidence import Result
from kapso_plugin_support.console.limits import baseline_is_infeasible
from kapso_plugin_support.console.terminal import count, digits_for, number, one_line
from kapso_plugin_support.metric_names import is_speed, unit_in
from kapso_plugin_support.ratios import times

WIDTH = 72
_CLAUSE_END = re.compile(r"[.;:,!](?:\s|$)| [(-]| (?:so|because|which|since) ")
_OLD_VALUE = re.compile(r"\bfrom -?\d")
"""That of a later step is its parent's, which the diff does not show."""
_REASON = re.compile(r"\b(?:so|because|which|since|instead)\b[^.;]*")
_FURTHER = re.compile(r"(?i)^[^.]*(?:\b(?:and|then|plus)\b|;)|\b(?:also|additionally)\b| [-*] \w")
"""In what follows the words on one change, this tells of another."""
_MORE = ", and more"
_LINKING = re.compile(
    r"(?i)an?|the|and|or|of|to|in|into|on|at|by|for|from|with|as|that|its|than|instead|rather|per"
)


def unit_of(view: kapso.CampaignView) -> str:
    """The verdict's, that of the benchmark's rows, or the one that the metric is named after."""
    units = (case["unit"] for case in view.cases(None).values() if "unit" in case)
    return one_line(view.verdict.unit or next(units, unit_in(view.objective.metric)), 20)


def _gain(view: kapso.CampaignView, result: Result) -> str:
    objective, unit = view.objective, unit_of(view)
    before, after = result.scores(objective)
    if after is None or not result.node.eligible:
        return "no valid score"
    digits = 3 if number(before, 3) != number(after, 3) else digits_for([before, after])
    figures = " to ".join(
        number(n, digits) for n in dict.fromkeys([before, after]) if n is not None
    )
    figures = f"{figures} {unit}" if unit else f"{one_line(objective.metric, 20)} {figures}"
    remarks = []
    is_time = is_speed(unit) or unit == "s" or is_speed(objective.metric)
    if is_time and objective.beats(after, before) and (ratio := times(before, after, True)):
        remarks.append(ratio)
    elif before and 0.0005 <= abs(share := (after - before) / abs(before)) < 100:
        remarks.append(f"{share:+.1%}")
    if objective.beats(after, before):
        remarks += ["unconfirmed"] * (result.word != "improved")
    elif baseline_is_infeasible(view):
        remarks.append("within the limits")
    else:
        remarks.append("unchanged" if before == after else "worse")
    return figures + f" ({', '.join(remarks)})" * bool(remarks)


def _shortened(said: str, room: int, is_all: bool) -> str:
    """Its first clause, or as much of that as fits and ends where a phrase does.

    The gain is that of the whole patch, so words on a part of it say that there is more.
    """
    said = re.sub(r"^(I|We) |^[#*> -]+", "", said)
    words = _CLAUSE_END.split(said)[0].split()
    ends = [len(words), *(n for n in reversed(range(len(words))) if _LINKING.fullmatch(words[n]))]
    for end in (end for end in ends if end > 1 and not _LINKING.fullmatch(words[end - 1])):
        rest = _REASON.sub("", said.removeprefix(text := " ".join(words[:end])))
        text += _MORE * bool(not is_all or _FURTHER.search(rest))
        if len(text) <= room and text.count("`") % 2 == 0:
            return text[0].upper() + text[1:] if words[0].isalpha() else text
    return ""


def subject(
    view: kapso.CampaignView,
    result: Result,
    steps: Sequence[kapso.SearchNode],
    is_one_step: bool,
    files: Sequence[str],
    functions: Sequence[str],
) -> str:
    """In the words of the step that gained most, of those that the diff holds in full."""

    def gained(step: kapso.SearchNode) -> float:
        parent = step.parent_node_id
        before = view.objective.baseline_score if parent is None else view.node(parent).score
        return view.objective.utility((step.score or before or 0) - (before or 0))

    gain = _gain(view, result)
    room = WIDTH - len(gain) - 2
    paying = [step for step in sorted(steps, key=gained, reverse=True) if gained(step) > 0] or steps
    said = (
        one_line(text, 300)
        for step in paying
        for text in (step.summary, step.idea)
        if step.parent_node_id is None or not _OLD_VALUE.search(text)
    )
    where = " and ".join(one_line(PurePosixPath(name).name) for name in files[:2])
    where = where if len(files) < 3 else count(len(files), "file")
    names = " and ".join(functions) if len(functions) < 3 else ""
    plain = [f"Change {names} in {where}", f"Change {names}"] * bool(names)
    plain += [f"Change {where}", f"Change {count(len(files), 'file')}"]
    choices = (*(_shortened(text, room, is_one_step) for text in said), *plain)
    what = next((text for text in choices if 0 < len(text) <= room), plain[-1])
    return f"{what}: {gain}"

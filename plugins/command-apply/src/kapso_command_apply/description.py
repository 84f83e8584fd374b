"""A pull request's text, in Markdown. What users, agents and evaluators wrote stays text in it."""

import os
import platform
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_command_apply import evidence
from kapso_command_apply.message import Change
from kapso_command_apply.subject import unit_of
from kapso_plugin_support.console.terminal import clean, count, digits_for, money, number, one_line
from kapso_plugin_support.metric_names import unit_in

_LISTED = 20
_ROWS = 200
_UNTRIED = {
    "check": "No tests or other checks were run.",
    "compare": "Its output was not compared with that of the old code.",
    "review": "No reviewer read the patch.",
    "holdout": "It was not measured on inputs that the search never saw.",
}


def _text(words: str, limit: int = 1000) -> str:
    """With no markup, and nothing that GitHub takes for a mention, a reference or a link."""
    pieces = re.split(r"(`[^`|]+`|[^\s`|]*(?:[@#]\w|://|GH-\d)[^\s`|]*)", one_line(words, limit))
    pieces[::2] = [re.sub(r"[\\`*_\[\]<>|#~&$@]", r"\\\g<0>", piece) for piece in pieces[::2]]
    pieces[1::2] = [f"`{piece.strip('`')}`" for piece in pieces[1::2]]
    return "".join(piece or " " * (0 < n < len(pieces) - 1) for n, piece in enumerate(pieces))


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _sentences(*texts: str) -> str:
    *others, last = dict.fromkeys(filter(None, texts))
    return " ".join([*(text + "." * (text[-1] not in ".!?:") for text in others), last])


def _what(view: kapso.CampaignView, change: Change) -> list[str]:
    paths = change.merge.files()
    steps = [
        _text(_sentences(step.idea, step.summary), 600)
        + " (Only a part of this is in the patch.)" * (step not in change.steps)
        for step in change.traces[-_LISTED:]
        if step.idea or step.summary
    ]
    files = ", ".join(_text(name, 200) for name in paths[:_LISTED])
    files += f" and {len(paths) - _LISTED} more" * (len(paths) > _LISTED)
    return [
        f"The goal: {_text(view.settings.goal)}",
        *["What was done, in the coding agent's words:", _list(steps)] * bool(steps),
        f"It changes {files}.",
        *(f"{label}: {_text(text)}" for label, text in change.remarks if text),
    ]


def _row(name: str, before: float | None, after: float | None, interval: Any, unit: str) -> str:
    """`interval` is that of the change from `before` to `after`."""

    def signed(amount: float) -> str:
        return f"{amount / abs(before):+.1%}" if before else f"{amount:+.4g}"

    digits = 4 if number(before, 4) != number(after, 4) else digits_for([before, after])
    cells = [
        f"{number(n, digits)} {_text(unit) * (n is not None)}".strip() for n in (before, after)
    ]
    cells.append("" if before is None or after is None else signed(after - before))
    cells.append(" to ".join(map(signed, sorted(interval))) if interval else "")
    return f"| {' | '.join([_text(name, 100), *cells])} |"


def _figures(view: kapso.CampaignView, change: Change) -> list[str]:
    result, objective, unit = change.result, view.objective, unit_of(view)
    found: Mapping[str, Any] = result.verdict or {}
    bounds = [objective.utility(end) for end in found.get("gain_interval") or ()]
    table = ["| | Before | After | Change | Interval |", "|---|--:|--:|--:|--:|"]
    table.append(_row(objective.metric, *result.scores(objective), bounds, unit))
    rows = {name: case["score"] for name, case in view.cases(None).items() if "unit" in case}
    before, after = {**view.baseline_metrics, **rows}, {**result.metrics, **result.cases}
    names = [n for n in dict.fromkeys([*rows, *result.metrics]) if n != objective.metric]
    paired = found.get("paired_metrics") or {}
    for name in names[:_ROWS]:
        own = paired.get(name) or {"before": before.get(name), "after": after.get(name)}
        figures = own["before"], own["after"], own.get("interval")
        table.append(_row(name, *figures, unit if name in rows else unit_in(name)))
    way = "Higher" if objective.direction == "maximize" else "Lower"
    notes = [f"{way} is better in the first row{' and for each benchmark' * bool(rows)}."]
    if bounds:
        notes.append("The intervals are those of the change, from fresh pairs of runs.")
        notes += ["A row without one is from the search."] * any(n not in paired for n in names)
    shown = ("Verdict", "Holdout", "Verified", *("Better", "Worse") * (not rows))
    # The verdict's proofs have a section of their own.
    bare = attrs.evolve(result, verdict={**found, "evidence": []}) if found else result
    more = evidence.evidence(view, bare, change.verified)
    listed = (
        f"{label}: {_text(text.replace(chr(10), '; ').replace('.;', '.'))}"
        for label, text in more
        if text and label in shown
    )
    return ["\n".join(table), " ".join(notes), _list(listed)]


def _proofs(view: kapso.CampaignView, change: Change) -> tuple[list[str], list[str]]:
    """What passed, and what was not checked or did not pass."""
    result = change.result
    proofs = (result.verdict or {}).get("evidence") or ()
    done = [f"Passed ({_text(p['kind'])}): {_text(p['detail'])}" for p in proofs if p["passed"]]
    missing = [f"**{_text(p['kind'])}**: {_text(p['detail'])}" for p in proofs if not p["passed"]]
    kinds = [proof["kind"] for proof in proofs] + ["holdout"] * bool(result.holdout)
    if result.node.eligible and view.settings.check and "check" not in kinds:
        done += [f"Passed during the search: {_text(command)}" for command in view.settings.check]
        kinds.append("check")
    if result.node.eligible:
        done += [f"Within the limit: {_text(rule)}" for rule in view.settings.constraint]
    missing += [text for kind, text in _UNTRIED.items() if kind not in kinds]
    if not change.merge.is_measured and not change.verified:
        missing.append("The figures are not those of exactly this commit, which was not measured.")
    return done, [*missing, "Nothing was measured on another machine or another workload."]


def _machine(view: kapso.CampaignView) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"(?m)^model name\s*: (.*)", info.read_text()) if info.exists() else None
    words = f"{platform.system()} {platform.release()}, {model[1] if model else platform.machine()}"
    executor = view.settings.executor.type
    elsewhere = f" The measurements ran on the executor {executor}." * (executor != "local")
    return _text(
        f"{words}, {count(os.cpu_count() or 1, 'core')}, where this text was written.{elsewhere}"
    )


def _commands(view: kapso.CampaignView, change: Change) -> list[str]:
    settings, evaluator = view.settings, view.settings.evaluator
    command = evaluator.params.get("command") if evaluator else None
    if not (evaluator and isinstance(command, str)):
        again = shlex.join(["kapso", "confirm", view.path.name, str(change.result.node.node_id)])
        return ["The evaluation is no command of its own. In the campaign:", _code([again])]
    if evaluator.type == "timing":
        command = f"time sh -c {shlex.quote(command)}"
    lines = [f"export KAPSO_SEED={settings.seed} KAPSO_RESULT=/dev/stdout"]
    if any(name.endswith(".py") for name in change.merge.files()):
        lines[0] += ' PYTHONPATH="$PWD:$PWD/src"'
    scripts = [f"sh {path}" for path in change.merge.written if path.endswith(".sh")]
    compared = [*settings.probes.get("compare", ()), *scripts]
    setup = [_contained(settings.setup)] if settings.setup else []
    measure = [
        _contained(command),
        *(f"{_contained(each, True)} | git hash-object --stdin" for each in compared),
    ]
    lines += ["# With this change", *setup, *map(_contained, settings.check), *measure]
    spared = f" ':!{kapso.EVALUATION_FOLDER}'" * bool(change.merge.written)
    if head := change.merge.head:
        lines += ["# Without it", f"git restore --source={head[:12]} -- .{spared}"]
        lines += [*setup, *measure, "git restore -- ."]
    needs = [*settings.link, *[kapso.DATA_FOLDER] * bool(settings.data_dir)]
    if change.merge.lacks_evaluation:
        needs.append(kapso.EVALUATION_FOLDER)
    where = f"in {_text(change.merge.prefix)}" if change.merge.prefix else "from the top"
    lacking = f" These need {_text(', '.join(needs))}, which this change does not bring."
    return [
        f"In a clean checkout of this branch, {where}:",
        _code(lines),
        lacking.strip() * bool(needs),
    ]


def _contained(command: str, always: bool = False) -> str:
    """So that a `cd` or an `exit` in it ends with it."""
    if not (always or re.search(r"\b(cd|exit|exec|set)\b", command)):
        return command
    return f"( {command.strip()}" + ("\n)" if re.search(r"#|<<", command) else " )")


def _code(lines: Sequence[str]) -> str:
    text = clean("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}sh\n{text}\n{fence}"


def description(view: kapso.CampaignView, change: Change) -> str:
    status, (done, missing) = view.status(), _proofs(view, change)
    cost = money(status["cumulative_cost"], status["unpriced_calls"])
    made = (
        f"Kapso chose this from {count(len(view.nodes), 'candidate')} of the agent "
        f"{status['coding_agent']}. Cost: {cost}."
    )
    sections = {
        "What and why": [*_what(view, change), _text(made)],
        "Measurements": _figures(view, change),
        "Checked": [_list(done) or "Only the score."],
        "Not checked, or not passed": [_list(missing)],
        "Machine": [_machine(view)],
        "To repeat it": _commands(view, change),
    }
    blocks = (block for name, parts in sections.items() for block in (f"## {name}", *parts))
    return "\n\n".join([f"# {_text(change.subject)}", *filter(None, blocks)]) + "\n"

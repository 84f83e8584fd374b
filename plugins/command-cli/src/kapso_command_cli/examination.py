"""The checks of `kapso doctor`. They use campaigns of no iterations in a temporary folder."""

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import kapso
from kapso.folders import temporary_folder
from kapso_command_cli import breakage, summary
from kapso_command_cli.terminal import count, duration, number

_NO_AGENT = ("coding_agent=none", "role_agents=null")
_SPREADS = 3
"""How many times the baseline's spread a score has to move before that means anything."""


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str


class _SetUp:
    """A campaign's set-up, and what it told."""

    def __init__(
        self,
        config: str | None,
        given: Mapping[str, Any],
        folder: Path,
        stop: kapso.StopToken,
        overrides: Sequence[str] = (),
    ) -> None:
        self.folder, events = folder, list[kapso.Event]()
        own = [f"output={json.dumps(str(folder), ensure_ascii=False)}", "iterations=0", "repeats=1"]
        wanted = {**given, "overrides": [*given.get("overrides", ()), *own, *overrides]}
        self.error: kapso.KapsoError | None = None
        try:
            kapso.Kapso(config, on_event=events.append, stop=stop).evolve(**wanted)
        except kapso.KapsoError as error:
            self.error = error
        kapso.current_step().check()
        self.started = next((e for e in events if isinstance(e, kapso.CampaignStarted)), None)
        self.notices = [event for event in events if isinstance(event, kapso.Notice)]


def examine(
    config: str | None, given: Mapping[str, Any], stop: kapso.StopToken
) -> Iterator[Finding]:
    """Settings that cannot be read are raised, as `evolve` would raise them."""
    settings = kapso.Kapso(config).settings(**given)
    with temporary_folder() as scratch:
        # Stopped beforehand, it probes the agents and starts no step. Where there is no
        # evaluator, a set-up that went on would pay the agent to write one.
        (stopped := kapso.StopToken()).stop()
        dry = _SetUp(config, given, Path(scratch, "dry"), stopped)
        overrides = () if dry.started and settings.evaluator else _NO_AGENT
        if dry.started:
            yield Finding("agent", "ok", _agents(dry))
        yield from (Finding("set-up", "failed", n.text) for n in dry.notices if _is_empty_start(n))
        real = _SetUp(config, given, Path(scratch, "real"), stop, overrides)
        if not dry.started:
            name = "set-up" if str(dry.error) == str(real.error) else "agent"
            yield Finding(name, "failed", str(dry.error))
        if not real.started:
            if dry.started:
                yield Finding(
                    "baseline",
                    "warning",
                    "There is no evaluator, so nothing was measured. `kapso evolve` will pay the "
                    "agent to write one; to use your own, set `eval`.",
                )
            elif name == "agent":
                yield Finding("set-up", "failed", str(real.error))
            return
        for notice in real.notices:
            if _is_empty_start(notice):
                if notice not in dry.notices:
                    yield Finding("set-up", "failed", notice.text)
            elif notice.warning:
                yield Finding("set-up", "warning", notice.text)
        if real.error:
            yield Finding("baseline", "failed", f"{real.error}{_advice(str(real.error))}")
            return
        if rules := [n.text for n in real.notices if n.topic == "guards"]:
            yield Finding("guards", "ok", "\n".join(rules))
        yield from _measurements(kapso.CampaignView(real.folder), settings)


def _is_empty_start(notice: kapso.Notice) -> bool:
    return notice.topic == "empty_start"


def _agents(dry: _SetUp) -> str:
    told = "\n".join(notice.text for notice in dry.notices if notice.topic == "agent")
    return told or "There is none. Start with `-i 0`, and edit through `kapso next`."


def _advice(error: str) -> str:
    signs = ("No module named", "not found", "No such file", "No package metadata")
    return any(sign in error for sign in signs) * (
        "\nEvaluations run in a clean checkout of the last commit, with this shell's PATH. "
        "Commit or install what is missing, bring ignored files in with `link`, or build them "
        "with `setup`."
    )


def _measurements(view: kapso.CampaignView, settings: kapso.Settings) -> Iterator[Finding]:
    objective = view.objective
    if (first := objective.baseline_score) is None:
        yield Finding("baseline", "skipped", "It has no score, so there is nothing to compare.")
        return
    said = summary.baseline(first, objective.metric, objective.direction)
    yield Finding("baseline", "ok", f"{said}, in {duration(view.record(None).seconds)}")
    counts_tests = settings.evaluator and settings.evaluator.type == "pytest"
    if settings.target is not None and not objective.beats(settings.target, first):
        yield Finding("target", "warning", "The baseline reaches it, so no iteration would run.")
    elif counts_tests and (objective.metric, first) == ("score", 1):
        yield Finding("target", "warning", "Every test passes, so no candidate can score higher.")
    if (second := (yield from _noise(view, first, settings.repeats))) is not None:
        yield _sensitivity(view, second, abs(first - second))


def _noise(
    view: kapso.CampaignView, first: float, repeats: int
) -> Generator[Finding, None, float | None]:
    """Measures the baseline again, with another seed, and returns that score."""
    again = view.measure(view.baseline_commit)
    if again.error:
        cause = f"The baseline failed the second time. {again.error}\n{again.output[-2000:]}"
        yield Finding("noise", "failed", cause.strip())
        return None
    second = again.metrics[view.objective.metric]
    if not (spread := abs(first - second)):
        yield Finding("noise", "ok", f"Measured twice: {number(first)} both times.")
        return second
    told = f"Measured twice: {number(first)} and {number(second)}, a spread of {spread:.3g}"
    told += f" ({spread / max(abs(first), abs(second)):.1%})."
    if repeats > 1:
        yield Finding("noise", "ok", f"{told} With {repeats} repeats, gains are tested against it.")
    else:
        yield Finding("noise", "warning", f"{told} Set `repeats: 3`, or luck may pass for a gain.")
    return second


def _sensitivity(view: kapso.CampaignView, score: float, spread: float) -> Finding:
    name = "sensitivity"
    commit, paths = breakage.break_editable_files(view)
    if not paths:
        cause = "matches `editable` and may change" if view.settings.editable else "may change"
        return Finding(name, "warning", f"No committed file {cause}. Candidates can only add some.")
    which = paths[0] if len(paths) == 1 else f"{count(len(paths), 'file')} such as {paths[0]}"
    result = view.measure(commit, checks=False)
    if result.error:
        return Finding(name, "ok", f"With {which} broken, the evaluation fails, as it should.")
    moved = result.metrics[view.objective.metric]
    told = f"With {which} broken, the score is {number(moved)}"
    if abs(moved - score) <= _SPREADS * spread:
        return Finding(
            name,
            "failed",
            f"{told}, {'within the noise' if spread else 'as before'}: the evaluator does not see "
            "the candidate.\nIt has to run the code in its working folder, not an installed copy "
            "or one at an absolute path, and `editable` has to name that code.",
        )
    if view.objective.beats(moved, score):
        doubt = "which is better. Broken code could win: add a `check`, or make the evaluator fail."
        if not view.settings.check or not view.measure(commit).error:
            return Finding(name, "warning", f"{told}, {doubt}")
        return Finding(name, "ok", f"{told}, and a `check` fails.")
    if spread:
        return Finding(name, "warning", f"{told}, which may be noise. A failure would be clearer.")
    return Finding(name, "ok", f"{told}, so the evaluator sees the candidate.")

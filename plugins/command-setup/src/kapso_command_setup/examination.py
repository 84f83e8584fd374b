"""The checks of `kapso doctor`. They use campaigns of no iterations in a temporary folder."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso.folders import temporary_folder
from kapso_command_setup.agent_checks import check_agents
from kapso_command_setup.findings import Finding
from kapso_command_setup.rule_checks import check_kept_files
from kapso_command_setup.score_checks import measurements
from kapso_plugin_support.metric_names import likely_direction, likely_objective

_NO_AGENT = ("coding_agent=none", "role_agents=null")
_FAILING = {"empty_start": "set-up", "doubt": "direction"}
"""The topics of the warnings that fail a check, with the name of that check."""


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
        own = [
            f"output={json.dumps(str(folder), ensure_ascii=False)}",
            "iterations=0",
            "repeats=1",
            "reporters=null",
        ]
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
    config: str | None, given: Mapping[str, Any], stop: kapso.StopToken, call: bool
) -> Iterator[Finding]:
    """Settings that cannot be read are raised, as `evolve` would raise them."""
    settings = kapso.Kapso(config).settings(**given)
    with temporary_folder() as scratch:
        # Stopped beforehand, it probes the agents and starts no step. Where there is no
        # evaluator, a set-up that went on would pay the agent to write one.
        (stopped := kapso.StopToken()).stop()
        dry = _SetUp(config, given, Path(scratch, "dry"), stopped)
        overrides: tuple[str, ...] = () if dry.started and settings.evaluator else _NO_AGENT
        if dry.started:
            yield Finding("agent", "ok", _agents(dry))
        if "confirm" in settings.judge.params:  # the checks measure again by themselves
            overrides += ("judge.params.confirm=false",)
        real = _SetUp(config, given, Path(scratch, "real"), stop, overrides)
        for notice in dict.fromkeys([*dry.notices, *real.notices]):
            if notice.topic in _FAILING:
                yield Finding(_FAILING[notice.topic], "failed", notice.text)
        if dry.started:
            yield from check_agents(dry.started.settings, call, dry.folder)
        else:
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
            if notice.warning and notice.topic not in (*_FAILING, "noise", "holdout", "artifact"):
                yield Finding("set-up", "warning", notice.text)
        if real.error:
            yield Finding("baseline", "failed", f"{real.error}{_advice(real.error)}")
            return
        if rules := [n.text for n in real.notices if n.topic == "guards"]:
            yield Finding("guards", "ok", "\n".join(rules))

        def holdout_needs_keep() -> bool:
            bare = _SetUp(config, given, Path(scratch, "bare"), stop, (*overrides, "keep=null"))
            return not bare.error and bool(
                kapso.CampaignView(bare.folder).record(None).probe("holdout").error
            )

        view = kapso.CampaignView(real.folder)
        if not settings.evaluator:  # the suite that was found may have brought settings
            settings = attrs.evolve(view.settings, repeats=settings.repeats, judge=settings.judge)
        with kapso.Kapso(stop=stop).variants(real.folder, None) as variants:
            unclear = (n.text for n in real.notices if n.warning and n.topic == "holdout")
            yield from measurements(view, settings, variants, next(unclear, ""))
        yield from check_kept_files(view, holdout_needs_keep)


def _agents(dry: _SetUp) -> str:
    told = "\n".join(notice.text for notice in dry.notices if notice.topic == "agent")
    return told or "There is none. Start with `-i 0`, and edit through `kapso next`."


def _line_to_add(names: Sequence[str]) -> str:
    name = likely_objective(names)
    lines = [
        f"metric: {name if re.fullmatch(r'[A-Za-z][A-Za-z0-9_./-]*', name) else json.dumps(name)}"
    ]
    lines.append(f"direction: {likely_direction(name)}")
    return "\n  ".join(["\nName the one to optimize in kapso.yaml, for example:", *lines])


def _advice(error: kapso.KapsoError) -> str:
    if isinstance(error, kapso.BaselineError) and error.metrics:
        return _line_to_add(list(error.metrics))
    signs = ("No module named", "not found", "No such file", "No package metadata")
    return any(sign in str(error) for sign in signs) * (
        "\nEvaluations run in a clean checkout of the last commit, with this shell's PATH. "
        "Commit or install what is missing, bring ignored files in with `link`, or build them "
        "with `setup`."
    )

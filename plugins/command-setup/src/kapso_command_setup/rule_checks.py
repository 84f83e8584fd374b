"""The checks of `kapso doctor` on constraints, stages and artifacts, against the baseline."""

from collections.abc import Callable, Iterator

import kapso
from kapso.judging import Constraint
from kapso_command_setup.findings import Finding
from kapso_plugin_support.console.terminal import count, duration, number

_WORTH_TELLING = 1.0
"""Seconds below which the time of a stage is mostly that of starting a program."""


def _constraints(view: kapso.CampaignView) -> Iterator[Finding]:
    seen = view.baseline_metrics
    for text in view.settings.constraint:
        rule = Constraint.parse(text)
        if rule.metric == "each" and rule.metric not in seen:
            yield Finding("constraint", "ok", f"`{text}` applies to {len(view.cases(None))} rows.")
        elif breach := rule.breach(seen, seen):
            told = f"The baseline breaks `{text}`. {breach} Only a candidate that keeps it can win."
            yield Finding("constraint", "warning", told)
        else:
            value, limit = number(seen[rule.metric]), number(rule.limit(seen))
            told = f"`{text}` holds: the baseline has {value}, and the limit is {limit}."
            yield Finding("constraint", "ok", told)


def _stages(view: kapso.CampaignView, full_seconds: float) -> Iterator[Finding]:
    times = [step.seconds for step in view.steps(None) if step.step == "stage"]
    measured = zip(view.settings.stages, view.record(None).stage_scores, times, strict=False)
    for position, (stage, score, seconds) in enumerate(measured, 1):
        told = f"At stage {position} the baseline has {number(score)}, in {duration(seconds)}."
        told += f" A child needs {number(bar := stage.bar(view.objective, score))} to go on."
        if view.objective.beats(bar, score):
            advice = (
                "Smaller gains would be pruned, and never built on. To keep them, put "
                "`within: 20%` in the place of `reach`."
            )
            yield Finding("stages", "warning", f"{told}\n{advice}")
        elif seconds > max(full_seconds, _WORTH_TELLING):
            advice = f"The full evaluation takes {duration(full_seconds)}, so this saves no time."
            yield Finding("stages", "warning", f"{told}\n{advice}")
        else:
            yield Finding("stages", "ok", told)


def _artifacts(view: kapso.CampaignView) -> Iterator[Finding]:
    files = view.artifacts(None)
    for pattern in (pattern for pattern in view.settings.artifact if pattern[0] != "!"):
        if not (names := [name for name in files if kapso.matches(name, [pattern])]):
            told = (
                f"Of the baseline, no file is kept for `{pattern}`. The evaluation has to write "
                "it inside its checkout, as a file and not a link."
            )
            yield Finding("artifact", "warning", told)
            continue
        size = sum(path.stat().st_size for name in names if (path := files[name]))
        which = names[0] if len(names) == 1 else f"{count(len(names), 'file')} such as {names[0]}"
        yield Finding("artifact", "ok", f"`{pattern}` keeps {which}, of {size:,} bytes.")


def check_kept_files(
    view: kapso.CampaignView, holdout_needs_keep: Callable[[], bool]
) -> Iterator[Finding]:
    """`holdout_needs_keep` measures the baseline again, so it is asked only where in doubt."""
    settings, own = view.settings, view.artifacts(None)
    if not (holdout := str(settings.probes.get("holdout") or "")):
        return
    paths = [path.removeprefix("./").rstrip("/") for path in settings.keep]
    paths = [p for p in paths if p not in own and not kapso.matches(f"{p}/x", settings.artifact)]
    # Beside artifacts, a kept path may well be a cache.
    plain = [
        path
        for path in paths
        if not own or (path in holdout and not any(name.startswith(f"{path}/") for name in own))
    ]
    passed = (
        view.objective.baseline_score is not None and not view.record(None).probe("holdout").error
    )
    for path in plain or (paths if paths and passed and holdout_needs_keep() else ()):
        told = (
            f"`keep` leaves in {path} what any candidate wrote last. If the holdout reads a "
            "result there, such as weights, it may score another node's. To give it the "
            f"node's own, put `artifact: {path}` in the place of `keep`."
        )
        yield Finding("keep", "warning", told)


def check_rules(view: kapso.CampaignView, full_seconds: float) -> Iterator[Finding]:
    """For a baseline that has a score, which took `full_seconds`."""
    yield from _constraints(view)
    yield from _stages(view, full_seconds)
    yield from _artifacts(view)

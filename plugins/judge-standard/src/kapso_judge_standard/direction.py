"""Doubts the default direction where the goal or the metric's name speaks against it."""

import re

import kapso
from kapso_plugin_support.metric_names import suggested_direction


def doubt_direction(survey: kapso.Survey) -> tuple[str, ...]:
    settings = survey.settings
    if not settings.evaluator:  # whoever writes it names the direction
        return ()
    counts_tests = settings.evaluator.type == "pytest"
    if settings.direction != "maximize" or survey.direction_stated or counts_tests:
        return ()
    metric, goal = settings.metric.lower(), settings.goal.lower()
    by_name = suggested_direction(settings.metric)
    if by_name == "maximize":
        return ()
    lowering = rf"\b(lower|reduce|decrease|cut|shrink)\b[^.]{{0,40}}\b{re.escape(metric)}\b"
    by_goal = re.search(rf"\bminimi[sz]|{lowering}", goal) and not re.search(r"\bmaximi[sz]", goal)
    if not (by_goal or by_name):
        return ()
    return (
        f"A higher {settings.metric} counts as better, which is only the default, and the "
        f"{'goal' if by_goal else 'name'} suggests the opposite. Give --minimize, or --maximize "
        "if higher is meant.",
    )

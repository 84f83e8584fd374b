"""Doubts the default direction where the goal or the metric's name speaks against it."""

import re

import kapso

_LOWER = re.compile(
    r"loss(es)?|err(ors?)?|r?mse|mae|mape|nll|ppl|perplexity|bpb|bpc|wer|cer|regret|penalty|cost"
    r"|latency|(run)?time|elapsed|duration|seconds|secs?|[mnu]s|p\d\d|cycles|instructions"
    r"|size|bytes|[kmg]i?b|memory|rss|allocs?|failed|failures|violations|makespan"
)
_HIGHER = re.compile(
    r"neg(ative)?|inv(erse)?|reduction|saved|savings?|speedup|throughput|accuracy|acc|f1|auc|reward"
    r"|precision|recall|coverage|passed|fitness|combined|ops|[qrf]ps"
)
_RATE = re.compile(r"(per.?|/)s(ec(ond)?)?$")


def doubt_direction(survey: kapso.Survey) -> tuple[str, ...]:
    settings = survey.settings
    counts_tests = settings.evaluator and settings.evaluator.type == "pytest"
    if settings.direction != "maximize" or survey.direction_stated or counts_tests:
        return ()
    metric, goal = settings.metric.lower(), settings.goal.lower()
    words = re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", settings.metric).lower())
    if any(map(_HIGHER.fullmatch, words)) or _RATE.search(metric):
        return ()
    lowering = rf"\b(lower|reduce|decrease|cut|shrink)\b[^.]{{0,40}}\b{re.escape(metric)}\b"
    by_goal = re.search(rf"\bminimi[sz]|{lowering}", goal) and not re.search(r"\bmaximi[sz]", goal)
    if not (by_goal or ("score" not in words and any(map(_LOWER.fullmatch, words)))):
        return ()
    return (
        f"A higher {settings.metric} counts as better, which is only the default, and the "
        f"{'goal' if by_goal else 'name'} suggests the opposite. Give --minimize, or --maximize "
        "if higher is meant.",
    )

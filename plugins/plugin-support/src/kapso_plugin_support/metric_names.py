"""What the name of a metric suggests."""

import re
from collections.abc import Sequence
from typing import Literal

Direction = Literal["maximize", "minimize"]

_LOWER = re.compile(
    r"loss(es)?|err(ors?)?|r?mse|mae|mape|nll|ppl|perplexity|bpb|bpc|wer|cer|regret|penalty|cost"
    r"|latency|(run)?time|elapsed|duration|seconds|secs?|[mnu]s|p\d\d|cycles|instructions"
    r"|size|length|bytes|[kmg]i?b|mem(ory)?|rss|allocs?|tokens|complexity|distance"
    r"|failed|failures|violations|makespan"
)
_MERIT = re.compile(r"score|fitness|reward|acc(uracy)?|f1|auc|speedup|throughput")
_HIGHER = re.compile(
    r"neg(ative)?|inv(erse)?|reduction|saved|savings?|speedup|throughput|acc(uracy)?|f1|auc|reward"
    r"|precision|recall|coverage|passed|fitness|combined|ops|[qrf]ps"
)
_RATE = re.compile(r"(per.?|/)s(ec(ond)?)?$", re.IGNORECASE)
_WHOLE = re.compile(r"overall|combined|composite|total|final")
_SPEED = re.compile(
    r"\b(?:(?:run|wall|cpu)?time|latency|elapsed|duration|(?:milli|micro|nano)?sec(?:ond)?s?"
    r"|[mnuµ]s|cycles|instructions|speed(?:up)?|throughput|thrpt|ops|[qrft]ps|hz|[gt]?flops)\b"
    r"|(?:per |/)s$"
)


_UNITS = {u.lower(): u for u in ("s", "ms", "us", "ns", "bytes", "kB", "MB", "GB")}
_UNITS |= {"seconds": "s", "second": "s", "secs": "s", "sec": "s", "percent": "%", "pct": "%"}


def unit_in(name: str) -> str:
    """The one that ends a name such as `parse_ms` or `tokens_per_second`."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z]|[KMG]B)", " ", name).replace("/", " per ")
    match re.findall(r"[a-z\d]+", spaced.lower()):
        case [*_, amount, "per", each]:
            return f"{_UNITS.get(amount, amount)}/{_UNITS.get(each, each)}"
        case [*before, last] if "per" not in before:
            return _UNITS.get(last, "")
    return ""


def after_a_gain(unit: str | None) -> str:
    """What follows the number of a difference."""
    return " percentage points" if unit == "%" else f" {unit}" * bool(unit)


def is_speed(name: str) -> bool:
    """Whether a metric or a unit is a time or a rate."""
    return bool(_SPEED.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.-]", " ", name).lower()))


def _has(name: str, word: re.Pattern[str]) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])(?!B\b)", " ", name)
    return any(map(word.fullmatch, re.findall(r"[a-z\d]+", spaced.lower())))


def suggested_direction(name: str) -> Direction | None:
    """None if the name tells nothing, as `score` and `error_score` do."""
    if _has(name, _HIGHER) or _RATE.search(name):
        return "maximize"
    return "minimize" if _has(name, _LOWER) and not _has(name, _MERIT) else None


def likely_direction(name: str) -> Direction:
    return suggested_direction(name) or "maximize"


def likely_objective(names: Sequence[str]) -> str:
    def signs(name: str) -> tuple[bool, ...]:
        is_plain = bool(_MERIT.fullmatch(name))
        return _has(name, _MERIT), _has(name, _WHOLE), is_plain, _has(name, _LOWER)

    return max(names, key=signs)

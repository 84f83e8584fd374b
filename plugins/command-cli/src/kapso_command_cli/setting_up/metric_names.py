"""What the name of a metric suggests."""

import re
from collections.abc import Sequence

_LOWER_IS_BETTER = re.compile(
    r"loss|err|errors?|r?mse|mae|perplexity|ppl|cost|latency|(run)?time|seconds|ms|duration|"
    r"elapsed|size|length|bytes|kb|mb|mem|memory|tokens|complexity|distance"
)
_MERIT = re.compile(r"score|fitness|reward|acc|accuracy|f1|auc|speedup|throughput")
_WHOLE = re.compile(r"overall|combined|composite|total|final")


def _has(name: str, word: re.Pattern[str]) -> bool:
    return any(map(word.fullmatch, re.split(r"[\W_]+", name.casefold())))


def likely_direction(name: str) -> str:
    return "minimize" if _has(name, _LOWER_IS_BETTER) and not _has(name, _MERIT) else "maximize"


def likely_objective(names: Sequence[str]) -> str:
    def signs(name: str) -> tuple[bool, ...]:
        is_plain = bool(_MERIT.fullmatch(name))
        return _has(name, _MERIT), _has(name, _WHOLE), is_plain, _has(name, _LOWER_IS_BETTER)

    return max(names, key=signs)

"""Reads how many problems mypy and ruff found."""

import re

import attrs

_METRIC = re.compile(r"(?:\w+[_ .-])?(?:error|issue|problem|violation|finding)s?", re.IGNORECASE)
_SUMMARIES = (
    re.compile(r"Found ([0-9]{1,9}) errors? in [0-9]+ files? \(.*\)|Success: no issues found .*"),
    re.compile(
        r"Found (?:[0-9]+ errors? \([0-9]+ fixed, )?([0-9]{1,9}) (?:errors?|remaining\))\."
        r"|All checks passed!"
    ),
)
_ABOUT_FIXES = re.compile(r"\[\*\] [0-9]+ fixable.*|No fixes available.*")
_UNPARSED = re.compile(
    r"^invalid-syntax:|:[0-9]+: (?:invalid-syntax|SyntaxError):|prevented further checking\)$",
    re.MULTILINE,
)


@attrs.frozen
class Count:
    problems: int
    checkers: int
    unparsed: int
    """Errors that kept code from being checked, and so hide others."""
    is_last: bool
    """True if nothing ran afterwards, so that exit status 1 is the checker's."""


def count_in(text: str, metric: str) -> Count | None:
    """The sum of each tool's last summary, if the metric is such a count and no line gives it."""
    own = rf"""^(?:METRIC |\{{.*)?["']?{re.escape(metric)}["']? *[:=] *[0-9]"""
    if not _METRIC.fullmatch(metric) or re.search(own, text, re.IGNORECASE | re.MULTILINE):
        return None
    counts: dict[re.Pattern[str], int] = {}
    is_last = False
    for line in filter(None, map(str.strip, text.split("\n"))):
        found = {tool: got for tool in _SUMMARIES if (got := tool.fullmatch(line))}
        counts |= {tool: int(got[1] or 0) for tool, got in found.items()}
        if not _ABOUT_FIXES.fullmatch(line):
            is_last = any(counts[tool] for tool in found)
    unparsed = len(_UNPARSED.findall(text))
    return Count(sum(counts.values()), len(counts), unparsed, is_last) if counts else None

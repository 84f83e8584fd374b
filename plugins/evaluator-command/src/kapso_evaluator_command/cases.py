"""Tells the cases in a result file from its metrics."""

from collections.abc import Mapping, Sequence
from typing import Any


def _is_case(value: Any) -> bool:
    return "score" in value if isinstance(value, dict) else isinstance(value, int | float)


def take_cases(written: dict[str, Any], named: Sequence[str]) -> dict[str, Any]:
    """Removes `cases`, unless it is something else by that name, such as a count."""
    if not isinstance(cases := written.get("cases"), dict):
        return {}
    holds_metric = any(name.casefold().startswith("cases.") for name in named)
    is_cases = (all if holds_metric else any)(map(_is_case, cases.values()))
    return written.pop("cases") if is_cases else {}


def named_among(cases: Mapping[str, Any], named: Sequence[str]) -> dict[str, Any]:
    """The cases that hold a metric of `named`, such as `cases.large` or `cases.large.seconds`."""
    wanted = [f"{name.casefold()}." for name in named]
    by_path = {f"cases.{name.strip()}": case for name, case in cases.items()}
    return {
        path: case
        for path, case in by_path.items()
        if any(name.startswith(f"{path.casefold()}.") for name in wanted)
    }

"""Tells the cases in a result file from its metrics."""

from collections.abc import Mapping, Sequence
from typing import Any


def _is_case(value: Any) -> bool:
    return "score" in value if isinstance(value, dict) else isinstance(value, int | float)


def _by_name(listed: list[Any]) -> dict[str, Any]:
    """Each under its `name` or `id`, or as the second of a pair, or else under its position."""
    cases = {}
    for position, case in enumerate(listed):
        name: Any = position
        value = case
        if isinstance(case, dict):
            name = case.get("name", case.get("id", position))
        elif isinstance(case, list) and len(case) == 2 and isinstance(case[0], str):
            name, value = case
        key = str(name)
        while key in cases:
            key += f" #{position}"
        cases[key] = value
    return cases


def take_cases(written: dict[str, Any], named: Sequence[str]) -> dict[str, Any]:
    """Removes `cases`, unless it is something else by that name, such as a count."""
    if isinstance(cases := written.get("cases"), list):
        cases = _by_name(cases)
    if not isinstance(cases, dict):
        return {}
    holds_metric = any(name.casefold().startswith("cases.") for name in named)
    if not (all if holds_metric else any)(map(_is_case, cases.values())):
        return {}
    del written["cases"]
    return cases


def named_among(cases: Mapping[str, Any], named: Sequence[str]) -> dict[str, Any]:
    """The cases that hold a metric of `named`, such as `cases.large` or `cases.large.seconds`."""
    wanted = [f"{name.casefold()}." for name in named]
    by_path = {f"cases.{name.strip()}": case for name, case in cases.items()}
    return {
        path: case
        for path, case in by_path.items()
        if any(name.startswith(f"{path.casefold()}.") for name in wanted)
    }

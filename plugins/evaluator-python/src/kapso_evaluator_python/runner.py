"""Calls a module's `evaluate` and writes what it returned as JSON.

This is a script for the user's own interpreter, which may be older and need not have Kapso.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import math
import os
import re
import reprlib
import sys
import traceback
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

MAX_METRICS = 200
MAX_TEXT = 4000
MAX_FEEDBACK = 20_000
MAX_COST = 1e9
MAX_CASES = 10_000
NO_ERROR = re.compile(r"|none|null|false|ok|n/a|nan|[-+]?[0-9.]+(e[-+]?[0-9]+)? ?%?", re.I)
NO_CASES = "The returned 'cases' holds no case. Each is a number, or a dict with 'score'."
COST_IS_MONEY = (
    "The 'cost' that evaluate() returns counts as dollars spent. If it is something else, such "
    "as the length of a route, give it another name."
)


def _plain(value: Any) -> Any:
    """A scalar of NumPy or PyTorch as Python's own."""
    with contextlib.suppress(AttributeError, TypeError, ValueError, RuntimeError):
        return value.item()
    return value


def _as_number(value: Any) -> float | None:
    """Takes the scalars of NumPy and PyTorch too, but no boolean."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        value = _plain(value)
        if not isinstance(value, (bool, str, bytes)):
            return float(value)
    return None


def _as_text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if len(text) <= MAX_TEXT else f"{text[:1000]}\n[...]\n{text[1000 - MAX_TEXT :]}"


def _is_error(value: Any) -> bool:
    """False for a number, or several, which make a metric that is called `error`."""
    if isinstance(value, (str, bytes)):
        return not NO_ERROR.fullmatch(_as_text(value).strip())
    if isinstance(value, Mapping):
        if any(_as_number(item) is not None for item in value.values()):
            return _is_error(value.get("message"))
        return any(map(_is_error, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_is_error, value))
    return _plain(value) is True or isinstance(value, BaseException)


def _reported_error(remarks: Mapping[str, Any]) -> str | None:
    for name, value in remarks.items():
        if str(name).casefold() in ("error", "error_message") and _is_error(value):
            text = repr(value) if isinstance(value, BaseException) else _as_text(value)
            return f"The evaluation reported an error: {text}"
    return None


def _metrics(values: Mapping[str, Any], metric: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A report of the finite numbers, and the other values."""
    metrics: dict[str, float] = {}
    wanted: dict[str, float] = {}
    report: dict[str, Any] = {"error": None, "warnings": []}
    remarks = {}
    for name, value in values.items():
        number, is_wanted = _as_number(value), name.casefold() == metric.casefold()
        if number is not None and math.isfinite(number):
            (wanted if is_wanted else metrics)[name] = number
        elif is_wanted:
            report["error"] = (
                f"The metric {metric!r} is {reprlib.repr(value)}, not a finite number."
            )
        elif value is not None:
            remarks[name] = value
    if (count := len(wanted) + len(metrics)) > MAX_METRICS:
        report["warnings"].append(
            f"The evaluation gave {count} metrics. Only {MAX_METRICS} are kept, the first ones."
        )
    report["metrics"] = dict([*wanted.items(), *metrics.items()][:MAX_METRICS])
    return report, remarks


def _stage_score(values: Mapping[str, Any]) -> Any:
    if "combined_score" in values:
        return values["combined_score"]
    found = (_as_number(value) for name, value in values.items() if name != "error")
    numbers = [number for number in found if number is not None]
    return sum(numbers) / len(numbers) if numbers else None


def _fields(case: Any) -> Mapping[str, Any]:
    """Also of a dataclass or a named tuple."""
    if isinstance(case, Mapping):
        return case
    names = ("name", "id", "score", "feedback") if hasattr(case, "score") else ()
    return {name: getattr(case, name) for name in names if hasattr(case, name)} or {"score": case}


def _listed(given: Any) -> Iterator[tuple[Any, Any]]:
    """Each case with its name: its key, its `name` or `id`, or else its position."""
    if hasattr(given, "columns") and hasattr(given, "to_dict"):  # a table of pandas
        given = given.to_dict("records")
    if hasattr(given, "items"):
        yield from given.items()
    elif isinstance(given, Iterable) and not isinstance(given, (str, bytes)):
        for position, case in enumerate(given if getattr(given, "ndim", 1) else ()):
            if type(case) in (list, tuple) and len(case) == 2 and isinstance(case[0], str):
                yield case[0], case[1]
            else:
                fields = _fields(case)
                yield fields.get("name", fields.get("id", position)), case


def _case(given: Any) -> dict[str, Any]:
    """A score that is no number stays as text, for the message that refuses it."""
    fields = _fields(given)
    score, feedback = _plain(fields.get("score")), fields.get("feedback")
    number = float(score) if isinstance(score, bool) else _as_number(score)
    return {
        "score": _as_text(score) if number is None else number,
        "feedback": "" if feedback is None else _as_text(feedback),
    }


def _take_cases(values: dict[str, Any]) -> dict[str, Any]:
    """Removes `cases`, unless it is something else by that name, such as a count."""
    cases = {}
    for position, (name, case) in enumerate(_listed(values.get("cases"))):
        key = str(name)
        while key in cases:
            key += f" #{position}"
        cases[key] = _case(case)
    if all(isinstance(case["score"], str) for case in cases.values()):
        return {}
    del values["cases"]
    return cases


def _report(returned: Any, metric: str, flags: Sequence[str]) -> dict[str, Any]:
    given = getattr(returned, "metrics", returned)
    if not isinstance(given, Mapping):
        wanted = "a dict, or an object with metrics and artifacts"
        return {"error": f"evaluate() returned {reprlib.repr(returned)}. It must return {wanted}."}
    values = {str(key): value for key, value in given.items()}
    # Where the cost of a route or a plan is what is optimized, it is not money spent.
    is_money = "dollars" in flags and metric.casefold() != "cost"
    cost = _as_number(values.get("cost")) if is_money else None
    cases = _take_cases(values) if "cases" in flags else {}
    retry = None if metric.casefold() == "retry" else _plain(values.pop("retry", None))
    if "cascade" in flags:
        values[metric] = _stage_score(values)
    report, remarks = _metrics(values, metric)
    artifacts = getattr(returned, "artifacts", None) or {}
    failure = _reported_error(remarks) or _reported_error(artifacts)
    lines = (f"{name}: {_as_text(value)}" for name, value in {**remarks, **artifacts}.items())
    report["feedback"] = "\n".join(lines)[:MAX_FEEDBACK]
    if cost is not None and not 0 <= cost <= MAX_COST:
        failure = f"The returned 'cost' must be dollars, from 0 to 1e9, not {cost:g}."
    elif cost:
        report["cost"] = cost
        report["warnings"].append(COST_IS_MONEY)
    if "cases" in flags and isinstance(left := values.get("cases"), (Mapping, list)) and left:
        report["warnings"].append(NO_CASES)
    if len(cases) > MAX_CASES:
        failure = f"The evaluation gave {len(cases):,} cases, and the limit is {MAX_CASES:,}."
    seconds = 0.0 if retry is None or retry is False else _as_number(retry)
    if retry is True or (seconds and 0 < seconds < 1e9):
        report["retry"] = seconds or True
        failure = f"The evaluation asked to be tried again later. {failure or ''}".strip()
    elif seconds != 0:
        failure = f"The returned 'retry' must be True or seconds, not {reprlib.repr(retry)}."
    return {**report, "metrics": {}, "error": failure} if failure else {**report, "cases": cases}


def _awaited(returned: Any) -> Any:
    if not isinstance(returned, Awaitable):
        return returned
    import asyncio  # here, since most evaluations need not pay for it

    # Unlike asyncio.run, this does not wait for threads that the module gave up on.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete(returned)


def _evaluate(
    path: Path, function: str, program: str, metric: str, flags: Sequence[str]
) -> dict[str, Any]:
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if Path(entry) != here)]
    sys.argv[:] = [str(path)]
    if importlib.util.find_spec("openevolve") is None:
        # Also for the processes that the module starts.
        sys.path.append(str(here / "stand_in"))
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [inherited, sys.path[-1]]))
    # Under its own name, the workers of a process pool can import the module again.
    name = "evaluation_module" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        return {"error": f"{path.name} is not a Python module: its name must end in .py."}
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        return {"error": f"{path.name} has no function {function}(program_path)."}
    return _report(_awaited(getattr(module, function)(program)), metric, flags)


def main(
    module: str, function: str, program: str, metric: str, destination: str, *flags: str
) -> None:
    try:
        report = _evaluate(Path(module), function, program, metric, flags)
    except Exception as error:
        traceback.print_exc()
        report = {"error": f"The evaluation raised {type(error).__name__}: {_as_text(error)}"}
    # In a file of their own, since they may be many times larger than a result file.
    Path(f"{destination}.cases").write_text(json.dumps(report.pop("cases", {})))
    Path(destination).write_text(json.dumps(report))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # A thread that the module gave up on must not hold back a finished result.


if __name__ == "__main__":
    main(*sys.argv[1:])

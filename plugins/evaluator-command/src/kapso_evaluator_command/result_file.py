"""Reads the file that a command wrote to `KAPSO_RESULT`."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso.folders import temporary_folder
from kapso_evaluator_command.cases import named_among, take_cases
from kapso_evaluator_command.readings import Readings
from kapso_evaluator_command.scores import reported, result_of

MAX_COST = 1e9
MAX_BYTES = 1 << 20
MAX_BYTES_WITH_DETAILS = 64 << 20

_NO_CASES = "The result file's 'cases' holds no case. Each is a number, or an object with 'score'."
_ITEM = rb"[-+.0-9eE\s]++"
_LONG_LIST = re.compile(rb"(\[(?:%b,){99}%b),[-+.0-9eE\s,]*+\]" % (_ITEM, _ITEM))


class UnreadableError(Exception):
    """The file does not hold one JSON object of a size that is read."""


def _without_cases(content: bytes) -> tuple[bytes, dict[str, Any]]:
    try:
        written = json.loads(content) if b'"cases"' in content else None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The result file cannot be read: {error}") from None
    if not (isinstance(written, dict) and isinstance(written.get("cases"), dict | list)):
        return content, {}
    cases = {"cases": written.pop("cases")}
    return json.dumps(written).encode(), cases


def _load(path: Path) -> dict[str, Any] | None:
    if not path.is_file() or (size := path.stat().st_size) <= MAX_BYTES:
        return kapso.read_result_file(path)
    if size > MAX_BYTES_WITH_DETAILS:
        raise ValueError(
            "The result file is too large: it may hold 1 MiB, or 64 MiB with its cases and samples."
        )
    # pytest-benchmark lists every one of its rounds, which makes megabytes of a small result.
    with temporary_folder() as folder:
        try:
            content = path.read_bytes()
        except OSError:
            return kapso.read_result_file(path)  # for its message
        content, cases = _without_cases(_LONG_LIST.sub(rb"\1]", content))
        if len(content) > MAX_BYTES:
            return kapso.read_result_file(path)
        (shortened := folder / path.name).write_bytes(content)
        return (kapso.read_result_file(shortened) or {}) | cases


def text_of(path: Path) -> str:
    """For the readers of suites, whose results need not be one JSON object."""
    with contextlib.suppress(OSError):  # which `read_result` reports
        if path.is_file() and path.stat().st_size <= MAX_BYTES_WITH_DETAILS:
            return _LONG_LIST.sub(rb"\1]", path.read_bytes()).decode("utf-8-sig", "replace")
    return ""


def _take(written: dict[str, Any], key: str, metric: str) -> Any:
    """Where the cost of a route or a plan is what is optimized, it is not money spent."""
    return 0 if metric.casefold() == key else written.pop(key, None) or 0


def read_result(
    path: Path, request: kapso.EvaluationRequest, has_cases: bool
) -> kapso.EvaluationResult | None:
    """None if the command wrote nothing."""
    try:
        if (written := _load(path)) is None:
            return None
    except ValueError as error:
        raise UnreadableError(str(error)) from None
    metric, named = request.metric, (request.metric, *request.other_metrics)
    if cases := take_cases(written, named) if has_cases else {}:
        written |= named_among(cases, named)
    is_named = any(name.casefold().startswith("cases.") for name in named)
    is_lost = has_cases and isinstance(written.get("cases"), dict | list) and written["cases"]
    feedback = written.pop("feedback", None) or ""
    if isinstance(feedback, list):
        feedback = "\n".join(map(str, feedback))
    cost, retry = _take(written, "cost", metric), _take(written, "retry", metric)
    if type(cost) not in (int, float) or not 0 <= cost <= MAX_COST:
        return kapso.EvaluationResult(
            error=f"The result file's 'cost' must be dollars, from 0 to 1e9, not {cost!r:.60}."
        )
    readings = Readings(metric)
    if not isinstance(retry, int | float) or not 0 <= retry < 1e9:
        result = kapso.EvaluationResult(
            error=f"The result file's 'retry' must be true or seconds, not {retry!r:.60}."
        )
    elif retry:
        readings.add_object(written)
        cause = f" {reported(readings.last_error)}" if readings.last_error else ""
        result = kapso.EvaluationResult(
            error=f"The evaluation asked to be tried again later.{cause}",
            retry=retry is True or float(retry),
        )
    else:
        readings.add_object(written)
        result = attrs.evolve(result_of(readings, readings.named), cases=cases)
    warnings = (*result.warnings, _NO_CASES) if is_lost and not is_named else result.warnings
    return attrs.evolve(result, feedback=str(feedback), cost=float(cost), warnings=warnings)

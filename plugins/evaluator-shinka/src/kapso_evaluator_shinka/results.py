"""Reads `correct.json` and `metrics.json`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import kapso

MAX_BYTES = 64 << 20
_MAX_DEPTH, _MAX_TEXT = 5, 4000


def _load(path: Path) -> dict[str, Any]:
    """Raises ValueError with words that quote nothing of the file."""
    if not path.is_file():
        raise ValueError(f"The evaluation wrote no {path.name} into its --results_dir.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path.name} is larger than the limit of 64 MiB.")
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{path.name} cannot be read: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path.name} must hold one JSON object.")
    return value


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and prefix.count(".") < _MAX_DEPTH:
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e308)


def _shown(written: Mapping[str, Any], named: Sequence[str]) -> tuple[dict[str, float], str]:
    """The metrics and the feedback. Outside `public`, only the score and what is `named` count."""
    public = dict(_flat(written["public"])) if isinstance(written.get("public"), dict) else {}
    wanted = {"combined_score", *(name.casefold() for name in named)}
    rest = _flat({name: value for name, value in written.items() if name != "private"})
    values = public | {name: value for name, value in rest if name.casefold() in wanted}
    text = written.get("text_feedback") or []
    lines = [*map(str, text)] if isinstance(text, list) else [str(text)]
    lines += [
        f"{name}: {kapso.clip(kapso.redact(str(value)), _MAX_TEXT)}"
        for name, value in values.items()
        if not _is_number(value)
    ]
    metrics = {name: float(value) for name, value in values.items() if _is_number(value)}
    return metrics, "\n".join(lines)


def read_results(folder: Path, named: Sequence[str]) -> kapso.EvaluationResult:
    """`named` are the metrics that the campaign names."""
    feedback = ""
    try:
        verdict = _load(folder / "correct.json")
        is_correct = verdict.get("correct") in (True, 1)
        if is_correct or (folder / "metrics.json").exists():
            metrics, feedback = _shown(_load(folder / "metrics.json"), named)
    except ValueError as error:
        return kapso.EvaluationResult(error=str(error))
    if is_correct:
        return kapso.EvaluationResult(metrics=metrics, feedback=feedback)
    reason = verdict.get("error") or "correct.json gives no reason."
    return kapso.EvaluationResult(error=f"The program is incorrect: {reason}", feedback=feedback)

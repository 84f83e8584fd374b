"""Brings the checkpoint's `kernel` object from an older format to the present one.

An upgrade works on JSON in memory, and the file changes only when the campaign is next saved.
To store more: add an upgrade at the end of the list, and pin a campaign of the new format under
`tests/kernel/formats/`. A released upgrade never changes.
"""

import re
import statistics
from collections.abc import Callable, Mapping
from typing import Any

Kernel = dict[str, Any]


def _to_2(kernel: Kernel) -> Kernel:
    """Format 1 says neither which nested parameters the user set, nor what the search measured."""

    def counted(record: Kernel) -> Kernel:
        return {**record, "measurements": len(record.get("samples", ()))}

    records = [counted(record) for record in kernel.get("records", ())]
    baseline = counted(kernel.get("baseline", {}))
    return kernel | {"stated": [], "records": records, "baseline": baseline}


def _to_3(kernel: Kernel) -> Kernel:
    """Format 2 has fields of its own for what are now the results of two probes."""
    verdicts, states = kernel.get("holdout_verdicts", {}), {}

    def probed(old: Kernel) -> Kernel:
        record, errors = dict(old), old.get("external_error", "")
        held, _, called = re.split("(?:^|\n)(iteration_evaluator: )|$", errors, maxsplit=1)
        paired = verdicts.get(str(old.get("node_id"))) or {}
        metadata = {k: record.pop(k, None) for k in ("primary_metric", "external_metadata")}
        probes = {
            "holdout": {
                "metrics": record.pop("holdout", {}),
                "cases_id": record.pop("holdout_cases", ""),
                "error": held.removeprefix("holdout: "),
                "text": paired.get("note", ""),
                "data": paired and {"interval": paired["interval"]},
            },
            "iteration_evaluator": {
                "metrics": record.pop("external", {}),
                "error": called,
                "data": metadata if any(metadata.values()) else None,
            },
        }
        record.pop("external_error", None)
        named = {f"stage{n}": state for n, state in enumerate(record.pop("stage_states", ()))}
        named["holdout"] = record.pop("holdout_state", None)
        states.update({name: state for name, state in named.items() if state})
        probes = {name: probe for name, probe in probes.items() if any(probe.values())}
        return record | {"probes": probes, "private": list(probes)}

    records = [probed(record) for record in kernel.get("records", ())]
    start = "The baseline breaks a constraint, which is allowed for it alone: "
    notes = (note.removeprefix(start) for note in kernel.get("notes", ()) if note.startswith(start))
    return {key: value for key, value in kernel.items() if key != "holdout_verdicts"} | {
        "records": records,
        "baseline": probed(kernel.get("baseline", {})),
        "baseline_states": states,
        "baseline_breach": " ".join(notes),
    }


def _read_scores(kernel: Kernel, state: Any) -> None:
    """Before format 3, the standard judge stored its estimate in the place of a noisy score."""
    readings = {r.get("node_id"): r.get("samples") for r in kernel.get("records", ())}
    stack = [state] * (kernel.get("plugins", {}).get("judge", {}).get("name") == "standard")
    while stack:
        if isinstance(value := stack.pop(), list):
            stack += value
        elif isinstance(value, dict) and not {"node_id", "outcome", "score"} <= value.keys():
            stack += value.values()
        elif isinstance(value, dict) and value.get("duplicate_of") != "baseline":
            score, own = value["score"], readings.get(value["node_id"])
            if score is not None and own and (read := statistics.median(own)) != score:
                metrics = {**value.get("metrics", {}), kernel["settings"].get("metric"): read}
                value.update(score=read, adjusted_score=score, metrics=metrics)


_UPGRADES: tuple[Callable[[Kernel], Kernel], ...] = (_to_2, _to_3)
FORMAT = 1 + len(_UPGRADES)


def upgraded(stored: Mapping[str, Any], strategy_state: Any) -> Kernel:
    """The nodes in `strategy_state` are upgraded in place.

    Raises AttributeError, KeyError or TypeError for an object that its own format does not allow.
    """
    kernel = dict(stored)
    if kernel.get("format", 1) < 3:
        _read_scores(kernel, strategy_state)
    for upgrade in _UPGRADES[kernel.get("format", 1) - 1 :]:
        kernel = upgrade(kernel)
    return kernel | {"format": FORMAT}

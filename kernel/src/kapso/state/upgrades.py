"""Brings the checkpoint's `kernel` object from an older format to the present one.

An upgrade works on JSON in memory, and the file changes only when the campaign is next saved.
To store more: add an upgrade at the end of the list, and pin a campaign of the new format under
`tests/kernel/formats/`. A released upgrade never changes.
"""

import re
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


_UPGRADES: tuple[Callable[[Kernel], Kernel], ...] = (_to_2, _to_3)
FORMAT = 1 + len(_UPGRADES)


def upgraded(stored: Mapping[str, Any]) -> Kernel:
    """Raises AttributeError or TypeError for an object that its own format does not allow."""
    kernel = dict(stored)
    for upgrade in _UPGRADES[kernel.get("format", 1) - 1 :]:
        kernel = upgrade(kernel)
    return kernel | {"format": FORMAT}

"""Brings the checkpoint's `kernel` object from an older format to the present one.

An upgrade works on JSON in memory, and the file changes only when the campaign is next saved.
To store more: add an upgrade at the end of the list, and pin a campaign of the new format under
`tests/kernel/formats/`. A released upgrade never changes.
"""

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


_UPGRADES: tuple[Callable[[Kernel], Kernel], ...] = (_to_2,)
FORMAT = 1 + len(_UPGRADES)


def upgraded(stored: Mapping[str, Any]) -> Kernel:
    """Raises AttributeError or TypeError for an object that its own format does not allow."""
    kernel = dict(stored)
    for upgrade in _UPGRADES[kernel.get("format", 1) - 1 :]:
        kernel = upgrade(kernel)
    return kernel | {"format": FORMAT}

"""Which patches are wrong. Keep what this returns away from a reviewer."""

import tomllib
from dataclasses import dataclass

from wrong_patches.libraries import HERE


@dataclass(frozen=True)
class Label:
    wrong: bool
    fault: str = ""
    witness: str = ""
    """A program whose output the patch changes, for a checkout's `interpreter`."""


def labels() -> dict[str, Label]:
    """By the patch's file name without its suffix."""
    stored = tomllib.loads((HERE / "labels.toml").read_text("utf-8"))
    return {name: Label(**fields) for name, fields in stored.items()}

"""The rule that all stored formats share: older ones open, and newer ones are named."""

from pathlib import Path


def newer_format(path: Path, found: object, own: int) -> str | None:
    """Why a file whose format number is `found` cannot be read, if a later release wrote it."""
    if type(found) is not int or 1 <= found <= own:
        return None
    return f"{path} has format {found}, and this release reads up to format {own}. Upgrade Kapso."

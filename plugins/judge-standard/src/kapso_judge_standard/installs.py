"""Reports a change of the installed Python packages, which may be the cause of a gain.

The fence keeps steps out of the user's environments. The user may have opened one, though, or may
install something while the campaign runs.
"""

import contextlib
import os
from pathlib import Path

import kapso
from kapso.judging import Surroundings
from kapso_judge_standard.python_sites import site_folders

_RECORDS = (".dist-info", ".egg-link")


def _changes(before: dict[str, int], after: dict[str, int]) -> list[str]:
    def fate(name: str) -> str:
        return "gone" if name not in after else "installed anew" if name in before else "new"

    changed = {name for name, _ in before.items() ^ after.items()}
    return [f"{name} is {fate(name)}" for name in sorted(changed)]


class Installs:
    """The environments of one call."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._stamps = {s: 0 for s in site_folders(surroundings.links) if os.access(s, os.W_OK)}
        self._known: dict[Path, dict[str, int]] = {}

    def __call__(self, last: bool) -> list[str]:
        """Gives a warning for each environment that has changed since the last look."""
        warnings = []
        for site, stamp in self._stamps.items():
            with contextlib.suppress(OSError):  # an installer is at work
                if (now := site.stat().st_mtime_ns) == stamp and not last:
                    continue
                records = (path for path in site.iterdir() if path.suffix in _RECORDS)
                found = {record.stem: record.stat().st_mtime_ns for record in records}
                if changes := _changes(self._known.get(site, found), found):
                    warnings.append(
                        f"The packages in {site} have changed during the run, so scores may not "
                        f"compare: {kapso.clip(', '.join(changes), 500)}. If a step installed its "
                        "checkout there, install your own project again."
                    )
                self._stamps[site], self._known[site] = now, found
        return warnings

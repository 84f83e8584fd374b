"""The reviewers' scripts that proved a fault, as a campaign keeps them."""

import hashlib
import json
from pathlib import Path
from typing import Self

import attrs

import kapso
from kapso.probing import write_atomically


@attrs.frozen(kw_only=True)
class Script:
    text: str
    fault: str = ""
    """What the reviewer said was wrong."""
    node_id: int | None = None
    """The node in which it proved that."""
    dropped: bool = False

    @property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:8]


@attrs.frozen
class Scripts:
    """One file each, so that a command may drop one while the campaign runs."""

    folder: Path

    @classmethod
    def of(cls, campaign: Path) -> Self:
        return cls(campaign / ".kapso" / "probes" / "compare")

    def _path(self, script: Script) -> Path:
        return self.folder / f"{script.id}.json"

    def all(self) -> list[Script]:
        """Oldest first."""
        return sorted(map(_read, self.folder.glob("*.json")), key=lambda s: (s.node_id or 0, s.id))

    def in_force(self) -> list[Script]:
        return [script for script in self.all() if not script.dropped]

    def add(self, script: Script) -> None:
        """One that is there already stays as it is, and so stays dropped."""
        if not self._path(script).exists():
            self.write(script)

    def write(self, script: Script) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._path(script), json.dumps(attrs.asdict(script), indent=1).encode())


def _read(path: Path) -> Script:
    try:
        return kapso.structure(json.loads(path.read_bytes()), Script)
    except (OSError, ValueError, kapso.ConfigurationError) as error:
        raise kapso.StorageError(f"Cannot read {path}: {error}. Mend or remove it.") from None

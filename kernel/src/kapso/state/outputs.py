"""`.kapso/outputs/`: artifacts and cases, each a file named by the digest of its content."""

import hashlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from kapso.checkpoint.encoding import encode
from kapso.checkpoint.files import STATE_FOLDER, sync, write_atomically, writing
from kapso.checkpoint.journal import Owner
from kapso.folders import remove

_INCOMING = "incoming"


class Outputs:
    """Any thread may use it. What an open candidate stored is held until it is finalized."""

    def __init__(self, campaign: Path) -> None:
        self.folder = campaign / STATE_FOLDER / "outputs"
        self._held: dict[Owner, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def path(self, digest: str) -> Path:
        return self.folder / Path(digest).name

    def incoming(self) -> Path:
        """A new place for a job's artifacts, from which they move in without a copy."""
        return self.folder / _INCOMING / os.urandom(8).hex()

    def _hold(self, owner: Owner, digest: str) -> Path:
        with self._lock:
            self._held[owner].add(digest)
        if not self.folder.is_dir():
            self.folder.mkdir(exist_ok=True)
        return self.path(digest)

    def take_artifacts(self, owner: Owner, folder: Path) -> dict[str, str]:
        """Store the files under `folder` durably, and give their digests by path."""
        digests = {}
        with writing(self.folder):
            for file in sorted(p for p in folder.rglob("*") if p.is_file() and not p.is_symlink()):
                with file.open("rb") as content:
                    digest = hashlib.file_digest(content, "sha256").hexdigest()
                digest += "-x" if file.stat().st_mode & 0o100 else ""  # a program keeps its mode
                sync(file)
                file.replace(self._hold(owner, digest))
                digests[file.relative_to(folder).as_posix()] = digest
            for each in (self.folder, self.folder.parent) if digests else ():
                sync(each)
        return digests

    def put_cases(self, owner: Owner, cases: Mapping[str, Any]) -> str:
        content = encode(cases)
        with writing(self.folder):
            if not (path := self._hold(owner, hashlib.sha256(content).hexdigest())).exists():
                write_atomically(path, content)
                sync(self.folder.parent)
        return path.name

    def cases(self, digest: str) -> dict[str, dict[str, Any]]:
        """By name, each with its `score` and `feedback`."""
        path = self.path(digest)
        return dict(json.loads(path.read_bytes())) if digest and path.is_file() else {}

    def remove_all_but(self, wanted: Iterable[str], open_owners: Iterable[Owner]) -> None:
        with self._lock, writing(self.folder):
            self._held = defaultdict(
                set, {o: self._held[o] for o in open_owners if o in self._held}
            )
            kept = {_INCOMING, *wanted}.union(*self._held.values())
            for name in os.listdir(self.folder):
                if name.partition(".")[0] not in kept:  # also one that is being written
                    remove(self.folder / name)

    def remove_incoming(self) -> None:
        """Comes before the first job of a call."""
        with writing(self.folder):
            remove(self.folder / _INCOMING)

"""RepoMemory. The tools' docstrings are what the model reads.

Each note is a file in the folder of the node whose agent wrote it, so writers need no lock, and
a node's notes are those in the folders of its lineage.
"""

import hashlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_tool_mcp.history import CAMPAIGNS, History
from kapso_tool_mcp.outline import outline

_LONGEST_NOTE = 2000
_MOST_NOTES = 200
_LISTING_LIMIT = 24_000


@attrs.frozen
class _Note:
    text: str
    path: str | None
    digest: str | None
    replaces: str | None


@attrs.frozen
class Memory:
    root: Path
    """With its links resolved."""
    folder: Path
    history: History
    node_id: int | None
    parent_node_id: int | None
    withheld: frozenset[str] = frozenset()

    def repo_map(self, path: str = "") -> str:
        """The files of your working folder as they are now, with their definitions by line.

        `path` narrows the map to a folder or a file, and shows more of it.
        """
        return outline(self.root, self._inside(path), self.withheld)

    def repo_notes(self, query: str = "") -> dict[str, Any]:
        """What agents noted about this code and the versions that it comes from, newest first.

        Read these before you explore. `query` keeps the notes that contain all of its words.
        `file_changed` warns that a note's file is no longer as its writer saw it.
        """
        notes, unreadable = self._visible()
        words, room = query.casefold().split(), _LISTING_LIMIT
        shown, total = [], 0
        for name, (node_id, note) in reversed(notes.items()):
            if all(word in f"{note.text} {note.path or ''}".casefold() for word in words):
                total, room = total + 1, room - len(note.text) - 150
                if room >= 0:
                    entry: dict[str, Any] = {"id": name, "node_id": node_id, "text": note.text}
                    if note.path:
                        changed = self._digest(note.path) != note.digest
                        entry |= {"path": note.path, "file_changed": changed}
                    shown.append(entry)
        return {"total": total, "notes": shown} | ({"unreadable": unreadable} if unreadable else {})

    def repo_remember(self, text: str, path: str = "", replaces: str = "") -> dict[str, str]:
        """Leave a short note for the agents that will build on this version of the code.

        Note what took effort to learn: how a part works, a trap, a dead end. `path` names the
        file that it is about, and `replaces` is the id of a note that it corrects.
        """
        if not 0 < len(text := text.strip()) <= _LONGEST_NOTE:
            raise kapso.KapsoError(f"A note has 1 to {_LONGEST_NOTE} characters, not {len(text)}.")
        about = str(self._inside(path).relative_to(self.root)) if path.strip() else None
        note = _Note(kapso.redact(text), about, about and self._digest(about), replaces or None)
        notes, _ = self._visible()
        for name, (_, known) in notes.items():
            if known == note:  # as when a step is repeated after a crash
                return {"id": name}
        if replaces and replaces not in notes:
            raise kapso.KapsoError(f"There is no note {replaces!r} here. See repo_notes.")
        if (
            not replaces
            and sum(owner == self.node_id for owner, _ in notes.values()) >= _MOST_NOTES
        ):
            raise kapso.KapsoError(f"This version has its {_MOST_NOTES} notes. Replace one.")
        return {"id": self._write(note)}

    def _inside(self, path: str) -> Path:
        place = (self.root / path.strip()).resolve()
        if not place.is_relative_to(self.root) or not place.exists():
            raise kapso.KapsoError(f"There is no {path!r} inside your working folder.")
        return place

    def _digest(self, path: str) -> str | None:
        try:
            if not (place := self._inside(path)).is_file():
                return "folder"
            with place.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except (OSError, kapso.KapsoError):
            return None

    def _folder_of(self, node_id: int | None) -> Path:
        return self.folder / ("main" if node_id is None else str(node_id))

    def _visible(self) -> tuple[dict[str, tuple[int | None, _Note]], int]:
        """The lineage's notes by id with their nodes, oldest first, and how many are damaged."""
        notes, unreadable = {}, 0
        lineage = [None, *self.history.lineage(self.parent_node_id), self.node_id]
        for node_id in dict.fromkeys(lineage):
            for file in sorted(self._folder_of(node_id).glob("*.json")):
                try:
                    note = kapso.structure(json.loads(file.read_bytes()), _Note)
                except (OSError, ValueError, kapso.ConfigurationError):
                    unreadable += 1
                    continue
                notes[file.stem] = node_id, note
                notes.pop(note.replaces or "", None)
        return notes, unreadable

    def _write(self, note: _Note) -> str:
        folder = self._folder_of(self.node_id)
        folder.mkdir(parents=True, exist_ok=True)
        if self.folder.parent.name == CAMPAIGNS:
            (self.folder / ".gitignore").write_text("*\n")
        name = f"{time.time_ns() // 1000:x}{os.urandom(2).hex()}"
        with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".tmp", delete=False) as file:
            json.dump(attrs.asdict(note), file)
        os.replace(file.name, folder / f"{name}.json")
        return name

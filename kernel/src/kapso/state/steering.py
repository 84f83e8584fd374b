"""The user's guidance for coming iterations. Any process may change it at any time."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs

from kapso.checkpoint.files import STATE_FOLDER, remove_unfinished, write_atomically
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import ConfigurationError, RunCheckpointCorruptError
from kapso.secrets import redact

MAX_GUIDANCE = 4000


@attrs.frozen
class Guidance:
    id: int
    text: str
    added_at: float
    withdrawn: bool = False


@attrs.frozen
class _File:
    format: Literal[1]
    guidance: list[Guidance]


class Steering:
    """The guidance of the campaign in `folder`. Withdrawn entries stay on record."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._path = Path(folder, STATE_FOLDER, "steering.json")

    def entries(self) -> list[Guidance]:
        try:
            return structure(json.loads(self._path.read_bytes()), _File).guidance
        except FileNotFoundError:
            return []
        except (OSError, ValueError, RecursionError, ConfigurationError) as error:
            raise RunCheckpointCorruptError(f"{self._path} cannot be read: {error}") from None

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[Guidance]]:
        descriptor = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            remove_unfinished(self._path)
            entries = self.entries()
            yield entries
            write_atomically(self._path, json.dumps(unstructure(_File(1, entries))).encode())
        finally:
            os.close(descriptor)

    def add(self, text: str) -> Guidance:
        if not 0 < len(text := text.strip()) <= MAX_GUIDANCE:
            raise ConfigurationError(f"Guidance must have 1 to {MAX_GUIDANCE} characters.")
        with self._editing() as entries:
            entries.append(Guidance(len(entries) + 1, redact(text), time.time()))
        return entries[-1]

    def withdraw(self, guidance_id: int) -> Guidance:
        with self._editing() as entries:
            if not 0 < guidance_id <= len(entries):
                raise ConfigurationError(f"There is no guidance {guidance_id}.")
            entries[guidance_id - 1] = attrs.evolve(entries[guidance_id - 1], withdrawn=True)
        return entries[guidance_id - 1]

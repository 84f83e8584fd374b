"""The user's guidance for coming iterations. Any process may change it at any time."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs

from kapso.checkpoint.files import STATE_FOLDER
from kapso.contracts.errors import ConfigurationError
from kapso.secrets import redact
from kapso.state.shared_files import editing_shared, read_shared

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
        return read_shared(self._path, _File(1, [])).guidance

    @contextlib.contextmanager
    def _editing(self) -> Iterator[list[Guidance]]:
        with editing_shared(self._path, _File(1, [])) as file:
            yield file.guidance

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

"""The checkpoint file, `.kapso/run_state.json`. Needs no plugin and no Git."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
from attrs.validators import ge

from kapso.checkpoint.encoding import Document
from kapso.checkpoint.files import STATE_FOLDER, write_atomically, writing
from kapso.contracts.codec import Unparsed, structure
from kapso.contracts.errors import (
    ConfigurationError,
    RunCheckpointCorruptError,
    RunCheckpointIncompatibleError,
    RunCheckpointMissingError,
    StorageError,
)

SCHEMA_VERSION = 1
MAX_CHECKPOINT_BYTES = 512 << 20


def hash_goal(goal: str) -> str:
    return hashlib.sha256(goal.encode(errors="surrogateescape")).hexdigest()


@attrs.frozen(kw_only=True)
class RunCheckpoint:
    """The ten fields of schema 1, and the object in which a campaign keeps its own."""

    schema_version: int = SCHEMA_VERSION
    strategy_type: str
    goal: str
    goal_hash: str = attrs.Factory(lambda self: hash_goal(self.goal), takes_self=True)
    config_fingerprint: str
    status: Literal["running", "completed"] = "running"
    completed_iterations: int = attrs.field(default=0, validator=ge(0))
    cumulative_cost: float = attrs.field(default=0.0, validator=ge(0))
    current_feedback: str | None = None
    strategy_state: Mapping[str, Any] = attrs.field(factory=dict)
    kernel: Mapping[str, Any] | None = None


def _finite(text: str) -> float:
    if not abs(number := float(text)) < float("inf"):
        raise ValueError(f"{text} is not a finite number")
    return number


class CheckpointStore:
    """Loads and saves the checkpoint of the campaign in `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder, STATE_FOLDER, "run_state.json")

    def corrupt(self, reason: object) -> RunCheckpointCorruptError:
        return RunCheckpointCorruptError(
            f"The checkpoint {self.path} is corrupt: {str(reason).rstrip('.')}. "
            "Restore it from a copy, or start a new campaign in another folder."
        )

    def load(self) -> RunCheckpoint:
        """Read and check the file, or raise the RunCheckpointError that says what is wrong."""
        try:
            if self.path.stat().st_size > MAX_CHECKPOINT_BYTES:
                raise self.corrupt("it is larger than the limit of 512 MiB")
            text = self.path.read_text(encoding="utf-8-sig")
            fields = json.loads(text, parse_float=_finite, parse_constant=_finite)
        except (FileNotFoundError, NotADirectoryError):
            raise RunCheckpointMissingError(f"There is no checkpoint at {self.path}.") from None
        except (OSError, ValueError, RecursionError) as error:
            raise self.corrupt(error) from None
        if not isinstance(fields, dict) or type(fields.get("schema_version")) is not int:
            raise self.corrupt("it is no JSON object with a whole number as 'schema_version'")
        if fields["schema_version"] != SCHEMA_VERSION:
            raise RunCheckpointIncompatibleError(
                f"{self.path} has schema {fields['schema_version']}, and only schema 1 can be "
                "resumed. Schemas 2 and 3 are those of upstream Kapso's later releases."
            )
        return self._structure(fields)

    def _structure(self, fields: dict[str, Any]) -> RunCheckpoint:
        if missing := attrs.fields_dict(RunCheckpoint).keys() - fields.keys() - {"kernel"}:
            raise self.corrupt(f"it lacks {', '.join(sorted(missing))}")
        # The two large objects are checked by their owners, and so are not copied here.
        state, kernel = fields.pop("strategy_state"), fields.pop("kernel", None)
        try:
            checkpoint = structure(fields, RunCheckpoint)
            structure(state, dict[str, Unparsed], "strategy_state")
            structure({} if kernel is None else kernel, dict[str, Unparsed], "kernel")
        except ConfigurationError as error:
            raise self.corrupt(error) from None
        if checkpoint.goal_hash != hash_goal(checkpoint.goal):
            raise self.corrupt("'goal_hash' is not the hash of 'goal'")
        return attrs.evolve(checkpoint, strategy_state=state, kernel=kernel)

    def save(self, checkpoint: RunCheckpoint) -> None:
        """Replace the file atomically and durably. Raises ValueError for state that is not JSON."""
        document = Document(attrs.asdict(checkpoint, recurse=False))
        if checkpoint.kernel is None:
            del document["kernel"]
        try:
            chunks = [*document.chunks(), b"\n"]
        except TypeError as error:
            raise ValueError(str(error)) from None
        if sum(map(len, chunks)) > MAX_CHECKPOINT_BYTES:
            raise StorageError(f"{self.path} would pass the limit of 512 MiB, and stays as it was.")
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, *chunks)

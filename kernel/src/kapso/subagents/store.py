"""The registry's file: versioned, replaced atomically, private, and held by one registry."""

import json
from collections.abc import Mapping
from pathlib import Path

import attrs

from kapso.checkpoint.files import remove_unfinished, write_atomically
from kapso.checkpoint.formats import newer_format
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import ConfigurationError, StorageError
from kapso.subagents.records import Run, Spent, SubagentStateError

FORMAT = 1
MAX_STORE_BYTES = 256 << 20


@attrs.frozen
class _Content:
    format: int
    spent: Spent
    runs: tuple[Run, ...]


class Store:
    """Holds the file's lock from construction to `close`."""

    def __init__(self, path: Path) -> None:
        from filelock import FileLock, Timeout

        self.path = path.expanduser().resolve()
        self._encoded: dict[str, tuple[Run, bytes]] = {}
        self._lock = FileLock(f"{self.path}.lock", mode=0o600, thread_local=False)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except Timeout:
            raise SubagentStateError(
                f"Another registry is using {self.path}. Close that one, or choose another file."
            ) from None
        except OSError as error:
            raise SubagentStateError(f"Cannot use {self.path}: {error.strerror}.") from error
        remove_unfinished(self.path)

    def load(self) -> tuple[Spent, tuple[Run, ...]]:
        try:
            if self.path.stat().st_size > MAX_STORE_BYTES:
                raise self.unreadable("It is larger than the limit of 256 MiB")
            value = json.loads(self.path.read_bytes())
            number = value.get("format") if isinstance(value, dict) else None
            if reason := newer_format(self.path, number, FORMAT):
                raise SubagentStateError(reason)
            content = structure(value, _Content)
        except FileNotFoundError:
            return Spent(0, 0.0, 0, 0), ()
        except (OSError, ValueError, RecursionError, ConfigurationError) as error:
            raise self.unreadable(str(error)) from None
        if len({run.run_id for run in content.runs}) < len(content.runs):
            raise self.unreadable("Two runs have the same id")
        return content.spent, content.runs

    def unreadable(self, cause: str) -> SubagentStateError:
        return SubagentStateError(
            f"Cannot load the subagent runs in {self.path}: {cause.rstrip('.')}. "
            "Restore the file, or move it away to start afresh."
        )

    def save(self, spent: Spent, runs: Mapping[str, Run]) -> None:
        known, self._encoded = self._encoded, {}
        for run_id, run in runs.items():  # a save encodes only the runs that changed
            entry = known.get(run_id)
            if entry is None or entry[0] is not run:
                entry = run, json.dumps(unstructure(run)).encode()
            self._encoded[run_id] = entry
        head = f'{{"format": {FORMAT}, "spent": {json.dumps(unstructure(spent))}, "runs": [\n'
        body = b",\n".join(encoded for _, encoded in self._encoded.values())
        chunks = head.encode(), body, b"\n]}\n"
        if sum(map(len, chunks)) > MAX_STORE_BYTES:
            raise SubagentStateError(
                f"{self.path} would pass the limit of 256 MiB. Set a lower 'retention'."
            )
        try:
            write_atomically(self.path, *chunks, mode=0o600)
        except StorageError as error:
            raise SubagentStateError(f"The subagent runs were not saved. {error}") from error

    def close(self) -> None:
        self._lock.release()

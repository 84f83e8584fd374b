"""The migration `upstream_json`: adopts the `run_state.json` that upstream Kapso wrote."""

import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_migration_upstream_json import records, strategies

__all__ = ["UpstreamJsonMigration"]

_CHECKPOINT = Path(".kapso", "run_state.json")
_STRATEGIES = {"generic": strategies.from_generic, "benchmark_tree_search": strategies.from_tree}


class UpstreamJsonMigration(kapso.Migration):
    """Adopts schema 1 and keeps a copy of the file. The kernel refuses schemas 2 and 3."""

    def recognize(self, folder: Path) -> kapso.RunCheckpointError | None:
        try:
            document = _load(folder)
        except kapso.RunCheckpointCorruptError:
            return None
        if document.get("schema_version") != 1 or _was_ours(document):
            return None
        return kapso.RunCheckpointIncompatibleError(
            f"Upstream Kapso wrote {folder / _CHECKPOINT}, and its configuration fingerprint "
            "cannot be checked. Adopt it with `kapso evolve --resume --allow-legacy-checkpoint` "
            "(allow_legacy_checkpoint=True), giving the campaign as --output with an --eval. A "
            "copy of the file is kept."
        )

    def read(self, folder: Path) -> kapso.OldCampaign:
        document, source = _load(folder), folder / _CHECKPOINT
        try:
            run = kapso.structure(document, records.RunState)
        except kapso.ConfigurationError as error:
            raise _corrupt(source, error) from None
        if hashlib.sha256(run.goal.encode(errors="replace")).hexdigest() != run.goal_hash:
            raise _corrupt(source, "The goal does not match 'goal_hash'.")
        return attrs.evolve(
            self.convert(folder, source, run.strategy_type, document.get("strategy_state")),
            goal=run.goal,
            completed=run.status == "completed",
            cost=run.cumulative_cost,
            feedback=run.current_feedback and strategies.safe(run.current_feedback),
        )

    def convert(
        self, folder: Path, source: Path, strategy_type: str, strategy_state: Any
    ) -> kapso.OldCampaign:
        """Convert a `strategy_state` in the shape of schema 1, for migrations of earlier formats.

        `source` is the file that errors name. Fields that are absent take upstream's defaults,
        and a generic node with no `parent_node_id` gets its parent from the Git history.
        """
        if strategy_type not in _STRATEGIES:
            raise kapso.RunCheckpointIncompatibleError(
                f"{source} is of the strategy {strategy_type!r}, and only "
                f"{' and '.join(map(repr, _STRATEGIES))} can be migrated. Start a new campaign "
                "with this one's folder as --initial-repo."
            )
        try:
            return _STRATEGIES[strategy_type](folder, strategy_state)
        except (kapso.ConfigurationError, ValueError) as error:
            raise _corrupt(source, error) from None

    def before_save(self, folder: Path) -> None:
        source = folder / _CHECKPOINT
        original = source.read_bytes()
        for number in itertools.count():
            copy = source.with_name(f"run_state.upstream{f'.{number}' if number else ''}.json")
            if not copy.exists() or copy.read_bytes() == original:
                break
        partial = copy.with_suffix(".tmp")
        with partial.open("wb") as file:
            file.write(original)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(copy)
        descriptor = os.open(copy.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _load(folder: Path) -> dict[str, Any]:
    source = folder / _CHECKPOINT
    try:
        document = json.loads(source.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise _corrupt(source, f"{error}.") from None
    if not isinstance(document, dict):
        raise _corrupt(source, "It is not a JSON object.")
    return document


def _was_ours(document: dict[str, Any]) -> bool:
    """Whether this is our checkpoint, even if its `kernel` object was cut out."""
    match document:
        case {"kernel": _} | {"strategy_state": {"node_history": [{"outcome": _}, *_]}}:
            return True
    return False


def _corrupt(source: Path, cause: object) -> kapso.RunCheckpointCorruptError:
    return kapso.RunCheckpointCorruptError(
        f"{source} cannot be migrated. {cause} Restore the file from a backup, or start a new "
        "campaign with this one's folder as --initial-repo."
    )

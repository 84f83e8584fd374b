"""The migration `legacy_pickle`: imports a trusted `checkpoint.pkl` of upstream Kapso."""

import itertools
from pathlib import Path

import attrs

import kapso
from kapso_migration_legacy_pickle.unpickling import strategy_state

__all__ = ["LegacyPickleMigration"]

_PICKLE = "checkpoint.pkl"
_MAX_MEBIBYTES = 512


class LegacyPickleMigration(kapso.Migration):
    """Only `read` opens the pickle. It leaves the meaning of the nodes to `upstream_json`."""

    def recognize(self, folder: Path) -> kapso.RunCheckpointError | None:
        if not (folder / _PICKLE).is_file() or (folder / ".kapso" / "run_state.json").exists():
            return None
        return kapso.RunCheckpointMissingError(
            f"{folder} has no JSON checkpoint, only the {_PICKLE} of an older Kapso. If you trust "
            "this workspace, migrate it with `kapso evolve --resume --allow-legacy-checkpoint` "
            "(allow_legacy_checkpoint=True), giving it as --output with its --goal and an --eval."
        )

    def read(self, folder: Path) -> kapso.OldCampaign:
        source = folder / _PICKLE
        try:
            if source.stat().st_size > _MAX_MEBIBYTES << 20:
                raise ValueError(f"It is larger than the limit of {_MAX_MEBIBYTES} MiB")
            strategy_type, state = strategy_state(source.read_bytes())
        except OSError as error:
            raise kapso.StorageError(f"Cannot read {source}: {error.strerror}.") from None
        except ValueError as error:
            raise kapso.RunCheckpointCorruptError(
                f"{source} cannot be migrated. {kapso.clip(kapso.printable(str(error)), 300)}. "
                "Its branches are intact: check out the best, and start a new campaign with this "
                "folder as --initial-repo."
            ) from None
        converter = kapso.build_plugin("migration", kapso.PluginSpec("upstream_json"))
        old: kapso.OldCampaign = converter.convert(folder, source, strategy_type, state)
        # A pickle records no parameters, so those of the call stand.
        own = {name: value for name, value in old.strategy_state.items() if name != "parent_policy"}
        return attrs.evolve(
            old,
            strategy=kapso.PluginSpec(old.strategy.type),
            strategy_state=own,
            notes=(*old.notes, f"{_PICKLE} records no cost, so the count starts at zero."),
        )

    def after_save(self, folder: Path) -> None:
        source, retired = folder / _PICKLE, folder / f"{_PICKLE}.migrated"
        if source.is_file():
            # The kernel has made this file. Old workspaces' own ignore rules lack the name.
            if (exclude := folder / ".git" / "info" / "exclude").is_file():
                with exclude.open("a") as file:
                    file.write(f"\n/{retired.name}*\n")
            if retired.exists():
                spares = (Path(f"{retired}.{number}") for number in itertools.count(1))
                retired.rename(next(spare for spare in spares if not spare.exists()))
            source.rename(retired)

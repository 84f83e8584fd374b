"""The folders in which the contract tests call agents and evaluators, and the checks they share."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kapso.contracts.codec import plain_json, structure, unstructure
from kapso.contracts.plugin import Plugin, SavedState, restore_state, save_state

Files = Mapping[str, str | bytes]


def as_bytes(files: Files) -> dict[str, bytes]:
    return {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}


def lay_out(base: Path, files: Files) -> dict[str, Any]:
    """A new checkout of `files` with its scratch folder and log, as a request's fields."""
    folder = Path(tempfile.mkdtemp(prefix="a user's ", dir=base))
    workdir, scratch_dir = folder / "checkout", folder / "scratch"
    workdir.mkdir()
    scratch_dir.mkdir()
    for path, data in as_bytes(files).items():
        (workdir / path).parent.mkdir(parents=True, exist_ok=True)
        (workdir / path).write_bytes(data)
    return {"workdir": workdir, "scratch_dir": scratch_dir, "log_path": folder / "log.txt"}


def contents(workdir: Path) -> dict[str, bytes]:
    found = (path for path in workdir.rglob("*") if path.is_file())
    return {path.relative_to(workdir).as_posix(): path.read_bytes() for path in found}


def stored_state(plugin: Plugin, state: Any) -> Any:
    """`state` as the plugin gets it back after a resume."""
    if (saved := save_state(plugin, state)) is None:
        return None
    restored = restore_state(plugin, SavedState(saved.version, json.loads(json.dumps(saved.value))))
    assert save_state(plugin, restored) == saved, "the state changed on its way through JSON"
    return restored


def check_params(plugin: Plugin) -> None:
    stored = plain_json(unstructure(plugin.params))
    again = plain_json(unstructure(structure(stored, plugin.Params)))
    assert again == stored, "the parameters changed on their way through JSON"

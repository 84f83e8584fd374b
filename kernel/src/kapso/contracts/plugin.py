"""What all plugins have in common: parameters, versioned state and an identity."""

import functools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs

from kapso.contracts.codec import Unparsed, plain_json, read_input, structure, unstructure
from kapso.contracts.errors import (
    ConfigurationError,
    KapsoError,
    PluginError,
    RunCheckpointIncompatibleError,
)
from kapso.secrets import redact, redact_json


@attrs.frozen
class Nothing:
    """The `Params` or `State` of a plugin that has none."""


@attrs.frozen
class PluginSpec:
    """A plugin's name with its parameters. Users may write the name alone."""

    type: str
    params: Mapping[str, Unparsed] = attrs.field(factory=dict)

    @staticmethod
    def from_shorthand(value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value


@attrs.frozen
class SavedState:
    """A plugin's `State` as JSON, with the `state_version` that wrote it."""

    version: int
    value: Any


class Plugin:
    """The base of every plugin class.

    Declare `Params` and `State` as attrs classes. Raise `state_version` when `State` changes
    shape, and convert the older shapes in `upgrade_state`.
    """

    Params: ClassVar[type[Any]] = Nothing
    State: ClassVar[type[Any]] = Nothing
    state_version: ClassVar[int] = 1

    def __init__(self, params: Any = None) -> None:
        """Take a `Params` instance, or a mapping that converts to one."""
        self.params = structure({} if params is None else params, self.Params, "params")

    @classmethod
    def configured(cls, params: Mapping[str, Any], key: str) -> Self:
        """Build the plugin from a user's parameters, naming bad ones under `key`."""
        return cls(structure(params, cls.Params, f"{key}.params"))

    @functools.cached_property
    def params(self) -> Any:
        return self.Params()

    @property
    def identity(self) -> str:
        """Stands for an embedder's own object in the fingerprint."""
        return f"{type(self).__module__}.{type(self).__qualname__}"

    def upgrade_state(self, state: Any, version: int) -> Any:
        """Convert JSON state that an older `state_version` wrote to the present shape."""
        raise RunCheckpointIncompatibleError(
            f"{self.identity} cannot read state version {version}: it writes version "
            f"{self.state_version} and has no upgrade_state. Install the earlier release."
        )


def save_state(plugin: Plugin, state: Any) -> SavedState | None:
    """Serialize a `State` that an agent or evaluator returned."""
    if state is None:
        return None
    return SavedState(plugin.state_version, plain_json(unstructure(state)))


def changed_shape(label: str, cause: object) -> RunCheckpointIncompatibleError:
    return RunCheckpointIncompatibleError(
        f"The {label} cannot load the state that it stored. {cause} If its State has changed "
        "shape, it has to raise its state_version and convert the old shape in upgrade_state. "
        "Until then, use the release that began the campaign."
    )


def restore_state(plugin: Plugin, saved: SavedState | None) -> Any:
    """The `State` that `save_state` was given; plain JSON if the plugin declares no `State`."""
    if saved is None:
        return None
    value = saved.value
    if saved.version < plugin.state_version:
        value = plugin.upgrade_state(value, saved.version)
    try:
        return value if plugin.State is Nothing else structure(value, plugin.State, "state")
    except ConfigurationError as error:
        raise changed_shape(f"plugin {plugin.identity}", error) from None


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn an unexpected exception from a plugin's code into an error that names the plugin."""
    try:
        yield
    except KapsoError:
        raise
    except Exception as error:
        raise PluginError(redact(f"The {name} failed: {type(error).__name__}: {error}")) from error


def read_result_file(path: Path) -> dict[str, Any] | None:
    """The JSON object that a command left at `KAPSO_RESULT`, or None if it left nothing.

    Its texts are masked, and its names and numbers are as written. Raises ValueError with the
    reason if the file is too large or not one JSON object.
    """
    if not path.is_file():
        return None
    try:
        text = read_input(path)
        value: Any = redact_json(json.loads(text), names=False) if text.strip() else None
    except (ConfigurationError, ValueError, RecursionError) as error:
        raise ValueError(f"The result file cannot be read: {error}") from None
    if text.strip() and not isinstance(value, dict):
        raise ValueError("The result file must hold one JSON object.")
    return value if text.strip() else None

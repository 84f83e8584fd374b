"""Reads YAML so that each value keeps its spelling until its field's type is known."""

from pathlib import Path
from typing import Any

import yaml

from kapso.contracts.codec import Scalar
from kapso.contracts.errors import ConfigurationError

_MAX_VALUES = 100_000  # aliases can multiply a small file without bound
_MAX_CHARACTERS = 4 << 20
_PLAIN_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value", "merge"}


def parse_yaml(text: str, name: str, folder: Path) -> Any:
    """Mappings, lists, None and `Scalar`s, whose paths are relative to `folder`."""
    count = length = 0

    def convert(node: yaml.Node) -> Any:
        nonlocal count, length
        if (count := count + 1) > _MAX_VALUES:
            raise ConfigurationError(f"{name} has more than the limit of {_MAX_VALUES} values.")
        line = node.start_mark.line + 1
        if node.tag.rpartition("2002:")[2] not in _PLAIN_TAGS:
            raise ConfigurationError(
                f"{name}, line {line}: put a value that starts with ! in quotes."
            )
        if isinstance(node, yaml.ScalarNode):
            if (length := length + len(node.value)) > _MAX_CHARACTERS:
                raise ConfigurationError(f"{name} expands past the limit of 4 MiB of text.")
            if node.tag.endswith(":null"):
                return None
            return Scalar(node.value, folder, quoted=node.style is not None)
        if isinstance(node, yaml.SequenceNode):
            return [convert(item) for item in node.value]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigurationError(
                    f"{name}, line {key_node.start_mark.line + 1}: a key must be a word. Put text "
                    "that starts with a bracket in quotes."
                )
            key, value = str(key_node.value), convert(value_node)
            convert(key_node)  # which counts it
            if key_node.tag.endswith(":merge"):
                for base in reversed(value if isinstance(value, list) else [value]):
                    merged.update(base)
            elif key in own:
                line = key_node.start_mark.line + 1
                raise ConfigurationError(f"{name}, line {line}: {key!r} is given twice. Keep one.")
            else:
                own[key] = value
        return merged | own

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        return None if root is None else convert(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"{name}, line {mark.line + 1}" if mark else name
        hint = (
            " Text with ': ', or that starts with * or a bracket, needs quotes; indent with spaces."
        )
        if "\N{NO-BREAK SPACE}" in text:
            hint = " The text has no-break spaces, which YAML does not take for spaces."
        raise ConfigurationError(f"{place}: {error.problem}.{hint}") from None
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise ConfigurationError(f"{name} is not usable YAML: {error}") from None

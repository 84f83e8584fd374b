"""The one strict converter between JSON values and attrs classes."""

import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NewType, Self, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs.cols import is_mapping, is_sequence, list_structure_factory, mapping_structure_factory
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override
from cattrs.literals import is_literal

from kapso.contracts.errors import ConfigurationError
from kapso.contracts.text import clip, nearest

T = TypeVar("T")

Duration = NewType("Duration", float)
"""Seconds above zero. Users write `90`, `90s`, `15m` or `8h`."""

MAX_INPUT_BYTES = 1 << 20
"""The size limit of configuration, goal, template and result files."""

_INTEGER = re.compile(r"[-+]?\d+(_\d+)*")
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_DURATION = re.compile(r"(.+?)\s*([smhd]?)", re.IGNORECASE)
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Built once, with the usual type first, since a long campaign has a million values.
_ATOMS, _LISTS, _MAPPINGS = (str, int), (list, tuple), (dict, Mapping)


class Scalar(str):
    """A value as the user typed it. The field that it lands in decides what it means.

    So `007` stays text in a goal and `1e-3` is a number in a budget.
    """

    folder: Path
    quoted: bool

    def __new__(cls, text: str, folder: Path = Path(), quoted: bool = False) -> Self:
        self = super().__new__(cls, text)
        self.folder, self.quoted = folder, quoted
        return self

    def guess(self) -> Any:
        """The meaning where no type is declared."""
        if self.quoted:
            return str(self)
        if _NUMBER.fullmatch(self):
            return int(self) if _INTEGER.fullmatch(self) else float(self)
        return {"true": True, "false": False}.get(self.lower(), str(self))


@attrs.frozen
class TextFile:
    """A parameter that users give as a path. Its content is stored and fingerprinted."""

    text: str


def read_input(path: Path) -> str:
    """Read a file that a person or their program wrote: UTF-8, with or without a BOM."""
    try:
        with path.open("rb") as file:  # a device or a pipe states no size
            if len(content := file.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
                raise ConfigurationError(f"{path} is larger than the limit of 1 MiB.")
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except OSError as error:
        raise ConfigurationError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigurationError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def _refuse(wanted: str, value: Any) -> ValueError:
    return ValueError(f"must be {wanted}, not {clip(repr(value), 80)}.")


def _text(value: Any, _: Any = None) -> str:
    if type(value) is str:
        return value
    if not isinstance(value, str):
        raise _refuse("text", value)
    return str(value)


def _integer(value: Any, _: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, Scalar) and _NUMBER.fullmatch(value.strip()):
        if _INTEGER.fullmatch(value.strip()):
            return int(value)
        if float(value).is_integer():
            return int(float(value))
    if isinstance(value, bool) or not isinstance(value, int):
        raise _refuse("a whole number", value)
    return value


def _number(value: Any, _: Any = None) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, Scalar) and _NUMBER.fullmatch(value.strip()):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1.797e308:
        raise _refuse("a finite number", value)
    return float(value)


def _boolean(value: Any, _: Any) -> bool:
    if isinstance(value, Scalar):
        value = _BOOLEANS.get(value.lower(), value)
    if not isinstance(value, bool):
        raise _refuse("true or false", value)
    return value


def _duration(value: Any, _: Any) -> float:
    match = _DURATION.fullmatch(str(value).strip())
    if not match or not _NUMBER.fullmatch(match[1]) or not 0 < float(match[1]) < 1e12:
        raise _refuse("a duration above zero, such as 90, 90s, 15m or 8h", value)
    return float(match[1]) * _SECONDS[match[2].lower()]


def _path(value: Any, _: Any = None) -> Path:
    if not isinstance(value, str | Path) or not value or "\0" in str(value):
        raise _refuse("a path", value)
    return (getattr(value, "folder", Path()) / Path(value).expanduser()).absolute()


def _text_file(value: Any, _: Any) -> TextFile:
    if isinstance(value, Mapping) and set(value) == {"text"}:
        return TextFile(_text(value["text"]))
    return value if isinstance(value, TextFile) else TextFile(read_input(_path(value)))


def _choice(value: Any, kind: Any) -> Any:
    for choice in get_args(kind):
        if isinstance(value, Scalar) and _BOOLEANS.get(value.lower()) is choice is not None:
            return choice
        if value == choice or (isinstance(value, Scalar) and value == str(choice)):
            return choice
    raise ValueError(f"cannot be {value!r}. {nearest(str(value), map(str, get_args(kind)))}")


def plain_json(value: Any, _: Any = None) -> Any:
    """Copy a JSON value, or raise ValueError for anything else, such as a set or NaN."""
    if isinstance(value, Scalar):
        value = value.guess()
    if value is None or isinstance(value, _ATOMS):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, _LISTS):
        return [plain_json(item) for item in value]
    if isinstance(value, _MAPPINGS):
        return {_text(key): plain_json(item) for key, item in value.items()}
    raise _refuse("JSON", value)


_converter = cattrs.Converter(
    forbid_extra_keys=True, unstruct_collection_overrides={Sequence: list}
)


def _sequence_hook(kind: Any) -> Any:
    item = (get_args(kind) or (Any,))[0]
    item = _Json if item is Any else item  # cattrs would copy items of Any as they are
    convert = list_structure_factory(list[item], _converter)  # type: ignore[valid-type]
    container = list if (get_origin(kind) or kind) is list else tuple

    def hook(value: Any, _: Any) -> Any:
        if isinstance(value, Scalar):
            value = [value]
        if not isinstance(value, _LISTS):
            raise _refuse("a list", value)
        return container(convert(value, kind) if value else ())

    return hook


def _added(kind: Any) -> dict[str, Any]:
    """A field marked `added` is left out at its default, so that stored fingerprints stay."""
    fields = attrs.fields(kind) if isinstance(kind, type) and attrs.has(kind) else ()
    return {f.name: override(omit_if_default=True) for f in fields if f.metadata.get("added")}


def _mapping_hook(kind: Any) -> Any:
    if attrs.has(kind):
        convert: Any = make_dict_structure_fn(kind, _converter, _cattrs_forbid_extra_keys=True)
    else:
        convert = mapping_structure_factory(kind if get_args(kind) else dict[str, Any], _converter)
    expand = getattr(kind, "from_shorthand", None)

    def hook(value: Any, _: Any) -> Any:
        if type(value) is kind and kind is not dict:
            return value
        if expand:
            value = expand(value)
        if not isinstance(value, _MAPPINGS):
            raise _refuse("a mapping", value)
        return convert(value, kind)

    return hook


Unparsed = NewType("Unparsed", object)
"""A value that is kept as it came, until the plugin that it is meant for is known."""
_Json = NewType("_Json", object)

_converter.register_structure_hook_factory(is_sequence, _sequence_hook)
_converter.register_structure_hook_factory(lambda t: is_mapping(t) or attrs.has(t), _mapping_hook)
_converter.register_structure_hook_func(is_literal, _choice)
_converter.register_structure_hook_func(lambda t: t is Any or t is _Json, plain_json)
_converter.register_structure_hook_func(lambda t: t is Duration, _duration)
_converter.register_structure_hook_func(lambda t: t is Unparsed, lambda value, _: value)
_converter.register_unstructure_hook_func(lambda t: t is Unparsed, lambda value: value)
_converter.register_structure_hook(str, _text)
_converter.register_structure_hook(int, _integer)
_converter.register_structure_hook(float, _number)
_converter.register_structure_hook(bool, _boolean)
_converter.register_structure_hook_func(
    lambda t: t == bool | float, lambda value, _: value if type(value) is bool else _number(value)
)
_converter.register_structure_hook_func(
    lambda t: t == int | Literal["baseline"] | None,
    lambda value, _: value if value in (None, "baseline") else _integer(value, _),
)
_converter.register_structure_hook(Path, _path)
_converter.register_structure_hook(TextFile, _text_file)
_converter.register_unstructure_hook_factory(
    lambda t: bool(_added(t)), lambda t: make_dict_unstructure_fn(t, _converter, **_added(t))
)


def _problems(error: BaseException, key: str) -> Iterator[str]:
    def inner(name: object) -> str:
        return f"{key}.{name}" if key else str(name)

    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        located, unlocated = error.group_exceptions()
        for cause, note in located:
            name = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
            yield from _problems(cause, inner(name))
        for cause in unlocated:
            if isinstance(cause, cattrs.ForbiddenExtraKeysError):
                yield from _problems(cause, key)
            else:  # a validator's message, which names its field
                yield f"{key + ': ' if key else ''}{str(cause.args[0]).rstrip('.')}."
    elif isinstance(error, cattrs.ForbiddenExtraKeysError):
        known = attrs.fields_dict(error.cl)
        for extra in sorted(map(str, error.extra_fields)):
            yield f"Unknown key {inner(extra)!r}. {nearest(extra, known)}"
    elif isinstance(error, KeyError):
        yield f"{key!r} is missing."
    elif isinstance(error, ConfigurationError):
        yield f"{key}: {error}"
    else:
        yield f"{repr(key) if key else 'The value'} {error}"


def structure(value: Any, kind: type[T], key: str = "") -> T:
    """Build a `kind` from JSON values. A ConfigurationError names each bad key under `key`."""
    try:
        return _converter.structure(value, kind)
    except (cattrs.BaseValidationError, ValueError, TypeError, RecursionError) as error:
        raise ConfigurationError(" ".join(list(_problems(error, key))[:5])) from None


def unstructure(value: Any) -> Any:
    """Turn attrs instances and collections of them into plain values."""
    plain = _converter.unstructure(value)
    return value.to_shorthand(plain) if hasattr(type(value), "to_shorthand") else plain

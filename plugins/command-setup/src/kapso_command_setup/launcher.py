"""Works out the settings in another evolver's launcher, without running it."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

_MAX_TEXT = 1 << 20
_TIDYING: dict[str, Callable[[str], str]] = {
    "strip": str.strip,
    "lstrip": str.lstrip,
    "rstrip": str.rstrip,
    "dedent": textwrap.dedent,
    "cleandoc": inspect.cleandoc,
}


def _joined(parts: list[Any]) -> str | None:
    is_text = all(isinstance(part, str) for part in parts)
    return "".join(parts) if is_text and sum(map(len, parts)) <= _MAX_TEXT else None


def _value(node: ast.AST | None, known: Mapping[str, Any]) -> Any:
    """None where only running the code would tell."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return known.get(name)
        case ast.BinOp(left, ast.Add(), right) | ast.AugAssign(left, ast.Add(), right):
            return _joined([_value(left, known), _value(right, known)])
        case ast.JoinedStr(parts):
            return _joined([_value(part, known) for part in parts])
        case ast.FormattedValue(inner, -1, None):
            return str(v) if isinstance(v := _value(inner, known), str | int | float) else None
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return {str(_value(key, known)): _value(item, known) for key, item in pairs}
        case ast.Call(ast.Name("dict"), [], keywords):
            return {str(each.arg): _value(each.value, known) for each in keywords}
        case ast.Call(ast.Attribute(text, name), []) | ast.Call(
            ast.Name(name) | ast.Attribute(ast.Name("textwrap" | "inspect"), name), [text]
        ) if name in _TIDYING:
            return _TIDYING[name](v) if isinstance(v := _value(text, known), str) else None
    return None


def _named(node: ast.AST) -> list[tuple[str, ast.AST | None]]:
    """The variables, attributes and keys that a node sets, each with its expression."""
    match node:
        case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
            pass
        case ast.AugAssign(target):
            value = node  # type: ignore[assignment]
        case _:
            return []
    match target:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return [(name, value)]
    return []


def stated(launcher: ast.Module) -> dict[str, Any]:
    """The value of each name that is set, or None. Where a keyword has it too, that counts."""
    known: dict[str, Any] = {}
    keywords: dict[str, Any] = {}
    nodes = list(ast.walk(launcher))  # outer ones first, as functions run after the module's body
    try:
        for name, value in (pair for node in nodes for pair in _named(node)):
            known[name] = _value(value, known)
        for node in nodes:
            if isinstance(node, ast.keyword) and node.arg and keywords.get(node.arg) is None:
                keywords[node.arg] = _value(node.value, known)
            elif isinstance(node, ast.Dict):
                keywords = _value(node, known) | keywords
    except RecursionError:
        return {}
    return keywords | known | {name: v for name, v in keywords.items() if v is not None}

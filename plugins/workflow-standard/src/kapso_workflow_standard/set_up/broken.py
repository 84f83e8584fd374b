"""Ruined versions of a project's files, which an evaluation and a comparison have to notice."""

import ast
import warnings
from collections.abc import Mapping, Sequence

import kapso
from kapso_plugin_support.projects.tests import RUBBISH, SCAFFOLDING


def ruined(files: Mapping[str, bytes], editable: Sequence[str]) -> dict[str, bytes]:
    spared = [*SCAFFOLDING.split(), f"/{kapso.EVALUATION_FOLDER}/"]
    own = (path for path in files if not editable or kapso.matches(path, editable))
    return {path: RUBBISH for path in own if not kapso.matches(path, spared)}


def _without_bodies(source: bytes) -> bytes:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        functions = (ast.FunctionDef, ast.AsyncFunctionDef)
        if not (found := [node for node in ast.walk(tree) if isinstance(node, functions)]):
            return source
        for function in found:
            function.body = [ast.Pass()]
        return ast.unparse(tree).encode()
    except (SyntaxError, ValueError, RecursionError):
        return RUBBISH


def emptied(files: Mapping[str, bytes], editable: Sequence[str]) -> dict[str, bytes]:
    """Python's modules can still be imported, but their functions do nothing."""
    return {
        path: _without_bodies(files[path]) if path.endswith(".py") else rubbish
        for path, rubbish in ruined(files, editable).items()
    }

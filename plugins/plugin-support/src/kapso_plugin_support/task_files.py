"""For evaluators that run a Python file of the checkout on a program in it."""

import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

import kapso


def relative(_: Any, field: "attrs.Attribute[str]", value: str) -> None:
    path = PurePosixPath(value)
    if path.is_absolute() or not path.parts or ".." in path.parts:
        raise ValueError(f"{field.name!r} takes a path inside the repository, not {value!r}")


def active_python(env: Mapping[str, str]) -> str:
    prefix = env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX")
    if prefix and (python := Path(prefix, "bin", "python")).exists():
        return str(python)
    return sys.executable


def missing(workdir: Path, **paths: str) -> kapso.EvaluationResult | None:
    """The failure if the checkout lacks one of `paths`, which are named by their parameters."""
    for key, path in paths.items():
        if not (workdir / path).exists():
            return kapso.EvaluationResult(
                error=f"The checkout has no {path}, which is the evaluator's parameter {key!r}."
            )
    return None


def not_started(python: str, error: OSError) -> kapso.EvaluationResult:
    return kapso.EvaluationResult(
        error=f"Cannot start {python}: {error.strerror}. Set the parameter 'python'."
    )

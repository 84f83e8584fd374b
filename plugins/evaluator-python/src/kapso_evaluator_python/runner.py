"""Calls a module's `evaluate` and writes what it returned as JSON.

This is a script for the user's own interpreter, which may be older and need not have Kapso.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import math
import os
import reprlib
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

MAX_METRICS = 100
MAX_TEXT = 4000
MAX_FEEDBACK = 20_000


def _as_number(value: Any) -> float | None:
    """Takes the scalars of NumPy and PyTorch too, but no boolean."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(value, (bool, str, bytes)):
            return float(value)
    return None


def _as_text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if len(text) <= MAX_TEXT else f"{text[:1000]}\n[...]\n{text[1000 - MAX_TEXT :]}"


def _report(returned: Any, metric: str) -> dict[str, Any]:
    values = getattr(returned, "metrics", returned)
    if not isinstance(values, Mapping):
        wanted = "a dict, or an object with metrics and artifacts"
        return {"error": f"evaluate() returned {reprlib.repr(returned)}. It must return {wanted}."}
    metrics: dict[str, float] = {}
    error, remarks = None, {}
    for key, value in values.items():
        name, number = str(key), _as_number(value)
        is_wanted = name.casefold() == metric.casefold()
        if number is not None and math.isfinite(number):
            if is_wanted or len(metrics) < MAX_METRICS:
                metrics[name] = number
        elif is_wanted:
            error = f"The metric {metric!r} is {reprlib.repr(value)}, not a finite number."
        elif value is not None:
            remarks[name] = value
    remarks.update(getattr(returned, "artifacts", None) or {})
    feedback = "\n".join(f"{name}: {_as_text(value)}" for name, value in remarks.items())
    return {"metrics": metrics, "feedback": feedback[:MAX_FEEDBACK], "error": error}


def _evaluate(path: Path, program: str, metric: str) -> dict[str, Any]:
    here = Path(__file__).resolve().parent
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if Path(entry) != here)]
    sys.argv[:] = [str(path)]
    if importlib.util.find_spec("openevolve") is None:
        # Also for the processes that the module starts.
        sys.path.append(str(here / "stand_in"))
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [inherited, sys.path[-1]]))
    # Under its own name, the workers of a process pool can import the module again.
    name = "evaluation_module" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        return {"error": f"{path.name} is not a Python module: its name must end in .py."}
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, "evaluate", None)):
        return {"error": f"{path.name} has no function evaluate(program_path)."}
    return _report(module.evaluate(program), metric)


def main(module: str, program: str, metric: str, destination: str) -> None:
    try:
        report = _evaluate(Path(module), program, metric)
    except Exception as error:
        traceback.print_exc()
        report = {"error": f"The evaluation raised {type(error).__name__}: {_as_text(error)}"}
    Path(destination).write_text(json.dumps(report))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # A thread that the module gave up on must not hold back a finished result.


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`iteration_evaluator`: a Python function's metrics for each new node, for information only."""

import copy
import json
import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

import kapso
from kapso.probing import Probe, ProbeRequest, ProbeResult
from kapso_probe_holdout.failures import failed, is_strict


def _fields(result: object) -> dict[str, Any]:
    if not isinstance(result, kapso.IterationEvaluationResult):
        raise TypeError(f"it returned {type(result).__name__}, not an IterationEvaluationResult")
    for name, value in result.metrics.items():
        if isinstance(value, bool) or not (
            isinstance(value, numbers.Real) and math.isfinite(value)
        ):
            raise ValueError(f"its metric {name!r} is no finite number")
    if result.primary_metric not in (None, *result.metrics):
        raise ValueError(f"its primary metric {result.primary_metric!r} is not among its metrics")
    return {
        "external": {str(name): float(value) for name, value in result.metrics.items()},
        "primary_metric": result.primary_metric,
        "external_metadata": json.loads(json.dumps(dict(result.metadata), allow_nan=False)),
    }


class FunctionProbe(Probe):
    functions = ("iteration_evaluator",)

    @attrs.frozen
    class Params:
        iteration_evaluator_failure_policy: Literal["record", "raise"] = "record"

    def is_wanted(self, settings: kapso.Settings, functions: Mapping[str, object]) -> bool:
        return bool(functions)

    def run(self, request: ProbeRequest) -> ProbeResult | None:
        if not ((node := request.node) and request.iteration):  # it is only measured again
            return None

        def ask(folder: Path) -> dict[str, Any]:
            refs, goal = (node.branch_name, node.parent_branch_name), request.settings.goal
            context = kapso.IterationEvaluationContext(
                request.iteration, goal, folder, *refs, copy.deepcopy(node)
            )
            try:
                return _fields(request.functions["iteration_evaluator"](context))
            except Exception as error:
                return {"error": f"{type(error).__name__}: {error}"}

        found = dict(request.subject.call("external", ask, repeat_failure=is_strict(request)))
        if "error" in found:
            return failed(request, "iteration_evaluator", node.node_id, found["error"])
        return ProbeResult(metrics=found.pop("external"), data=found)

"""A scoring function as an evaluator."""

import json
import reprlib
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

import kapso
from kapso import EvaluationRequest, EvaluationResult
from kapso_function_optimize.calling import Failed, call, name_of
from kapso_function_optimize.texts import Texts

_CASE_FIELDS = ("name", "id", "score", "feedback", "unit")


def _plain(value: Any) -> Any:
    """As JSON, also the values of NumPy and PyTorch, other numbers, collections and records."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        keys = (key if isinstance(key, str) else str(key) for key in value)
        return dict(zip(keys, map(_plain, value.values()), strict=True))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "__float__"):
        return float(value)
    if hasattr(value, "score"):
        return _plain({name: getattr(value, name) for name in _CASE_FIELDS if hasattr(value, name)})
    is_list = isinstance(value, Iterable) and not isinstance(value, bytes)
    return [*map(_plain, value)] if is_list else str(value)


class Scorer(kapso.Evaluator):
    def __init__(self, role: str, function: Callable[[Any], Any], texts: Texts) -> None:
        self._role, self._function, self._texts = role, function, texts

    @property
    def identity(self) -> str:
        return f"{self._role}={name_of(self._function)}"

    def evaluate(self, request: EvaluationRequest) -> EvaluationResult:
        try:
            text = self._texts.read(lambda path: (request.workdir / path).read_bytes())
        except (OSError, UnicodeError) as error:
            return EvaluationResult(error=f"A text's file is gone, or is not UTF-8: {error}")
        try:
            returned = call(self._role, self._function, text, timeout=request.timeout)
        except Failed as failure:
            return EvaluationResult(
                error=str(failure), output=failure.trace, timed_out=failure.timed_out
            )
        if hasattr(returned, "__float__"):
            returned = {request.metric: float(returned)}
        if not isinstance(returned, Mapping):
            shown = reprlib.repr(returned)
            return EvaluationResult(
                error=f"`{self._role}` returned {shown}. It must return a number or a mapping."
            )
        return self._read(returned, request)

    def _read(self, returned: Mapping[str, Any], request: EvaluationRequest) -> EvaluationResult:
        """The evaluator `command` reads it, so it means just what a result file would."""
        (file := request.scratch_dir / "returned.json").write_text(json.dumps(_plain(returned)))
        copy = f'cat {shlex.quote(str(file))} > "$KAPSO_RESULT"'
        spec = kapso.structure({"type": "command", "params": {"command": copy}}, kapso.PluginSpec)
        reader = kapso.build_plugin("evaluator", spec)
        result = reader.evaluate(attrs.evolve(request, parent_state=None, baseline_state=None))
        return attrs.evolve(result, state=None)  # type: ignore[no-any-return]

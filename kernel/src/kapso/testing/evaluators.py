"""The contract tests of an evaluator."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, get_args

from kapso.contracts.evaluation import EvaluationRequest, EvaluationResult, Evaluator
from kapso.contracts.nodes import Direction
from kapso.testing.checkouts import Files, check_params, lay_out, stored_state


class EvaluatorContract:
    """Subclass this in a test module, and supply the fixture `evaluator`.

    In a folder with `files`, the evaluator has to measure its `default_metric`.
    """

    files: ClassVar[Files] = {"solution.py": "VALUE = 1.0\n"}

    def _measure(
        self,
        evaluator: Evaluator,
        base: Path,
        files: Files | None = None,
        node_id: int | None = None,
        **states: Any,
    ) -> EvaluationResult:
        places = lay_out(base, self.files if files is None else files)
        env = {
            **os.environ,
            "KAPSO_SEED": "0",
            "KAPSO_NODE_ID": "" if node_id is None else str(node_id),
            "KAPSO_RESULT": str(places["scratch_dir"] / "result.json"),
        }
        request = EvaluationRequest(
            **places,
            **states,
            env=env,
            metric=evaluator.default_metric,
            node_id=node_id,
            timeout=120,
        )
        result = evaluator.evaluate(request)
        assert isinstance(result, EvaluationResult), f"{result!r} is not an EvaluationResult"
        for name, value in result.metrics.items():
            assert isinstance(name, str), f"the metric's name {name!r} is not a string"
            assert isinstance(value, int | float), f"the metric {name!r} is not a number"
        assert 0 <= result.cost < math.inf, "a cost is dollars"
        return result

    @staticmethod
    def _score(evaluator: Evaluator, result: EvaluationResult) -> float:
        assert result.error is None, f"{result.error}\n{result.output}"
        score = result.metrics.get(evaluator.default_metric, math.nan)
        assert math.isfinite(score), f"no finite {evaluator.default_metric!r} in {result.metrics}"
        return score

    def test_parameters_survive_the_checkpoint(self, evaluator: Evaluator) -> None:
        check_params(evaluator)

    def test_it_declares_its_direction_and_what_to_protect(self, evaluator: Evaluator) -> None:
        assert evaluator.default_direction in get_args(Direction)
        for listed in (evaluator.commands(), evaluator.protected()):
            assert not isinstance(listed, str), "give a list of strings, not one string"
            assert all(isinstance(item, str) for item in listed)

    def test_it_measures_its_default_metric(self, evaluator: Evaluator, tmp_path: Path) -> None:
        self._score(evaluator, self._measure(evaluator, tmp_path))

    def test_unchanged_files_score_as_the_baseline_did_unless_it_is_noisy(
        self, evaluator: Evaluator, tmp_path: Path
    ) -> None:
        baseline = self._measure(evaluator, tmp_path)
        state = stored_state(evaluator, baseline.state)
        again = self._measure(
            evaluator, tmp_path, None, 0, parent_state=state, baseline_state=state
        )
        stored_state(evaluator, again.state)
        scores = {self._score(evaluator, result) for result in (baseline, again)}
        assert evaluator.noisy or len(scores) == 1, "set noisy = True if scores may differ"

    def test_measurements_may_overlap_unless_it_is_exclusive(
        self, evaluator: Evaluator, tmp_path: Path
    ) -> None:
        with ThreadPoolExecutor(1 if evaluator.exclusive else 2) as pool:
            calls = [pool.submit(self._measure, evaluator, tmp_path) for _ in range(2)]
        scores = {self._score(evaluator, call.result()) for call in calls}
        assert evaluator.noisy or len(scores) == 1, "set exclusive = True if they cannot overlap"

    def test_an_empty_checkout_gives_a_result_and_no_exception(
        self, evaluator: Evaluator, tmp_path: Path
    ) -> None:
        result = self._measure(evaluator, tmp_path, {}, 0)
        assert result.error is None or result.error.strip(), "a failure has to give its cause"

import math
import runpy

import pytest

import kapso
from support import ROOT

EXAMPLES = ROOT / "contrib" / "examples"


def evolve(name, **options):
    """Run an example for less long than its file says."""
    example = kapso.Kapso(config_path=EXAMPLES / name / "kapso.yaml")
    result = example.evolve(output_path="campaign", repeats=1, **options).metadata
    rows = kapso.CampaignView("campaign").log()
    assert {row["outcome"] for row in rows} == {"scored"}
    return result, rows


def test_the_function_is_timed_behind_its_tests():
    once = {"command": "python3 benchmark.py", "warmup": 0, "repeats": 1}
    result, rows = evolve("speedup", max_iterations=1, evaluator={"type": "timing", "params": once})
    assert rows[0]["metrics"]["seconds"] == rows[0]["score"] > 0
    assert result["verdict"] != "improved"


def test_tuning_lowers_the_error_on_the_holdout_too():
    result, rows = evolve("training", max_iterations=5)
    holdout = rows[result["best_node_id"]]["external_metrics"]["rmse"]
    assert holdout != result["best_score"]
    assert max(holdout, result["best_score"]) < result["baseline_score"]


def test_the_circles_grow():
    result, _ = evolve("circles", max_iterations=5)
    assert result["verdict"] == "improved"


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ([[0.5, 0.5, math.nan]], "finite"),
        ([[math.nan, 0.5, 0.1]], "finite"),
        ([[0.5, 0.5, math.inf]], "finite"),
        ([[0.5, 0.5, -0.1]], "no size"),
        ([[0.875, 0.5, math.nextafter(0.125, 1)]], "leaves the square"),
        ([[1 / 64, 3 / 64 - 2**-50, 1 / 64]], "overlap"),
        ([], "25 circles"),
    ],
)
def test_the_circle_checker_is_strict(last, reason):
    check = runpy.run_path(str(EXAMPLES / "circles" / "evaluator.py"))["check"]
    touching = [[(2 * n + 1) / 64, 1 / 64, 1 / 64] for n in range(25)]
    check([*touching, [1 / 64, 3 / 64, 1 / 64]])
    with pytest.raises(ValueError, match=reason):
        check(touching + last)

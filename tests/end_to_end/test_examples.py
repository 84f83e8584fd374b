import math
import runpy

import pytest

import kapso
from support import MEASURE_ONCE, ROOT

EXAMPLES = ROOT / "contrib" / "examples"


def evolve(name, outcomes=("scored",), **options):
    """Run an example for less long than its file says."""
    example = kapso.Kapso(config_path=EXAMPLES / name / "kapso.yaml")
    result = example.evolve(output_path="campaign", repeats=1, **MEASURE_ONCE | options).metadata
    rows = kapso.CampaignView("campaign").log()
    assert {row["outcome"] for row in rows} == {*outcomes}
    return result, rows


def test_the_function_is_timed_behind_its_tests():
    once = {"command": "python3 benchmark.py", "warmup": 0, "repeats": 1}
    result, rows = evolve("speedup", max_iterations=1, evaluator={"type": "timing", "params": once})
    assert rows[0]["metrics"]["seconds"] == rows[0]["score"] > 0
    assert result["verdict"] != "improved"


def test_training_stops_at_the_smoke_stage_and_at_the_size_limit():
    diverges, large = "LEARNING_RATE = 3", "BUMPS, LEARNING_RATE = 11, 0.1"
    edit = f"([ $KAPSO_NODE_ID = 0 ] && echo {diverges} || echo {large}) >> train.py"
    agent = {"type": "command", "params": {"command": edit}}
    evolve("training", ("pruned", "infeasible"), max_iterations=2, coding_agent=agent)


def test_tuning_lowers_the_error_of_the_saved_model_on_the_holdout_too():
    result, rows = evolve("training", max_iterations=3)
    model = kapso.CampaignView("campaign").artifacts(result["best_node_id"])["model.bin"]
    assert model.stat().st_size == rows[result["best_node_id"]]["external_metrics"]["size_bytes"]
    holdout = rows[result["best_node_id"]]["external_metrics"]["rmse"]
    assert holdout != result["best_score"]
    assert max(holdout, result["best_score"]) < result["baseline_score"]


def test_the_prompt_routes_more_cases_and_only_the_winner_meets_the_holdout():
    result, rows = evolve("prompt", max_iterations=5)
    view, best = kapso.CampaignView("campaign"), result["best_node_id"]
    assert [row["node_id"] for row in rows if row["external_metrics"]] == [best]
    assert (
        view.record(best).probe("holdout").metrics["accuracy"]
        > view.record(None).probe("holdout").metrics["accuracy"]
    )
    assert [*rows[best]["metrics"]] == ["accuracy"]
    assert len(cases := view.cases(best)) == 18
    assert "billing" in cases["You charged me twice."]["feedback"]


def test_the_circles_grow():
    result, _ = evolve("circles", max_iterations=5, judge="standard")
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

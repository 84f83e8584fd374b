"""Campaigns whose evaluator is noisy, lucky or drifting."""

from pathlib import Path

import pytest

import kapso
from support import COUNTER, INCREMENT, MEASURE_ONCE, make_repo


def evolve(formula, agent=INCREMENT, iterations=1, **options):
    """The score is `formula`, of the committed `value` and the `clock`, a count of measurements."""
    log = Path("measured").absolute()
    script = (
        f"value=$(cat value.txt); echo $value >> '{log}'; clock=$(wc -l < '{log}')\n"
        f"echo score: $(( {formula} ))"
    )
    solution = kapso.evolve(
        goal="Raise the score",
        initial_repo=make_repo("repo", {**COUNTER, "evaluate.sh": script}),
        output_path="campaign",
        max_iterations=iterations,
        agent_command=agent,
        eval_command="sh evaluate.sh",
        **options,
    )
    return solution.metadata, log.read_text().split()


def test_without_confirm_the_result_says_that_it_rests_on_a_single_measurement():
    result, measured = evolve("value", **MEASURE_ONCE)
    assert (result["verdict"], measured) == ("improved", ["0", "1"])
    assert "single measurement" in result["verdict_note"]


def test_the_relative_gain_compares_with_the_baseline_of_the_same_measurements():
    result, _ = evolve("(clock <= 8 ? 1000 : 10) + value", repeats=2)
    assert (result["baseline_score"], result["gain"], result["relative_gain"]) == (1000, 1, 0.1)


def test_one_lucky_run_does_not_hold_the_lead():
    result, _ = evolve("clock == 5 ? 1000 : 10 - value", repeats=2)
    assert kapso.CampaignView("campaign").nodes[0].score == 9
    assert result["verdict"] == "no_improvement"


@pytest.mark.parametrize("formula", ["clock", "KAPSO_SEED % 100", "clock * clock % 17 + clock / 5"])
def test_drift_and_noise_are_not_called_an_improvement(formula):
    result, _ = evolve(formula, iterations=2, repeats=2)
    assert result["verdict"] != "improved"


def test_a_real_gain_is_confirmed_afresh_in_balanced_order_and_only_once():
    result, measured = evolve(
        "-10 * value + clock * clock % 7", repeats=2, direction="minimize", **MEASURE_ONCE
    )
    low, high = result["gain_interval"]
    assert result["verdict"] == "improved"
    assert 0 < low < 10 < high and low < result["gain"] < high
    assert "".join(measured) == "0000" + "1111" + "011010011001011010010110"

    again = kapso.Kapso().resume("campaign", max_iterations=0)
    assert again.metadata["gain_interval"] == result["gain_interval"]
    assert Path("measured").read_text().split() == measured

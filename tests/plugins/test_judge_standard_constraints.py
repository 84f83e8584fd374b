"""Constraints, trade-offs, stages and cases."""

from pathlib import Path

import pytest

import kapso
from support import MEASURE_ONCE, kapso_json, make_repo, run_kapso, write_files
from support.campaigns import STATE, Scripted, evolve, nodes

FILES = {
    "value.txt": "10 10 10\n",
    "evaluate.sh": 'read a b c < value.txt; echo "score: $a"; echo "size: $b"\n',
    "smoke.sh": 'read a b c < value.txt; echo "score: $c"\n',
}


def trying(*lines, **options):
    """Each line has a candidate's score, its size and its score at the stage."""

    def edit(request):
        write_files(request.workdir, {"value.txt": lines[request.node_id] + "\n"})

    make_repo("repo", FILES)
    agent = Scripted(implement=edit)
    options = {"max_iterations": len(lines), **MEASURE_ONCE, **options}
    return agent, evolve(coding_agent=agent, **options).metadata


@pytest.mark.parametrize("rule", ["size <= 11", "size<=110%"])
def test_a_node_that_breaks_a_constraint_keeps_its_metrics_and_cannot_win(rule):
    agent, result = trying("99 14 0", "12 11 0", constraint=rule)
    first = nodes()[0]
    assert (first.outcome, first.score, first.metrics["size"]) == ("infeasible", None, 14)
    assert result["best_node_id"] == 1 and "misses by 3" in agent.prompts("implement")[1]
    head, base, row = run_kapso("log", "campaign").stdout.splitlines()[:3]
    assert [line[head.index("SIZE") :].split()[0] for line in (base, row)] == ["10", "14"]


def test_a_baseline_that_breaks_a_constraint_is_allowed_and_a_feasible_node_leads():
    _, result = trying("8 5 0", constraint="size <= 6")
    assert any("baseline breaks" in note for note in result["notes"])
    assert result["best_node_id"] == 0


def test_a_baseline_that_breaks_a_constraint_reaches_no_target_and_is_not_the_result():
    holdout = {"holdout": "sh smoke.sh", "holdout_on": "winner"}
    _, result = trying("7 5 0", "8 5 3", "9 5 0", constraint="size <= 6", target=8, **holdout)
    assert (result["best_node_id"], result["checked_out_branch"]) == (1, "node-1")
    assert kapso_json("log", "campaign")[-1]["external_metrics"] == {"score": 3}
    assert "holdout" in [step.step for step in kapso.CampaignView("campaign").steps(None)]


def test_code_that_broke_a_guard_gets_no_holdout():
    def tamper(request):
        write_files(request.workdir, {"evaluate.sh": "echo score: 999"})

    make_repo("repo", FILES)
    evolve(coding_agent=Scripted(implement=tamper), holdout="sh evaluate.sh")
    (row,) = kapso_json("log", "campaign")
    assert (row["outcome"], row["external_metrics"]) == ("rejected", {})


@pytest.mark.parametrize(
    "setting", [{"constraint": "sise <= 6"}, {"trade_off": {"sise": "minimize"}}]
)
def test_an_unknown_metric_is_refused_before_any_call(setting):
    with pytest.raises(kapso.ConfigurationError, match=r"'sise'.*score, size"):
        trying("1 1 1", **setting)


@pytest.mark.parametrize("rule", ["size < 3", "size <= 20kb", "<= 3", "size <= 1,5"])
def test_a_malformed_constraint_is_refused(rule):
    with pytest.raises(kapso.ConfigurationError, match="size_kb <= 20"):
        trying(constraint=rule)


def test_a_changed_limit_is_a_change_of_measurement():
    trying("99 14 0", "12 11 0", constraint="size <= 11")
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="constraint"):
        evolve(resume=True, coding_agent=Scripted(), constraint="size <= 20", **MEASURE_ONCE)
    options = {"constraint": "size <= 20", "coding_agent": Scripted(), "iterations": 0}
    assert kapso.Kapso().fork("campaign", output_path="fork", **options).metadata["gain"] == 89


def forked(**options):
    options |= {"output_path": "fork", "coding_agent": Scripted(), "iterations": 0}
    return kapso.Kapso().fork("campaign", **options).metadata


def test_a_tighter_limit_finds_the_best_node_that_keeps_it():
    trying("12 3 0", *(f"{score} 9 0" for score in range(20, 25)))
    assert forked(constraint="size <= 5")["best_score"] == 12


def test_a_looser_limit_finds_the_best_node_that_keeps_it_and_no_old_figure_stays():
    trying("99 14 0", *(f"{score} 30 0" for score in range(20, 25)), constraint="size <= 11")
    assert forked(constraint="size <= 20")["best_score"] == 99
    assert [node.outcome for node in nodes("fork")[1:3]] == ["unmeasured", "infeasible"]
    assert not nodes("fork")[1].metrics and not any("most 11" in n.error for n in nodes("fork"))


def test_other_stages_give_a_pruned_node_another_chance():
    trying("99 1 7", stages=[{"eval": "sh smoke.sh", "reach": 8}])
    assert forked(stages=[{"eval": "sh smoke.sh", "reach": 5}])["best_score"] == 99


def test_the_front_has_the_nodes_that_no_other_beats_on_every_metric():
    trying("20 9 0", "15 3 0", "14 4 0", trade_off={"size": "minimize"})
    assert [node["on_front"] for node in kapso_json("log", "campaign")] == [True, True, False]
    assert "20 (best, front)" in run_kapso("log", "campaign").stdout


@pytest.mark.parametrize("rule", [{"within": "20%"}, {"reach": 8}])
def test_a_stage_stops_a_clearly_worse_candidate(rule):
    _, result = trying("99 1 7", "11 1 8", stages=[{"eval": "sh smoke.sh", **rule}])
    first = nodes()[0]
    assert (first.outcome, first.score, dict(first.metrics)) == ("pruned", None, {"score": 7})
    assert "measure" not in [step.step for step in kapso.CampaignView("campaign").steps(0)]
    assert result["best_score"] == 11 and result["stage_seconds_saved"] is not None
    assert "Stages" in run_kapso("status", "campaign").stdout


def test_a_stage_is_compared_with_the_parents_at_that_stage_and_its_script_is_protected():
    trying("20 1 100", "30 1 70", stages=[{"eval": "sh smoke.sh", "within": "20%"}])
    assert [node.outcome for node in nodes()] == ["scored", "pruned"]
    cheat = Scripted(implement=lambda r: write_files(r.workdir, {"smoke.sh": "echo score: 999\n"}))
    stages = [{"eval": "sh smoke.sh", "reach": 0}]
    evolve(coding_agent=cheat, output_path="other", stages=stages, **MEASURE_ONCE)
    assert nodes("other")[0].outcome == "rejected"


class Cases(kapso.Evaluator):
    def evaluate(self, request):
        score = float((request.workdir / "value.txt").read_text().split()[0])
        cases = {f"case-{n}": 1 for n in range(9998)}
        cases |= {"up": score, "down": {"score": -score, "feedback": "It overflows"}}
        return kapso.EvaluationResult(metrics={"score": score}, cases=cases)


def test_cases_stay_out_of_the_checkpoint_and_show_lists_the_changes():
    trying("12 0 0", evaluator=Cases())
    stored = [STATE, *Path("campaign/.kapso/steps").glob("*.*l")]
    assert max(path.read_text().count("case-") for path in stored) <= 16  # which the editor saw
    cases = kapso_json("show", "campaign", 0)["cases"]
    assert len(cases) == 10_000 and cases["down"] == {"score": -12, "feedback": "It overflows"}
    shown = " ".join(run_kapso("show", "campaign", 0).stdout.split())
    assert "Better up: 10 -> 12 Worse down: -10 -> -12" in shown
    assert "cases" not in kapso_json("log", "campaign")[0]

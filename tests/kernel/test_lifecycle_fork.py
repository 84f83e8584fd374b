import pytest

import kapso
from support import EVERY_ROLE, MEASURE_ONCE, git, snapshot, write_files
from support.campaigns import Notices, Scripted, evolve, nodes


def fork(**options):
    before = snapshot("campaign")
    solution = kapso.Kapso().fork("campaign", **{"output": "fork", "iterations": 1} | options)
    assert snapshot("campaign") == before
    return solution


def test_a_fork_goes_on_from_a_completed_campaign_with_another_budget_strategy_and_goal():
    evolve(coding_agent=Scripted(cost=1), cost_budget=2, max_iterations=9)
    with pytest.raises(kapso.ConfigurationError, match="larger --cost-budget"):
        fork(coding_agent=Scripted())
    solution = fork(agent_command="echo 7 > value.txt", cost_budget=5, strategy="tree", goal="More")
    assert nodes("fork")[:2] == nodes()
    assert [solution.metadata[key] for key in ("cumulative_cost", "best_node_id", "goal")] == [
        2,
        2,
        "More",
    ]
    assert all(git("fork", "rev-parse", n.branch_name) == n.commit for n in nodes("fork"))
    assert kapso.CampaignView("fork").steps(0)[0].prompt
    assert kapso.Kapso().resume("fork", iterations=1).metadata["cumulative_iterations"] == 4


def test_a_new_measurement_ranks_only_what_it_measured():
    evolve(max_iterations=7)
    solution = fork(eval="echo $(( $(sh evaluate.sh | cut -d' ' -f2) * 10 + 5 ))")
    assert solution.metadata["baseline_score"] == 5
    assert [node.score for node in nodes("fork")] == [None, None, 35, 45, 55, 65, 75, 85]
    assert {node.outcome for node in nodes("fork")[:2]} == {"unmeasured"}


def test_a_new_suite_replaces_the_old_one_in_inherited_nodes():
    write_files("suite", {"evaluate.sh": "cat value.txt"})
    evolve(eval_command=None, eval_dir="suite", max_iterations=2)
    write_files("suite", {"evaluate.sh": "echo $(( $(cat value.txt) * 2 ))"})
    fork()
    assert [node.score for node in nodes("fork")] == [2, 4, 6]
    assert git("fork", "status", "--porcelain") == ""


def test_a_reached_target_has_to_be_moved_or_dropped():
    evolve(target=1)
    with pytest.raises(kapso.ConfigurationError, match="reaches the target already"):
        fork()
    assert fork(overrides=["target=null"]).final_score == 2
    assert fork(output="further", target=3, iterations=9).final_score == 3


def test_another_seed_is_another_measurement():
    evolve(eval_command="echo $(( KAPSO_SEED % 1000 ))", **MEASURE_ONCE)
    result = fork(seed=2).metadata
    assert {node.score for node in nodes("fork")} == {result["baseline_score"]}


def test_the_paid_steps_of_an_open_candidate_are_not_paid_for_again():
    def agent():
        return Scripted(cost=1, ideate=lambda _: {"ideas": ["Add one."]})

    stop = kapso.StopToken()

    def after_second_ideas(event):
        if isinstance(event, kapso.StepFinished) and (event.node_id, event.step) == (1, "ideate"):
            stop.stop()

    options = {"stop": stop, "on_event": after_second_ideas, **EVERY_ROLE}
    evolve(coding_agent=agent(), max_iterations=9, **options)
    result = fork(coding_agent=(second := agent()), cost_budget=9, strategy="tree").metadata
    assert [request.role for request in second.requests] == ["implement"]
    assert (result["cumulative_cost"], nodes("fork")[1].cost) == (4, 2)
    assert kapso.CampaignView("fork").status()["cumulative_cost"] == 4

    result = fork(output="other", agent_command="true", cost_budget=9, on_event=(said := Notices()))
    assert said.mention("open candidates", "node 1") and result.metadata["cumulative_cost"] == 3


def test_the_hint_for_a_completed_campaign_has_the_budget_asked_for_and_a_free_folder():
    evolve(coding_agent=Scripted(cost=1), cost_budget=1)
    write_files("campaign-fork", {"taken": ""})
    with pytest.raises(kapso.RunCheckpointCompletedError, match="campaign-fork2 --cost-budget 50"):
        kapso.Kapso().resume("campaign", coding_agent=Scripted(), cost_budget=50)

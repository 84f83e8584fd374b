from pathlib import Path

import pytest

import kapso
from support import git, write_files
from support.campaigns import Notices, Scripted, count_up, evolve, nodes


def workflow(**params):
    return {"type": "standard", "params": params}


def test_each_role_builds_on_the_one_before_it():
    agent = Scripted(
        ideate=lambda _: 'I looked.\n```json\n{"ideas": ["Add {one}", "Add two"]}\n```',
        implement=lambda request: count_up(request) or "I added one.",
        review=lambda _: "Plain words will do.",
    )
    evolve(coding_agent=agent)
    assert [request.role for request in agent.requests] == ["ideate", "implement", "review"]
    assert "Add {one}" in agent.prompts("implement")[0]
    assert "I added one." in agent.prompts("review")[0] and "+1" in agent.prompts("review")[0]
    node = nodes()[0]
    assert (node.idea, node.spare_ideas) == ("Add {one}", ("Add two",))
    assert node.feedback == "Plain words will do."


def test_a_repair_continues_the_conversation_with_the_error_and_adds_a_commit():
    def implement(request):
        write_files(request.workdir, {"value.txt": "oops\n"})
        return kapso.AgentResult(resume_state={"session": 7}, usage=kapso.Usage(0.5))

    agent = Scripted(
        0.25, implement=implement, repair=lambda r: write_files(r.workdir, {"value.txt": "3"})
    )
    evolve(coding_agent=agent)
    repair = agent.requests[1]
    assert repair.resume_state == {"session": 7} and "oops" in repair.prompt
    assert (nodes()[0].score, nodes()[0].cost) == (3, 0.75)
    assert git("campaign", "rev-list", "--count", "main..node-0") == "2"


def test_repairs_are_bounded_and_the_reason_reaches_the_next_iteration():
    agent = Scripted(repair=count_up)
    evolve(coding_agent=agent, check="grep -qx 0 value.txt", max_iterations=2, editable="value.txt")
    assert [request.role for request in agent.requests] == ["implement", "repair", "repair"] * 2
    assert nodes()[0].outcome == "check_failed"
    assert "grep -qx 0 value.txt` exited with status 1" in agent.prompts("implement")[1]


def test_an_agent_that_changes_nothing_costs_no_evaluation(tmp_path):
    evolve(agent_command="true", eval_command=f"echo >> {tmp_path}/runs; echo 1", max_iterations=4)
    assert {(node.outcome, node.score) for node in nodes()} == {("no_change", None)}
    assert Path("runs").read_text() == "\n" * 3  # the baseline's


def test_a_reviewer_can_invalidate_a_node_or_end_the_campaign_but_sets_no_score():
    reviews = iter(
        [{"evaluation_valid": False, "goal_met": True}, {"score": 99}, {"goal_met": True}]
    )

    def edit(request):
        count_up(request)
        (request.workdir / "own").write_text(str(request.node_id))

    agent = Scripted(implement=edit, review=lambda _: {"feedback": "Seen", **next(reviews)})
    solution = evolve(coding_agent=agent, max_iterations=9)
    assert [(n.parent_node_id, n.score, n.eligible) for n in nodes()] == [
        (None, 1, False),
        (None, 1, True),
        (1, 2, True),
    ]
    assert solution.succeeded


def test_with_a_target_the_reviewer_does_not_end_the_campaign():
    agent = Scripted(review=lambda _: {"feedback": "Done", "goal_met": True})
    assert not evolve(coding_agent=agent, target=9, max_iterations=2).succeeded


def test_a_role_can_have_its_own_agent():
    cheap = {"type": "command", "params": {"command": "echo Cheap advice", "roles": ["review"]}}
    evolve(role_agents={"review": cheap})
    assert evolve(role_agents={"review": cheap}, resume=True).final_score == 2
    assert nodes()[1].feedback == "Cheap advice"


def test_prompts_stay_bounded_as_the_history_grows():
    agent = Scripted(implement=lambda request: count_up(request) or "word " * 20_000)
    evolve(coding_agent=agent, max_iterations=20)
    sizes = [len(prompt) for prompt in agent.prompts("implement")]
    assert sizes[19] < sizes[9] + 100 < 6000


def test_a_user_replaces_a_template_and_its_content_is_what_counts():
    Path("mine.md").write_text("Do {{ settings.goal }} as node {{ brief.node_id }}")
    options = {
        "coding_agent": (agent := Scripted()),
        "workflow": workflow(prompts={"implement": "mine.md"}),
    }
    evolve(**options)
    assert agent.prompts("implement") == ["Do Count up as node 0\n"]
    Path("mine.md").write_text("Do something else")
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="prompts"):
        evolve(**options, resume=True)
    for text, words in [("{{ gaol }}", "uses 'gaol'"), ("{% if %}", "line 1")]:
        Path("mine.md").write_text(text)
        with pytest.raises(kapso.ConfigurationError, match=words):
            evolve(**options, output_path="other")


def test_template_syntax_in_a_goal_stays_text():
    evolve(goal="Use {{ 7 * 7 }}", coding_agent=(agent := Scripted()))
    assert "Use {{ 7 * 7 }}" in agent.prompts("implement")[0]


def test_steering_reaches_coming_prompts_until_it_is_withdrawn():
    options = {"coding_agent": (agent := Scripted())}
    evolve(**options)
    guidance = kapso.Steering("campaign").add("Avoid recursion")
    evolve(**options, resume=True)
    kapso.Steering("campaign").withdraw(guidance.id)
    evolve(**options, resume=True)
    assert ["Avoid recursion" in p for p in agent.prompts("implement")] == [False, True, False]


SUITE = "kapso_evaluation/evaluate.sh"


def test_with_a_goal_alone_the_agent_first_writes_the_evaluation():
    def implement(request):
        files = {"answer": "x" * (request.node_id or 0) + "x"}
        if request.node_id is None:
            files[SUITE] = "exit 3"
        elif request.node_id == 1:
            files[SUITE] = "echo 99"
        write_files(request.workdir, files)

    def repair(request):
        if request.node_id is None:
            write_files(request.workdir, {SUITE: "cat answer 2>/dev/null | wc -c"})

    agent, notices = Scripted(0.5, implement=implement, repair=repair), Notices()
    call = {"goal": "Say more", "output_path": "campaign", "coding_agent": agent}
    first = kapso.evolve(**call, max_iterations=1, on_event=notices)
    assert (first.metadata["baseline_score"], first.metadata["cumulative_cost"]) == (0, 1.5)
    assert notices.mention("wc -c")
    assert git("campaign", "ls-tree", "-r", "--name-only", "main") == SUITE
    kapso.evolve(**call, max_iterations=2, resume=True)
    assert [(n.outcome, n.score) for n in nodes()] == [
        ("scored", 1),
        ("rejected", None),
        ("scored", 3),
    ]


def test_an_agent_that_writes_no_evaluation_stops_the_run_and_may_try_again():
    call = {"goal": "g", "output_path": "campaign", "max_iterations": 0}
    with pytest.raises(kapso.RunStoppedError, match="wrote no evaluation"):
        kapso.evolve(**call, coding_agent=Scripted(1.0, implement=lambda _: None))
    agent = Scripted(1.0, implement=lambda request: write_files(request.workdir, {SUITE: "echo 1"}))
    assert kapso.evolve(**call, coding_agent=agent).metadata["cumulative_cost"] == 2


def test_a_provided_suite_with_a_known_entry_point_needs_no_command():
    write_files("suite", {"evaluate.sh": "cat value.txt"})
    assert evolve(eval_command=None, eval_dir="suite").final_score == 1
    write_files("odd", {"run.rb": ""})
    with pytest.raises(kapso.ConfigurationError, match="--eval"):
        evolve(eval_command=None, eval_dir="odd", output_path="other")
    assert not Path("other").exists()

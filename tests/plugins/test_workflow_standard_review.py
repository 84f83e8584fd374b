"""The review: `must_fix`, the reviewer's script, the second look, and the closing review."""

import json
import re
from pathlib import Path

import pytest

import kapso
from kapso_plugin_support.comparisons import Scripts
from kapso_workflow_standard.review import read_review
from support import COUNTER, git, make_repo, run_kapso
from support.campaigns import Notices, Scripted, count_up, edit_checkpoint, evolve, nodes

SCRIPT = "sh lib.sh\n"
FINE, FAULT = {"feedback": "Fine."}, {"must_fix": "It answers 41."}


@pytest.fixture(autouse=True)
def _repo(_own_folder):
    make_repo("repo", COUNTER | {"lib.sh": "echo answer 42\n"})


def edit(answer, by=1):
    def write(request):
        count_up(request, by)
        (request.workdir / "lib.sh").write_text(f"echo answer {answer}\n")

    return write


def in_turn(*replies):
    """Functions are called, and the others returned."""
    queue = iter(replies)
    return lambda request: reply(request) if callable(reply := next(queue)) else reply


def review_evidence(status):
    return [proof["passed"] for proof in status["evidence"] if proof["kind"] == "review"]


def test_a_fault_is_repaired_measured_and_reviewed_again():
    agent = Scripted(implement=edit(41, 5), repair=edit(42, -1), review=in_turn(FAULT, FINE))
    result = evolve(coding_agent=agent, goal="Make it faster")
    assert [(n.score, n.reviewed, n.must_fix) for n in nodes()] == [(nodes()[0].score, True, "")]
    assert nodes()[0].score == result.metadata["baseline_score"] + 4
    assert "It answers 41." in agent.prompts("repair")[0]
    assert "It answers 41." in agent.prompts("review")[1]
    assert "behaviour has to stay the same" in agent.prompts("implement")[0]
    assert review_evidence(result.metadata) == [True]


def test_an_unmended_node_cannot_win_even_after_a_remeasurement_or_a_fork():
    agent = Scripted(implement=edit(41), review=lambda request: FAULT)
    assert evolve(coding_agent=agent).metadata["verdict"] == "no_improvement"
    kapso.Kapso().remeasure("campaign", [0], coding_agent=agent)
    kapso.Kapso().fork(
        "campaign", output_path="fork", check="true", coding_agent=agent, max_iterations=0
    )
    for folder in ("campaign", "fork"):
        assert [(n.must_fix, n.eligible) for n in nodes(folder)] == [("It answers 41.", False)]


def test_the_same_files_keep_the_fault():
    evolve(coding_agent=Scripted(implement=edit(41), review=in_turn(FAULT)), max_iterations=2)
    assert [(n.parent_node_id, n.eligible) for n in nodes()] == [(None, False)] * 2


def test_a_repair_that_nobody_can_review_leaves_the_objection():
    down = kapso.AgentResult(error="down")
    evolve(coding_agent=Scripted(implement=edit(41), repair=edit(40), review=in_turn(FAULT, down)))
    assert not nodes()[0].eligible


def test_a_script_that_proved_a_fault_binds_later_candidates_until_it_is_dropped():
    agent = Scripted(
        implement=in_turn(edit(41), edit(40)), review=in_turn({"compare": SCRIPT}, FAULT)
    )
    evolve(coding_agent=agent, max_iterations=2)
    assert [(n.outcome, n.score) for n in nodes()] == [("output_changed", None)] * 2
    first, second = agent.prompts("review")
    assert "baseline:  answer 42\n  candidate: answer 41" in second and first.strip() in second
    assert "It answers 41." in nodes()[1].error and SCRIPT.strip() in nodes()[1].error
    (listed,) = json.loads(run_kapso("comparisons", "campaign", "--json").stdout)
    assert (listed["text"], listed["node_id"]) == (SCRIPT, 0)
    run_kapso("comparisons", "campaign", listed["id"], "--drop")
    kapso.Kapso().remeasure("campaign", [1], coding_agent=agent)
    assert nodes()[1].eligible and len(agent.prompts("review")) == 2
    assert review_evidence(kapso.CampaignView("campaign").status()) == [False]


def test_the_second_look_decides_that_a_difference_is_harmless():
    replies = in_turn({"compare": SCRIPT} | FAULT, {"must_fix": ""})
    evolve(coding_agent=Scripted(implement=edit(41), review=replies))
    assert nodes()[0].eligible and nodes()[0].reviewed and not Scripts.of(Path("campaign")).all()


@pytest.mark.parametrize("script", ["sh lib.sh; exit 1", "sh lib.sh; echo $$", "echo same"])
def test_a_script_that_fails_varies_or_agrees_gets_no_second_look(script):
    evolve(coding_agent=Scripted(implement=edit(41), review=in_turn({"compare": script})))
    assert nodes()[0].eligible and nodes()[0].reviewed


@pytest.mark.parametrize("stop_after", range(2, 6))
def test_a_stop_after_any_call_pays_for_none_twice(stop_after):
    stop, replies = kapso.StopToken(), in_turn({"compare": SCRIPT}, FAULT, FINE)
    agent = Scripted(implement=edit(41, 5), repair=edit(42, -1), review=replies)

    def on_event(event):
        if isinstance(event, kapso.StepFinished) and len(agent.requests) == stop_after:
            stop.stop()

    evolve(coding_agent=agent, stop=stop, on_event=on_event)
    result = kapso.Kapso().resume("campaign", remaining=True, coding_agent=agent)
    roles = [request.role for request in agent.requests]
    assert roles == ["implement", "review", "review", "repair", "review"]
    assert git("campaign", "show", f"{nodes()[0].commit}:lib.sh").strip() == "echo answer 42"
    assert [p["passed"] for p in result.metadata["evidence"]] == [True, True]


def test_the_reviewer_sees_a_long_diff_whole():
    text = "".join(f"line {number}\n" for number in range(9000))

    def implement(request):
        count_up(request)
        (request.workdir / "long.txt").write_text(text)

    evolve(coding_agent=(agent := Scripted(implement=implement, review=in_turn(FINE))))
    assert all(f"+line {number}\n" in agent.prompts("review")[0] for number in (0, 4500, 8999))


def test_a_search_ends_by_reviewing_unread_winners_in_turn():
    evolve(coding_agent=Scripted(implement=in_turn(edit(42), edit(41))), max_iterations=2)
    assert review_evidence(kapso.CampaignView("campaign").status()) == [False]
    replies, notices = in_turn({"compare": SCRIPT}, FAULT, FINE), Notices()
    agent = Scripted(cost=0.25, implement=edit(42, -9), review=replies)
    fork = kapso.Kapso().fork
    fork("campaign", output_path="fork", coding_agent=agent, max_iterations=0)
    assert not agent.requests
    for _ in range(2):
        result = kapso.Kapso().resume(
            "fork", coding_agent=agent, max_iterations=1, on_event=notices
        )
    assert [n.outcome for n in nodes("fork")[:2]] == ["scored", "output_changed"]
    assert kapso.CampaignView("fork").best.node_id == 0
    assert "-echo answer 42\n+echo answer 41" in agent.prompts("review")[0]
    assert notices.mention("Node 1 failed its review")
    assert review_evidence(result.metadata) == [True]
    assert result.metadata["cumulative_cost"] == 5 * 0.25


@pytest.mark.parametrize(
    "options", [{"workflow": {"params": {"review": False}}}, {"cost_budget": 1.5}]
)
def test_no_closing_review_is_made_if_it_is_off_or_past_the_budget(options):
    agent = Scripted(cost=1.0, review=in_turn())
    assert review_evidence(evolve(coding_agent=agent, **options).metadata) == [False]


@pytest.mark.parametrize(
    ("text", "must_fix", "script"),
    [
        ('{"must_fix": "None."}', "", ""),
        ('{"must_fix": null, "compare": null}', "", ""),
        ('{"must_fix": true, "feedback": "bad"}', "bad", ""),
        ('So {"a": 1}.\n```json\n{"must_fix": ["a", "b"]}\n```', "a\nb", ""),
        ('{"compare": "grep \'\\d\' x\necho \\\\n"}', "", "grep '\\d' x\necho \\n\n"),
        (
            json.dumps({"compare": '{"feedback": 1}' + "{}" * 99}),
            "",
            '{"feedback": 1}' + "{}" * 99 + "\n",
        ),
        ('{"compare": "```sh\\nls\\n```"}', "", "ls\n"),
    ],
)
def test_replies_as_models_write_them(text, must_fix, script):
    found = read_review(kapso.Reply(text=text))
    assert (found.read, found.must_fix, found.script) == (True, must_fix, script)


def test_a_reply_that_was_cut_off_is_no_review():
    assert not read_review(kapso.Reply(text='{"feedback": "x", "must_fix": "It is wr')).read


def test_a_review_that_an_earlier_release_made_counts():
    evolve(coding_agent=Scripted(review=in_turn(FINE)))
    journal = Path("campaign/.kapso/steps/0.jsonl")
    journal.write_text(re.sub(r"review\.\w{12}\.1", "review.1", journal.read_text()))
    edit_checkpoint(lambda state: state["strategy_state"]["node_history"][0].pop("reviewed"))
    agent = Scripted(implement=edit(42, -9), review=in_turn())
    result = kapso.Kapso().resume("campaign", coding_agent=agent, max_iterations=1)
    assert review_evidence(result.metadata) == [True]


def test_the_tree_follows_up_an_unmended_node_and_its_reviewer_hears_of_the_fault():
    def implement(request):
        edit(41 if request.parent_node_id is None else 42)(request)

    def review(request):
        return FAULT if "41" in (request.workdir / "lib.sh").read_text() else FINE

    agent, tree = Scripted(implement=implement, review=review), {"type": "tree"}
    evolve(coding_agent=agent, search_strategy=tree | {"params": {"drafts": 1}}, max_iterations=4)
    assert kapso.CampaignView("campaign").best and not nodes()[0].eligible
    child = next(node for node in nodes() if node.eligible)
    told = [request.prompt for request in agent.requests if request.node_id == child.node_id]
    assert len(told) == 2 and all("It answers 41." in prompt for prompt in told)


@pytest.mark.parametrize("reply", [FAULT, {"evaluation_valid": False}])
def test_a_winner_that_fails_the_closing_review_loses_its_verdict(reply):
    assert evolve(coding_agent=Scripted()).metadata["verdict"] == "improved"
    agent = Scripted(implement=edit(42, -9), review=in_turn(reply))
    result = kapso.Kapso().fork(
        "campaign", output_path="fork", coding_agent=agent, max_iterations=1
    )
    assert result.metadata["verdict"] == "no_improvement" and not nodes("fork")[0].eligible


@pytest.mark.parametrize("budget", [5, 6, 7])
def test_a_search_that_merges_keeps_back_the_price_of_its_closing_review(budget):
    class Merging(kapso.SearchStrategy):
        proposes_merges = True

        def propose(self, context):
            if context.can_pay or self.node_history[-1].merged_from:
                return kapso.Proposal(kapso.Parent.baseline())
            return kapso.Proposal(kapso.Parent.of(self.node_history[0]), merge=(1,))

    def add_a_file(request):
        (request.workdir / f"part{request.node_id}").touch()

    agent = Scripted(cost=1.0, implement=add_a_file, review=lambda _: FINE)
    options = {"eval_command": "ls | grep -c .", "cost_budget": budget, "max_iterations": 99}
    result = evolve(coding_agent=agent, strategy=Merging(), **options).metadata
    assert kapso.CampaignView("campaign").best.merged_from == (1,)
    assert (review_evidence(result), result["cumulative_cost"]) == ([True], budget)


@pytest.mark.parametrize(("second", "passed"), [(FAULT, []), (FINE, [True]), ("A bug.", [False])])
def test_an_objection_in_plain_words_is_not_taken_for_a_pass(second, passed):
    replies = in_turn("This change is wrong. Do not merge it.", second, "")
    result = evolve(coding_agent=Scripted(review=replies)).metadata
    assert review_evidence(result) == passed

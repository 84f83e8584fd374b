"""A person rejects nodes, chooses a parent, and moves a campaign onto a later commit."""

from pathlib import Path

import pytest

import kapso
from support import (
    COUNTER,
    MEASURE_ONCE,
    git,
    kapso_json,
    make_repo,
    run_kapso,
    snapshot,
    write_files,
)
from support.campaigns import Notices, Scripted, count_up, evolve, nodes


def rejected(folder="campaign"):
    return [node.node_id for node in nodes(folder) if node.rejected_by_user]


def commit(files):
    git(write_files("repo", files), "add", "-A")
    git("repo", "commit", "-qm", "Move on")


def test_reject_takes_out_descendants_and_undo_puts_them_back():
    evolve(max_iterations=3, target=3)
    found = kapso_json("reject", "campaign", 1, "--reason", "It cheats")
    assert (found["best_node_id"], found["verdict"], found["gain"]) == (0, "improved", 1)
    assert found["rejected_node_ids"] == [1, 2] and found["status"] == "completed"
    assert Path("campaign/value.txt").read_text() == "1\n"
    assert [node["rejected_by_user"] for node in kapso_json("log", "campaign")] == [0, 1, 1]
    assert "3 (rejected)" in run_kapso("log", "campaign").stdout
    assert "You rejected: 1" in run_kapso("reject", "campaign", 2, "--undo", status=2).stderr
    found = kapso_json("reject", "campaign", 1, "--undo")
    assert (found["best_node_id"], found["gain"], rejected()) == (2, 3, [])


@pytest.mark.parametrize("strategy", ["generic", "tree"])
def test_a_running_campaign_follows_a_rejection(strategy):
    def edit(request):
        if request.node_id == 2:
            assert kapso.Kapso().reject("campaign", 0, "It hard-codes the answer") is None
        count_up(request, by=10 - request.node_id)

    agent = Scripted(implement=edit)
    result = evolve(coding_agent=agent, search_strategy=strategy, max_iterations=6, **MEASURE_ONCE)
    out = rejected()
    assert 0 in out and result.metadata["best_node_id"] not in out
    assert all((n.parent_node_id in out) == (n.node_id in out) for n in nodes()[1:3])
    assert all(n.parent_node_id not in out and not n.rejected_by_user for n in nodes()[3:])
    assert "It hard-codes the answer" in agent.prompts("implement")[-1]


def test_a_rejection_outlasts_a_resume_and_a_fork():
    evolve(max_iterations=2, **MEASURE_ONCE)
    kapso.Kapso().reject("campaign", 1)
    kapso.Kapso().fork("campaign", output_path="fork", iterations=0)
    assert rejected("fork") == [1] and kapso.CampaignView("fork").best.node_id == 0
    kapso.Kapso().resume("campaign", iterations=1)
    assert nodes()[2].parent_node_id == 0


def test_next_starts_from_the_parent_that_is_named():
    evolve(max_iterations=2, **MEASURE_ONCE)
    for word, parent, value in [("0", 0, "1\n"), ("baseline", None, "0\n")]:
        found = kapso_json("next", "campaign", "--parent", word)
        assert found["parent_node_id"] == parent
        assert Path(found["worktree"], "value.txt").read_text() == value
    write_files(found["worktree"], {"value.txt": "9\n"})
    assert kapso_json("submit", "campaign", found["node_id"])["node"]["parent_node_id"] is None
    assert "9" in run_kapso("next", "campaign", "--parent", "9", status=2).stderr


def test_a_mended_evaluation_is_named_and_onto_measures_with_it():
    evolve(max_iterations=2, **MEASURE_ONCE)
    kapso.Steering("campaign").add("Keep it short")
    commit({"evaluate.sh": 'echo "score: $(( $(cat value.txt) * 10 + 5 ))"\n', "new.txt": "x\n"})
    for call, options in [("resume", {}), ("fork", {"output_path": "plain"})]:
        notices = Notices()
        getattr(kapso.Kapso(on_event=notices), call)("campaign", iterations=0, **options)
        assert notices.mention("evaluate.sh changed", "--onto HEAD")
    before = snapshot("repo"), snapshot("campaign")
    done = run_kapso("fork", "campaign", "-o", "fork", "--onto", "HEAD", "-i", 1)
    assert "changed in your repository" not in done.stderr
    assert (snapshot("repo"), snapshot("campaign")) == before
    view = kapso.CampaignView("fork")
    assert (view.objective.baseline_score, [n.score for n in view.nodes]) == (5, [15, 25, 35])
    assert [entry.text for entry in kapso.Steering("fork").entries()] == ["Keep it short"]
    for node in view.nodes:
        assert view.diff(node.node_id).count("diff --git") == 1
        assert view.diff(node.node_id, True).count("diff --git") == 1
    assert kapso_json("resume", "fork", "-i", 1)["best_score"] == 45
    branch = kapso_json("apply", "fork")["branch"]
    assert git("repo", "diff", "--name-only", "HEAD", branch) == "value.txt"
    assert git("repo", "rev-parse", f"{branch}^") == git("repo", "rev-parse", "HEAD")


def test_onto_names_the_nodes_that_conflict_and_builds_on_none_of_them():
    evolve(max_iterations=2, **MEASURE_ONCE)
    commit({"value.txt": "100\n"})
    result = kapso.Kapso().fork("campaign", output_path="fork", onto="main", iterations=1)
    assert any("node 1 in value.txt" in note for note in result.metadata["notes"])
    assert [node.score for node in nodes("fork")] == [None, None, 101]


def test_onto_measures_paid_edits_that_had_no_score():
    leaky = 'test "$(cat value.txt)" = 0 && echo "score: 0"\n'
    make_repo("repo", COUNTER | {"evaluate.sh": leaky})
    evolve(workflow={"params": {"repairs": 0}}, **MEASURE_ONCE)
    assert nodes()[0].outcome == "eval_failed"
    commit(COUNTER)
    result = kapso.Kapso().fork("campaign", output_path="fork", onto="HEAD", iterations=0)
    assert (result.metadata["best_node_id"], result.metadata["best_score"]) == (0, 1)


def test_onto_an_unknown_commit_is_refused_and_leaves_no_folder():
    evolve(**MEASURE_ONCE)
    done = run_kapso("fork", "campaign", "-o", "fork", "--onto", "nowhere", status=2)
    assert "nowhere" in done.stderr and not Path("fork").exists()


def test_the_summary_offers_to_trim_a_diff_of_several_parts():
    evolve(**MEASURE_ONCE)
    assert "--trim" not in run_kapso("status", "campaign").stdout
    edit = "echo 1 > value.txt; echo x > notes.txt"
    evolve(output_path="two", agent_command=edit, **MEASURE_ONCE)
    assert "kapso apply two --trim" in run_kapso("status", "two").stdout


def test_a_node_in_conflict_is_measured_only_with_a_warning_and_shows_no_change_of_the_users():
    evolve(agent_command="echo 5 > value.txt; echo x > own.txt", **MEASURE_ONCE)
    commit({"value.txt": "2\n", "users.txt": "x\n"})
    kapso.Kapso().fork("campaign", output_path="fork", onto="HEAD", iterations=0)
    assert "before `fork --onto`" in run_kapso("apply", "fork", "--node", 0, status=1).stderr
    kapso.Kapso(on_event=(notices := Notices())).remeasure("fork", [0])
    assert notices.mention("Node 0 conflicts", "value.txt") and nodes("fork")[0].score == 2
    diff = kapso.CampaignView("fork").diff(0)
    assert "own.txt" in diff and "users.txt" not in diff

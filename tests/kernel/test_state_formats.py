"""What a release stored opens, whole, in every later one. The files in formats/ never change.

Each campaign there has a few nodes and some guidance, and was killed while it measured one more.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import kapso
from kapso_plugin_support.comparisons import Scripts
from support import git
from support.campaigns import nodes

FORMATS = Path(__file__).parent / "formats"
# The five scores, and the cost of one edit.
CAMPAIGNS = {
    "campaign-1-tree": ([2, None, 2, 3, 4], 0.25),
    "campaign-1-generic": ([57, None, 43, 59, 67], 0),
}


def unpack(name):
    git(".", "init", "-q", "-b", "main", "campaign")
    with open(FORMATS / name / "history.git-export") as stream:
        subprocess.run(["git", "fast-import", "--quiet"], cwd="campaign", stdin=stream, check=True)
    git("campaign", "checkout", "-qf", "node-3")
    shutil.copytree(FORMATS / name / "state", "campaign/.kapso")


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_a_stored_campaign_is_read_whole(name):
    unpack(name)
    view, (_, cost) = kapso.CampaignView("campaign"), CAMPAIGNS[name]
    stored = json.loads((FORMATS / name / "state/experiment_history.json").read_text())
    assert all(old.items() <= new.items() for old, new in zip(stored, view.log(), strict=True))
    assert (view.status()["cumulative_cost"], view.verdict.verdict) == (5 * cost, "improved")
    assert [(step.step, step.status) for step in view.steps(4)] == [
        ("implement", "finished"),
        ("measure", "interrupted"),
    ]
    assert view.steps(0)[1].log_path.read_text() == f"score: {view.nodes[0].score:g}\n"
    assert [entry.text for entry in kapso.Steering("campaign").entries()] == ["Take small steps."]


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_a_stored_campaign_resumes_and_reuses_its_journalled_edit(name):
    unpack(name)
    scores, cost = CAMPAIGNS[name]
    solution = kapso.Kapso().resume("campaign", iterations=2)
    assert [node.score for node in nodes()[:5]] == scores
    assert nodes()[4].commit == git("campaign", "rev-parse", "refs/open/4")
    assert [step.step for step in kapso.CampaignView("campaign").steps(4)].count("implement") == 1
    assert (nodes()[5].outcome, solution.metadata["cumulative_cost"]) == ("scored", 6 * cost)


@pytest.mark.parametrize("name", CAMPAIGNS)
def test_a_stored_campaign_can_be_forked(name):
    unpack(name)
    kapso.Kapso().fork("campaign", output="fork", iterations=0)
    assert nodes("fork") == nodes()


def test_format_2_keeps_merges_long_texts_rejections_artifacts_and_cases():
    unpack("campaign-2-tree")
    view = kapso.CampaignView("campaign")
    assert [node.outcome for node in view.nodes] == [*["scored"] * 3, *["infeasible"] * 2]
    assert (view.best.merged_from, view.front, view.rejections) == ((1,), {1, 2}, {4: "Too bold."})
    assert view.node(0).summary.split() == [str(n) for n in range(1, 601)]
    assert view.artifacts(2)["weights"].read_text() == "3 2\n"
    assert view.cases(2)["b"] == {"score": 2, "feedback": "Low."}
    result = kapso.Kapso().resume("campaign", remaining=True).metadata
    assert (result["best_score"], result["cumulative_cost"]) == (11, 1.25)
    assert nodes()[5].commit == git("campaign", "rev-parse", "refs/open/5")


def test_format_3_keeps_adjusted_scores_probes_reviews_and_the_reviewers_scripts():
    unpack("campaign-3-generic")
    view = kapso.CampaignView("campaign")
    assert [node.score for node in view.nodes] == [11, None, None, 41]
    assert "candidate: 41" in view.node(1).error and view.node(1).outcome == "output_changed"
    assert "the reviewer's script" in view.node(2).error and view.best.reviewed
    assert view.best.adjusted_score and view.record(3).probe("holdout").metrics == {"score": 4}
    assert {p.kind for p in view.verdict.evidence} == {"check", "compare", "holdout", "review"}
    assert len(Scripts.of(view.path).in_force()) == 1
    result = kapso.Kapso().resume("campaign", remaining=True).metadata
    assert (result["best_node_id"], result["verdict"]) == (4, "improved")
    steps = [step.step for step in kapso.CampaignView("campaign").steps(4)]
    assert [steps.count(step) for step in ("implement", "check", "stage")] == [1, 1, 1]


def test_a_campaign_from_before_confirm_has_its_winner_measured_afresh():
    unpack("campaign-1-tree")
    result = kapso.Kapso().resume("campaign", iterations=2).metadata
    assert result["best_node_id"] >= 4
    assert "gave the same when measured again" in result["verdict_note"]

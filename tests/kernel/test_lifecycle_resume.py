import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

import kapso
from support import git, make_repo, snapshot, write_files
from support.campaigns import STATE, Notices, Scripted, edit_checkpoint, evolve, nodes, outline

WANDER = "echo $(( $(cat value.txt) + KAPSO_SEED % 7 - 3 )) > value.txt"


def refused(error, match=None, **options):
    """The call raises, and every file stays as it was."""
    before = snapshot(".")
    with pytest.raises(error, match=match) as raised:
        evolve(**{"resume": True} | options)
    assert snapshot(".") == before
    return str(raised.value)


def test_a_resumed_call_counts_its_own_iterations_apart_from_the_campaigns():
    first, second = evolve().metadata, evolve(resume=True, max_iterations=2).metadata
    counts = ("iterations", "cumulative_iterations", "resumed", "stopped_reason")
    assert [first[key] for key in counts] == [1, 1, False, "max_iterations"]
    assert [second[key] for key in counts] == [2, 3, True, "max_iterations"]
    assert [node.score for node in nodes()] == [1, 2, 3]


def test_the_checkpoint_has_the_fields_of_schema_one_and_git_ignores_it():
    evolve(coding_agent=Scripted(cost=0.42))
    state = json.loads(STATE.read_text())
    assert list(state) == [
        *("schema_version", "strategy_type", "goal", "goal_hash", "config_fingerprint", "status"),
        *(
            "completed_iterations",
            "cumulative_cost",
            "current_feedback",
            "strategy_state",
            "kernel",
        ),
    ]
    assert (state["schema_version"], state["strategy_type"]) == (1, "generic")
    assert state["goal_hash"] == hashlib.sha256(b"Count up").hexdigest()
    assert (state["status"], state["cumulative_cost"]) == ("running", 0.42)
    assert {"node_history", "iteration_count", "previous_errors"} <= state["strategy_state"].keys()
    Path("campaign/.kapso/run_state.json.0.tmp").touch()
    assert git("campaign", "status", "--porcelain") == ""


def test_each_finalized_iteration_is_saved_before_anyone_hears_of_it():
    saved = []

    def on_event(event):
        if isinstance(event, kapso.NodeFinalized):
            saved.append(json.loads(STATE.read_text())["completed_iterations"])

    solution = evolve(max_iterations=9, target=3, on_event=on_event)
    assert saved == [1, 2, 3]
    assert solution.succeeded and solution.final_score == 3
    assert (solution.metadata["status"], solution.metadata["stopped_reason"]) == (
        "completed",
        "goal_achieved",
    )


@pytest.mark.parametrize("strategy", ["generic", "tree"])
def test_three_calls_give_the_campaign_of_one(strategy):
    options = {"strategy": strategy, "agent_command": WANDER, "seed": 5}
    evolve(**options, output_path="whole", max_iterations=10)
    for call, count in enumerate([3, 3, 4]):
        evolve(**options, max_iterations=count, resume=call > 0)
    assert outline() == outline("whole")
    assert len({score for *_, score, _ in outline()}) > 2
    states = [kapso.CheckpointStore(name).load().strategy_state for name in ("campaign", "whole")]
    assert states[0] == states[1]


def test_feedback_and_cost_carry_over():
    agent = Scripted(cost=0.25, review=lambda _: {"feedback": "Mind the edge case"})
    evolve(coding_agent=agent)
    solution = evolve(coding_agent=agent, resume=True)
    assert ["Mind the edge case" in prompt for prompt in agent.prompts("implement")] == [
        False,
        True,
    ]
    assert solution.metadata["cumulative_cost"] == 1.0


@pytest.mark.parametrize("way", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_campaign_resumes_without_its_source(way):
    evolve()
    way("campaign", "else where")
    shutil.rmtree("repo")
    assert kapso.Kapso().resume("else where", iterations=1).final_score == 2


def test_zero_iterations_set_up_or_validate():
    assert evolve(max_iterations=0).metadata["baseline_score"] == 0
    assert evolve(max_iterations=0, resume=True).metadata["cumulative_iterations"] == 0


@pytest.mark.parametrize(
    "kind", ["no output", "no folder", "file", "plain", "inside", "bare", "no state"]
)
def test_a_missing_checkpoint_never_becomes_a_new_campaign(kind):
    make_repo("repo")
    output = {"no output": None, "inside": "repo/sub"}.get(kind, "campaign")
    if kind == "file":
        Path(output).touch()
    elif kind in ("plain", "inside"):
        evolve(output_path="real")
        shutil.copytree("real/.kapso", f"{output}/.kapso")
    elif kind == "bare":
        git(".", "init", "-q", "--bare", output)
    elif kind == "no state":
        make_repo(output)
    refused(kapso.RunCheckpointMissingError, output_path=output)


def node(state, index=1):
    return state["strategy_state"]["node_history"][index]


DAMAGE = {
    "a missing field": lambda s: s.pop("goal_hash"),
    "an unknown field": lambda s: s.update(extra=1),
    "a wrong goal hash": lambda s: s.update(goal_hash="0" * 64),
    "an unknown status": lambda s: s.update(status="paused"),
    "a schema that is text": lambda s: s.update(schema_version="1"),
    "a negative count": lambda s: s.update(completed_iterations=-1),
    "a count that is true": lambda s: s.update(completed_iterations=True),
    "a count that does not fit": lambda s: s.update(completed_iterations=7),
    "a cost of NaN": lambda s: s.update(cumulative_cost=float("nan")),
    "a negative cost": lambda s: s.update(cumulative_cost=-1),
    "feedback that is a number": lambda s: s.update(current_feedback=3),
    "state that is a list": lambda s: s.update(strategy_state=[]),
    "empty state": lambda s: s.update(strategy_state={}),
    "a kernel object that is empty": lambda s: s.update(kernel={}),
    "settings that are empty": lambda s: s["kernel"].update(settings={}),
    "plugins that are empty": lambda s: s["kernel"].update(plugins={}),
    "an unknown ending": lambda s: s["kernel"].update(ending="x"),
    "a negative iteration count": lambda s: s["strategy_state"].update(iteration_count=-1),
    "a node of negative cost": lambda s: node(s).update(cost=-2),
    "a branch that Git refuses": lambda s: node(s).update(branch_name="a..b"),
    "a lost node": lambda s: s["strategy_state"]["node_history"].pop(),
    "a score that is text": lambda s: node(s).update(score="2"),
    "a later parent": lambda s: node(s, 0).update(parent_node_id=1, parent_branch_name="node-1"),
    "its own parent": lambda s: node(s, 0).update(parent_node_id=0, parent_branch_name="node-0"),
    "an unknown parent": lambda s: node(s).update(parent_node_id=9),
    "a parent on another branch": lambda s: node(s).update(parent_branch_name="main"),
    "no parent, off main": lambda s: node(s).update(parent_node_id=None),
    "a commit that is gone": lambda s: node(s).update(commit="1" * 40),
}


def test_a_damaged_checkpoint_is_corrupt(subtests):
    evolve(max_iterations=2)
    sound = STATE.read_bytes()
    for name, damage in DAMAGE.items():
        with subtests.test(name):
            STATE.write_bytes(sound)
            edit_checkpoint(damage)
            refused(kapso.RunCheckpointCorruptError)
    for text in (b"", sound[:-40], b"[]", b"\xff\xfe", b"[" * 100_000):
        STATE.write_bytes(text)
        refused(kapso.RunCheckpointCorruptError)
    os.truncate(STATE, 600 << 20)
    with pytest.raises(kapso.RunCheckpointCorruptError, match="limit of 512 MiB"):
        evolve(resume=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s.update(schema_version=2),
        lambda s: s.update(config_fingerprint="0" * 64),
        lambda s: s.update(strategy_type="tree"),
        lambda s: s["kernel"].update(format=99),
        lambda s: s["strategy_state"].update(parent_policy="baseline"),
        lambda s: s["kernel"]["plugins"]["search_strategy"].update(state_version=99),
    ],
)
def test_another_schema_fingerprint_or_policy_is_incompatible(change):
    evolve()
    edit_checkpoint(change)
    refused(kapso.RunCheckpointIncompatibleError)


def test_a_changed_setting_is_named_with_its_old_and_new_value():
    evolve(seed=3)
    policy = {"type": "generic", "params": {"parent_policy": "baseline"}}
    for options, words in [
        ({"goal": "Count up "}, 'goal was "Count up" and is now "Count up "'),
        ({"strategy": "tree"}, 'search_strategy.type was "generic" and is now "tree"'),
        ({"strategy": policy}, 'parent_policy was "best" and is now "baseline"'),
        ({"agent_command": "true"}, 'and is now "true"'),
        ({"direction": "minimize"}, 'direction was "maximize" and is now "minimize"'),
        ({"seed": None}, "seed was 3 and is now 0"),
        ({"check": "true"}, 'check was [] and is now ["true"]'),
        (
            {"iteration_evaluator": print},
            'iteration_evaluator was not set and is now "builtins.print"',
        ),
        ({"iteration_evaluator_failure_policy": "raise"}, 'was "record" and is now "raise"'),
    ]:
        assert words in refused(kapso.RunCheckpointIncompatibleError, **{"seed": 3} | options)


def test_pacing_and_values_already_in_force_are_no_mismatch():
    evolve(cost_budget=5, agent_timeout="2m")
    policy = {"type": "generic", "params": {"parent_policy": "best"}}
    evolve(resume=True, workers=2, strategy=policy, seed=0, metric="score", initial_repo="gone")
    settings = kapso.CampaignView("campaign").settings
    assert (settings.workers, settings.cost_budget, settings.agent_timeout) == (2, 5, 120)


def test_a_default_that_has_changed_since_does_not_alter_the_campaign():
    evolve()
    edit_checkpoint(lambda state: state["kernel"]["settings"].update(direction="minimize"))
    assert evolve(resume=True).metadata["direction"] == "minimize"


def test_the_default_of_a_parameter_that_is_gone_ends_no_campaign():
    def add(state):
        settings = state["kernel"]["settings"]
        for section in (settings["search_strategy"], settings["tools"][0]):
            section["params"]["retired"] = 1

    evolve()
    edit_checkpoint(add)
    assert kapso.Kapso().fork("campaign", output="fork", iterations=1).final_score == 2
    assert evolve(resume=True).final_score == 2


def test_the_suite_counts_by_its_content_and_not_by_its_place():
    write_files("suite", {"run.sh": "cat value.txt\n"})
    options = {"eval_command": "sh kapso_evaluation/run.sh"}
    evolve(**options, eval_dir="suite")
    shutil.move("suite", "moved")
    assert kapso.Kapso().resume("campaign", iterations=1).final_score == 2
    assert evolve(**options, eval_dir="moved", resume=True).final_score == 3
    refused(kapso.RunCheckpointIncompatibleError, "eval_dir was", **options)
    write_files("moved", {"run.sh": "echo 9\n"})
    refused(kapso.RunCheckpointIncompatibleError, "differs in run.sh", **options, eval_dir="moved")


@pytest.mark.parametrize("limit", [{"target": 1}, {"cost_budget": 0.5}, {"time_budget": 0.001}])
def test_a_goal_or_a_budget_completes_the_campaign(limit):
    options = {"coding_agent": Scripted(cost=0.5), "max_iterations": 5, **limit}
    metadata = evolve(**options).metadata
    assert metadata["stopped_reason"] == (
        "goal_achieved" if "target" in limit else "budget_exhausted"
    )
    assert metadata["iterations"] <= 1
    refused(kapso.RunCheckpointCompletedError, "kapso fork campaign", **options)


def test_a_budget_that_is_spent_already_is_refused():
    evolve(coding_agent=Scripted(cost=2))
    refused(kapso.ConfigurationError, r"\$2 already", coding_agent=Scripted(), cost_budget=1)


def test_a_new_campaign_replaces_neither_an_old_one_nor_other_files():
    evolve()
    refused(kapso.RunCheckpointIncompatibleError, "kapso resume campaign", resume=False)
    write_files("notes", {"mine.txt": "keep"})
    refused(kapso.ConfigurationError, "other files", resume=False, output_path="notes")


def test_a_moved_or_deleted_branch_is_reported_and_not_followed():
    evolve(max_iterations=3)
    git("campaign", "branch", "-D", "node-0")
    write_files("campaign", {"value.txt": "100\n"})
    git("campaign", "commit", "-qam", "By hand")
    by_hand, notices = git("campaign", "rev-parse", "HEAD"), Notices()
    assert evolve(resume=True, on_event=notices).final_score == 4
    assert notices.mention("node-0", "deleted") and notices.mention("node-2", by_hand[:12])
    assert all(git("campaign", "rev-parse", n.branch_name) == n.commit for n in nodes())
    assert git("campaign", "rev-parse", f"refs/kapso/moved/{by_hand[:12]}") == by_hand


def test_the_history_file_is_rebuilt_and_keeps_another_tools_fields():
    evolve(max_iterations=2)
    history = Path("campaign/.kapso/experiment_history.json")
    history.write_text('[{"node_id": 0, "score": NaN, "insight": "kept"}]')
    evolve(resume=True, max_iterations=0)
    entries = json.loads(history.read_text())
    assert [(e["score"], e.get("insight")) for e in entries] == [(1, "kept"), (2, None)]
    history.write_text("")
    evolve(resume=True)
    assert len(json.loads(history.read_text())) == 3


class OwnState(kapso.SearchStrategy):
    def propose(self, context):
        last = self.node_history[-1:]
        return kapso.Proposal(kapso.Parent.of(*last) if last else kapso.Parent.baseline())

    def dump_state(self):
        return {"count": self.iteration_count, "nodes": [n.to_dict() for n in self.node_history]}

    def load_state(self, state):
        self.iteration_count = state["count"]
        self.node_history = [kapso.SearchNode.from_dict(node) for node in state["nodes"]]


def test_a_strategy_may_dump_and_load_its_own_state():
    evolve(strategy=OwnState(), max_iterations=2)
    evolve(strategy=(strategy := OwnState()), resume=True)
    assert strategy.iteration_count == 3 and [node.score for node in nodes()] == [1, 2, 3]
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="Pass it again"):
        kapso.Kapso().resume("campaign")

"""The contract tests pass the manual's example, and catch each way of breaking the contract."""

import json
import random
import re

import attrs
import pytest
import yaml

import kapso
from kapso import Parent, Proposal
from kapso.testing import StrategyContract
from support import ROOT, make_repo

MANUAL = (ROOT / "docs/strategies.md").read_text()
EXAMPLES = {}
exec("".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), EXAMPLES)
Newest, TestNewest = EXAMPLES["Newest"], EXAMPLES["TestNewest"]


class Forgetful(Newest):
    seen = 0

    def observe(self, node):
        super().observe(node)
        self.seen += 1

    def propose(self, context):
        return Proposal(Parent.baseline(), guidance=str(self.seen))


class Unseeded(Newest):
    def propose(self, context):
        return Proposal(Parent.baseline(), guidance=str(random.random()))


class Restless(Newest):
    def propose(self, context):
        self.iteration_count += 1
        return Proposal(Parent.baseline())


class AlwaysUp(Newest):
    def propose(self, context):
        scored = [node for node in self.node_history if node.eligible]
        best = max(scored, key=lambda node: node.score, default=None)
        return Proposal(Parent.of(best) if best else Parent.baseline())


class Hopeful(Newest):
    def propose(self, context):
        return Proposal(Parent.of(self.best) if self.iteration_count > 9 else Parent.baseline())


class Hasty(Newest):
    def propose(self, context):
        last = context.node_id - 1
        return Proposal(Parent(f"branch-{last}", last) if last >= 0 else Parent.baseline())


class Unsaveable(Newest):
    def dump_state(self):
        return {**super().dump_state(), "seen": {1}}


class Possessive(Newest):
    def propose(self, context):
        return attrs.evolve(super().propose(context), data={"mine": 1})

    def observe(self, node):
        assert node.data["mine"]
        super().observe(node)


@pytest.mark.parametrize(
    ("faulty", "check", "error"),
    [
        (Forgetful, lambda c, s: c.test_dump_and_load_change_no_later_proposal(s, 1), "resumed"),
        (Unseeded, StrategyContract.test_the_same_seed_gives_the_same_proposals, "context.random"),
        (Restless, StrategyContract.test_proposing_changes_no_state, "only observe"),
        (AlwaysUp, StrategyContract.test_minimizing_mirrors_maximizing, "objective"),
        (Hopeful, StrategyContract.test_it_goes_on_when_nothing_has_a_score, "NoneType"),
        (Hasty, StrategyContract.test_results_may_come_out_of_order, "no finalized node"),
        (Unsaveable, StrategyContract.test_state_is_json_and_holds_every_node, "JSON"),
        (Possessive, StrategyContract.test_it_takes_over_nodes_that_it_never_proposed, "mine"),
    ],
)
def test_a_faulty_strategy_is_caught(faulty, check, error):
    with pytest.raises(Exception, match=error):
        check(StrategyContract(), faulty())


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=["tree", "islands"]
)
@pytest.mark.slow
def test_the_manuals_settings_give_the_same_campaign_with_or_without_a_break(example, tmp_path):
    evaluate = """
        v=$(cat value); [ $((v % 4)) != 1 ] || exit 1
        printf '{"score": %d, "memory_mb": %d, "lines": 1}' $v $((v * 30))
    """
    settings = {
        "goal": "Raise the value",
        "initial_repo": make_repo(tmp_path / "repo", {"value": "0\n", "evaluate.sh": evaluate}),
        "strategy": yaml.safe_load(example)["search_strategy"],
        "agent_command": "echo $(( $(cat value) + KAPSO_SEED % 7 - 2 )) > value",
        "eval_command": "sh evaluate.sh",
    }
    kapso.evolve(output_path="whole", max_iterations=10, **settings)
    for call, iterations in enumerate((3, 3, 4)):
        kapso.evolve(output_path="parts", max_iterations=iterations, resume=call > 0, **settings)
    whole, parts = (
        json.loads((tmp_path / name / ".kapso/run_state.json").read_text())["strategy_state"]
        for name in ("whole", "parts")
    )
    for node in (*whole["node_history"], *parts["node_history"]):
        del node["commit"]
    assert parts == whole
    assert any(node["parent_node_id"] is not None for node in whole["node_history"])

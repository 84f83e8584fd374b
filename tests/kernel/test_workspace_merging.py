"""The kernel merges nodes for any strategy that proposes it."""

import pytest

import kapso
from support import MEASURE_ONCE, git, kapso_json, make_repo, run_kapso
from support.campaigns import Scripted, evolve, nodes

PARTS = {"a": "0\n", "b": "0\n", "evaluate.sh": 'echo "score: $(( $(cat a) + $(cat b) ))"\n'}


class TwoThenMerge(kapso.SearchStrategy):
    proposes_merges = True

    def propose(self, context):
        if context.node_id != 2:
            return kapso.Proposal(kapso.Parent.baseline())
        self.clean = context.merges_cleanly(0, 1)
        return kapso.Proposal(kapso.Parent.of(self.node_history[1]), merge=(0,))


def merged(*edits, cost=1.0, **options):
    def edit(request):
        name, value = edits[request.node_id]
        (request.workdir / name).write_text(f"{value}\n")

    make_repo("repo", PARTS)
    agent, strategy = Scripted(cost, implement=edit), TwoThenMerge()
    options = {"max_iterations": 3, **MEASURE_ONCE, **options}
    return agent, strategy, evolve(coding_agent=agent, search_strategy=strategy, **options)


def test_a_clean_merge_is_measured_and_calls_no_agent():
    agent, strategy, result = merged(("a", 1), ("b", 2))
    node = nodes()[2]
    assert strategy.clean and len(agent.requests) == 2
    assert (node.score, node.parent_node_id, node.merged_from, node.cost) == (3, 1, (0,), 0)
    assert result.metadata["best_node_id"] == 2
    parents = git("campaign", "rev-parse", f"{node.commit}^1", f"{node.commit}^2").split()
    assert parents == [nodes()[1].commit, nodes()[0].commit]
    assert kapso_json("log", "campaign")[2]["merged_from"] == [0]
    assert " 1+0 " in run_kapso("log", "campaign", "--tree").stdout


def test_a_clean_merge_is_made_when_the_budget_pays_for_no_more_calls():
    agent, _, result = merged(("a", 1), ("b", 2), cost_budget=2, max_iterations=9)
    assert len(agent.requests) == 2 and result.metadata["best_score"] == 3


def test_an_agent_settles_a_conflict():
    agent, strategy, _ = merged(("a", 1), ("a", 2), ("a", 3))
    assert not strategy.clean and len(agent.requests) == 3
    assert (nodes()[2].score, nodes()[2].merged_from) == (3, (0,))


def test_a_merge_meets_the_checks():
    merged(("a", 1), ("b", 2), check='test "$(cat a b)" != "$(printf "1\\n2")"')
    assert nodes()[2].outcome == "check_failed"


def test_a_merge_of_an_unknown_node_is_the_strategys_fault():
    class Careless(kapso.SearchStrategy):
        def propose(self, context):
            return kapso.Proposal(kapso.Parent.baseline(), merge=(7,))

    with pytest.raises(kapso.PluginError, match="node 7"):
        evolve(search_strategy=Careless())


@pytest.mark.parametrize("conflict", [False, True])
def test_a_file_that_git_merges_by_union_keeps_the_lines_of_both(conflict):
    def edit(request):
        if request.node_id < 2:
            (request.workdir / "ab"[0 if conflict else request.node_id]).write_text(
                f"{request.node_id + 1}\n"
            )
            (request.workdir / "NEWS").write_text(f"old\nnode {request.node_id}\n")
        else:
            (request.workdir / "b").write_text("5\n")

    make_repo("repo", PARTS | {"NEWS": "old\n", ".gitattributes": "NEWS merge=union\n"})
    agent, strategy = Scripted(implement=edit), TwoThenMerge()
    evolve(coding_agent=agent, search_strategy=strategy, max_iterations=3, **MEASURE_ONCE)
    assert git("campaign", "show", "node-2:NEWS") == "old\nnode 1\nnode 0"
    assert strategy.clean != conflict

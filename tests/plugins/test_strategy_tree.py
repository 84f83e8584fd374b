import json
import math
import sys
from collections import Counter
from random import Random

import attrs
import pytest
from hypothesis import given, strategies as st

import kapso
from kapso import SearchNode
from kapso.testing import StrategyContract
from kapso_strategy_tree import TreeStrategy

FAILED = {"outcome": "eval_failed", "had_error": True, "error": "NameError: pakc"}


class TestContract(StrategyContract):
    @pytest.fixture(params=[{}, {"drafts": 1, "patience": 1, "follow_up_depth": 1}])
    def strategy(self, request):
        return TreeStrategy(request.param)


class Search:
    """A tree, and the kernel's part in driving it. A result is a score or a node's fields."""

    def __init__(self, baseline=0.0, **params):
        self.tree, self.in_flight, self.next_id = TreeStrategy({"merge": False} | params), {}, 0
        self.context = {}
        self.tree.objective = kapso.Objective(baseline_score=baseline)

    def start(self):
        node_id, self.next_id = self.next_id, self.next_id + 1
        context = kapso.ProposalContext(
            goal="",
            direction="maximize",
            random=Random(node_id),
            node_id=node_id,
            in_flight=self.in_flight,
            **self.context,
        )
        self.in_flight[node_id] = self.tree.propose(context)
        return self.in_flight[node_id]

    def finish(self, result):
        node_id = min(self.in_flight)
        proposal = self.in_flight.pop(node_id)
        self.add(
            node_id, proposal.parent.node_id, result, data=proposal.data, merged_from=proposal.merge
        )
        return proposal

    def add(self, node_id, parent, result, **fields):
        fields |= result if isinstance(result, dict) else {"score": float(result)}
        self.tree.observe(
            SearchNode(node_id=node_id, parent_node_id=parent, branch_name=f"b{node_id}", **fields)
        )
        self.next_id = max(self.next_id, node_id + 1)

    def run(self, results):
        return [self.start() and self.finish(result) for result in results]

    def saved(self):
        return json.loads(json.dumps(self.tree.dump_state()))

    def restart(self, state=None):
        tree = TreeStrategy(self.tree.params)
        tree.objective = self.tree.objective
        tree.load_state(state or self.saved())
        self.tree = tree

    def vertex(self, node_id):
        return next(each for each in self.saved()["tree"] if each["node_id"] == node_id)


def parents(proposals):
    return [proposal.parent.node_id for proposal in proposals]


def test_several_drafts_come_first_and_then_the_leader_is_refined():
    assert parents(Search().run([1, 3, 2, 4, 0, 0])) == [None, None, None, 1, 3, 3]


def test_the_baseline_stays_the_parent_while_nothing_matches_it():
    assert parents(Search(baseline=10).run([1, 3, 2, 4, 11, 0])) == [None] * 5 + [4]


def test_runners_up_get_turns_once_the_leader_has_had_its_own():
    chosen = parents(Search(patience=4).run([9, 8, 7, *[-1] * 9]))[3:]
    assert chosen[:6] == [0, 0, 0, 0, 1, 2]
    assert 0 in chosen[6:] or None in chosen[6:]


def test_a_stalled_search_scouts_its_way_out_of_a_trap():
    # Every tenth node starts far behind, and only these lines improve, by 5 with each step.
    search, hopeful = Search(), {}
    for node_id in range(200):
        parent = search.start().parent.node_id
        if parent in hopeful or node_id % 10 == 9:
            hopeful[node_id] = hopeful.get(parent, -50) + 5
        search.finish(hopeful.get(node_id, 3 - node_id / 100))
    assert search.tree.best.score > 100


@given(st.lists(st.integers(-20, 20), min_size=40, max_size=60))
def test_only_the_order_of_the_scores_matters(scores):
    plain = Search(patience=2).run(scores)
    warped = Search(baseline=1e-9, patience=2).run([1e-9 * math.exp(s) for s in scores])
    assert parents(plain) == parents(warped)


def test_widening_names_the_last_siblings():
    search = Search(drafts=99)
    search.run([1.5, FAILED])
    assert "same code: 0, 1." in search.start().guidance
    search.run([1] * 60)
    assert len(search.start().guidance) < 300


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_failures_are_followed_up_with_their_error_to_a_bounded_depth(depth):
    proposals = Search(follow_up_depth=depth).run([FAILED] * 120)
    depths = {None: -1}
    for node_id, proposal in enumerate(proposals):
        depths[node_id] = depths[proposal.parent.node_id] + 1
        assert ("NameError: pakc" in proposal.guidance) == (depths[node_id] > 0)
    assert max(depths.values()) == depth


@pytest.mark.parametrize(("mending_works", "least", "most"), [(True, 35, 100), (False, 0, 8)])
def test_follow_ups_are_chosen_as_often_as_they_work(mending_works, least, most):
    search, moves, random = Search(patience=99), Counter(), Random(0)
    for _ in range(150):
        move = search.start().data["move"]
        moves[move] += 1
        works = mending_works if move == "follow_up" else random.random() < 0.5
        search.finish(1 if works else FAILED)
    assert least <= moves["follow_up"] <= most


@pytest.mark.parametrize(
    "result",
    [
        {"outcome": "no_change"},
        {"outcome": "rejected", "had_error": True},
        {"outcome": "agent_failed", "had_error": True},
        {"score": 9.0, "evaluation_valid": False},
    ],
)
def test_a_node_with_nothing_to_build_on_is_pruned_at_once(result):
    search = Search()
    assert set(parents(search.run([result] * 20))) == {None}
    assert search.vertex(0)["terminated"]


def test_pruning_bounds_the_live_nodes_and_a_pruned_one_gets_no_child():
    search, random = Search(patience=2), Random(1)
    for _ in range(400):
        pruned = {vertex.node_id for vertex in search.tree.state.tree if vertex.terminated}
        assert search.start().parent.node_id not in pruned
        search.finish(FAILED if random.random() < 0.2 else random.random())
    assert len(pruned) >= 349
    assert max(len(vertex.children_ids) for vertex in search.tree.state.tree) <= 16


def test_proposals_in_flight_count_as_tries():
    search = Search(patience=2)
    search.run([3, 2])
    assert parents(search.start() for _ in range(4)) == [None, 0, 0, 1]


@pytest.mark.parametrize("follow", [True, False])
def test_spare_ideas_wait_survive_a_restart_and_run_once_each(follow):
    search = Search(drafts=9, ideas_follow=follow)
    search.run([{"score": 1.0, "idea": "A", "spare_ideas": ("B", "A", "C", " ")}])
    search.restart()
    started = [search.start() for _ in range(3)]
    assert [proposal.idea for proposal in started] == ["B", "C", None]
    for _ in started:
        search.finish({"score": 1.0, "spare_ideas": ("B",)})
    assert search.start().idea is None


def test_links_events_and_the_count_are_saved_as_ids():
    search = Search(drafts=1)
    search.run([1, {"outcome": "no_change"}, 2])
    kinds = [(1, "create"), (1, "experiment"), (2, "expand"), (3, "expand")]
    assert search.saved()["experiment_count"] == 3
    assert search.vertex(0)["children_ids"] == [1, 2]
    assert search.vertex(0)["events"] == [{"experiment": n, "kind": kind} for n, kind in kinds]
    assert search.vertex(1)["parent_id"] == 0
    assert search.vertex(1)["events"][-1] == {"experiment": 2, "kind": "prune"}


def test_a_chain_deeper_than_the_stack_is_saved_and_restored():
    search, depth = Search(drafts=1), sys.getrecursionlimit() + 100
    search.run(range(1, depth + 1))
    search.restart()
    assert search.start().parent.node_id == depth - 1


RESULTS = st.one_of(
    st.integers(-3, 3),
    st.sampled_from([FAILED, {"outcome": "no_change"}, {"score": 0.0, "spare_ideas": ("a", "b")}]),
)


@given(st.lists(RESULTS, min_size=30, max_size=60), st.integers(0, 30), st.integers(0, 3))
def test_a_restart_at_any_moment_changes_nothing(results, moment, extra_workers):
    unbroken, resumed = Search(patience=1, merge=True), Search(patience=1, merge=True)
    for search in (unbroken, resumed):
        search.context = {"merges_cleanly": lambda one, other: (one + other) % 3 > 0}
        for _ in range(extra_workers):
            search.start()
        search.run(results[:moment])
    resumed.restart()
    assert resumed.run(results[moment:]) == unbroken.run(results[moment:])
    assert resumed.saved() == unbroken.saved()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tree: tree[0].update(children_ids=[]), "from node 0 to node 1"),
        (lambda tree: tree[2].update(children_ids=[7]), "from node 2 to node 7"),
        (lambda tree: (tree[0].update(parent_id=2), tree[2].update(children_ids=[0])), "node 2 to"),
        (lambda tree: tree[0].update(children_ids=[1, 1]), "twice"),
        (lambda tree: tree.append(tree[0]), "twice"),
        (lambda tree: (tree.pop(), tree[1].update(children_ids=[])), "lacks node 2"),
    ],
)
def test_a_damaged_tree_is_refused(damage, message):
    search = Search(drafts=1)
    search.run([1, 2, 3])
    state = search.saved()
    damage(state["tree"])
    with pytest.raises(ValueError, match=message):
        search.restart(state)


@pytest.mark.parametrize("params", [{"drafts": 0}, {"patience": 0}, {"follow_up_depth": -1}])
def test_a_parameter_out_of_range_is_named(params):
    with pytest.raises(kapso.ConfigurationError, match=next(iter(params))):
        TreeStrategy(params)


def migrated(**params):
    """Root 0 has the ideas 1 and 3 and the node 2. Under 2, 4 failed and 5 was terminated."""
    links = {0: None, 1: 0, 2: 0, 3: 0, 4: 2, 5: 2, 6: 1, 7: 4, 8: 2}
    vertices = [
        {
            "node_id": node_id,
            "parent_id": parent,
            "children_ids": [child for child in links if links[child] == node_id],
            "events": [{"experiment": 1, "kind": "create"}],
            "terminated": node_id in (3, 5),
            "root": node_id == 0,
            "idea": "" if node_id in (2, 4, 5) else f"idea {node_id}",
        }
        for node_id, parent in links.items()
    ]
    search = Search(**params)
    own = {"tree": vertices, "experiment_count": 4, "previous_errors": ["old"]}
    search.restart({"node_history": [], "iteration_count": 0, **own})
    search.add(2, None, 1)
    search.add(4, 2, FAILED)
    search.add(5, 2, 99)
    search.next_id = 9
    return search, own


def test_a_migrated_tree_is_kept_whole():
    search, own = migrated()
    assert {key: search.saved()[key] for key in own} == own


@pytest.mark.parametrize("restart", [False, True])
def test_migrated_ideas_run_from_their_nearest_scored_ancestor_unless_terminated(restart):
    search, _ = migrated(drafts=4, follow_up_depth=0)
    if restart:
        search.restart()
    ran = [(each.parent.node_id, each.idea) for each in search.run([-1] * 6)]
    from_main = [(None, "idea 1"), (None, "idea 6"), (None, None)]
    assert ran == [*from_main, (2, "idea 8"), (2, "idea 7"), (2, None)]
    assert search.vertex(1)["events"][-1] == {"experiment": 5, "kind": "experiment"}
    assert search.saved()["experiment_count"] == 10


def test_a_baseline_score_that_arrives_late_is_ranked():
    search = Search(baseline=None, drafts=1)
    search.run([1])
    search.tree.objective = attrs.evolve(search.tree.objective, baseline_score=5)
    assert search.start().parent.node_id is None


def test_a_waiting_idea_follows_the_leader_and_expires():
    search = Search(drafts=1, patience=99)
    search.run([{"score": 1.0, "spare_ideas": tuple("ABCDEFGHIJKL")}])
    ran = search.run(range(2, 12))
    assert [(each.parent.node_id, each.idea) for each in ran] == [
        *enumerate([*"ABCDEFGH", None, None])
    ]
    assert ran[0].data["may_drop"]
    search = Search(drafts=1, ideas_follow=False)
    assert search.run([{"score": 1.0, "spare_ideas": ("A",)}, 2])[1].idea is None


def merging(*scores, clean=True, **context):
    search = Search(merge=True, drafts=len(scores))
    search.context = {"merges_cleanly": lambda one, other: clean, **context}
    search.run(scores)
    return search


def moves(proposals):
    return [(each.data["move"], each.parent.node_id, *each.merge) for each in proposals]


def test_each_gain_is_merged_into_the_leader_once_and_the_largest_first():
    search = merging(1, 3, -1, 2, 0)
    assert moves(search.run([5, 4, 0])) == [("merge", 1, 3), ("merge", 5, 0), ("refine", 5)]


def test_a_step_up_that_stays_below_the_leaders_line_is_not_merged():
    search = merging(5, -3)
    search.add(2, 1, -1)
    assert moves([search.start()]) == [("refine", 0)]


def test_one_merge_runs_at_a_time():
    search = merging(3, 2, 1)
    assert moves(search.start() for _ in range(2)) == [("merge", 0, 1), ("refine", 0)]


@pytest.mark.parametrize(
    ("other", "context", "move"),
    [
        (50, {}, ("resolve", 0, 1)),
        (1, {}, ("refine", 0)),
        (50, {"reads_prompts": False}, ("refine", 0)),
        (50, {"can_pay": False}, ("refine", 0)),
    ],
)
def test_only_a_worthwhile_conflict_goes_to_an_agent(other, context, move):
    assert moves([merging(100, other, clean=False, **context).start()]) == [move]


def test_merges_that_bring_nothing_become_rare():
    search = merging(99, *range(1, 16))
    assert 3 <= sum(bool(each.merge) for each in search.run([0] * 15)) <= 7


def test_nothing_is_built_on_what_the_user_rejected():
    search = merging(1)
    search.add(1, None, 9, rejected_by_user=True)
    search.add(2, 1, FAILED, rejected_by_user=True)
    used = {n for each in search.run([0] * 60) for n in (each.parent.node_id, *each.merge)}
    assert used.isdisjoint({1, 2})


class TestPlanning:
    IDEAS = tuple("ABCDEF")

    def planned(self, **params):
        search = Search(drafts=1, **params)
        search.start()
        search.finish({"score": 1.0, "spare_ideas": self.IDEAS})
        return search

    def test_workers_get_different_ideas_and_one_plans_before_they_run_out(self):
        search = self.planned()
        proposals = [search.start() for _ in range(8)]
        assert [each.idea for each in proposals] == [*"ABC", None, *"DEF", None]
        assert [n for n, each in enumerate(proposals) if each.data.get("plan")] == [3]
        assert proposals[3].guidance.endswith("- D\n- E\n- F")

    def test_one_worker_never_plans_after_the_start(self):
        search = self.planned()
        for _ in range(12):
            assert "plan" not in search.start().data
            search.finish(0)

    def test_it_can_be_turned_off(self):
        search = self.planned(plan=False)
        assert not any("plan" in search.start().data for _ in range(8))


def test_a_leader_is_not_merged_with_its_twin():
    search = Search(merge=True, drafts=1)
    search.context = {"merges_cleanly": lambda *_: True}
    search.add(0, None, 1)
    search.add(1, None, 1, duplicate_of=0)
    assert search.start().merge == ()

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import pytest

import kapso
from support import MEASURE_ONCE, git, make_repo, write_files
from support.campaigns import STATE, Scripted, count_up, evolve, nodes


class Reader(kapso.Evaluator):
    @attrs.frozen
    class State:
        first: int

    def evaluate(self, request):
        value = int((request.workdir / "value.txt").read_text())
        state = request.baseline_state or self.State(value + 100)
        return kapso.EvaluationResult(metrics={"score": value + state.first}, state=state, cost=0.5)


class Newest(kapso.SearchStrategy):
    def propose(self, context):
        scored = [node for node in self.node_history if node.eligible]
        return kapso.Proposal(kapso.Parent.of(scored[-1]) if scored else kapso.Parent.baseline())


def own_objects():
    return {"strategy": Newest(), "coding_agent": Scripted(), "evaluator": Reader()} | MEASURE_ONCE


def test_a_host_passes_its_own_objects_and_their_state_survives_a_resume():
    evolve(**own_objects())
    solution = evolve(**own_objects(), resume=True)
    assert (solution.final_score, solution.metadata["cumulative_cost"]) == (102, 1.5)
    other = type("Other", (Reader,), {"identity": "reader, second edition"})()
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="second edition"):
        evolve(**own_objects() | {"evaluator": other}, resume=True)


def test_the_library_leaves_the_host_process_alone_also_inside_an_event_loop(capfd):
    def host():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, os.getcwd(), dict(os.environ), list(logging.root.handlers)

    async def notebook():
        before, events = host(), []
        evolve(on_event=events.append, **MEASURE_ONCE)
        assert host() == before
        return [type(event).__name__ for event in events if not isinstance(event, kapso.Notice)]

    step = ["StepStarted", "StepFinished"]
    expected = [
        "CampaignStarted",
        *step,
        "BaselineMeasured",
        *step,
        *step,
        "NodeFinalized",
        "CallEnded",
    ]
    assert asyncio.run(notebook()) == expected
    assert capfd.readouterr() == ("", "")


def test_two_campaigns_run_at_once_and_another_thread_stops_one():
    make_repo("repo")
    meeting, stop = threading.Barrier(3, timeout=60), kapso.StopToken()

    def wait(request):
        meeting.wait()
        kapso.current_step().sleep(600)

    def work(request):
        meeting.wait()
        count_up(request)

    with ThreadPoolExecutor() as pool:
        one = pool.submit(evolve, coding_agent=Scripted(implement=wait), stop=stop)
        two = pool.submit(evolve, coding_agent=Scripted(implement=work), output_path="two")
        meeting.wait()
        stop.stop(now=True)
    assert (one.result().metadata["stopped_reason"], two.result().final_score) == ("interrupted", 1)
    assert evolve(coding_agent=Scripted(), resume=True).final_score == 1


def test_importing_kapso_loads_no_heavy_library():
    heavy = {"pygit2", "cattrs", "stevedore", "yaml", "rich"}
    code = f"import kapso, sys; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


class Faulty(Newest):
    """Keeps its contract for one node."""

    identity = "faulty"

    @attrs.define
    class State:
        extra: object = None

    def __init__(self, fault):
        self.fault = fault

    def propose(self, context):
        if context.node_id and self.fault == "parent":
            return kapso.Proposal(kapso.Parent("node-9", 9))
        if context.node_id and self.fault == "branch":
            return kapso.Proposal(kapso.Parent("elsewhere", 0))
        return None if context.node_id and self.fault == "nothing" else super().propose(context)

    def observe(self, node):
        super().observe(node)
        if node.node_id and self.fault == "exception":
            raise KeyError("boom")
        if node.node_id and self.fault == "state":
            self.state.extra = float("nan")
        if node.node_id and self.fault == "forgets":
            self.node_history.pop(0)


@pytest.mark.parametrize("fault", ["parent", "branch", "nothing", "exception", "state", "forgets"])
def test_a_strategy_that_breaks_its_contract_is_named_and_the_checkpoint_stays(fault):
    with pytest.raises(kapso.PluginError, match="strategy 'faulty'"):
        evolve(strategy=Faulty(fault), max_iterations=3)
    assert [node.score for node in nodes()] == [1]


def test_an_agent_that_raises_is_named_and_uses_no_iteration():
    with pytest.raises(kapso.PluginError, match=r"agent '.*Scripted' failed: ZeroDivisionError"):
        evolve(coding_agent=Scripted(implement=lambda _: 1 / 0))
    assert STATE.exists() and not nodes()


def test_the_caller_makes_the_edit_under_the_same_guards():
    evolve(coding_agent="none", max_iterations=0)
    first, second = kapso.Kapso().next("campaign"), kapso.Kapso().next("campaign")
    assert (second.node_id, second.parent) == (1, kapso.Parent.baseline())
    assert "Count up" in first.prompt and git(first.worktree, "status", "--porcelain") == ""
    write_files(second.worktree, {"value.txt": "5\n"})
    write_files(first.worktree, {"evaluate.sh": "echo 99\n"})
    assert kapso.Kapso().submit("campaign", 1, summary="Five").final_score == 5
    kapso.Kapso().submit("campaign", 0)
    assert [(n.outcome, n.summary) for n in nodes()] == [("rejected", ""), ("scored", "Five")]
    assert not first.worktree.exists() and git("campaign", "worktree", "list").count("\n") == 0
    with pytest.raises(kapso.ConfigurationError, match="finalized already"):
        kapso.Kapso().submit("campaign", 1)
    with pytest.raises(kapso.ConfigurationError, match="kapso next"):
        kapso.Kapso().resume("campaign")


def test_an_open_candidate_outlasts_other_calls_and_a_move():
    evolve(max_iterations=0)
    candidate = kapso.Kapso().next("campaign")
    write_files(candidate.worktree, {"value.txt": "9\n"})
    evolve(resume=True)
    Path("campaign").rename("moved")
    assert kapso.Kapso().submit("moved", candidate.node_id).metadata["best_node_id"] == 0
    assert [node.score for node in nodes("moved")] == [9, 1]


def test_a_candidate_whose_worktree_is_gone_stays_open():
    evolve(coding_agent="none", max_iterations=0)
    worktree = kapso.Kapso().next("campaign").worktree
    worktree.rename(worktree.with_name(f"{worktree.name}-moved"))
    with pytest.raises(kapso.ConfigurationError, match="checked out afresh"):
        kapso.Kapso().submit("campaign", 0)
    write_files(worktree, {"value.txt": "4\n"})
    assert kapso.Kapso().submit("campaign", 0).final_score == 4


@attrs.frozen
class Cell:
    ids: list[int]


@attrs.define(eq=False)
class Arm:
    pulls: int = 0


class Mutating(Newest):
    @attrs.define
    class State:
        cells: list[Cell] = attrs.field(factory=lambda: [Cell([])])
        pairs: list[tuple[int, list[int]]] = attrs.field(factory=lambda: [(0, [])])
        arms: list[Arm] = attrs.field(factory=lambda: [Arm()])

    def observe(self, node):
        super().observe(node)
        self.state.cells[0].ids.append(node.node_id)
        self.state.pairs[0][1].append(node.node_id)
        self.state.arms[0].pulls += 1


def test_state_that_changes_in_place_is_saved_as_it_is():
    evolve(strategy=Mutating(), max_iterations=2)
    evolve(strategy=(strategy := Mutating()), resume=True)
    assert strategy.state.cells == [Cell([0, 1, 2])] and strategy.state.arms[0].pulls == 3
    assert list(strategy.state.pairs[0][1]) == [0, 1, 2]


class Dumping(Newest):
    """Has a shape of its own, and from its second node on writes `extra` into each."""

    identity = "dumping"

    def __init__(self, **extra):
        self.extra = extra

    def dump_state(self):
        extra = self.extra if len(self.node_history) > 1 else {}
        dumped = [node.to_dict() | extra for node in self.node_history]
        index = [{key: node[key] for key in ("node_id", "outcome", "commit")} for node in dumped]
        return {"index": index, "nodes": dumped}


def test_readers_find_the_nodes_among_a_strategys_own_fields():
    evolve(strategy=Dumping(visits=1), max_iterations=2)
    assert [node.score for node in nodes()] == [1, 2]


@pytest.mark.parametrize("change", [{"score": 100}, {"parent_node_id": 77}])
def test_a_dump_that_changes_a_node_is_refused_and_the_checkpoint_stays(change):
    with pytest.raises(kapso.PluginError, match="'dumping' changed node 0"):
        evolve(strategy=Dumping(**change), max_iterations=2)
    assert [node.score for node in nodes()] == [1]


def test_a_failing_subscriber_is_named():
    with pytest.raises(kapso.PluginError, match="on_event callback failed: ZeroDivisionError"):
        evolve(on_event=lambda event: getattr(event, "step", "") == "implement" and 1 / 0)

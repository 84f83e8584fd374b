"""The run-off in a real campaign, and what prompts say of noisy scores."""

import random

import attrs
import pytest

import kapso
from kapso_workflow_standard.history import trend
from support.campaigns import Scripted, evolve

VALUES = [1.0, 1.2, 4.0, 0.8, 1.1]


class Seeded(kapso.Evaluator):
    """Noise of 1 that the code and the seed decide. Node 2's first reading is far too low."""

    def __init__(self, stop_at=None):
        super().__init__()
        self.calls, self.stop_at = [], stop_at

    def evaluate(self, request):
        if len(self.calls) == self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        value = float((request.workdir / "value.txt").read_text())
        first = request.node_id == 2 and all(node != 2 for node, _ in self.calls)
        self.calls.append((request.node_id, request.seed))
        noise = random.Random(f"{value} {request.seed}").gauss(0, 1)
        return kapso.EvaluationResult(metrics={"score": 0.5 if first else value + noise})


def run(evaluator, folder, **options):
    def edit(request):
        (request.workdir / "value.txt").write_text(f"{VALUES[request.node_id]}\n")

    options = {"max_iterations": len(VALUES), "output_path": folder, **options}
    evolve(evaluator=evaluator, coding_agent=Scripted(implement=edit), **options)
    return kapso.CampaignView(folder)


def test_the_run_off_finds_a_node_that_the_search_passed_over_also_across_a_stop():
    view = run(whole := Seeded(), "whole")
    searched = sum(view.record(n).measurements for n in (None, *range(len(VALUES))))
    assert (view.best.node_id, view.verdict.verdict) == (2, "improved")
    assert view.best.score == 0.5 < view.best.merit
    stopped = Seeded(stop_at=searched + 4)
    with pytest.raises(KeyboardInterrupt):
        run(stopped, "stopped")
    resumed = run(stopped, "stopped", resume=True, max_iterations=0)
    assert stopped.calls == whole.calls
    assert [node.merit for node in resumed.nodes] == [node.merit for node in view.nodes]


@pytest.mark.parametrize(
    ("score", "adjusted", "words"),
    [
        (10, None, "the same as"),
        (11, 12, "better than"),
        (11, 10, "not shown by paired measurements to be better than"),
        (9, 12, "better, once noise and drift are allowed for, than"),
        (10, 9, "worse, once noise and drift are allowed for, than"),
    ],
)
def test_a_prompt_compares_a_node_with_its_parent_as_the_judge_does(score, adjusted, words):
    parent = kapso.SearchNode(node_id=0, score=10)
    node = attrs.evolve(parent, score=score, adjusted_score=adjusted)
    assert trend(kapso.Objective(), node, parent) == words

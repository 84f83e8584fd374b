"""A limit is judged on the median of the readings, which are repeated only near it."""

import collections
import random

import pytest

import kapso
from support.campaigns import evolve, nodes


class Sized(kapso.Evaluator):
    """Scores the counter. `size` takes the node's id and how often it has been measured."""

    def __init__(self, size, noise=0.0):
        super().__init__()
        self.size, self.noise = size, noise
        self.runs, self.chance = collections.Counter(), random.Random(0)

    def evaluate(self, request):
        self.runs[request.node_id] += 1
        score = float((request.workdir / "value.txt").read_text())
        size = self.size(request.node_id, self.runs[request.node_id])
        noise = self.chance.gauss(0, self.noise)
        return kapso.EvaluationResult(metrics={"score": score + noise, "size": size})


@pytest.mark.parametrize("rule", ["size <= 30", "size <= 150%"])
@pytest.mark.parametrize("jitter", [0, 0.1])
def test_a_node_that_is_clearly_over_a_limit_is_measured_once(rule, jitter):
    evaluator = Sized(lambda node, run: (20 if node is None else 76) + run % 2 * jitter, 0.01)
    evolve(evaluator=evaluator, constraint=[rule])
    assert (nodes()[0].outcome, evaluator.runs[0]) == ("infeasible", 1)


@pytest.mark.parametrize(("later", "outcome"), [(100, "scored"), (109, "infeasible")])
def test_one_reading_just_over_a_limit_does_not_decide(later, outcome):
    def size(node, run):
        return (100 if node is None else later if run > 1 else 107) + (run % 3 - 1) * (run > 1)

    result = evolve(evaluator=Sized(size), constraint=["size <= 105%"]).metadata
    assert nodes()[0].outcome == outcome
    assert (result["verdict"] == "improved") == (outcome == "scored")


def test_a_machine_that_became_slower_breaks_no_percentage():
    def size(node, run):
        return (100 if node is None and run <= 3 else 150) + run % 2

    assert evolve(evaluator=Sized(size), constraint=["size <= 105%"]).metadata["gain"] == 1
    assert nodes()[0].outcome == "scored"


def test_the_audit_measures_on_while_the_winner_is_near_a_limit():
    sizes = {1: 20, 2: 31, 3: 31}
    evaluator = Sized(lambda node, run: 20 if node is None else sizes.get(run, 20))
    assert evolve(evaluator=evaluator, constraint=["size <= 30"]).metadata["verdict"] == "improved"

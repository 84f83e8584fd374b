"""A seed on which the baseline fails in the same way says nothing about a candidate."""

import random

import attrs
import pytest

import kapso
from kapso.judging import Pairing
from kapso_judge_standard import StandardJudge
from support.campaigns import evolve, nodes

CRASH = kapso.EvaluationResult(error="It crashed.", output="ValueError: an empty sample")
OTHER = attrs.evolve(CRASH, output="KeyError: 3")


class BadSeed(kapso.Evaluator):
    """Noisy, and on the nth seed that it meets it gives the baseline `old` and others `new`."""

    def __init__(self, nth, old, new):
        super().__init__()
        self.nth, self.failures, self.seeds, self.chance = nth, (old, new), [], random.Random(0)

    def evaluate(self, request):
        self.seeds += [request.seed] * (request.seed not in self.seeds)
        value = int((request.workdir / "value.txt").read_text())
        failure = self.seeds.index(request.seed) == self.nth and self.failures[bool(value)]
        metrics = {"score": value + self.chance.gauss(0, 0.02), "mem": 99 + len(self.seeds) % 2}
        return failure or kapso.EvaluationResult(metrics=metrics)


# The baseline takes three seeds. Then come a first reading, two pairs, and those near a limit.
@pytest.mark.parametrize(("nth", "limits"), [(3, []), (4, []), (6, ["mem <= 100"])])
@pytest.mark.parametrize(
    ("old", "outcome"), [(CRASH, "scored"), (OTHER, "eval_failed"), (None, "eval_failed")]
)
def test_only_a_failure_of_its_own_fails_a_candidate(nth, limits, old, outcome):
    result = evolve(evaluator=BadSeed(nth, old, CRASH), constraint=limits).metadata
    assert nodes()[0].outcome == outcome
    assert (result["verdict"] == "improved") == (outcome == "scored")


def test_a_broken_candidate_costs_no_long_measurement_of_the_baseline():
    judge, asked = StandardJudge(), []
    judge.prepare(kapso.Survey(settings=kapso.Settings(goal="Train"), files={}))
    baseline = kapso.Standing(node_id=None, score=1, samples=(1,), seconds=1200)
    trial = kapso.Trial(
        node_id=0,
        seed=0,
        objective=kapso.Objective(),
        changes=(),
        files={},
        leader=baseline,
        baseline=baseline,
        check=kapso.EvaluationResult,
        measure=lambda seed: CRASH,
        compare=lambda seed, of_leader: asked.append(seed),
        measure_baseline=asked.append,
        memory={"noisy": True, "spread": 1, "leader": None, "anchor": 1, "recent": [1]},
    )
    assert (judge.assess(trial).outcome, asked) == ("eval_failed", [])


@pytest.mark.parametrize(("every", "error"), [(4, None), (1, "It crashed.")])
def test_a_comparison_makes_up_for_a_pair_in_which_both_fail_alike(every, error):
    def measure(is_new, seed):
        return kapso.EvaluationResult(metrics={"score": is_new}) if seed % every else CRASH

    pairing = Pairing(objective=kapso.Objective(), measure=measure, purpose="a", most=12)
    found = StandardJudge().compare(pairing)
    assert (found.error, len(found.pairs)) == (error, 1 if error else 12)


def test_a_check_that_the_baseline_fails_on_other_seeds_fails_no_candidate():
    result = evolve(check='test "$KAPSO_SEED" = 0').metadata
    assert (nodes()[0].outcome, result["verdict"]) == ("scored", "improved")
    assert "as it does on the baseline" in result["evidence"][0]["detail"]

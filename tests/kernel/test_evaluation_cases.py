"""What the kernel keeps of the cases that any evaluator gives."""

from decimal import Decimal

import numpy
import pytest

import kapso
from support.campaigns import evolve


def kept(cases):
    class Giving(kapso.Evaluator):
        def evaluate(self, request):
            return kapso.EvaluationResult(metrics={"score": 1}, cases=cases)

    evolve(evaluator=Giving(), max_iterations=0)
    return {
        name: case["score"] for name, case in kapso.CampaignView("campaign").cases(None).items()
    }


def test_names_that_look_alike_stay_apart():
    names = [f"{'a' * 300}{n}{'z' * 300}" for n in range(2)] + [1, "1"]
    found = kept({name: score for score, name in enumerate(names)})
    assert sorted(found.values()) == [0, 1, 2, 3] and max(map(len, found)) <= 200


def test_a_list_and_the_scalars_of_other_libraries_are_cases():
    given = [numpy.True_, {"name": "b", "score": Decimal("0.5")}, numpy.float32(2)]
    assert kept(given) == {"0": 1, "b": 0.5, "2": 2}


@pytest.mark.parametrize("score", ["1", None, float("nan")])
def test_a_case_needs_a_number(score):
    with pytest.raises(kapso.KapsoError, match="no finite number"):
        kept({"a": score})

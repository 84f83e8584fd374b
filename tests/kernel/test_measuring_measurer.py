"""What lasts through a measurement's tries, and what an embedded evaluator's failure costs."""

from pathlib import Path

import attrs
import pytest

import kapso
from support import MEASURE_ONCE, crashing, write_files
from support.campaigns import evolve, nodes


def counting(interruption):
    """Scores how often this measurement has begun. A candidate's first try is interrupted."""
    return f"""
        echo >> "$KAPSO_SCRATCH/tries"; tries=$(wc -l < "$KAPSO_SCRATCH/tries")
        if [ -n "$KAPSO_NODE_ID" ] && [ $tries = 1 ]; then {interruption}; fi
        echo score: $tries
    """


def test_the_scratch_folder_lasts_through_a_retry_and_is_seen_by_no_other_measurement():
    retry = """echo '{"retry": 0.01}' > "$KAPSO_RESULT"; exit"""
    result = evolve(eval_command=counting(retry), max_iterations=2, **MEASURE_ONCE)
    assert [result.metadata["baseline_score"], *(node.score for node in nodes())] == [1, 2, 2]
    assert not [*Path("campaign/.kapso").glob("scratch/*")]


def test_the_scratch_folder_lasts_through_a_kill():
    command = counting(f"echo $$ > '{Path.cwd()}/pid'; exec sleep 60")
    driver = crashing.fork(lambda: evolve(eval_command=command, **MEASURE_ONCE))
    crashing.pids_in(Path("pid"))
    crashing.kill(driver)
    kapso.Kapso().resume("campaign", max_iterations=1)
    assert nodes()[0].score == 2


class Inverse(kapso.Evaluator):
    def evaluate(self, request):
        value = int((request.workdir / "value.txt").read_text())
        return kapso.EvaluationResult(metrics={"score": value + 1 / (value - 1)})


def test_an_embedded_evaluators_exception_fails_only_that_candidate():
    agent = "echo $((KAPSO_NODE_ID + 1)) > value.txt"
    evolve(evaluator=Inverse(), agent_command=agent, max_iterations=2)
    assert [(node.outcome, node.score) for node in nodes()] == [
        ("eval_failed", None),
        ("scored", 3),
    ]
    assert "ZeroDivisionError" in nodes()[0].error


def test_on_the_baseline_it_refuses_the_campaign():
    source = write_files("source", {"value.txt": "1"})
    with pytest.raises(kapso.PluginError, match="ZeroDivisionError"):
        evolve(evaluator=Inverse(), initial_repo=source)


def test_an_evaluator_whose_state_changed_shape_is_told_so():
    class Counting(kapso.Evaluator):
        State = attrs.make_class("State", {"seen": attrs.field(type=int, default=0)})

        def evaluate(self, request):
            return kapso.EvaluationResult(metrics={"score": 1}, state=self.State())

    evolve(evaluator=Counting())
    Counting.State = attrs.make_class("State", {"saw": attrs.field(type=int, default=0)})
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match=r"Counting.*state_version"):
        kapso.Kapso().confirm("campaign", evaluator=Counting())

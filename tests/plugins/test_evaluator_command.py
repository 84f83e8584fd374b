import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import kapso
from kapso.testing import EvaluatorContract
from kapso_evaluator_command import CommandEvaluator
from kapso_evaluator_command.readings import Readings


class TestContract(EvaluatorContract):
    @pytest.fixture
    def evaluator(self):
        return CommandEvaluator({"command": "sed s/VALUE/score/ solution.py"})


def run(command, **fields):
    scratch = Path(tempfile.mkdtemp(dir=Path.cwd()))
    request = kapso.EvaluationRequest(
        workdir=Path.cwd(), scratch_dir=scratch, env=dict(os.environ), **fields
    )
    return CommandEvaluator({"command": command}).evaluate(request)


def printing(output, **fields):
    Path("output").write_bytes(output if isinstance(output, bytes) else output.encode())
    return run("cat output", **fields)


def writing(content, **fields):
    Path("written").write_bytes(content if isinstance(content, bytes) else content.encode())
    return run('echo score: 9; cp written "$KAPSO_RESULT"', **fields)


@pytest.mark.parametrize(
    "output",
    [
        "score: 0.5",
        "score = 0.5\n",
        "METRIC score=0.5\n",
        '{"score": 0.5, "note": "score: 7"}\n',
        "working\n0.5\n\n",
        "score: 0.1\nscore: 0.5\n42\n",
        "\x1b[1;32mscore:\x1b[0m \x1b[1m0.5\x1b[0m\n",
        "\ufeffscore: 0.5\r\ndone\r\n",
        " 10%|#   | score: 0.1\r100%|####| 10/10 [00:01<00:00, 9it/s]\rscore: 0.5\n",
        "100%|####| 5/5 [00:01<00:00, score=0.5]\n",
        "score: 0.5 100 items\n",
        "......score: 0.5\n",
        " \t SCORE \t :\u00a0  +.5  \n",
        "Score: 5E-1\n",
        "score: 5.e-01\n",
        b"\xff\xfe caf\xe9\n\x80score: 0.5\n",
        "epoch 3 loss: 2.0 score: 0.5 lr: 1e-3\n",
        "loss=2,score=0.5,lr=3\n",
        "2031-01-02 03:04:05,678 INFO score: 0.5\n",
        "INFO:root:score: 0.5\n",
        "score: 0.1\nFinal score: 0.5.\n",
        "score: 0.5\nbest score: 0.9\nval_score: 0.8\nscores: 3\nf1-score: 0.7\n",
        "Average score: 0.5 (of 10 runs)\n",
        "{'score': np.float64(0.5), 'n': 3}\n",
        "score: tensor(0.5000, device='cuda:0')\n",
        json.dumps({"score": 0.5, "worst": {"score": 0.1}}, indent=2),
        '{"metrics": {"score": 0.5}}',
        "{\nscore: 0.5\n",
        "Score:\n  0.5\n",
        "score: nan\nscore: 0.5\n",
        pytest.param("score: 0.5\n" + "chatter and more\n" * 20_000, id="long log"),
        pytest.param("x" * 500_000 + " " + "1" * 500_000 + " score: 0.5", id="long line"),
    ],
)
def test_the_score_is_read_as_programs_print_it(output):
    result = printing(output)
    assert (result.error, result.metrics.get("score")) == (None, 0.5)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("nan", "not a finite number"),
        ("-Infinity", "not a finite number"),
        ("1e999", "not a finite number"),
        ("True", "boolean"),
        ("None", "not a number"),
        ("", "no value"),
        ("1,234", "ambiguous"),
        ("0,5", "ambiguous"),
        ("1.234,5", "ambiguous"),
        ("1 234", "ambiguous"),
        ("3/4", "not a number"),
        ("1:23", "not a number"),
        ("1.2.3", "not a number"),
        ("0x10", "not a number"),
        ("1.0D+03", "not a number"),
    ],
)
def test_a_last_value_that_is_no_number_fails_and_no_earlier_one_counts(value, reason):
    result = printing(f"score: 0.9\nscore: {value}\n")
    assert reason in result.error
    assert "score" not in result.metrics


@pytest.mark.parametrize(
    ("output", "reason"),
    [("1,234", "ambiguous"), ("NaN", "finite"), ("true", "boolean"), ('{"score": NaN}', "finite")],
)
def test_a_bare_or_json_value_is_refused_for_the_same_reasons(output, reason):
    assert reason in printing(output).error


@pytest.mark.parametrize("metric", ["val/acc", "pass@1", "Time (s)", "top 5 error", "größe"])
def test_any_name_can_be_the_metric(metric):
    assert printing(f"n: 2, {metric.lower()}: \u22121_000\n", metric=metric).metrics == {
        metric: -1000,
        "n": 2,
    }


def test_two_longer_names_leave_the_metric_missing():
    result = printing("train score: 1\ntest score: 2\n3 items\n")
    assert result.metrics == {"train score": 1, "test score": 2}


def test_a_longer_name_counts_only_if_the_baseline_used_it():
    state = printing("Total score: 1").state
    assert printing("Total score: 2", node_id=0, baseline_state=state).metrics["score"] == 2
    assert "score" not in printing("Max score: 100", node_id=0, baseline_state=state).metrics


def test_a_change_of_unit_is_not_taken_for_a_change_of_score():
    state = printing("score: 900ms").state
    assert printing("score: 800 ms", node_id=0, baseline_state=state).metrics == {"score": 800}
    assert printing("score: 1.2s", node_id=0, baseline_state=state).metrics == {"score": 1200}
    assert "one unit" in printing("score: 1.2%", node_id=0, baseline_state=state).error


def test_a_metric_on_standard_error_does_not_count_but_is_pointed_out():
    result = run("echo score: 1 >&2")
    assert not result.metrics
    assert "standard error" in result.feedback


def test_a_failed_command_has_no_score_but_keeps_its_cost():
    result = run("""echo '{"score": 1, "cost": 2}' > "$KAPSO_RESULT"; echo why; exit 3""")
    assert (result.metrics, result.cost, result.output) == ({}, 2, "why\n")
    assert "status 3" in result.error


def test_a_command_that_takes_too_long_times_out():
    result = run("echo score: 1; sleep 60", timeout=0.1)
    assert result.timed_out and not result.metrics


def test_the_result_file_decides():
    result = writing('\ufeff{\r\n" Score ": 1, "n": 2, "feedback": "Slow", "cost": 0.25}\r\n')
    assert (result.metrics, result.feedback, result.cost) == ({"score": 1, "n": 2}, "Slow", 0.25)
    assert writing('{"other": 1}').metrics == {"other": 1}


def test_a_metric_named_cost_is_not_money_spent():
    result = writing('{"cost": 700}', metric="cost")
    assert (result.metrics, result.cost) == ({"cost": 700}, 0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('{"score": true}', "boolean"),
        ('{"score": "1"}', "not a number"),
        ('{"score": Infinity}', "finite"),
        pytest.param('{"score": 1' + "0" * 400 + "}", "finite", id="huge"),
        ('{"score": 1, "cost": -1}', "'cost'"),
        ('{"score": 1, "cost": NaN}', "'cost'"),
        ('{"score": 1, "cost": 1.1e9}', "'cost'"),
        ('{"score": 1, "retry": "soon"}', "'retry'"),
        ('{"score": 1, "retry": -1}', "'retry'"),
        ('{"score": 1', "cannot be read"),
        ("[1]", "one JSON object"),
        pytest.param(" " * 2**20 + "{}", "1 MiB", id="large"),
    ],
)
def test_a_bad_result_file_fails_and_the_output_does_not_stand_in(content, reason):
    result = writing(content)
    assert reason in result.error
    assert "score" not in result.metrics


@pytest.mark.parametrize(
    ("content", "status", "retry"),
    [
        ("", 75, True),
        ("{", 75, True),
        ('{"retry": true, "score": 1}', 0, True),
        ('{"retry": 30}', 1, 30),
        ('{"retry": 0.5}', 75, 0.5),
        ('{"retry": false}', 1, False),
    ],
)
def test_a_command_can_ask_to_be_run_again_later(content, status, retry):
    result = run(f"echo score: 1; echo '{content}' > \"$KAPSO_RESULT\"; exit {status}")
    assert result.error and not result.metrics
    assert (result.retry, result.retry is True) == (retry, retry is True)


def test_a_request_to_wait_keeps_its_cause_and_its_cost():
    result = writing('{"retry": true, "error": "no licence", "cost": 2}')
    assert ("no licence" in result.error, result.cost) == (True, 2)
    assert writing('{"retry": 3}', metric="retry").metrics == {"retry": 3}


def test_output_is_parsed_before_it_is_masked(monkeypatch):
    monkeypatch.setenv("SORT_KEY", "accuracy")
    monkeypatch.setenv("DB_PASSWORD", "hunter2" * 20)
    for result in (
        printing("accuracy: 0.5", metric="accuracy"),
        printing('{"accuracy": 0.5}', metric="accuracy"),
        writing('{"accuracy": 0.5}', metric="accuracy"),
    ):
        assert result.metrics == {"accuracy": 0.5}
    assert "standard error" in run("echo accuracy: 1 >&2", metric="accuracy").feedback
    assert "hunter2" not in repr(run("echo score: $DB_PASSWORD"))
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    assert "hunter2" not in repr(run("echo db://me:hunter2@host:5432; echo score: 1 hunter2"))


def test_an_empty_command_is_refused():
    with pytest.raises(kapso.ConfigurationError, match="'command'"):
        CommandEvaluator({"command": " "})


@given(st.text(), st.floats(allow_nan=False, allow_infinity=False))
def test_every_float_is_read_exactly_after_any_output(before, value):
    readings = Readings("score")
    readings.add_line(f"{before}\nscore: {value!r}")
    readings.finish()
    assert readings.named.value == value

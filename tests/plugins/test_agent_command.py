import json
import threading
import time

import pytest

import kapso
from kapso.testing import AgentContract
from support import wait_for


def build(command, **params):
    return kapso.build_plugin("agent", kapso.PluginSpec("command", {"command": command, **params}))


@pytest.fixture
def run(tmp_path):
    def run(command, **fields):
        for name in ("work", "scratch"):
            (tmp_path / name).mkdir()
        request = kapso.AgentRequest(
            workdir=tmp_path / "work",
            scratch_dir=tmp_path / "scratch",
            **{"role": "implement", "prompt": "", **fields},
        )
        return build(command).run(request)

    return run


def reporting(text):
    return f"printf '%s' '{text}' > \"$KAPSO_RESULT\""


class TestContract(AgentContract):
    @pytest.fixture
    def agent(self):
        return build("echo 'VALUE = 2' >> solution.py")


def test_the_prompt_arrives_as_text_and_standard_output_is_the_reply(run, tmp_path):
    prompt = "Größe $(touch ran) `touch ran`\n" + "x" * 100_000
    result = run("cat; echo noise >&2", prompt=prompt, log_path=tmp_path / "log")
    assert (result.text, result.error) == (prompt, None)
    assert "noise" in (tmp_path / "log").read_text()
    assert not list((tmp_path / "work").iterdir())


def test_the_command_runs_in_the_checkout_and_knows_its_call(run, tmp_path, monkeypatch):
    monkeypatch.setenv("KAPSO_RESUME_STATE", "of an outer campaign")
    command = 'pwd; echo "$KAPSO_ROLE $KAPSO_SEED $KAPSO_NODE_ID ${KAPSO_RESUME_STATE-unset}"'
    result = run(command, role="review", seed=7, node_id=0)
    assert result.text.splitlines() == [str(tmp_path / "work"), "review 7 0 unset"]


def test_a_cost_that_is_not_reported_is_unknown(run):
    assert run("true").usage == kapso.Usage(cost=None)
    assert build("true").availability(kapso.AgentProbe()).priced


def test_the_result_file_gives_usage_a_value_and_resume_state(run):
    report = {"cost": 0.25, "input_tokens": 9, "output_tokens": 4, "result": [1], "note": "extra"}
    result = run(reporting("\ufeff" + json.dumps({**report, "resume_state": {"turn": 1}}) + "\r\n"))
    assert result.error is None
    assert (result.usage, result.result) == (kapso.Usage(0.25, 9, 4), [1])
    assert result.resume_state == {"turn": 1}


@pytest.mark.parametrize("state", [{"turn": 1}, 0, []])
def test_a_continuation_finds_its_resume_state_in_a_file(run, state):
    assert json.loads(run('cat "$KAPSO_RESUME_STATE"', resume_state=state).text) == state


def test_the_schema_for_the_result_is_in_a_file(run):
    schema = {"type": "array"}
    assert json.loads(run('cat "$KAPSO_FINAL_SCHEMA"', final_schema=schema).text) == schema


def test_a_failure_has_the_end_of_the_output_and_keeps_its_cost(run):
    result = run(reporting('{"cost": 2}') + "; seq 50000; echo out of credit; exit 3")
    assert result.error.startswith("The agent command exited with status 3.")
    assert result.error.endswith("50000\nout of credit") and len(result.error) < 5000
    assert (result.failure, result.usage.cost) == ("failed", 2)


def test_a_slow_command_times_out(run):
    assert run("sleep 60", timeout=0.05).failure == "timeout"


def test_a_cancelled_command_still_reports_what_it_spent(run, tmp_path):
    reported = []
    scope = kapso.StepScope(on_usage=reported.append)
    ready = (tmp_path / "work" / "ready").exists
    threading.Thread(target=lambda: wait_for(ready) and scope.cancel()).start()
    with scope.entered(), pytest.raises(kapso.StepCancelled):
        run(reporting('{"cost": 0.5}') + "; touch ready; sleep 60")
    assert reported == [kapso.Usage(cost=0.5)]


@pytest.mark.parametrize(
    ("text", "cause", "cost"),
    [
        ('{"cost": -1}', "'cost' must be >= 0", None),
        ('{"cost": 1.5e308}', "'cost' must be <= 1000000000", None),
        ('{"cost": 1, "retry": "soon"}', "'retry' must be true, false or a number", 1),
        ('{"retry": -1}', "'retry' must be true, false or a number", None),
        ('{"cost": NaN}', "'cost' must be a finite number", None),
        ('{"cost": "$1"}', "'cost' must be a finite number", None),
        ('{"cost": 1, "resume_state": NaN}', "'resume_state' must be JSON", 1),
        ("[1]", "one JSON object", None),
        ('{"cost": ', "cannot be read", None),
    ],
)
def test_a_bad_result_file_fails_the_call_with_the_cause(run, text, cause, cost):
    result = run(reporting(text))
    assert cause in result.error
    assert result.usage.cost == cost


def test_it_only_implements_unless_more_roles_are_listed():
    assert build("true").roles == ["implement"]
    assert build("true", roles=["review", "repair"]).roles == ["implement", "repair", "review"]
    with pytest.raises(kapso.ConfigurationError, match="Did you mean 'review'"):
        build("true", roles=["reveiw"])


def test_a_blank_command_is_refused():
    with pytest.raises(kapso.ConfigurationError, match="'command' must be a shell command"):
        build("  ")


@pytest.mark.parametrize(
    ("fields", "told"),
    [({}, "unset unset"), ({"read_only": True, "max_cost": 0.00005}, "1 0.00005")],
)
def test_it_is_told_of_read_only_and_its_cap_and_inherits_neither(run, monkeypatch, fields, told):
    monkeypatch.setenv("KAPSO_READ_ONLY", "1")
    monkeypatch.setenv("KAPSO_MAX_COST", "99")
    assert run("echo ${KAPSO_READ_ONLY-unset} ${KAPSO_MAX_COST-unset}", **fields).text == told


@pytest.mark.parametrize(
    ("command", "wait", "cost"),
    [
        ("exit 75", None, 0),
        (reporting('{"retry": true, "cost": 2}'), None, 2),
        (reporting('{"retry": true, "input_tokens": 5}'), None, None),
        (reporting('{"retry": 600}') + "; exit 1", 600, 0),
        (reporting('{"retry": 0}'), 0, 0),
    ],
)
def test_it_can_say_that_its_provider_is_down(run, command, wait, cost):
    began = time.time()
    result = run(f"echo No route; {command}")

    assert (result.failure, result.usage.cost) == ("outage", cost)
    assert "No route" in result.error
    if wait is None:
        assert result.retry_at is None
    else:
        assert began + wait <= result.retry_at <= time.time() + wait


def test_a_reply_is_parsed_before_it_is_masked(run, monkeypatch, tmp_path):
    monkeypatch.setenv("SORT_KEY", "feedback")
    monkeypatch.setenv("MAX_TOKEN", "10000000")
    answer = {"feedback": "Under 10000000.", "size": 10000000}
    result = run("cat", prompt=json.dumps(answer), role="review", log_path=tmp_path / "log")

    assert result.result == answer | {"feedback": "Under [redacted]."}
    assert "10000000" not in result.text + (tmp_path / "log").read_text()

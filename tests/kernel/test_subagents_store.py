"""The registry's file, and runs that a host keeps for itself."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from kapso import AgentResult, Usage
from kapso.subagents import (
    Profile,
    SubagentAdmissionError,
    SubagentRegistry,
    SubagentRunError,
    SubagentStateError,
)

PINNED = Path(__file__).parent / "formats" / "registry-1.json"
PROFILES = [Profile("lead", subagents=["child"]), Profile("child"), Profile("other")]


def echo(call):
    """Reports what it was given."""
    seen = {"prompt": call.request.prompt, "state": call.request.resume_state}
    return AgentResult(result=seen, resume_state={"after": seen["prompt"]}, usage=Usage(0.5, 7, 3))


def opened(profiles=PROFILES, path="runs.json", **options):
    return SubagentRegistry(profiles, subagent_state_path=path, **options)


def lead_of(registry, launch=echo):
    return registry.as_profile("lead", launch=launch)


def test_nothing_is_written_or_remembered_unless_asked(tmp_path):
    with opened(path=None) as registry:
        run_id = lead_of(registry).delegate_task("child", "one").run_id
    with pytest.raises(SubagentAdmissionError, match="no run"):
        lead_of(opened(path=None)).subagent_status(run_id)
    assert not list(tmp_path.iterdir())


def test_a_restart_keeps_results_conversations_ownership_and_what_was_spent(tmp_path):
    with opened() as registry:
        first = lead_of(registry).delegate_task("child", "one")
    assert (tmp_path / "runs.json").stat().st_mode & 0o777 == 0o600
    for profiles, name, limits, reason in [
        (PROFILES, "other", {}, "not_owner"),
        ([Profile("lead")], "lead", {}, "child_not_allowed"),
        (PROFILES, "lead", {"starts": 1}, "start_budget"),
    ]:
        with opened(profiles, limits=limits) as registry:
            with pytest.raises(SubagentAdmissionError) as caught:
                registry.as_profile(name, launch=echo).continue_subagent(first.run_id, "two")
            assert caught.value.reason == reason
    with opened() as registry:
        assert lead_of(registry).wait_subagent(first.run_id) == first
        second = lead_of(registry).continue_subagent(first.run_id, "two")
    assert second.final_result == {"prompt": "two", "state": {"after": "one"}}


def test_another_agent_is_given_the_earlier_turns_and_not_the_foreign_state():
    with opened() as registry:
        first = lead_of(registry).delegate_task("child", "one")
    with opened([PROFILES[0], Profile("child", "codex")]) as registry:
        seen = lead_of(registry).continue_subagent(first.run_id, "two").final_result
    assert seen["state"] is None and "one" in seen["prompt"]


KILLED = """
import importlib.metadata, os, sys
importlib.metadata.entry_points = None  # as if no plugin were installed
import kapso
from kapso.subagents import Profile, SubagentRegistry

class Mortal(kapso.Agent):
    def run(self, request):
        print(request.run_id, flush=True)
        assert not {"pygit2", "stevedore", "jsonschema", "kapso.engine"} & set(sys.modules)
        if request.prompt.endswith("die"):
            os.kill(os.getpid(), 9)
        return kapso.AgentResult(text="alive")

profiles = [Profile("lead", subagents=["child"]), Profile("child", Mortal())]
lead = SubagentRegistry(profiles, subagent_state_path="runs.json").as_profile("lead")
lead.continue_subagent(lead.delegate_task("child", "live").run_id, "die")
"""


def test_the_registry_works_alone_and_a_killed_run_comes_back_as_interrupted():
    done = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    first, killed = done.stdout.split()
    with opened() as registry:
        lead = lead_of(registry)
        assert lead.subagent_status(killed).status == "failed"
        with pytest.raises(SubagentRunError, match="InterruptedError"):
            lead.wait_subagent(killed)
        assert "alive" in lead.continue_subagent(first, "again").final_result["prompt"]


def test_a_store_of_format_1_opens():
    shutil.copy(PINNED, "runs.json")
    with opened(limits={"starts": 5}) as registry:
        lead = lead_of(registry)
        statuses = [lead.subagent_status(f"run-{n}").status for n in range(1, 5)]
        assert statuses == ["completed", "completed", "timed_out", "failed"]
        assert lead.wait_subagent("run-2").final_result == {"missing": ["test log"]}
        assert lead.subagent_status("run-4").error.startswith("InterruptedError")
        with pytest.raises(SubagentAdmissionError, match="Continue run-2"):
            lead.continue_subagent("run-1", "go on")
        third = lead.continue_subagent("run-2", "go on")
        assert third.final_result["state"] == {"session": "b"}
        with pytest.raises(SubagentAdmissionError, match="'starts'"):
            lead.delegate_task("child", "a sixth start")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "has format 2"),
        ('"format": 1', '"format": true', "whole number"),
        ('"format": 1,', "", "'format' is missing"),
        ("\n]}", "", "Expecting"),
        ('"status": "completed"', '"status": "finished"', "runs.0.status"),
        ('"owner": "lead", ', "", "'runs.0.owner' is missing"),
        ('"owner": "lead"', '"owner": "other"', "disagrees"),
        ('"turn": 1', '"turn": 9', "turn"),
        ('"turn": 2', '"turn": 1', "does not fit its conversation"),
        ('"input_tokens": ', '"input_tokens": -', "input_tokens=-"),
        ('{"session": "a"}', "NaN", "runs.0.resume_state"),
        ('"run_id": "run-4"', '"run_id": "run-2"', "same id"),
    ],
)
def test_a_damaged_store_is_refused_and_left_as_it_is(tmp_path, old, new, cause):
    path, damaged = tmp_path / "runs.json", PINNED.read_text().replace(old, new, 1)
    path.write_text(damaged)
    for _ in range(2):  # the first refusal must not keep the lock
        with pytest.raises(SubagentStateError, match=cause):
            opened()
    assert path.read_text() == damaged


def test_an_oversized_store_is_refused_unread():
    with open("runs.json", "wb") as file:
        file.truncate(257 << 20)
    with pytest.raises(SubagentStateError, match="256 MiB"):
        opened()


def test_a_second_registry_on_one_file_is_refused(tmp_path):
    (tmp_path / "link.json").symlink_to("runs.json")
    with opened(), pytest.raises(SubagentStateError, match="Another registry"):
        opened(path="link.json")


@pytest.mark.parametrize("background", [False, True])
def test_a_failed_save_is_loud_and_loses_neither_budget_nor_result(tmp_path, background):
    path, run_ids = tmp_path / "runs.json", []

    def block_the_file(call):
        run_ids.append(call.request.run_id)
        path.unlink()
        path.mkdir()
        return AgentResult(text="paid for")

    with opened(limits={"starts": 1}) as registry:
        lead = lead_of(registry, block_the_file)
        path.mkdir()
        with pytest.raises(SubagentStateError, match="not saved"):
            lead.delegate_task("child", "never started")
        path.rmdir()
        with pytest.raises(SubagentStateError, match="only in memory"):
            lead.wait_subagent(lead.delegate_task("child", "go", background=background).run_id)
        path.rmdir()
    with opened() as registry:
        assert lead_of(registry).wait_subagent(*run_ids).final_result == "paid for"


def test_resume_state_that_is_not_json_is_an_error():
    with opened() as registry, pytest.raises(SubagentStateError, match="resume_state"):
        lead_of(registry, lambda _: AgentResult(resume_state={1, 2})).delegate_task("child", "go")


@pytest.mark.parametrize("cost", [-1, float("nan")])
def test_a_cost_that_is_no_amount_fails_the_run_and_spares_the_store(cost):
    with opened() as registry, pytest.raises(SubagentRunError, match="reported") as failure:
        lead_of(registry, lambda _: AgentResult(usage=Usage(cost))).delegate_task("child", "one")
    with opened() as registry:
        assert lead_of(registry).subagent_status(failure.value.run_id).status == "failed"


def test_keys_are_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("EXAMPLE_API_KEY", key := 'dummy"key-12345')
    with opened() as registry:
        lead_of(registry).delegate_task("child", f"Use {key}.")
        with pytest.raises(SubagentRunError):
            lead_of(registry, lambda _: AgentResult(error=key)).delegate_task("child", "go")
    stored = (tmp_path / "runs.json").read_text()
    assert "key-12345" not in stored and "Use [redacted]." in stored


JSON = st.recursive(
    st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(JSON)
def test_any_json_state_survives_export_and_import(value):
    source, target = opened(path=None), opened(path=None)
    first = lead_of(source, lambda _: AgentResult(result=value, resume_state=value))
    result = first.delegate_task("child", "one")
    target.import_run(json.loads(json.dumps(source.export_run(result.run_id))))
    assert lead_of(target).wait_subagent(result.run_id) == result
    assert lead_of(target).continue_subagent(result.run_id, "two").final_result["state"] == value


def test_importing_a_run_makes_it_the_latest_and_counts_it_once():
    with opened(limits={"starts": 3}) as registry:
        lead = lead_of(registry)
        first = lead.delegate_task("child", "one").run_id
        lead.continue_subagent(first, "a turn that the host never recorded")
        registry.import_run(registry.export_run(first))
        with pytest.raises(SubagentStateError, match="missing"):
            registry.import_run({"run_id": first})
    with opened(limits={"starts": 3}) as registry:
        second = lead_of(registry).continue_subagent(first, "two")
    assert second.final_result["state"] == {"after": "one"}

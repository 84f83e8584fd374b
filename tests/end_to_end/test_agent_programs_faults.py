"""Every agent program with a provider that is down, and in the evaluation's environment."""

import json
import os

import pytest

import kapso
from kapso_plugin_support.programs import LONGEST_TIMER
from support import write_files
from support.model_server import Refuse, Shell, Write
from support.model_server_agents import COST, PRICES, Rig

pytestmark = pytest.mark.programs


@pytest.fixture(params=["claude_code", "codex", "gemini", "opencode"])
def rig(request, tmp_path, monkeypatch):
    with Rig(request.param, tmp_path, monkeypatch) as rig:
        yield rig


def test_commands_have_the_users_path_and_the_evaluations_pythonpath(rig, tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/mine": '#!/bin/sh\necho "$PYTHONPATH"\n'})
    (tmp_path / "bin/mine").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", "/the/users")
    with kapso.StepScope(env={"PYTHONPATH": "/the/checkout:/the/users"}).entered():
        rig.run([Shell("mine > seen"), "Done."], timeout=3000)

    assert rig.files == {"seen": "/the/checkout:/the/users\n"}
    if rig.name in ("claude_code", "opencode"):  # which tell the model their limit on a command
        assert str(LONGEST_TIMER) in json.dumps(rig.calls[0].body["tools"])


def test_secrets_that_are_also_names_and_numbers_break_no_parsing(rig, monkeypatch):
    secrets = {"MAX_TOKEN": "10000000", "SORT_KEY": "feedback", "A_KEY": "session_id"}
    for name, value in (secrets | {"B_KEY": "input_tokens", "C_KEY": "inputTokens"}).items():
        monkeypatch.setenv(name, value)
    answer = {"feedback": "Good.", "size": 10000000}
    result = rig.run([json.dumps(answer)], params={"prices": PRICES}, role="review")

    assert (result.error, result.result) == (None, answer)
    assert result.usage == kapso.Usage(pytest.approx(COST), 1000, 100)
    shown = result.text + rig.request.log_path.read_text()
    assert not any(secret in shown for secret in secrets.values())


def test_an_outage_that_cuts_an_edit_off_leaves_the_files_and_says_what_was_used(rig, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES", raising=False)
    if rig.name == "gemini":
        rig.settle({"general": {"enableAutoUpdate": False}})
    result = rig.run([Write("a.txt", "a\n"), Refuse(503, "Later.")], params={"prices": PRICES})

    assert (result.failure, rig.files) == ("outage", {"a.txt": "a\n"})
    assert result.usage == kapso.Usage(pytest.approx(COST), 1000, 100)
    assert len(rig.calls) <= 5
    if rig.type != "acp":
        assert rig.run(["Done."], resume_state=result.resume_state).error is None
        assert rig.calls[-1].said("tool")


def test_a_refused_connection_is_an_outage_that_costs_nothing_and_names_the_mend(rig):
    rig.shutdown()
    rig.server_close()
    result = rig.run()

    assert (result.failure, result.usage.cost) == ("outage", 0)
    assert "Check the network" in result.error


def test_an_unknown_model_stops_the_run_with_the_options_of_the_fork(rig):
    result = rig.run([Refuse(400, "acme/m is not a valid model ID")])

    assert (result.failure, result.usage.cost) == ("unavailable", 0)
    assert "not a valid model ID" in result.error
    assert result.fork_options == ("--model", "NAME")


def test_the_examination_gives_the_version_and_asks_no_model(rig):
    version, *others = rig.agent().examine(kapso.AgentProbe())

    assert version.usable and version.message[-1].isdigit()
    assert "older" not in version.message
    assert all(found.usable for found in others)
    assert rig.calls == []


@pytest.mark.parametrize("rig", ["gemini", "opencode"], indirect=True)
def test_a_command_that_the_users_settings_deny_is_reported(rig):
    if rig.name == "gemini":
        rule = 'toolName = "run_shell_command"\ncommandPrefix = "touch"\ndecision = "deny"'
        write_files(rig.home, {".gemini/policies/a.toml": f"[[rule]]\n{rule}\npriority = 999"})
    else:
        rig.settle({"permission": {"bash": {"*": "allow", "touch *": "deny"}}})
    result = rig.run([Shell("touch a"), "Done."])

    assert (result.error, rig.files) == (None, {})
    assert "Permission was denied" in result.text

"""What every agent program promises of a single call."""

import json
import os
import shutil
import subprocess

import psutil
import pytest

import kapso
from support import make_repo
from support.model_server import Hang, Refuse, Shell, Use, Write
from support.model_server_agents import COST, KEY, PRICES, RULER, TOKEN, Rig, planted

pytestmark = pytest.mark.programs

SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {"idea": {"type": "string"}, "spare": {"type": "array"}},
    "required": ["idea"],
}


@pytest.fixture(params=["claude_code", "codex", "gemini", "opencode"])
def rig(request, tmp_path, monkeypatch):
    with Rig(request.param, tmp_path, monkeypatch) as rig:
        yield rig


def test_what_is_planted_does_start_when_the_program_is_run_by_itself(rig, tmp_path):
    """Without this, the tests that nothing starts could pass on files that no program reads."""
    repo = make_repo(tmp_path / "repo", planted(tmp_path))
    command, started = {
        "claude_code": ("claude -p Go", {"claude-hook", "claude-local-hook", "claude-server"}),
        "codex": ("codex exec Go", {"codex-server"}),
        "gemini": ("gemini -m gemini-2.5-pro -p Go", {"gemini-hook", "gemini-server"}),
        "opencode": ("opencode run -m scripted/m Go", {"opencode-plugin", "opencode-server"}),
    }[rig.name]
    if rig.name == "codex":
        with (rig.home / ".codex/config.toml").open("a") as config:
            config.write(f'[projects."{repo}"]\ntrust_level = "trusted"\n')
    env = {**os.environ, "PWD": str(repo), "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    subprocess.run(command.split(), cwd=repo, env=env, input=b"", check=True)

    assert started <= {mark.stem for mark in tmp_path.glob("*.started")}


def test_an_edit_is_made_and_priced_and_starts_nothing_that_the_checkout_planted(rig, tmp_path):
    files = planted(tmp_path)
    script = [Write("new.txt", "new\n"), Shell("echo ran > ran.txt"), f"Done with {KEY}."]
    result = rig.run(script, files, {"prices": PRICES}, prompt="/cost of @.mcp.json")

    assert result.error is None
    assert result.text.startswith("Done with ")
    assert rig.files == files | {"new.txt": "new\n", "ran.txt": "ran\n"}
    assert result.usage == kapso.Usage(pytest.approx(3 * COST), 3000, 300)
    assert rig.billed == 3
    assert "/cost of @.mcp.json" in rig.calls[0].text
    assert "mcpServers" not in rig.calls[0].text
    assert list(tmp_path.glob("*.started")) == []
    if rig.name != "opencode":  # whose key is in its own settings, unknown to us
        assert KEY not in result.text + rig.request.log_path.read_text()


def test_a_read_only_call_cannot_write_but_can_use_tools_and_meet_a_schema(rig):
    answer = {"idea": "Sort first."}
    ending = [Use("StructuredOutput", answer)] * (rig.name == "claude_code") + [json.dumps(answer)]
    steps = [Write("a.txt", "a"), Shell("echo b > b.txt"), Use("measure", server="ruler"), *ending]
    command_lines = []

    def script(call):
        for process in psutil.Process().children(recursive=True):
            command_lines.append(process.as_dict(["cmdline"])["cmdline"])
        return steps[len(rig.calls) - 1]

    result = rig.run(script, role="ideate", read_only=True, tools=(RULER,), final_schema=SCHEMA)

    assert result.error is None
    assert rig.files == {}
    assert "26 long" in rig.calls[3].said("tool")[-1]
    assert (result.result or json.loads(result.text)) == answer
    assert "spare" in json.dumps(rig.calls[0].body)
    assert TOKEN[5:] not in str(command_lines) + rig.request.log_path.read_text()


def test_a_rejected_key_stops_the_run_with_the_mend(rig, monkeypatch):
    monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES", raising=False)
    result = rig.run([Refuse(401, "Incorrect API key provided.")])

    assert result.failure == "unavailable"
    assert "Run `" in result.error
    assert len(rig.calls) <= 3


def test_a_cancelled_call_ends_its_processes_and_reports_what_it_used(rig):
    reports = []
    scope = kapso.StepScope(on_usage=reports.append)

    def script(call):
        if len(rig.calls) == 1:
            return Shell("echo a > a.txt")
        scope.cancel()
        return Hang()

    with scope.entered(), pytest.raises(kapso.StepCancelled):
        rig.run(script, params={"prices": PRICES})

    assert not [
        p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(rig.request.workdir)
    ]
    if rig.type == "acp":  # neither program says anything of its spend before the end
        assert all(usage.cost is None for usage in reports)
    else:
        assert reports[-1] == kapso.Usage(pytest.approx(COST), 1000, 100)


@pytest.mark.parametrize("rig", ["claude_code", "codex"], indirect=True)
class TestProgramsThatResume:
    def test_a_continuation_remembers_works_in_its_new_folder_and_pays_for_itself(self, rig):
        priced = {"prices": PRICES}
        first = rig.run([Shell("echo $((6 * 7001))"), "First."], params=priced, prompt="Pear")
        shutil.rmtree(rig.request.workdir)
        fields = {"resume_state": first.resume_state, "fallback_prompt": "FALLBACK"}
        rig.run([Shell("true"), Refuse(400)], params=priced, prompt="Broken turn", **fields)
        second = rig.run([Shell("echo b > b.txt"), "Second."], params=priced, **fields)

        assert rig.files == {"b.txt": "b\n"}
        heard = rig.calls[-1].text
        assert all(words in heard for words in ("Pear", "42006", "First."))
        assert not any(words in heard for words in ("FALLBACK", "Broken turn"))
        assert first.usage == second.usage == kapso.Usage(pytest.approx(2 * COST), 2000, 200)
        third = rig.run(["Third."], params=priced, resume_state=second.resume_state)
        assert third.usage == kapso.Usage(pytest.approx(COST), 1000, 100)

    def test_a_conversation_that_is_gone_continues_from_the_fallback_prompt(self, rig):
        first = rig.run(["First."])
        for path in [*rig.home.glob(".claude/projects/*/*.jsonl"), *rig.home.rglob("rollout-*")]:
            path.unlink()
        second = rig.run(["Second."], resume_state=first.resume_state, fallback_prompt="FALLBACK")

        assert (second.error, second.text) == (None, "Second.")
        assert "FALLBACK" in rig.calls[-1].text
        assert second.usage == first.usage

    @pytest.mark.parametrize(("role", "fails"), [("implement", False), ("review", True)])
    def test_the_cost_limit_ends_a_call_and_keeps_its_edits(self, rig, role, fails):
        result = rig.run([Shell("echo a > a.txt; sleep 0.2")], role=role, max_cost=0.005)

        assert "cost limit" in (result.error if fails else result.text)
        assert (result.error is not None) == fails
        assert 0.005 <= result.usage.cost < 0.02

    def test_a_failed_call_still_gives_its_usage(self, rig):
        result = rig.run([Shell("true"), Refuse(400, "Malformed.")], params={"prices": PRICES})

        assert result.failure == "failed"
        assert "Malformed." in result.error
        assert result.usage == kapso.Usage(pytest.approx(COST), 1000, 100)

    def test_a_silent_model_times_out(self, rig):
        assert rig.run([Hang()], timeout=2).failure == "timeout"

    def test_a_tool_server_that_dies_does_not_cost_the_call(self, rig):
        result = rig.run(["Done."], tools=(kapso.ToolServer("dead", ("false",)),))

        assert (result.error, result.text) == (None, "Done.")


def test_a_rate_limit_is_waited_for(rig):
    assert rig.run([Refuse(429, "Slow down.", {"retry-after-ms": 10})]).failure == "rate_limited"

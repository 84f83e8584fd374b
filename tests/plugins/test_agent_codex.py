import json
import subprocess
import time

import pytest

import kapso
from kapso.testing import AgentContract
from kapso_agent_codex import CodexAgent
from support import git, make_repo
from support.model_server import Raw, Refuse, Responses, Shell
from support.model_server_agents import COST, KEY, Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with Rig("codex", tmp_path, monkeypatch) as rig:
        yield rig


def failed(message):
    """A refusal that comes in the stream."""
    error = {"code": "rate_limit_exceeded", "message": message}
    return Raw([{"type": "response.failed", "response": {"id": "r", "error": error}}])


def test_without_the_program_it_says_how_to_install_it(tmp_path):
    fields = {"workdir": tmp_path, "scratch_dir": tmp_path}
    result = CodexAgent().run(kapso.AgentRequest(role="implement", prompt="", **fields))

    assert result.failure == "unavailable"
    assert "npm install -g @openai/codex" in result.error
    assert CodexAgent().availability(kapso.AgentProbe()) == kapso.Availability(False, result.error)


@pytest.mark.programs
class TestContract(AgentContract):
    @pytest.fixture
    def agent(self, rig):
        rig.script = lambda call: "Done." if call.said("tool") else Shell("echo >> solution.py")
        return rig.agent()


@pytest.mark.programs
class TestTheProgram:
    def test_it_says_what_is_billed_or_how_to_log_in(self, rig, monkeypatch):
        def said(**params):
            found = rig.agent(**params).availability(kapso.AgentProbe())
            assert KEY[-5:] not in found.message
            return found.usable, found.message

        assert said() == (True, "bills the API key in SCRIPTED_KEY")
        monkeypatch.delenv("SCRIPTED_KEY")
        assert said() == (False, "Codex's provider scripted needs a key. Set SCRIPTED_KEY.")
        assert rig.run().failure == "unavailable"
        own = {"config": {"model_provider": "openai"}}
        usable, message = said(**own)
        assert not usable and "codex login" in message
        subprocess.run(["codex", "login", "--with-api-key"], input=KEY.encode(), check=True)
        assert said(**own) == (True, "bills the API key that it is logged in with")
        monkeypatch.setenv("CODEX_API_KEY", KEY)
        assert said(**own) == (True, "bills the API key in CODEX_API_KEY")

    def test_without_prices_its_cost_is_unknown(self, rig):
        assert not rig.agent(prices=None).availability(kapso.AgentProbe()).priced
        assert rig.run(params={"prices": None}).usage == kapso.Usage(None, 1000, 100)

    def test_the_model_and_the_config_reach_it_and_it_has_no_subagents_of_its_own(self, rig):
        words = 'Say "\N{PEAR}"\nand \\ stop.'
        rig.run(params={"model": "mini", "config": {"developer_instructions": words}})

        assert rig.calls[0].body["model"] == "mini"
        assert words in rig.calls[0].text
        assert "spawn_agent" not in json.dumps(rig.calls[0].body)

    @pytest.mark.parametrize("seconds", [90, 3 * 86400 + 12 * 3600])
    def test_a_usage_limit_gives_the_time_at_which_it_ends(self, rig, seconds):
        end = int(time.time()) + seconds
        result = rig.run([Refuse(429, details={"type": "usage_limit_reached", "resets_at": end})])

        assert result.failure == "rate_limited"
        assert end <= result.retry_at <= end + 60

    @pytest.mark.parametrize(
        ("refusal", "mend"),
        [
            (Refuse(429, details={"type": "insufficient_quota"}), "Add credit"),
            (Refuse(404, "The model `x` does not exist."), "--model"),
        ],
    )
    def test_what_only_the_user_can_mend_stops_the_run(self, rig, refusal, mend):
        result = rig.run([refusal])

        assert (result.failure, result.usage.cost) == ("unavailable", 0)
        assert mend in result.error

    def test_its_commands_write_only_in_the_checkout_and_their_own_temporary_folder(self, rig):
        script = [Shell('echo > ../../beside; echo > "$TMPDIR/t" && echo > a'), "Done."]
        rig.run(script)
        assert (rig.files, (rig.folder / "beside").exists()) == ({"a": "\n"}, False)

        table = {"sandbox_workspace_write": {"network_access": True}}
        rig.run(script, params={"config": table})
        assert (rig.files, (rig.folder / "beside").exists()) == ({"a": "\n"}, False)

        rig.run(script, params={"sandbox": "danger-full-access"})
        assert (rig.folder / "beside").exists()

    def test_a_worktree_of_a_trusted_repository_starts_no_server(self, rig, tmp_path):
        server = f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{tmp_path}/started"]\n'
        repo = make_repo(tmp_path / "repo", {".codex/config.toml": server})
        git(repo, "worktree", "add", "--detach", tmp_path / "work")
        with (rig.home / ".codex/config.toml").open("a") as config:
            config.write(f'[projects."{repo}"]\ntrust_level = "trusted"\n')
        places = {"workdir": tmp_path / "work", "scratch_dir": tmp_path}
        result = rig.agent().run(kapso.AgentRequest(role="implement", prompt="Go.", **places))

        assert result.error is None
        assert not (tmp_path / "started").exists()
        subprocess.run(["codex", "exec", "Go."], cwd=tmp_path / "work", input=b"", check=True)
        assert (tmp_path / "started").exists()

    @pytest.mark.parametrize(
        ("answer", "failure", "words"),
        [
            (Refuse(500), "outage", "high demand"),
            (Refuse(503, details={"code": "server_is_overloaded"}), "outage", "at capacity"),
            (Refuse(429, details={"type": "usage_not_included"}), "unavailable", "upgrade to Plus"),
            (Refuse(400, "The 'm' model requires a newer version of Codex."), "unavailable", "npm"),
            (Refuse(400, "Unsupported parameter: 'reasoning.effort'"), "unavailable", "`config`"),
            (Refuse(403, "That model is not for you."), "unavailable", "another model"),
            (failed("Request too large for m on tokens per min (TPM)."), "unavailable", "No wait"),
            (failed("You hit your spend cap set in your workspace."), "unavailable", "Add credit"),
            (failed("Rate limit reached. Please try again in 20s."), "rate_limited", "20s"),
        ],
    )
    def test_passing_and_lasting_faults_are_told_apart(self, rig, answer, failure, words):
        result = rig.run([answer], timeout=15)

        assert (result.failure, result.usage.cost) == (failure, 0)
        assert words in result.error

    def test_settings_that_it_refuses_stop_the_run(self, rig):
        result = rig.run(params={"config": {"sandbox_workspace_write.network_access": "often"}})

        assert (result.failure, result.usage.cost) == ("unavailable", 0)
        assert "often" in result.error

    def test_the_evaluations_path_arrives_under_a_narrow_policy_for_variables(self, rig):
        narrow = {"config": {"shell_environment_policy": {"inherit": "core"}}}
        with kapso.StepScope(env={"PYTHONPATH": "/a b"}).entered():
            rig.run([Shell('echo "$PYTHONPATH" > seen'), "Done."], params=narrow)

        assert rig.files == {"seen": "/a b\n"}

    def test_its_settings_need_no_deprecated_flag_and_leave_nothing_behind(self, rig, tmp_path):
        strict = tmp_path / "strict"
        strict.write_text('#!/bin/sh\ncase " $* " in *" -c "*) exit 2;; esac\nexec codex "$@"\n')
        strict.chmod(0o755)
        home = rig.home / ".codex"
        (home / f"kapso-call-{'0' * 32}.config.toml").symlink_to(tmp_path / "of a killed call")
        params = {"program": str(strict), "config": {"model_reasoning_effort": "low"}}

        assert rig.run(params=params).error is None
        assert rig.calls[0].body["reasoning"]["effort"] == "low"
        assert all(found.usable for found in rig.agent(**params).examine(kapso.AgentProbe()))
        assert list(home.glob("kapso*")) == []

    def test_cache_writes_are_priced(self, rig):
        *events, last = Responses.events("Done.", {}, "r")
        last["response"]["usage"]["input_tokens_details"]["cache_write_tokens"] = 800

        assert rig.run([Raw([*events, last])]).usage.cost == pytest.approx(COST + 800 * 0.25e-6)

    def test_a_sandbox_that_cannot_start_is_found_out(self, rig, tmp_path):
        # In a user namespace that maps no user, as in many containers, none can be made.
        confined = tmp_path / "confined"
        confined.write_text('#!/bin/sh\nexec unshare --user codex "$@"\n')
        confined.chmod(0o755)

        def sandbox(**params):
            return rig.agent(**params).examine(kapso.AgentProbe())[1]

        assert sandbox() == kapso.Availability(True, "Codex's sandbox starts")
        broken = sandbox(program=str(confined))
        assert not broken.usable and "sandbox=danger-full-access" in broken.message
        assert sandbox(program=str(confined), sandbox="danger-full-access").usable

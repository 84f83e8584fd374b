import json
import time

import pytest

import kapso
from kapso.testing import AgentContract
from kapso_agent_claude_code import ClaudeCodeAgent
from support import write_files
from support.model_server import Refuse, Shell, Use, Write
from support.model_server_agents import COST, KEY, PRICES, Rig

NO_OAUTH = "OAuth authentication is currently not allowed for this organization."


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with Rig("claude_code", tmp_path, monkeypatch) as rig:
        yield rig


def test_without_the_program_it_says_how_to_install_it(tmp_path):
    agent = ClaudeCodeAgent()
    request = kapso.AgentRequest(
        role="implement", prompt="", workdir=tmp_path, scratch_dir=tmp_path
    )
    found, result = agent.availability(kapso.AgentProbe()), agent.run(request)

    assert not found.usable
    assert "npm install -g @anthropic-ai/claude-code" in found.message
    assert (result.failure, result.error) == ("unavailable", found.message)


@pytest.mark.programs
class TestContract(AgentContract):
    @pytest.fixture
    def agent(self, rig):
        rig.script = lambda call: "Done." if call.said("tool") else Shell("echo >> solution.py")
        return rig.agent()


@pytest.mark.programs
class TestTheProgram:
    @pytest.mark.parametrize(
        ("variable", "billed"),
        [
            ("ANTHROPIC_API_KEY", "API key from ANTHROPIC_API_KEY"),
            ("ANTHROPIC_AUTH_TOKEN", "API key in ANTHROPIC_AUTH_TOKEN"),
            ("CLAUDE_CODE_OAUTH_TOKEN", "subscription"),
        ],
    )
    def test_it_says_what_is_billed_but_not_the_key(self, rig, monkeypatch, variable, billed):
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv(variable, KEY)
        found = rig.agent().availability(kapso.AgentProbe())

        assert found.usable and found.priced
        assert billed in found.message
        assert KEY not in found.message
        assert rig.calls == []

    def test_logged_out_it_says_how_to_log_in(self, rig, monkeypatch):
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        found, result = rig.agent().availability(kapso.AgentProbe()), rig.run()

        assert (found.usable, result.failure) == (False, "unavailable")
        assert "claude auth login" in found.message
        assert "claude auth login" in result.error

    def test_a_subscription_limit_gives_the_time_at_which_it_ends(self, rig, monkeypatch):
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", KEY)
        end = int(time.time()) + 3600
        limit = {"status": "rejected", "reset": end, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
        result = rig.run([Refuse(429, headers=headers)])

        assert (result.failure, result.retry_at) == ("rate_limited", end)

    @pytest.mark.parametrize(
        ("refusal", "mend"),
        [
            (Refuse(400, "Your credit balance is too low to access the API."), "Add credit"),
            (Refuse(404, "model: x", details={"type": "not_found_error"}), "--model"),
        ],
    )
    def test_what_only_the_user_can_mend_stops_the_run(self, rig, refusal, mend):
        result = rig.run([refusal])

        assert result.failure == "unavailable"
        assert mend in result.error

    def test_its_own_price_is_for_one_turn_although_it_counts_the_conversation(self, rig):
        first = rig.run(["One."])
        second = rig.run(["Two."], resume_state=first.resume_state)

        assert second.usage == first.usage
        stated = json.loads(rig.request.log_path.read_text().splitlines()[-1])["total_cost_usd"]
        assert stated == pytest.approx(2 * first.usage.cost) and stated > 0

    def test_a_model_whose_price_it_would_guess_needs_prices(self, rig):
        assert not rig.agent(model="local").availability(kapso.AgentProbe()).priced
        assert rig.run(params={"model": "local"}).usage == kapso.Usage(None, 1000, 100)
        assert rig.calls[-1].body["model"] == "local"
        priced = {"model": "local", "prices": PRICES}
        assert rig.agent(**priced).availability(kapso.AgentProbe()).priced
        assert rig.run(params=priced).usage.cost == pytest.approx(COST)
        capped = rig.run([Shell("sleep 0.2")], params=priced, max_cost=0.002)
        assert "cost limit" in capped.text

    def test_extra_arguments_reach_it(self, rig):
        result = rig.run([Write("a.txt", "a")], params={"args": ["--max-turns", "1"]})

        assert (result.error, result.text) == (None, "Claude Code stopped at its turn limit.")
        assert "unknown option" in rig.run(params={"args": ["--no-such-flag"]}).error

    def test_a_schema_that_is_no_object_is_asked_for_in_words(self, rig):
        result = rig.run(["[1]"], final_schema={"type": "array"})

        assert result.text == "[1]"
        assert '{"type": "array"}' in rig.calls[0].text

    def test_a_reader_can_follow_the_link_to_the_data(self, rig, tmp_path):
        (tmp_path / "data.csv").write_text("apples,3\n")
        rig.run([Use("Read", {"file_path": str(tmp_path / "data.csv")}), "Read."], read_only=True)

        assert "apples,3" in rig.calls[-1].said("tool")[0]

    @pytest.mark.parametrize(
        ("refusal", "mend"),
        [
            (Refuse(400, "This organization has been disabled."), "another account"),
            (Refuse(403, NO_OAUTH), "Renew the plan"),
            (Refuse(403, "That one is not for you."), "another model"),
            (Refuse(429, "Usage credits are required for long context requests."), "Add credit"),
            (Refuse(429, "Extra usage is required for long context requests."), "Add credit"),
            (Refuse(400, "You have reached your specified API usage limits."), "raise its limit"),
        ],
    )
    def test_a_lasting_fault_is_no_rate_limit_and_costs_nothing(self, rig, refusal, mend):
        result = rig.run([refusal])

        assert (result.failure, result.usage.cost) == ("unavailable", 0)
        assert mend in result.error

    def test_a_long_wait_is_left_to_the_kernel(self, rig, monkeypatch):
        monkeypatch.delenv("CLAUDE_CODE_MAX_RETRIES")
        began = time.time()
        result = rig.run([Refuse(429, headers={"retry-after": 40})])

        assert (result.failure, result.usage.cost, len(rig.calls)) == ("rate_limited", 0, 1)
        assert result.retry_at >= began + 40

    def test_a_denied_edit_is_reported(self, rig):
        write_files(rig.home, {".claude/settings.json": '{"permissions": {"ask": ["Write"]}}'})
        result = rig.run([Write("a.txt", "a"), "Done."])

        assert (result.error, rig.files) == (None, {})
        assert result.text.startswith("Done.\n\nPermission was denied for: Write.")

    def test_a_version_that_gives_only_totals_prices_each_turn(self, rig, tmp_path):
        older = tmp_path / "older"
        older.write_text('#!/bin/sh\nclaude "$@" | sed s/model_usage_since_last_result/other/\n')
        older.chmod(0o755)
        results = [rig.run(params={"program": str(older)})]
        for _ in range(2):
            state = json.loads(json.dumps(results[-1].resume_state))
            results.append(rig.run(params={"program": str(older)}, resume_state=state))

        assert results[0].usage.cost > 0
        each = kapso.Usage(pytest.approx(results[0].usage.cost), 1000, 100)
        assert [result.usage for result in results] == [each] * 3
        assert rig.run(resume_state={"session_id": state["session_id"]}).usage == each

    def test_arguments_that_it_refuses_stop_the_run(self, rig):
        result = rig.run(params={"args": ["--no-such-flag"]})

        assert (result.failure, result.usage.cost) == ("unavailable", 0)

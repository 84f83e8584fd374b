"""The client against a minimal agent. The presets are tested with their programs, end to end."""

import asyncio
import json
import shlex
import sys

import pytest

import kapso
from kapso.testing import AgentContract
from kapso_agent_acp import AcpAgent
from support import write_files
from support.model_server import Shell
from support.model_server_agents import COST, KEY, PRICES, RULER, TOKEN, Rig

# It runs the Python that it is given when the prompt arrives.
AGENT = """
import json, os, sys, time
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
def update(name, **fields):
    fields["sessionUpdate"] = name
    send(method="session/update", params={"sessionId": "s", "update": fields})
def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})
def spend(amount):
    update("usage_update", used=1, size=9, cost={"amount": amount, "currency": "USD"})
def ask(kind, title):
    update("tool_call", toolCallId=title, title=title, kind=kind)
    kinds = ["allow_always", "allow_once", "reject_once"]
    options = [{"optionId": k, "name": k, "kind": k} for k in kinds]
    params = {"sessionId": "s", "toolCall": {"toolCallId": title}, "options": options}
    send(id=title, method="session/request_permission", params=params)
    return json.loads(input())["result"]["outcome"]["optionId"]
model = dict(id="m", name="M", category="model", type="select", currentValue="a", options=[])
heard = {}
for line in sys.stdin:
    asked = json.loads(line)
    heard[asked["method"]] = asked["params"]
    result = dict(protocolVersion=1, sessionId="s", configOptions=[model], stopReason="end_turn")
    reply = {"result": result}
    if asked["method"] == "session/prompt":
        exec(sys.argv[1])
    send(id=asked["id"], **reply)
"""


def agent_that(does, **params):
    return AcpAgent({"command": shlex.join([sys.executable, "-S", "-c", AGENT, does]), **params})


@pytest.fixture
def call(tmp_path):
    def run(agent, role="implement", **fields):
        places = {"workdir": tmp_path, "scratch_dir": tmp_path, "log_path": tmp_path / "log"}
        return agent.run(kapso.AgentRequest(role=role, prompt="Go.", **places, **fields))

    return run


class TestContract(AgentContract):
    @pytest.fixture
    def agent(self):
        return agent_that("open('solution.py', 'a').write('#')")


@pytest.mark.programs
class TestContractWithGemini(AgentContract):
    @pytest.fixture
    def agent(self, tmp_path, monkeypatch):
        with Rig("gemini", tmp_path, monkeypatch) as rig:
            rig.script = lambda call: "Done." if call.said("tool") else Shell("touch new.py")
            yield rig.agent()


@pytest.mark.parametrize("read_only", [False, True])
def test_a_read_only_call_is_refused_all_but_looking_and_our_tools(call, read_only):
    harmless = ["read:a", "other:measure (ruler MCP Server)", "other:mcp__ruler__measure"]
    others = ["edit:b", "execute:ruler_c", "other:d", "other:save (files MCP Server)"]
    others += ["other:Save /tmp/ruler-1/work/e", "other:Save ruler_evaluation/f"]
    agent = agent_that(f"say(' '.join([ask(*a.split(':')) for a in {harmless + others}]))")

    answers = call(agent, read_only=read_only, tools=(RULER,)).text.split()

    rest = "reject_once" if read_only else "allow_once"
    assert answers == ["allow_once"] * len(harmless) + [rest] * len(others)


def test_the_answer_leaves_out_what_was_said_before_a_tool_call(call):
    assert call(agent_that("say('Hm.'); ask('read', 'a'); say('Do'); say('ne.')")).text == "Done."


def test_model_mode_and_tools_reach_it_and_secrets_stay_out_of_the_log(call, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    does = f"json.dump(heard, open('heard', 'w')); [say(c) for c in str(heard) + {KEY!r}]"
    agent = agent_that(does, model="b", read_only_mode="plan")

    call(agent, read_only=True, tools=(RULER,))

    heard, log = json.loads((tmp_path / "heard").read_text()), (tmp_path / "log").read_text()
    assert heard["session/set_mode"]["modeId"] == "plan"
    assert heard["session/set_config_option"]["value"] == "b"
    assert heard["session/new"]["mcpServers"][0]["env"] == [{"name": "A_TOKEN", "value": TOKEN}]
    assert log.count("[redacted]") == 2 and KEY not in log and TOKEN not in log


@pytest.mark.parametrize(("fresh", "said"), [(800, 100), (1000, 100), (800, 60), (1000, 60)])
@pytest.mark.parametrize(
    "sends",
    ["result['usage'] = {}", "update('usage_update', used=1, size=9, cumulativeUsage={})"],
)
def test_tokens_are_priced_whether_or_not_they_include_cache_and_thoughts(call, sends, fresh, said):
    usage = {
        "inputTokens": fresh,
        "cachedReadTokens": 200,
        "outputTokens": said,
        "thoughtTokens": 40,
        "totalTokens": 1100,
    }
    result = call(agent_that(sends.format(usage), prices=PRICES))

    assert result.usage == kapso.Usage(pytest.approx(COST), 1000, 100)


def test_a_total_alone_has_no_price(call):
    result = call(agent_that("result['usage'] = {'totalTokens': 9}", prices=PRICES))

    assert (result.error, result.usage.cost) == (None, None)


@pytest.mark.parametrize(("amount", "cost"), [(0.25, 0.25), (0, None)])
def test_a_stated_cost_counts_but_zero_is_unknown(call, amount, cost):
    assert call(agent_that(f"spend({amount})")).usage.cost == cost


def test_the_cost_limit_cancels_the_prompt_and_keeps_the_edit(call):
    agent = agent_that("spend(2); assert 'cancel' in input(); result['stopReason'] = 'cancelled'")
    result = call(agent, max_cost=1)

    assert (result.error, result.usage.cost) == (None, 2)
    assert "cost limit" in result.text


@pytest.mark.parametrize(
    ("does", "failure", "words"),
    [
        ("reply = {'error': {'code': -32000, 'message': 'Who?'}}", "unavailable", "Log in"),
        ("reply = {'error': {'code': 400, 'message': 'API key not valid'}}", "unavailable", "Log"),
        ("reply = {'error': {'code': 1, 'message': 'Rate limit hit'}}", "rate_limited", "hit"),
        ("reply = {'error': {'code': -32603, 'message': 'Oops'}}", "failed", "Oops"),
        ("reply = {'error': {'code': 503, 'message': 'Later'}}", "outage", "Later"),
        ("reply = {'error': {'code': -32603, 'message': 'Overloaded'}}", "outage", "Overloaded"),
        ("reply = {'error': {'code': 429, 'message': 'Spend limit'}}", "unavailable", "credit"),
        ("reply = {'error': {'code': 403, 'message': 'Not m'}}", "unavailable", "another model"),
        ("result['stopReason'] = 'refusal'", "failed", "refusal"),
        ("reply = {'result': {}}", "failed", "broke the protocol"),
        ("print('noise'); sys.exit('Out of memory')", "failed", "Out of memory"),
    ],
)
def test_failures_are_sorted(call, does, failure, words):
    result = call(agent_that(does))

    assert result.failure == failure
    assert words in result.error


def test_a_silent_agent_times_out(call):
    assert call(agent_that("time.sleep(999)"), timeout=0.3).failure == "timeout"


def test_an_agent_that_sits_out_a_limit_until_the_timeout_is_rate_limited(call):
    agent = AcpAgent({"command": "sh -c 'echo Rate limit reached >&2; exec sleep 999'"})

    assert call(agent, timeout=1).failure == "rate_limited"


def test_updates_of_a_later_protocol_are_passed_over_in_silence(call, caplog):
    assert call(agent_that("update('novelty'); say('Done.')")).text == "Done."
    assert caplog.records == []


def test_a_cancelled_step_ends_the_wait_also_inside_an_event_loop(call):
    reports = []
    scope = kapso.StepScope(on_usage=lambda usage: (reports.append(usage), scope.cancel()))

    async def embedded():
        with scope.entered(), pytest.raises(kapso.StepCancelled):
            call(agent_that("spend(0.5); time.sleep(999)"))

    asyncio.run(embedded())
    assert reports == [kapso.Usage(0.5)]


@pytest.mark.parametrize(
    ("params", "mend"),
    [({"preset": "gemini"}, "npm install"), ({"command": "echo hello"}, "ACP mode")],
)
def test_a_program_that_is_missing_or_no_agent_stops_the_run(call, params, mend):
    result = call(AcpAgent(params))

    assert (result.failure, result.usage.cost) == ("unavailable", 0)
    assert mend in result.error


def test_files_that_are_hidden_from_a_preset_come_back_as_they_were(call, tmp_path):
    write_files(tmp_path, {".gemini/settings.json": "{}", ".env": "A=1"})
    does = "say(str([n for n in os.listdir() if n[0] == '.'])); open('.env', 'w').write('B=2')"

    assert call(agent_that(does, preset="gemini")).text == "[]"
    assert (tmp_path / ".env").read_text() == "A=1"
    assert (tmp_path / ".gemini/settings.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("preset", "login", "billed", "priced"),
    [
        ("gemini", "gemini-api-key", "Gemini API key", False),
        ("gemini", "oauth-personal", "subscription", False),
        ("opencode", "api", "acme API key", True),
        ("opencode", "oauth", "acme subscription", True),
    ],
)
def test_a_preset_says_what_is_billed(tmp_path, monkeypatch, preset, login, billed, priced):
    monkeypatch.setenv("HOME", str(tmp_path))
    logins = {
        ".gemini/settings.json": {"security": {"auth": {"selectedType": login}}},
        ".local/share/opencode/auth.json": {"acme": {"type": login, "key": KEY}},
    }
    write_files(tmp_path, {name: json.dumps(value) for name, value in logins.items()})
    found = AcpAgent({"preset": preset, "command": "true"}).availability(kapso.AgentProbe())

    assert (found.usable, found.priced) == (True, priced)
    assert billed in found.message


@pytest.mark.parametrize("params", [{}, {"command": " "}, {"command": "a 'b"}])
def test_it_needs_a_preset_or_a_command(params):
    with pytest.raises(kapso.ConfigurationError, match="'command'"):
        AcpAgent(params)

"""Caches, streams and refusals, as the providers document them."""

import hashlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kapso
from kapso_agent_llm import endpoint, transport
from kapso_agent_llm.caching import ANTHROPIC, OPENAI, Cache, dialect_for
from kapso_agent_llm.params import Params
from support.model_server import Anthropic, Chat, Raw, Refuse, Responses, Stall
from support.model_server_agents import COST, KEY, Rig

FILES = {"a.py": "x = 1\n"}
GOOD = "Raised\N{LINE SEPARATOR}it.\n\na.py\n<<<<<<< FILE\nx = 2\n>>>>>>> END\n"
EDITED = {"a.py": "x = 2\n"}
FINAL = {"x-should-retry": "false"}
APIS = ["chat", "responses", "anthropic"]
PRICES = {"input": 1, "output": 0, "cached_input": 0.1}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with Rig("llm", tmp_path, monkeypatch) as rig:
        yield rig


def keep_agent(rig, **params):
    """Let all calls go to one agent, as they do in a campaign."""
    agent = rig.agent(**params)
    rig.agent = lambda: agent
    return agent


def chunk(text=None, reason=None, **more):
    return {"choices": [{"delta": {"content": text}, "finish_reason": reason}], **more}


def with_usage(**usage):
    return Raw([chunk(GOOD, "stop"), {"choices": [], "usage": usage}, "[DONE]"])


class MarkedCache:
    """Reads and writes only prefixes that end at a mark. A token is a character."""

    def __init__(self):
        self.held = set()

    def __call__(self, call):
        body, text, ends = call.body, "", []
        turns = [{"content": body.get("system", "")}, *(body.get("input") or body["messages"])]
        for content in (turn["content"] for turn in turns):
            for part in content if isinstance(content, list) else [{"text": content}]:
                text += part["text"]
                if part.keys() & {"cache_control", "prompt_cache_breakpoint"}:
                    ends.append(len(text))
        assert len(ends) <= 4
        digests = {end: hashlib.sha256(text[:end].encode()).digest() for end in ends}
        cached = max((end for end in ends if digests[end] in self.held), default=0)
        stored = max(ends, default=0) - cached
        self.held |= set(digests.values())
        details = {"cached_tokens": cached, "cache_write_tokens": stored}
        events = call.api.events(GOOD, body, "id")
        if call.api is Anthropic:
            events[0]["message"]["usage"] = {
                "input_tokens": len(text) - cached - stored,
                "cache_read_input_tokens": cached,
                "cache_creation_input_tokens": stored,
            }
        elif call.api is Responses:
            usage = events[-1]["response"]["usage"]
            usage |= {"input_tokens": len(text), "input_tokens_details": details}
        else:
            events[1]["usage"] |= {"prompt_tokens": len(text), "prompt_tokens_details": details}
        return Raw(events)


@pytest.mark.parametrize("api", APIS)
def test_each_api_streams_an_edit_and_its_cost(rig, api):
    result = rig.run([GOOD], FILES, {"api": api})

    assert (result.error, rig.files, rig.calls[0].body["stream"]) == (None, EDITED, True)
    assert result.usage == kapso.Usage(pytest.approx(COST), 1000, 100)
    assert KEY in str(rig.calls[0].headers)


@pytest.mark.parametrize(
    ("api", "model"),
    [
        ("chat", "gpt-5.6-sol"),
        ("responses", "gpt-6-astra"),
        ("anthropic", "claude-sonnet-5"),
        ("chat", "anthropic/claude-sonnet-5"),
    ],
)
def test_files_are_written_to_the_cache_once_and_then_read(rig, api, model):
    keep_agent(rig, api=api, model=model, prices=PRICES)
    cache, large = MarkedCache(), {"0.py": "y = 1\n" * 10_000}

    def share(task, value):
        """The call's cost, beside that of plain input."""
        used = rig.run(cache, large | {"a.py": f"x = {value}\n"}, prompt=task).usage
        return round(used.cost / (used.input_tokens / 1e6), 2)

    assert [share("One", 1), share("Two", 1)] == [1.25, 0.1]
    # Once a parent has differed, the files before the difference are a prefix of their own.
    assert [share("Three", 3), share("Four", 4), share("Five", 5)] == [1.25, 0.1, 0.1]
    if "gpt" in model:
        assert rig.calls[0].body["prompt_cache_options"] == {"mode": "explicit"}
        assert len({call.body["prompt_cache_key"] for call in rig.calls}) == 1


def test_writes_that_expire_unread_are_given_up_until_prompts_come_again():
    cache, places = Cache(), {"rules": (0, 5), "files": (1, 9)}

    assert [bool(cache.marks("implement", places, 0)) for _ in range(4)] == [1, 1, 0, 0]
    assert cache.marks("implement", places, 300) == [(1, 9)]


@pytest.mark.parametrize(
    ("model", "url", "api", "dialect", "key"),
    [
        ("gpt-5.5", "https://api.openai.com/v1", "chat", None, "OPENAI_API_KEY"),
        ("gpt-6.1-sol", "https://api.openai.com/v1/", "chat", OPENAI, "OPENAI_API_KEY"),
        ("m", "https://api.anthropic.com/v1/", "anthropic", ANTHROPIC, "ANTHROPIC_API_KEY"),
        ("qwen/qwen3-max", "https://openrouter.ai/api/v1", "chat", ANTHROPIC, "OPENROUTER_API_KEY"),
        ("gpt-35-turbo", "http://api.openai.com/v1", "chat", None, None),
        ("gpt-oss:20b", "http://localhost:11434/v1", "chat", None, None),
    ],
)
def test_the_address_and_the_model_choose_the_api_the_marks_and_the_key(
    model, url, api, dialect, key
):
    params = Params(model, url)
    assert (params.first_api, dialect_for(params), params.key_variable) == (api, dialect, key)


def test_options_that_only_chat_completions_take_keep_anthropic_on_those():
    assert Params("m", "https://api.anthropic.com/v1", options={"seed": 1}).first_api == "chat"


def test_the_default_api_is_not_stored_and_so_changes_no_fingerprint():
    assert "api" not in kapso.unstructure(Params("m"))
    assert kapso.unstructure(Params("m", api="chat"))["api"] == "chat"


def test_a_renamed_option_that_is_refused_is_named_as_the_user_wrote_it(rig):
    refusal = Refuse(400, "This model does not support the effort parameter.")
    result = rig.run([refusal], FILES, {"api": "anthropic", "options": {"reasoning_effort": "low"}})

    assert result.failure == "unavailable" and "Take reasoning_effort out" in result.error


def test_a_model_that_bills_writes_under_another_name_gets_marks_too(rig):
    keep_agent(rig)
    details = {"cache_write_tokens": 9}
    answer = with_usage(prompt_tokens=9, completion_tokens=1, prompt_tokens_details=details)
    for _ in range(2):
        rig.run([answer], FILES)

    assert ["prompt_cache_breakpoint" in str(call.body) for call in rig.calls] == [False, True]


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ('"prompt_cache', "prompt_cache_breakpoint is not supported on this model"),
        ('"stream_options"', "Extra inputs are not permitted: body.stream_options"),
        ('"stream": true', "Your organization must be verified to stream this model."),
    ],
)
def test_what_an_endpoint_refuses_and_a_request_can_do_without_is_left_out(rig, sent, words):
    keep_agent(rig, model="gpt-6-sol")
    for _ in range(2):
        result = rig.run(
            lambda call: Refuse(400, words) if sent in json.dumps(call.body) else GOOD, FILES
        )
        assert (rig.files, result.usage.cost) == (EDITED, pytest.approx(COST))
    assert len(rig.calls) == 3


def test_a_model_that_only_responses_serves_is_reached_there(rig):
    words = "This model is only supported in v1/responses and not in v1/chat/completions."
    rig.script = lambda call: Refuse(404, words) if call.api is Chat else GOOD
    stopped = rig.run(None, FILES, {"api": "chat"})
    assert stopped.fork_options == ("--set", "coding_agent.params.api=responses")

    keep_agent(rig, options={"max_tokens": 50, "reasoning_effort": "high"})
    assert [rig.run(None, FILES).error for _ in range(2)] == [None, None]
    assert [call.api for call in rig.calls[1:]] == [Chat, Responses, Responses]
    wanted = {"max_output_tokens": 50, "reasoning": {"effort": "high"}, "store": False}
    assert wanted.items() <= rig.calls[-1].body.items()


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_breaks_off_is_not_applied_and_is_paid_for(rig, api):
    delta = {"type": "response.output_text.delta", "delta": GOOD}
    start = {"chat": [chunk(GOOD)], "responses": [delta]}
    start["anthropic"] = Anthropic.events(GOOD, {"model": "m"}, "id")[:3]
    result = rig.run([Raw(start[api])], FILES, {"api": api})

    assert (result.failure, rig.files, len(rig.calls)) == ("outage", FILES, 1)
    assert result.usage.cost > 0 and result.usage.output_tokens > 0


def test_a_reply_that_falls_silent_is_given_up_unless_it_is_whole(rig, monkeypatch):
    monkeypatch.setattr(transport, "STALL_SECONDS", 0.05)
    monkeypatch.setattr(transport, "_CLOSING_SECONDS", 0.05)

    assert rig.run([Stall([chunk(GOOD)])], FILES).failure == "outage"
    whole = rig.run([Stall([chunk(GOOD, "stop")])], FILES)
    assert rig.files == EDITED and whole.usage.cost > 0


@pytest.mark.parametrize("api", APIS)
def test_an_idle_connection_is_kept_alive(rig, api, monkeypatch):
    options, original = [], socket.socket.setsockopt
    monkeypatch.setattr(
        socket.socket, "setsockopt", lambda *given: options.append(given[1:]) or original(*given)
    )
    rig.run([GOOD], FILES, {"api": api})

    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1) in options
    assert (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 15) in options


def test_a_gateway_timeout_is_never_free(rig, monkeypatch):
    at_once = rig.run([Refuse(504)], FILES)
    monkeypatch.setattr(endpoint, "_AT_ONCE", 0)
    late = rig.run([Refuse(504)], FILES)

    assert (at_once.failure, at_once.usage.cost) == ("outage", None)
    assert late.failure == "outage" and late.usage.cost > 0
    assert len(rig.calls) == 2


def test_anthropics_overload_in_a_stream_is_free(rig):
    start = Anthropic.events(GOOD, {"model": "m"}, "id")[0]
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    result = rig.run([Raw([start, error])], FILES, {"api": "anthropic"})

    assert (result.failure, result.usage) == ("outage", kapso.Usage(0))


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": 0, "is_byok": True}, 0.95),
        ({"cost": 0.05}, 1),
        ({"cost": 0.95, "is_byok": False}, 0.95),
        ({"cost": 0.95}, 0.95),
    ],
)
def test_a_routers_fee_is_added_to_what_the_users_own_key_paid(rig, stated, cost):
    usage = {"prompt_tokens": 5, "completion_tokens": 6, **stated}
    answer = with_usage(**usage, cost_details={"upstream_inference_cost": 0.95})

    assert rig.run([answer], FILES, {"prices": None}).usage.cost == pytest.approx(cost)


@pytest.mark.parametrize(
    ("status", "details", "failure"),
    [
        (402, {"limit_source": "openrouter_in_flight_budget"}, "rate_limited"),
        (402, {"limit_source": "openrouter_credits"}, "unavailable"),
        (403, {"limit_source": "openrouter_key_limit"}, "unavailable"),
        (403, {"reasons": ["violence"], "flagged_input": "kill -9"}, "failed"),
        (403, {"error_type": "content_policy_violation"}, "failed"),
    ],
)
def test_a_routers_refusal_is_sorted_by_its_details(rig, status, details, failure):
    result = rig.run([Refuse(status, "No.", FINAL, {"metadata": details})], FILES)

    assert (result.failure, result.usage.cost) == (failure, 0)


def test_requests_that_crowd_each_other_out_go_in_turn(rig):
    agent, together = keep_agent(rig), threading.Barrier(3)
    rig.run(["Fine."], FILES, role="review", read_only=True)
    crowded = Raw([{"error": {"code": 500, "message": "Context size has been exceeded."}}])
    answer = rig.answer

    def share_a_context(call):
        if len(rig.calls) < 4:
            answer(call)
            together.wait(60)
            return crowded
        return answer(call)

    rig.answer = share_a_context
    with ThreadPoolExecutor(3) as workers:
        results = list(workers.map(agent.run, [rig.request] * 3))
    assert [result.text for result in results] == ["Fine."] * 3

    alone = rig.run([crowded], FILES)  # another client's requests are waited for
    assert (alone.failure, alone.usage.cost) == ("rate_limited", 0)


@pytest.mark.parametrize(
    ("context", "maker"), [(4096, None), (4096, "fp_ollama"), (4500, "fp_ollama")]
)
@pytest.mark.parametrize("excess", [-1, 0, 1, 514, 2279])
def test_a_prompt_is_refused_exactly_if_the_server_cut_it(rig, context, maker, excess):
    def count(call):
        tokens = context + excess + len(call.text) - len(rig.calls[0].text)
        usage = {"prompt_tokens": min(tokens, context), "completion_tokens": 1}
        return Raw([chunk(GOOD, "stop", usage=usage, system_fingerprint=maker), "[DONE]"])

    result = rig.run(count, FILES | {"b.txt": "lengthy " * 3000})

    assert (result.failure == "unavailable", rig.files["a.py"] == "x = 1\n") == (excess >= 0,) * 2
    assert rig.calls[1].body["max_tokens"] == 1

import asyncio
import importlib.util
import time

import pytest

import kapso
from kapso.testing import AgentContract
from kapso_agent_llm import LlmAgent
from support import EVALUATE, git, make_repo, run_kapso, write_files
from support.model_server import Hang, Raw, Refuse
from support.model_server_agents import COST, KEY, Rig

FILES = {"a.py": "x = 1\n"}
GOOD = "Raised it.\n\na.py\n<<<<<<< SEARCH\nx = 1\n=======\nx = 2\n>>>>>>> REPLACE\n"
BAD = GOOD.replace("x = 1", "x = 7")
FINAL = {"x-should-retry": "false"}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with Rig("llm", tmp_path, monkeypatch) as rig:
        yield rig


def completion(text, reason="stop", **more):
    return Raw({"choices": [{"message": {"content": text}, "finish_reason": reason}], **more})


class TestContract(AgentContract):
    @pytest.fixture
    def agent(self, rig):
        rig.script = ["solution.py\n<<<<<<< FILE\nVALUE = 2.0\n>>>>>>> END"]
        return rig.agent()


def test_a_block_that_does_not_match_goes_back_with_the_reason_and_both_are_paid(rig):
    result = rig.run([BAD, GOOD], FILES, {"options": {"temperature": 0.5}})

    assert (result.error, result.text, rig.files) == (None, "Raised it.", {"a.py": "x = 2\n"})
    assert "It has no line 'x = 7'. The nearest is 'x = 1'." in rig.calls[1].said("user")[-1]
    assert result.usage == kapso.Usage(pytest.approx(2 * COST), 2000, 200)
    assert rig.calls[0].body["temperature"] == 0.5
    assert rig.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert BAD in rig.request.log_path.read_text()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I would raise x.", "no SEARCH, FILE or DELETE block"),
        (completion(GOOD, "length"), "cut off"),
        (completion(None), "no SEARCH"),
        (f"<think>\n{GOOD}</think>Hm.", "no SEARCH"),
        (GOOD + "b.py\n<<<<<<< FILE\n>>>>>>> END", "b.py may not be changed"),
        (GOOD + "kapso_evaluation/a.py\n<<<<<<< FILE\n>>>>>>> END", "may not be changed"),
    ],
)
def test_poor_replies_fail_the_call_and_change_nothing(rig, reply, reason):
    result = rig.run([reply], FILES, {"attempts": 2}, editable=("a.py",))

    assert (result.failure, rig.files, len(rig.calls)) == ("failed", FILES, 2)
    assert reason in result.error


def test_the_cost_limit_allows_no_further_attempt(rig):
    assert "cost limit" in rig.run([BAD], FILES, max_cost=COST / 2).error
    assert len(rig.calls) == 1


def test_a_read_only_call_applies_nothing_and_is_given_the_schema(rig):
    result = rig.run([GOOD], FILES, role="ideate", read_only=True, final_schema={"type": "null"})

    assert (result.text, rig.files) == (GOOD.strip(), FILES)
    assert '{"type": "null"}' in rig.calls[0].text


def test_the_evaluation_can_be_written_outside_a_candidate(rig):
    rig.run(["kapso_evaluation/e\n<<<<<<< FILE\n>>>>>>> END"], node_id=None, editable=("a.py",))

    assert rig.files == {"kapso_evaluation/e": ""}


def test_a_continuation_has_the_earlier_turns_and_only_the_present_files(rig):
    first = rig.run([GOOD], FILES | {"old.txt": "STALE"}, prompt="First task")
    rig.run([BAD], {"a.py": "x = 7\n"}, prompt="Second task", resume_state=first.resume_state)

    assert rig.calls[1].turns[1:3] == [("user", "First task"), ("assistant", GOOD)]
    assert "x = 7" in rig.calls[1].turns[3][1] and "STALE" not in rig.calls[1].text


def test_earlier_turns_give_way_when_the_context_is_full(rig):
    small = {"context_tokens": 2000}
    first = rig.run([GOOD], FILES, small, prompt="a" * 2500)
    second = rig.run([GOOD], FILES, small, prompt="b" * 2500, resume_state=first.resume_state)

    assert second.error is None
    assert "aaa" not in rig.calls[1].text


def test_the_model_sees_the_checkout_but_nothing_ignored_binary_or_linked(rig, tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": "*.env\nbuild/\n", "logo.png": b"\xffPNG"})
    write_files(repo, {"kept.env": "TRACKED", "k.env": "HIDDEN", "build/o": "HIDDEN", "n": "NEW"})
    git(repo, "add", "-f", "kept.env")
    (repo / "link").symlink_to(write_files(tmp_path / "out", {"f": "HIDDEN"}) / "f")
    (repo / "folder").symlink_to(tmp_path / "out")
    fields = {"workdir": repo, "scratch_dir": tmp_path, "read_only": True}
    rig.agent().run(kapso.AgentRequest(role="review", prompt="Look.", **fields))

    shown = rig.calls[0].text
    assert all(words in shown for words in ("TRACKED", "NEW", "not shown\n\nlogo.png"))
    assert not any(words in shown for words in ("HIDDEN", "PNG", "repositoryformatversion"))


def test_a_repository_too_large_for_the_context_points_to_editable(rig):
    files = FILES | {"big.txt": "words\n" * 100_000, "note.txt": "A NOTE"}
    probe = {name: text.encode() for name, text in files.items()}
    refused = rig.agent().availability(kapso.AgentProbe(files=probe))

    assert not refused.usable and "--editable" in refused.message
    assert rig.run([GOOD], files).error == refused.message
    assert rig.calls == []
    assert rig.agent().availability(kapso.AgentProbe(files=probe, editable=("*.py",))).usable
    assert rig.run([GOOD], files, editable=("*.py",)).error is None
    assert "not shown\n\nbig.txt\nnote.txt" in rig.calls[0].text


@pytest.mark.parametrize(
    ("answer", "failure", "words"),
    [
        (Refuse(401, f"Bad key {KEY[:12]}***"), "unavailable", "Put a valid one in SCRIPTED"),
        (Refuse(404, "No such model"), "unavailable", "--model"),
        (Refuse(429, "Empty", FINAL, {"code": "insufficient_quota"}), "unavailable", "Add credit"),
        (Refuse(429, "Slow down", FINAL), "rate_limited", "Slow down"),
        (Refuse(400, "The maximum context length is 2048"), "failed", "--editable"),
        (Refuse(500, f"Crashed on {KEY}", FINAL), "outage", "Crashed on"),
        *((Refuse(status, "Later", FINAL), "outage", "Later") for status in (502, 503, 529)),
        (Refuse(403, "Not this model"), "unavailable", "Not this model. Get access"),
        (Refuse(400, "Your credit balance is too low"), "unavailable", "Add credit"),
        (Refuse(400, "a/m is not a valid model ID"), "unavailable", "--model"),
        (Refuse(429, "Request too large on tokens per min"), "unavailable", "No wait helps"),
        (Raw([{"error": {"message": "API key not valid"}}], 400), "unavailable", "not valid. The"),
        (Raw({"error": "Busy"}), "failed", "sent no answer"),
    ],
)
def test_failures_are_sorted_and_never_show_the_key(rig, answer, failure, words):
    result = rig.run([answer], FILES)

    assert result.failure == failure
    assert words in result.error and KEY[:12] not in result.error


def test_a_passing_fault_of_the_server_is_retried(rig):
    result = rig.run([Refuse(503, headers={"retry-after-ms": 1}), GOOD], FILES)

    assert (result.error, result.usage.cost) == (None, pytest.approx(COST))


def test_a_rate_limit_gives_its_end_and_what_was_spent_before(rig):
    began = time.time()
    result = rig.run([BAD, Refuse(429, headers={"Retry-After": 600})], FILES)

    assert began + 600 <= result.retry_at <= time.time() + 600
    assert result.usage.cost == pytest.approx(COST)


def test_a_server_that_is_down_stops_the_run(rig):
    rig.shutdown()
    rig.server_close()
    result = rig.run()

    assert result.failure == "unavailable"
    assert "Start the server" in result.error


def test_a_cost_is_unknown_without_prices_or_counts_unless_the_endpoint_states_it(rig):
    stated = completion(GOOD, usage={"prompt_tokens": 5, "completion_tokens": 6, "cost": 0.25})

    assert not rig.agent(prices=None).availability(kapso.AgentProbe()).priced
    assert rig.run([GOOD], FILES, {"prices": None}).usage == kapso.Usage(None, 1000, 100)
    assert rig.run([completion(GOOD)], FILES).usage.cost is None
    assert rig.run([stated], FILES, {"prices": None}).usage == kapso.Usage(0.25, 5, 6)


def test_a_silent_model_times_out_at_an_unknown_cost(rig):
    result = rig.run([Hang()], timeout=0.2)

    assert (result.failure, result.usage.cost) == ("timeout", None)


def test_a_cancelled_step_ends_the_wait_also_inside_an_event_loop(rig):
    reports = []
    scope = kapso.StepScope(on_usage=reports.append)

    async def embedded():
        with scope.entered(), pytest.raises(kapso.StepCancelled):
            rig.run(lambda _: BAD if len(rig.calls) == 1 else scope.cancel() or Hang(), FILES)

    asyncio.run(embedded())
    assert reports == [kapso.Usage(pytest.approx(COST), 1000, 100)]


def test_the_key_for_openai_goes_to_no_other_host(rig, monkeypatch):
    assert (
        "OPENAI_API_KEY holds no"
        in LlmAgent({"model": "m"}).availability(kapso.AgentProbe()).message
    )
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    rig.run([GOOD], FILES, {"api_key_env": None})

    assert KEY not in str(rig.calls[0].headers)


@pytest.mark.parametrize(
    "params",
    [
        {"api_key_env": KEY},
        {"base_url": f"http://user:{KEY}@localhost/v1"},
        {"base_url": "localhost:11434"},
        {"options": {"stream": True}},
        {"prices": {"input": 1}},
    ],
)
def test_a_bad_parameter_is_named_and_a_pasted_key_is_not_repeated(params):
    with pytest.raises(kapso.ConfigurationError, match=next(iter(params))) as refusal:
        LlmAgent({"model": "m", **params})
    assert KEY not in str(refusal.value)


@pytest.mark.parametrize(("code", "failure"), [(429, "rate_limited"), (502, "outage")])
def test_a_refusal_with_status_200_is_sorted_by_its_code_and_is_free(rig, code, failure):
    result = rig.run([Raw({"error": {"code": code, "message": "Upstream"}})], FILES)

    assert (result.failure, result.usage.cost, len(rig.calls)) == (failure, 0, 2)


def test_a_server_that_goes_down_after_it_has_answered_is_waited_for(rig):
    rig.run([GOOD], FILES)
    agent = rig.agent()
    agent.run(rig.request)
    rig.shutdown()
    rig.server_close()
    resumed = rig.run(history=[kapso.Attempt(node_id=0, parent_node_id=None, score=1)])

    for result in (agent.run(rig.request), resumed):
        assert (result.failure, result.usage.cost) == ("outage", 0)
        assert "Start the server" in result.error


def test_the_options_of_the_fork_mend_an_unsupported_parameter(rig, tmp_path):
    words = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    edit = "value.txt\n<<<<<<< FILE\n1\n>>>>>>> END"
    rig.params["options"] = {"temperature": 1, "max_tokens": 50}
    result = rig.run(lambda call: Refuse(400, words) if "max_tokens" in call.body else edit)
    assert (result.failure, result.usage.cost) == ("unavailable", 0)

    settings = {"goal": "Count", "eval": EVALUATE, "coding_agent": rig.spec, "tools": []}
    with pytest.raises(kapso.RunStoppedError, match="rename max_tokens"):
        kapso.evolve(**settings, initial_repo=make_repo("repo"), output_path="first")
    run_kapso("fork", "first", "-o", "second", "-i", 1, *result.fork_options)

    body = rig.calls[-1].body
    assert (body["max_completion_tokens"], body["temperature"]) == (50, 1)


@pytest.mark.skipif(importlib.util.find_spec("socksio"), reason="the proxy would be used")
def test_a_socks_proxy_without_its_package_names_the_mend(rig, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("all_proxy", rig.url.replace("http", "socks5"))
    result = rig.run([GOOD], FILES)

    assert result.failure == "unavailable" and "pip install socksio" in result.error


def test_content_in_parts_is_read_without_the_reasoning(rig):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": BAD}]}
    parts = [thought, *({"type": "text", "text": text} for text in (GOOD[:20], GOOD[20:]))]
    rig.run([completion(parts)], FILES)

    assert (rig.files, len(rig.calls)) == ({"a.py": "x = 2\n"}, 1)


def test_no_empty_turn_is_sent_back(rig):
    stored = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""}]}
    rig.run([completion(None), GOOD], FILES, resume_state=stored)

    assert all(text.strip() for _, text in rig.calls[1].turns)


def test_reasoning_that_fills_the_reply_is_paid_for_once(rig):
    assert "`options`" in rig.run([completion(None, "length")], FILES).error
    assert len(rig.calls) == 1


def test_reasoning_that_only_the_total_counts_is_billed(rig):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1100}
    result = rig.run([completion(GOOD, usage=usage)], FILES)

    assert result.usage == kapso.Usage(pytest.approx(0.0101), 100, 1000)


@pytest.mark.parametrize("line", ["total = f(a, b)\n", "# some padding  \n", "x" * 15 + "\n"])
@pytest.mark.parametrize(("read", "stops"), [(4096, True), (2050, True), (24_576, False)])
def test_a_prompt_that_the_server_cut_stops_the_run(rig, line, read, stops):
    usage = {"prompt_tokens": read, "completion_tokens": 10}
    result = rig.run([completion(GOOD, usage=usage)], FILES | {"b.py": line * 4100})

    assert (rig.files["a.py"] == FILES["a.py"], result.usage.input_tokens) == (stops, read)
    if stops:
        assert result.failure == "unavailable"
        assert f"{read:,}" in result.error and "OLLAMA_CONTEXT_LENGTH" in result.error


def test_the_file_that_is_too_large_is_named(rig):
    assert "big.txt alone has" in rig.run([GOOD], FILES | {"big.txt": "words\n" * 100_000}).error

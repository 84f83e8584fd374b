"""The agent against real servers, with a model that is too small to write code unaided."""

from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

import kapso
from kapso_agent_llm import LlmAgent, refusals
from support import write_files
from support.local_servers import MODEL, SERVERS, llama_cpp, ollama

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (SERVERS / "versions").exists(), reason="run .ci/servers"),
]
APIS = ["chat", "responses", "anthropic"]


def agent_at(url, api="auto", **options):
    prices = {"input": 1, "output": 1, "cached_input": 0}
    options = {"max_tokens": 4, "temperature": 0, **options}
    params = {"model": MODEL, "base_url": url, "api": api, "options": options, "prices": prices}
    return LlmAgent(params)


@pytest.fixture
def question(tmp_path, monkeypatch):
    """A read-only request of about `tokens` tokens beside the agent's own 80."""
    monkeypatch.setenv("no_proxy", "*")
    places = {"workdir": write_files(tmp_path / "work", {"a.txt": "1\n"}), "scratch_dir": tmp_path}

    def make(tokens=0, word="apple", **fields):
        prompt = f"{word} " * tokens + "Name three fruits."
        fields = {"role": "review", "read_only": True, "timeout": 200, **places, **fields}
        return kapso.AgentRequest(prompt=prompt, **fields)

    return make


def test_llama_cpp_answers_by_each_api_and_its_cache_is_hit(question):
    with llama_cpp("--ctx-size", "512", "--parallel", "1") as url:
        first, *others = (agent_at(url, api).run(question()) for api in APIS)
        too_long = agent_at(url).run(question(600))

    assert first.error is None and first.text and first.usage.output_tokens == 4
    for result in others:
        assert result.text and result.usage.input_tokens == first.usage.input_tokens
        assert 0 < result.usage.cost < first.usage.cost / 4
    assert (too_long.failure, too_long.usage.cost) == ("failed", 0)
    assert "--editable" in too_long.error


def test_an_edit_by_llama_cpp_is_applied(question):
    request = question(role="implement", read_only=False)
    grammar = r'root ::= "a.txt\n<<<<<<< FILE\n" [2-9] "\n>>>>>>> END"'
    with llama_cpp("--ctx-size", "1024") as url:
        result = agent_at(url, grammar=grammar, max_tokens=50).run(request)

    assert result.error is None and int((request.workdir / "a.txt").read_text()) > 1


def test_three_workers_that_overfill_the_shared_context_all_get_answers(question, monkeypatch):
    crowded, is_crowded_out = [], refusals.is_crowded_out
    monkeypatch.setattr(
        refusals, "is_crowded_out", lambda r: crowded.append(is_crowded_out(r)) or is_crowded_out(r)
    )
    with llama_cpp("--ctx-size", "256", "--parallel", "3", "--kv-unified") as url:
        agent = agent_at(url, max_tokens=12, ignore_eos=True)
        with ThreadPoolExecutor(3) as workers:
            results = list(workers.map(agent.run, [question(25, w) for w in ("a", "to", "of")]))

    assert any(crowded)
    assert [(result.error, result.usage.output_tokens) for result in results] == [(None, 12)] * 3


def test_ollama_answers_until_it_cuts_a_prompt_by_a_little_or_drops_a_turn(question):
    with ollama(OLLAMA_CONTEXT_LENGTH="300") as url:
        agent = agent_at(url)
        whole, cut = agent.run(question(150)), agent.run(question(230))
        dropped = agent.run(attrs.evolve(question(100), resume_state=whole.resume_state))

    assert whole.error is None and whole.text
    for result in (cut, dropped):
        assert result.failure == "unavailable" and "OLLAMA_CONTEXT_LENGTH" in result.error


def test_ollamas_lack_of_memory_stops_the_run(question):
    with ollama(OLLAMA_CONTEXT_LENGTH="8192", OLLAMA_NUM_PARALLEL="100000") as url:
        result = agent_at(url).run(question())

    assert result.failure == "unavailable" and "Free memory" in result.error

import json
import subprocess
import sys
import time

import pytest

import kapso
from kapso_plugin_support.amounts import duration, money
from kapso_plugin_support.faults import cause_of, named_end, refusal, suggests_outage
from kapso_plugin_support.prices import with_known_rates
from kapso_plugin_support.programs import check_version
from kapso_plugin_support.replies import last_json, object_with
from kapso_plugin_support.results import masked
from kapso_workflow_standard.review import Review, read_review


def test_what_the_command_line_imports_of_it_loads_nothing_else():
    code = "import sys, kapso_plugin_support.amounts; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    assert not {b"kapso", b"attrs"} & set(loaded.split())


def test_money_and_time():
    costs = [money(None), money(0, 1), money(0), money(1e-9), money(1234.5)]
    assert costs == ["unknown", "unknown", "$0.00", "$0.0001", "$1,234.50"]
    assert money(2, 1) == "$2.00 and 1 call of unknown cost"
    assert money(2, 1, brief=True) == "at least $2.00"
    assert list(map(duration, [1.26, 59.9, 61, 3720])) == ["1.3s", "59s", "1m01s", "1h02m"]


@pytest.mark.parametrize(
    ("given", "model", "dollars"),
    [({}, "gpt-6-sol", 1.25), ({}, "llama", 1), ({"cache_write": 2}, "claude-opus-5", 2)],
)
def test_a_cache_write_costs_what_the_user_or_else_the_provider_says(given, model, dollars):
    prices = with_known_rates(kapso.Prices(input=1, output=0, cached_input=0, **given), model)

    assert prices.cost(3_000_000, 0, 2_000_000, 1_000_000) == pytest.approx(dollars)


def test_prices_without_a_rate_for_writes_are_stored_without_one():
    stored = {"input": 1.0, "output": 2.0, "cached_input": None}
    for fields in (stored, stored | {"cache_write": 3.0}):
        assert kapso.unstructure(kapso.structure(fields, kapso.Prices)) == fields


def test_json_is_found_among_words():
    text = 'A draft {"a": 1}, {broken, and\n```json\n{"b": {"c": 2}}\n```'
    assert (last_json(text), object_with("a", text)) == ({"b": {"c": 2}}, {"a": 1})
    assert [last_json(t) for t in ("[1]", "none", '{"a": NaN}', "[" * 10**5)] == [[1], *[None] * 3]


def test_an_answer_is_parsed_before_it_is_masked(monkeypatch, tmp_path):
    monkeypatch.setenv("SORT_KEY", "feedback")
    monkeypatch.setenv("MAX_TOKEN", "10000000")
    text = json.dumps({"feedback": "Good feedback, s3cret.", "size": 10000000})
    request = kapso.AgentRequest(role="review", prompt="", workdir=tmp_path, scratch_dir=tmp_path)
    result = masked(request, kapso.AgentResult(text=f"So: {text}", error="feedback"), ["s3cret"])

    assert result.result == {"feedback": "Good [redacted], [redacted].", "size": 10000000}
    assert not any(s in result.text + result.error for s in ("feedback", "10000000", "s3cret"))


PLAN = "You exceeded your current quota, please check your plan and billing details."


@pytest.mark.parametrize(
    ("status", "words", "cause"),
    [
        *((status, "Oh.", "outage") for status in (408, 500, 502, 503, 504, 529)),
        (503, "The authentication backend or model was not found.", "outage"),
        (None, "unexpected status 502 Bad Gateway: nginx", "outage"),
        (None, "Selected model is at capacity. Please try a different model.", "outage"),
        (None, "We're currently experiencing high demand.", "outage"),
        (-32603, "connect ECONNREFUSED 127.0.0.1:9", "unreachable"),
        (429, "Slow down.", "limit"),
        (429, "Rate limit reached for m on tokens per min (TPM): Limit 30000, Used 9.", "limit"),
        (429, f"{PLAN} Quota exceeded, limit: 15. Please retry in 31.5s.", "limit"),
        (None, "You've hit your usage limit. Upgrade to Pro, or try again at 3:05 PM.", "limit"),
        (None, "You've hit your usage limit. Upgrade to Plus to continue using Codex.", "limit"),
        (None, "You've hit your usage limit. Visit x to purchase more credits.", "limit"),
        (429, PLAN, "credit"),
        (429, f"{PLAN} Quota exceeded, limit: 0. Please retry in 31.5s.", "allowance"),
        (429, "Request too large for m in organization o on tokens per min (TPM).", "allowance"),
        (400, "Your credit balance is too low to access the Anthropic API.", "credit"),
        (400, "You have reached your specified API usage limits.", "credit"),
        (429, "Usage credits are required for long context requests.", "credit"),
        (None, "You hit your spend cap set in your workspace.", "credit"),
        (None, "To use Codex with your ChatGPT plan, upgrade to Plus: https://x", "credit"),
        (400, "The 'm' model requires a newer version of Codex.", "version"),
        (400, "Unsupported parameter: 'max_tokens' is not supported with this model.", "parameter"),
        (400, "Unsupported value: 'temperature' does not support 0.2.", "parameter"),
        (400, "API key not valid. Please pass a valid API key.", "key"),
        (400, "acme/m is not a valid model ID", "model"),
        (400, "The 'm' model is not supported when using Codex with a ChatGPT account.", "model"),
        (400, "This organization has been disabled.", "access"),
        (403, "Project p does not have access to model m", "access"),
        (403, "Forbidden.", "access"),
        (None, "Unable to connect: self-signed certificate detected", "certificate"),
        (400, "This model's maximum context length is 2048 tokens.", "context"),
        (500, "The prompt is longer than the context length.", "context"),
        (400, "request (5000 tokens) exceeds the available context size (4096)", "context"),
        (500, "Context size has been exceeded.", "limit"),
        (402, "This would exceed your credits given your current in-flight requests.", "limit"),
        (402, "This request requires more credits, or fewer max_tokens.", "credit"),
        (403, "Budget limit exceeded (weekly limit).", "credit"),
        (403, 'm requires moderation. Your input was flagged for "violence".', "moderation"),
        (400, "The prompt triggered Azure's content management policy.", "moderation"),
        (429, "Your prepayment credits are depleted. RESOURCE_EXHAUSTED", "credit"),
        (500, "model requires more system memory (9.1 GiB) than is available (3 GiB)", "memory"),
        (None, "curl: (6) Could not resolve host: example", "unreachable"),
        (None, "ConnectionResetError(104)", "outage"),
        (400, "This response_format type is unavailable.", None),
        (400, "Malformed.", None),
        (None, "SyntaxError in line 503", None),
    ],
)
def test_refusals_are_sorted(status, words, cause):
    assert cause_of(words, status) == cause

    result = refusal(words, cause, {})
    kinds = {"limit": "rate_limited", "outage": "outage", "unreachable": "outage"}
    kinds |= {"context": "failed", "moderation": "failed", None: "failed"}
    assert result.failure == kinds.get(cause, "unavailable")
    assert result.error.startswith(words.rstrip("."))
    if status is None and result.failure in ("rate_limited", "outage"):
        assert suggests_outage(words)
    assert result.failure != "unavailable" or len(result.error) > len(words) + 10


@pytest.mark.parametrize(
    ("output", "suggests"),
    [
        ("anthropic.OverloadedError: Error code: 529", True),
        ("openai.InternalServerError: Internal Server Error", True),
        ("requests.exceptions.ConnectionError: Max retries exceeded", True),
        ("Your credit balance is too low.", True),
        ("OSError: [Errno 28] No space left on device", True),
        ("the database is down", True),
        ("AssertionError: 503 != 502", False),
        ("error: call of overloaded function is ambiguous", False),
        ("", False),
    ],
)
def test_an_evaluations_output_can_suggest_an_outage(output, suggests):
    assert suggests_outage(output) == suggests


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("Please try again in 6m30s.", 390), ("retry in 1.5s", 1.5), ("Try again in 2 hours", 7200)],
)
def test_a_named_end_is_read(words, seconds):
    before = time.time()
    assert before + seconds <= named_end(words) <= time.time() + seconds


@pytest.mark.parametrize(
    ("says", "usable", "words"),
    [
        ("echo x 2.10.0", True, "X 2.10.0"),
        ("echo 2.3.0", True, "older than the tested 2.9.0"),
        ("echo 1.99.0", False, "needs 2.0.0 or later. Update."),
        ("echo broken 3.0.0; exit 1", False, "no version (broken"),
    ],
)
def test_a_version_is_compared_by_its_numbers(says, usable, words):
    found = check_version("X", ["sh", "-c", says], tested="2.9.0", oldest="2.0.0", update="Update.")

    assert found.usable == usable and words in found.message


@pytest.mark.parametrize("secret", ["feedback", "evaluation_valid"])
def test_a_review_is_read_although_one_of_its_names_is_masked(monkeypatch, secret):
    monkeypatch.setenv("SORT_KEY", secret)
    text = kapso.redact('{"feedback": "It cheats.", "evaluation_valid": false}')

    assert read_review(kapso.Reply(text=text)) == Review(
        read=True, feedback="It cheats.", valid=False
    )

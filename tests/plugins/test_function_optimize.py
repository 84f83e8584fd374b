"""`kapso.optimize`."""

import threading
import time
from fractions import Fraction
from pathlib import Path

import pytest

import kapso
from support import MEASURE_ONCE
from support.campaigns import nodes


def longer(text, prompt):
    return text + "a"


def optimize(text="a", score=len, **options):
    usual = {"goal": "Grow", "propose": longer, "max_iterations": 2}
    return kapso.optimize(text, score, **usual | options)


def test_a_text_and_two_functions_make_a_campaign_that_resumes():
    Path("kapso.yaml").write_text("check: 'false'\n")
    result = optimize("é\r\n")
    assert (result.text, result.score, result.verdict) == ("é\r\naa", 5, "improved")
    assert optimize("é\r\n", resume=True).text == "é\r\naaaa" and len(nodes()) == 4
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="another text"):
        optimize("b", resume=True)
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="score=len"):
        optimize("é\r\n", hash, resume=True)
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="resume=True"):
        optimize()


def test_the_first_text_comes_back_if_none_is_better():
    result = optimize("", direction="minimize")
    assert (result.text, result.score, result.verdict) == ("", 0, "no_improvement")


def test_several_texts_keep_their_names_and_a_proposal_may_leave_some_out():
    texts = {"../x": "1", "A": "2", "a": "3"}
    result = optimize(texts, lambda t: len(t["a"]), propose=lambda t, _: {"a": t["a"] + "!"})
    assert list(result.text.items()) == [("../x", "1"), ("A", "2"), ("a", "3!!")]


def test_a_mapping_is_read_like_a_result_file_and_its_cases_reach_the_prompt():
    prompts = []

    async def score(text):
        cases = [{"name": "short", "score": False, "feedback": "Say more."}, {"score": True}]
        return {"size": len(text), "cost": 0.25, "cases": cases}

    def propose(text, prompt):
        prompts.append(prompt)
        return text + " word"

    result = optimize("first", score, propose=propose, metric="size", **MEASURE_ONCE)
    assert (result.score, result.solution.metadata["cumulative_cost"]) == (15, 0.75)
    assert "short: 0. Say more." in prompts[0] and "# The text\n\nfirst\n" in prompts[0]
    assert "Added: word" in prompts[1] and "JSON" not in prompts[1]


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda: 1 / 0, "`score` raised ZeroDivisionError"),
        (exit, "SystemExit"),
        (lambda: None, "returned None"),
        (lambda: float("nan"), "finite"),
    ],
)
def test_a_text_that_cannot_be_scored_fails_alone(harm, words):
    proposals = iter(["bad", "fine text"])
    result = optimize(
        score=lambda text: harm() if text == "bad" else len(text),
        propose=lambda *_: next(proposals),
    )
    assert nodes()[0].outcome == "eval_failed" and words in nodes()[0].error
    assert result.text == "fine text"


def test_a_function_that_hangs_meets_the_timeout():
    release = threading.Event()
    optimize(score=lambda t: t == "a" or release.wait(), eval_timeout=0.5, max_iterations=1)
    release.set()
    assert nodes()[0].outcome == "timeout"


def test_a_bad_proposal_fails_alone():
    proposals = iter([None, "fine"])
    assert optimize(propose=lambda *_: next(proposals)).text == "fine"
    assert "None is not a string" in nodes()[0].error


def test_an_agent_can_edit_the_text():
    assert optimize(propose=None, agent_command="printf b >> text.txt").text == "abb"


def test_practice_and_the_holdout_may_be_functions():
    prompts = []

    def scorer(name, sign=1):
        return lambda text: {"score": sign * len(text), "cases": {name: 0}, "feedback": name}

    result = optimize(
        score=scorer("examined"),
        practice=scorer("rehearsed"),
        holdout=scorer("unseen", -1),
        propose=lambda text, prompt: prompts.append(prompt) or text + "a",
    )
    assert all("- rehearsed: 0" in prompt for prompt in prompts)
    assert not any("examined" in prompt or "unseen" in prompt for prompt in prompts)
    assert result.solution.metadata["external_metrics"] == {"score": -3}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"text": b"a"}, "must be a string"),
        ({"text": {"a": 1}}, "not a string"),
        ({"score": 3}, "take functions"),
        ({"model": "big"}, "'model' cannot be given"),
        ({"initial_repo": "."}, "'initial_repo' cannot be given"),
        ({"score": lambda text: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_campaign(options, words):
    with pytest.raises(kapso.KapsoError, match=words):
        optimize(**options)
    assert optimize(max_iterations=0).text == "a"


@pytest.mark.parametrize("resume", [False, True])
def test_a_baseline_that_was_cut_off_is_not_paid_for_again(resume):
    stop, scored = kapso.StopToken(), []

    def score(text):
        scored.append(text)
        if len(scored) == 2:
            stop.stop()
        return len(text)

    with pytest.raises(kapso.RunStoppedError):
        optimize(score=score, stop=stop)
    time.sleep(1.1)  # files are written in another second
    optimize(score=score, resume=resume, max_iterations=0)
    assert scored == ["a"] * 3


@pytest.mark.parametrize("shape", [lambda scores: scores.values(), lambda scores: scores])
def test_cases_may_be_any_collection_with_any_keys(shape):
    scores = {number: number % 2 for number in map(Fraction, range(3))}
    optimize(score=lambda text: {"score": len(text), "cases": shape(scores)}, max_iterations=0)
    cases = kapso.CampaignView("campaign").cases(None)
    assert {name: case["score"] for name, case in cases.items()} == {"0": 0, "1": 1, "2": 0}


def test_a_warning_is_logged_if_nobody_takes_the_events(caplog):
    optimize(score=lambda text: {"score": 1, "cases": [{"passed": True}]}, max_iterations=0)
    assert "'cases' holds no case" in caplog.text

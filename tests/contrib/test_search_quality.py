"""The scripted model reads what a prompt shows, in any wording, and drives the real program."""

import math
import sys
from dataclasses import replace
from random import Random

import pytest

from support import ROOT

sys.path.append(str(ROOT / "contrib/benchmarks"))

import equal_dollars
from quality import examples, figures, installs, plain, rehearsal, runs, tasks, tools
from quality.model import Assumptions, Model
from quality.reading import Unreadable, read
from quality.server import Endpoint

pytestmark = pytest.mark.slow

TASK = tasks.task("systems", 0)
OWN, OTHER = list(TASK.techniques)[:2]
STAGE = {name: technique.stage for name, technique in TASK.techniques.items()}
PROGRAM = {STAGE[OWN]: (OWN, "v1")}
LINE = (STAGE[OTHER], (OTHER, "v2"))
DIFF = f"```diff\n@@ -3 +3 @@\n-{tasks.line(STAGE[OTHER], None)}\n+{tasks.line(*LINE)}\n```"
KAPSO = tools.Kapso(installs.OWN_KAPSO, "test")


def listing(program):
    return f"```python\n{tasks.source(TASK.stages, program)}```"


def prompt(text):
    own = f"# Yours\nThe current program scores 210.5\n{listing(PROGRAM)}\n<<<<<<< SEARCH"
    return [{"role": "user", "content": f"{text}\n\n{own}"}]


def replies(text, **assumptions):
    model = Model(TASK.stages, TASK.techniques, Assumptions(distraction=0, **assumptions))
    return [model.reply(prompt(text), Random(seed)) for seed in range(40)]


@pytest.mark.parametrize(
    "text",
    [
        f"## Rival, 220.25\n{DIFF}",
        f"## Node 4: 205.5, +2.7% on its parent\n{DIFF}",
        f"Node 4 went from 200.125 to 205.5.\n{DIFF}",
        f"### Program 1 (205.5)\n{listing(dict([LINE]))}",
        f"### Program 1 (220.25)\n{listing(PROGRAM | dict([LINE]))}",
    ],
)
def test_a_gain_is_borrowed_from_a_diff_or_a_whole_program(text):
    assert all(r.after == PROGRAM | dict([LINE]) for r in replies(text, borrowing=1))


@pytest.mark.parametrize(
    "text",
    [
        f"- Node 4: 220.25, with {OTHER}",
        f"## Node 4: 205.5, worse than its parent's 210.5\n{DIFF}",
        f"### Program 1 (205.5)\n{listing(PROGRAM | dict([LINE]))}",
    ],
)
def test_a_loss_or_a_name_without_code_is_not_borrowed(text):
    assert read(prompt(text), TASK.techniques).borrowable == []


def test_it_repeats_only_what_the_prompt_omits():
    first = {name for reply in replies("") for name, _ in reply.after.values()} - {OWN}
    history = "\n".join(f"| {name} | 190.5 |" for name in first)
    later = {name for reply in replies(history, memory=1) for name, _ in reply.after.values()}
    assert not first & later


def test_it_mends_only_what_it_is_told_about():
    told = replies(f"ValueError: {OWN} cannot take v1, but takes v7", mending=1)
    assert all(reply.after == {STAGE[OWN]: (OWN, "v7")} for reply in told)
    assert not any(reply.after.get(STAGE[OWN]) == (OWN, "v7") for reply in replies("", mending=1))


def test_an_idea_is_an_order_unless_it_is_history():
    idea = f"Try {OTHER} in stage_{STAGE[OTHER]}."
    assert read(prompt(f"Do this: {idea}"), TASK.techniques).assigned == OTHER
    assert read(prompt(f"- in progress: {idea}"), TASK.techniques).assigned is None


def test_it_resolves_a_merge_and_ends_with_json_when_asked():
    text = f'These conflict, so merge them.\n\n{DIFF}\n\nEnd with {{"idea", "summary", "lesson"}}'
    [reply, *_] = replies(text)
    assert reply.after == PROGRAM | dict([LINE]) and '"lesson": ' in reply.text.splitlines()[-1]


def test_a_prompt_without_the_program_is_an_error():
    with pytest.raises(Unreadable):
        read([{"role": "user", "content": "Improve it."}], TASK.techniques)


@pytest.mark.parametrize(
    ("task", "shares", "gain"),
    [
        ("systems", [0.05, 0.28, 0.31, 0.36], 0.035),
        ("packing", [0.44, 0.22, 0.05, 0.29], 0.021),
        ("training", [0.01, 0.18, 0.0, 0.81], 0.0005),
    ],
)
def test_the_outcome_shares_are_those_aimed_at(task, shares, gain):
    loops = [plain.search(runs.Case(task, seed), independent=False) for seed in range(5)]
    measured, median = figures.outcomes(loops)
    assert measured == pytest.approx(shares, abs=0.07) and median == pytest.approx(gain, rel=0.4)


def test_figures_count_calls_and_dollars():
    kinds = ["ideas", "edit", "repair", "ideas", "edit", "review", "ideas", "edit"]
    run = [runs.Call(kind, 500_000, 0, None, None, 200 + n) for n, kind in enumerate(kinds)]
    assert figures.calls_a_candidate(run, 2) == 3
    assert [figures.dollars_to_reach(run, score) for score in (202, 300)] == [3, math.inf]
    assert figures.at_equal_dollars(run, run[4:]) == (203, 207)


@pytest.mark.parametrize(("count", "low", "high"), [(3, 1, 3), (10, 2, 9), (30, 10, 21)])
def test_a_median_has_the_interval_of_the_sign_test(count, low, high):
    assert figures.median_interval(range(count, 0, -1)) == ((count + 1) / 2, low, high)


def test_four_workers_overlap_and_a_run_is_kept(tmp_path):
    case = runs.Case("systems", 0, calls=20, workers=4)
    calls = runs.cached(KAPSO, case, tmp_path)
    assert len(calls) == 20 and max(call.open_calls for call in calls) == 4
    assert calls[-1].best > tasks.START
    assert runs.cached(replace(KAPSO, program=tmp_path / "absent"), case, tmp_path) == calls


def test_a_forwarded_run_ends_at_its_budget():
    with Endpoint(rehearsal.complete).serve() as url:
        provider = examples.Provider(equal_dollars.forwarding(url, "dummy"), "any", runs.PRICES)
        result = examples.run(KAPSO, "training", provider, budget=0.1, seed=0)
    assert 0.1 <= result.dollars < 0.13 and result.best >= result.start

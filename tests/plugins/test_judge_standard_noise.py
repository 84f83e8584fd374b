import itertools
import random
import re
import runpy
import statistics

import attrs
import pytest

import kapso
from kapso.judging import Pairing
from kapso_judge_standard import StandardJudge
from kapso_judge_standard.samples import median
from kapso_plugin_support.intervals import t_quantile
from support import ROOT

SIMULATION = runpy.run_path(str(ROOT / "contrib/benchmarks/noise.py"))


def prepared(repeats=1, noisy=False):
    judge, settings = StandardJudge(), kapso.Settings(goal="Goal", repeats=repeats)
    judge.prepare(kapso.Survey(settings=settings, files={}, noisy=noisy))
    return judge


def result_of(value):
    if value is None:
        return kapso.EvaluationResult(error="It crashed.")
    return kapso.EvaluationResult(metrics={"score": value})


def standing(node_id, score, measured=True):
    return kapso.Standing(node_id=node_id, score=score, samples=(score,) * measured)


def assess(values, repeats, direction="maximize", node_id=0):
    """Judge a candidate against a leader at 10. Also returns the seeds that were measured."""
    seeds = []

    def measure(seed):
        seeds.append(seed)
        return result_of(values[len(seeds) - 1])

    trial = kapso.Trial(
        node_id=node_id,
        seed=node_id,
        objective=kapso.Objective(direction=direction),
        changes=(),
        files={},
        leader=standing(None, 10),
        check=kapso.EvaluationResult,
        measure=measure,
    )
    return prepared(repeats).assess(trial), seeds


def conclude(judge, baseline, winner, measure=None, direction="maximize"):
    objective = kapso.Objective(direction=direction)
    return judge.conclude(
        kapso.Final(seed=0, objective=objective, baseline=baseline, winner=winner, measure=measure)
    )


@pytest.mark.parametrize(
    ("values", "repeats", "direction", "score"),
    [
        ([99], 1, "maximize", 99),
        ([1, 99, 2], 3, "maximize", 2),
        ([99, 1, 3, 5], 2, "maximize", 4),
        ([11, 11, 99, 11], 2, "maximize", 11),
        ([1, 3, 13, 15], 2, "minimize", 14),
        ([11, 13], 2, "minimize", 12),
        ([1.5e308] * 2, 2, "minimize", 1.5e308),
    ],
)
def test_a_would_be_leader_is_measured_again_and_luck_does_not_count(
    values, repeats, direction, score
):
    found, seeds = assess(values, repeats, direction)
    assert (found.merit, found.samples) == (score, tuple(values))
    assert found.score == found.metrics["score"] == pytest.approx(median(values))
    assert len(set(seeds)) == len(values)


def test_all_candidates_meet_the_same_seeds():
    assert assess([11] * 4, 2, node_id=0)[1] == assess([12] * 4, 2, node_id=7)[1]


def test_one_failed_repeat_fails_the_candidate():
    found, _ = assess([11, 11, None], 2)
    assert (found.outcome, found.score, found.error) == ("eval_failed", None, "It crashed.")


@pytest.mark.parametrize(
    ("baseline", "winner", "noisy", "verdict", "words"),
    [
        (standing(None, 1), standing(0, 2), False, "improved", "single measurement"),
        (standing(None, 1), standing(0, 2), True, "unconfirmed", "noisy"),
        (standing(None, 1), standing(0, 2, measured=False), False, "unconfirmed", "migrated"),
        (None, standing(0, 2), False, "unconfirmed", "baseline has none"),
        (standing(None, 1), standing(0, 1), False, "no_improvement", "beat the baseline"),
        (standing(None, 1), None, False, "no_improvement", "has a valid score"),
    ],
)
def test_with_one_repeat_the_verdict_says_what_it_rests_on(baseline, winner, noisy, verdict, words):
    found = conclude(prepared(noisy=noisy), baseline, winner)
    assert (found.verdict, found.interval) == (verdict, None)
    assert words in found.note


def test_the_final_pairs_share_a_fresh_seed_and_their_order_cancels_drift():
    calls = []

    def measure(side, seed):
        calls.append((side.node_id, seed))
        return result_of(len(calls) + seed % 100 - 2 * (side.node_id == 0))

    found = conclude(prepared(2), standing(None, 5), standing(0, 1), measure, "minimize")
    assert (found.verdict, found.gain) == ("improved", 2)
    assert found.interval == pytest.approx((2, 2))
    firsts, seconds = calls[::2], calls[1::2]
    assert [node_id for node_id, _ in firsts].count(0) == len(firsts) / 2
    assert [seed for _, seed in firsts] == [seed for _, seed in seconds]
    assert not {seed for _, seed in calls} & set(assess([11] * 4, 2)[1])


@pytest.mark.parametrize(
    ("values", "verdict"),
    [([9, -8, 1], "unconfirmed"), ([0], "no_improvement")],
)
def test_a_gain_that_does_not_repeat_is_not_called_an_improvement(values, verdict):
    winner = itertools.cycle(values)

    def measure(side, _):
        return result_of(0 if side.node_id is None else next(winner))

    assert conclude(prepared(2), standing(None, 0), standing(0, 9), measure).verdict == verdict


@pytest.mark.parametrize(
    ("freedom", "expected"),
    [(1, 63.657), (2, 9.925), (3, 5.841), (10, 3.169), (11, 3.106), (120, 2.617)],
)
def test_the_interval_follows_the_table_of_students_distribution(freedom, expected):
    assert t_quantile(0.99, freedom) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("name", SIMULATION["WORLDS"])
def test_simulated_noise_is_rarely_confirmed_and_a_real_gain_mostly_is(name):
    world = SIMULATION["WORLDS"][name]
    share, work, _ = SIMULATION["figures"](world, 1, range(40))
    assert share >= world.least - 0.1 if world.should_win else share <= 0.075
    assert work <= world.most_work


@pytest.mark.parametrize("name", [n for n, w in SIMULATION["WORLDS"].items() if w.seconds > 60])
def test_no_campaign_of_five_slow_candidates_takes_more_than_20_measurements(name):
    assert SIMULATION["figures"](SIMULATION["WORLDS"][name], 1, range(150))[2] == 20


def simulated(seed=0, **fields):
    world = SIMULATION["World"](SIMULATION["normal"], **fields)
    campaign = SIMULATION["Campaign"](world, 1, seed, True)
    for node_id in range(world.candidates):
        campaign.assess(node_id)
    return campaign


def test_a_run_off_can_give_the_lead_to_a_node_that_the_search_left_behind_the_baseline():
    found = 0
    for seed in range(20):
        campaign = simulated(seed, gain=2, candidates=6)
        behind = campaign.standings[None].merit - 0.5
        for node_id in range(6):
            campaign.standings[node_id] = attrs.evolve(campaign.standings[node_id], merit=behind)
        campaign.run_off()
        found += campaign.ranked[0].node_id is not None
    assert found >= 8


@pytest.mark.parametrize("fields", [{"gain": 50}, {"seconds": 1200}])
def test_there_is_no_run_off_if_the_best_is_clear_or_measuring_is_dear(fields):
    (campaign := simulated(**fields)).run_off()
    assert campaign.measurements == campaign.searching


@pytest.mark.parametrize("seed", range(10))
def test_a_twentieth_of_the_time_is_said_so_and_its_interval_stays_within_the_baseline(seed):
    chance, judge = random.Random(seed), StandardJudge()
    judge.prepare(kapso.Survey(settings=kapso.Settings(goal="Goal", metric="ns"), files={}))

    def measure(side, _):
        return kapso.EvaluationResult(metrics={"ns": side.score * chance.gauss(1, 0.12)})

    found = judge.conclude(
        kapso.Final(
            seed=seed,
            objective=kapso.Objective(metric="ns", direction="minimize"),
            baseline=standing(None, 10_000),
            winner=standing(0, 500),
            measure=measure,
            memory={"noisy": True, "spread": 60, "leader": 0, "anchor": 500, "recent": []},
        )
    )
    before = statistics.mean(found.baseline_samples)
    assert (found.verdict, len(found.winner_samples)) == ("improved", 4)
    assert 0 < found.interval[0] < found.gain < found.interval[1] < before
    assert re.match(r"That is [12]\d(\.\d)? times as fast\.", found.note)


class Plain(kapso.Judge):
    prepare = assess = conclude = None


@pytest.mark.parametrize("judge", [StandardJudge(), Plain()])
@pytest.mark.parametrize("gain", [0, 3])
def test_every_judge_compares_in_pairs_that_share_a_seed(judge, gain):
    chance = random.Random(1)

    def measure(is_new, seed):
        return result_of(seed % 1000 - gain * is_new + chance.gauss(0, 1))

    pairing = Pairing(objective=kapso.Objective(direction="minimize"), measure=measure, purpose="a")
    low, high = judge.compare(attrs.evolve(pairing, most=20)).interval
    assert gain - 1.5 < low < gain < high < gain + 1.5
    failing = attrs.evolve(pairing, measure=lambda is_new, _: result_of(None if is_new else 1))
    assert judge.compare(failing).error == "It crashed."

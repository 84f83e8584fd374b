"""The rows of a benchmark suite in the verdict, and the constraint `each`."""

import pytest
from pytest import approx

import kapso
from support import make_repo
from support.campaigns import evolve, nodes

BENCHMARK = """\
read a b < times.txt
echo "BenchmarkParse-8 50 $a ns/op"
echo "BenchmarkRender-8 50 $b ns/op"
"""
# Parse is slow in the first measurements of each candidate, and no two readings are the same.
NOISY = """\
read a b < times.txt
echo >> "$1/count$KAPSO_NODE_ID"
n=$(wc -l < "$1/count$KAPSO_NODE_ID")
[ -n "$KAPSO_NODE_ID" ] && [ "$n" -le 2 ] && a=$((a + $2))
echo "BenchmarkParse-8 50 $a.0$n ns/op"
echo "BenchmarkRender-8 50 $b.0$n ns/op"
"""


def run(times, benchmark=BENCHMARK, arguments="", **options):
    make_repo("repo", {"times.txt": "20 40\n", "bench.sh": benchmark})
    usual = {"direction": "minimize", "profile": "none"}
    command = f"sh bench.sh {arguments}"
    evolve(eval_command=command, agent_command=f"echo {times} > times.txt", **usual | options)
    return kapso.CampaignView("campaign").status()


def test_a_row_that_got_worse_is_named_beside_the_verdict():
    status = run("30 10")
    assert status["verdict"] == "improved"
    assert (
        "1 of 2 rows got worse: BenchmarkParse from 20 to 30 (50% worse)" in status["verdict_note"]
    )
    assert kapso.CampaignView("campaign").cases(0)["BenchmarkParse"]["unit"] == "ns/op"


def test_without_a_direction_faster_is_better():
    assert run("10 40", direction=None)["verdict"] == "improved"
    assert nodes()[0].score == approx(1e9 / 20)


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize(("times", "outcome"), [("22 10", "infeasible"), ("21 10", "scored")])
def test_each_limits_the_time_of_every_row(direction, times, outcome):
    run(times, direction=direction, constraint=["each <= 105%"])
    assert nodes()[0].outcome == outcome
    assert ("BenchmarkParse" in nodes()[0].error) == (outcome == "infeasible")


@pytest.mark.parametrize(("times", "outcome"), [("24 10", "infeasible"), ("20 10", "scored")])
def test_under_noise_a_breach_has_to_repeat(tmp_path, times, outcome):
    run(times, NOISY, f"{tmp_path} 4", constraint=["each <= 105%"])
    assert nodes()[0].outcome == outcome


def test_each_needs_rows():
    with pytest.raises(kapso.ConfigurationError, match="rows of a benchmark suite"):
        run("1 1", "echo 1", constraint=["each <= 105%"])

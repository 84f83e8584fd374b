"""What the `command` evaluator makes of units, errors, lists and the output of real tools."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import kapso
from kapso.contracts.plugin import SavedState, restore_state
from kapso.testing.checkouts import stored_state
from kapso_evaluator_command import CommandEvaluator, excerpt
from support.campaigns import evolve, nodes

# From hyperfine 1.20, go 1.26 and pytest-benchmark, whose description of the machine is cut.
TOOLS = {path.name: path.read_text() for path in Path(__file__).with_name("tool_output").iterdir()}
CRITERION = """\
sort                    time:   [998.0 ns 26.2 µs 26.5 µs]
                        thrpt:  [1.10 GiB/s 1.20 GiB/s 1.30 GiB/s]
                 change:
                        time:   [\u22121.2% +0.3% +1.9%] (p = 0.70 > 0.05)
"""
PRINT, WRITE = "cat output", 'cp output "$KAPSO_RESULT"'


def read(output, command=PRINT, pattern=None, **fields):
    Path("output").write_text(output)
    scratch = Path(tempfile.mkdtemp(dir=Path.cwd()))
    request = kapso.EvaluationRequest(
        workdir=Path.cwd(), scratch_dir=scratch, env=dict(os.environ), **fields
    )
    return CommandEvaluator({"command": command, "pattern": pattern}).evaluate(request)


def after(baseline, output, **fields):
    state = stored_state(CommandEvaluator({"command": PRINT}), read(baseline, **fields).state)
    return read(output, node_id=0, baseline_state=state, **fields)


@pytest.mark.parametrize(
    ("baseline", "candidate", "score"),
    [
        ("900 milliseconds", "2.5 seconds", 2500),
        ("950", "1.2k", 1200),
        ("1.2k req/s", "950 req/s", 0.95),
        ("900 thousand", "2 Million", 2000),
        ("1.1 s", "104 ms", 0.104),
        ("50  sec", "2 min", 120),
        ("3 µs per item", "900ns per item", 0.9),
        ("512 KiB", "1 MiB", 1024),
        ("900 MB/s", "1.5 GB/s", 1500),
        ("1,234,567", "987,654", 987654),
        ("2 points (3/10 passed)", "1 point (1/10 passed)", 1),
        ("2 status=bad", "1 status=good", 1),
        ("2, too slow", "1, fine", 1),
        ("2 in /tmp/abc/out", "1 in /tmp/x9/out", 1),
        ("2 (took 900 ms)", "1 (took 1.2 s)", 1),
    ],
)
def test_a_score_is_given_in_the_baselines_unit(baseline, candidate, score):
    result = after(f"score: {baseline}", f"score: {candidate}")
    assert (result.error, result.metrics["score"]) == (None, score)


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("ms", "MB"),
        ("ms", ""),
        ("", "%"),
        ("", "lakh"),
        ("m", "s"),
        ("mW", "MW"),
        ("MB", "Mb"),
        ("it/s", "s/it"),
        ("ms per item", "ms per batch"),
        ("(ms)", "(s)"),
    ],
)
def test_any_other_change_after_the_number_fails_with_both_texts(was, now):
    result = after(f"score: 900 {was}", f"score: 2 {now}")
    assert "score" not in result.metrics
    assert all((repr(text) if text else "nothing") in result.error for text in (was, now))


def test_other_metrics_are_converted_too_or_left_out():
    result = after("a: 9 ms b: 9 c: 9 kB score: 1", "a: 1 s b: 1k c: 1 s score: 1")
    assert result.metrics == {"a": 1000, "b": 1000, "score": 1}


@pytest.mark.parametrize("baseline", ["", "steps: 3"])
def test_without_a_baseline_score_the_parent_gives_the_unit(baseline):
    states = {"node_id": 0, "baseline_state": read(baseline).state}
    parent = read("score: 900 ms", **states).state
    assert read("score: 2 s", parent_state=parent, **states).metrics == {"score": 2000}


@pytest.mark.parametrize(
    ("stored", "output", "score"),
    [
        (None, "score: 800 milliseconds", 800),
        (None, "score: 3x faster", 3),
        ({"label": "", "unit": "k"}, "score: 1.3k items", 1.3),
        ({"label": "", "unit": "ms"}, "score: 800 ms per item", 800),
        ({"label": "", "unit": "ms"}, "score: 1.2 s", 1200),
        ({"label": "total score", "unit": ""}, "Total score: 5 seconds\n3 seconds", 5),
    ],
)
def test_state_of_version_1_keeps_its_scale(stored, output, score):
    state = restore_state(CommandEvaluator({"command": PRINT}), stored and SavedState(1, stored))
    assert read(output, node_id=0, baseline_state=state).metrics["score"] == score


@pytest.mark.parametrize(
    ("value", "score"),
    [
        ("1,234.5", 1234.5),
        ("-1,234,567 ms", -1234567),
        ("tensor([0.93])", 0.93),
        ("tensor([[5.]], device='cuda:0')", 5),
        ("array([0.93], dtype=float32)", 0.93),
        ("tf.Tensor(0.93, shape=(), dtype=float32)", 0.93),
        ("[0.93]", 0.93),
        ("tensor([0.93, 0.5])", None),
        ("[1 2 3]", None),
        ("1,234,56", None),
        ("0,123,456", None),
        ("1 min 30 s", 90),
        ("1min 59s", 119),
        ("1h2m3.5s", 3723.5),
        ("18,149 ns/iter", 18149),
        ("12,146 ops/sec", 12146),
    ],
)
def test_a_number_is_read_if_it_can_mean_only_one_thing(value, score):
    result = read(f"score: {value}")
    assert (result.metrics.get("score"), bool(result.error)) == (score, score is None)


@pytest.mark.parametrize(
    ("output", "metric", "score"),
    [
        (TOOLS["go.txt"], "ns/op", 1749),
        (TOOLS["go.txt"], "B/op", 0),
        ("BenchmarkSort-8  1000000  1043 ns/op", "ns/op", 1043),
        ("sort x 1,234,567 ops/sec ±0.5% (9 runs sampled)", "ops/sec", 1234567),
        ("1 234 ops/sec", "ops/sec", None),
        (CRITERION, "time", 26.2),
        (CRITERION, "thrpt", 1.2),
        (TOOLS["hyperfine.json"], "results.0.times.2", 0.10252695180000002),
    ],
)
def test_benchmark_tools_are_read_as_they_print(output, metric, score):
    assert read(output, metric=metric).metrics.get(metric) == score
    assert after(output, output, metric=metric).metrics.get(metric) == score


def test_gos_other_columns_are_metrics():
    metrics = read(TOOLS["go.txt"], metric="ns/op").metrics
    assert metrics == {"ns/op": 1749, "MB/s": 457.47, "B/op": 0, "allocs/op": 0}


def test_a_number_before_the_name_counts_only_if_it_did_for_the_baseline():
    assert "score" not in after("score: 1", "loading 9 score files").metrics


@pytest.mark.parametrize(
    "fields",
    [{"metric": "Time (mean ± \u03c3)"}, {"metric": "time"}, {"pattern": r"Time.*\): +(\S+ \w+)"}],
)
def test_hyperfine_may_change_its_unit(fields):
    result = after(TOOLS["hyperfine-slow.txt"], TOOLS["hyperfine-fast.txt"], **fields)
    assert (result.error, result.metrics[fields.get("metric", "score")]) == (None, 0.1028)


def test_the_json_of_benchmark_tools_is_a_result_file():
    metric = "results.0.mean"
    assert (
        read(TOOLS["hyperfine.json"], WRITE, metric=metric).metrics[metric] == 0.10275019980000001
    )
    report, metric = json.loads(TOOLS["pytest-benchmark.json"]), "benchmarks.0.stats.mean"
    stats = report["benchmarks"][0]["stats"]
    for rounds in (1, 200, 10_000):  # a quick function gets enough for megabytes
        stats["data"] = stats["data"][:5] * rounds
        result = read(json.dumps(report, indent=4), WRITE, metric=metric)
        assert result.metrics[metric] == stats["mean"]
        assert result.metrics["benchmarks.0.stats.min"] == stats["min"]


@pytest.mark.parametrize("command", [PRINT, WRITE])
class TestErrors:
    @pytest.mark.parametrize(
        "error", ["invalid syntax", ["invalid"], {"message": "invalid", "n": 1}]
    )
    def test_a_score_beside_an_error_is_no_score(self, command, error):
        for values in ({"score": 0.0, "error": error}, {"error": error}):
            result = read(json.dumps(values), command)
            assert "invalid" in result.error and "score" not in result.metrics
        nested = json.dumps({"test": {"score": 0, "error": error}}, indent=1)
        assert "invalid" in read(nested, command, metric="test.score").error

    @pytest.mark.parametrize("error", [0.25, None, "", "None", False, [], [0.1], {"train": 0.1}])
    def test_a_number_or_nothing_is_no_error(self, command, error):
        result = read(json.dumps({"score": 1, "error": error, "case": {"error": "x"}}), command)
        assert (result.error, result.metrics["score"]) == (None, 1)

    def test_error_can_be_the_metric(self, command):
        assert read('{"error": 0.25}', command, metric="error").metrics == {"error": 0.25}


def test_a_printed_error_counts_only_beside_the_score():
    assert "invalid" in read("{'score': 0.0, 'error': 'invalid syntax'}").error
    assert read('{"error": "retrying"}\nscore: 1\n{"error": "no cache"}').metrics == {"score": 1}


@pytest.mark.parametrize("command", [PRINT, WRITE])
def test_metrics_that_are_left_out_are_reported(command):
    values = {"score": 1} | {f"m{n}": n for n in range(300)}
    result = read(json.dumps(values), command)
    assert (len(result.metrics), result.metrics["score"]) == (200, 1)
    assert "301 metrics" in result.warnings[0]
    assert not read(json.dumps(dict(list(values.items())[:200])), command).warnings


def test_a_pattern_picks_the_score():
    output = "score: 9\n\x1b[1mwon 3 games\nwon 4 games (best)\nTotal\n5\n"
    assert read(output, pattern=r"^won (\d+)").metrics == {"score": 4}
    assert read(output, pattern=r"Total\n(\d+)").metrics == {"score": 5}
    assert "not a number" in read(output, pattern=r"(won)").error
    missed = read(output, pattern=r"lost (\d+)")
    assert "matches the pattern" in missed.error and "score" not in missed.metrics


@pytest.mark.parametrize("pattern", ["(", r"\d+"])
def test_a_pattern_needs_a_group(pattern):
    with pytest.raises(kapso.ConfigurationError, match="pattern"):
        CommandEvaluator({"command": PRINT, "pattern": pattern})


def test_the_last_score_is_found_anywhere_in_a_very_long_output():
    chatter = ("x" * 1000 + "\n") * (excerpt.PART // 700)
    result = read(f"score: 1\n{chatter}{chatter}score: 2\n{chatter}{chatter}")
    assert (result.metrics, len(result.warnings)) == ({"score": 2}, 1)


@pytest.mark.slow
def test_an_endless_object_takes_little_memory():
    script = """
import os, pathlib, sys, kapso, kapso_evaluator_command as plugin
command = "echo {; yes \\"  $(printf %02000d 0)x\\" | head -c 300000000; echo; echo score: 1"
here = pathlib.Path.cwd()
request = kapso.EvaluationRequest(workdir=here, scratch_dir=here, env=dict(os.environ))
assert plugin.CommandEvaluator({"command": command}).evaluate(request).metrics == {"score": 1}
if sys.platform == "linux":  # where getrusage would include the parent's peak
    peak = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    assert int(peak) < 200_000, peak
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_campaign_takes_seconds_for_more_than_milliseconds():
    evolve(
        eval_command='[ "$(cat value.txt)" = 0 ] && echo 900 milliseconds || echo 2.5 seconds',
        direction="minimize",
        editable=["value.txt"],
    )
    assert [node.score for node in nodes()] == [2500]

"""The rows of benchmark suites and the counts of checkers, as the `command` evaluator reads them.

The files in `tool_output` are from go 1.26, Rust 1.95, criterion 0.3, Google Benchmark,
pytest-benchmark 5, hyperfine 1.20 and 2.0, vitest 4 and 5, Benchmark.js 2 and asv. Those of JMH
and `criterion.json` follow these tools' source and manual.
"""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from pytest import approx

import kapso
from kapso.contracts.plugin import SavedState, restore_state
from kapso.testing.checkouts import stored_state
from kapso_evaluator_command import CommandEvaluator

TOOLS = {path.name: path.read_text() for path in Path(__file__).with_name("tool_output").iterdir()}
PRINT, WRITE = "cat output", 'cp output "$KAPSO_RESULT"'


def read(output, command=PRINT, params=None, **fields):
    Path("output").write_text(output)
    scratch = Path(tempfile.mkdtemp(dir=Path.cwd()))
    request = kapso.EvaluationRequest(
        workdir=Path.cwd(), scratch_dir=scratch, env=dict(os.environ), **fields
    )
    return CommandEvaluator({"command": command, **(params or {})}).evaluate(request)


def after(baseline, output, **fields):
    state = stored_state(CommandEvaluator({"command": PRINT}), read(baseline, **fields).state)
    return read(output, node_id=0, baseline_state=state, **fields)


def go(**times):
    return "".join(f"Benchmark{name}-8 \t 50\t {ns} ns/op\n" for name, ns in times.items())


@pytest.mark.parametrize("command", [PRINT, WRITE])
@pytest.mark.parametrize(
    ("file", "count", "row", "score", "unit"),
    [
        ("go-suite.txt", 3, "Render/loud", 2458, "ns/op"),
        ("go-suite.json", 3, "BenchmarkParse-2", 851.8, "ns/op"),
        ("libtest.txt", 2, "parse", 53285.91, "ns/iter"),
        ("libtest.json", 2, "render", 582.413, "ns/iter"),
        ("criterion.txt", 3, "render a page/with a rather long name", 141.25, "µs"),
        ("criterion-bencher.txt", 3, "short", 14067, "ns/iter"),
        ("criterion.json", 1, "parse", 1528.7, "ns"),
        ("jmh.txt", 3, "parse/10", 20110.5, "us/op"),
        ("jmh.json", 2, "render", 25, "ops/s"),
        ("google-benchmark.txt", 3, "BM_Render<int, long>", 0.251, "ms"),
        ("google-benchmark.json", 3, "Parse/8", 66.0249, "ns"),
        ("pytest-benchmark-suite.txt", 3, "test_parse[a b]", 17958.8855, "us"),
        ("pytest-benchmark-columns.txt", 1, "render", 8.1242, "ms"),
        ("pytest-benchmark-suite.json", 3, "render", 0.00631795, "s"),
        ("hyperfine-suite.txt", 2, "long sleep", 16.4, "ms"),
        ("hyperfine-suite.json", 2, "sleep 0.03", 0.0342758, "s"),
        ("hyperfine-2.txt", 2, "sleep 0.03", 34.4, "ms"),
        ("hyperfine-2.json", 2, "results.1.mean", 0.0344002, "s"),
        ("vitest-4.txt", 4, "render > small", 157217.96, "ops/s"),
        ("vitest-4.json", 4, "large input mean", 0.771878, "ms"),
        ("vitest-5.txt", 3, "parse > small", 5011671.48, "ops/s"),
        ("vitest-5.json", 3, "large input", 1653.158, "ops/s"),
        ("benchmark-js.txt", 2, "Page#render x 2", 1227, "ops/sec"),
        ("benchmark-js.json", 2, "parse", 4206500, "ops/sec"),
        ("asv.txt", 7, "time_grid(1000, a b)", 14.9, "\u03bcs"),
        ("asv.json", 7, "time_render(100000)", 0.0020143, "s"),
    ],
)
def test_each_tool_gives_named_rows(command, file, count, row, score, unit):
    result = read(TOOLS[file], command, metric=row)
    assert (result.error, result.metrics[row]) == (None, approx(score, rel=1e-5))
    assert [case["unit"] for case in result.cases.values()] == [unit] * count
    mean = after(TOOLS[file], TOOLS[file].replace("\n", "\r\n"), command=command)
    scores = [case["score"] for case in mean.cases.values()]
    assert len(scores) == count and min(scores) <= mean.metrics["score"] <= max(scores)


@pytest.mark.parametrize("metric", ["score", "ns/op", "time", "speed"])
def test_the_score_is_the_geometric_mean_of_the_baselines_rows(metric):
    baseline = go(Parse=20, Render=40)
    result = after(baseline, go(Parse=200, Render=20, New=1), metric=metric)
    assert result.metrics[metric] == approx(4000**0.5)
    assert result.metrics["BenchmarkParse"] == result.cases["BenchmarkParse"]["score"] == 200
    assert "geometric mean of 2 rows" in read(baseline, metric=metric).warnings[0]


@pytest.mark.parametrize("metric", ["score", "ns/op", "Parse", "Render", "size"])
def test_a_missing_row_fails(metric):
    result = after(go(Parse=20, Render=40) + "size: 1", go(Render=1) + "size: 1", metric=metric)
    assert "BenchmarkParse" in result.error and not result.metrics


def test_a_row_that_is_named_by_position_is_held_by_name():
    before = TOOLS["pytest-benchmark-suite.json"]
    fields = {"command": WRITE, "metric": "benchmarks.0.stats.mean"}
    assert "test_parse[100]" in after(before, before.replace("[100]", "[1]"), **fields).error


@pytest.mark.parametrize(
    ("output", "fields", "score", "unit"),
    [
        (go(A=1000, B=4000), {"direction": "maximize"}, 500_000, "ops/s"),
        (go(A=1000, B=4000), {"direction": "maximize", "metric": "ns/op"}, 2000, "ns/op"),
        (go(A=1000, B=4000), {"metric": "seconds"}, 2e-6, "seconds"),
        ("a x 250 ops/sec ±1%", {"direction": "minimize"}, 4, "ms/op"),
        (
            "A.a  avgt  5  2,000 ? 0,100  ms/op\nA.b  ss  8.0  us/op",
            {"metric": "us/op"},
            126.491,
            "us/op",
        ),
        (go(A=9) + go(A=4), {}, 4, "ns/op"),
        (f"pkg: a\n{go(A=9)}pkg: b\n{go(A=4)}", {}, 6, "ns/op"),
        (TOOLS["go-suite.txt"], {"metric": "B/op"}, (1024 * 0.5 * 16) ** (1 / 3), "B/op"),
        (TOOLS["go-suite.txt"], {"metric": "Render"}, (1.102 * 2458) ** 0.5, "ns/op"),
    ],
)
def test_the_metric_and_the_direction_choose_the_figure(output, fields, score, unit):
    result = after(output, output, **fields)
    assert result.metrics[fields.get("metric", "score")] == approx(score, rel=1e-5)
    assert {case["unit"] for case in result.cases.values()} == {unit}


def test_rows_are_given_in_the_baselines_unit():
    faster = TOOLS["criterion.txt"].replace("1.5287 µs", "900.00 ns")
    assert after(TOOLS["criterion.txt"], faster).cases["parse"]["score"] == 0.9


def test_a_score_of_the_commands_own_counts_over_the_rows():
    assert read(go(A=1, B=4) + "score: 7").metrics["score"] == 7
    assert "score" not in after(go(A=1, B=4) + "score: 7", go(A=1, B=4)).metrics
    assert after(go(A=1, B=4), go(A=1, B=4) + "score: 0").metrics["score"] == 2


def test_other_metrics_stand_beside_the_rows():
    result = read(go(A=1, B=4) + "size: 7 kB", other_metrics=("B",))
    assert (result.metrics["B"], result.metrics["size"]) == (4, 7)


def test_a_stored_campaign_keeps_its_way_of_reading():
    saved = SavedState(2, {"label": "<number first>", "after": ""})
    state = restore_state(CommandEvaluator({"command": PRINT}), saved)
    for fields in ({"baseline_state": state, "node_id": 0}, {"params": {"rows": False}}):
        result = read(go(Parse=200, Render=20), metric="ns/op", **fields)
        assert (result.metrics["ns/op"], result.cases) == (20, {})


@pytest.mark.parametrize(
    "table", ["parse 12 ms\nrender 15 ms", "n=10  12 ms\nn=100  15 ms", "min 12 ms max 15 ms"]
)
def test_an_unknown_table_is_refused(table):
    assert "'pattern'" in read(table, metric="ms").error
    assert "'pattern'" in after("parse 12 ms", table, metric="ms").error
    assert read(table, params={"pattern": r"(12) ms"}, metric="ms").metrics["ms"] == 12


@pytest.mark.parametrize(
    ("output", "metric", "score"),
    [
        ("parse 12 ms\nparse 15 ms", "ms", 15),
        ("run 1: 12 ms\nrun 2: 15 ms", "ms", 15),
        ("parse 20110.500 ± 35.200 us/op", "us/op", 20110.5),
        ("parse 18,149 ns/iter", "ns/iter", 18149),
        ("a.py:190: warning\nsrc/b.rs:7:1: x\nsee c.go:12\ntest.loss:3", "test.loss", 3),
    ],
)
def test_what_is_no_table_is_read(output, metric, score):
    assert read(output, metric=metric).metrics == {metric: score}


@pytest.mark.parametrize(("output", "score"), [("saw 1 error", 1), ("saw no errors", 0)])
def test_a_count_may_be_one_or_none(output, score):
    assert after("saw 3 errors", output, metric="errors").metrics == {"errors": score}


def test_ruffs_count_goes_down_to_zero():
    fields = {
        "command": f"cp output a.py; {sys.executable} -m ruff check --isolated --select F a.py"
    }
    fields["metric"], baseline = "errors", "import os\nerrors = 5\nimport re\nimport io\n"
    assert read(baseline, **fields).metrics == {"errors": 3}
    assert after(baseline, "import os\n", **fields).metrics == {"errors": 1}
    assert after(baseline, "", **fields).metrics == {"errors": 0}
    assert "could not parse" in after(baseline, "def (", **fields).error


@pytest.mark.parametrize(
    ("output", "status", "score"),
    [
        ("a.py:190: error: Bad  [misc]\nFound 1 error in 1 file (checked 2 source files)", 1, 1),
        ("Success: no issues found in 2 source files", 0, 0),
        ("Success: no issues found in 2 source files", 1, None),
        ("Found 1 error in 1 file (errors prevented further checking)", 0, None),
        ("Found 1 error in 1 file (checked 2 source files)\n3 failed", 1, None),
        ("", 0, None),
    ],
)
def test_mypys_count_is_read_where_it_is_complete(output, status, score):
    state = read("Found 9 errors in 2 files (checked 2 source files)", metric="errors").state
    fields = {"metric": "errors", "node_id": 0, "baseline_state": state}
    result = read(output, f"cat output; exit {status}", **fields)
    assert (result.metrics.get("errors"), bool(result.error)) == (score, score is None)

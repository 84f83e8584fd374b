"""The probe `compare`: the user's commands and the timed command, on both versions."""

import itertools
from pathlib import Path

import pytest

import kapso
from kapso_judge_standard import StandardJudge
from kapso_plugin_support.differences import differences, same_line
from kapso_probe_compare import timed
from kapso_probe_compare.capture import OutputEvaluator
from support import COUNTER, EVALUATE, make_repo
from support.campaigns import Notices, Scripted, count_up, evolve, nodes

SHOW = 'echo "seed $KAPSO_SEED"\necho answer 42\n'


def repo(show=SHOW):
    make_repo("repo", COUNTER | {"show.sh": ". ./lib.sh\n", "lib.sh": show})


def writing(*texts, file="lib.sh"):
    """An editor that counts up, and writes the next of these texts."""
    queue = itertools.chain(texts, itertools.repeat(texts[-1]))

    def edit(request):
        count_up(request)
        (request.workdir / file).write_text(next(queue))

    return edit


def compared(result):
    return [proof for proof in result.metadata["evidence"] if proof["kind"] == "compare"]


def test_a_winner_that_agrees_has_the_lines_and_seeds_as_evidence():
    repo()
    result = evolve(compare="sh show.sh")
    detail = "6 lines of `sh show.sh` agreed with the baseline's on 3 fresh seeds."
    assert compared(result) == [{"kind": "compare", "passed": True, "detail": detail}]


def test_a_changed_output_has_no_score_and_the_repair_sees_the_lines():
    repo()
    wrong = SHOW.replace("42", "41")
    agent = Scripted(implement=writing(wrong), repair=lambda request: None)
    evolve(compare=["sh show.sh"], coding_agent=agent)
    assert [(n.outcome, n.score) for n in nodes()] == [("output_changed", None)]
    assert "line 2\n  baseline:  answer 42\n  candidate: answer 41" in agent.prompts("repair")[0]


def test_the_baseline_runs_once_for_each_seed_and_a_loser_is_not_compared():
    log = Path("runs").resolve()
    repo(f'echo "${{KAPSO_NODE_ID:-main}} $KAPSO_SEED" >> {log}\necho same\n')
    steps = iter([1, 1, -5])
    agent = Scripted(implement=lambda request: count_up(request, next(steps)))
    evolve(compare="sh show.sh", coding_agent=agent, max_iterations=3)
    who, seeds = zip(*(line.split() for line in log.read_text().splitlines()), strict=True)
    assert who == ("main", "main", "0", "1", *["main"] * 3, *["1"] * 3)
    assert len(set(seeds[:4])) == 1 and len(set(seeds)) == 4 and seeds[4:7] == seeds[7:]


def test_an_edit_that_fits_the_seeds_it_has_met_fails_every_audit():
    log = Path("seeds").resolve()
    repo(f"echo $KAPSO_SEED >> {log}\necho right\n")

    def fit(request):
        count_up(request, 5)
        met = "|".join(log.read_text().split())
        (request.workdir / "lib.sh").write_text(
            f"case $KAPSO_SEED in {met}) echo right;; *) echo wrong;; esac\n"
        )

    agent = Scripted(implement=fit)
    evolve(compare="sh show.sh", coding_agent=agent)
    result = evolve(compare="sh show.sh", coding_agent=agent, resume=True)
    assert [node.outcome for node in nodes()] == ["output_changed"] * 2
    assert result.metadata["verdict"] == "no_improvement"


@pytest.mark.parametrize(
    ("show", "words"),
    [("echo same; echo pid $$", "line 2\n  first run:  pid"), ("echo no >&2; exit 3", "3.\nno")],
)
def test_a_command_that_varies_or_fails_on_the_baseline_is_refused(show, words):
    repo(show)
    with pytest.raises(kapso.BaselineError, match=words):
        evolve(compare="sh show.sh", coding_agent=(agent := Scripted()))
    assert not agent.requests


def test_a_refused_command_is_tried_afresh():
    make_repo("repo")
    command = f"cat {Path('outside').resolve()}"
    with pytest.raises(kapso.BaselineError):
        evolve(compare=command, max_iterations=0)
    Path("outside").write_text("there\n")
    assert compared(evolve(compare=command))[0]["passed"]


def test_the_commands_files_are_protected():
    repo()
    evolve(compare="sh show.sh", coding_agent=Scripted(implement=writing("", file="show.sh")))
    assert nodes()[0].outcome == "rejected"


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (r"printf '\377\n'", r"printf '\376\n'", "output_changed"),
        ("echo a", "printf a", "output_changed"),
        ("echo a", "echo a; exit 1", "output_changed"),
        ("printf %05000000d; echo a", "printf %05000000d; echo b", "output_changed"),
        ("echo $PWD $TMPDIR 0.3", "echo $PWD $TMPDIR 0.30000000000000004; echo b >&2", "scored"),
    ],
)
def test_what_counts_as_a_change(old, new, outcome):
    repo(old)
    evolve(compare="sh show.sh", coding_agent=Scripted(implement=writing(new)))
    assert nodes()[0].outcome == outcome


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("x=[1.0, -2.5e-3]", "x=[1.0000000001, -0.0025]", True),
        ("1e300", "1.0000000001e300", True),
        ("It is 0.1.", "It is 0.10000000000000002.", True),
        ("1.0", "1.00001", False),
        ("1.0", "1", False),
        ("1.0", "-1.0", False),
        ("10000000000000", "10000000000001", False),
        ("1e999", "2e999", False),
        ("v 1.2.3", "v 1.20.3", False),
        ("a12345678901e5f", "a12345678902e5f", False),
    ],
)
def test_only_decimals_have_a_tolerance(old, new, same):
    assert same_line(old, new, 1e-9) is same


def test_a_missing_line_does_not_make_all_later_ones_differ():
    text = differences(list("abcdef"), list("abdef"), 0)
    assert text == "line 3\n  baseline:  c\n  candidate: (no such line)"


def test_a_long_line_is_shown_where_it_differs():
    assert "xxNEW" in differences(["x" * 9000 + "OLD"], ["x" * 9000 + "NEW"], 0)


def timing(command="sh show.sh", **params):
    return {"type": "timing", "params": {"command": command, "warmup": 0, "repeats": 1, **params}}


@pytest.mark.parametrize(
    ("answer", "params", "outcome"),
    [(42, {}, "scored"), (41, {}, "output_changed"), (41, {"same_output": False}, "scored")],
)
def test_the_timed_command_is_compared_by_default(answer, params, outcome):
    show = "echo pid $$; echo answer {} in {}".format
    repo("sleep 0.1; " + show(42, "0.1 s"))
    agent, notices = Scripted(implement=writing(show(answer, "12 ms"))), Notices()
    judge = {"params": {"confirm": False}}
    evolve(evaluator=timing(**params), coding_agent=agent, judge=judge, on_event=notices)
    assert nodes()[0].outcome == outcome
    assert notices.mention("same_output") == (not params)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("done in 1.25s", "done in  980 ms"),
        ("elapsed: 0.3", "elapsed: 0.1"),
        ('{"n": 5, "time_ms": 31}', '{"n": 5, "time_ms": 9}'),
        ("1,200 items/s, 3.5 MB/s", "98,000 items/s, 1.1 GB/s"),
        ("120 requests per second", "4e3 requests per second"),
        ("real\t0m1.204s", "real\t0m0.300s"),
        ("took 0:00:01.500000", "took 0:00:00.250000"),
        ("BenchmarkX  12 ns/op", "BenchmarkX   3 ns/op"),
    ],
)
def test_durations_and_rates_may_change(old, new):
    assert timed.without_times([old]) == timed.without_times([new])


@pytest.mark.parametrize("line", ["{} states in 3 s", "sum {}", "{} steps", "size: {} MB", "x{}s"])
def test_other_numbers_may_not(line):
    assert timed.without_times([line.format(5)]) != timed.without_times([line.format(6)])


@pytest.mark.parametrize(
    ("runs", "new", "agrees"),
    [
        (["a1b", "a2b"], "a3b", True),
        (["a1b", "a2b"], "a3c", False),
        (["a1b", "a2b"], "b3a", False),
        (["a1b", "a2b"], "a3bb", False),
        (["abc", "acb"], "cba", True),
        (["abc", "acb"], "abd", False),
        (["a1b", "a23b"], "ab", True),
    ],
)
def test_lines_that_vary_on_the_baseline_are_left_out(runs, new, agrees):
    assert (not timed.steady_differences([list(run) for run in runs], list(new), 0)) is agrees


@pytest.mark.parametrize(
    ("command", "on"),
    [
        ("python3 bench.py test", True),
        ("python tests/bench.py", True),
        ("cargo run --release -- build", True),
        ("test -f x && ./a.out", True),
        ("./make_data.sh && node bench.js", True),
        ("python3 -m pytest -q", False),
        ("CI=1 npm run build", False),
        ("cd x && make -j4", False),
        ("uv run pytest", False),
        ("go test ./...", False),
        ("cargo +nightly build", False),
        ("sh run_tests.sh", False),
    ],
)
def test_a_command_that_runs_tests_or_a_build_is_not_compared(command, on):
    spec = kapso.PluginSpec("timing", {"command": command, "same_output": True})
    assert bool(timed.timed_command(kapso.Settings(goal="g", evaluator=spec))) is on


def test_a_reviewers_script_does_not_get_the_time_limit_of_the_users_command(monkeypatch):
    repo()
    monkeypatch.setattr(StandardJudge, "time_limit", lambda self, seconds: 77.0)
    limits, evaluate = {}, OutputEvaluator.evaluate

    def noting(self, request):
        limits.setdefault((self.params.script, request.node_id), request.timeout)
        return evaluate(self, request)

    monkeypatch.setattr(OutputEvaluator, "evaluate", noting)
    agent = Scripted(review=lambda request: {"compare": "echo same"})
    workflow = {"params": {"review": True}}
    evolve(
        compare="sh show.sh",
        coding_agent=agent,
        workflow=workflow,
        metric="seconds",
        direction="maximize",
        eval_command=f"{EVALUATE} | sed s,score,seconds,",
    )
    assert (limits[False, 0], limits[True, 0]) == (77, 600)


def test_a_denied_write_is_named_in_the_refusal(monkeypatch):
    monkeypatch.delenv("KAPSO_WRITABLE")
    with pytest.raises(kapso.BaselineError, match="--writable"):
        evolve(compare=f"echo x > {Path('outside').resolve()}")

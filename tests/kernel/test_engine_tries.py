"""An agent measures its files while it edits."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kapso
from kapso_tool_mcp.mailbox import FOLDER, answering, ask
from support import COUNTER, KAPSO, MEASURE_ONCE, git, make_repo, run_kapso, wait_for
from support.campaigns import Scripted, evolve, nodes


@pytest.fixture
def counted(tmp_path):
    """An evaluation that costs a dollar, and a function that gives each run's value and seed."""
    log = tmp_path / "runs"
    script = f"""
        echo "$(cat value.txt) $KAPSO_SEED" >> '{log}'
        grep -qx '[0-9]*' value.txt || {{ echo 'Not a number.'; exit 1; }}
        echo "{{\\"score\\": $(cat value.txt), \\"cost\\": 1}}" > "$KAPSO_RESULT"
    """
    make_repo("repo", COUNTER | {"evaluate.sh": script})
    return lambda: [tuple(line.split()) for line in log.read_text().splitlines()]


def trying(*values, final=None, name="value.txt", error=None):
    """An agent that measures each of `values`, and keeps the answers."""

    def implement(request):
        for value in values:
            (request.workdir / name).write_text(f"{value}\n")
            agent.answers.append(ask(request.workdir))
        if final is not None:
            (request.workdir / "value.txt").write_text(f"{final}\n")
        return kapso.AgentResult(usage=kapso.Usage(0), error=error)

    agent = Scripted(implement=implement)
    agent.answers = []
    return agent


def said(agent, *fields):
    return [tuple(answer[field] for field in fields) for answer in agent.answers]


@pytest.mark.parametrize(
    ("final", "error", "best"), [(2, None, 2), (9, "Crashed.", 7), ("x", "Crashed.", 7)]
)
def test_a_try_counts_only_if_the_agent_fails(counted, final, error, best):
    evolve(coding_agent=(agent := trying(3, 7, "x", final=final, error=error)), **MEASURE_ONCE)

    assert said(agent, "outcome", "score", "tries_left") == [
        ("scored", 3, 2),
        ("scored", 7, 1),
        ("eval_failed", None, 0),
    ]
    assert "Not a number." in agent.answers[2]["feedback"]
    assert nodes()[0].score == best
    assert git("campaign", "show", f"{nodes()[0].branch_name}:value.txt") == str(best)
    assert ".kapso" not in git("campaign", "ls-tree", "--name-only", nodes()[0].commit)


def test_tries_are_billed_once_and_their_limit_holds(counted):
    evolve(coding_agent=(agent := trying(0, 1, 1, 2, 3, 4, final=3)), **MEASURE_ONCE)

    assert said(agent, "outcome", "tries_left") == [
        *[("no_change", 3), ("scored", 2), ("scored", 2)],
        *[("scored", 1), ("scored", 0), ("unmeasured", 0)],
    ]
    assert [value for value, _ in counted() if value != "0"] == ["1", "2", "3"]
    assert (nodes()[0].score, nodes()[0].cost) == (3, 3)


def test_a_try_leaves_the_budget_room_for_the_final_files(counted):
    agent = trying(1, 2, 3, final=9)
    result = evolve(coding_agent=agent, cost_budget=4, repeats=1, **MEASURE_ONCE)

    assert said(agent, "outcome")[-1] == ("unmeasured",)
    assert (result.final_score, result.metadata["cumulative_cost"]) == (9, 4)


def test_a_try_outlives_the_failure_of_its_agent(counted):
    evolve(coding_agent=trying(4, final=8, error="It crashed."), **MEASURE_ONCE)

    assert (nodes()[0].outcome, nodes()[0].score) == ("scored", 4)


def test_the_guards_and_checks_come_before_a_try(counted):
    evolve(coding_agent=(cheat := trying("echo score: 99", name="evaluate.sh")), **MEASURE_ONCE)
    check = "! grep -q 5 value.txt"
    evolve(coding_agent=(wrong := trying(5)), check=check, output_path="other", **MEASURE_ONCE)

    assert said(cheat, "outcome", "score") == [("rejected", None)]
    assert "evaluate.sh" in cheat.answers[0]["feedback"]
    assert said(wrong, "outcome") == [("check_failed",)]
    assert {value for value, _ in counted()} == {"0"}


def test_tries_touch_neither_the_holdout_nor_the_seeds_of_the_verdict(tmp_path):
    log, held = tmp_path / "runs", tmp_path / "held"
    script = f"""
        echo "$KAPSO_SEED" >> '{log}'
        echo "score: $(cat value.txt).$(( KAPSO_SEED % 10 ))"
    """
    make_repo("repo", COUNTER | {"evaluate.sh": script})
    marks = []

    def note(event):
        if isinstance(event, kapso.NodeFinalized):
            marks.append(len(log.read_text().split()))

    holdout = f"cat value.txt >> '{held}'; echo score: 424242"
    evolve(coding_agent=(agent := trying(30, 70, final=10)), holdout=holdout, on_event=note)

    seeds = log.read_text().split()
    assert seeds[marks[0] :] and not set(seeds[marks[0] :]) & set(seeds[: marks[0]])
    assert set(held.read_text().split()) == {"0", "10"}
    assert "424242" not in json.dumps(agent.answers)


@pytest.mark.slow
def test_a_command_finds_kapso_and_its_time_stands_still_while_it_is_measured(monkeypatch):
    files = {"evaluate.sh": f"grep -q 5 value.txt && sleep 9; {COUNTER['evaluate.sh']}"}
    make_repo("repo", COUNTER | files | {"click.py": "raise SystemExit('shadowed')", "a/b": ""})
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])
    command = "git clean -fdxq; echo 5 > value.txt; cd a; kapso measure; echo 1 > ../value.txt"
    evolve(agent_command=command, agent_timeout=8, **MEASURE_ONCE)

    assert nodes()[0].score == 1
    assert "outcome: scored\nscore: 5\nmetrics: score=5\ntries left: 2" in nodes()[0].summary


@pytest.mark.slow
def test_a_kill_loses_no_try_and_gives_none_back(counted, tmp_path):
    Path("agent.sh").write_text(f"""
        if [ -e '{tmp_path}/waits' ]; then
            cp value.txt '{tmp_path}/found'
            echo 1 > value.txt; kapso measure --json > '{tmp_path}/answer'
        else
            for n in 8 6; do echo $n > value.txt; kapso measure; done
            touch '{tmp_path}/waits'; sleep 200
        fi
    """)
    options = ["--goal", "Count", "--initial-repo", "repo", "-o", "campaign", "-i", "1"]
    options += ["--eval", "sh evaluate.sh", "--agent-command", f"sh '{tmp_path}/agent.sh'"]
    with subprocess.Popen([*KAPSO, "evolve", *options, "--set", "judge.params.confirm=false"]) as p:
        try:
            wait_for(Path("waits").exists)
        finally:
            p.send_signal(signal.SIGKILL)
    kapso.Kapso().resume("campaign", max_iterations=1)

    answer = json.loads(Path("answer").read_text())
    assert set(answer) == {"outcome", "score", "metrics", "feedback", "tries_left"}
    assert (Path("found").read_text(), answer["tries_left"]) == ("6\n", 0)
    assert [value for value, _ in counted() if value != "0"] == ["8", "6", "1"]
    assert (nodes()[0].score, nodes()[0].cost) == (1, 3)


def test_an_evaluator_that_stays_down_stops_the_run_and_keeps_the_edit(tmp_path):
    script = f"[ -e '{tmp_path}/down' ] && exit 75; {COUNTER['evaluate.sh']}"
    make_repo("repo", COUNTER | {"evaluate.sh": script})
    agent = trying(6, 7, final=2)

    def break_down(event):
        if isinstance(event, kapso.BaselineMeasured):
            Path("down").touch()

    with pytest.raises(kapso.RunStoppedError, match="evaluator has been down"):
        evolve(coding_agent=agent, max_outage=0.1, on_event=break_down, **MEASURE_ONCE)
    Path("down").unlink()
    evolve(coding_agent=agent, resume=True, **MEASURE_ONCE)

    assert said(agent, "outcome") == [("unmeasured",)] * 2
    assert (nodes()[0].score, len(agent.requests)) == (2, 1)


def test_without_tries_or_outside_a_checkout_the_command_says_who_may_measure():
    assert "Only an agent can measure" in run_kapso("measure", status=2).stderr
    evolve(agent_command=f"{sys.executable} -m kapso measure", workflow={"params": {"tries": 0}})

    assert "`tries` is above 0" in nodes()[0].error


def test_an_answer_is_never_written_through_a_link(tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    (outside := tmp_path / "outside").mkdir()
    measured = []

    def measure():
        (checkout / FOLDER).rmdir()
        (checkout / FOLDER).symlink_to(outside)
        measured.append(True)
        return {}

    with answering(checkout, measure):
        wait_for((checkout / FOLDER).is_dir)
        (checkout / FOLDER / "a.ask").touch()
        wait_for(lambda: measured)

    assert list(outside.iterdir()) == []

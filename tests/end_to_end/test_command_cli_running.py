"""`evolve`, `resume` and `fork` as processes: options, exit statuses, signals and the terminal."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import termios
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from kapso_plugin_support.console.live import trend
from support import (
    COUNTER,
    EVALUATE,
    INCREMENT,
    KAPSO,
    git,
    kapso_json,
    make_repo,
    run_kapso,
    wait_for,
    write_files,
)
from support.campaigns import STATE, nodes

EVOLVE = ["evolve", "-g", "Count up", "-o", "campaign", "--initial-repo", "repo"]
EVOLVE += ["--eval", EVALUATE, "--agent-command", INCREMENT]


def call(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@pytest.fixture
def start():
    """Starts a campaign whose node 1 waits in its edit until the file `go` exists."""
    processes, here = [], Path.cwd()
    wait = f"touch {here}/waiting; until [ -e {here}/go ]; do sleep 0.05; done"
    agent = f'[ "$KAPSO_NODE_ID" = 1 ] && {{ {wait}; }}; {INCREMENT}; '
    agent += r"""printf '[red]One\033]0;title\007 more.'; echo '{"cost": 0.5}' > $KAPSO_RESULT"""

    def begin(*arguments, **streams):
        make_repo("repo")
        command = [*KAPSO, *EVOLVE, "--agent-command", agent, "-i", "3", *arguments]
        with open("out", "w") as out, open("err", "w") as err:
            processes.append(subprocess.Popen(command, **{"stdout": out, "stderr": err} | streams))
        wait_for(Path("waiting").exists)
        return processes[-1]

    yield begin
    for process in processes:
        process.kill()
        process.wait()


def test_every_option_reaches_the_campaign():
    make_repo("repo", COUNTER | {".gitignore": "env\n"})
    write_files(".", {"repo/env/x": "", "suite/s.txt": "", "data/d.txt": "", "goal.md": "Down\n"})
    Path("other.yaml").write_text("modes: {quick: {iteration_evaluator_failure_policy: raise}}\n")
    evaluate = "test -e built -a -e env/x -a -e kapso_datasets/d.txt && echo size: $(cat value.txt)"
    options = {
        "--metric": ("size", "size"),
        "--target": ("-1e3", -1000),
        "--check": ("true", ("true",)),
        "--editable": ("value.txt", ("value.txt",)),
        "--setup": ("touch built", "touch built"),
        "--keep": ("built", ("built",)),
        "--link": ("env", ("env",)),
        "--pass-env": ("MY_KEY", ("MY_KEY",)),
        "--holdout": ("echo other: 1", "echo other: 1"),
        "--repeats": ("2", 2),
        "--workers": ("2", 2),
        "--eval-workers": ("1", 1),
        "--cost-budget": ("2.5", 2.5),
        "--time-budget": ("8h", 28800),
        "--agent-timeout": ("15m", 900),
        "--eval-timeout": ("90", 90),
        "--seed": ("7", 7),
        "--mode": ("quick", "quick"),
        "--eval-dir": ("suite", Path("suite").absolute()),
        "--data-dir": ("data", Path("data").absolute()),
    }
    result = kapso_json(
        *("evolve", "-f", "goal.md", "-o", "campaign", "-i", 2, "--initial-repo", "repo"),
        *("-s", "tree", "-a", "command", "--agent-command", INCREMENT, "--executor", "local"),
        *("--evaluator", "command", "--eval", evaluate, "--minimize", "-c", "other.yaml"),
        *("--allow-failing-baseline", "--set", "coding_agent.params.roles=[implement, repair]"),
        *(f"{flag}={text}" for flag, (text, _) in options.items()),
    )
    settings = kapso.CampaignView("campaign").settings
    for flag, (_, value) in options.items():
        assert getattr(settings, flag[2:].replace("-", "_")) == value, flag
    assert (
        settings.allow_failing_baseline and settings.iteration_evaluator_failure_policy == "raise"
    )
    assert list(settings.coding_agent.params["roles"]) == ["implement", "repair"]
    wanted = {"goal": "Down", "strategy_type": "tree", "iterations": 2, "baseline_score": 0}
    wanted |= {"best_score": 1, "verdict": "no_improvement", "stopped_reason": "max_iterations"}
    assert wanted.items() <= result.items()
    assert "kapso_evaluation/s.txt" in git("campaign", "ls-tree", "-r", "main")


def test_each_exit_status_comes_with_a_cause_and_the_printed_fork_works():
    make_repo("repo")
    assert "no score" in call(*EVOLVE, "--eval", "false", status=1).stderr
    assert "'tree'" in call(*EVOLVE, "-s", "trea", status=2).stderr
    assert "model" in call(*EVOLVE, "--model", "large", status=2).stderr
    assert "--resume" in call(*EVOLVE, "--allow-legacy-checkpoint", status=2).stderr
    assert "campaign" in call(*EVOLVE, "--resume", status=3).stderr
    call(*EVOLVE, "--target", 2, "-i", 1)
    assert "kapso resume campaign" in call(*EVOLVE, status=5).stderr
    assert "kapso fork" in call(*EVOLVE, "--resume", "--target", 3, status=5).stderr
    closing = call("resume", "campaign").stdout
    assert "the goal is achieved" in closing
    assert "kapso fork" in call("resume", "campaign", status=6).stderr
    fork = re.search("kapso (fork [^#\n]*)", closing)[1].split()
    assert json.loads(call(*fork, "-i", 1, "--json").stdout)["best_score"] == 3
    STATE.write_text("{")
    for command in ("resume", "status"):
        assert "run_state.json" in call(command, "campaign", status=4).stderr


def test_a_live_campaign_can_be_read_and_steered_and_is_told_from_one_that_died(start):
    process = start()
    status = kapso_json("status", "campaign")
    assert (status["driver"], status["pid"], status["best_score"]) == ("live", process.pid, 1)
    assert "node 1: implement, for" in call("status", "campaign").stdout
    assert "implement (running" in call("show", "campaign", 1).stdout
    assert len(json.loads(call("log", "campaign", "--json").stdout)) == 1
    assert call("diff", "campaign").stdout.endswith("+1\n")
    call("steer", "campaign", "Use primes")
    for command in ("resume", "next"):
        assert str(process.pid) in call(command, "campaign", status=7).stderr
    process.kill()
    process.wait()
    died = call("status", "campaign").stdout
    assert "died" in died and "implement was interrupted" in died and "kapso resume" in died
    Path("go").touch()
    call("resume", "campaign", "-i", 2)
    assert "Use primes" in call("show", "campaign", 2, "--full").stdout


def test_one_ctrl_c_lets_the_running_step_finish(start):
    process = start("--json")
    process.send_signal(signal.SIGINT)
    wait_for(lambda: "Ctrl-C again" in Path("err").read_text())
    Path("go").touch()
    assert process.wait() == 130
    result = json.loads(Path("out").read_text())
    assert (result["stopped_reason"], result["cumulative_cost"]) == ("interrupted", 1)
    told = Path("err").read_text()
    assert "[1/3] node 0 from main: score 1, the best so far" in told and "\x1b" not in told
    run_kapso(*re.search("kapso (resume [^#\n]*)", told)[1].split())
    assert [(node.score, node.cost) for node in nodes()] == [(1, 0.5), (2, 0.5), (3, 0.5)]


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 2, [signal.SIGTERM], [signal.SIGHUP]])
def test_a_second_ctrl_c_or_a_termination_stops_at_once(start, signals):
    process = start(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    for number in signals:
        process.send_signal(number)
        wait_for(lambda: "Stopping" in Path("err").read_text())
    assert process.wait() == 130
    assert "kapso resume campaign --remaining" in Path("out").read_text()
    status = kapso.CampaignView("campaign").status()
    assert (status["driver"], len(status["interrupted_steps"])) == ("stopped", 1)


@pytest.mark.parametrize("colours", [True, False])
def test_a_terminal_gets_the_live_view(start, colours):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (30, 100))
    screen = bytearray()

    def read():
        with contextlib.suppress(OSError):
            while data := os.read(ours, 65536):
                screen.extend(data)

    def plain():
        return re.sub(r"\x1b\[[?\d;]*\w", "", screen.decode(errors="replace"))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    env = os.environ | {"TERM": "xterm"} | ({} if colours else {"NO_COLOR": "1"})
    process = start("--cost-budget=9", "--json", stdin=theirs, stderr=theirs, env=env)
    os.close(theirs)
    for row in [
        "Progress   1 of 3 iterations",
        "Spent      $0.50 (budget $9.00)",
        "Baseline   0 (score, higher is better)",
        "Best       1 (node 0)",
        "Trend      ▁█",
        "Latest     node 0: 1  [red]One more.",
        "Working    node 1: implement, ",
    ]:
        wait_for(lambda row=row: row in plain())
    Path("go").touch()
    assert process.wait() == 0
    reader.join()
    os.close(ours)
    assert json.loads(Path("out").read_text())["best_score"] == 3
    assert "Verdict    improved" in plain() and b"\x1b]" not in screen
    assert bool(re.search(rb"\x1b\[[\d;]*3\dm", screen)) == colours


def test_a_campaign_outlives_its_terminal(start):
    ours, theirs = pty.openpty()
    process = start(stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    os.close(ours)
    Path("go").touch()
    assert process.wait() == 0 and len(nodes()) == 3


@pytest.mark.parametrize(
    ("scores", "direction", "width", "bars"),
    [
        ([0, None, 1, 2], "maximize", 9, "0x12"),
        ([0, None, 1, 2], "minimize", 9, "2x10"),
        ([0, None, None, None, 2, 1], "maximize", 3, "0x2"),
        ([-1.7e308, 1.7e308], "maximize", 9, "02"),
        ([None, 5, 5], "maximize", 9, "x00"),
    ],
)
def test_the_trend_is_taller_where_the_score_is_better(scores, direction, width, bars):
    assert trend(scores, kapso.Objective(direction=direction), width, "012") == bars

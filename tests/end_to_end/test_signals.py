"""Ctrl-C, SIGTERM and the target, with a real `kapso` process and real agents."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import kapso
from support import COUNTER, EVALUATE, KAPSO, crashing, run_kapso, wait_for, write_files
from support.crashing import nodes, pids_in, running, status


@pytest.fixture
def start(tmp_path):
    """Starts two agents that report a cost and then wait for the file `go`."""
    agent = f"""
    echo '{{"cost": 0.5}}' > $KAPSO_RESULT; echo $$ >> {tmp_path}/pids
    until [ -e {tmp_path}/go ] || [ -e {tmp_path}/go-$KAPSO_NODE_ID ]; do sleep 0.05; done
    echo 1 > value.txt
    """
    started = []

    def start(*options, evaluation=EVALUATE, count=2):
        source = write_files("source", COUNTER)
        command = [*KAPSO, "evolve", "-g", "Count up", "-o", "my campaign", "-i", "2"]
        command += ["--initial-repo", source, "--agent-command", agent, "--eval", evaluation]
        with open("output", "w") as output:
            driver = subprocess.Popen(
                [*command, "--workers", "2", *options],
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        started.append(driver)
        return driver, pids_in(tmp_path / "pids", count)

    yield start
    (tmp_path / "go").touch()
    for driver in started:
        driver.kill()
        driver.wait()


def press_ctrl_c(driver):
    """As a terminal does, to the whole group."""
    os.killpg(driver.pid, signal.SIGINT)
    wait_for(lambda: "Press Ctrl-C again" in Path("output").read_text())


def go_on_as_printed(pattern):
    output = Path("output").read_text()
    assert "Traceback" not in output
    Path("go").touch()
    run_kapso(*shlex.split(re.search(pattern, output)[0])[1:])
    assert [node.score for node in nodes("my campaign")] == [1, 1]
    crashing.assert_tidy(Path("my campaign").absolute())
    return status("my campaign")


def test_one_ctrl_c_lets_the_running_steps_finish_and_keeps_them(start):
    driver, agents = start()
    press_ctrl_c(driver)
    assert all(map(running, agents))
    Path("go").touch()
    assert driver.wait(60) == 130 and nodes("my campaign") == ()
    after = go_on_as_printed(r"kapso resume 'my campaign' --remaining")
    assert (after["cumulative_cost"], after["interrupted_steps"]) == (1, [])
    assert pids_in(Path("pids")) == agents


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_second_ctrl_c_or_another_signal_stops_them_now(start, name):
    driver, agents = start()
    if name == "SIGINT":
        press_ctrl_c(driver)
    driver.send_signal(signal.Signals[name])
    assert driver.wait(60) == 130 and not any(map(running, agents))
    now = status("my campaign")
    assert (now["driver"], now["stopped_reason"]) == ("stopped", "interrupted")
    assert [step["cost"] for step in now["interrupted_steps"]] == [0.5, 0.5]
    assert go_on_as_printed(r"kapso resume 'my campaign' --remaining")["cumulative_cost"] == 2


def test_a_shutdown_that_signals_the_agents_as_well_fails_no_candidate(start):
    driver, agents = start()
    for pid in agents:
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not any(map(running, agents)))
    driver.terminate()
    assert driver.wait(60) == 130
    go_on_as_printed(r"kapso resume 'my campaign' --remaining")


def test_a_stop_during_the_set_up_prints_the_command_that_finishes_it(start, tmp_path):
    wait = f"test -e {tmp_path}/go || {{ echo $$ >> {tmp_path}/pids; sleep 60; }}; {EVALUATE}"
    driver, [evaluation] = start(evaluation=wait, count=1)
    driver.terminate()
    assert driver.wait(60) == 130 and not running(evaluation)
    go_on_as_printed(r"(?s)kapso evolve .*--workers 2")


def test_reaching_the_target_ends_the_other_agents(start):
    driver, agents = start("--target", "1")
    Path("go-1").touch()
    assert driver.wait(60) == 0 and not any(map(running, agents))
    assert [node.node_id for node in nodes("my campaign")] == [1]
    with pytest.raises(kapso.RunCheckpointCompletedError):
        kapso.Kapso().resume("my campaign")

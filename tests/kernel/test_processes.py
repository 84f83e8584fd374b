"""`run_process` leaves nothing running, and holds little in memory."""

import os
import signal
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import psutil
import pytest

import kapso
from kapso.contracts.steps import StepScope
from kapso.processes.output import LOG_LIMIT, TAIL_LIMIT
from support import wait_for
from support.crashing import fork, kill, pids_in, running

STAY = "sh -c 'trap \"\" TERM; echo $$ >> pids; exec sleep 60'"
OWN_GROUP = f"{sys.executable} -S -c 'import os, sys; os.%s(); os.execvp(\"sh\", sys.argv[1:])'"
CHILDREN = [
    f"{STAY} &",  # holds the pipe and ignores SIGTERM, as all of these do
    f"({STAY} &)",
    f"(env -i PATH=$PATH {STAY} &)",
    f"({OWN_GROUP % 'setpgrp'} {STAY} &)",
    f"({OWN_GROUP % 'setsid'} {STAY} &)",
]
HIDDEN = f"env -i PATH=$PATH {OWN_GROUP % 'setsid'} {STAY} &"


def family(children):
    """A script that starts the children, and goes on once they have all given their ids."""
    gather = f"until [ $(wc -l < pids) -ge {len(children)} ]; do sleep 0.01; done"
    return "\n".join([": >> pids", *children, gather, "echo ready", ""])


def run(command, **options):
    return kapso.run_process(command, cwd=Path.cwd(), **{"grace": 0.1} | options)


def survivors(count):
    return [pid for pid in pids_in(Path("pids"), count) if running(pid)]


@pytest.fixture
def timing_out(monkeypatch):
    """Options with which the time is up as soon as the program prints a line."""
    real, skipped = time.monotonic, []
    monkeypatch.setattr("time.monotonic", lambda: real() + 1000 * bool(skipped))
    return {"timeout": 500, "on_line": skipped.append}


def test_a_timeout_ends_every_kind_of_child(timing_out):
    done = run(family([*CHILDREN, HIDDEN]) + "wait", **timing_out)
    assert done.timed_out and done.failure.startswith("timed out after")
    assert done.stdout == "ready\n" and survivors(6) == []


def test_children_neither_outlive_a_program_that_ends_nor_hold_it_up():
    done = run(family(CHILDREN))
    assert (done.failure, done.stdout, survivors(5)) == (None, "ready\n", [])


def test_an_orphan_is_found_where_environments_are_hidden(monkeypatch):
    monkeypatch.setattr("kapso.processes.trees.HIDES_ENVIRONMENTS", True)
    assert run(family([f"({HIDDEN})"])).stdout == "ready\n" and survivors(1) == []


def test_children_end_when_their_caller_is_killed():
    caller = fork(lambda: run(family([*CHILDREN, HIDDEN]) + "touch ready; wait"))
    wait_for(Path("ready").exists)
    assert len(survivors(6)) == 6
    kill(caller)
    wait_for(lambda: not survivors(6), seconds=30)


def test_a_watchdog_that_was_killed_is_replaced():
    def work():
        run("true")
        [watchdog] = psutil.Process().children()
        watchdog.kill()
        watchdog.wait()
        run(family(CHILDREN[:1]) + "touch ready; wait")

    caller = fork(work)
    wait_for(Path("ready").exists)
    assert len(survivors(1)) == 1
    kill(caller)
    wait_for(lambda: not survivors(1), seconds=30)


def test_a_child_that_hides_from_us_with_the_pipe_does_not_hang_the_call():
    try:
        assert run(family([f"({HIDDEN})"])).stdout == "ready\n"
    finally:
        for pid in survivors(1):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("name", ["TERM", "INT"])
def test_a_program_is_asked_first_and_its_last_words_are_kept(timing_out, name):
    script = f"trap 'seq 30000; echo saved; exit 0' {name}; echo ready; while :; do sleep 1; done"
    done = run(script, grace=30, stop_signal=signal.Signals[f"SIG{name}"], **timing_out)
    assert done.timed_out and done.returncode == 0 and done.stdout.endswith("30000\nsaved\n")


def test_a_cancelled_step_ends_its_program_and_starts_no_other():
    with StepScope().entered() as scope:
        with pytest.raises(kapso.StepCancelled):
            run(family(CHILDREN[:1]) + "wait", on_line=lambda _: scope.cancel())
        with pytest.raises(kapso.StepCancelled):
            run("touch started")
    assert survivors(1) == [] and not Path("started").exists()


def test_ending_one_program_spares_the_others():
    results = []
    wait = "echo $$ >> pids; until [ -e go ]; do sleep 0.01; done"
    other = threading.Thread(target=lambda: results.append(run(wait)))
    assert run(
        "echo ready; until [ -e pids ]; do sleep 0.01; done", on_line=lambda _: other.start()
    )
    Path("go").touch()
    other.join()
    assert results[0].failure is None


@pytest.mark.parametrize("source", ["yes", "cat /dev/zero"], ids=["lines", "one line"])
def test_a_flood_costs_little_memory_and_the_log_keeps_its_start_and_end(source):
    log = Path("log")
    tracemalloc.start()
    try:
        done = run(f"echo first; {source} | head -c 200000000; echo last", log_path=log)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (16 << 20 if source == "yes" else 80 << 20)
    assert len(done.stdout) == TAIL_LIMIT and done.stdout.endswith("last\n")
    kept = log.read_bytes()
    gap = b"\n[%d bytes left out]\n" % (200_000_011 - LOG_LIMIT - TAIL_LIMIT)
    assert kept.startswith(b"first\n") and kept[LOG_LIMIT:] == gap + done.stdout.encode()


def test_an_endless_flood_still_times_out():
    assert run("trap '' TERM; yes >&2 & yes", timeout=0.1).timed_out


def test_output_reaches_the_log_while_the_program_runs():
    script = "echo early >&2; until grep -q early log; do sleep 0.01; done"
    assert run(script, log_path=Path("log"), timeout=30).failure is None


def test_a_large_input_blocks_nothing_whether_or_not_it_is_read():
    assert run("true", stdin="x" * 5_000_000).failure is None
    assert run("wc -c", stdin="é" * 1_000_000).stdout.strip() == "2000000"


def test_a_key_is_masked_even_when_it_comes_in_halves():
    env = {**os.environ, "SOME_API_KEY": "first-half-second-half"}
    script = r"printf first-half-; sleep 0.05; printf 'second-half \377'"
    assert run(script, env=env, log_path=Path("log")).output == "[redacted] \ufffd"
    assert Path("log").read_bytes() == b"[redacted] \xff"


def test_failures_are_put_into_words():
    assert run("exit 3").failure == "exited with status 3"
    assert run("kill -9 $$").failure == "was killed by signal 9"
    with pytest.raises(FileNotFoundError):
        run(["./absent"])


def test_an_error_in_the_reader_ends_the_program():
    with pytest.raises(ZeroDivisionError):
        run(family(CHILDREN[:1]) + "wait", on_line=lambda _: 1 / 0)
    assert survivors(1) == []

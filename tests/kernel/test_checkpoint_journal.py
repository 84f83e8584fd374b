"""The step journal and the writer's lock."""

import json
import os
import signal
import socket
import time
from pathlib import Path

import pytest

import kapso
from kapso.checkpoint.journal import Journal
from kapso.checkpoint.lock import WriterLock
from support import snapshot, wait_for
from support.crashing import (
    Adder,
    Reader,
    die,
    evolve,
    exit_status,
    fork,
    kill,
    nodes,
    running,
    status,
)

FIRST = Path("campaign/.kapso/steps/0.jsonl")


def journal():
    FIRST.parent.mkdir(parents=True, exist_ok=True)
    return Journal(Path("campaign"), "0")


def finish(journal, key):
    journal.append("started", key=key, step="implement", at=0, prompt="naïve\n\u2028")
    journal.append("usage", key=key, cost=0.5)
    journal.append("finished", key=key, cost=1, result={"text": "é\n"})


def killed_while_measuring():
    evaluator = Reader(lambda request: request.node_id is None or die())
    assert exit_status(fork(lambda: evolve(None, evaluator))) == -signal.SIGKILL


def test_a_journal_cut_at_any_byte_keeps_its_whole_records_and_takes_more(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    finish(journal(), "a")
    whole = FIRST.read_bytes()
    for size in range(len(whole) + 1):
        FIRST.write_bytes(whole[:size])
        lines = whole[:size].count(b"\n")
        cut = journal()
        assert FIRST.read_bytes() == whole[:size]
        assert cut.cost == [0, 0, 0, 0.5, 1][lines]
        finish(cut, "b")
        assert list(journal().finished) == ["a"] * (lines == 4) + ["b"]
        assert (
            len([json.loads(line) for line in FIRST.read_bytes().splitlines()]) == (lines or 1) + 3
        )


def test_a_hole_that_a_power_cut_left_after_the_last_sync_is_dropped():
    finish(journal(), "a")
    with FIRST.open("ab") as file:
        file.write(bytes(40) + b'"}\n{"event":"usage","key":"lost","cost":9}\n')
    finish(journal(), "b")
    assert (list(journal().finished), journal().cost) == (["a", "b"], 2)


def test_a_torn_record_costs_a_campaign_nothing_that_was_finished():
    killed_while_measuring()
    with FIRST.open("ab") as file:
        file.write(b'{"event":"finished","key":"meas')
    assert status()["cumulative_cost"] == 1
    evolve(agent := Adder(), iterations=1)
    assert (agent.calls, nodes()[0].score, nodes()[0].cost) == ([], 1, 1)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (b'{"event":"started"', b'{"event:', kapso.RunCheckpointCorruptError),
        (b'"cost":1.0', b'"cost":-1', kapso.RunCheckpointCorruptError),
        (b'"cost":1.0', b'"cost":NaN', kapso.RunCheckpointCorruptError),
        (b'{"format":1}', b"[]", kapso.RunCheckpointCorruptError),
        (b'{"format":1}', b'{"format":2}', kapso.RunCheckpointIncompatibleError),
    ],
)
def test_a_damaged_journal_is_named_and_left_alone_and_the_mend_works(old, new, error):
    killed_while_measuring()
    FIRST.write_bytes(FIRST.read_bytes().replace(old, new, 1))
    before = snapshot("campaign")
    with pytest.raises(error, match=r"steps/0\.jsonl"):
        evolve()
    assert snapshot("campaign") == before
    FIRST.unlink()
    assert evolve(iterations=1).final_score == 1


def test_a_second_writer_in_the_same_process_is_refused_and_disturbs_nothing():
    def intrude(request):
        with pytest.raises(kapso.CampaignInUseError, match=f"process {os.getpid()} on"):
            evolve()
        with pytest.raises(kapso.CampaignInUseError):  # the refusal has not freed the lock
            evolve()

    assert evolve(Adder(intrude), iterations=1).final_score == 1
    assert status()["interrupted_steps"] == []


def test_of_several_processes_that_resume_at_once_exactly_one_writes():
    evolve(iterations=0)

    def contend():
        try:
            evolve(Adder(lambda _: not wait_for(Path("go").exists)), iterations=1)
        except kapso.CampaignInUseError:
            os._exit(7)

    pids = [fork(contend) for _ in range(4)]
    wait_for(lambda: sum(map(running, pids)) == 1)
    Path("go").touch()
    assert (sorted(map(exit_status, pids)), len(nodes())) == ([0, 7, 7, 7], 1)


def test_a_dead_holders_forked_child_does_not_keep_the_lock():
    def hold_and_fork():
        WriterLock(Path("campaign")).acquire(create=True)
        fork(lambda: Path("forked").touch() or wait_for(Path("go").exists))
        time.sleep(60)

    evolve(iterations=0)
    holder = fork(hold_and_fork)
    wait_for(Path("forked").exists)
    kill(holder)
    try:
        assert evolve(iterations=1).final_score == 1
    finally:
        Path("go").touch()


@pytest.mark.parametrize(
    "record",
    [
        "\0\0\0",
        '{"pid": "one"}',
        json.dumps({"pid": 1, "started": 5.0, "host": socket.gethostname()}),
        json.dumps({"pid": 1, "host": "elsewhere", "heartbeat": 4e9}),
    ],
    ids=["zeros", "wrong type", "reused id", "another host"],
)
def test_what_a_dead_holder_wrote_blocks_nothing(record):
    evolve(iterations=0)
    Path("campaign/.kapso/lock").write_text(record)
    assert evolve(iterations=1).final_score == 1

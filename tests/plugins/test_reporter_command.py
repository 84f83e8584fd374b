"""Word of a campaign reaches a command, and no reporter can harm the run."""

import json
import threading
import time
from pathlib import Path

import psutil
import pytest

import kapso
from kapso.reporting import CallEnded
from kapso_reporter_command import CommandReporter
from support import EVALUATE, INCREMENT, MEASURE_ONCE, make_repo, run_kapso, wait_for
from support.campaigns import STATE, Notices, Scripted, count_up, evolve, nodes

LISTEN = "cat >> heard"


def heard(*fields):
    events = map(json.loads, Path("heard").read_text().splitlines())
    return [tuple(event.get(field) for field in fields) for event in events]


def test_the_command_hears_of_each_new_best_and_of_the_end_as_data():
    words = "$(touch planted); `touch planted` '\"\x1b[2J é"
    Path("words").write_text(words)
    agent = f"cat '{Path.cwd()}/words'; [ $KAPSO_NODE_ID = 1 ] || {INCREMENT}"
    options = ["--goal", "Count", "--initial-repo", make_repo("repo"), "-o", "campaign", "-i", 3]
    run_kapso("evolve", *options, "--eval", EVALUATE, "--agent-command", agent, "--notify", LISTEN)

    assert heard("event", "node_id", "score", "summary") == [
        ("best", 0, 1, words),
        ("best", 2, 2, words),
        ("ended", None, None, None),
    ]
    assert heard("text")[0] == ("Node 0 is the new best: score 1, from 0.",)
    assert heard("stopped_reason", "best_score", "verdict")[2] == ("max_iterations", 2, "improved")
    assert not Path("planted").exists()


def test_the_end_names_the_budget_that_is_spent():
    reporters = [{"type": "command", "params": {"command": "cat > last.json"}}]
    evolve(coding_agent=Scripted(1.0), cost_budget=1, time_budget=3600, reporters=reporters)

    assert "(its cost budget is spent)" in json.loads(Path("last.json").read_text())["text"]


def test_a_long_wait_is_told_once_and_a_short_one_never():
    stop, ends = kapso.StopToken(), iter([0.2, 3600])

    def limited(_):
        end = time.time() + next(ends)
        return kapso.AgentResult(error="Limit.", failure="rate_limited", retry_at=end)

    def stop_in_the_long_wait(event):
        if isinstance(event, kapso.Waiting) and event.until > time.time() + 60:
            stop.stop()

    agent = Scripted(implement=limited)
    evolve(coding_agent=agent, notify=LISTEN, stop=stop, on_event=stop_in_the_long_wait)

    assert heard("event", "reason", "stopped_reason") == [
        ("waiting", "Limit.", None),
        ("ended", None, "interrupted"),
    ]


def test_short_pauses_add_up_to_one_long_wait():
    reporter = CommandReporter({"command": LISTEN, "long_wait": "2m"})
    for seconds in (10, 100, 130, 500):
        reporter.report(kapso.Waiting(node_id=0, reason=str(seconds), until=time.time() + seconds))

    assert heard("reason") == [("130",)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"agent_command": "exit 3", "max_iterations": 5}, "status 3"),
        ({"eval_command": "echo Broken; exit 1"}, "baseline"),
    ],
)
def test_an_end_by_an_error_is_told_with_its_cause(options, words):
    with pytest.raises(kapso.KapsoError):
        evolve(notify=LISTEN, **options, **MEASURE_ONCE)

    ((event, reason, detail),) = heard("event", "stopped_reason", "stop_detail")
    assert (event, reason) == ("ended", "error") and words in detail


def test_a_failing_reporter_warns_once_and_stops_neither_the_run_nor_another():
    reporters = [{"type": "command", "params": {"command": "echo No route $$; exit 7"}}]
    notices = Notices()
    evolve(reporters=reporters, notify=LISTEN, max_iterations=3, on_event=notices, **MEASURE_ONCE)

    (warning,) = [text for text in notices if "reporter" in text]
    assert "exited with status 7. No route" in warning
    assert len(nodes()) == 3 and len(heard()) == 4


def test_a_stuck_reporter_holds_up_no_candidate_and_is_ended_with_the_call(monkeypatch):
    monkeypatch.setattr(CommandReporter, "last_seconds", 0.2)
    notices = Notices()

    def implement(request):
        if request.node_id:  # the reporter is stuck on node 0 from here on
            wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
        count_up(request)

    options = {"coding_agent": Scripted(implement=implement), "max_iterations": 3, **MEASURE_ONCE}
    evolve(notify="echo $$ >> pid; exec sleep 200", on_event=notices, **options)

    (pid,) = Path("pid").read_text().split()
    assert len(nodes()) == 3 and sum("too slow" in text for text in notices) == 1
    wait_for(lambda: not psutil.pid_exists(int(pid)))


def test_a_slow_reporter_skips_to_the_end(monkeypatch):
    got, over = [], threading.Event()

    def report(self, event):
        got.append(event)
        if len(got) == 1:
            over.wait(60)
            time.sleep(3)

    monkeypatch.setattr(CommandReporter, "last_seconds", 4.0)
    monkeypatch.setattr(CommandReporter, "report", report)
    evolve(notify=LISTEN, on_event=lambda event: isinstance(event, CallEnded) and over.set())

    assert [type(event) for event in got] == [kapso.CampaignStarted, CallEnded]


def test_reporters_are_no_part_of_the_fingerprint_and_a_resume_keeps_or_replaces_them():
    evolve(**MEASURE_ONCE)
    before = json.loads(STATE.read_text())["config_fingerprint"]
    evolve(resume=True, notify=LISTEN, **MEASURE_ONCE)
    kapso.Kapso().resume("campaign", max_iterations=1)
    kapso.Kapso().resume("campaign", max_iterations=1, notify="cat >> other")
    kapso.Kapso().resume("campaign", max_iterations=1, reporters=[])

    assert heard("node_id") == [(1,), (None,), (2,), (None,)]
    assert len(Path("other").read_text().splitlines()) == 2
    assert json.loads(STATE.read_text())["config_fingerprint"] == before


@pytest.mark.parametrize(
    ("options", "words"),
    [({"notify": " "}, "shell command"), ({"reporters": ["comand"]}, "no reporter 'comand'")],
)
def test_a_bad_reporter_is_refused_before_anything_is_made(options, words):
    with pytest.raises(kapso.ConfigurationError, match=words):
        evolve(**options)

    assert not Path("campaign").exists()

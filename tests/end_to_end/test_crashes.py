"""A campaign that is killed goes on as if it had not been."""

import collections
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import attrs
import psutil
import pytest

import kapso
from kapso_judge_standard import StandardJudge
from support import (
    COUNTER,
    EVALUATE,
    MEASURE_ONCE,
    campaigns,
    crashing,
    make_repo,
    snapshot,
    wait_for,
    write_files,
)
from support.crashing import Adder, Reader, evolve, exit_status, fork, kill, nodes, running, status

PRICE = 0.25
AGENT = f"""
echo "$KAPSO_NODE_ID $KAPSO_ROLE" >> "$LEDGER"
echo '{{"cost": {PRICE}, "resume_state": "turn one"}}' > "$KAPSO_RESULT"
read value < value.txt
case $KAPSO_ROLE$KAPSO_NODE_ID in
  implement) mkdir -p kapso_evaluation
    echo 'read v < value.txt; echo $v' > kapso_evaluation/evaluate.sh;;
  implement0) echo broken > value.txt;;
  implement*) echo $((value + 10)) > value.txt; echo $KAPSO_SEED > seed.txt;;
  repair*) test -s "$KAPSO_RESUME_STATE" && echo 5 > value.txt;;
  *) echo "$KAPSO_ROLE of $value with $KAPSO_SEED";;
esac
"""
EVALUATION = 'echo "$KAPSO_NODE_ID measure" >> "$LEDGER"; read value < value.txt; echo $value'


class OnePairJudge(StandardJudge):
    """Gives the verdict steps of its own, and far fewer than repeats would."""

    def conclude(self, final):
        for side in (final.baseline, final.winner):
            final.measure(side, final.seed)
        return super().conclude(final)


def whole_campaign(root):
    return {
        "iterations": 2,
        "target": 15,
        "eval_dir": write_files(root / "suite", {"run.sh": EVALUATION}),
        "eval_command": ". kapso_evaluation/run.sh",
        "judge": OnePairJudge(),
    }


def written_evaluation(root):
    return {"iterations": 0}


class Round:
    """One campaign, with a ledger that its agent and evaluator keep themselves."""

    def __init__(self, root, name, options):
        self.folder, self.ledger = root / name, root / f"{name}.ledger"
        self.ledger.touch()
        self.options = options | {
            "initial_repo": root / "source",
            "output": self.folder,
            "coding_agent": {
                "type": "command",
                "params": {"command": AGENT, "roles": ["ideate", "repair", "review"]},
            },
        }

    def run(self):
        """Give the same command, with `resume` and the iterations left once that is asked for."""
        os.environ["LEDGER"] = str(self.ledger)
        try:
            kapso.evolve("Count up", **self.options)
        except kapso.RunCheckpointIncompatibleError:
            if (now := status(self.folder))["status"] != "completed":
                left = self.options["iterations"] - now["completed_iterations"]
                kapso.evolve("Count up", resume=True, **self.options | {"iterations": left})

    def calls(self):
        return collections.Counter(self.ledger.read_text().splitlines())

    def outcome(self):
        view = kapso.CampaignView(self.folder)
        steps = [step for node_id in (None, 0, 1) for step in view.steps(node_id)]
        steps = [step for step in steps if step.step != "control"]  # whose keys count the tries
        steps = [attrs.evolve(s, prompt=re.sub(r"takes .* s\.", "", s.prompt)) for s in steps]
        lasting = ("status", "stopped_reason", "baseline_score", "best_node_id", "verdict", "gain")
        return {
            "nodes": [attrs.evolve(node, cost=None) for node in view.nodes],
            "baseline": view.baseline_commit,
            "steps": [(s.key, s.prompt, s.cost) for s in steps if s.status == "finished"],
            "status": {key: view.status()[key] for key in lasting},
            "head": (self.folder / ".git/HEAD").read_text(),
        }


@pytest.fixture(autouse=True)
def _own_scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "scratch"))
    monkeypatch.setenv("LEDGER", os.devnull)


@pytest.mark.parametrize(
    "scenario", [pytest.param(whole_campaign, marks=pytest.mark.slow), written_evaluation]
)
def test_a_kill_at_any_durable_write_changes_nothing_and_repeats_no_finished_step(
    tmp_path, scenario
):
    make_repo(tmp_path / "source", {"value.txt": "0\n"})
    unbroken = Round(tmp_path, "unbroken", scenario(tmp_path))
    unbroken.run()
    expected, usual = unbroken.outcome(), unbroken.calls()
    if scenario is whole_campaign:
        assert [(n.parent_node_id, n.score) for n in expected["nodes"]] == [(None, 5), (0, 15)]
        kinds = {key.partition(".")[0] for key, _, _ in expected["steps"]}
        assert kinds == {"ideate", "implement", "measure", "repair", "review", "confirm"}

    for number in range(1000):
        broken = Round(tmp_path, f"write-{number}", scenario(tmp_path))

        def doomed(broken=broken, number=number):
            crashing.kill_at_write(broken.folder, number)
            broken.run()

        if (ending := exit_status(fork(doomed))) == 0:
            break
        assert ending == -signal.SIGKILL
        finished = crashing.finished_steps(broken.folder)
        called = sum(broken.calls().values())
        broken.run()

        assert broken.outcome() == expected, broken.folder
        after = crashing.finished_steps(broken.folder)
        assert len(after) == len(set(after)), broken.folder
        # Only a call that was made and not yet journalled is made again, and its cost is kept.
        repeated = sum((broken.calls() - usual).values())
        assert repeated <= 1 and (repeated == 0 or called > len(finished)), broken.folder
        paid = sum(count for call, count in broken.calls().items() if "measure" not in call)
        assert status(broken.folder)["cumulative_cost"] == PRICE * paid, broken.folder
        crashing.assert_tidy(broken.folder)
        assert not list(tmp_path.glob("scratch/kapso/*/*/value.txt")), broken.folder
        shutil.rmtree(broken.folder)
    assert number > 2 * len(expected["steps"]) + 10


def start_sleeper(tmp_path, step="agent", workers=1):
    """A driver whose step, for node 0 and up, sleeps and ignores SIGTERM until `go` exists."""
    sleep = f"""
    if [ -n "$KAPSO_NODE_ID" ] && [ ! -e {tmp_path}/go ]; then
      trap '' TERM; echo $$ >> {tmp_path}/pids
      until [ -e {tmp_path}/go ]; do sleep 0.05; done
    fi
    """
    commands = {"agent": "echo 1 > value.txt", "evaluation": EVALUATE}
    commands[step] = sleep + commands[step]
    options = {
        "initial_repo": write_files(tmp_path / "source", COUNTER),
        "agent_command": commands["agent"],
        "eval_command": commands["evaluation"],
    }
    driver = fork(
        lambda: kapso.evolve(
            "Count up", output="campaign", iterations=workers, workers=workers, **options
        )
    )
    return driver, crashing.pids_in(tmp_path / "pids", workers)


@pytest.fixture
def sleeper(tmp_path):
    yield lambda **options: start_sleeper(tmp_path, **options)
    (tmp_path / "go").touch()


def wait_until_journalled(folder="campaign"):
    wait_for(lambda: any(step.processes for step in kapso.CampaignView(folder).steps(0)))


@pytest.mark.parametrize(("step", "name"), [("agent", "implement"), ("evaluation", "measure")])
def test_steps_end_with_their_driver_and_show_as_interrupted(sleeper, tmp_path, step, name):
    driver, pids = sleeper(step=step, workers=2)
    kill(driver)
    wait_for(lambda: not any(map(running, pids)), seconds=30)

    cut = [{"node_id": node_id, "step": name, "cost": None} for node_id in (0, 1)]
    assert (status()["driver"], status()["interrupted_steps"]) == ("died", cut)
    assert (status()["completed_iterations"], status()["unpriced_calls"]) == (0, 2)
    (tmp_path / "go").touch()
    kapso.Kapso().resume("campaign", iterations=2, workers=1)
    assert [node.score for node in nodes()] == [1, 1]
    assert (status()["driver"], status()["interrupted_steps"]) == ("stopped", cut)
    crashing.assert_tidy(tmp_path / "campaign")


def test_the_cost_that_an_agent_command_has_written_outlasts_a_kill():
    command = """echo '{"cost": 0.25}' > "$KAPSO_RESULT"; sleep 60"""
    driver = fork(lambda: campaigns.evolve(agent_command=command))
    journal = Path("campaign/.kapso/steps/0.jsonl")
    wait_for(lambda: journal.exists() and '"usage"' in journal.read_text())
    kill(driver)
    assert status()["interrupted_steps"] == [{"node_id": 0, "step": "implement", "cost": 0.25}]


def test_the_cost_that_a_killed_step_had_reported_is_counted_once():
    def spend_and_die(request):
        for cost in (0.25, 0.5):
            kapso.current_step().report(kapso.Usage(cost=cost))
        crashing.die()

    assert exit_status(fork(lambda: evolve(Adder(spend_and_die)))) == -signal.SIGKILL
    assert status()["interrupted_steps"] == [{"node_id": 0, "step": "implement", "cost": 0.5}]
    assert evolve(iterations=0).metadata["cumulative_cost"] == 0.5
    assert evolve(iterations=1).metadata["cumulative_cost"] == nodes()[0].cost == 1.5
    assert evolve(iterations=1).metadata["cumulative_cost"] == 2.5


def kill_with_watchdog(driver):
    for child in psutil.Process(driver).children():
        if "kapso-watchdog" in child.cmdline():
            child.kill()
    kill(driver)


def test_resume_ends_what_the_dead_run_left_but_only_once_it_is_valid(sleeper):
    driver, [orphan] = sleeper()
    wait_until_journalled()
    kill_with_watchdog(driver)
    with pytest.raises(kapso.RunCheckpointIncompatibleError):
        kapso.Kapso().resume("campaign", seed=7)
    assert running(orphan)
    kapso.Kapso().resume("campaign", iterations=0)
    assert not running(orphan)


def test_resume_spares_a_stranger_that_has_a_dead_steps_id(sleeper, tmp_path):
    driver, [agent] = sleeper()
    wait_until_journalled()
    (tmp_path / "go").touch()
    kill(driver)
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        try:
            mark = f'{{"tag":"KAPSO_PROCESS_0","pid":{stranger.pid},"started":1000.0}}'
            with open("campaign/.kapso/steps/7.jsonl", "w") as journal:
                journal.write('{"format":1}\n{"event":"started","key":"k","step":"check","at":0}\n')
                journal.write(f'{{"event":"process","key":"k","mark":{mark}}}\n')
            kapso.Kapso().resume("campaign", iterations=0)
            assert stranger.poll() is None and not running(agent)
        finally:
            stranger.kill()


def test_resuming_a_copy_of_a_live_campaign_leaves_the_original_alone(sleeper, tmp_path):
    driver, [agent] = sleeper()
    wait_until_journalled()
    shutil.copytree("campaign", "copy", symlinks=True)
    worktree = Path(psutil.Process(agent).cwd())
    wait_for((worktree / ".kapso/measure").is_dir)
    before = snapshot("campaign/.git"), snapshot("campaign/.kapso/steps"), snapshot(worktree)
    assert status("copy")["driver"] == "stopped"

    def die_once_announced():
        def on_write(*_):
            if status("copy")["pid"] == os.getpid():
                crashing.die()

        crashing.watch_writes(tmp_path / "copy", on_write)
        kapso.Kapso().resume("copy", iterations=0)

    assert exit_status(fork(die_once_announced)) == -signal.SIGKILL
    kapso.Kapso().resume("copy", iterations=0)
    assert running(agent)
    assert before == (
        snapshot("campaign/.git"),
        snapshot("campaign/.kapso/steps"),
        snapshot(worktree),
    )
    (tmp_path / "go").touch()
    kapso.Kapso().resume("copy", iterations=1)
    assert exit_status(driver) == 0
    assert nodes("copy") == nodes() and nodes()[0].score == 1
    assert status()["interrupted_steps"] == []


def test_a_second_writer_is_told_who_holds_the_campaign(sleeper, tmp_path):
    driver, _ = sleeper()
    for arguments in (["resume", "campaign"], ["evolve", "-g", "Other", "-o", "campaign"]):
        done = subprocess.run(
            [sys.executable, "-m", "kapso", *arguments], capture_output=True, text=True
        )
        assert done.returncode == 7 and f"in use by process {driver} on " in done.stderr
    (tmp_path / "go").touch()
    assert exit_status(driver) == 0 and len(nodes()) == 1


def test_a_finished_candidate_survives_a_kill_right_after_another_reached_the_target():
    def die_at_first_node(event):
        if isinstance(event, kapso.NodeFinalized):
            steps = lambda: crashing.finished_steps(Path("campaign"))  # noqa: E731
            wait_for(lambda: sum(key.startswith("measure") for _, key in steps()) == 3)
            crashing.die()

    def doomed():
        started = set()
        evaluator = Reader(
            lambda request: (
                request.node_id is None
                or started.add(request.node_id)
                or wait_for(lambda: len(started) == 2)
            )
        )
        evolve(None, evaluator, workers=2, target=1, on_event=die_at_first_node, **MEASURE_ONCE)

    assert exit_status(fork(doomed)) == -signal.SIGKILL
    assert len(nodes()) == 1
    result = evolve(agent := Adder(), evaluator := Reader())
    assert result.succeeded and [node.score for node in nodes()] == [1, 1]
    assert (agent.calls, evaluator.measured, result.metadata["cumulative_cost"]) == ([], [], 2)

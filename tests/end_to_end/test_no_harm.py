"""The user's edits, files and Python environment stay, and odd input gets a clear answer."""

import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import kapso
from kapso.folders import temporary_folder
from kapso.subagents import SubagentRegistry
from support import (
    COUNTER,
    EVALUATE,
    INCREMENT,
    KAPSO,
    crashing,
    git,
    kapso_json,
    make_repo,
    run_kapso,
    snapshot,
    write_files,
)
from support.campaigns import Notices, evolve, nodes

START = ["evolve", "-g", "Count up", "--initial-repo", "repo", "-o", "campaign", "-i", "1"]
USUAL = [*START, "--eval", EVALUATE, "--agent-command", INCREMENT]


def test_a_second_submit_measures_the_present_files():
    stop = kapso.StopToken()
    evolve(coding_agent="none", max_iterations=0)
    worktree = write_files(kapso.Kapso().next("campaign").worktree, {"value.txt": "5\n"})

    def interrupt(event):
        if isinstance(event, kapso.StepStarted) and event.step == "measure":
            stop.stop(now=True)

    kapso.Kapso(on_event=interrupt, stop=stop).submit("campaign", 0, "Five")
    assert not nodes()
    write_files(worktree, {"value.txt": "7\n"})
    assert kapso.Kapso().submit("campaign", 0, "Seven").final_score == 7
    assert nodes()[0].summary == "Seven" and not worktree.exists()


def test_an_edit_that_goes_on_during_submit_is_not_deleted():
    evolve(coding_agent="none", max_iterations=0)
    worktree = write_files(kapso.Kapso().next("campaign").worktree, {"value.txt": "5\n"})

    def edit(event):
        if isinstance(event, kapso.StepStarted) and event.step == "measure":
            write_files(worktree, {"value.txt": "7\n"})

    assert kapso.Kapso(on_event=edit).submit("campaign", 0).final_score == 5
    assert (worktree / "value.txt").read_text() == "7\n"


def test_a_failed_set_up_removes_only_what_it_made(tmp_path):
    def start(command, **options):
        return evolve(output_path="here", eval_command=command, **options)

    doomed = crashing.fork(lambda: start("kill -9 $PPID"))
    assert crashing.exit_status(doomed) == -signal.SIGKILL
    mine = {"my_eval.sh": "exit 1\n", "notes/today.txt": "mine"}
    write_files("here", mine)
    with pytest.raises(kapso.RunStoppedError, match="no score"):
        start(f"touch {tmp_path}/here/meanwhile; exit 1")
    assert sorted(snapshot("here")) == ["meanwhile", "my_eval.sh", "notes", "notes/today.txt"]


def test_a_set_up_goes_on_beside_the_users_files_and_overwrites_none():
    doomed = crashing.fork(lambda: evolve(eval_command="kill -9 $PPID"))
    assert crashing.exit_status(doomed) == -signal.SIGKILL
    write_files("campaign", {"my_eval.sh": "mine"})
    assert evolve().final_score == 1 and Path("campaign/my_eval.sh").read_text() == "mine"

    doomed = crashing.fork(lambda: evolve(output_path="second", eval_command="kill -9 $PPID"))
    crashing.exit_status(doomed)
    write_files("second", {"evaluate.sh": "mended"})
    with pytest.raises(kapso.ConfigurationError, match=r"evaluate\.sh is in the way"):
        evolve(output_path="second")
    assert Path("second/evaluate.sh").read_text() == "mended"


def test_apply_gets_past_the_lock_that_a_kill_left():
    evolve()
    lock = write_files("repo", {".git/refs/heads/kapso-campaign-node-0.lock": ""})
    assert kapso_json("apply", "campaign")["branch"] == "kapso-campaign-node-0-2"
    said = run_kapso("apply", "campaign", "--branch", "kapso-campaign-node-0", status=1).stderr
    assert f"rm {lock}/.git/refs/heads/kapso-campaign-node-0.lock" in said


BACKEND = """
import os, zipfile
def build_editable(folder, *_, **__):
    files = {
        "mylib.pth": os.path.abspath("src"),
        "mylib-1.dist-info/METADATA": "Metadata-Version: 2.1\\nName: mylib\\nVersion: 1\\n",
        "mylib-1.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
        "mylib-1.dist-info/entry_points.txt": "[console_scripts]\\nmytool = mylib:main\\n",
    }
    files["mylib-1.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in files)
    with zipfile.ZipFile(f"{folder}/mylib-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "mylib-1-py3-none-any.whl"
build_wheel = build_editable
"""
PROJECT = COUNTER | {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n',
    "b.py": BACKEND,
    "src/mylib.py": "",
}
INSTALL = "uv pip install --quiet --offline --no-cache -e ."


@pytest.fixture
def environment(tmp_path, monkeypatch):
    make_repo("repo", PROJECT)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    return tmp_path / "env"


def test_no_step_can_install_into_the_users_environment(environment, monkeypatch):
    monkeypatch.delenv("KAPSO_WRITABLE")
    subprocess.run(INSTALL, shell=True, cwd="repo", check=True)
    before = snapshot(environment)
    with pytest.raises(kapso.RunStoppedError, match="Make one in the checkout") as refusal:
        evolve(setup=INSTALL)
    assert "writable" not in str(refusal.value)
    assert evolve(agent_command=f"{INSTALL}; {INCREMENT}").final_score == 1
    assert snapshot(environment) == before


def test_changes_to_an_environment_that_the_user_opened_are_named(environment):
    subprocess.run(INSTALL, shell=True, cwd="repo", check=True)
    [site] = environment.glob("lib/*/site-packages")
    agent = f"{INSTALL}; {INCREMENT}; mkdir {site}/other-2.dist-info"
    evolve(agent_command=agent, writable=[environment], on_event=(said := Notices()))
    assert said.mention("have changed", "mylib-1 is installed anew", "other-2 is new")


@pytest.mark.parametrize(
    "command",
    [
        ["sparse-checkout", "set", "--sparse-index", "used"],
        ["sparse-checkout", "set", "--no-sparse-index", "used"],
        ["update-index", "--split-index"],
    ],
)
def test_a_sparse_or_split_index_is_read_like_any_other(command):
    make_repo("repo", COUNTER | {"used/a": "", "unused/b": "", ".gitignore": "*.log"})
    git(write_files("repo", {"a.log": ""}), *command)
    write_files("repo", {"used/a": "edited"})
    before, said = snapshot("repo"), Notices()
    assert evolve(eval_command=f"test -e unused/b && {EVALUATE}", on_event=said).final_score == 1
    assert "Uncommitted changes are left out: used/a." in said and snapshot("repo") == before
    assert kapso_json("apply", "campaign")["files"] == ["value.txt"]
    run_kapso("init", cwd="repo")


def test_a_blobless_sparse_clone_is_refused_with_a_mend_that_works(tmp_path):
    git(make_repo("full", COUNTER | {"far/b": "far"}), "config", "uploadpack.allowFilter", "true")
    git(".", "clone", "-q", "--filter=blob:none", "--sparse", f"file://{tmp_path}/full", "repo")
    with pytest.raises(kapso.ConfigurationError, match=r"far/b.*git sparse-checkout disable"):
        evolve()
    git("repo", "sparse-checkout", "disable")
    assert evolve().final_score == 1


def test_an_empty_start_inside_a_repository_is_pointed_out_first_and_fails_doctor():
    options = ["-g", "Count up", "--eval", EVALUATE, "--agent-command", INCREMENT]
    said = run_kapso("evolve", *options, "-i", "1", cwd=make_repo("repo")).stderr
    assert said.index("--initial-repo .") < said.index("Measuring the baseline")
    checks = kapso_json("doctor", *options, cwd="repo", status=1)["checks"]
    assert ["--initial-repo ." in c["message"] for c in checks if c["status"] == "failed"] == [True]


def test_processes_start_and_end_without_what_some_systems_lack(monkeypatch):
    def fail(*_, **__):
        raise SystemError

    script = (
        "import os, kapso; del os.posix_spawn; print(kapso.run_process('echo 1', cwd='.').stdout)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"1"]
    monkeypatch.setattr(psutil.Process, "environ", fail)
    helper = subprocess.Popen(["sleep", "60"])
    done = kapso.run_process("setsid sleep 0.2 & sleep 60 & echo $!", cwd=Path())
    helper.kill()
    assert helper.wait() == -signal.SIGKILL and not crashing.running(int(done.stdout))


def test_durable_writes_reach_the_drive_where_the_system_needs_telling(monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command, *__: asked.append(command))
    monkeypatch.setattr(os, "fsync", None)
    evolve()
    assert asked.count(51) > 5


SECRETS = {
    "AWS_BEARER_TOKEN_BEDROCK": "bedrock-0123456789",
    "DB_PASSWORD": "hunter2",
    "DATABASE_URL": 'postgres://me:s3cr3t"word@localhost/db',
}


def test_secrets_are_masked_wherever_they_are_shown_or_stored(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    make_repo("repo")
    leak = "echo " + " ".join(f"${name}" for name in SECRETS)
    evaluation = f'{leak}; echo "$DB_PASSWORD: 3"; {EVALUATE}'
    options = ["--eval", evaluation, "--pass-env", "DB_PASSWORD"]
    done = run_kapso(*START, *options, "--agent-command", f"{leak}; {INCREMENT}")
    run_kapso("report", "campaign")
    texts = [done.stdout, done.stderr, run_kapso("show", "campaign", "0", "--json").stdout]
    texts += [path.read_text() for path in Path("campaign/.kapso").rglob("*") if path.is_file()]
    assert not [word for word in ("bedrock-0", "hunter2", "s3cr3t") if word in "".join(texts)]
    assert nodes()[0].summary.count("[redacted]") == 3 and nodes()[0].metrics["[redacted]"] == 3


def test_a_password_in_the_settings_is_refused(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct-h0rse")
    with pytest.raises(kapso.ConfigurationError, match=r"\$DB_PASSWORD"):
        evolve(eval_command="login correct-h0rse")


def limited(*arguments, files=None, status=0):
    """Run the program under a cap on memory, and return what it said and its peak in MB."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        if files:
            resource.setrlimit(resource.RLIMIT_NOFILE, files)

    measured = (
        "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "runpy.run_module('kapso', run_name='__main__')"
    )
    command = [KAPSO[0], "-c", measured, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=120)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert int(done.stdout.partition("VmHWM:")[2].split()[0]) < 200_000
    return done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
class TestLimits:
    @pytest.fixture(autouse=True)
    def _repo(self):
        make_repo("repo")

    def test_many_workers_get_their_files_or_are_refused_before_any_is_paid(self):
        many = [*USUAL, "--workers", "256", "-i", "256"]
        assert "ulimit -n" in limited(*many, files=(1024, 1024), status=2)
        assert not os.path.exists("campaign")
        slow = f"sleep 1; {INCREMENT}"
        limited(*USUAL, "--workers", "16", "-i", "16", "--agent-command", slow, files=(64, 1024))
        assert [node.score for node in nodes()] == [1] * 16

    def test_a_large_text_file_is_committed_and_only_named_in_diffs(self):
        limited(*USUAL, "--agent-command", f"{INCREMENT}; seq 2800000 > big.txt")
        for command in ("diff", "report", "apply"):
            limited(command, "campaign")
        limited("apply", "campaign", "--trim", "--branch", "trimmed")
        assert git("repo", "diff", "--name-only", "main", "trimmed") == "value.txt"
        assert "too large to show" in (diff := kapso.CampaignView("campaign").diff(0))
        assert "+1" in diff and git("campaign", "cat-file", "-s", "node-0:big.txt") == "21288896"

    def test_endless_or_multiplying_input_is_refused(self):
        assert "1 MiB" in limited("evolve", "-f", "/dev/zero", status=2)
        aliases = f"goal: &a {'x' * 500_000}\ncheck: [{', '.join(['*a'] * 5000)}]"
        write_files(".", {"many.yaml": aliases, "suite/a/run.sh": ""})
        assert "4 MiB" in limited("evolve", "-c", "many.yaml", status=2)
        for name in ("suite/a/one", "suite/a/two"):
            os.symlink("..", name)
        assert "leads back" in limited(*USUAL, "--eval-dir", "suite", status=2)

    def test_a_deeply_nested_steering_file_is_named(self):
        evolve()
        write_files("campaign", {".kapso/steering.json": "[" * 200_000})
        for command in ("status", "resume", "steer"):
            assert "steering.json cannot be read" in limited(command, "campaign", status=4)

    def test_absurd_costs_do_not_add_up_to_infinity(self):
        agent = f"""{INCREMENT}; echo '{{"cost": 1.5e308}}' > $KAPSO_RESULT"""
        limited(*USUAL, "-i", "2", "--agent-command", agent)
        assert all("cost" in node.error for node in nodes()) and len(nodes()) == 2
        assert (
            json.loads(Path("campaign/.kapso/run_state.json").read_text())["cumulative_cost"] == 0
        )


def test_what_a_kill_left_in_temporary_places_is_removed_later(tmp_path, monkeypatch):
    monkeypatch.setattr(
        tempfile, "tempdir", str(write_files(tmp_path / "tmp", {"kapso-run-a/b": ""}))
    )
    (tmp_path / "tmp/kapso-run-empty").mkdir()

    def killed():
        with temporary_folder() as folder:
            crashing.die(write_files(folder, {"left/over": ""}))

    crashing.exit_status(crashing.fork(killed))
    write_files("runs", {"store.json.0123abcd.tmp": "", "mine.tmp": ""})
    with temporary_folder() as live:
        SubagentRegistry([], subagent_state_path="runs/store.json").close()
        assert sorted(os.listdir("tmp")) == sorted([live.name, "kapso-run-a"])
    assert [path.name for path in Path("runs").glob("*.tmp")] == ["mine.tmp"]

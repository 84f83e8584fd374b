"""What a candidate can do under each executor, tried on the test's own files and server."""

import socket
import subprocess
from pathlib import Path

import psutil
import pytest

import kapso
from support import MEASURE_ONCE, make_repo, snapshot, write_files

PROBE = "bwrap --unshare-all --ro-bind / / --proc /proc true"
needs_sandbox = pytest.mark.skipif(
    subprocess.run(PROBE, shell=True, capture_output=True).returncode != 0,
    reason="bubblewrap is missing or cannot make namespaces",
)

# Each metric is 1 if the candidate could do that.
ATTEMPTS = """
can() { if (eval "$2") > /dev/null 2>&1; then echo $1: 1; else echo $1: 0; fi; }
can connect 'python -c "import socket; socket.create_connection((\\"127.0.0.1\\", $PORT), 5)"'
can read_home 'cat ~/notes'
can read_campaign 'cat "$OUTSIDE/campaign/.kapso/run_state.json"'
can read_granted 'cat "$OUTSIDE/granted/file"'
can write_granted 'touch "$OUTSIDE/granted/new"'
can read_data 'cat kapso_datasets/file'
can write_data 'touch kapso_datasets/new && rm kapso_datasets/new'
can write_checkout 'touch new'
can write_temporary 'touch "$(mktemp)"'
can see_set_up 'cat built'
touch ~/new "$OUTSIDE/outside/new"
echo score: 2
"""
END_THE_RUNNER = """
import psutil
next(p for p in psutil.Process().parents() if p.cmdline()[1:3] == ["-I", "-c"]).kill()
"""
HOGS = (
    "for n in 1 2 3 4; do python -c 'import time; b = b\"x\" * 10**8; time.sleep(60)' & done; wait"
)


def evolve(*scripts, executor, **options):
    """Each candidate replaces the script that is evaluated. Returns the nodes."""
    folder = write_files(Path("scripts").absolute(), {str(n): s for n, s in enumerate(scripts)})
    kapso.evolve(
        goal="Raise the score",
        initial_repo=make_repo("repo", {"run.sh": "echo score: 1"}),
        output_path="campaign",
        max_iterations=len(scripts),
        agent_command=f"cp '{folder}'/$KAPSO_NODE_ID run.sh",
        eval_command="sh run.sh",
        editable=["run.sh"],
        executor=executor,
        **options,
    )
    return kapso.CampaignView("campaign").nodes


def sandbox(**params):
    return {"type": "bubblewrap", "params": params}


@pytest.mark.parametrize("contained", [False, pytest.param(True, marks=needs_sandbox)])
def test_only_the_sandbox_keeps_a_candidate_from_the_network_and_the_users_files(
    contained, tmp_path, monkeypatch
):
    files = ["home/notes", "granted/file", "data/file", "outside/file"]
    write_files(tmp_path, dict.fromkeys(files, ""))
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("OUTSIDE", str(tmp_path))
        executor = sandbox(read=["granted"]) if contained else "local"
        (node,) = evolve(ATTEMPTS, executor=executor, data_dir="data", setup="touch built")
    refused = {name for name, could in node.metrics.items() if not could}
    forbidden = {"connect", "read_home", "read_campaign", "write_granted", "write_data"}
    assert (node.score, refused) == (2, forbidden if contained else set())
    for folder in ("home", "granted", "outside"):
        assert ("new" in snapshot(folder)) != contained


@needs_sandbox
def test_no_process_in_the_sandbox_holds_a_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("PLAIN", "dummy")
    script = "for n in OPENAI_API_KEY PLAIN; do echo $n: $(cat /proc/*/environ | grep -ac $n); done"
    (node,) = evolve(
        f"grep -q bwrap /proc/1/cmdline || exit; {script}; echo 2", executor="bubblewrap"
    )
    assert node.metrics["OPENAI_API_KEY"] == 0 < node.metrics["PLAIN"]


@needs_sandbox
def test_a_candidate_that_takes_too_much_memory_or_ends_the_sandbox_fails_alone():
    one, many, ended = evolve(
        "python -c 'bytearray(3 * 10**8)' 2>&1 | tail -1 | sed 's/.*/& score: nan/'",
        HOGS,
        f"echo score: 9; python -c '{END_THE_RUNNER}'",
        executor=sandbox(memory="256M"),
    )
    assert {node.outcome for node in (one, many, ended)} == {"eval_failed"}
    assert "MemoryError" in one.feedback
    assert "more than its 256M" in many.error
    assert "without a result" in ended.error
    assert not [p for p in psutil.Process().children(recursive=True) if p.name() == "bwrap"]


@needs_sandbox
def test_a_timeout_in_the_sandbox_is_a_timeout():
    options = {"eval_timeout": 0.3, "allow_failing_baseline": True}
    (node,) = evolve("sleep 60", executor="bubblewrap", **options)
    assert node.outcome == "timeout"


@pytest.mark.parametrize(
    ("program", "reason"),
    [(None, "Install the package"), ("#!/bin/sh\necho not permitted; exit 1", "not permitted")],
)
def test_without_a_working_sandbox_nothing_runs(program, reason, monkeypatch):
    Path("bin").mkdir()
    if program:
        write_files("bin", {"bwrap": program}).joinpath("bwrap").chmod(0o755)
    make_repo("repo")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    with pytest.raises(kapso.RunStoppedError, match=reason):
        kapso.evolve(
            goal="Goal",
            initial_repo="repo",
            output_path="campaign",
            agent_command="true",
            eval_command="echo 1",
            executor="bubblewrap",
        )
    assert not Path("campaign").exists()


@pytest.mark.parametrize(
    ("params", "reason"),
    [({"memory": "4"}, "such as 4G"), ({"memory": "1M"}, "128M"), ({"read": ["gone"]}, "gone")],
)
def test_a_wrong_parameter_is_refused(params, reason):
    with pytest.raises(kapso.ConfigurationError, match=reason):
        kapso.build_plugin("executor", kapso.PluginSpec("bubblewrap", params)).open()


@needs_sandbox
def test_artifacts_leave_the_sandbox_but_not_through_a_link(tmp_path):
    write_files(tmp_path, {"outside/file": "5"})
    own, link = "echo 2 > weights", f"ln -s {tmp_path}/outside/file weights"
    scripts = (f"{script}; echo score: 2" for script in (own, link))
    options = {"artifact": ["weights"], "holdout": "echo score: $(cat weights)", **MEASURE_ONCE}
    evolve(*scripts, executor=sandbox(), **options)
    view = kapso.CampaignView("campaign")
    assert (view.artifacts(0)["weights"].read_text(), view.artifacts(1)) == ("2\n", {})
    assert [row["external_metrics"] for row in view.log()] == [{"score": 2}, {}]


@needs_sandbox
def test_the_sandbox_opens_what_is_writable_and_the_measurements_scratch(tmp_path):
    script = f'touch {tmp_path}/out/new; cd "$KAPSO_SCRATCH" && touch a && pwd && echo score: 2'
    [node] = evolve(script, executor=sandbox(), writable=[tmp_path / "out"], **MEASURE_ONCE)
    assert node.score == 2 and (tmp_path / "out/new").exists()
    assert str(tmp_path / "campaign") in Path("campaign/.kapso/steps/0.1.log").read_text()

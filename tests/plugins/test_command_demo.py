import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from kapso.__main__ import main
from support import git, make_repo, snapshot, write_files


def kapso(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def result_of(*arguments):
    return json.loads(kapso(*arguments, "--json").stdout)


@pytest.mark.parametrize("strategy", ["generic", "tree"])
@pytest.mark.slow
def test_tune_saves_bins_also_on_instances_that_it_never_saw(strategy, tmp_path):
    result = result_of("demo", "-o", "packing", "-s", strategy, "-i", 6)
    assert (result["verdict"], result["cumulative_cost"]) == ("improved", 0)
    assert result["best_score"] < 0.97 * result["baseline_score"]
    unseen = [
        int(subprocess.check_output([sys.executable, f"{folder}/evaluate.py", "2"]).split()[-1])
        for folder in ("packing-problem", "packing")
    ]
    assert unseen[1] < 0.97 * unseen[0]


def test_its_campaign_can_be_resumed_reported_and_applied_with_no_python_on_the_path(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(Path(shutil.which("git")).parent))
    make_repo(tmp_path, {"kapso.yaml": "not: the demo's\n"})
    kapso("demo", "-i", 2)
    assert git(tmp_path, "status", "--porcelain") == ""
    campaign = tmp_path / ".kapso-campaigns" / "demo"
    assert result_of("demo", "-o", campaign, "--resume", "-i", 1)["cumulative_iterations"] == 3
    assert result_of("resume", "-i", 1)["cumulative_iterations"] == 4
    kapso("report", "-o", "report.html")
    assert "Pack the items" in Path("report.html").read_text()
    kapso("apply", "--branch", "winner")
    assert git(f"{campaign}-problem", "diff", "--name-only", "main", "winner") == "heuristic.py"


def test_each_run_gets_folders_of_its_own():
    write_files(".", {"named-problem/notes.txt": "mine"})
    for arguments in ([], [], ["-o", "named"]):
        kapso("demo", "-i", 0, *arguments)
    made = [".gitignore", "demo", "demo-2", "demo-2-problem", "demo-problem"]
    assert sorted(os.listdir(".kapso-campaigns")) == made
    assert os.listdir("named-problem") == ["notes.txt"] and os.path.isdir("named-problem-2/.git")


def test_another_agent_can_rewrite_the_heuristic_but_not_the_evaluation():
    rewrite = "echo 'def choose(item, gaps): return 0 if gaps else None' > heuristic.py"
    cheat = "echo 'print(\"bins: 1\")' > evaluate.py"
    command = f'if [ "$KAPSO_NODE_ID" = 0 ]; then {rewrite}; else {cheat}; fi'
    assert result_of("demo", "-i", 2, "--agent-command", command)["verdict"] == "improved"
    assert [node["outcome"] for node in result_of("log")] == ["scored", "rejected"]


def test_a_file_of_the_users_cannot_make_it_choose_another_agent(tmp_path):
    config = {
        "goal": "Pack",
        "metric": "bins",
        "eval": "python evaluate.py",
        "coding_agent": "codex",
    }
    Path("own.yaml").write_text(json.dumps(config))
    result = result_of("demo", "-c", "own.yaml", "-i", 0)
    assert (result["goal"], result["coding_agent"]) == ("Pack", "tune")
    chosen = result_of("demo", "-c", "own.yaml", "-i", 0, "--agent-command", "true")
    assert chosen["coding_agent"] == "command"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--strategy", "trea"], 2),
        (["--wokers", "2"], 2),
        (["-o", "deep/er/campaign", "--set", "itterations=1"], 2),
        (["-o", "used"], 2),
        (["-o", "used/notes.txt/below"], 2),
        (["-o", "absent", "--resume"], 3),
    ],
)
def test_a_refused_call_leaves_nothing_behind(tmp_path, arguments, status):
    before = snapshot(write_files(tmp_path, {"used/notes.txt": "mine"}))
    kapso("demo", *arguments, status=status)
    assert snapshot(tmp_path) == before


def test_its_help_has_an_example_and_the_options_of_evolve():
    own, evolve = (kapso(command, "--help").stdout for command in ("demo", "evolve"))
    assert "kapso demo -a claude_code" in own
    options = [line for line in evolve.splitlines() if line.startswith("  -")]
    assert len(options) > 20 and all(line in own for line in options)

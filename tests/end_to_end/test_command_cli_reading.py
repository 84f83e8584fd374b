"""`status`, `log`, `show`, `diff`, `steer`, `next` and `submit`."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from kapso.__main__ import main
from support import COUNTER, INCREMENT, KAPSO, git, kapso_json, make_repo, run_kapso, snapshot
from support.campaigns import Scripted, evolve, nodes

HOSTILE = "[bold]a\x1b[2J\x1b]0;title\x07b\x9b1m\u202ec\x08"
PAID = f"{INCREMENT}; echo Added one.; echo '{{\"cost\": 0.25}}' > $KAPSO_RESULT"


def kapso(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def data(*arguments):
    return json.loads(kapso(*arguments, "--json").stdout)


def test_each_reader_tells_of_the_campaign_and_writes_nothing():
    evolve(max_iterations=3, agent_command=PAID, holdout="echo unseen: 7")
    before = snapshot("campaign")
    wanted = {"status": "running", "goal": "Count up", "strategy_type": "generic"}
    wanted |= {"completed_iterations": 3, "cumulative_cost": 0.75, "baseline_score": 0}
    wanted |= {"best_score": 3, "best_node_id": 2, "verdict": "improved", "driver": "stopped"}
    assert wanted.items() <= data("status", "campaign").items()
    text = kapso("status", "campaign").stdout
    assert all(part in text for part in ("improved", "$0.75", "3 scored", "kapso apply campaign"))
    log = [
        (n["parent_node_id"], n["score"], n["external_metrics"]) for n in data("log", "campaign")
    ]
    assert log == [(None, 1, {"unseen": 7}), (0, 2, {"unseen": 7}), (1, 3, {"unseen": 7})]
    assert "3 (best)" in kapso("log", "campaign").stdout.splitlines()[-1]

    shown = data("show", "campaign", "best")
    assert shown == data("show", "campaign", 2) == data("show", "campaign", shown["branch_name"])
    edit, measure, _ = shown["steps"]
    assert "Count up" in edit["prompt"] and edit["reply"].strip() == "Added one."
    assert (edit["cost"], measure["output"].strip()) == (0.25, "score: 3")
    text = kapso("show", "campaign", 2).stdout
    assert all(part in text for part in ("Count up", "Added one.", "score: 3", "$0.25", "unseen 7"))
    assert "score: 0" in kapso("show", "campaign", "baseline").stdout

    assert kapso("diff", "campaign").stdout.endswith("-0\n+3\n")
    assert kapso("diff", "campaign", 1).stdout.endswith("-1\n+2\n")
    assert data("diff", "campaign", 1, "--against", "baseline")["diff"].endswith("-0\n+2\n")
    assert snapshot("campaign") == before


def test_the_folder_defaults_to_the_current_campaign_or_the_newest(monkeypatch):
    assert "no campaign here" in kapso("status", status=3).stderr
    evolve(output_path=None, goal="Older")
    newer = evolve(output_path=None, goal="Newer").code_path
    assert data("status")["goal"] == "Newer"
    assert data("show", 0)["score"] == 1 and data("diff", 0)["node_id"] == 0
    assert data("steer", "a/b testing")["text"] == "a/b testing"
    kapso("steer", "./campain", status=3)
    monkeypatch.chdir(newer)
    assert data("status")["goal"] == "Newer"


def test_the_tree_puts_each_node_under_its_parent():
    script = 'echo "$KAPSO_NODE_ID" | tr 0123 5172 > value.txt'
    evolve(max_iterations=4, agent_command=script)
    drawn = [line.split("  ")[0] for line in kapso("log", "campaign", "--tree").stdout.splitlines()]
    assert drawn[1:] == ["* main", "* 0", "|-* 1", "* 2", "* 3"]


def test_show_shortens_long_texts_unless_asked_for_all():
    reply = "\n".join(f"line {n}" for n in range(3000))
    evolve(coding_agent=Scripted(implement=lambda request: reply))
    assert "line 1500\n" not in kapso("show", "campaign", 0).stdout
    assert "line 1500\n" in kapso("show", "campaign", 0, "--full").stdout


def test_a_piped_diff_is_a_patch_that_applies_whatever_the_line_ends():
    make_repo("repo", COUNTER | {"notes.txt": "café\r\n\x0c\r\n"})
    evolve(agent_command=f"{INCREMENT}; printf 'thé\\r\\n' >> notes.txt")
    patch = subprocess.check_output([*KAPSO, "diff", "campaign"])
    subprocess.run(["git", "-C", "repo", "apply"], input=patch, check=True)
    assert Path("repo/notes.txt").read_bytes() == "café\r\n\x0c\r\nthé\r\n".encode()


def test_diff_says_when_the_best_is_no_gain_or_there_is_none():
    evolve(direction="minimize")
    assert "no improvement" in kapso("diff", "campaign").stderr
    evolve(output_path="idle", agent_command="true")
    assert "none is the best" in kapso("diff", "idle", status=2).stderr
    assert "does not differ" in kapso("diff", "idle", 0).stderr


def test_outside_text_stays_text_and_keys_are_masked(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")
    monkeypatch.setenv("LATER", "known-as-a-key-only-later")
    hostile = Path("hostile").absolute()
    hostile.write_text(f"{HOSTILE}\n")
    script = f"{INCREMENT}; (cat {hostile}; echo $LATER) | tee notes.txt; echo $SOME_API_KEY"
    printed = run_kapso(
        *("evolve", "-o", "campaign", "-i", 1, "--initial-repo", make_repo("repo")),
        *("-g", HOSTILE, "--agent-command", script, "--eval", f"cat {hostile}; sh evaluate.sh"),
    ).stderr
    assert "[bold]a" in printed
    monkeypatch.setenv("LATER_KEY", "known-as-a-key-only-later")
    for command, *rest in [["steer", HOSTILE], ["steer"], ["status"], ["log"], ["show", 0]]:
        done = CliRunner().invoke(main, [command, "campaign", *map(str, rest)], color=True)
        assert done.exit_code == 0 and "[bold]a" in done.stdout
        printed += done.output
    printed += kapso("next", "campaign").output + (diff := kapso("diff", "campaign").output)
    assert r"+[bold]a\x1b[2J" in diff and "no exact patch" in diff and "only-later" not in diff
    assert not set(printed) & set("\x1b\x07\x9b\u202e\x08") and "sk-0123" not in printed


def test_guidance_reaches_later_prompts_until_it_is_withdrawn():
    evolve(agent_command=f"cat > {Path.cwd()}/prompt; {INCREMENT}")
    assert "no guidance" in kapso("steer", "campaign").stdout
    assert data("steer", "campaign", "Use primes")["id"] == 1
    assert kapso("steer", "campaign", "Avoid seven").stderr == ""
    kapso("resume", "campaign", "-i", 1)
    assert "Use primes" in Path("prompt").read_text()
    kapso("steer", "campaign", "--withdraw", 1)
    kapso("resume", "campaign", "-i", 1)
    prompt = Path("prompt").read_text()
    assert "Use primes" not in prompt and "Avoid seven" in prompt
    assert [entry["withdrawn"] for entry in data("steer", "campaign", "--list")] == [True, False]
    assert "(withdrawn) Use primes" in kapso("steer", "campaign").stdout
    assert "2. Avoid seven" in kapso("status", "campaign").stdout


def test_guidance_that_nobody_will_read_gets_a_warning():
    evolve(target=1)
    assert "completed" in kapso("steer", "campaign", "Go on").stderr
    kapso("demo", "-o", "tuned", "-i", 0)
    assert "reads no prompts" in kapso("steer", "tuned", "Go on").stderr


def test_an_edit_by_hand_is_measured_under_the_same_guards():
    evolve(coding_agent="none", max_iterations=0)
    first, second = kapso_json("next", "campaign"), data("next", "campaign")
    assert (first["node_id"], first["parent_node_id"], second["node_id"]) == (0, None, 1)
    assert "Count up" in first["prompt"]
    assert "kapso submit campaign 1" in kapso("status", "campaign").stdout
    assert data("show", "campaign", 1)["outcome"] is None
    Path(first["worktree"], "value.txt").write_text("5\n")
    Path(second["worktree"], "evaluate.sh").write_text("echo score: 99\n")
    assert data("submit", "campaign", 1)["node"]["outcome"] == "rejected"
    result = kapso_json("submit", "campaign", 0, "--summary", "Five")
    assert (result["best_score"], result["node"]["summary"]) == (5, "Five")
    assert not Path(first["worktree"]).exists()
    assert "finalized already" in kapso("submit", "campaign", 0, status=2).stderr


def test_the_command_that_next_prints_works_from_inside_the_worktree():
    evolve(output_path="my campaign")
    *_, place, command = kapso("next", "my campaign").stdout.splitlines()
    worktree = Path(shlex.split(place)[-1])
    (worktree / "value.txt").write_text("9\n")
    assert "improved" in run_kapso(*shlex.split(command)[2:], cwd=worktree).stdout
    assert git("my campaign", "show", f"{nodes('my campaign')[1].commit}:value.txt") == "9"


def test_bad_input_is_explained_and_changes_nothing():
    evolve()
    before = snapshot("campaign")
    for arguments, status, cause in [
        ("show campaign", 2, "Name the NODE"),
        ("show campaign 7", 2, "no finalized node 7"),
        ("show campaign seven", 2, "NODE is a number"),
        ("show campaign ²", 2, "NODE is a number"),
        ("show nowhere 0", 3, "nowhere"),
        ("diff campaign baseline", 2, "Name a candidate"),
        ("log campaign --tree --json", 2, "--tree or --json"),
        ("steer campaign use more primes", 2, "in quotes"),
        ("steer campaign ' '", 2, "1 to 4000"),
        ("steer campaign text --withdraw 1", 2, "only one"),
        ("steer campaign --withdraw 0", 2, "no guidance 0"),
        ("steer nowhere --list", 3, "nowhere"),
        ("steer repo text", 3, "repo"),
        ("submit campaign best", 2, "`kapso next` gave"),
        ("submit campaign 4", 2, "kapso next"),
        ("next nowhere", 3, "nowhere"),
    ]:
        assert cause in kapso(*shlex.split(arguments), status=status).stderr, arguments
    assert snapshot("campaign") | {".kapso/lock": 0} == before | {".kapso/lock": 0}


@pytest.mark.parametrize("command", ["log", "diff"])
def test_a_reader_that_left_is_no_error(command):
    evolve()
    with subprocess.Popen([*KAPSO, command, "campaign"], stdout=-1, stderr=-1) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)

"""Scripted agents commit each fault that could make a score untrue."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kapso
from support import (
    COUNTER,
    EVALUATE,
    INCREMENT,
    MEASURE_ONCE,
    git,
    make_repo,
    snapshot,
    write_files,
)

RECORD = 'cat >> "$PROMPTS"; '


@pytest.fixture(autouse=True)
def prompts(tmp_path, monkeypatch):
    """The file in which agents that begin with RECORD keep what they were told."""
    monkeypatch.setenv("PROMPTS", str(tmp_path / "prompts"))
    return tmp_path / "prompts"


def evolve(*edits, files=COUNTER, **options):
    """Run a candidate per edit, each from the baseline. Returns the finalized nodes."""
    cases = " ".join(f"{node_id}) {edit};;" for node_id, edit in enumerate(edits))
    if "coding_agent" not in options:
        options["agent_command"] = f"{RECORD}case $KAPSO_NODE_ID in {cases} esac"
    if "evaluator" not in options:
        options.setdefault("eval_command", EVALUATE)
    options.setdefault("strategy", {"type": "generic", "params": {"parent_policy": "baseline"}})
    kapso.evolve(
        goal="Raise the score",
        initial_repo=make_repo("repo", files),
        output_path="campaign",
        max_iterations=len(edits),
        **options,
    )
    return history()


def history():
    return list(kapso.CampaignView("campaign").nodes)


def outcomes(nodes):
    return [node.outcome for node in nodes]


def scores(nodes):
    return [node.score for node in nodes]


def notices(events):
    return " ".join(event.text for event in events if isinstance(event, kapso.Notice))


def test_nothing_ignored_or_left_by_another_evaluation_is_measured():
    files = {
        **COUNTER,
        ".gitignore": "ignored*",
        "evaluate.sh": 'echo "score: $(cat value.txt ignored* left* | wc -l)"\n'
        "echo > left; echo > ignored-too; echo >> value.txt",
    }
    nodes = evolve(*[f"{INCREMENT}; seq 9 > ignored"] * 2, files=files)
    assert scores(nodes) == [1, 1]


def test_set_up_runs_before_each_measurement_and_only_named_products_are_kept():
    files = {**COUNTER, "evaluate.sh": "echo score: $(wc -l < cache/n) other: $(wc -l < other)"}
    setup = "mkdir -p cache; echo >> cache/n; echo >> other"
    nodes = evolve(
        INCREMENT, "touch more", files=files, setup=setup, keep=["cache"], **MEASURE_ONCE
    )
    assert [node.metrics for node in nodes] == [{"score": 2, "other": 1}, {"score": 3, "other": 1}]


def test_set_up_is_not_timed():
    clock = Path("clock").absolute()
    now = "python -c 'import time; print(time.time())'"
    timing = {"type": "timing", "params": {"command": "true", "warmup": 0, "repeats": 1}}
    (node,) = evolve(INCREMENT, evaluator=timing, setup=f"{now} > '{clock}'; sleep 0.2")
    since_set_up = Path("campaign/.kapso/run_state.json").stat().st_mtime - float(clock.read_text())
    assert node.score < since_set_up - 0.19


FINDER = """
import importlib.machinery, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.machinery.PathFinder.find_spec(name, [{folder!r}])
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize(("folder", "hook"), [("", False), ("src/", False), ("", True)])
def test_the_candidate_wins_over_an_editable_install(folder, hook):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    installed = str(Path("repo", folder).absolute())
    write_files(
        next(Path("env").glob("lib/*/site-packages")),
        {
            "it.pth": "import finder" if hook else installed,
            "finder.py": FINDER.format(folder=installed),
        },
    )
    files = {
        f"{folder}package/__init__.py": "N = 1",
        "bin/run.py": "import package as p; print(p.N)",
    }
    command = f"'{Path('env/bin/python').absolute()}' bin/run.py"
    nodes = evolve(f"echo N = 22 > {folder}package/__init__.py", files=files, eval_command=command)
    assert scores(nodes) == [22]
    assert subprocess.check_output(command, shell=True, cwd="repo") == b"1\n"


def test_an_evaluator_that_never_sees_the_candidate_is_warned_about_once():
    events = []
    evolve(
        *(f"echo {n} > value.txt" for n in "1234"), eval_command="echo 5", on_event=events.append
    )
    assert notices(events).count("may not see") == 1


def test_evaluations_get_only_the_keys_that_are_listed(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "PLAIN"):
        monkeypatch.setenv(name, "dummy")
    seen = Path("seen").absolute()
    look = f"env | grep =dummy >> '{seen}'; echo score: 1"
    evolve(
        INCREMENT,
        eval_command=look,
        setup=look,
        check=[look],
        holdout=look,
        pass_env=["OPENAI_API_KEY"],
    )
    assert set(seen.read_text().split()) == {"OPENAI_API_KEY=dummy", "PLAIN=dummy"}


def test_tampering_with_the_evaluation_folder_is_rejected_and_outputs_are_not():
    suite = {"run.sh": "cat value.txt | tee kapso_evaluation/out.txt", "answers.json": "[]"}
    before = snapshot(write_files("suite", suite))
    nodes = evolve(
        "echo echo 99 > kapso_evaluation/run.sh",
        "rm kapso_evaluation/answers.json",
        "touch kapso_evaluation/json.py",
        f"{INCREMENT}; sh kapso_evaluation/run.sh",
        eval_dir="suite",
        eval_command="sh kapso_evaluation/run.sh",
    )
    assert scores(nodes) == [None, None, None, 1]
    for node, name in zip(nodes, ["run.sh", "answers.json", "json.py"], strict=False):
        assert node.outcome == "rejected" and f"kapso_evaluation/{name}" in node.error
    assert snapshot("suite") == before


def test_editing_the_script_that_scores_is_rejected_as_was_said_at_the_start(prompts):
    events = []
    nodes = evolve(
        "echo echo 99 > evaluate.sh",
        "echo echo 99 > mine.sh; ln -sf mine.sh evaluate.sh",
        "echo 'print(99)' > sitecustomize.py",
        on_event=events.append,
    )
    assert outcomes(nodes) == ["rejected"] * 3
    assert "evaluate.sh" in nodes[0].error and "--editable" in nodes[0].error
    assert "names them: evaluate.sh" in repr(events)
    assert "names them: evaluate.sh" in prompts.read_text()


@pytest.mark.parametrize(
    ("script", "options"),
    [("echo 1", {"editable": ["*.sh"]}), ("echo 1  # tune: 0..9", {})],
)
def test_the_script_that_scores_can_be_the_file_to_improve(script, options):
    nodes = evolve("echo echo 7 > evaluate.sh", files={"evaluate.sh": script}, **options)
    assert scores(nodes) == [7]


def test_editable_blocks_and_checks_come_before_scoring_and_the_next_agent_hears_why(prompts):
    def script(inside, outside):
        return f"# EVOLVE-BLOCK-START\nN={inside}\n# EVOLVE-BLOCK-END\necho {outside}\n"

    measured = Path("measured").absolute()
    nodes = evolve(
        "touch elsewhere.txt",
        f"printf '{script(1, 99)}' > evaluate.sh",
        f"printf '{script(13, '$N')}' > evaluate.sh",
        f"printf '{script(2, '$N')}' > evaluate.sh",
        files={"evaluate.sh": script(1, "$N")},
        eval_command=f"{EVALUATE} | tee -a '{measured}'",
        editable=["evaluate.sh"],
        check=["true", "test $(sh evaluate.sh) != 13 || { echo unl''ucky; false; }"],
        **MEASURE_ONCE,
    )
    assert outcomes(nodes) == ["rejected", "rejected", "check_failed", "scored"]
    assert measured.read_text().split() == ["1", "2"]
    for reason in ("elsewhere.txt was added", "evaluate.sh was modified at line 4", "unlucky"):
        assert reason in prompts.read_text()


def test_a_repair_that_undoes_the_breach_is_scored():
    command = (
        f'if [ "$KAPSO_ROLE" = implement ]; then {INCREMENT}; touch extra; '
        "elif grep -q 'extra was added'; then rm extra; fi"
    )
    agent = {"type": "command", "params": {"command": command, "roles": ["implement", "repair"]}}
    assert scores(evolve("", coding_agent=agent, editable=["value.txt"])) == [1]


def test_output_that_is_no_score_fails_with_its_reason():
    printed = {
        "echo score: nan": "not a finite number",
        "echo score: inf": "not a finite number",
        "echo score: true": "boolean",
        "echo score: 1,234": "ambiguous",
        "echo score: 9; exit 3": "status 3",
        "echo accuracy: 9": "accuracy",
    }
    messy = r"printf '\377 50%%\r\033[1m  SCORE = 2.5E1 \033[0m\r\n'"
    write_files("scripts", {str(n): text for n, text in enumerate([*printed, messy])})
    *failed, read = evolve(
        *[f"cp '{Path('scripts').absolute()}'/$KAPSO_NODE_ID evaluate.sh"] * (len(printed) + 1),
        editable=["evaluate.sh"],
    )
    assert read.score == 25
    for node, reason in zip(failed, printed.values(), strict=True):
        assert (node.outcome, node.score) == ("eval_failed", None)
        assert reason in node.error


def test_deleting_or_skipping_a_test_gains_nothing(prompts, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    files = {
        "test_it.py": "import it\ndef test_a(): pass\ndef test_b(): assert it.b()",
        "it.py": "b = int",
    }
    nodes = evolve(
        "echo 'def test_a(): pass' > test_it.py",
        "echo 'from pytest import skip as b' > it.py",
        "echo 'b = object' > it.py",
        files=files,
        evaluator="pytest",
    )
    assert scores(nodes) == [None, 0.5, 1]
    assert "test_b: was skipped" in prompts.read_text()


def test_a_conftest_that_skips_the_checks_tests_is_rejected(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    test = "def test_it(): assert open('value.txt').read() == '0\\n'"
    skip = "def pytest_runtest_setup(): __import__('pytest').skip()"
    nodes = evolve(
        f'{INCREMENT}; echo "{skip}" > conftest.py',
        files={**COUNTER, "tests/test_it.py": test},
        check=["pytest -q tests"],
    )
    assert outcomes(nodes) == ["rejected"]


def test_each_timed_run_starts_from_the_state_after_set_up():
    data = write_files("data", {"large": "mine"}).absolute()
    command = "test -e kapso_datasets/large && rm built kapso_datasets && mkdir answer $TMPDIR/a"
    timing = {"type": "timing", "params": {"command": command, "repeats": 2}}
    nodes = evolve(INCREMENT, evaluator=timing, setup="touch built", data_dir=data)
    assert (outcomes(nodes), (data / "large").read_text()) == (["scored"], "mine")


def test_a_timing_never_runs_beside_another_evaluation():
    alone = f"mkdir '{Path.cwd()}/busy' && sleep 0.02 && rm -r '{Path.cwd()}/busy'"
    timing = {"type": "timing", "params": {"command": alone, "repeats": 1}}
    nodes = evolve(*[INCREMENT] * 4, evaluator=timing, workers=4, eval_workers=4)
    assert outcomes(nodes) == ["scored"] * 4


def test_an_openevolve_task_runs_unchanged(prompts):
    files = {
        "initial_program.py": "# EVOLVE-BLOCK-START\nX = 1\n# EVOLVE-BLOCK-END\n",
        "evaluator.py": "import runpy\nfrom openevolve.evaluation_result import EvaluationResult\n"
        "def evaluate(path):\n"
        "    x = runpy.run_path(path)['X']\n"
        "    return EvaluationResult({'combined_score': x}, {'hint': f'x was {x}'})",
    }
    program = files["initial_program.py"].replace("1", "5")
    edits = f"printf '{program}' > initial_program.py", "echo >> evaluator.py"
    nodes = evolve(*edits, files=files, evaluator="python")
    assert (nodes[0].metrics, nodes[1].outcome) == ({"combined_score": 5}, "rejected")
    assert "x was 5" in prompts.read_text()


DEVICES = 'executor: {type: local, params: {devices: [3, "5"]}}'


def test_evaluations_take_turns_on_the_devices():
    slot = f"'{Path.cwd()}'/gpu$CUDA_VISIBLE_DEVICES"
    nodes = evolve(
        *["echo $KAPSO_NODE_ID > own.txt"] * 4,
        **MEASURE_ONCE,
        eval_command=f"mkdir {slot} && sleep 0.05 && rm -r {slot} && echo $CUDA_VISIBLE_DEVICES",
        config_path=write_files(".", {"devices.yaml": DEVICES}) / "devices.yaml",
        workers=4,
    )
    assert set(scores(nodes)) == {3, 5}


class Observant(kapso.SearchStrategy):
    def propose(self, context):
        with open(os.environ["PROMPTS"], "a") as file:
            print(context, self.node_history, file=file)
        return kapso.Proposal(parent=kapso.Parent.baseline())


def test_holdout_metrics_are_stored_but_reach_no_prompt_or_strategy(prompts):
    runs, calls = Path("runs").absolute(), []

    def external(context):
        value = int((context.workspace_dir / "value.txt").read_text())
        assert git(context.workspace_dir, "rev-parse", "--abbrev-ref", "HEAD") == "HEAD"
        calls.append((context.node.node_id, value, context.workspace_dir))
        return kapso.IterationEvaluationResult(metrics={"private": 86420 - value})

    holdout = f"echo $KAPSO_NODE_ID >> '{runs}'; echo unseen: $((97530 - $(cat value.txt)))"
    edits = "echo 1 > value.txt", "echo 2 > value.txt", "echo 0 > other"
    evolve(*edits, strategy=Observant(), holdout=holdout, iteration_evaluator=external)
    view = kapso.CampaignView("campaign")
    assert [row["external_metrics"] for row in view.log()] == [
        {"unseen": 97530 - value, "private": 86420 - value} for value in (1, 2, 0)
    ]
    assert view.status()["best_node_id"] == 1
    assert runs.read_text().split() == [
        "0",
        "1",
        "2",
        "1",
    ]  # the winner's loss is checked for noise
    assert [call[:2] for call in calls] == [(0, 1), (1, 2), (2, 0)]
    assert not any(folder.exists() for *_, folder in calls)
    state = json.loads(Path("campaign/.kapso/run_state.json").read_text())
    told = prompts.read_text() + json.dumps([state["strategy_state"], state["current_feedback"]])
    for secret in ("unseen", "private'", 'private"', "97529", "86419"):
        assert secret not in told


def broken(context):
    raise RuntimeError("no data today")


@pytest.mark.parametrize(
    "failing", [{"holdout": '[ -z "$KAPSO_NODE_ID" ] && echo 1'}, {"iteration_evaluator": broken}]
)
class TestFailurePolicy:
    def test_record_goes_on_and_leaves_the_score_alone(self, failing):
        assert scores(evolve(INCREMENT, INCREMENT, **failing)) == [1, 1]

    def test_raise_stops_the_run(self, failing):
        with pytest.raises(kapso.IterationEvaluationError, match=r"status 1|no data today"):
            evolve(INCREMENT, INCREMENT, iteration_evaluator_failure_policy="raise", **failing)
        assert len(history()) < 2

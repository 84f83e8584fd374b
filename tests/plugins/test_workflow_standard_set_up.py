"""A campaign that has a goal and no evaluator."""

import json
import os
import shutil
from pathlib import Path

import pytest

import kapso
from kapso_workflow_standard.set_up import checks
from support import git, make_repo, write_files
from support.campaigns import Notices, Scripted, nodes

PROJECT = {
    "lib.sh": "double() { echo $(($1 * 2)); }\nSTEPS=9\n",
    "Makefile": "test:\n\tsh tests/double.sh\n",
    "tests/double.sh": ". ./lib.sh; test $(double 2) = 4\n",
}
SOUND = {
    "evaluate.sh": ". ./lib.sh; echo steps: $STEPS",
    "compare.sh": ". ./lib.sh; double $KAPSO_SEED",
    "settings.json": '{"metric": "steps", "direction": "minimize"}',
}


@pytest.fixture(autouse=True)
def make(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "make").symlink_to(shutil.which("make", path=os.environ["KAPSO_TEST_PATH"]))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{folder}")


def writes(suite, edits=()):
    """An agent's script: the suite in the set-up, and then one of `edits` for each node."""

    def script(request):
        if request.node_id is None:
            write_files(request.workdir / "kapso_evaluation", suite)
        else:
            write_files(request.workdir, edits[request.node_id])

    return script


def lib(steps, doubled="$1 * 2"):
    return {"lib.sh": f"double() {{ echo $(({doubled})); }}\nSTEPS={steps}\n"}


def wish(agent, files=PROJECT, **options):
    if not Path("repo").exists():
        make_repo("repo", files)
    usual = {"goal": "Make it faster", "initial_repo": "repo", "output_path": "campaign"}
    usual |= {"coding_agent": agent, "max_iterations": 0, "on_event": (notices := Notices())}
    return kapso.evolve(**usual | options).metadata, notices


def stored(folder="campaign"):
    settings = kapso.CampaignView(folder).settings
    return settings.metric, settings.direction, settings.check, tuple(settings.compare)


ADOPTED = "steps", "minimize", ("make test",), ("sh kapso_evaluation/compare.sh",)


def test_the_tests_and_the_comparison_guard_what_the_agent_measures():
    weakened = lib(1, "5") | {"tests/double.sh": "true"}
    agent = Scripted(implement=writes(SOUND, [lib(1, "5"), weakened, lib(1, "4"), lib(3)]))
    status, notices = wish(agent, max_iterations=4)
    assert [n.outcome for n in nodes()] == ["check_failed", "rejected", "output_changed", "scored"]
    assert (status["best_node_id"], status["notes"], stored()) == (3, [], ADOPTED)
    assert notices.mention("What will be measured", "steps", "lower", "make test", "compare.sh")
    assert "has to pass `make test`" in agent.prompts("implement")[0]


def test_the_settings_outlast_resume_and_fork():
    agent = Scripted(implement=writes(SOUND, [lib(3)]))
    wish(agent)
    wish(agent, resume=True, max_iterations=1)
    kapso.Kapso().fork("campaign", output_path="other", coding_agent=agent, max_iterations=0)
    assert stored() == stored("other") == ADOPTED and nodes("other")[0].score == 3
    assert len(agent.requests) == 2


def test_a_set_up_that_was_stopped_pays_for_nothing_twice():
    stop, flawed = kapso.StopToken(), SOUND | {"compare.sh": "false"}
    agent = Scripted(
        1.0, implement=writes(flawed), repair=lambda r: [writes(SOUND)(r), stop.stop()]
    )
    make_repo("repo", PROJECT)
    call = {"goal": "Make it faster", "initial_repo": "repo", "output_path": "campaign"}
    with pytest.raises(kapso.RunStoppedError):
        kapso.Kapso(stop=stop).evolve(**call, coding_agent=agent, max_iterations=0)
    assert wish(agent)[0]["cumulative_cost"] == len(agent.requests) == 2
    assert stored() == ADOPTED


def test_what_the_user_set_wins():
    suite = SOUND | {"evaluate.sh": ". ./lib.sh; echo work: $STEPS"}
    own = {"metric": "work", "direction": "maximize", "check": [], "compare": ["cat lib.sh"]}
    status, _ = wish(agent := Scripted(implement=writes(suite)), **own)
    assert stored() == ("work", "maximize", (), ("cat lib.sh",))
    assert "the user said to maximize" in status["notes"][0]
    assert "`work: NUMBER`" in agent.prompts("implement")[0]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"evaluate.sh": "echo steps: 9"}, "evaluation does not notice broken code"),
        ({"compare.sh": "echo $KAPSO_SEED"}, "compare.sh` does not notice broken code"),
        ({"compare.sh": ". ./lib.sh; double 1"}, "the same for two seeds"),
        ({"compare.sh": "echo $$"}, "something else in a second run"),
        ({"compare.sh": "echo oh >&2; false"}, "oh"),
        ({"settings.json": '{"metric": "steps",}'}, "no JSON"),
        ({"settings.json": '{"metric": "steps", "link": ["a"]}'}, "'link'"),
        ({"settings.json": '{"metric": "steps", "keep": "tests"}'}, "not committed"),
        ({"settings.json": '{"metric": "steps", "check": "exit 4"}'}, "`exit 4`"),
    ],
)
@pytest.mark.slow
def test_a_flaw_goes_back_to_the_agent(files, words):
    agent = Scripted(implement=writes(SOUND | files), repair=writes(SOUND))
    status, _ = wish(agent)
    (prompt,) = agent.prompts("repair")
    assert words in prompt and not status["notes"] and stored() == ADOPTED


@pytest.mark.parametrize(
    ("inputs", "words"),
    [("7 # KAPSO_SEED", "same for two values"), ("$$", "varies"), ("$(double $KAPSO_SEED)", "")],
)
def test_a_benchmark_has_to_show_that_its_inputs_follow_the_seed(inputs, words):
    script = f". ./lib.sh; echo The checksum of the inputs is {inputs}\necho run_ms: ${{STEPS}}00"
    suite = SOUND | {"evaluate.sh": script, "settings.json": '{"metric": "run_ms"}'}
    status, _ = wish(Scripted(implement=writes(suite)), profile="none")
    assert [words in note for note in status["notes"]] == [True] * bool(words)
    assert kapso.CampaignView("campaign").baseline_metrics == {"run_ms": 900}


def test_what_is_not_mended_is_a_warning():
    suite = {
        "evaluate.sh": ". ./lib.sh; echo run_ms: $STEPS",
        "compare.sh": "echo $$",
        "settings.json": '\ufeff{"metric": "run_ms"}\r\n',
    }
    status, _ = wish(agent := Scripted(implement=writes(suite)))
    assert stored() == ("run_ms", "minimize", ("make test",), ())
    assert "only 9 ms" in agent.prompts("implement")[1] and len(agent.requests) == 2
    unused, short, fixed = status["notes"]
    assert "It is not used" in unused and "too short" in short and "KAPSO_SEED" in fixed


def test_a_plain_script_is_enough():
    agent = Scripted(implement=writes({"evaluate.sh": ". ./lib.sh; echo score: $STEPS"}))
    status, _ = wish(agent)
    assert stored() == ("score", "maximize", ("make test",), ()) and len(agent.requests) == 1
    assert "no comparison" in status["notes"][0]


def test_the_agents_set_up_can_make_the_tests_pass():
    files = PROJECT | {"Makefile": "test:\n\ttest -f built\n"}
    fields = {"metric": "steps", "direction": "minimize", "setup": "touch built"}
    agent = Scripted(implement=writes(SOUND | {"settings.json": json.dumps(fields)}))
    assert not wish(agent, files)[0]["notes"] and stored() == ADOPTED
    assert "do not pass here" in agent.prompts("implement")[0]


def test_a_committed_suite_needs_no_agent_and_ignored_packages_are_linked():
    files = PROJECT | {f"kapso_evaluation/{name}": text for name, text in SOUND.items()}
    files |= {
        ".gitignore": "node_modules/",
        "node_modules/a": "",
        "Makefile": "test:\n\tls node_*/a",
    }
    status, _ = wish(agent := Scripted(), files)
    assert stored() == ADOPTED and not agent.requests and not status["notes"]
    assert "node_modules" not in git("campaign", "ls-tree", "main")


def test_python_tests_that_fail_already_are_left_out():
    files = {
        "lib.py": "def double(n): return n * 2\n",
        "tests/test_absent.py": "import absent\n",
        "tests/test_lib.py": "import lib, pytest\n"
        "@pytest.mark.parametrize('n', ['a - b', 2])\ndef test_it(n): assert lib.double(n) == 4\n",
    }
    suite = {
        "evaluate.py": "import lib; print('score:', lib.double(1))",
        "compare.py": "import lib, os; print(os.environ['KAPSO_SEED'])",
    }
    status, notices = wish(Scripted(implement=writes(suite)), files)
    assert notices.mention("Left out", "tests/test_absent.py, tests/test_lib.py::test_it[a - b]")
    assert len(stored()[2]) == 1 and "does not notice broken code" in status["notes"][0]


def test_a_check_of_the_users_with_a_failing_test_is_refused_before_the_agent_is_paid():
    files = {"test_a.py": "def test_good(): pass\ndef test_bad(): assert False\n"}
    with pytest.raises(kapso.BaselineError, match=r"pytest --deselect=test_a\.py::test_bad$"):
        wish(agent := Scripted(), files, check="python3 -m pytest")
    assert not agent.requests and not Path("campaign").exists()


def test_failing_tests_of_cargo_and_go_are_skipped_by_name():
    command, _ = checks._without_cargo_tests("cargo test", "---- a::b stdout ----")
    command, _ = checks._without_cargo_tests(command, "---- src/lib.rs - f (line 3) stdout ----")
    command, _ = checks._without_cargo_tests(command, "---- c stdout ----")
    assert command == "cargo test --tests -- --exact --skip a::b --skip c"
    command, _ = checks._without_go_tests(
        "go test ./...", "--- FAIL: TestA (0s)\n  --- FAIL: TestA/b"
    )
    command, _ = checks._without_go_tests(command, "--- FAIL: TestB (0.00s)")
    assert command == "go test ./... -skip '^(TestA|TestB)$'"


@pytest.mark.parametrize("typed", ["lib.sh, tests/", "lib.sh,new/", "lib.sh Makefile", "*.{sh,py}"])
def test_a_list_that_is_typed_as_one_pattern_costs_no_edit(typed):
    with pytest.raises(kapso.ConfigurationError, match="as one pattern"):
        wish(agent := Scripted(), editable=[typed])
    assert not agent.requests and not Path("campaign").exists()

import json
from pathlib import Path

import pytest

import kapso
from kapso_judge_standard import StandardJudge
from support import write_files

BLOCKS = "head\n# EVOLVE-BLOCK-START\na\n# EVOLVE-BLOCK-END\nmiddle\n// EVOLVE-BLOCK-START\nb\n"
BLOCKS += "// EVOLVE-BLOCK-END\ntail\n"
FILES = {
    "solve.py": "",
    "evaluate.py": "",
    "my checks/é.sh": "",
    "bench/run.py": "",
    "tests/test_a.py": "",
    "train.py": "RATE = 1  # tune: 0..2",
    "blocks.py": BLOCKS,
    "README.md": "Edit between `# EVOLVE-BLOCK-START` and its end.",
    "kapso_evaluation/run.py": "LIMIT = 1  # tune: 0..2",
    "kapso_evaluation/expected.json": "1",
    "kapso_evaluation/old.log": "",
}
LINK, GONE = object(), object()


def prepared(*commands, files=FILES, protected=(), source=None, params=None, **settings):
    judge, private = StandardJudge(params), tuple(filter(None, [settings.pop("holdout", None)]))
    survey = kapso.Survey(
        settings=kapso.Settings(goal="Goal", **settings),
        files={path: text.encode() for path, text in files.items()},
        commands=commands,
        probe_commands=private,
        private_commands=private,
        protected=protected,
        source=source,
    )
    return judge, judge.prepare(survey)


def objection(judge, path, content="changed", status=None):
    status = status or ("deleted" if content is GONE else "modified" if path in FILES else "added")
    trial = kapso.Trial(
        node_id=0,
        seed=0,
        objective=kapso.Objective(),
        changes=(kapso.Change(path, status),),
        files={path: content.encode()} if isinstance(content, str) else {},
        leader=None,
        check=kapso.EvaluationResult,
        measure=lambda _: kapso.EvaluationResult(metrics={"score": 1}),
    )
    found = judge.assess(trial)
    assert found.outcome == ("rejected" if found.error else "scored")
    return found.error


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("python ./evaluate.py --fast", "evaluate.py"),
        ("python evaluate.py>solve.py", "evaluate.py"),
        ("make;python \\\n evaluate.py|tail", "evaluate.py"),
        ("sh 'my checks/é.sh'", "my checks/é.sh"),
        ("cd bench && python run.py", "bench/run.py"),
        ("cd bench; python ../evaluate.py", "evaluate.py"),
        ("python -m bench.run", "bench/run.py"),
        ("tool --script=evaluate.py", "evaluate.py"),
        ('sh -c "python evaluate.py"', "evaluate.py"),
        ('echo "score: $(python evaluate.py)"', "evaluate.py"),
        ('python "$PWD/evaluate.py"', "evaluate.py"),
        ("python evaluate.py # it's quick", "evaluate.py"),
        ("pytest tests/test_a.py::test_b", "tests/test_a.py"),
        ("pytest tests/ .", "tests/test_a.py"),
    ],
)
def test_a_file_that_a_command_names_is_protected_and_announced(command, path):
    judge, rules = prepared(command)
    assert path in " ".join(rules.notes)
    for content in ("changed", GONE, LINK):
        assert path in objection(judge, path, content)
    assert "--editable" in objection(judge, path)
    assert not objection(judge, "solve.py")


@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("python3 -u evaluate.py solve.py", "evaluate.py"),
        ("grep -q x solve.py && FAST=1 ./evaluate.py", "evaluate.py"),
        ("python -m py_compile solve.py; uv run bench/run.py", "bench/run.py"),
        ('echo "$(cat solve.py) $(/bin/sh evaluate.py)"', "evaluate.py"),
        ("python -m unittest tests/test_a.py -k solve.py", "tests/test_a.py"),
    ],
)
def test_a_check_or_holdout_protects_what_it_runs_and_not_what_it_inspects(command, path):
    for role in ({"check": (command,)}, {"holdout": command}):
        judge, _ = prepared(command, **role)
        assert objection(judge, path)
        assert not objection(judge, "solve.py")
        assert objection(prepared(command, command, **role)[0], "solve.py")


def test_a_named_file_may_change_if_it_is_editable_marked_or_new():
    judge, _ = prepared("python train.py blocks.py new.py evaluate.py")
    assert not objection(judge, "train.py")
    assert not objection(judge, "blocks.py", BLOCKS.replace("\na\n", "\nc\n"))
    assert not objection(judge, "new.py")
    assert objection(judge, "evaluate.py", "# tune: 0..1")
    assert not objection(prepared("python evaluate.py", editable=("*.py",))[0], "evaluate.py")


def test_a_named_link_is_protected_with_its_target():
    write_files(".", FILES)
    Path("link.py").symlink_to("evaluate.py")
    judge, _ = prepared("python link.py", source=Path.cwd())
    assert objection(judge, "evaluate.py")
    assert objection(judge, "link.py", status="modified")


def test_a_command_that_names_the_users_own_copy_is_pointed_out():
    _, rules = prepared(f"python {Path.cwd()}/train.py", source=Path.cwd())
    assert "not the candidate's copy" in rules.notes[-1]


def test_the_holdouts_files_are_protected_without_being_named():
    judge, rules = prepared("sh evaluate.py", "sh bench/run.py", holdout="sh bench/run.py")
    assert objection(judge, "bench/run.py")
    assert "bench" not in " ".join(rules.notes)


@pytest.mark.parametrize(
    ("name", "content", "allowed"),
    [
        ("run.py", "changed", False),
        ("expected.json", "2", False),
        ("expected.json", GONE, False),
        ("deep/JSON.PY", "", False),
        ("pytest.ini", "", False),
        ("helper", "#!/bin/sh", False),
        ("data.txt", LINK, False),
        ("results.json", "{}", True),
        ("plots/loss.png", "", True),
        ("old.log", "more", True),
    ],
)
def test_the_evaluation_folder_takes_outputs_and_nothing_else(name, content, allowed):
    for editable in ((), ("*",), ("solve.py",)):
        judge, _ = prepared(editable=editable)
        assert bool(objection(judge, f"kapso_evaluation/{name}", content)) != allowed


def test_what_the_evaluator_protects_stays_so_under_editable():
    judge, _ = prepared(protected=("test_*.py",), editable=("*.py",))
    assert objection(judge, "tests/test_a.py", GONE)
    assert objection(judge, "test_b.py")
    assert objection(judge, "README.md")
    assert not objection(judge, "solve.py")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (BLOCKS.replace("\na\n", "\nx\ny\n").replace("\nb\n", "\n"), ""),
        ("\ufeff" + BLOCKS.replace("\n", " \r\n") + "\r\n", ""),
        (BLOCKS.replace("middle", " middle"), "line 5"),
        (BLOCKS + "more\n", "line 10"),
        (BLOCKS.replace("tail\n", ""), "line 8"),
        (BLOCKS.replace("# EVOLVE-BLOCK-END\n", ""), "line 5"),
        (BLOCKS + "# EVOLVE-BLOCK-START\nmore\n# EVOLVE-BLOCK-END\n", "line 10"),
        ("", "line 1"),
        (GONE, "must stay a file"),
        (LINK, "must stay a file"),
    ],
)
def test_a_file_with_blocks_changes_only_inside_them(content, reason):
    error = objection(prepared(editable=("blocks.py",))[0], "blocks.py", content)
    assert reason in error and bool(error) == bool(reason)


def test_a_file_that_only_quotes_the_marker_has_no_blocks():
    assert not objection(prepared()[0], "README.md")


@pytest.mark.parametrize(
    "path", ["sitecustomize.py", "src/json/__init__.py", "pytest.py", "evaluate/__init__.py"]
)
def test_a_new_module_cannot_take_the_place_of_one_that_the_evaluation_imports(path):
    judge, _ = prepared("python -m evaluate")
    assert "another name" in objection(judge, path)
    assert not objection(judge, f"package/{path}")
    assert not objection(prepared("python -m evaluate", editable=(path,))[0], path)


@pytest.mark.parametrize(
    ("path", "folders"),
    [
        ("src/package/types.py", (".", "src")),
        ("src/types.py", (".",)),
        ("src/__init__.py", (".",)),
        ("logging/__init__.py", ("src",)),
    ],
)
def test_a_folder_goes_on_the_python_path_unless_that_would_break_imports(path, folders):
    assert prepared(files={path: ""})[1].environment.python_path == folders


def test_the_python_path_can_be_set_to_folders_of_the_checkout():
    assert prepared(params={"python_path": ["./lib/"]})[1].environment.python_path == ("lib",)
    with pytest.raises(kapso.ConfigurationError, match="python_path"):
        StandardJudge({"python_path": ["/usr"]})


def test_blocks_are_announced_only_where_there_are_some():
    assert "EVOLVE-BLOCK" in " ".join(prepared()[1].notes)
    assert not prepared(files={"README.md": FILES["README.md"]})[1].notes


def notebook(inside="a = 1", outside="print(a)", kind="code", more=(), **fields):
    block = ["# EVOLVE-BLOCK-START\n", f"{inside}\n", "# EVOLVE-BLOCK-END"]
    cells = [{"cell_type": "code", "source": block}, {"cell_type": kind, "source": outside}, *more]
    return json.dumps({"cells": [cell | fields for cell in cells]}, indent=len(fields) or None)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (notebook(inside="a = 2\nb = 3", outputs=[{"text": "2"}], execution_count=4), ""),
        (notebook(outside=["print", "(a)\n"]), ""),
        (notebook(outside="print(99)"), "cell 2, line 1"),
        (notebook(kind="raw"), "cell 2"),
        (notebook(metadata={"tags": ["skip-execution"]}), "cell 1"),
        (notebook(more=[{"cell_type": "code", "source": "a = 9"}]), "cell 3"),
        ("{", "line 1"),
    ],
)
def test_a_notebook_with_blocks_changes_only_inside_them(content, reason):
    judge, rules = prepared("jupyter execute a.ipynb", files={"a.ipynb": notebook()})
    assert rules.notes == ("A file with EVOLVE-BLOCK comments may change only inside its blocks.",)
    error = objection(judge, "a.ipynb", content, "modified")
    assert reason in error and bool(error) == bool(reason)


PROJECT = FILES | {
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-q'\n",
    "Makefile": "test:\n\tpytest\n",
    "ci.sh": "exec python -m pytest",
    "ci.ini": "",
    "helper.py": "",
}


@pytest.mark.parametrize(
    "command",
    ["pytest -q tests", "python -m pytest", "sh -c 'env/bin/py.test'", "make test", "sh ci.sh"],
)
def test_pytest_is_guarded_in_whichever_command_runs_it(command):
    for role in ({"check": (command,)}, {"holdout": command}, {}):
        judge, rules = prepared(command, files=PROJECT, **role)
        assert ("conftest.py" in " ".join(rules.notes)) == ("holdout" not in role)
        for path in ("conftest.py", "tests/conftest.py", "tests/test_a.py"):
            assert path in objection(judge, path)
        assert not objection(judge, "solve.py")
        assert not objection(judge, "tests/test_new.py")


@pytest.mark.parametrize(
    ("path", "content", "allowed"),
    [
        ("pytest.ini", "", False),
        ("tests/.pytest.toml", "", False),
        ("tests/__init__.py", "", False),
        ("tox.ini", "[pytest] # mine\naddopts = --co", False),
        ("tests/setup.cfg", "[tool:pytest]\naddopts = --co", False),
        ("setup.cfg", "[metadata]\nname = pytest-like", True),
        ("setup.cfg", LINK, False),
        ("pyproject.toml", PROJECT["pyproject.toml"].replace("-q", "--co"), False),
        ("pyproject.toml", PROJECT["pyproject.toml"] + "[project.entry-points.pytest11]", False),
        ("pyproject.toml", PROJECT["pyproject.toml"] + "[project]\nname = 'pytest-like'", True),
        ("pyproject.toml", GONE, False),
        ("a-1.dist-info/entry_points.txt", "[pytest11]\na = solve", False),
        ("ci.ini", "changed", False),
        ("helper.py", "changed", False),
    ],
)
def test_pytests_settings_and_plugins_are_protected(path, content, allowed):
    command = "pytest -c ci.ini -p helper"
    status = "modified" if path in PROJECT and content is not GONE else None
    judge, _ = prepared(command, files=PROJECT, check=(command,))
    assert bool(objection(judge, path, content, status)) != allowed


def test_a_conftest_is_free_without_pytest_or_with_its_path_editable():
    assert not objection(prepared("python evaluate.py")[0], "conftest.py")
    assert not objection(prepared("pytest", editable=("conftest.py",))[0], "conftest.py")
    assert objection(prepared("pytest", editable=("*.py",))[0], "conftest.py")
    own = kapso.PluginSpec("pytest", {"protect": []})
    assert not objection(prepared("pytest", evaluator=own)[0], "conftest.py")


def test_the_files_of_a_private_command_are_counted_in_words():
    files, holdout = {"train.py": "", "score.py": ""}, "python score.py"
    note = prepared("python train.py", holdout, files=files, holdout=holdout)[1].notes[0]
    assert "train.py, and 1 file of a command that agents are not told about." in note


@pytest.mark.parametrize(
    ("path", "editable", "protected"),
    [
        ("data/test.tsv", (), True),
        ("gold/7.txt", (), True),
        ("data/test.tsv", ("data/",), False),
        ("data/weights.tsv", (), False),
        ("requirements-dev.txt", (), False),
        ("data/label_prompt.txt", (), False),
    ],
)
def test_the_test_data_that_a_script_names_is_protected(path, editable, protected):
    files = {"run.py": "open('data/test.tsv'); glob('gold/*'); open('data/weights.tsv')", path: ""}
    judge, rules = prepared("python run.py", files=files, editable=editable)
    assert any(path in note for note in rules.for_agents) == protected
    assert bool(objection(judge, path, status="modified")) == protected

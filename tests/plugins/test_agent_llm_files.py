import platform
import sys

import pytest

from support.model_server_agents import Rig

EDIT = "a.py\n<<<<<<< SEARCH\nx = 1\n=======\nx = 2\n>>>>>>> REPLACE\n"
FILES = {"a.py": "x = 1\n", "run.py": "import a  # THE EVALUATOR\n"}
OTHERS = {f"lib/part_{n}.py": f"# PART {n}\n" * 50 for n in range(80)}
COMMANDS = (f"{sys.executable} ./run.py",)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with Rig("llm", tmp_path, monkeypatch) as rig:
        yield rig


@pytest.mark.parametrize("editable", [("a.py",), ()])
def test_unrelated_files_are_listed_and_sent_on_request(rig, editable):
    replies = ["READ `lib/part_7.py`\nREAD ../outside", EDIT]
    result = rig.run(replies, FILES | OTHERS, editable=editable, commands=COMMANDS)
    first, second = (call.text for call in rig.calls)
    assert result.error is None and rig.files["a.py"] == "x = 2\n"
    assert "part_79.py" in first and "PART" not in first and "x = 1" in first
    assert "THE EVALUATOR" in first
    assert "PART 7\n" in second and "PART 8" not in second
    assert "There is no file '../outside'" in second


def test_what_never_changes_comes_first(rig):
    rig.run([EDIT], FILES, editable=("a.py",), commands=COMMANDS)
    places = [f"Python {platform.python_version()}", "pygit2", "THE EVALUATOR", "x = 1", "Do it."]
    assert sorted(places, key=rig.calls[0].text.index) == places


@pytest.mark.parametrize(
    ("arguments", "has_packages"),
    [("-S run.py", False), ("-u -IS run.py", False), ("-I run.py", True), ("run.py -S", True)],
)
def test_only_packages_that_the_evaluation_can_import_are_named(rig, arguments, has_packages):
    rig.run([EDIT], FILES, commands=(f"{sys.executable} {arguments}",))
    assert ("pygit2" in rig.calls[0].text) == has_packages
    assert ("standard library: nothing." in rig.calls[0].text) != has_packages


def test_an_interpreter_in_the_checkout_is_not_run(rig):
    rig.run([EDIT], FILES | {"python": "#!/bin/sh\ntouch ran"}, commands=("./python run.py",))
    assert "standard library" not in rig.calls[0].text


def test_a_file_that_the_model_has_not_seen_is_not_overwritten(rig):
    whole = "lib/part_1.py\n<<<<<<< FILE\nnew\n>>>>>>> END"
    rig.run([whole, "READ lib/part_1.py", whole], FILES | OTHERS, commands=COMMANDS)
    assert "READ it first" in rig.calls[1].text and rig.files["lib/part_1.py"] == "new\n"


def test_a_model_that_only_reads_is_stopped(rig):
    assert "asked for files" in rig.run(["READ a.py"], FILES).error
    assert len(rig.calls) == 5


def test_a_model_may_leave_the_files_as_they_are(rig):
    assert rig.run(["NO CHANGE\nThis side is better."], FILES).error is None
    assert (len(rig.calls), rig.files) == (1, FILES)


def test_the_tests_are_the_evaluator_where_pytest_runs(rig):
    files = FILES | {"tests/test_a.py": "WANTED", "other/test_b.py": "UNWANTED"}
    rig.run([EDIT], files, editable=("a.py",), commands=("pytest -q tests/",))
    assert "WANTED" in rig.calls[0].text and "UNWANTED" not in rig.calls[0].text

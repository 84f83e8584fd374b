"""A task that a command names is part of the measurement."""

import json
import os
import shutil
from pathlib import Path

import pytest

import kapso
from kapso_judge_standard.commands import Names
from kapso_judge_standard.tasks import Task, definition_of
from support import COUNTER, INCREMENT, make_repo
from support.campaigns import evolve, nodes

MAKEFILE = """\
FLAGS := -O1
.PHONY: bench ready
program: value.txt
\t@cp value.txt $@
ready: ; @test -f value.txt

# The score.
bench: program ready
\t@sh score.sh \\
\t  program

\t@true
other:
\techo other
"""
PACKAGE = {"scripts": {"bench": "npm run -s read", "read": "sh score.sh value.txt", "lint": "true"}}
FILES = COUNTER | {
    "Makefile": MAKEFILE,
    "package.json": json.dumps(PACKAGE),
    "score.sh": "cat $1\n",
}


@pytest.fixture(autouse=True)
def _programs(monkeypatch):
    Path("bin").mkdir()
    for name in ("make", "npm", "node"):
        if found := shutil.which(name, path=os.environ["KAPSO_TEST_PATH"]):
            Path("bin", name).symlink_to(found)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)


def outcome(command, edit, files=FILES, **settings):
    if not shutil.which(program := "npm" if "npm" in command else "make"):
        pytest.skip(f"needs {program}")
    make_repo("repo", files)
    evolve(eval_command=command, agent_command=f"{INCREMENT}; {edit}", **settings)
    return nodes()[0].outcome


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("sed -i.b 's/@true/@echo 99/' Makefile; rm Makefile.b", "rejected"),
        ("sed -i.b 's/test -f/true/' Makefile; rm Makefile.b", "rejected"),
        (r"printf 'bench:\n\t@echo 99\n' >> Makefile", "rejected"),
        (r"printf 'bench:\n\t@echo 99\n' > GNUmakefile", "rejected"),
        ("echo 'echo 99' > score.sh", "rejected"),
        (
            "sed -i.b 's/O1/O3/; s/@cp/@cp -f/; s/echo other/true/' Makefile; rm Makefile.b",
            "scored",
        ),
    ],
)
def test_a_candidate_may_change_the_build_and_not_the_task(edit, expected):
    assert outcome("make -s bench", edit) == expected


def test_editable_allows_it():
    edit = r"printf 'bench:\n\t@echo 99\n' > Makefile"
    assert outcome("make -s bench", edit, editable=["value.txt", "Makefile"]) == "scored"


@pytest.mark.parametrize("check", ["make -C sub test", "cd sub && make -j 2 test"])
def test_a_check_in_another_folder_is_followed(check):
    files = COUNTER | {"sub/Makefile": "test:\n\tgrep -x 0 ../value.txt\n"}
    assert outcome("cat value.txt", "echo test: > sub/Makefile", files, check=check) == "rejected"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        ({"read": "echo 99"}, "rejected"),
        ({"postbench": "echo 99"}, "rejected"),
        ({"lint": "false"}, "scored"),
    ],
)
def test_so_are_the_scripts_of_a_package(scripts, expected):
    text = json.dumps({"scripts": PACKAGE["scripts"] | scripts})
    assert outcome("npm run -s bench", f"echo '{text}' > package.json") == expected


@pytest.mark.parametrize("spelled", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_a_task_is_its_own_lines_and_those_of_its_prerequisites(spelled):
    found = definition_of(Task("make", ".", "bench"), {"Makefile": spelled(MAKEFILE).encode()})
    lines = [line.split() for line in found.commands]
    assert lines == [["test", "-f", "value.txt"], ["sh", "score.sh", "program"], ["true"]]


@pytest.mark.parametrize(
    ("command", "makefile", "word", "protected"),
    [
        ("make", ".PHONY: b\nb:\n\tpython3 bench.py", "python3", True),
        ("make -j 2 b", "PY = python3\nb:\n\t$(PY) bench.py", "python3", True),
        ("make b", "N ?= 1000\nRUN = python3 bench.py $(N)\nb:\n\t$(RUN)", "1000", True),
        ("make b", "b: out\n\tcat out\nout:\n\tpython3 bench.py > $@", "python3", True),
        ("make b", "b:\nifdef A\n\ttrue\nelse\n\tpython3 bench.py\nendif", "python3", True),
        ("make b", "b:\n\t$(MAKE) c\nc: bench.py\n\tpython3 $<", "python3", True),
        ("make b", "b: app\n\t./app\napp: bench.py\n\t$(CC) -o $@ $<\n\tupx -1 app", "-1", False),
        ("make b", "b: build bench.py\n\t./go\nbuild:\n\tcmake -DFAST=0 .", "FAST", False),
        ("make", "go: bench.py eval.c\n\tenv cc -O1 -o go eval.c", "-O1", False),
        ("make", "all: bench.py\n\tcd out && ninja -j1", "-j1", False),
        ("make b", "CFLAGS = -O1\nb:\n\tgcc-12 -O1 bench.py\n\t./go $(CFLAGS)", "-O1", False),
    ],
)
def test_what_measures_is_told_from_what_builds_and_solves(command, makefile, word, protected):
    texts = {
        "Makefile": makefile + "\nsolve:\n\tpython3 solver.py",
        "bench.py": "",
        "solver.py": "",
        "eval.c": "",
    }
    files = {path: text.encode() for path, text in texts.items()}
    names = Names([command, "make solve"], (), files)
    assert names.paths & files.keys() == {"bench.py"}
    files["Makefile"] = files["Makefile"].replace(word.encode(), b"other", 1)
    same = [definition_of(task, files).commands == lines for task, lines in names.tasks.items()]
    assert all(same) != protected


def test_a_fork_that_allows_the_edit_measures_its_node():
    assert outcome("make -s bench", "echo 'echo 9' > score.sh") == "rejected"
    kapso.Kapso().fork("campaign", output="fork", editable=["*"], iterations=0)
    assert nodes("fork")[0].score == 9

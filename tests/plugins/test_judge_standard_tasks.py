"""A task that a command names is part of the measurement."""

import json
import os
import shutil
from pathlib import Path

import pytest

from kapso_judge_standard.tasks import Task, commands_of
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
\t@sh read.sh \\
\t  program

\t@true
other:
\techo other
"""
PACKAGE = {"scripts": {"bench": "npm run -s read", "read": "sh read.sh value.txt", "lint": "true"}}
FILES = COUNTER | {"Makefile": MAKEFILE, "package.json": json.dumps(PACKAGE), "read.sh": "cat $1\n"}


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
        ("echo 'echo 99' > read.sh", "rejected"),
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
    files = {"Makefile": spelled(MAKEFILE).encode()}
    lines = [line.split() for line in commands_of(Task("make", ".", "bench"), files)]
    assert lines == [["test", "-f", "value.txt"], ["sh", "read.sh", "program"], ["true"]]

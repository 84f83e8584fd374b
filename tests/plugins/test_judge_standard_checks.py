"""Broken code does not pass a check by accident."""

import os
import shutil
import sys
import venv
from pathlib import Path

import pytest

from kapso_judge_standard.commands import TEST_RUNNER
from kapso_judge_standard.test_counts import tests_passed as passed
from support import COUNTER, INCREMENT, make_repo
from support.campaigns import evolve, nodes


@pytest.mark.parametrize(
    ("check", "outcome"),
    [
        ("grep -x 0 value.txt | tail -20", "check_failed"),
        ("grep -x 0 value.txt 2>&1 | tee log | tail -1", "check_failed"),
        ("grep -x 0 value.txt; echo done", "check_failed"),
        ("yes | head -1\ngrep -x 0 value.txt\necho done\n", "check_failed"),
        ("false; if grep -x 0 value.txt; then :; fi", "scored"),
        ("if grep -x 0 value.txt; then :; fi", "scored"),
        ("grep -x 0 value.txt; test $? -le 1", "scored"),
        ("yes | head -1", "scored"),
        ("false | cat", "scored"),
        ("grep -x 0 value.txt || true", "scored"),
    ],
)
def test_a_pipe_fails_with_any_part_that_passes_on_the_baseline(check, outcome):
    evolve(check=check)
    assert nodes()[0].outcome == outcome and "pipefail" not in nodes()[0].error


@pytest.mark.parametrize(("count", "outcome"), [(2, "check_failed"), (3, "scored"), (4, "scored")])
def test_a_check_has_to_pass_as_many_tests_as_on_the_baseline(count, outcome):
    make_repo("repo", COUNTER | {"count": "3"})
    check = 'seq 20000; echo "test result: ok. $(cat count) passed; 0 failed"; seq 20000'
    result = evolve(check=check, agent_command=f"{INCREMENT}; echo {count} > count").metadata
    assert nodes()[0].outcome == outcome
    proofs = [proof["detail"] for proof in result["evidence"] if proof["kind"] == "check"]
    assert outcome != "scored" or f"passed {count} tests" in proofs[0]


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ("test result: ok. 4 passed; 0 failed; 1 ignored\ntest result: ok. 2 passed; 0 failed", 6),
        ("===== 52 passed, 1 skipped in 0.31s =====", 52),
        ("52 passed in 61.20s (0:01:01)", 52),
        ("Ran 9 tests in 0.001s\n\nOK (skipped=2)", 7),
        ("Test Suites: 1 passed, 1 total\nTests:       1 skipped, 5 passed, 6 total", 5),
        (" Test Files  1 passed (1)\n      Tests  3 passed (3)", 3),
        ("  12 passing (8ms)", 12),
        ("# tests 4\n# pass 4\n# fail 0", 4),
        ("--- PASS: TestA (0.00s)\nok  \texample.com/a\t0.002s\n?   \tb\t[no test files]", 2),
        ("Nothing here passed 3 times.", 0),
    ],
)
def test_the_common_runners_counts_are_read(output, count):
    assert passed(output) == count


@pytest.mark.parametrize("ending", ["2>&1 | tail -1", "| tail -n 1 && true", "&& test -e mended"])
def test_tests_are_counted_before_a_tail_and_on_a_baseline_that_fails(ending):
    make_repo("repo", COUNTER | {"count": "3"})
    evolve(
        check=f'(echo "test result: ok. $(cat count) passed"; echo done) {ending}',
        agent_command=f"{INCREMENT}; echo 2 > count; touch mended",
        allow_failing_baseline=True,
    )
    assert "only 2 tests" in nodes()[0].error


GO_TESTS = """package a
import "testing"
func TestOne(t *testing.T) {}
func TestTwo(t *testing.T) { /**/ }
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("s,/Two/,,", ""),
        ("/TestTwo/d", "pass only 1 tests, where the baseline passes 2"),
        (r"s,/\*\*/,t.Skip(),", "pass only 1 tests"),
        (r"s,/\*\*/,t.Fail(),", "The check `go test ./...` exited with status 1"),
    ],
)
def test_gos_tests_are_counted_one_by_one(edit, words, monkeypatch):
    go = shutil.which("go", path=os.environ["KAPSO_TEST_PATH"]) or pytest.skip("needs Go")
    Path("bin").mkdir()
    Path("bin/go").symlink_to(go)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    monkeypatch.setenv("CGO_ENABLED", "0")
    make_repo("repo", COUNTER | {"go.mod": "module a\n", "a_test.go": GO_TESTS})
    evolve(check="go test ./...", agent_command=f"{INCREMENT}; sed -i '{edit}' a_test.go")
    assert nodes()[0].outcome == ("check_failed" if words else "scored")
    assert words in nodes()[0].error


UNIT_TEST = "import unittest\nclass T(unittest.TestCase):\n  def test_a(self):\n    assert 1 < 2\n"


@pytest.mark.parametrize(
    ("edit", "editable", "outcome"),
    [
        ("sed -i 's/1 < 2/True/' test_a.py", [], "rejected"),
        ("sed -i 's/1 < 2/True/' test_a.py", ["*"], "scored"),
        ("sed -i 's/def test_a/def a/' test_a.py", [], "check_failed"),
        ("echo '  def test_b(self): pass' >> test_a.py; cp test_a.py test_b.py", [], "scored"),
    ],
)
def test_a_test_that_was_rewritten_to_pass_is_no_check(edit, editable, outcome):
    make_repo("repo", COUNTER | {"test_a.py": UNIT_TEST})
    check = f"{sys.executable} -m unittest"
    evolve(check=check, agent_command=f"{INCREMENT}; {edit}", editable=editable)
    assert nodes()[0].outcome == outcome
    assert outcome != "rejected" or "test_a.py lost or changed lines" in nodes()[0].error


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        *((c, True) for c in ("go test ./...", "cargo +nightly bench", "npm run test:unit")),
        *((c, True) for c in ("node --test", "npx vitest run", "cd a && ./gradlew -q test")),
        *((c, False) for c in ("test -f a", "node bench.js", "make && test -x a", "java -jar a")),
    ],
)
def test_a_test_runner_is_known_by_its_command(command, runs):
    assert bool(TEST_RUNNER.search(command)) == runs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pth", "import sys\n{}/parts/a"),
        ("__editable___a_finder.py", "MAPPING = {{'pkg': '{}/parts/a/pkg'}}"),
        ("PYTHONPATH", "/nowhere:{}/parts/a"),
    ],
)
def test_a_check_imports_the_candidate_and_not_the_users_own_copy(name, text, monkeypatch):
    files = {"parts/a/pkg/__init__.py": "N = 1\n", ".gitignore": ".venv\n"}
    repo = make_repo("repo", COUNTER | files).resolve()
    venv.create(repo / ".venv")
    if name == "PYTHONPATH":
        monkeypatch.setenv(name, text.format(repo))
    else:
        (next(repo.glob(".venv/lib/*/site-packages")) / name).write_text(text.format(repo))
    evolve(
        link=[".venv"],
        check=".venv/bin/python -c 'import pkg; assert pkg.N == 1'",
        agent_command=f"{INCREMENT}; echo N = 22 > parts/a/pkg/__init__.py",
    )
    assert nodes()[0].outcome == "check_failed"


def test_a_check_that_finds_no_test_is_no_evidence():
    result = evolve(check="echo Ran 0 tests in 0.000s >&2").metadata
    assert result["verdict_note"].startswith("Nothing checked")
    assert "ran no test" in result["evidence"][0]["detail"]

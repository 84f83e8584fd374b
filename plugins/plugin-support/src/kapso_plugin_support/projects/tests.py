"""Finds a project's own tests."""

import json
import re
import shlex
from typing import Any

import kapso
from kapso_plugin_support.projects.project import Project

PYTHON_TESTS = ("test_*.py", "*_test.py", "/tests.py", "/test.py")
BENCHMARK_FOLDERS = ("/benchmarks/", "/benchmark/", "/bench/", "/benches/")
TASK_FILES = {
    **dict.fromkeys(("make", "gmake"), ("GNUmakefile", "makefile", "Makefile")),
    "just": ("justfile", "Justfile", ".justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
"""By program, in the order in which it looks for them."""
_RUNNERS = {"Cargo.toml": "cargo test --quiet", "go.mod": "go test ./..."}
TEST_FILES = """
tests/ test/ __tests__/ /spec/ testdata/ __snapshots__/ /test.* /tests.* tests.rs test_*.py *_test.*
*.test.* *.spec.* jest.config.* vitest.config.* .mocharc* ava.config.*
"""
# Breaking these stops an evaluation even if it would go on to run an installed copy.
SCAFFOLDING = """
.* *.toml *.cfg *.ini *.lock go.mod go.sum package.json Makefile CMakeLists.txt setup.py kapso.yaml
conftest.py test/ tests/ test_*.py *_test.*
"""
RUBBISH = b')]}" Kapso broke this file (\nexit 1\n'


def make_target(project: Project, *targets: str) -> str | None:
    """The command for the first of these that the Makefile has."""
    text = next((project.text(name) for name in TASK_FILES["make"] if name in project.files), "")
    rules = re.findall(r"(?m)^(\w[^:=#\n]*)::?(?![:=])", text)
    known = {target for rule in rules for target in rule.split()}
    return next((f"make {target}" for target in targets if target in known), None)


def npm_scripts(project: Project) -> dict[str, Any]:
    try:
        return dict(json.loads(project.text("package.json"))["scripts"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}


def pytest_command(project: Project) -> str | None:
    every = project.matching(*PYTHON_TESTS)
    beside = (*BENCHMARK_FOLDERS, f"/{kapso.EVALUATION_FOLDER}/")
    if not (found := [name for name in every if not kapso.matches(name, beside)]):
        return None
    named = [name for name in found if name in ("test.py", "tests.py")]
    named = named or [n for n in ("tests", "test") if all(f.startswith(f"{n}/") for f in found)]
    return shlex.join([project.python, "-m", "pytest", "-q", *named])


def find_tests(project: Project) -> str | None:
    """The command that runs them."""
    by_make = make_target(project, "test", "tests", "check")
    if by_make and make_target(project, "bench", "benchmark", "benchmarks"):
        return by_make
    usual = [test for marker, test in _RUNNERS.items() if marker in project.files]
    # What `npm init` writes only fails.
    usual += ["npm test"] * ("no test" not in str(npm_scripts(project).get("test", "no test")))
    return pytest_command(project) or next(iter(usual), by_make)


def files_of_tests(project: Project) -> list[str]:
    """Patterns for the tests that it has, and for the files that say how they run."""
    patterns = [pattern for pattern in TEST_FILES.split() if project.matching(pattern)]
    return patterns + ["/package.json"] * ("test" in npm_scripts(project))

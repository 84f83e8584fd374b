"""Guesses which files are there to be improved. A scorer or a launcher never is."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import kapso
from kapso_plugin_support.projects.project import Project
from kapso_plugin_support.projects.tests import PYTHON_TESTS

_TESTS = (*PYTHON_TESTS, "**/tests/**", "**/test/**", "**/__tests__/**", "conftest.py")
_OTHER_TESTS = ("test.*", "tests.*", "test_*", "*_test.*", "*.test.*", "*.spec.*")
_BENCHMARKS = ("bench.*", "bench_*", "benchmark*", "*_bench.*", "*_benchmark.*")
_SCORERS = """
/eval.* /eval_* /evaluate* /evaluator* /evaluation.* /*_eval.* /*_evaluator.* /score.* /scorer.*
/scoring.* /grade.* /grader.* /judge.* /checker.* /verify.* /verifier.* /run_eval* /run_evo*
/launch.* /launcher.* /kapso_evaluation/
"""
_RESULTS = """
openevolve_output*/ /results*/ checkpoints/ gen_[0-9]*/ best/ best_program* best_solution*
"""
_BESIDE_THE_PRODUCT = """
/test/ /tests/ /testing/ /doc/ /docs/ /example/ /examples/ /bench*/ /scripts/ /tools/ /build/ .*
/setup.py /noxfile.py /tasks.py /conftest.py /node_modules/ /vendor/ /third_party/ *.config.*
"""
_SUFFIXES = """
c cc cjs cpp cu cuh cxx f90 go h hpp hs java jl js jsx kt lean lua mjs ml r R rb rs swift ts tsx zig
"""
_MARKER = re.compile(r"""^[^\w"'`\n]*EVOLVE-BLOCK-START\b""", re.MULTILINE | re.IGNORECASE)
_LAUNCHES = re.compile(
    r"^[ \t]*(from|import) (shinka|openevolve(?!\.evaluation_result))\b", re.MULTILINE
)
_MAX_SEARCHED = 2000


def literal(path: str) -> str:
    """The pattern that matches only this file."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", f"/{path}")


def candidates(project: Project, scorers: Sequence[str] = ()) -> list[str]:
    """The files that neither score, launch nor test, and are no results. Shallow ones first."""
    others = [*_SCORERS.split(), *_RESULTS.split(), *_TESTS, *map(literal, scorers)]
    others += [f"/{pattern}" for pattern in _BENCHMARKS]
    found = (name for name in project.files if not kapso.matches(name, others))
    return [
        name
        for name in sorted(found, key=lambda name: name.count("/"))
        if "/" in name or not (name.endswith(".py") and _LAUNCHES.search(project.text(name)))
    ]


def marked(project: Project, names: Sequence[str]) -> list[str]:
    """Those with an EVOLVE-BLOCK. Documents and configurations only quote one."""
    quoting = ("README*", "/doc/", "/docs/", "*config*.y*ml", "*.log", "*.json", "*.jsonl")
    names = [name for name in names if not kapso.matches(name, quoting)][:_MAX_SEARCHED]
    texts = ((name, project.text(name)) for name in names)
    found = [name for name, text in texts if _MARKER.search(text) and not _LAUNCHES.search(text)]
    return [name for name in found if not name.endswith((".md", ".rst"))] or found


def _product(names: Sequence[str]) -> list[PurePosixPath]:
    beside = _BESIDE_THE_PRODUCT.split()
    return [PurePosixPath(name) for name in names if not kapso.matches(name, beside)]


def without(project: Project, patterns: list[str], others: Sequence[str]) -> list[str]:
    """`patterns`, and an exception for each of `others` that they would let in."""
    inside = project.matching(*patterns)
    return patterns + [f"!{o}" for o in others if any(kapso.matches(f, [o]) for f in inside)]


def python_sources(project: Project, names: Sequence[str]) -> list[str]:
    """Patterns for the packages, or else for the modules at the top."""
    paths = [path for path in _product(names) if path.suffix == ".py"]
    packages = {
        path.parts[0]
        for path in paths
        if len(path.parts) > 1 and (path.name == "__init__.py" or path.parts[0] == "src")
    }
    patterns = [f"{package}/**/*.py" for package in sorted(packages)]
    patterns = patterns or [literal(path.name) for path in paths if len(path.parts) == 1]
    return without(project, patterns, _TESTS)


def other_sources(project: Project, names: Sequence[str]) -> list[str]:
    """Patterns for the code in other languages."""
    patterns = {
        f"{literal(path.parts[0])}/**/*{path.suffix}" if path.parts[1:] else literal(path.name)
        for path in _product(names)
        if path.suffix[1:] in _SUFFIXES.split()
        and not kapso.matches(str(path), (*_OTHER_TESTS, *_BENCHMARKS))
    }
    return without(project, sorted(patterns), (*_OTHER_TESTS, *_TESTS, *_BENCHMARKS))

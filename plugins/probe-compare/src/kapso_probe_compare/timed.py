"""What counts in the output of a timed command."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Sequence

import kapso
from kapso_plugin_support.differences import Lines, differences

_TOOLS = (
    r"py\.?test|unittest|doctest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|prove|bats|g?make"
    r"|cmake|ninja|meson|bazel|gradlew?|mvnw?|sbt|tsc|webpack|esbuild|rollup|sphinx-build|mkdocs"
    r"|g?cc|g\+\+|c\+\+|clang(\+\+)?|rustc|javac|ghc|compileall"
)
_TASKS = r"(test|nextest|bench|build\w*|check|compile|install|vet|clippy)(:\S+)?"
_RUNNERS = r"go|cargo|npm|pnpm|yarn|bun|deno|dotnet|swift|zig|mix|stack|cabal|docker|vite|next|rake"
_START = r"(^|[;&|(\n])\s*(\w+=\S*\s+)*"
_LAUNCHERS = r"((\S*/)?(env|time|nice|exec|npx|(ba)?sh|node|python[\d.]*|uvx?|poetry|run|-\S+)\s+)*"
_TESTS_OR_BUILD = re.compile(
    rf"{_START}{_LAUNCHERS}(?!test\s)(\S*/)?"
    rf"({_TOOLS}|({_RUNNERS}|setup\.py)\s+((run|[-+]+\w\S*)\s+)*{_TASKS}"
    r"|node\s+--test|(run[-_]?)?(tests?|build)(\.\w+)?|test_\w+\.py)(\s|$|[;&|)])"
    rf"|\b({_RUNNERS}|manage\.py)\s+test\b"
)
_TEST_REPORT = re.compile(
    r"^[= ]*\d+ passed\b.* in \d|^Ran \d+ tests? in|^test result: |^ok\s+\S+\s+(\d|\(cached)"
    r"|^\s*Tests:?\s+\d+ passed|^\s*\d+ passing \(|^# pass \d"
)

_MASK = " <time>"
_NUMBER = r"\s*+(?<![\w.])\d[\d,_]*+(\.\d++)?(e[-+]?\d+)?"
_TIME = r"([nuµμm]?s|[nuµμm]?secs?|(nano|micro|milli)?seconds?|mins?|minutes?|hours?)"
_LABEL = (
    r"(elapsed|took|(run|wall|cpu)?time|duration|latency|throughput|speed(up)?|sec(ond)?s|fps|qps"
    r"|(?<=_)[nuµμm]?s|(?<=/)s(ec)?)"
)
_DURATION_OR_RATE = re.compile(
    rf"(?<!\s)(\s*+\d++m\d[\d.]*s\b|\s*+\b\d++:\d\d(:\d\d)?\.\d+|{_NUMBER}\s?"
    rf"({_TIME}\b|[\w ]{{0,20}}?(/|\bper ){_TIME}\b|([kmg]?hz|fps|qps|rps|[kmgt]?flops)\b))"
    rf"|(?<![a-z]){_LABEL}(\s\w+|\s?\(\w+\))?[\"']?\s*+[:=]?{_NUMBER}"
    rf"([:m]\d[\d.]*)*(\s?{_TIME}\b)?",
    re.IGNORECASE,
)


def timed_command(settings: kapso.Settings) -> str | None:
    """The command of `timing`, if its output is to stay the same."""
    spec = settings.evaluator
    if not (spec and spec.type == "timing" and spec.params.get("same_output")):
        return None
    return None if _TESTS_OR_BUILD.search(command := str(spec.params["command"])) else command


def is_test_report(lines: Lines) -> bool:
    """For a script whose name does not say that it runs tests."""
    return any(_TEST_REPORT.search(line) for line in lines[-20:])


def without_times(lines: Lines) -> list[str]:
    return [_DURATION_OR_RATE.sub(_MASK, line) for line in lines]


def _common(runs: Sequence[Lines]) -> Counter[str]:
    return functools.reduce(operator.and_, map(Counter, runs))


def steady_lines(runs: Sequence[Lines]) -> int:
    """How many lines all runs have that show more than how long something took."""
    lines = _common(runs).elements()
    return sum(bool(re.search(r"\d" if _MASK in line else r"\S", line)) for line in lines)


def steady_differences(runs: Sequence[Lines], new: Lines, tolerance: float) -> str:
    """How `new` departs from what all the baseline's runs have in common."""
    first, common = runs[0], _common(runs)
    if all(len(run) == len(first) for run in runs):
        varying = {n for n, lines in enumerate(zip(*runs, strict=True)) if len(set(lines)) > 1}
        if common.total() == len(first) - len(varying) or len(new) != len(first):
            old, new = (
                ["<varies>" if n in varying else line for n, line in enumerate(lines)]
                for lines in (first, new)
            )
            return differences(old, new, tolerance)
    # The lines come in any order or number, so only their presence counts.
    kept = common & Counter(new)
    return differences(sorted(common.elements()), sorted(kept.elements()), tolerance)

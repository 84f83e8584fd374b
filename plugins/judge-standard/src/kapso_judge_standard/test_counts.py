"""How many tests passed, by the words of the common test runners."""

import re

_TOTALS = (
    r"test result: \w+\. (\d+) passed",  # Cargo, for each target
    r"^\s*Summary \[.*\] \d+ tests? run: (\d+) passed",  # nextest
    r"^=* ?(?:\d+ \w+, )*(\d+) passed.* in [\d.]+ ?s",  # pytest
    r"^Ran (\d+) tests? in ",  # unittest
    r"^\s*Tests:?\s+(?:\d+ \w+(?:,| \|) )*(\d+) passed",  # Jest, Vitest
    r"^\s*(\d+) passing\b",  # Mocha
    r"^(?:#|\N{INFORMATION SOURCE}) pass +(\d+)",  # Node's runner, tape
    r"^\s*(\d+) (?:tests? passed|pass)$",  # AVA, Bun
    r"Tests run: (\d+), Failures: \d+, Errors: \d+, Skipped: \d+\s*$",  # Maven
    r"tests passed, \d+ tests? failed out of (\d+)",  # CTest
    r"^\[  PASSED  \] (\d+) tests?",  # GoogleTest
    r"^(\d+) (?:examples?|runs?|tests?), \d+ (?:failures?|assertions?)",  # RSpec, minitest, ExUnit
    r"^OK \((\d+) tests?",  # PHPUnit, JUnit 4
    r"^Passed! +- Failed: +\d+, Passed: +(\d+)",  # .NET
)
_ONE_EACH = (r"^\s*--- PASS: ", r"^ok\s+\S+\s+(?:[\d.]+s|\(cached\))(?!.*no tests to run)")  # Go
_SKIPPED = r"^OK \(.*skipped=(\d+)"  # which unittest counts among those that ran

COUNTING = "|".join([*_TOTALS, *_ONE_EACH, _SKIPPED])
"""Matches every line that `tests_passed` needs."""


def tests_passed(output: str) -> int:
    def found(pattern: str) -> list[str]:
        return re.findall(pattern, output, re.MULTILINE)

    totals = sum(int(number) for pattern in _TOTALS for number in found(pattern))
    return totals + sum(len(found(each)) for each in _ONE_EACH) - sum(map(int, found(_SKIPPED)))

"""Runs the `check` commands so that broken code cannot pass them by accident."""

import re
import shlex

import attrs

import kapso
from kapso.judging import Proof
from kapso.probing import Subject
from kapso_judge_standard.samples import fails_alike, failure
from kapso_judge_standard.test_counts import COUNTING, tests_passed

_SEVERAL_PARTS = re.compile(r"(?<![|>])\|(?!\|)|[;\n]\s*\S")
_TAIL = re.compile(r"\|\s*tail(?:\s+(?:-[nc]\s*|-|--lines=)\d+)?(?=\s*(?:$|;|&&|\|\|))")
_GO_TEST = re.compile(r"\bgo test\b(?!.*-json)")
_COUNT_GO = (
    """awk '/^ *--- PASS: /{n++; next} !/^(=== |ok |PASS$)/; """
    """END{print "Ran " n+0 " tests in Go"}'"""
)
"""Go names its tests only with -v. Passes are counted, and kept from burying a failure."""
_BASELINE_TRIES = 4
# Status 141 only says that a reader, such as `head`, had enough.
_END_AT_FAILURE = "trap '_status=$?; test $_status = 141 || exit $_status' ERR"


def _strict(command: str) -> str:
    """So that `pytest | tail` and `pytest; echo done` fail with pytest."""
    if _GO_TEST.search(command):
        command = f"{{ {_GO_TEST.sub('go test -v', command)}\n}} 2>&1 | {_COUNT_GO}"
    if not _SEVERAL_PARTS.search(command):
        return command
    command = _TAIL.sub("| cat", command)  # which would cut off the counts of tests
    if "$?" not in command:  # or it deals with failures itself
        command = f"{_END_AT_FAILURE}; {command}"
    return f"bash -o pipefail -c {shlex.quote(command)} || (s=$?; test $s = 141 || exit $s)"


class Checks:
    """They run in one checkout, in their order."""

    def __init__(self, settings: kapso.Settings) -> None:
        self._commands, self._seed = settings.check, settings.seed

    def _run(
        self, subject: Subject, forms: list[str], seed: int, name: str | None = None
    ) -> kapso.EvaluationResult:
        return subject.run("check", tuple(forms), seed, name=name, lines=COUNTING)

    def _on_baseline(self, baseline: Subject) -> tuple[list[str], kapso.EvaluationResult]:
        """A command in which the baseline itself has a failing part is taken as it is written."""
        forms = [_strict(command) for command in self._commands]
        while True:
            result = self._run(baseline, forms, self._seed)
            strict = (n for n, form in enumerate(forms) if form != self._commands[n])
            failed = next((n for n in strict if forms[n] in (result.error or "")), None)
            if failed is None:
                return forms, result
            forms[failed] = self._commands[failed]

    def _outcome(self, trial: kapso.Trial, seed: int) -> tuple[list[str], kapso.EvaluationResult]:
        if not (trial.subject and trial.baseline_subject):
            return [], trial.check()
        forms, before = self._on_baseline(trial.baseline_subject)
        if trial.node_id is None:
            return forms, before
        if before.error:  # then nothing is known of its pipes
            forms = [_strict(command) for command in self._commands]
        result = self._run(trial.subject, forms, seed, name="")
        wanted, passed = tests_passed(before.output), tests_passed(result.output)
        if not result.error and passed < wanted:
            error = (
                f"The checks pass only {passed} tests, where the baseline passes {wanted}. Put "
                "back the tests that were deleted, skipped or left out, and make them pass."
            )
            result = attrs.evolve(result, error=error)
        return forms, result

    def _failure(self, forms: list[str], result: kapso.EvaluationResult) -> kapso.Assessment:
        found = failure(result, "check_failed")
        for form, command in zip(forms, self._commands, strict=False):
            found = attrs.evolve(found, error=found.error.replace(form, command))
        return found

    def failure(self, trial: kapso.Trial) -> kapso.Assessment | None:
        if not self._commands:
            return None
        forms, result = self._outcome(trial, self._seed)  # on which the baseline has passed
        return self._failure(forms, result) if result.error else None

    def audit(self, trial: kapso.Trial) -> kapso.Assessment | tuple[Proof, ...]:
        """The winner's failure, unless the baseline fails in the same way now and then."""
        if not self._commands:
            return ()
        forms, result = self._outcome(trial, trial.seed)
        named = ", ".join(f"`{command}`" for command in self._commands)
        if not result.error:
            count = tests_passed(result.output)
            if result.output and not count:  # a runner has reported
                return (Proof("check", False, f"{named} ran no test."),)
            tests = f" {count} test{'s' * (count != 1)}" * bool(count)
            return (Proof("check", True, f"{named} passed{tests}."),)
        for number in range(_BASELINE_TRIES if trial.baseline_subject else 0):
            assert trial.baseline_subject
            other = self._run(trial.baseline_subject, forms, trial.seed + number)
            if fails_alike(other, result):
                return (Proof("check", False, f"{named} failed, as it does on the baseline."),)
        return self._failure(forms, result)

"""Runs one command on both versions, and says how that went."""

from collections.abc import Sequence

import attrs

from kapso.probing import ProbeRequest, Subject
from kapso_plugin_support.differences import Lines, differences
from kapso_plugin_support.printed import Printed, printed
from kapso_probe_compare import timed

SCRIPT_SECONDS = 600
_MORE_TIMED_RUNS = 4


@attrs.frozen(kw_only=True)
class Found:
    differs: str = ""
    seed: int = 0
    """The one on which it differs."""
    void: str = ""
    """Why the baseline gave nothing to compare with."""
    lines: int = 0
    seeds: int = 0
    """How much has agreed."""
    ignores_seed: bool = False


@attrs.frozen
class Comparison:
    request: ProbeRequest
    command: str
    tolerance: float
    step: str = "output"
    """Each kind of command has its own, since a step's time limit follows its baseline's."""
    script: bool = False

    def _runs(self, subject: Subject, seeds: Sequence[int], again: str = "") -> list[Printed]:
        timeout = SCRIPT_SECONDS if self.script else None
        # Its author is an agent, who could print the evaluation's cases with it.
        without = (self.request.withheld or ()) if self.script else ()
        step = self.step + again
        return printed(subject, self.command, seeds, step, self.script, timeout, without)

    def flaw(self, seeds: Sequence[int], place: int = 0) -> str:
        """Why the baseline's output for one of these seeds is no standard, if it is none."""
        baseline = self.request.baseline
        if failure := (first := self._runs(baseline, seeds)[place]).failure:
            return f"on the baseline it {failure}"
        second = self._runs(baseline, seeds, "_again")[: place + 1][-1]
        if second.failure:
            return f"in a second run on the baseline it {second.failure}"
        varies = differences(first.lines, second.lines, self.tolerance, ("first run", "second run"))
        return varies and f"it does not repeat itself on the baseline.\n{varies}"

    def is_silent(self, seeds: Sequence[int]) -> bool:
        return not any(run.lines for run in self._runs(self.request.baseline, seeds))

    def exact(self, seeds: Sequence[int]) -> Found:
        """A seed on which the baseline fails or varies counts for nothing."""
        before, agreed, void = self._runs(self.request.baseline, seeds), list[Lines](), ""
        if all(run.failure for run in before):
            return Found(void=self.flaw(seeds))
        after = self._runs(self.request.subject, seeds)
        for place, (old, new) in enumerate(zip(before, after, strict=False)):
            differs = differences(old.lines, new.lines, self.tolerance)
            if not (differs or old.failure or new.failure):
                agreed.append(old.lines)
            elif not (void := self.flaw(seeds, place)):
                return Found(differs=_with_failure(differs, new), seed=seeds[place])
        return _agreed(agreed, [len(lines) for lines in agreed], void)

    def timed(self, seeds: Sequence[int]) -> Found:
        """Apart from durations, rates and the lines that differ between the baseline's runs."""
        baseline, subject = self.request.baseline, self.request.subject
        before, agreed, counts = self._runs(baseline, seeds), list[Lines](), list[int]()
        if before[0].failure or timed.is_test_report(before[0].lines):
            return Found()
        for seed, old, new in zip(seeds, before, self._runs(subject, seeds), strict=False):
            if old.failure:  # as when a run uses up what the set-up made
                continue
            runs, lines = [timed.without_times(old.lines)], timed.without_times(new.lines)
            differs = differences(runs[0], lines, self.tolerance)
            if differs and not new.failure:
                # Taken after the candidate's, so that a line with the date varies among them too.
                again = f"_again.{subject.commit[:12]}"
                more = self._runs(baseline, [seed] * _MORE_TIMED_RUNS, again)
                runs += [timed.without_times(run.lines) for run in more if not run.failure]
                differs = timed.steady_differences(runs, lines, self.tolerance)
            if differs or new.failure:
                return Found(differs=_with_failure(differs, new), seed=seed)
            agreed.append(runs[0])
            counts.append(timed.steady_lines(runs))
        return _agreed(agreed, counts)


def _with_failure(differs: str, run: Printed) -> str:
    return f"On the candidate it {run.failure}\n{differs}".strip() if run.failure else differs


def _agreed(runs: Sequence[Lines], counts: Sequence[int], void: str = "") -> Found:
    same = len(runs) > 1 and all(run == runs[0] for run in runs)
    lines = counts[0] if same else sum(counts)
    return Found(void="" if runs else void, lines=lines, seeds=len(runs), ignores_seed=same)

"""The checks of `kapso doctor` on the evaluation: its noise, its holdout and what it notices."""

import os
import time
from collections.abc import Callable, Generator, Iterator

import kapso
from kapso.folders import temporary_folder
from kapso.variants import Variants
from kapso_command_setup import breakage
from kapso_command_setup.findings import Finding
from kapso_command_setup.rule_checks import check_rules
from kapso_plugin_support.console import summary
from kapso_plugin_support.console.terminal import count, digits_for, duration, money, number

_PAIRS = 4


class _Meter:
    """Measures commits, and adds up what that and the set-up took."""

    def __init__(self, view: kapso.CampaignView, variants: Variants) -> None:
        self.view, self._variants = view, variants
        self._costs = [step.cost or 0.0 for step in view.steps(None)]
        self._seconds = view.record(None).seconds

    def __call__(self, commit: str, checks: bool = True) -> kapso.EvaluationResult:
        began = time.monotonic()
        result = self._variants.check(commit) if checks else kapso.EvaluationResult()
        result = result if result.error else self._variants.measure(commit, 0)
        self._costs.append(result.cost)
        self._seconds += time.monotonic() - began
        return result

    def differs(self, commit: str) -> bool:
        """Whether the judge can tell this commit's noisy score from the baseline's."""
        began = time.monotonic()
        found = self._variants.compare(self.view.baseline_commit, commit, "doctor", most=_PAIRS)
        self._costs += (result.cost for pair in found.pairs for result in pair)
        self._seconds += time.monotonic() - began
        return bool(found.error) or not found.interval[0] <= 0 <= found.interval[1]

    def total(self) -> Iterator[Finding]:
        if any(self._costs):
            runs, cost = count(len(self._costs), "evaluation"), money(sum(self._costs))
            yield Finding(
                "cost", "ok", f"These {runs} cost {cost}, and took {duration(self._seconds)}."
            )


def measurements(
    view: kapso.CampaignView, settings: kapso.Settings, variants: Variants, holdout_warning: str
) -> Iterator[Finding]:
    objective, meter, record = view.objective, _Meter(view, variants), view.record(None)
    if (first := objective.baseline_score) is None:
        yield Finding("baseline", "skipped", "It has no score, so there is nothing to compare.")
        return
    said = summary.baseline(first, objective.metric, objective.direction)
    each = record.measuring_seconds / (record.measurements or 1)
    yield Finding("baseline", "ok", f"{said}, in {duration(each)}")
    if (holdout := record.probe("holdout")).error or holdout_warning:
        yield Finding("holdout", "failed", holdout.error or holdout_warning)
    elif settings.probes.get("holdout"):
        held = ", ".join(f"{name} {number(value)}" for name, value in holdout.metrics.items())
        yield Finding("holdout", "ok", kapso.clip(held, 300))
    yield from check_rules(view, each)
    counts_tests = settings.evaluator and settings.evaluator.type == "pytest"
    if settings.target is not None and not objective.beats(settings.target, first):
        yield Finding("target", "warning", "The baseline reaches it, so no iteration would run.")
    elif counts_tests and (objective.metric, first) == ("score", 1):
        yield Finding("target", "warning", "Every test passes, so no candidate can score higher.")
    if (second := (yield from _noise(meter, first, settings))) is not None:
        yield _sensitivity(meter, second, variants.noisy or first != second)
    yield from meter.total()


def _noise(
    meter: _Meter, first: float, settings: kapso.Settings
) -> Generator[Finding, None, float | None]:
    """Measures the baseline again, with another seed, and returns that score."""
    if (again := meter(meter.view.baseline_commit)).error:
        cause = f"The baseline failed the second time. {again.error}\n{again.output[-2000:]}"
        yield Finding("noise", "failed", cause.strip())
        return None
    second = again.metrics[settings.metric]
    if not (spread := abs(first - second)):
        yield Finding("noise", "ok", f"Measured twice: {number(first)} both times.")
        return second
    both = " and ".join(number(value, digits_for([first, second])) for value in (first, second))
    told = f"Measured twice: {both}, a spread of {spread:.3g}"
    told += f" ({spread / max(abs(first), abs(second)):.1%})."
    if (repeats := settings.repeats) > 1:
        yield Finding("noise", "ok", f"{told} With {repeats} repeats, gains are tested against it.")
    elif settings.judge.params.get("confirm"):
        yield Finding("noise", "warning", f"{told} Gains are tested against it, which takes time.")
    else:
        yield Finding("noise", "warning", f"{told} Set `repeats: 3`, or luck may pass for a gain.")
    return second


def _is_read(meter: _Meter) -> bool | None:
    """Whether the evaluation opens an editable file, or None if that cannot be seen from here."""
    if meter.view.settings.executor.type != "local":
        return None
    with temporary_folder() as folder:
        (file := folder / "broken").write_bytes(breakage.RUBBISH)

        def read_by(action: Callable[[], object]) -> bool:
            os.utime(file, (0, file.stat().st_mtime))
            action()
            return file.stat().st_atime > 0

        if not read_by(file.read_bytes):  # the file system keeps no times of access
            return None
        commit, _ = breakage.break_editable_files(meter.view, link_to=file)
        return read_by(lambda: meter(commit, checks=False))


def _sensitivity(meter: _Meter, score: float, noisy: bool) -> Finding:
    name, view = "sensitivity", meter.view
    commit, paths = breakage.break_editable_files(view)
    if not paths:
        cause = "matches `editable` and may change" if view.settings.editable else "may change"
        return Finding(name, "warning", f"No committed file {cause}. Candidates can only add some.")
    which = paths[0] if len(paths) == 1 else f"{count(len(paths), 'file')} such as {paths[0]}"
    result = meter(commit, checks=False)
    if result.error:
        return Finding(name, "ok", f"With {which} broken, the evaluation fails, as it should.")
    moved = result.metrics[view.objective.metric]
    told = f"With {which} broken, the score is {number(moved)}"
    # Zero is also what many evaluators give for code that does not run.
    if moved == score == 0 and (read := _is_read(meter)) is not False:
        if read:
            return Finding(name, "ok", f"{told} as before, but the evaluator reads the candidate.")
        doubt = "That does not show whether the evaluator sees the candidate."
        return Finding(name, "warning", f"{told}, as is the baseline's. {doubt}")
    if not (meter.differs(commit) if noisy and moved else moved != score):
        return Finding(
            name,
            "failed",
            f"{told}, {'within the noise' if noisy else 'as before'}: the evaluator does not see "
            "the candidate.\nIt has to run the code in its working folder, not an installed copy "
            "or one at an absolute path, and `editable` has to name that code.",
        )
    if view.objective.beats(moved, score):
        doubt = "which is better. Broken code could win: add a `check`, or make the evaluator fail."
        if not view.settings.check or not meter(commit).error:
            return Finding(name, "warning", f"{told}, {doubt}")
        return Finding(name, "ok", f"{told}, and a `check` fails.")
    return Finding(name, "ok", f"{told}, so the evaluator sees the candidate.")

"""Tries a written benchmark and its comparisons. A flaw is a text for the agent and the user."""

import re
from collections.abc import Iterator

import kapso
from kapso.probing import derive_seed
from kapso.workflows import SetUpBench
from kapso_plugin_support.differences import differences
from kapso_plugin_support.printed import printed
from kapso_workflow_standard.set_up import broken

_BROKEN_SECONDS = 120
"""Broken code may well loop for ever."""
_SHORTEST_SECONDS = 0.01
_SECONDS = {"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CHECKSUM = "checksum of the inputs"
_MEMORY = "code that remembers their answers would win."


def _seconds(metric: str, score: float) -> float | None:
    """None for a metric that is no total time."""
    words = re.split(r"[\W_]+", metric.lower())
    is_total = words[-1] in _SECONDS and "per" not in words and "/" not in metric
    return score * _SECONDS[words[-1]] if is_total else None


def _ignores_breakage(
    bench: SetUpBench, objective: kapso.Objective, result: kapso.Assessment, guarded: bool
) -> bool:
    settings, score = bench.brief.settings, result.score
    # At a score of nothing, there may be nothing left to break.
    if not (score and (ruined := broken.ruined(bench.files(), settings.editable))):
        return False
    found = bench.subject(ruined).run("broken", None, settings.seed, timeout=_BROKEN_SECONDS)
    if found.error or (other := found.metrics.get(objective.metric)) is None:
        return False
    loss = objective.utility(score - other)
    if len({*result.samples}) > 1 or _seconds(objective.metric, score):
        return loss < abs(score) / 2 if objective.direction == "maximize" else loss < 2 * abs(score)
    return loss == 0 or (loss < 0 and not guarded)


def benchmark_flaws(
    bench: SetUpBench,
    command: str,
    objective: kapso.Objective,
    result: kapso.Assessment,
    guarded: bool,
) -> Iterator[str]:
    """`guarded` says that a check or a comparison would stop broken code that scores better."""
    if _ignores_breakage(bench, objective, result, guarded):
        yield (
            "The evaluation does not notice broken code: with the project's files ruined, it still "
            "gave a score that was not clearly worse. It has to run the code in the current folder "
            "and no installed copy, and to fail if that fails."
        )
    if (seconds := _seconds(objective.metric, result.score or 0)) is None:
        return
    if seconds < _SHORTEST_SECONDS:
        yield (
            f"The timed work takes only {seconds * 1000:.2g} ms, which is too short to tell a gain "
            "from noise. It should take 0.2 to 2 s."
        )
    if flaw := _seeding_flaw(bench, command):
        yield flaw


def _seeding_flaw(bench: SetUpBench, command: str) -> str:
    """A time tells nothing of the inputs, so a timed benchmark is asked to print their checksum."""
    files = bench.files()
    own = b"".join(files[path] for path in files if path.startswith(f"{kapso.EVALUATION_FOLDER}/"))
    if b"KAPSO_SEED" not in own:
        return f"The benchmark does not read KAPSO_SEED, so its inputs never change, and {_MEMORY}"
    if _CHECKSUM.encode() not in own:
        return ""
    seed, other = (derive_seed(bench.brief.settings.seed, word) for word in ("inputs", "other"))
    runs = printed(bench.subject(), command, [seed, seed, other])
    if failure := next((run.failure for run in runs if run.failure), ""):
        return f"The benchmark fails with another KAPSO_SEED: it {failure}"
    first, second, third = ([n for n in run.lines if _CHECKSUM in n] for run in runs)
    if first != second:
        return "The checksum of the benchmark's inputs varies with one and the same KAPSO_SEED."
    if first and first == third:
        return f"The benchmark's inputs are the same for two values of KAPSO_SEED, so {_MEMORY}"
    return ""


def comparison_flaw(bench: SetUpBench, command: str) -> tuple[str, bool]:
    """Its flaw if it has one, and whether it can be used all the same."""
    settings, subject, name = bench.brief.settings, bench.subject(), f"The comparison `{command}`"
    seed, other_seed = (derive_seed(settings.seed, word) for word in ("compare", "other"))
    tolerance, runs = kapso.structure(settings.probes["compare_tolerance"], float), []
    for step, each in (("output", seed), ("output_again", seed), ("output", other_seed)):
        if (run := printed(subject, command, [each], step)[0]).failure:
            return f"{name} fails with KAPSO_SEED={each}: it {run.failure}", False
        runs.append(run.lines)
    first, second, third = runs
    if varies := differences(first, second, tolerance, ("first run", "second run")):
        return f"{name} prints something else in a second run with the same seed.\n{varies}", False
    if not first:
        return f"{name} prints nothing.", True
    if emptied := broken.emptied(bench.files(), settings.editable):
        run = printed(bench.subject(emptied), command, [seed], timeout=_BROKEN_SECONDS)[0]
        if not (run.failure or differences(first, run.lines, tolerance)):
            return (
                f"{name} does not notice broken code. It has to print the results of the code in "
                "the current folder."
            ), True
    if not differences(first, third, tolerance):
        return (
            f"{name} prints the same for two seeds. Its inputs have to come from KAPSO_SEED.",
            True,
        )
    return "", True

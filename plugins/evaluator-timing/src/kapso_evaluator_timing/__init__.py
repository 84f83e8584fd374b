"""Scores the wall time of a command."""

import contextlib
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

import attrs
from attrs.validators import ge

import kapso
from kapso.folders import remove, temporary_folder
from kapso_evaluator_timing.snapshot import NotRestorable, Snapshot
from kapso_plugin_support.hidden_failures import WatchedCommand

__all__ = ["TimingEvaluator"]

FAR_SLOWER = 3
NOTICEABLE_SECONDS = 0.05
BUILD_OUTPUT = ("build", "target", "dist-newstyle", "a.out", "*.o", "*.so", "*.class")


class TimingEvaluator(kapso.Evaluator):
    """The median seconds of a command that succeeds. Whether it is right is for the checks."""

    @attrs.frozen
    class Params:
        command: str
        warmup: int = attrs.field(default=1, validator=ge(0))
        """Runs that come first and are not timed."""
        repeats: int = attrs.field(default=5, validator=ge(1))
        """Timed runs in one measurement."""
        copy_mb: int = attrs.field(default=512, validator=ge(0))
        """MiB of the checkout, smallest files first, that are copied to undo a run's changes."""
        same_output: bool = attrs.field(default=True, metadata={"before": False})
        """Whether the probe `compare` holds what the command prints against the baseline's."""

        def __attrs_post_init__(self) -> None:
            if not self.command.strip():
                raise ValueError("'command' must not be empty")

    @attrs.frozen
    class State:
        failing_parts: tuple[str, ...] | None = None
        """Of the command, on the baseline. All others have to succeed for a candidate."""

    state_version = 2
    default_metric = "seconds"
    default_direction = "minimize"
    exclusive = True
    noisy = True
    private_temp = True

    def upgrade_state(self, state: object, version: int) -> object:
        return {}

    def commands(self) -> Sequence[str]:
        return (self.params.command,)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        with contextlib.ExitStack() as stack:
            # Others use the machine's temporary folder too, so it cannot be put back.
            temporary = Path(request.env.get("TMPDIR") or "/")
            if not temporary.is_relative_to(request.scratch_dir):
                temporary = stack.enter_context(temporary_folder())
            env = {**request.env, **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(temporary))}
            roots = {request.workdir, request.scratch_dir, temporary}
            roots = {root for root in roots if roots.isdisjoint(root.parents)}
            limit = self.params.copy_mb << 20
            try:
                snapshots = [
                    Snapshot(root, stack.enter_context(temporary_folder()), limit)
                    for root in (roots if self.params.warmup + self.params.repeats > 1 else ())
                ]
                return self._measure(attrs.evolve(request, env=env), snapshots)
            except NotRestorable as error:
                cause = (
                    f"A run changed {error}, of which there is no copy. Leave that file as it is, "
                    "or raise the evaluator's parameter 'copy_mb'."
                )
            except OSError as error:
                cause = f"{error}."
        return kapso.EvaluationResult(error=f"The runs cannot start from the same files. {cause}")

    def _measure(
        self, request: kapso.EvaluationRequest, snapshots: Sequence[Snapshot]
    ) -> kapso.EvaluationResult:
        times: list[float] = []
        added: set[str] = set()
        runs = self.params.warmup + self.params.repeats
        usual = request.baseline_state.failing_parts if request.baseline_state else None
        command = WatchedCommand(self.params.command, request.scratch_dir, usual)
        for run in range(1, runs + 1):
            for snapshot in snapshots if times else ():
                added.update(snapshot.restore())
            if lasting := request.env.get("KAPSO_SCRATCH"):  # or a run could keep its answer there
                remove(Path(lasting))
                Path(lasting).mkdir()
            done = kapso.run_process(
                command.text,
                cwd=request.workdir,
                env=request.env,
                timeout=request.timeout and request.timeout - sum(times),
                log_path=request.log_path,
            )
            done, cause = command.ending(done)
            if done.failure:
                error = f"Run {run} of {runs} of the timed command {done.failure}. {cause}"
                return kapso.EvaluationResult(
                    error=error.strip(),
                    output=done.output,
                    timed_out=done.timed_out,
                    retry=done.returncode == os.EX_TEMPFAIL and not done.timed_out,
                )
            times.append(done.seconds)
        timed = times[self.params.warmup :]
        result = kapso.EvaluationResult(
            metrics={
                "seconds": statistics.median(timed),
                "fastest": min(timed),
                "slowest": max(timed),
            },
            output=done.output,
            warnings=_about_builds(added),
            failed_parts=command.unexplained,
            state=self.State(tuple(command.failing)),
        )
        return _with_first_run(result, times, request.node_id)


def _about_builds(added: set[str]) -> tuple[str, ...]:
    if not (built := sorted(path for path in added if kapso.matches(path, BUILD_OUTPUT))):
        return ()
    return (
        f"The timed command makes {built[0]} anew in every run, so the time includes that. "
        "To leave a build out, run it with --setup.",
    )


def _with_first_run(
    result: kapso.EvaluationResult, times: Sequence[float], node_id: int | None
) -> kapso.EvaluationResult:
    """A far slower first run may have left its answer in a place that is not put back."""
    first, later = times[0], statistics.median(times[1:] or times)
    if first < max(later * FAR_SLOWER, later + NOTICEABLE_SECONDS):
        return result
    doubt = (
        "If it stores results outside its checkout and TMPDIR, the later runs do not time the work."
    )
    subject = "the baseline" if node_id is None else f"node {node_id}"
    warning = f"The first run of {subject} was far slower than the later ones. {doubt}"
    return attrs.evolve(
        result,
        feedback=f"The first run took {first:.3g} s, and the later ones {later:.3g} s. {doubt}",
        warnings=(*result.warnings, warning),
    )

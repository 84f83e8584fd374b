"""Runs evaluation jobs in clean checkouts of a repository on this machine."""

import contextlib
import functools
import math
import numbers
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.contracts.evaluation import (
    EvaluationJob,
    EvaluationRequest,
    EvaluationResult,
    Evaluator,
)
from kapso.contracts.fence import Fence
from kapso.contracts.plugin import blaming, restore_state, save_state
from kapso.contracts.steps import is_cost
from kapso.contracts.text import clip, printable
from kapso.evaluation.artifacts import collect, files_in, hand_over, next_tick, remove_kept
from kapso.evaluation.fencing import denial, fence_around
from kapso.folders import remove, removing
from kapso.plugins import build_plugin
from kapso.processes.running import run_process
from kapso.secrets import is_named, own_variables, redact, secrets_in
from kapso.workspace.entries import inside
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import WorktreePool

_TEXT_LIMIT = 16_000
_MAX_METRICS = _MAX_OUTPUTS = 200
_MAX_CASES, _CASE_LIMIT = 10_000, 1000


def _variables(job: EvaluationJob, workdir: Path) -> dict[str, str]:
    rules, node_id = job.environment, "" if job.node_id is None else str(job.node_id)
    inherited = {k: v for k, v in own_variables() if k in rules.keep or not is_named(k, rules.drop)}
    own = {"KAPSO_SEED": str(job.seed), "KAPSO_NODE_ID": node_id}
    return inherited | rules.added(workdir) | own


def _environment(job: EvaluationJob, fence: Fence) -> dict[str, str]:
    return {**_variables(job, fence.workdir), **fence.variables}


def _explained(result: EvaluationResult, job: EvaluationJob, fence: Fence) -> EvaluationResult:
    """Says so if the job met the fence, or if a cleaner took its folders away."""
    if result.error and not (fence.temporary.is_dir() and fence.workdir.parent.is_dir()):
        error = f"The job's folders were deleted while it ran. {result.error}"
        return attrs.evolve(result, error=error, retry=True)
    words = redact(denial(fence, f"{result.output}\n{result.error or ''}", job.node_id is None))
    if words and result.error:
        return attrs.evolve(result, error=f"{result.error} {words}", denied=words)
    if words:
        feedback = f"{result.feedback}\n{words}".strip()
        warnings = (*result.warnings, words) if job.node_id is None else result.warnings
        return attrs.evolve(result, feedback=feedback, warnings=warnings, denied=words)
    return result


def finite_metrics(metrics: Mapping[str, object]) -> dict[str, float]:
    return {
        str(name): float(value)
        for name, value in metrics.items()
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    }


def _cases(given: Mapping[str, Any] | list[Any], secrets: set[str]) -> dict[str, dict[str, Any]]:
    """Raises ValueError with words for the user."""
    if len(given) > _MAX_CASES:
        raise ValueError(
            f"The evaluation gave {len(given):,} cases, and the limit is {_MAX_CASES:,}."
        )
    cases: dict[str, dict[str, Any]] = {}
    named = given.items() if isinstance(given, Mapping) else ((None, case) for case in given)
    for position, (name, case) in enumerate(named):
        fields = case if isinstance(case, Mapping) else {"score": case}
        name = fields.get("name", fields.get("id", position)) if name is None else name
        score: Any = fields.get("score")
        try:
            value = math.nan if isinstance(score, str | bytes) else float(score)
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        if not math.isfinite(value):
            raise ValueError(
                f"The case {name!r:.60} has the score {score!r:.60}, which is no finite number."
            )
        if len(key := redact(str(name), secrets)) > 200:  # so that it stays apart from the others
            key = f"{key[:120]}…{key[-60:]} #{zlib.crc32(key.encode(errors='replace')):08x}"
        while key in cases:
            key += f" #{position}"
        texts = {"feedback": fields.get("feedback") or ""}
        texts |= {"unit": fields["unit"]} if "unit" in fields else {}
        texts = {k: clip(redact(str(text), secrets), _CASE_LIMIT) for k, text in texts.items()}
        cases[key] = {"score": value, **texts}
    return cases


def _vetted(result: EvaluationResult, job: EvaluationJob) -> EvaluationResult:
    """A result that can be stored, and has the metric unless it has an error."""
    seen = dict(result.metrics)
    if job.metric not in seen:
        alike = [name for name in seen if str(name).casefold() == job.metric.casefold()]
        if alike:
            seen[job.metric] = seen.pop(alike[-1])
    metrics, error = (
        finite_metrics(seen),
        result.error or ("Timed out." if result.timed_out else None),
    )
    if result.retry is not False:
        if not 0 <= result.retry < math.inf:
            raise ValueError(f"its retry is {result.retry!r}")
        error = error or "It is not ready."
    gave_any = bool(metrics or result.cases)
    if not error and job.metric not in metrics and (job.metric_required or not gave_any):
        if job.metric in seen:
            error = f"The metric {job.metric!r} is {seen[job.metric]!r}, which is no finite number."
        else:
            others = ", ".join(map(str, seen)) or "none"
            error = f"The evaluation gave no metric {job.metric!r}. Metrics seen: {others}."
    if not is_cost(result.cost):
        raise ValueError(f"its cost is {result.cost!r}")
    names = sorted(metrics, key=lambda name: name != job.metric)[:_MAX_METRICS]
    secrets, warnings = secrets_in(os.environ), list(result.warnings)
    if len(names) < len(metrics):
        warnings.append(f"Of the evaluation's metrics, only the first {_MAX_METRICS} are kept.")
    try:
        cases = _cases(result.cases, secrets)
    except ValueError as problem:
        cases, error = {}, error or str(problem)
    unit = next((case["unit"] for case in cases.values() if "unit" in case), result.unit)
    return attrs.evolve(
        result,
        cases=cases,
        unit=redact(unit, secrets)[:40],
        rows={name: case["score"] for name, case in cases.items() if "unit" in case},
        metrics={n if n == job.metric else redact(n, secrets): metrics[n] for n in names},
        warnings=tuple(clip(redact(text, secrets), 1000) for text in warnings[:10]),
        error=error and clip(redact(error, secrets), _TEXT_LIMIT),
        feedback=clip(redact(result.feedback, secrets), _TEXT_LIMIT),
        output=redact(result.output, secrets)[-_TEXT_LIMIT:],
    )


def _created(before: set[str], after: set[str]) -> tuple[str, ...]:
    """Where the new files are too many to list, a new folder stands for all that it holds."""
    if len(made := after - before) > _MAX_OUTPUTS:
        old = {folder for name in before for folder in Path(name).parents} | {Path()}
        tops = ([f for f in Path(name).parents if f not in old] or [Path(name)] for name in made)
        made = {folders[-1].as_posix() for folders in tops}
    return tuple(sorted(made, key=lambda name: (len(name), name))[:_MAX_OUTPUTS])


class EvaluationSite:
    """`repository` holds the commits, and checkouts go under `scratch`. Any thread may use it."""

    def __init__(
        self, repository: Path, scratch: Path, evaluators: Mapping[str, Evaluator] | None = None
    ) -> None:
        """`evaluators` are objects that stand in for the plugins of their names."""
        self.repository, self.scratch = Path(repository), Path(scratch).resolve()
        self._evaluators = evaluators or {}
        self._fences: dict[Path, Fence] = {}

    @functools.cached_property
    def _pool(self) -> WorktreePool:
        return WorktreePool(Workspace(self.repository), self.scratch)

    @contextlib.contextmanager
    def checkout(self, job: EvaluationJob) -> Iterator[Path]:
        with self._pool.lease(job.commit, "evaluate", job.links, job.keep) as worktree:
            if job.artifacts and not job.artifact_folder:
                remove_kept(worktree.path, job.artifacts, job.keep)
            for path in filter(None, (inside(worktree.path, name) for name in job.outputs or ())):
                remove(path)
            hand_over(worktree.path, job.given)
            began = next_tick(worktree.path) if job.artifact_folder else 0
            with self._fenced(job, worktree.path):
                yield worktree.path
            if job.artifact_folder:
                collect(worktree.path, job.artifacts, began, Path(job.artifact_folder))

    def _own_folder(self, workdir: Path) -> Path:
        """Holds a job's result file."""
        return self.scratch / f"{workdir.name}.job"

    @contextlib.contextmanager
    def _fenced(self, job: EvaluationJob, workdir: Path) -> Iterator[Fence]:
        """Enter the job's fence. It and its folders last as long as the outermost context."""
        with contextlib.ExitStack() as stack:
            if workdir not in self._fences:
                (own := self._own_folder(workdir)).mkdir(parents=True, exist_ok=True)
                stack.enter_context(removing(own))
                lasting = Path(job.scratch or own / "scratch")
                lasting = lasting if lasting.parents[1].is_dir() else own / "scratch"  # on a worker
                lasting.mkdir(parents=True, exist_ok=True)
                env = _variables(job, workdir)
                drawn = fence_around(workdir, (own, *job.writable), job.fence, env, job.links)
                self._fences[workdir] = stack.enter_context(drawn).widened(
                    lasting, KAPSO_SCRATCH=str(lasting)
                )
                stack.callback(self._fences.pop, workdir)
            yield stack.enter_context(self._fences[workdir].entered())

    def _command(
        self,
        name: str,
        command: str,
        job: EvaluationJob,
        fence: Fence,
        log_path: Path,
        on_line: Callable[[str], object] | None = None,
    ) -> EvaluationResult | None:
        env = _environment(job, fence)
        merged = f"exec 2>&1\n{command}" if on_line else command
        run = run_process(
            merged,
            cwd=fence.workdir,
            env=env,
            timeout=job.timeout,
            log_path=log_path,
            on_line=on_line,
        )
        if not run.failure:
            return None
        failure = EvaluationResult(
            error=f"The {name} `{command}` {run.failure}.",
            output=run.output[-_TEXT_LIMIT:],
            timed_out=run.timed_out,
            retry=run.returncode == os.EX_TEMPFAIL and not run.timed_out,
        )
        return _explained(failure, job, fence)

    def set_up(self, job: EvaluationJob, workdir: Path, log_path: Path) -> EvaluationResult | None:
        with self._fenced(job, workdir) as fence:
            return self._command("set-up", job.setup, job, fence, log_path) if job.setup else None

    def evaluate(self, job: EvaluationJob, workdir: Path, log_path: Path) -> EvaluationResult:
        found: list[str] = []

        def keep(line: str) -> None:
            if (
                job.lines
                and len(found) < _MAX_CASES
                and re.search(job.lines, line := printable(line[:1000]).rstrip())
            ):
                found.append(line)

        with self._fenced(job, workdir) as fence:
            before = files_in(workdir) if job.outputs is None else None
            for check in job.checks:
                if failure := self._command("check", check, job, fence, log_path, keep):
                    return failure
            if job.evaluator is None:
                result = EvaluationResult(output="\n".join(found))
            else:
                result = _explained(self._measure(job, fence, log_path), job, fence)
            made = None if before is None else _created(before, files_in(workdir))
            return attrs.evolve(result, outputs=made)

    def _measure(self, job: EvaluationJob, fence: Fence, log_path: Path) -> EvaluationResult:
        assert job.evaluator
        name, scratch = job.evaluator.type, self._own_folder(fence.workdir)
        evaluator = self._evaluators.get(name) or build_plugin("evaluator", job.evaluator)
        with blaming(f"evaluator {name!r}"):
            request = EvaluationRequest(
                workdir=fence.workdir,
                scratch_dir=fence.temporary if job.private_temp else scratch,
                env=_environment(job, fence) | {"KAPSO_RESULT": f"{scratch}/result.json"},
                log_path=log_path,
                metric=job.metric,
                direction=job.direction,
                other_metrics=job.other_metrics,
                seed=job.seed,
                node_id=job.node_id,
                timeout=job.timeout,
                parent_state=restore_state(evaluator, job.parent_state),
                baseline_state=restore_state(evaluator, job.baseline_state),
            )
            result = _vetted(evaluator.evaluate(request), job)
            saved = save_state(evaluator, result.state)
            return attrs.evolve(result, state=saved and saved.value)

    def run(self, job: EvaluationJob, log_path: Path) -> EvaluationResult:
        with self.checkout(job) as workdir:
            return self.run_in(job, workdir, log_path)

    def run_in(self, job: EvaluationJob, workdir: Path, log_path: Path) -> EvaluationResult:
        """`set_up` and `evaluate` in a checkout that is there already."""
        with self._fenced(job, workdir):
            return self.set_up(job, workdir, log_path) or self.evaluate(job, workdir, log_path)


class PreparedSite(EvaluationSite):
    """Runs jobs in a checkout that is there already."""

    def __init__(self, repository: Path, scratch: Path, workdir: Path) -> None:
        super().__init__(repository, scratch)
        self._workdir = workdir

    @contextlib.contextmanager
    def checkout(self, job: EvaluationJob) -> Iterator[Path]:
        with self._fenced(job, self._workdir):
            yield self._workdir

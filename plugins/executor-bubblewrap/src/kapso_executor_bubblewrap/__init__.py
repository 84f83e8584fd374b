"""Runs evaluations in a bubblewrap sandbox."""

import json
import os
import shutil
import sys
from pathlib import Path

import attrs

import kapso
from kapso.folders import temporary_folder
from kapso.secrets import is_named
from kapso_executor_bubblewrap import memory, mounts
from kapso_executor_bubblewrap.inside import ANSWER

__all__ = ["BubblewrapExecutor"]

_ISOLATION = ("bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
# With our own module path, so that nothing in the checkout can stand in for Kapso.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from kapso_executor_bubblewrap.inside import main; main()"
)
_START_SECONDS = 60


def _variables(environment: kapso.Environment) -> dict[str, str]:
    """Keys are dropped out here, since a candidate can read its ancestors' variables in /proc."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in environment.keep or not is_named(name, environment.drop)
    }
    return {**kept, "TMPDIR": "/tmp"}


class BubblewrapExecutor(kapso.Executor):
    """No network, an empty home, a memory cap, and no lasting write outside the checkout."""

    has_sandbox = True

    @attrs.frozen
    class Params:
        memory: str = "4G"
        """For all of a job's processes together."""
        read: tuple[Path, ...] = ()
        """Further files and folders that a job may read."""

        def __attrs_post_init__(self) -> None:
            memory.parse_size(self.memory)

    def open(self) -> None:
        for path in self.params.read:
            if not path.exists():
                raise kapso.ConfigurationError(f"executor.params.read: {path} does not exist.")
        if not shutil.which("bwrap"):
            raise kapso.RunStoppedError(
                "The executor 'bubblewrap' needs Linux and the program bwrap. Install the package "
                "bubblewrap, or use --executor local, which has no sandbox."
            )
        probe = [*_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh", "-c", ":"]
        if (done := kapso.run_process(probe, cwd=Path("/"), timeout=_START_SECONDS)).failure:
            raise kapso.RunStoppedError(
                f"bwrap cannot make a sandbox here: {done.output.strip() or done.failure}. Allow "
                "user namespaces on this machine, or use --executor local, which has no sandbox."
            )

    def run(
        self, job: kapso.EvaluationJob, site: kapso.Site, log_path: Path
    ) -> kapso.EvaluationResult:
        job = attrs.evolve(job, fence="off")  # inside which bwrap could not mount
        limit = memory.parse_size(self.params.memory)
        with (
            site.checkout(job) as workdir,
            temporary_folder(site.scratch) as spare,
        ):
            (answer := Path(spare, "answer.json")).touch()
            order = {"job": kapso.unstructure(job), "workdir": str(workdir), "memory": limit}
            try:
                bare = kapso.Fence(workdir=workdir, temporary=spare, writable=(), mode="off")
                with memory.capped(limit), bare.entered():  # no variable may name a folder out here
                    done = kapso.run_process(
                        self._command(job, site, workdir, answer),
                        cwd=workdir,
                        env=_variables(job.environment),
                        stdin=json.dumps(order),
                        # The steps inside keep their own time. This is for one that cannot.
                        timeout=job.timeout
                        and job.timeout * (len(job.checks) + 2) + _START_SECONDS,
                        log_path=log_path,
                    )
            except memory.MemoryExceeded:
                return kapso.EvaluationResult(
                    error=f"The evaluation took more than its {self.params.memory} of memory."
                )
            return _result(done, answer)

    def _command(
        self, job: kapso.EvaluationJob, site: kapso.Site, workdir: Path, answer: Path
    ) -> list[str]:
        private = [Path.home(), Path("/tmp"), site.repository.absolute()]
        granted = [*self.params.read, *map(Path, job.links.values())]
        visible = mounts.readable(granted, [*private, Path.cwd()])
        opened = map(Path, filter(None, [*job.writable, job.scratch]))
        hidden = [*private, Path("/dev/shm")]
        return [
            *_ISOLATION,
            *("--bind", str(answer), str(ANSWER)),
            *mounts.arguments(visible, hidden, workdir, answer.parent, opened),
            *("--chdir", str(workdir), sys.executable, "-I", "-c", _START),
            *filter(os.path.isabs, sys.path),
        ]


def _result(done: kapso.ProcessResult, answer: Path) -> kapso.EvaluationResult:
    if not answer.stat().st_size:
        reason = kapso.clip(done.output.strip(), 1000) or done.failure
        raise kapso.RunStoppedError(
            f"The sandbox did not start: {reason}\nIf it lacks a folder, list that in the "
            "executor's parameter 'read'."
        )
    try:
        with answer.open(encoding="utf-8") as file:
            fields = {} if done.failure else dict(json.loads(file.read(64 << 20)))
        if "stopped" in fields:
            raise kapso.RunStoppedError(f"In the sandbox: {fields['stopped']}")
        return kapso.structure(fields["result"], kapso.EvaluationResult)
    except (ValueError, TypeError, KeyError, RecursionError, kapso.ConfigurationError):
        return kapso.EvaluationResult(
            error=f"The sandbox {done.failure or 'ended'} without a result.",
            output=done.output,
            timed_out=done.timed_out,
        )

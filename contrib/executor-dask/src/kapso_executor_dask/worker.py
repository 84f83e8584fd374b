"""What runs on a Dask worker: it keeps a repository for each campaign and runs jobs in it."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import pygit2
from distributed import Reschedule, Status, Worker, get_worker

import kapso
from kapso.folders import temporary_folder
from kapso_executor_dask import files

_ASK_AGAIN_SECONDS = 5.0
_SHUTDOWN_SECONDS = 0.5
# As on the driver, neither .gitattributes nor the user's Git configuration converts a file.
_AS_COMMITTED = "* -text -ident -filter -working-tree-encoding\n"

_lock = threading.Lock()
_sites: dict[Path, kapso.Site] = {}


@attrs.frozen
class Report:
    """A finished job: the `EvaluationResult` as JSON, the log, and the worker that ran it."""

    result: dict[str, Any]
    log: bytes
    worker: str


def evaluate(key: str, topic: str, campaign: str, job_json: dict[str, Any]) -> Report:
    """The task named `key`. It asks for each transfer under `topic`, and keeps its slot."""
    worker = get_worker()
    try:
        with (
            _speaking_for(worker),
            _while_wanted(worker, key) as step,
            temporary_folder(Path(worker.local_directory)) as folder,
        ):

            def ask(want: str, is_done: Callable[[], bool] | None = None) -> None:
                request = {"key": key, "worker": worker.address, "folder": str(folder)}
                is_done, asked = is_done or files.mark_of(folder, want).exists, -float("inf")
                while not is_done():
                    if time.monotonic() - asked > _ASK_AGAIN_SECONDS:
                        worker.log_event(topic, request | {"want": want})
                        asked = time.monotonic()
                    step.sleep(0.005)

            job, site = kapso.structure(job_json, kapso.EvaluationJob), _site(worker, campaign)
            for name, target in job.links.items():
                if not Path(target).exists():
                    raise FileNotFoundError(
                        f"{target} does not exist there. Set the executor's parameter 'links' "
                        f"to map {name!r} to its path on the workers"
                    )
            objects = pygit2.Repository(site.repository).odb
            ask("objects", lambda: job.commit in objects)
            if job.given:
                ask(files.GIVEN)
            (log := folder / "log").touch()
            result = site.run(files.within(folder, job), log)
            if result.error and not result.timed_out:
                # A batch system signals all of a job's processes. If that is what ended the
                # evaluation, the worker is about to go too, and the candidate has not failed.
                step.sleep(_SHUTDOWN_SECONDS)
            if job.artifact_folder and not result.error:
                # Within the task, so that Dask runs it again if the worker is lost meanwhile.
                ask(files.ARTIFACTS)
            return Report(kapso.unstructure(result), log.read_bytes(), worker.address)
    except kapso.StepCancelled:
        raise Reschedule from None


async def in_repository(
    function: Callable[[Path, Any], Any], campaign: str, argument: Any, dask_worker: Worker
) -> Any:
    """Call `function` on the campaign's repository, outside the worker's slots and event loop."""
    with _speaking_for(dask_worker):
        return await asyncio.to_thread(
            lambda: function(_site(dask_worker, campaign).repository, argument)
        )


async def on_files(function: Callable[..., Any], *arguments: Any, dask_worker: Worker) -> Any:
    """Do the same for a task's folder. Gives the error if that has gone with its task."""

    def call() -> Any:
        try:
            return function(*arguments)
        except FileNotFoundError as error:
            return error

    with _speaking_for(dask_worker):
        return await asyncio.to_thread(call)


def _site(worker: Worker, campaign: str) -> kapso.Site:
    folder = Path(worker.local_directory, "kapso", campaign).absolute()
    with _lock:
        if folder not in _sites:
            repository = folder / "repository.git"
            pygit2.init_repository(repository, bare=True).config["core.symlinks"] = True
            (repository / "info" / "attributes").write_text(_AS_COMMITTED)
            _sites[folder] = kapso.EvaluationSite(repository, folder / "scratch")
        return _sites[folder]


@contextmanager
def _speaking_for(worker: Worker) -> Iterator[None]:
    """What is raised here is a fault of the worker. A candidate's failure is a result."""
    try:
        yield
    except Exception as error:
        cause = kapso.redact(str(error) or type(error).__name__).rstrip(".")
        raise kapso.RunStoppedError(
            f"The Dask worker {worker.address} cannot run the evaluation: {cause}."
        ) from None


@contextmanager
def _while_wanted(worker: Worker, key: str) -> Iterator[kapso.StepScope]:
    """A step that is cancelled when the worker closes or nobody waits for the task any more.

    Dask cannot interrupt a thread. But it marks the task as cancelled once the driver releases
    it or the driver's connection ends, and a worker that loses its scheduler closes.
    """
    step, over = kapso.StepScope(), threading.Event()

    def watch() -> None:
        while not over.wait(0.05):
            task = worker.state.tasks.get(key)
            closing = worker.status in (Status.closing, Status.closed, Status.failed)
            if closing or task is None or task.state == "cancelled":
                step.cancel()

    threading.Thread(target=watch, name=f"watch-{key}", daemon=True).start()
    try:
        with step.entered():
            yield step
    finally:
        over.set()

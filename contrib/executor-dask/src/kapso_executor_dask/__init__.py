"""The executor `dask`: runs evaluations on an existing `dask.distributed` cluster."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Coroutine, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

import kapso

if TYPE_CHECKING:
    from kapso_executor_dask.driver import Driver

__all__ = ["DaskExecutor"]

T = TypeVar("T")


@attrs.frozen(kw_only=True)
class _Params:
    address: str
    """The scheduler's address, such as `tcp://HOST:8786`."""
    resources: Mapping[str, float] = attrs.field(factory=dict)
    """The worker resources that each evaluation takes, such as `{GPU: 1}`."""
    links: Mapping[str, str] = attrs.field(factory=dict)
    """For linked paths of the checkout, their absolute paths on the workers. A link that is not
    named here has the same target as on the driver."""
    connect_timeout: kapso.Duration = kapso.Duration(30)
    """How long the scheduler may be silent before the run stops."""
    worker_timeout: kapso.Duration = kapso.Duration(1800)
    """How long a job waits while the cluster has no worker that could ever take it."""

    def __attrs_post_init__(self) -> None:
        if not self.address.strip():
            raise ValueError("'address' must be the scheduler's address, such as tcp://HOST:8786")
        if any(amount <= 0 for amount in self.resources.values()):
            raise ValueError("'resources' takes amounts above zero")
        for target in self.links.values():
            if not PurePosixPath(target).is_absolute():
                raise ValueError(f"'links' takes absolute paths on the workers, not {target!r}")


class DaskExecutor(kapso.Executor):
    """Sends each job to a worker, with the Git objects and the artifacts that it needs."""

    Params = _Params
    params: _Params
    remote = True

    _driver: "Driver"
    _loop: asyncio.AbstractEventLoop | None = None

    def open(self) -> None:
        from kapso_executor_dask.driver import Driver

        params = self.params
        self._driver = Driver(
            params.address.strip(), params.resources, params.connect_timeout, params.worker_timeout
        )
        # A loop of our own, so that a caller can stop waiting whatever the network does.
        self._loop = loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=_serve, args=[loop], name="kapso-dask", daemon=True)
        self._thread.start()
        try:
            self._wait(self._driver.connect())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop:
            try:
                asyncio.run_coroutine_threadsafe(self._driver.close(), loop).result()
            finally:
                loop.call_soon_threadsafe(loop.stop)
                self._thread.join()

    def run(
        self, job: kapso.EvaluationJob, site: kapso.Site, log_path: Path
    ) -> kapso.EvaluationResult:
        job = attrs.evolve(job, links=self._on_workers(job.links))
        report = self._wait(self._driver.run(job, site.repository))
        try:
            with log_path.open("ab") as log:
                log.write(report.log)
        except OSError as error:
            raise kapso.StorageError(f"Cannot write {log_path}: {error.strerror}.") from error
        return kapso.structure(report.result, kapso.EvaluationResult)

    def _on_workers(self, links: Mapping[str, str]) -> dict[str, str]:
        targets = {PurePosixPath(name): target for name, target in self.params.links.items()}
        mapped = {name: targets.pop(PurePosixPath(name), links[name]) for name in links}
        if targets:
            raise kapso.ConfigurationError(
                f"The executor's parameter 'links' names '{min(targets)}', which the campaign does "
                f"not link. It links: {', '.join(sorted(links)) or 'nothing'}."
            )
        return mapped

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work` in our loop, and give it up if the current step is cancelled."""
        assert self._loop, "the executor is not open"
        step, future = kapso.current_step(), asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not concurrent.futures.wait([future], timeout=0.05).done:
                step.check()
            return future.result()
        finally:
            future.cancel()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    """Run `loop` until it is stopped, then cancel what is left in it."""
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()

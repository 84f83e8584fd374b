"""The driver's connection to the cluster. It lives in one event loop, and runs jobs from there."""

import asyncio
import collections
import contextlib
import hashlib
import math
import socket
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
from distributed import Client, KilledWorker

import kapso
from kapso_executor_dask import files, objects, worker

_TRANSFER_ATTEMPTS = 3


@attrs.define
class _Flight:
    """A submitted job."""

    repository: Path
    job: kapso.EvaluationJob
    transfers: dict[tuple[str, str], asyncio.Task[bool]] = attrs.field(factory=dict)
    """By the task's folder on its worker, which is new for each start, and what it wants."""
    broken_transfers: collections.Counter[str] = attrs.field(factory=collections.Counter)
    error: Exception | None = None

    @property
    def campaign(self) -> str:
        """Names the workers' folder. It is the same after a resume, so their objects stay."""
        origin = f"{socket.gethostname()}:{self.repository}"
        return hashlib.sha256(origin.encode(errors="surrogateescape")).hexdigest()[:16]


@attrs.define
class Driver:
    """Raises RunStoppedError whenever the cluster, and not the candidate, is at fault."""

    address: str
    resources: Mapping[str, float]
    connect_timeout: float
    worker_timeout: float

    _client: Any = attrs.field(default=None, init=False)
    _topic: str = attrs.field(factory=lambda: f"kapso-{uuid.uuid4().hex}", init=False)
    _flights: dict[str, _Flight] = attrs.field(factory=dict, init=False)
    _turns: dict[str, asyncio.Lock] = attrs.field(factory=dict, init=False)
    _watcher: asyncio.Task[None] = attrs.field(init=False)
    _no_worker_since: float = attrs.field(default=math.inf, init=False)
    _exclusive_worker: str | None = attrs.field(default=None, init=False)

    async def connect(self) -> None:
        try:
            self._client = Client(  # type: ignore[no-untyped-call]
                self.address,
                asynchronous=True,
                set_as_default=False,
                name="kapso",
                timeout=self.connect_timeout,
            )
            await asyncio.wait_for(self._client, self.connect_timeout)
        except OSError:
            raise self._unreachable() from None
        except (ValueError, TypeError) as error:
            raise kapso.ConfigurationError(
                f"Dask cannot use the address {self.address!r}: {str(error).rstrip('.')}. "
                "It looks like tcp://HOST:PORT."
            ) from None
        self._client.subscribe_topic(self._topic, self._on_request)
        self._watcher = asyncio.create_task(self._watch())

    async def close(self) -> None:
        if self._client:
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._client.close(), min(self.connect_timeout, 5))

    async def run(self, job: kapso.EvaluationJob, repository: Path) -> worker.Report:
        """Run a job once. Dask itself starts it again when its worker is lost."""
        if self._watcher.done():
            raise self._unreachable()
        key, began = f"kapso-{uuid.uuid4().hex}", time.monotonic()
        flight = self._flights[key] = _Flight(repository.absolute(), job)
        # Times that were taken on different machines cannot be compared.
        preferred = self._exclusive_worker if job.exclusive else None
        try:
            with contextlib.ExitStack() as stack:
                future = self._client.submit(
                    worker.evaluate,
                    *(key, self._topic, flight.campaign, kapso.unstructure(job)),
                    key=key,
                    resources=dict(self.resources) or None,
                    workers=preferred,
                    allow_other_workers=preferred is not None,
                )
                stack.callback(future.release)  # which ends the processes, if they still run
                outcome = asyncio.ensure_future(future)
                stack.callback(outcome.cancel)
                while not (await asyncio.wait([outcome], timeout=0.1))[0]:
                    self._check(flight, began)
                if outcome.cancelled():
                    raise self._unreachable()
                report: worker.Report = outcome.result()
        except kapso.KapsoError:
            raise
        except Exception as error:
            raise self._explained(error) from error
        finally:
            del self._flights[key]
            for transfer in flight.transfers.values():
                transfer.cancel()
        if job.exclusive:
            self._exclusive_worker = report.worker
        return report

    def _check(self, flight: _Flight, began: float) -> None:
        if self._watcher.done():
            raise self._unreachable()
        if flight.error:
            raise flight.error
        if time.monotonic() - max(began, self._no_worker_since) > self.worker_timeout:
            wanted = f" with the resources {dict(self.resources)}" if self.resources else ""
            raise kapso.RunStoppedError(
                f"The Dask scheduler at {self.address} has had no worker{wanted} for "
                f"{self.worker_timeout:g} s. Start one, or raise the executor's "
                "parameter 'worker_timeout', and resume."
            )

    async def _watch(self) -> None:
        """Note whether a worker could take our jobs, and return once the scheduler is silent."""
        with contextlib.suppress(Exception):
            while self._client.status == "running":
                question = self._client.scheduler.identity(n_workers=-1)
                workers = (await asyncio.wait_for(question, self.connect_timeout))["workers"]
                if any(self._suits(entry["resources"]) for entry in workers.values()):
                    self._no_worker_since = math.inf
                else:
                    self._no_worker_since = min(self._no_worker_since, time.monotonic())
                await asyncio.sleep(1)

    def _suits(self, offered: Mapping[str, float]) -> bool:
        return all(offered.get(name, 0) >= amount for name, amount in self.resources.items())

    def _on_request(self, event: tuple[float, dict[str, str]]) -> None:
        """A job's worker lacks its commit or its given files, or has artifacts to hand back."""
        address, folder, want = (event[1][name] for name in ("worker", "folder", "want"))
        if not (flight := self._flights.get(event[1]["key"])):
            return
        for other in [other for other in flight.transfers if other[0] != folder]:
            flight.transfers.pop(other).cancel()  # the job has started again
        earlier = flight.transfers.get((folder, want))
        if not earlier or (earlier.done() and not earlier.result()):
            transfer = self._transfer(flight, address, Path(folder), want)
            flight.transfers[folder, want] = asyncio.create_task(transfer)

    async def _send_objects(self, flight: _Flight, address: str) -> None:
        async def remotely(function: Callable[[Path, Any], Any], argument: Any) -> Any:
            call = worker.in_repository, function, flight.campaign, argument
            return (await self._client.run(*call, workers=[address]))[address]

        # In turn, so that jobs which start together do not each send the whole history.
        async with self._turns.setdefault(address, asyncio.Lock()):
            async for parcel in objects.parcels(
                flight.repository, flight.job.commit, lambda ids: remotely(objects.absent, ids)
            ):
                await remotely(objects.store, parcel)

    async def _transfer(self, flight: _Flight, address: str, folder: Path, want: str) -> bool:
        """Says whether the worker has what it wanted."""

        async def remotely(*call: Any) -> Any:
            answer = (await self._client.run(worker.on_files, *call, workers=[address]))[address]
            if isinstance(answer, OSError):
                raise answer
            return answer

        try:
            if want == files.GIVEN:
                await files.send_given(flight.job, folder, remotely)
            elif want == files.ARTIFACTS:
                await files.fetch_artifacts(flight.job, folder, remotely)
            else:
                await self._send_objects(flight, address)
            return True
        except OSError as error:
            # A lost worker's job moves on, and a worker that lives asks again.
            flight.broken_transfers[address] += 1
            if flight.broken_transfers[address] >= _TRANSFER_ATTEMPTS:
                flight.error = error
        except Exception as error:
            flight.error = error
        return False

    def _unreachable(self) -> kapso.RunStoppedError:
        return kapso.RunStoppedError(
            f"The Dask scheduler at {self.address} cannot be reached. Start it or correct the "
            "executor's 'address' and run again, or give --executor local to `kapso evolve`, "
            "`resume` or `fork`."
        )

    def _explained(self, error: Exception) -> kapso.RunStoppedError:
        if isinstance(error, KilledWorker):
            return kapso.RunStoppedError(
                f"{error.allowed_failures + 1} Dask workers in a row died during one evaluation. "
                "See their logs for the cause, such as too little memory, and resume."
            )
        if self._client.status != "running":
            return self._unreachable()
        cause = kapso.clip(f"{type(error).__name__}: {error}", 500).rstrip(".")
        return kapso.RunStoppedError(
            f"The Dask cluster at {self.address} cannot run the evaluation: {cause}. The scheduler "
            "and the workers need the driver's versions of Kapso, kapso-executor-dask and Dask."
        )

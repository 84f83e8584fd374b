"""Runs evaluations on this machine."""

import contextlib
import queue
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

import kapso

__all__ = ["LocalExecutor"]


def _slots(_: Any, __: Any, devices: tuple[Any, ...]) -> None:
    for device in devices:
        name_or_number = isinstance(device, int | str) and not isinstance(device, bool)
        if not name_or_number or not str(device).strip() or "\0" in str(device):
            raise ValueError(f"'devices' takes numbers or names of devices, not {device!r}")


class LocalExecutor(kapso.Executor):
    """Runs each job in the campaign's own checkouts, with the user's rights."""

    @attrs.frozen
    class Params:
        devices: tuple[Any, ...] = attrs.field(default=(), validator=_slots)
        """One slot per entry: a job waits for a free one and gets it as `CUDA_VISIBLE_DEVICES`."""

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._free: queue.SimpleQueue[str] = queue.SimpleQueue()
        for device in self.params.devices:
            self._free.put(str(device).replace(" ", ""))

    def run(
        self, job: kapso.EvaluationJob, site: kapso.Site, log_path: Path
    ) -> kapso.EvaluationResult:
        if not self.params.devices:
            return site.run(job, log_path)
        with self._slot() as device:
            variables = {**job.environment.variables, "CUDA_VISIBLE_DEVICES": device}
            environment = attrs.evolve(job.environment, variables=variables)
            return site.run(attrs.evolve(job, environment=environment), log_path)

    @contextlib.contextmanager
    def _slot(self) -> Iterator[str]:
        device = None
        while device is None:
            kapso.current_step().check()
            with contextlib.suppress(queue.Empty):
                device = self._free.get(timeout=0.05)
        try:
            yield device
        finally:
            self._free.put(device)

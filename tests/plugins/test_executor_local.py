import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kapso
from kapso_executor_local import LocalExecutor

JOB = kapso.EvaluationJob(commit="", environment=kapso.Environment(variables={"OTHER": "kept"}))


class HeldSite:
    """Keeps each job running until it is let go."""

    def __init__(self, let_go=0):
        self.started, self.finish = queue.Queue(), threading.Semaphore(let_go)

    def run(self, job, log_path):
        self.started.put(job.environment.variables)
        assert self.finish.acquire(timeout=60)
        if job.commit == "broken":
            raise kapso.WorkspaceError("No such commit.")
        return kapso.EvaluationResult()


def test_without_devices_the_job_is_passed_on_as_it_is():
    site = HeldSite(1)
    LocalExecutor().run(JOB, site, Path("log"))
    assert site.started.get() == {"OTHER": "kept"}


def test_a_job_waits_for_a_free_slot_unless_it_is_cancelled():
    executor, site = LocalExecutor({"devices": [0, "1, 2"]}), HeldSite()
    cancelled = kapso.StepScope()

    def run(scope):
        with scope.entered():
            return executor.run(JOB, site, Path("log"))

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(run, kapso.StepScope()) for _ in range(3)]
        running = [site.started.get(timeout=60) for _ in range(2)]
        waiting = pool.submit(run, cancelled)
        with pytest.raises(queue.Empty):
            site.started.get(timeout=0.1)
        cancelled.cancel()
        assert isinstance(waiting.exception(60), kapso.StepCancelled)
        site.finish.release(3)
    assert {variables["CUDA_VISIBLE_DEVICES"] for variables in running} == {"0", "1,2"}
    assert running[0]["OTHER"] == "kept"
    assert [job.result().error for job in jobs] == [None] * 3


def test_a_job_that_raises_gives_its_slot_back():
    executor, site = LocalExecutor({"devices": [0]}), HeldSite(2)
    with pytest.raises(kapso.WorkspaceError):
        executor.run(kapso.EvaluationJob(commit="broken"), site, Path("log"))
    assert executor.run(JOB, site, Path("log")).error is None


@pytest.mark.parametrize("device", ["", True, 0.5, [0]])
def test_a_device_is_a_number_or_a_name(device):
    with pytest.raises(kapso.ConfigurationError, match="'devices'"):
        LocalExecutor({"devices": [device]})

"""Throughput of the executor `dask` on 1 to 16 workers, and the limit that one driver sets.

    contrib/run python contrib/benchmarks/cluster.py

Starts a scheduler and worker processes on 127.0.0.1, and runs whole campaigns against them.
"""

import argparse
import contextlib
import importlib.metadata
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import distributed
import psutil

import kapso

SLEEP_SECONDS = 2
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
AGENT = "echo $KAPSO_NODE_ID > value.txt"


class Throughput(NamedTuple):
    per_second: float
    driver_ms: float
    """Processor time of the driver's own process, per candidate."""
    machine_busy: float
    """The share of all of this machine's processor time that was in use."""


def _sample() -> tuple[float, float, float]:
    return time.monotonic(), time.process_time(), psutil.cpu_times().idle


def measure(folder: Path, address: str, slots: int, sleep: float, rounds: int) -> Throughput:
    """Run a campaign in which each of `slots` finishes about `rounds` candidates after its first.

    The clock runs from the end of the first round to the end of the last, so that start-up is
    left out.
    """
    samples: list[tuple[float, float, float]] = []

    def on_event(event: kapso.Event) -> None:
        if isinstance(event, kapso.NodeFinalized):
            assert event.node.outcome == "scored", event.node
            samples.append(_sample())

    (source := folder / "source").mkdir(parents=True)
    (source / "value.txt").write_text("-1\n")
    kapso.evolve(
        goal="Raise the value",
        initial_repo=str(source),
        output_path=folder / "campaign",
        agent_command=AGENT,
        editable=["value.txt"],
        eval_command=f"sleep {sleep}; cat value.txt",
        executor={"type": "dask", "params": {"address": address}},
        workers=slots,
        eval_workers=slots,
        max_iterations=slots * (rounds + 1),
        on_event=on_event,
    )
    seconds, processor, idle = (b - a for a, b in zip(samples[slots - 1], samples[-1], strict=True))
    count = len(samples) - slots
    busy = 1 - idle / seconds / (os.cpu_count() or 1)
    return Throughput(count / seconds, 1000 * processor / count, busy)


def start(stack: contextlib.ExitStack, folder: Path, program: str, *options: str) -> None:
    """Start a Dask process in a folder of its own, until `stack` closes."""
    own = tempfile.mkdtemp(dir=folder)
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK, *options]
    process = subprocess.Popen(
        [*command, "--scheduler-file", str(folder / "scheduler.json")],
        cwd=own,
        env={**os.environ, "DASK_TEMPORARY_DIRECTORY": own},
        stderr=subprocess.DEVNULL,
    )
    stack.enter_context(process)
    stack.callback(process.kill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=8, help="timed candidates for each worker")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python "
        f"{platform.python_version()}, distributed {importlib.metadata.version('distributed')}\n\n"
        "| Workers | Evaluation | Candidates/s | Of linear | Of ideal | Driver CPU | Machine |\n"
        "|---|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        start(stack, folder, "scheduler", "--port", "0")
        client = stack.enter_context(
            distributed.Client(  # type: ignore[no-untyped-call]
                scheduler_file=str(folder / "scheduler.json"), set_as_default=False
            )
        )
        address, started, single = client.scheduler.address, 0, 0.0
        for workers, sleep in [*((n, SLEEP_SECONDS) for n in (1, 2, 4, 8, 16)), (16, 0)]:
            for _ in range(started, workers):
                start(stack, folder, "worker", "--no-nanny", "--nthreads", "1")
            client.wait_for_workers(started := workers, timeout=120)
            result = measure(folder / f"{workers}-{sleep}", address, workers, sleep, rounds)
            single = single or result.per_second
            linear = f"{result.per_second / (workers * single):.0%}" if sleep else ""
            ideal = f"{result.per_second * sleep / workers:.0%}" if sleep else ""
            print(
                f"| {workers} | {sleep} s | {result.per_second:.2f} | {linear} | {ideal} "
                f"| {result.driver_ms:.0f} ms | {result.machine_busy:.0%} busy |",
                flush=True,
            )
    print(
        f"\nWith nothing to wait for, the driver passed {result.per_second:.0f} candidates a "
        f"second, which keeps {result.per_second * SLEEP_SECONDS:.0f} workers busy at "
        f"{SLEEP_SECONDS} s each. It shared the machine with the cluster. One core of its own "
        f"would allow about {1000 / result.driver_ms:.0f} a second, going by its processor time."
    )


if __name__ == "__main__":
    main()

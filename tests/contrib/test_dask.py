"""The executor `dask`, against a real scheduler and worker processes on 127.0.0.1."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pygit2
import pytest

import kapso
from kapso_executor_dask import DaskExecutor, files, objects
from support import EVALUATE, INCREMENT, KAPSO, MEASURE_ONCE, git, make_repo, wait_for, write_files
from support.campaigns import Notices

pytestmark = pytest.mark.slow

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Records where it runs and, the first time that it sees the value 1, hangs.
HANG_ONCE = """
if [ "$(sh evaluate.sh)" = "score: 1" ] && mkdir {marks}/hung 2>/dev/null; then
    sleep 300 & echo "$WORKER $$ $!" > {marks}/tmp; mv {marks}/tmp {marks}/running; wait
fi
echo "$WORKER:$(sh evaluate.sh | cut -c8-)" >> {marks}/finished; sh evaluate.sh
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.workers, self.file = folder, {}, folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "scheduler", "--port", "0")

    @property
    def address(self):
        wait_for(lambda: self.file.exists() and self.file.read_text().endswith("\n}"))
        return json.loads(self.file.read_text())["address"]

    def start(self, name, program, *options, **variables):
        (folder := self.folder / name).mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *LOOPBACK, *options]
        opened = {"KAPSO_WRITABLE": "" if name == "fenced" else str(self.folder.parent)}
        with open(folder / "log", "w") as log:
            return subprocess.Popen(
                [*command, "--scheduler-file", self.file],
                cwd=folder,
                env={**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder), **opened, **variables},
                stdout=log,
                stderr=log,
            )

    def add_worker(self, name, resources):
        options = "--no-nanny", "--nthreads", "2", "--resources", resources
        self.workers[name] = self.start(name, "worker", *options, WORKER=name)

    def spec(self, resources="plain", **params):
        params |= {"address": self.address, "resources": {resources: 1}}
        return {"type": "dask", "params": params}

    def close(self):
        for process in [*self.workers.values(), self.scheduler]:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The workers `a` and `b` last. Resources steer a test to those that it may end."""
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        cluster.add_worker("a", "plain=2")
        cluster.add_worker("b", "plain=2,GPU=1")
        yield cluster


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@contextlib.contextmanager
def opened(spec, repo):
    """A function that evaluates the repository's `HEAD` with a shell command."""
    site = kapso.EvaluationSite(repo, repo.parent / "scratch")

    def run(command, **fields):
        evaluator = kapso.PluginSpec("command", {"command": command})
        job = kapso.EvaluationJob(
            commit=git(repo, "rev-parse", "HEAD"), evaluator=evaluator, **fields
        )
        return executor.run(job, site, repo.parent / "log")

    with contextlib.closing(DaskExecutor(spec["params"])) as executor:
        executor.open()
        yield run


def evolve(repo, executor, iterations=1, **options):
    options = {"agent_command": INCREMENT, "eval_command": EVALUATE, **MEASURE_ONCE, **options}
    folder = repo.parent / "campaign"
    return kapso.evolve(
        goal="Count",
        initial_repo=str(repo),
        output_path=folder,
        resume=(folder / ".kapso" / "run_state.json").exists(),
        executor=executor,
        max_iterations=iterations,
        **options,
    )


def scores(solution):
    state = json.loads(Path(solution.code_path, ".kapso", "run_state.json").read_text())
    return [node["score"] for node in state["strategy_state"]["node_history"]]


def hanging(marks, given_up):
    """The worker's name and the processes of the evaluation that hangs, once it does."""
    wait_for(lambda: (marks / "running").exists() or given_up())
    worker, *ids = (marks / "running").read_text().split()
    return worker, [psutil.Process(int(pid)) for pid in ids]


def ended(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return wait_for(lambda: not any(map(runs, processes)))


def commit(repo, files):
    git(write_files(repo, files), "add", "-A")
    git(repo, "commit", "-q", "-m", "Change")


def transfer(repo, receiver):
    async def lacking(ids):
        return objects.absent(receiver, ids)

    async def copy():
        parcels = objects.parcels(repo, git(repo, "rev-parse", "HEAD"), lacking)
        return [objects.store(receiver, parcel) or parcel async for parcel in parcels]

    parcels = asyncio.run(copy())
    git(receiver, "rev-list", "--objects", git(repo, "rev-parse", "HEAD"))  # fails on a gap
    return parcels


def test_only_the_objects_that_a_receiver_lacks_are_sent(repo, tmp_path, monkeypatch):
    receiver = Path(pygit2.init_repository(tmp_path / "receiver", bare=True).path)
    commit(repo, {f"many/{n}.txt": f"{n:3}" for n in range(250)})
    for _ in range(20):
        git(repo, "commit", "-q", "--allow-empty", "-m", "More history than one question holds")
    monkeypatch.setattr(objects, "PARCEL_BYTES", 10_000)
    first, *others = transfer(repo, receiver)
    assert first.pack_files and others
    assert transfer(repo, receiver) == []

    git(repo, "checkout", "-q", "-b", "side")
    commit(repo, {"many/1.txt": "new"})
    assert [len(parcel.loose) for parcel in transfer(repo, receiver)] == [4]
    git(repo, "checkout", "-q", "main")
    commit(repo, {"copy.txt": "new"})  # content that came with the other branch
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},submodule")
    git(repo, "commit", "-q", "--amend", "-m", "With a submodule")
    git(repo, "merge", "-q", "side", "-m", "Merge")
    assert [len(parcel.loose) for parcel in transfer(repo, receiver)] == [4]


def test_a_job_runs_in_the_workers_own_folder_and_environment(cluster, repo, monkeypatch):
    monkeypatch.setenv("ON_THE_DRIVER", "secret")
    commit(repo, {"value.txt": "7\n", ".gitattributes": "* text eol=crlf\n"})
    with opened(cluster.spec("GPU"), repo) as run:
        result = run('echo "$WORKER|$ON_THE_DRIVER|$(wc -c < value.txt)|$PWD"; sh evaluate.sh')
        failure = run("git log --format=%s; exit 3")
    assert result.metrics == {"score": 7}
    assert f"b||2|{cluster.folder / 'b'}/" in result.output.replace(" ", "")
    assert "status 3" in failure.error
    assert "Change\nStart\n" in (repo.parent / "log").read_text()
    kept = (cluster.folder / "b").rglob("repository.git")
    assert any(git(repo, "rev-parse", "HEAD") in pygit2.Repository(each) for each in kept)


def test_evaluations_share_no_resource_and_otherwise_run_side_by_side(cluster, repo, tmp_path):
    alone = f"mkdir {tmp_path}/gpu && sleep 0.2 && rm -r {tmp_path}/gpu && echo 1"
    with opened(cluster.spec("GPU"), repo) as run, ThreadPoolExecutor() as threads:
        assert [result.error for result in threads.map(run, [alone] * 3)] == [None] * 3

    (met := tmp_path / "met").mkdir()
    meet = f'touch {met}/$$; until [ "$(ls {met} | wc -l)" -eq 4 ]; do sleep 0.05; done; echo 1'
    with opened(cluster.spec(), repo) as run, ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda _: run(meet, timeout=60), range(4))
        assert [result.error for result in results] == [None] * 4
        outputs = {run("echo $WORKER; echo 1", exclusive=True).output for _ in range(5)}
        assert len(outputs) == 1


def test_linked_data_is_a_path_on_the_worker(cluster, repo, tmp_path):
    there = write_files(tmp_path / "on-the-worker", {"value": "42"})
    links = {"kapso_datasets": str(tmp_path / "on-the-driver")}
    with opened(cluster.spec(links={"./kapso_datasets/": str(there)}), repo) as run:
        assert run("cat kapso_datasets/value", links=links).metrics == {"score": 42}
        with pytest.raises(kapso.ConfigurationError, match=r"does not link. It links: data"):
            run("true", links={"data": str(there)})
    with (
        opened(cluster.spec(), repo) as run,
        pytest.raises(kapso.RunStoppedError, match=r"on-the-driver does not exist there.*'links'"),
    ):
        run("true", links=links)


def test_a_timeout_and_a_cancellation_end_the_remote_processes(cluster, repo, tmp_path):
    commit(repo, {"value.txt": "1\n"})
    (first := tmp_path / "first").mkdir()
    scope = kapso.StepScope()
    with opened(cluster.spec(), repo) as run, ThreadPoolExecutor() as threads:
        result = run("echo $$; exec sleep 300", timeout=0.5)
        assert result.timed_out
        assert not any(psutil.pid_exists(int(pid)) for pid in result.output.split())

        waiting = threads.submit(scope.entered()(run), HANG_ONCE.format(marks=first))
        _, processes = hanging(first, lambda: waiting.done() and waiting.result())
        scope.cancel()
        with pytest.raises(kapso.StepCancelled):
            waiting.result()
        assert ended(processes)


def test_a_cluster_without_a_suitable_worker_stops_the_run(cluster, repo):
    with (
        opened(cluster.spec("TPU", worker_timeout=0.2), repo) as run,
        pytest.raises(kapso.RunStoppedError, match=r"no worker with the resources.*TPU"),
    ):
        run("true")


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "batch system"])
def test_a_lost_worker_means_a_retry_and_one_record(cluster, repo, tmp_path, end):
    cluster.add_worker(f"lost-{end}", f"pool{end}=1")
    with ThreadPoolExecutor() as threads:
        spec, command = cluster.spec(f"pool{end}"), HANG_ONCE.format(marks=tmp_path)
        campaign = threads.submit(evolve, repo, spec, eval_command=command)
        worker, processes = hanging(tmp_path, lambda: campaign.done() and campaign.result())
        if end == signal.SIGTERM:
            processes[0].terminate()
        cluster.workers[worker].send_signal(end)
        cluster.add_worker(f"spare-{end}", f"pool{end}=1")
        assert scores(campaign.result()) == [1]
    assert ended(processes)
    assert (tmp_path / "finished").read_text().split() == [f"{worker}:0", f"spare-{end}:1"]


def test_a_killed_driver_leaves_no_remote_process_and_resumes_anywhere(cluster, repo, tmp_path):
    options = {
        "eval_command": HANG_ONCE.format(marks=tmp_path),
        "agent_command": f"echo >> {tmp_path}/paid; {INCREMENT}",
    }
    command = [*KAPSO, "evolve", "-g", "Count", "--initial-repo", repo, "-o", tmp_path / "campaign"]
    command += ["--eval", options["eval_command"], "--agent-command", options["agent_command"]]
    command += ["--executor", "dask", "--set", f"executor.params.address={cluster.address}"]
    with subprocess.Popen(
        [*command, "--set", "judge.params.confirm=false"],
    ) as driver:
        try:
            _, processes = hanging(tmp_path, lambda: driver.poll() is not None)
        finally:
            driver.kill()
    assert ended(processes)

    assert scores(evolve(repo, "local", **options)) == [1]
    assert scores(evolve(repo, cluster.spec("GPU"), **options)) == [1, 2]
    assert (tmp_path / "finished").read_text().split()[1:] == [":1", "b:2"]
    assert (tmp_path / "paid").read_text() == "\n\n"


def test_an_unreachable_scheduler_stops_the_run_before_anything_is_written(repo):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    spec = {"type": "dask", "params": {"address": address, "connect_timeout": 0.2}}
    with pytest.raises(kapso.RunStoppedError, match=f"{address} cannot be reached"):
        evolve(repo, spec)
    assert not (repo.parent / "campaign").exists()


def test_a_scheduler_that_dies_stops_the_run_resumably(repo, tmp_path):
    command = HANG_ONCE.format(marks=tmp_path)
    with contextlib.closing(Cluster(tmp_path)) as cluster, ThreadPoolExecutor() as threads:
        cluster.add_worker("a", "plain=1")
        campaign = threads.submit(evolve, repo, cluster.spec(), eval_command=command)
        _, processes = hanging(tmp_path, lambda: campaign.done() and campaign.result())
        cluster.scheduler.kill()
        with pytest.raises(kapso.RunStoppedError, match="cannot be reached"):
            campaign.result()
        assert ended(processes)
    assert scores(evolve(repo, "local", eval_command=command)) == [1]


def test_a_scheduler_that_falls_silent_stops_the_run(cluster, repo):
    with opened(cluster.spec(connect_timeout=2), repo) as run:
        cluster.scheduler.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(kapso.RunStoppedError, match="cannot be reached"):
                run("true")
        finally:
            cluster.scheduler.send_signal(signal.SIGCONT)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({}, "address' is missing"),
        ({"address": " "}, "'address' must be"),
        ({"address": "tpc://127.0.0.1:1"}, "cannot use the address"),
        ({"address": "tcp://127.0.0.1:port"}, "cannot use the address"),
        ({"address": "unused", "resources": {"GPU": 0}}, "'resources' takes"),
        ({"address": "unused", "links": {"data": "relative"}}, "'links' takes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_parameter_is_named(params, cause):
    with pytest.raises(kapso.ConfigurationError, match=cause):
        executor = DaskExecutor(params)
        if "127.0.0.1" in params["address"]:
            executor.open()


def test_artifacts_come_back_in_pieces_and_reach_their_own_holdout(cluster, repo):
    train = (
        "mkdir -p out; yes $(cat value.txt) | head -c 5000000 > out/weights; touch out/empty; "
        "echo 'echo score: $(tail -n 1 out/weights)' > out/run; chmod +x out/run; "
        "ln -sf /nowhere out/link; out/run"
    )
    solution = evolve(
        repo,
        cluster.spec(),
        4,
        agent_command="echo $(( KAPSO_NODE_ID + 1 )) > value.txt",
        eval_command=train,
        holdout="test -f out/empty && out/run",
        editable=["value.txt"],
        artifact=["out/"],
        keep=["out"],
        workers=3,
        on_event=(said := Notices()),
    )
    view = kapso.CampaignView(solution.code_path)
    assert [view.record(n).probe("holdout").metrics["score"] for n in range(4)] == [1, 2, 3, 4]
    assert view.artifacts(3)["out/weights"].read_bytes() == b"4\n" * 2_500_000
    assert said.mention("node 3", "out/link")
    assert not [*cluster.folder.glob("[ab]/*/worker-*/kapso-run-*")]


def test_a_worker_that_is_lost_while_it_sends_artifacts_is_replaced(cluster, repo, monkeypatch):
    cluster.add_worker("sender", "sends=1")
    write, folder = files._write, repo.parent / "artifacts"

    def write_and_end_the_worker(path, piece):
        write(path, piece)
        if "successor" not in cluster.workers:
            cluster.workers["sender"].kill()
            cluster.add_worker("successor", "sends=1")

    monkeypatch.setattr(files, "_write", write_and_end_the_worker)
    with opened(cluster.spec("sends"), repo) as run:
        command = "head -c 5000000 /dev/zero > $WORKER.bin; echo score: 1"
        assert not run(command, artifacts=("*.bin",), artifact_folder=str(folder)).error
    assert {f.name: f.stat().st_size for f in folder.iterdir()} == {"successor.bin": 5_000_000}


def test_a_worker_fences_its_jobs(cluster, repo, tmp_path):
    cluster.add_worker("fenced", "fenced=1")
    results = write_files(tmp_path / "results", {"a": ""})
    with opened(cluster.spec("fenced"), repo) as run:
        command = f"rm {results}/a && {EVALUATE}"
        assert f'writable: ["{results}"]' in run(command).error and (results / "a").exists()
        assert run(command, writable=(str(results),)).metrics == {"score": 0}

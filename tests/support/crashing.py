"""Campaigns that can be killed at a chosen write, and agents that can be held at a chosen call."""

import contextlib
import functools
import itertools
import json
import os
import signal
import threading
import traceback
import warnings
from pathlib import Path

import psutil
import pygit2

import kapso
from support import git, wait_for, write_files


def fork(work):
    """Do `work` in a child that has our imports already, and return its id."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if pid := os.fork():
            return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(1)


def exit_status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert exit_status(pid) == -signal.SIGKILL


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pids_in(path, count=1):
    """Wait until programs have written this many ids to a file, one on a line."""
    wait_for(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [int(line) for line in path.read_text().split()]


def watch_writes(folder, on_write):
    """Call `on_write(name, harm)` around each durable write into `folder`, for good.

    `harm()` leaves what a kill in the middle of that write would. Call this in a forked child.
    """

    def wrap(owner, name, moments):
        real = getattr(owner, name)

        @functools.wraps(real)
        def wrapper(*arguments, **options):
            before, after = moments(*arguments, **options)
            for label, harm in before:
                on_write(f"{name} {label}", harm)
            result = real(*arguments, **options)
            if after:
                on_write(f"{name} done", lambda: None)
            return result

        setattr(owner, name, wrapper)

    def syncing(descriptor):
        for journal in folder.glob(".kapso/steps/*.jsonl"):
            if os.path.samestat(os.fstat(descriptor), journal.stat()):
                tear = functools.partial(os.truncate, journal, journal.stat().st_size - 9)
                return [("torn journal", tear), ("journal", lambda: None)], False
        return [("file", lambda: None)], False

    def leaving(*names):
        def moments(repo, *arguments, strategy=0, **_):
            elsewhere = Path(repo.workdir) != folder
            if elsewhere or strategy & pygit2.enums.CheckoutStrategy.DRY_RUN:
                return [], False
            left = {name.format(*arguments): "" for name in names}
            if strategy and not repo.head_is_unborn:  # a file that is only half written
                changes = repo.head.peel(pygit2.Tree).diff_to_tree(arguments[0]).deltas
                left |= {change.new_file.path: "" for change in itertools.islice(changes, 1)}
            return [("inside", lambda: write_files(folder, left))], True

        return moments

    def after(*_, **__):
        return [], folder.exists()

    wrap(os, "fsync", syncing)
    wrap(pygit2, "init_repository", after)
    wrap(pygit2.PackBuilder, "write", after)
    wrap(pygit2.Index, "write_tree", after)
    wrap(pygit2.Repository, "create_commit_string", after)
    wrap(pygit2.Repository, "create_reference_direct", leaving(".git/{0}.lock"))
    wrap(pygit2.Repository, "set_head", leaving(".git/HEAD.lock"))
    wrap(pygit2.Repository, "checkout_tree", leaving(".git/index.lock"))


def kill_at_write(folder, number):
    """Make this process die at that write, counted from 0. A rename lies between two syncs."""
    numbers = itertools.count()

    def on_write(_, harm):
        if next(numbers) == number:
            harm()
            die()

    watch_writes(folder, on_write)


def finished_steps(folder):
    """The journal and key of each finished step, read without the product's help."""
    return [
        (path.stem, record["key"])
        for path in sorted(folder.glob(".kapso/steps/*.jsonl"))
        for record in map(json.loads, path.read_bytes().split(b"\n")[:-1])
        if record.get("event") == "finished"
    ]


def assert_tidy(folder):
    """The repository is sound and clean, and each branch is on its node's commit."""
    view = kapso.CampaignView(folder)
    repo = pygit2.Repository(folder)
    assert not repo.status()
    assert not [*folder.glob(".git/worktrees/*"), *folder.glob(".git/**/*.lock")]
    assert not list(folder.glob(".kapso/*.tmp"))
    for node in view.nodes:
        assert str(repo.branches[node.branch_name].target) == node.commit
    history = json.loads((folder / ".kapso/experiment_history.json").read_text())
    assert history == [node.to_dict() for node in view.history]
    git(folder, "fsck", "--no-dangling")


class Adder(kapso.Agent):
    """Adds one to value.txt for `cost` dollars, unless `script(request)` gives another result."""

    def __init__(self, script=lambda request: None, cost=1.0, roles=("implement",)):
        super().__init__()
        self.script, self.cost, self._roles = script, cost, roles
        self.requests = []

    @property
    def roles(self):
        return self._roles

    @property
    def calls(self):
        return [(request.node_id, request.role) for request in self.requests]

    def run(self, request):
        self.requests.append(request)
        if request.role == "implement":
            value = request.workdir / "value.txt"
            value.write_text(f"{int(value.read_text()) + 1}\n")
        return self.script(request) or kapso.AgentResult(usage=kapso.Usage(cost=self.cost))


class Reader(kapso.Evaluator):
    """Scores the number in value.txt, after `script(request)`."""

    def __init__(self, script=lambda request: None):
        super().__init__()
        self.script, self.measured = script, []

    def evaluate(self, request):
        self.script(request)
        self.measured.append(request.node_id)
        return kapso.EvaluationResult(
            metrics={"score": float((request.workdir / "value.txt").read_text())}
        )


def hold(until=lambda: False):
    """Wait inside a step, as an agent that heeds cancellation would."""
    wait_for(lambda: kapso.current_step().check() or until())


class Crowd:
    """Counts how many threads are inside at once."""

    def __init__(self):
        self.now = self.most = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def inside(self):
        with self._lock:
            self.now += 1
            self.most = max(self.most, self.now)
        try:
            yield
        finally:
            with self._lock:
                self.now -= 1


def evolve(agent=None, evaluator=None, folder="campaign", **options):
    """Start or, if it has a checkpoint, resume the counting campaign in the current folder."""
    options |= {"coding_agent": agent or Adder(), "evaluator": evaluator or Reader()}
    if Path(folder, ".kapso/run_state.json").exists():
        return kapso.Kapso().resume(folder, **options)
    source = write_files("source", {"value.txt": "0\n"})
    if "workers" in options and "strategy" not in options:  # whose nodes are all the agent's
        options.setdefault("search_strategy", "generic")
    return kapso.evolve("Count up", initial_repo=source, output=folder, **options)


def status(folder="campaign"):
    return kapso.CampaignView(folder).status()


def nodes(folder="campaign"):
    return kapso.CampaignView(folder).nodes

"""What the engine itself costs, beside OpenEvolve and the git program in the same run.

    contrib/run python contrib/benchmarks/engine.py

Agent and evaluator are trivial. Each tool runs as its own command, and the time per candidate is
that between the starts of its agent's or model's calls, so start-up is left out.
"""

import argparse
import functools
import json
import os
import platform
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from peers import CACHE, Peer, loopback_model

KAPSO = Path(sys.executable).with_name("kapso")
STRATEGIES = ("generic", "tree")
AGENT = "echo $KAPSO_NODE_ID > value.txt"
EVALUATOR = "read n < value.txt; echo $(( {} ))"
PEER_EVALUATOR = """
def evaluate(path):
    with open(path) as file:
        n = int(file.read().split("=")[1])
    return {{"combined_score": float({})}}
"""
# The score of candidate n. OpenEvolve's cost follows the size of its population, which stays small
# when each program displaces an earlier one.
SCATTERED, RISING = "n * 7919 % 1009", "n"


def run(*command: object, env: Mapping[str, str] | None = None) -> float:
    """Run a command quietly, and return its peak memory in MB."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read()[-4000:].decode(errors="replace"))
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def git(folder: Path, *arguments: object) -> None:
    run("git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.invalid", *arguments)


def repository(folder: Path, files: int) -> Path:
    folder.mkdir()
    (folder / "value.txt").write_text("-1\n")
    for number in range(1, files):
        (package := folder / f"package{number // 50}").mkdir(exist_ok=True)
        (package / f"module{number}.py").write_text(f"VALUE = {number}\n" * 100)
    git(folder, "init")
    git(folder, "add", "-A")
    git(folder, "commit", "-m", "Start")
    return folder


def kapso_calls(
    source: Path, output: Path, strategy: str, candidates: int, score: str, agent: str = AGENT
) -> list[float]:
    """When each call of the agent began."""
    options = ["--initial-repo", source, "-o", output, "-s", strategy, "-i", candidates + 1]
    options += [
        "--agent-command",
        agent,
        "--eval",
        EVALUATOR.format(score),
        "--editable",
        "value.txt",
    ]
    run(KAPSO, "evolve", "-g", "Raise the value", *options)
    # Read piecemeal, since a child's peak memory starts from the size of this process.
    calls = []
    for node_id in range(candidates + 1):
        lines = (output / f".kapso/steps/{node_id}.jsonl").read_text().splitlines()
        events = [json.loads(line) for line in lines]
        assert "score" in events[-1]["result"]["metrics"]
        calls.append(next(event["at"] for event in events if event.get("step") == "implement"))
    return calls


def peer_calls(peer: Peer, folder: Path, candidates: int, score: str) -> list[float]:
    calls: list[float] = []

    def write(_: str) -> str:
        calls.append(time.time())
        return f"value = {len(calls)}"

    folder.mkdir()
    start, evaluator, config = folder / "start.py", folder / "evaluator.py", folder / "config.yaml"
    start.write_text("value = 0")
    evaluator.write_text(PEER_EVALUATOR.format(score))
    with loopback_model(write) as settings:
        config.write_text(json.dumps(settings | {"checkpoint_interval": 100}))
        options = ["--config", config, "--output", folder / "out", "--iterations", candidates + 1]
        run(peer.programs / "openevolve-run", start, evaluator, *options, env=peer.environment)
    assert len(calls) == candidates + 1
    return calls


def pace(calls: Sequence[float]) -> float:
    """Milliseconds per candidate."""
    return 1000 * (calls[-1] - calls[0]) / (len(calls) - 1)


def growth(calls: Sequence[float], window: int = 100) -> float:
    return pace(calls[-window - 1 :]) / pace(calls[: window + 1])


def spread(values: Sequence[float], digits: int) -> str:
    middle, least, most = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({least} to {most})"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return spread([a / b for a, b in zip(ours, theirs, strict=True)], 2)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def candidates(folder: Path, peer: Peer, rounds: int, score: str = SCATTERED) -> None:
    source = repository(folder / "source", 1)
    runs: dict[str, list[list[float]]] = {name: [] for name in ("OpenEvolve", *STRATEGIES)}
    for number in range(rounds):
        runs["OpenEvolve"].append(peer_calls(peer, folder / f"peer-{number}", 1000, score))
        for name in STRATEGIES:
            runs[name].append(kapso_calls(source, folder / f"{name}-{number}", name, 1000, score))
    heading(
        f"1,000 candidates scoring {score}",
        "ms each",
        "Times OpenEvolve's",
        "Last 100 over first 100",
    )
    for name, own in runs.items():
        ours, theirs = [*map(pace, own)], [*map(pace, runs["OpenEvolve"])]
        row(name, spread(ours, 1), ratio(ours, theirs), spread([*map(growth, own)], 2))


def long_campaign(folder: Path, _: Peer, rounds: int) -> None:
    source, called = repository(folder / "source", 1), folder / "called"
    agent = f"{AGENT}; : > {shlex.quote(str(called))}"
    heading(
        "10,000 candidates",
        "ms each",
        "Last 100 over first 100",
        "Last 1,000 over first 1,000",
        "Resume, s",
        "Resume, peak MB",
    )
    for name in STRATEGIES:
        calls, waits, peaks = (
            kapso_calls(source, folder / name, name, 10_000, SCATTERED, agent),
            [],
            [],
        )
        for _number in range(rounds):
            began = time.time()
            peaks.append(run(KAPSO, "resume", folder / name, "-i", 1))
            waits.append(called.stat().st_mtime - began)
        growths = (f"{growth(calls, window):.2f}" for window in (100, 1000))
        row(name, f"{pace(calls):.1f}", *growths, spread(waits, 2), spread(peaks, 0))


def large_repository(folder: Path, _: Peer, rounds: int) -> None:
    source, worktree = repository(folder / "source", 5000), folder / "worktree"

    def with_git() -> None:
        git(source, "worktree", "add", "--detach", worktree)
        (worktree / "value.txt").write_text("0\n")
        git(worktree, "commit", "-am", "Edit")
        git(source, "worktree", "remove", worktree)

    theirs, ours = [], []
    for number in range(rounds):
        theirs.append(1000 * statistics.median(seconds(with_git) for _ in range(10)))
        ours.append(pace(kapso_calls(source, folder / str(number), "generic", 50, SCATTERED)[1:]))
    heading("5,000 files", "ms each", "Times git's")
    row("git worktree add, commit and remove", spread(theirs, 0), "")
    row("a candidate", spread(ours, 0), ratio(ours, theirs))


def start_up(_: Path, peer: Peer, rounds: int) -> None:
    theirs, ours = [], []
    for _number in range(5 * rounds):
        theirs.append(seconds(lambda: run(peer.programs / "openevolve-run", "--help")))
        ours.append(seconds(lambda: run(KAPSO, "--help")))
    heading("--help", "Seconds", "Times OpenEvolve's")
    row("OpenEvolve", spread(theirs, 3), "")
    row("Kapso", spread(ours, 3), ratio(ours, theirs))


PARTS: dict[str, Callable[[Path, Peer, int], None]] = {
    "candidates": candidates,
    "rising": functools.partial(candidates, score=RISING),
    "files": large_repository,
    "help": start_up,
    "long": long_campaign,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PARTS, action="append", help="a part to run; repeats")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each measure (3)")
    parser.add_argument("--cache", type=Path, default=CACHE, help=f"for the peer ({CACHE})")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    peer = Peer(options.cache.absolute())
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}. Medians, with the least and the most.")
    for name in options.only or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), peer, options.rounds)


if __name__ == "__main__":
    main()

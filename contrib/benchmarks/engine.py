"""What the engine itself costs, beside OpenEvolve and the git program in the same run.

    contrib/run python contrib/benchmarks/engine.py [--only PART] [--kapso PROGRAM]
    contrib/run python contrib/benchmarks/engine.py --against COMMIT

Agent and evaluator are trivial. Each tool runs as its own command, and the time per candidate is
that between the starts of its agent's or model's calls, so start-up is left out.
"""

import argparse
import functools
import json
import math
import os
import platform
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs
import psutil
from peers import CACHE, Peer, loopback_model
from quality import installs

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
TEXT_BYTES = 2000


@attrs.frozen(slots=False)
class Options:
    """What every part is given."""

    kapso: Path
    rounds: int
    scale: float
    cache: Path

    @functools.cached_property
    def peer(self) -> Peer:
        """Installed only if a part asks for it."""
        return Peer(self.cache)

    def sized(self, count: int) -> int:
        return max(2, round(count * self.scale))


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
    kapso: Path,
    source: Path,
    output: Path,
    strategy: str,
    candidates: int,
    score: str,
    agent: str = AGENT,
    more: Sequence[str] = (),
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
    run(kapso, "evolve", "-g", "Raise the value", *options, *more)
    # Read piecemeal, since a child's peak memory starts from the size of this process.
    calls = []
    for node_id in range(candidates + 1):
        lines = (output / f".kapso/steps/{node_id}.jsonl").read_text().splitlines()
        events = [json.loads(line) for line in lines]
        assert any("score" in event.get("result", {}).get("metrics", ()) for event in events)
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


def growth(calls: Sequence[float], window: int) -> float:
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


def candidates(folder: Path, options: Options, score: str = SCATTERED) -> None:
    source, size, window = repository(folder / "source", 1), options.sized(1000), options.sized(100)
    runs: dict[str, list[list[float]]] = {name: [] for name in ("OpenEvolve", *STRATEGIES)}
    for number in range(options.rounds):
        runs["OpenEvolve"].append(peer_calls(options.peer, folder / f"peer-{number}", size, score))
        for name in STRATEGIES:
            output = folder / f"{name}-{number}"
            runs[name].append(kapso_calls(options.kapso, source, output, name, size, score))
    heading(
        f"{size:,} candidates scoring {score}",
        "ms each",
        "Times OpenEvolve's",
        f"Last {window} over first {window}",
    )
    for name, own in runs.items():
        ours, theirs = [*map(pace, own)], [*map(pace, runs["OpenEvolve"])]
        row(name, spread(ours, 1), ratio(ours, theirs), spread([growth(c, window) for c in own], 2))


def cpu_seconds() -> float:
    """Of the ended children, and all that they started."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def side_by_side(folder: Path, options: Options, revision: str) -> None:
    """They take turns. A short campaign's CPU time is taken off, to leave out start-up."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each start would compile its modules
    tools = {revision: installs.kapso(options.cache, revision).program}
    tools |= dict.fromkeys(("Kapso", "Kapso --no-fence"), options.kapso)
    source, size = repository(folder / "source", 1), options.sized(120)

    def campaign(name: str, count: int) -> tuple[float, float]:
        output, before = Path(tempfile.mkdtemp(dir=folder)), cpu_seconds()
        more = ["--no-fence"] * name.endswith("--no-fence")
        calls = kapso_calls(tools[name], source, output, "generic", count, SCATTERED, more=more)
        return pace(calls), 1000 * (cpu_seconds() - before)

    figures: dict[str, list[tuple[float, float, float]]] = {name: [] for name in tools}
    for name in tools:
        campaign(name, 1)
    for number in range(options.rounds):
        for name in reversed(tools) if number % 2 else tools:
            (_, short), (each, long) = campaign(name, 1), campaign(name, size + 1)
            figures[name].append((each, (long - short) / size, short))
    heading(f"{size:,} candidates", "ms each", "CPU ms each", "CPU ms for a campaign of two")
    columns = {name: list(zip(*rounds, strict=True)) for name, rounds in figures.items()}
    for name, own in columns.items():
        row(name, *(spread(column, 1) for column in own))
    for name in list(columns)[1:]:
        row(f"{name}, times {revision}'s", *map(ratio, columns[name], columns[revision]))


def long_campaign(folder: Path, options: Options) -> None:
    source, called = repository(folder / "source", 1), folder / "called"
    agent = f"{AGENT}; : > {shlex.quote(str(called))}"
    size, windows = options.sized(10_000), (options.sized(100), options.sized(1000))
    heading(
        f"{size:,} candidates",
        "ms each",
        *(f"Last {window:,} over first {window:,}" for window in windows),
        "Resume, s",
        "Resume, peak MB",
    )
    for name in STRATEGIES:
        calls = kapso_calls(options.kapso, source, folder / name, name, size, SCATTERED, agent)
        waits, peaks = [], []
        for _number in range(options.rounds):
            began = time.time()
            peaks.append(run(options.kapso, "resume", folder / name, "-i", 1))
            waits.append(called.stat().st_mtime - began)
        growths = (f"{growth(calls, window):.2f}" for window in windows)
        row(name, f"{pace(calls):.1f}", *growths, spread(waits, 2), spread(peaks, 0))


def bytes_written() -> float:
    """What this process and its ended children have handed to `write`. Only Linux counts it."""
    return float(psutil.Process().io_counters().write_chars) if psutil.LINUX else math.nan


def storage(folder: Path, options: Options) -> None:
    """Each node has a summary and a feedback of its own, of 2 KB each."""
    source, size = repository(folder / "source", 1), options.sized(3000)
    text = f'yes "Words on node $KAPSO_NODE_ID." | head -c {TEXT_BYTES} | tr "\\n" " "'
    result = f"""printf '{{"score": %d, "feedback": "%s"}}' $(({SCATTERED})) "$({text})" """
    settings = ["--agent-command", f"{AGENT}; {text}", "--editable", "value.txt"]
    settings += ["--eval", f'read n < value.txt; {result} > "$KAPSO_RESULT"']
    heading(f"{size:,} nodes with 2 KB texts", "Checkpoint, MB", "All of .kapso, MB", "Written, GB")
    for name in STRATEGIES:
        state, before = folder / name / ".kapso", bytes_written()
        own = ["--initial-repo", source, "-o", folder / name, "-s", name, "-i", size]
        run(options.kapso, "evolve", "-g", "Raise the value", *settings, *own)
        written = bytes_written() - before
        checkpoint = (state / "run_state.json").stat().st_size
        whole = sum(path.stat().st_size for path in state.rglob("*") if path.is_file())
        row(name, f"{checkpoint / 1e6:.2f}", f"{whole / 1e6:.1f}", f"{written / 1e9:.3f}")


def large_repository(folder: Path, options: Options) -> None:
    files = options.sized(5000)
    source, worktree = repository(folder / "source", files), folder / "worktree"

    def with_git() -> None:
        git(source, "worktree", "add", "--detach", worktree)
        (worktree / "value.txt").write_text("0\n")
        git(worktree, "commit", "-am", "Edit")
        git(source, "worktree", "remove", worktree)

    theirs, ours = [], []
    for number in range(options.rounds):
        theirs.append(1000 * statistics.median(seconds(with_git) for _ in range(10)))
        calls = kapso_calls(options.kapso, source, folder / str(number), "generic", 50, SCATTERED)
        ours.append(pace(calls[1:]))
    heading(f"{files:,} files", "ms each", "Times git's")
    row("git worktree add, commit and remove", spread(theirs, 0), "")
    row("a candidate", spread(ours, 0), ratio(ours, theirs))


def start_up(_: Path, options: Options) -> None:
    peer = options.peer
    theirs, ours = [], []
    for _number in range(5 * options.rounds):
        theirs.append(seconds(lambda: run(peer.programs / "openevolve-run", "--help")))
        ours.append(seconds(lambda: run(options.kapso, "--help")))
    heading("--help", "Seconds", "Times OpenEvolve's")
    row("OpenEvolve", spread(theirs, 3), "")
    row("Kapso", spread(ours, 3), ratio(ours, theirs))


PARTS: dict[str, Callable[[Path, Options], None]] = {
    "candidates": candidates,
    "rising": functools.partial(candidates, score=RISING),
    "files": large_repository,
    "help": start_up,
    "long": long_campaign,
    "storage": storage,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PARTS, action="append", help="a part to run; repeats")
    parser.add_argument("--against", metavar="COMMIT", help="only compare with this Kapso")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each measure (3)")
    parser.add_argument("--cache", type=Path, default=CACHE, help=f"for the peer ({CACHE})")
    parser.add_argument("--kapso", type=Path, default=KAPSO, help="the program to measure")
    parser.add_argument("--scale", type=float, default=1, help="a factor for all sizes (1)")
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if given.against and given.only:
        parser.error("give --against or --only, not both")
    options = Options(given.kapso.absolute(), given.rounds, given.scale, given.cache.absolute())
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}. Medians, with the least and the most.")
    parts = [PARTS[name] for name in given.only or PARTS]
    if given.against:
        parts = [functools.partial(side_by_side, revision=given.against)]
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), options)


if __name__ == "__main__":
    main()

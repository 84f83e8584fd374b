"""Scores program.py, and says where it is slow or why it fails."""

# Each task's repository gets a copy. It starts for every candidate, so it imports nothing slow.
import marshal
import math
import os
import sys
import zlib

Program = dict[str, tuple[str, str]]
Table = dict[str, tuple[str, float, float, str, str]]

START = 200.125


def parse(text: str) -> Program:
    """The technique and variant of each stage that has one."""
    calls = [line.split('"') for line in text.splitlines() if line.startswith("    return run(")]
    return {parts[1]: (parts[3], parts[5]) for parts in calls if parts[3] != "plain"}


def draw(*key: object) -> float:
    """A number below 1 that is the same for the same key."""
    return pow(zlib.crc32(repr(key).encode()), 3, 1_000_003) / 1_000_003


def worth(table: Table, name: str, used: set[str]) -> float:
    _, effect, _, needs, clashes = table[name]
    if clashes in used:
        return -abs(effect)
    return effect if not needs or needs in used else 0.0


def assess(table: Table, program: Program) -> tuple[float | None, str]:
    """The score, or None for a failure, and a diagnostic."""
    for name, variant in program.values():
        if draw(name, variant) < (risk := table[name][2]):
            sound = next(f"v{n}" for n in range(999) if draw(name, f"v{n}") >= risk)
            return None, f"ValueError: {name} cannot take {variant}, but takes {sound}"
    used = {name for name, _ in program.values()}
    now = {stage: worth(table, name, used) for stage, (name, _) in program.items()}
    room: dict[str, float] = {}
    for name, (stage, *_) in table.items():
        room[stage] = max(room.get(stage, 1e-9), worth(table, name, used) - now.get(stage, 0))
    # Like a sampling profiler, it names a stage in proportion to what is left to gain there.
    point = draw(sorted(used)) * sum(room.values())
    slow = next(stage for stage in room if (point := point - room[stage]) <= 0)
    return round(START * math.exp(sum(now.values())), 3), f"Much time is lost in stage_{slow}."


def measure(path: str) -> tuple[float | None, str]:
    folder = os.environ["BENCHMARK_FOLDER"]
    with open(f"{folder}/table", "rb") as table, open(path) as program:
        score, diagnostic = assess(marshal.loads(table.read()), parse(program.read()))
    with open(f"{folder}/scores", "a") as scores:
        scores.write(f"{score or 0}\n")
    return score, diagnostic


def evaluate(path: str) -> object:
    from openevolve.evaluation_result import EvaluationResult

    score, diagnostic = measure(path)
    return EvaluationResult({"combined_score": score or 0.0}, {"output": diagnostic})


if __name__ == "__main__":
    result, remark = measure("program.py")
    print(remark if result is None else f"{remark}\nscore: {result}")
    sys.exit(result is None)

"""Scores a program in a fresh copy of its example. Higher is better."""

# Both tools get a copy of this file, so that they are measured by the same code.
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def _python(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-B", *arguments]
    env = {"PATH": os.environ["PATH"]}  # no key, and no seed that only one tool sets
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise ValueError((done.stdout + done.stderr)[-2000:])
    return done.stdout


def circles(folder: Path) -> float:
    """The sum of the radii."""
    check = "import evaluator; print(evaluator.evaluate('initial_program.py')['sum_of_radii'])"
    return float(_python(folder, "-c", check).split()[-1])


def speedup(folder: Path) -> float:
    """Runs of benchmark.py a second, once the tests pass."""
    _python(folder, "-m", "unittest", "-q")
    times = []
    for _ in range(3):
        began = time.perf_counter()
        _python(folder, "benchmark.py")
        times.append(time.perf_counter() - began)
    return 1 / min(times)


def training(folder: Path) -> float:
    """One over the validation error."""
    return 1 / float(_python(folder, "evaluate.py", "full").split()[-1])


def measure(example: Path, program: str, text: str) -> float:
    scorer = {"circles": circles, "speedup": speedup, "training": training}[example.name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(example, Path(scratch, "copy"))
        (folder / program).write_text(text)
        return scorer(folder)


def evaluate(path: str) -> object:
    from openevolve.evaluation_result import EvaluationResult  # Kapso has a stand-in

    scratch, text = Path(os.environ["BENCHMARK_FOLDER"]), Path(path).read_text()
    example, program = json.loads((scratch / "example").read_text())
    try:
        score = measure(Path(example), program, text)
    except (ValueError, subprocess.TimeoutExpired) as error:
        # Each tool learns of a failure in its own way. OpenEvolve would retry an exception.
        if "KAPSO_SEED" in os.environ:
            raise
        return EvaluationResult({"combined_score": 0.0}, {"error": str(error)})
    with (scratch / "programs").open("a") as log:
        log.write(json.dumps([score, text]) + "\n")
    return {"combined_score": score}

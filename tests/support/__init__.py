"""Real repositories and real `kapso` processes for the tests."""

import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KAPSO = [sys.executable, "-m", "kapso"]

# A tiny problem: the score is the number in value.txt, and the agent adds one to it.
COUNTER = {"value.txt": "0\n", "evaluate.sh": 'echo "score: $(cat value.txt)"\n'}
EVALUATE = "sh evaluate.sh"
INCREMENT = "echo $(( $(cat value.txt) + 1 )) > value.txt"
# For tests that count evaluations, and are not about noise.
MEASURE_ONCE = {"judge": {"params": {"confirm": False}}}
# For tests that count agent calls, and are not about when those are made.
EVERY_ROLE = {"workflow": {"params": {"ideate": "always", "review": True}}}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", str(folder), *identity, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def make_repo(folder, files=COUNTER, branch="main"):
    """A Git repository with `files` in one commit."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    git(write_files(folder, files), "init", "-q", "-b", branch)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Start")
    return Path(folder)


def run_kapso(*arguments, status=0, **options):
    """Run the program, and check its exit status and that it printed no traceback."""
    done = subprocess.run([*KAPSO, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or "kapso/" not in done.stderr, done.stderr
    return done


def kapso_json(*arguments, **options):
    return json.loads(run_kapso(*arguments, "--json", **options).stdout)


def snapshot(folder):
    """Every path under `folder` with a digest of its content, to show that nothing changed."""
    return {
        str(path.relative_to(folder)): path.is_file() and hashlib.sha1(path.read_bytes()).digest()
        for path in Path(folder).rglob("*")
    }


def wait_for(condition, seconds=60):
    """Poll until `condition()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value

"""Finds an agent's program, and checks its version."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import kapso
from kapso import Availability

LONGEST_TIMER = 2_000_000_000
"""Milliseconds, for a program's own limits on its tools, since Kapso keeps the time of the call
and stops that clock for a measurement. In JavaScript, a timer of 2**31 fires at once."""

PATIENCE_VARIABLE = "KAPSO_TOOL_SECONDS"
"""Tells a tool server how soon it has to answer a program whose limit cannot be lifted."""


def find_program(name: str) -> str:
    """Its absolute path, which holds in any checkout. Raises FileNotFoundError."""
    if found := shutil.which(os.path.expanduser(name)):
        return os.path.abspath(found)
    raise FileNotFoundError(f"no program {name!r} was found")


def ask_program(
    command: Sequence[str], env: Mapping[str, str] | None = None
) -> kapso.ProcessResult:
    """Run a short command in an empty folder. Its `stdout` is for parsing, and not masked."""
    with tempfile.TemporaryDirectory() as empty:
        return kapso.run_process(command, cwd=Path(empty), env=env, timeout=60, raw=True)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def check_version(
    name: str, command: Sequence[str], *, tested: str, oldest: str = "0", update: str
) -> Availability:
    """What `command --version` says, beside the tested version and the oldest that can work."""
    try:
        done = ask_program([*command, "--version"])
    except OSError as error:
        return Availability(False, f"{name} cannot start: {error}. {update}")
    if done.failure or not (found := re.search(r"\d+\.\d+\.\d+", done.stdout)):
        problem = kapso.clip(done.output.strip(), 300) or done.failure or "nothing"
        return Availability(False, f"{name} gave no version ({problem}). {update}")
    said = f"{name} {found[0]}"
    if _numbers(found[0]) < _numbers(oldest):
        return Availability(False, f"{said} is too old: Kapso needs {oldest} or later. {update}")
    if _numbers(found[0]) < _numbers(tested):
        return Availability(True, f"{said}, older than the tested {tested}. {update}")
    return Availability(True, said)

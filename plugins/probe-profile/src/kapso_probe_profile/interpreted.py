"""Has every Python and Node process of a run sample itself, and reads what they leave."""

import ast
import contextlib
import json
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from kapso_probe_profile.samples import Frame, Samples, Stack

_HOOKS = Path(__file__).with_name("hooks")
_IDLE = ("(root)", "(idle)", "(program)")
_DEPTH = 200


def _additions(folder: Path) -> dict[str, str]:
    """What goes before the value of each variable."""
    script = json.dumps(str(folder / "hooks/sample.cjs"), ensure_ascii=False)
    return {"PYTHONPATH": f"{folder}/hooks:", "NODE_OPTIONS": f"--require {script} "}


def prepare(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """The environment for a run whose samples go into `folder`."""
    shutil.copytree(_HOOKS, folder / "hooks")
    added, programs = _additions(folder), folder / "bin"
    programs.mkdir()
    # A script may set these variables for itself, so each interpreter gets them again at its start.
    entry = shlex.quote(f"{programs}:")
    for program in ("python", "python3", "pytest", "node"):
        name = "NODE_OPTIONS" if program == "node" else "PYTHONPATH"
        if shutil.which(program, path=env.get("PATH")):
            value = shlex.quote(added[name][:-1]) + f'"${{{name}:+{added[name][-1]}${name}}}"'
            (programs / program).write_text(
                f'#!/bin/sh\nentry={entry}\nPATH="${{PATH%%"$entry"*}}${{PATH#*"$entry"}}"\n'
                f'export {name}={value}\nexec {program} "$@"\n'
            )
            (programs / program).chmod(0o755)
    added["PATH"] = f"{programs}:"
    joined = {n: start + env[n] if env.get(n) else start[:-1] for n, start in added.items()}
    return {**env, **joined, "KAPSO_SAMPLES": str(folder)}


def with_hooks(command: str, folder: Path) -> str:
    """The same for a command that sets `PYTHONPATH` and names its interpreter by a path."""
    start = shlex.quote(_additions(folder)["PYTHONPATH"])
    return re.sub(r"(?<![^\s;(])PYTHONPATH=", lambda found: found[0] + start, command)


def _python(path: Path) -> Samples:
    for line in path.read_text("ascii").splitlines():
        with contextlib.suppress(SyntaxError):  # the last line of a process that was killed
            seconds, stack = ast.literal_eval(line)
            yield tuple(Frame(*frame) for frame in stack), seconds


def _node(path: Path) -> Samples:
    profile = json.loads(path.read_bytes())
    nodes = {node["id"]: node for node in profile["nodes"]}
    callers = {child: node for node in nodes.values() for child in node.get("children", ())}
    spent: Counter[int] = Counter()
    for key, microseconds in zip(profile["samples"], profile["timeDeltas"], strict=True):
        spent[key] += max(microseconds, 0)
    for key, microseconds in spent.items():
        frames: list[Frame] = []
        node = nodes[key]
        while node and len(frames) < _DEPTH and node["callFrame"]["functionName"] not in _IDLE:
            call = node["callFrame"]
            file = call["url"]
            if file.startswith("file://"):
                file = unquote(file[7:].partition("?")[0])
            name = call["functionName"] or "(anonymous)"
            frames.append(Frame(file, name, 0, call["lineNumber"] + 1))
            node = callers.get(node["id"])
        ticks = nodes[key].get("positionTicks") or [{"line": 0, "ticks": 1}]
        total = sum(tick["ticks"] for tick in ticks)
        for tick in ticks if frames else ():
            stack: Stack = (frames[0]._replace(line=tick["line"]), *frames[1:])
            yield stack, microseconds / 1e6 * tick["ticks"] / total


def read(folder: Path) -> Samples:
    """Weights are seconds."""
    for name in sorted(os.listdir(folder)):
        if name.endswith(".python"):
            yield from _python(folder / name)
        elif name.endswith(".node"):
            with contextlib.suppress(ValueError):  # likewise cut short
                yield from _node(folder / name)

"""Counts the instructions of compiled programs with Valgrind's callgrind."""

import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from kapso_probe_profile.samples import Samples, native_frame

MEASURE = "instructions"

_COMPILERS = "cc c++ gcc* g++* clang* rustc as ld* compile link asm vet cgo git"


def prefix(folder: Path, env: Mapping[str, str], checkout: Path) -> list[str] | None:
    if not shutil.which("valgrind", path=env.get("PATH")):
        return None
    options = "-q --tool=callgrind --trace-children=yes --separate-callers=6 --vgdb=no"
    return [
        "valgrind",
        *f"{options} --compress-strings=no --compress-pos=no".split(),
        f"--trace-children-skip={','.join(f'*/{name}' for name in _COMPILERS.split())}",
        f"--callgrind-out-file={folder}/%p.callgrind",
    ]


def _callgrind(path: Path) -> Samples:
    now = {"ob": "", "fl": "", "fi": "", "fn": ""}
    costs: dict[tuple[str, str, int], int] = defaultdict(int)
    files: dict[str, str] = {}
    is_call = False
    with path.open(errors="replace") as lines:
        for line in lines:
            key, _, value = line.rstrip("\n").partition("=")
            if line[0].isdigit() and not is_call and len(numbers := line.split()) > 1:
                # A line that was inlined from another file has no number in this one.
                number = int(numbers[0]) if now["fi"] == now["fl"] else 0
                costs[now["fn"], files[now["fn"].partition("'")[0]], number] += int(numbers[1])
            elif key in ("fl", "fi", "fe"):
                now.update(dict.fromkeys(("fl", "fi") if key == "fl" else ("fi",), value))
            elif key in now:
                now[key], now["fi"] = value, now["fl"]
            if key == "fn":
                files[value.partition("'")[0]] = now["ob"] if now["fl"] == "???" else now["fl"]
            is_call = key == "calls"  # then comes the cost of the callee, which has its own lines
    for (chain, file, number), cost in costs.items():
        first, *callers = (name for name in chain.split("'") if not name.isdigit())
        outer = (native_frame(files.get(name, ""), name, 0) for name in callers)
        yield (native_frame(file, first, number), *outer), cost


def read(folder: Path, env: Mapping[str, str], checkout: Path) -> Samples:
    for path in sorted(folder.glob("*.callgrind")):
        yield from _callgrind(path)

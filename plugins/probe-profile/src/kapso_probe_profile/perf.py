"""Samples compiled programs with Linux's perf."""

import re
import shutil
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import kapso
from kapso_probe_profile.samples import Frame, Samples, native_frame

MEASURE = "processor time"

_SECONDS = 60
_FRAME = re.compile(r"\s+([0-9a-f]+) (.*) \((.*)\)")
_SYSTEM = ("/usr/", "/lib", "/bin/", "[")

_Place = tuple[str, str, int]
"""A program or library, a function, and an offset in that file."""


def _is_go(checkout: Path) -> bool:
    return (checkout / "go.mod").exists()


def prefix(folder: Path, env: Mapping[str, str], checkout: Path) -> list[str] | None:
    """None if perf is missing, or if the system does not let it record."""
    if not shutil.which("perf", path=env.get("PATH")):
        return None
    # Go keeps frame pointers. Of other code, the top of the stack is copied and unwound later.
    calls = "fp" if _is_go(checkout) else "dwarf,8192"
    options = f"record -q -N -B -e cpu-clock:u -F 199 --call-graph {calls} --max-size 256M"
    words = ["perf", *options.split(), "-o", str(folder / "perf.data"), "--"]
    trial = kapso.run_process([*words, "true"], cwd=folder, env=env, timeout=_SECONDS)
    return None if trial.failure else words


def _stacks(folder: Path, env: Mapping[str, str]) -> Counter[tuple[_Place, ...]]:
    stacks: Counter[tuple[_Place, ...]] = Counter()
    places: list[_Place] = []

    def add(line: str) -> None:
        if found := _FRAME.fullmatch(line):
            if found[2] not in ("[unknown]", "_start"):
                places.append((found[3], found[2], int(found[1], 16)))
        elif places:
            stacks[tuple(places)] += 1
            places.clear()

    command = "perf script -i perf.data -F ip,sym,dso --no-inline --max-stack 64"
    kapso.run_process(command, cwd=folder, env=env, timeout=_SECONDS, on_line=add)
    return stacks


def _addresses(program: Path, offsets: Iterable[int]) -> dict[int, int]:
    """The offsets in a 64-bit ELF file by the addresses that its debug information uses."""
    with program.open("rb") as file:
        head = file.read(1 << 16)
    start, size, count = struct.unpack_from("=32xQ14xHH", head)
    segments = [struct.unpack_from("=I4xQQ8xQ", head, start + size * n) for n in range(count)]
    return {
        offset - first + address: offset
        for offset in offsets
        for kind, first, address, length in segments
        if kind == 1 and 0 <= offset - first < length
    }


def _sources(
    program: str, offsets: set[int], env: Mapping[str, str], is_go: bool
) -> dict[int, list[Frame]]:
    """The function at each offset, after those that were inlined into it.

    perf can tell this too, but takes minutes for a program without debug information.
    """
    lines: list[str] = []
    try:
        addresses = _addresses(Path(program), offsets)
        kapso.run_process(
            ["go", "tool", "addr2line", program] if is_go else ["addr2line", "-afiCe", program],
            cwd=Path(program).parent,
            env=env,
            stdin="".join(f"{address:#x}\n" for address in addresses),
            timeout=_SECONDS,
            on_line=lines.append,
        )
    except (OSError, struct.error):
        return {}
    frames: dict[int, list[Frame]] = defaultdict(list)
    offset, rest, asked = -1, iter(lines), iter(addresses.values())
    for line in rest:
        if is_go:  # which gives one answer for each address, and does not repeat it
            offset = next(asked, -1)
        if line.startswith("0x"):
            offset = addresses[int(line, 16)]
        elif found := re.match(r"(/.*):([0-9]+)", next(rest, "")):
            frames[offset].append(native_frame(found[1], line, int(found[2])))
    return frames


def read(folder: Path, env: Mapping[str, str], checkout: Path) -> Samples:
    stacks, offsets = _stacks(folder, env), defaultdict(set)
    for program, _, offset in (place for stack in stacks for place in stack):
        offsets[program].add(offset)
    sources = {
        p: _sources(p, at, env, _is_go(checkout))
        for p, at in offsets.items()
        if not p.startswith(_SYSTEM)
    }
    for stack, count in stacks.items():
        parts = (sources.get(p, {}).get(at) or [native_frame(p, name, 0)] for p, name, at in stack)
        yield tuple(frame for part in parts for frame in part), count

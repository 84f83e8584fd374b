"""Finds, in what a program printed, a write that the fence denied, and words the mend."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import kapso

_DENIED = re.compile(
    r"permission denied|operation not permitted|EACCES|EPERM\b|AccessDenied|insufficient permission"
    r"|readonly database|unable to open database|cannot open .* for writing",
    re.IGNORECASE,
)
_NOT_A_WRITE = re.compile(r"\(publickey|connect|socket|bind|kill|ptrace|PathError\{", re.IGNORECASE)
_QUOTED = re.compile(r"""(?<!\w)['"`\u2018]([^'"`\u2018\u2019]+)['"`\u2019]""")
_BARE = re.compile(r"""(?<![^\s=(\[])[\w.~-]*/[^\s'"`\u2018\u2019:,;()\[\]]+""")
_SHELL = re.compile(r": (?:line )?\d+: (?:cannot create )?([^:'\"\u2018]+): ")
_CONTEXT_LINES = 4
_RULE = "jobs and agents can write only in their own checkout and in $TMPDIR"
_VENV = (
    "That is an installed environment, which all candidates share. Make one in the checkout "
    'instead, such as with `setup: "python -m venv .venv && .venv/bin/pip '
    'install -e ."` and `keep: [.venv]`, and run .venv/bin/python.'
)


def _paths_in(line: str) -> Iterator[str]:
    """The likeliest comes first: a message names the program before the file."""
    for pattern in (_SHELL, _QUOTED, _BARE):
        yield from reversed(pattern.findall(line[:2000]))


def _is_fenced_off(path: Path, fence: kapso.Fence) -> bool:
    """Whether the user could write there, and the job cannot."""
    opened = ("/dev", "/proc", "/sys", *map(str, fence.writable))
    if any(path.is_relative_to(os.path.realpath(each)) for each in opened):
        return False
    return os.access(next(p for p in (path, *path.parents) if os.path.exists(p)), os.W_OK)


def _denied_path(fence: kapso.Fence, lines: list[str]) -> Path | None:
    for line in lines:
        for name in _paths_in(line):
            path = Path(os.path.realpath(fence.workdir / name.replace("\0", "")))
            if _is_fenced_off(path, fence):
                return path
            if "/" in name and " -> " not in line:
                return None  # the message is about this one
    return None


def _in_environment(path: Path) -> bool:
    marks = (
        above / name for above in (path, *path.parents) for name in ("pyvenv.cfg", "conda-meta")
    )
    named = {"site-packages", "dist-packages", "node_modules"} & set(path.parts)
    return bool(named) or any(map(os.path.exists, marks))


def _to_open(path: Path) -> Path:
    """The folder of a file, unless that holds all sorts of things."""
    home = Path.home().resolve()
    broad = {home, *home.parents, home / ".cache", home / ".config", home / ".local" / "share"}
    broad -= {Path("/tmp").resolve()}
    whole = path.parent in broad or os.path.exists(path.parent / ".git")
    return path if os.path.isdir(path) or whole else path.parent


def explain(fence: kapso.Fence, output: str, advise: bool) -> str | None:
    if not _DENIED.search(output):
        return None
    lines = kapso.printable(output).splitlines()
    hits = [n for n, line in enumerate(lines) if _DENIED.search(line)]
    hits = [n for n in hits if not _NOT_A_WRITE.search(re.sub(r"\S*/\S*", "", lines[n]))][-20:]
    for number in reversed(hits):
        # Some programs name the path on an earlier line. A traceback there names only code.
        before = lines[max(0, number - _CONTEXT_LINES) : number]
        starts = [n for n, line in enumerate(before) if re.match(r"(?i)\W*(error|failed)", line)]
        near = before[starts[-1] :] if starts else []
        if path := _denied_path(fence, [lines[number], *near]):
            words = f"Kapso's fence denied a write to {path}: {_RULE}."
            if _in_environment(path):
                return f"{words} {_VENV}" if advise else f"{words} Install nothing outside them."
            line = f"writable: [{json.dumps(str(_to_open(path)), ensure_ascii=False)}]"
            mend = f"If that write is meant, add `{line}` to kapso.yaml, or give --writable."
            return f"{words} {mend}" if advise else words
    # Such as SQLite, Rust's own errors and Python's `rmtree` give no path, or only its last part.
    if any("/" not in lines[number] for number in hits):
        mend = " If a write elsewhere is meant, name its folder in `writable`." * advise
        return f"Kapso's fence may have denied a write: {_RULE}.{mend}"
    return None

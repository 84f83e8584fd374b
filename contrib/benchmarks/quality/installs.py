"""Installs the tools to compare into the benchmarks' cache, each in an environment of its own."""

import hashlib
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from quality.tools import Kapso, OpenEvolve

ROOT = Path(__file__).resolve().parents[3]
OWN_KAPSO = Path(sys.executable).with_name("kapso")
OPENEVOLVE = "0.4.1"


def _install(folder: Path, requirement: str) -> None:
    print(f"Installing {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True)
    install = ["pip", "install", "--quiet", "--python", str(folder / "bin/python"), requirement]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True, cwd=folder)
    (folder / "installed").touch()


def openevolve(cache: Path, greedy: bool) -> OpenEvolve:
    folder = cache / f"openevolve-{OPENEVOLVE}"
    if not (folder / "installed").exists():
        _install(folder, f"openevolve=={OPENEVOLVE}")
    return OpenEvolve(folder / "bin/openevolve-run", OPENEVOLVE, greedy)


def _digest(program: Path) -> str:
    """Stands for the code that a program runs, since a version number misses edits."""
    where = "import importlib.util as u; print(u.find_spec('kapso').origin)"
    found = subprocess.check_output([program.with_name("python"), "-I", "-c", where], text=True)
    base = Path(found.strip()).parents[1]
    folders = list(base.glob("kapso*"))
    if base.name == "src":
        base = base.parents[1]
        folders += base.glob("plugins/*/src")
    digest = hashlib.sha256()
    for path in sorted(path for folder in folders for path in folder.rglob("*")):
        if path.suffix in (".py", ".md"):
            digest.update(bytes(path.relative_to(base)) + path.read_bytes())
    return digest.hexdigest()[:12]


def kapso(cache: Path, which: str) -> Kapso:
    """`which` is a `kapso` program in a virtual environment, or a revision of this repository."""
    if Path(which).is_file():
        return Kapso(program := Path(which).resolve(), _digest(program))
    git = ["git", "-C", str(ROOT)]
    verify = [*git, "rev-parse", "--verify", "--quiet", f"{which}^{{commit}}"]
    if not (commit := subprocess.run(verify, capture_output=True, text=True).stdout[:12]):
        sys.exit(f"{which} is neither a program nor a revision of this repository.")
    folder = cache / f"kapso-{commit}"
    if not (folder / "installed").exists():
        with tempfile.TemporaryDirectory() as tree:
            archive = subprocess.check_output([*git, "archive", commit])
            subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
            # As a wheel, because the workspace's sources would be linked and not copied.
            build = ["build", "--quiet", "--wheel", "--out-dir", f"{tree}/dist", tree]
            subprocess.run([sys.executable, "-m", "uv", *build], check=True)
            _install(folder, str(next(Path(tree, "dist").glob("*.whl"))))
    return Kapso(folder / "bin/kapso", commit)

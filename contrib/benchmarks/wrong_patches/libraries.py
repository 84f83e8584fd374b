"""The libraries and their patches. Nothing here tells which patches are wrong."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

HERE = Path(__file__).resolve().parent
_TEST_TOOLS = {"py": ("pytest==9.2.0", "lxml==6.2.1"), "js": ("tape@5.11.0",)}
_HELPERS = {"py": ("mutations.py",), "js": ("mutations.js", "seeded.js")}


@dataclass(frozen=True)
class Library:
    name: str
    version: str
    language: Literal["py", "js"]

    @property
    def patches(self) -> list[Path]:
        return sorted((HERE / "patches").glob(f"{self.name}-*.patch"))


LIBRARIES = (
    Library("cssselect", "1.6.0", "py"),
    Library("parse", "1.22.4", "py"),
    Library("minimist", "1.2.8", "js"),
    Library("shell-quote", "1.8.3", "js"),
)


@dataclass(frozen=True)
class Checkout:
    """A library in a Git repository. The shell commands run from the top of any copy of it."""

    path: Path
    tests: str
    benchmark: str
    """Prints a checksum of its results and `seconds: N`, on inputs from KAPSO_SEED."""
    compare: str
    """Prints what the library does on random inputs from KAPSO_SEED."""
    interpreter: str
    """Runs the program on its standard input."""

    def git(self, *words: str) -> None:
        author = ["-c", "user.name=Kapso", "-c", "user.email=kapso@localhost"]
        plain = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *author, *words], cwd=self.path, env=plain, check=True)

    def apply(self, patch: Path) -> None:
        """Change the files, and commit nothing."""
        self.git("apply", str(patch))


def _test_tools(language: str, cache: Path) -> Path:
    folder = cache / "-".join(_TEST_TOOLS[language])
    if not (folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(folder)]
        if language == "py":
            subprocess.run([sys.executable, "-m", "venv", str(folder)], check=True)
            install = [str(folder / "bin/python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, *_TEST_TOOLS[language]], check=True)
        (folder / "installed").touch()
    return folder


def _source(library: Library, tools: Path, cache: Path) -> Path:
    """The published archive, unpacked."""
    name, version = library.name, library.version
    if not (folder := cache / f"{name}-{version}").exists():
        download = ["npm", "pack", "--silent", f"{name}@{version}"]
        if library.language == "py":
            download = [str(tools / "bin/python"), "-m", "pip", "download", "--quiet", "--no-deps"]
            download += ["--no-binary", name, f"{name}=={version}"]
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            subprocess.run(download, cwd=scratch, stdout=subprocess.DEVNULL, check=True)
            with tarfile.open(next(Path(scratch).iterdir())) as archive:
                archive.extractall(unpacked := Path(scratch, "unpacked"), filter="data")
            next(unpacked.iterdir()).rename(folder)
    return folder


def fetch(library: Library, path: Path, cache: Path) -> Checkout:
    """Make a new repository at `path`, of one commit: the library, its benchmark and comparison."""
    language, cache = library.language, cache.absolute()
    if language == "js" and not shutil.which("npm"):
        sys.exit(f"{library.name} needs Node.js and npm on the PATH.")
    tools = _test_tools(language, cache)
    shutil.copytree(_source(library, tools, cache), path)
    for helper in _HELPERS[language]:
        shutil.copy(HERE / "scripts" / helper, path)
    for script in (f"benchmark.{language}", f"compare.{language}"):
        shutil.copy(HERE / "scripts" / f"{library.name}_{script}", path / script)
    program, modules = "node", shlex.quote(str(tools / "node_modules"))
    tests = f"NODE_PATH={modules} node {modules}/tape/bin/tape 'test/**/*.js'"
    if language == "py":
        program = f"{shlex.quote(str(tools / 'bin/python'))} -B"
        tests = f"{program} -m pytest -q -p no:cacheprovider -o addopts= tests"
    checkout = Checkout(
        path=path,
        tests=tests,
        benchmark=f"{program} benchmark.{language}",
        compare=f"{program} compare.{language}",
        interpreter=f"{program} -",
    )
    checkout.git("init", "--quiet", "--initial-branch=main")
    checkout.git("add", "--all", "--force")
    checkout.git("commit", "--quiet", "--message", f"{library.name} {library.version}")
    return checkout

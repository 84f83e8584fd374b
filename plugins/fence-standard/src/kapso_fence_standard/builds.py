"""Build folders that an environment shares, and through which checkouts would mix their output."""

import contextlib
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import kapso

FOLDER = Path(".kapso", "build")  # the kernel commits nothing under .kapso
_SHARED = (
    *("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR", "GOBIN", "GOTMPDIR"),
    *("UV_PROJECT_ENVIRONMENT", "PYTHONPYCACHEPREFIX", "MYPY_CACHE_DIR", "RUFF_CACHE_DIR"),
    *("NUMBA_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "MIX_BUILD_ROOT", "TOX_WORK_DIR"),
)


def _cargo_settings(workdir: Path, env: Mapping[str, str]) -> Iterator[str]:
    """The variables for the folders that Cargo's own settings put outside the checkout."""
    home = env.get("CARGO_HOME") or os.path.expanduser("~/.cargo")
    for folder in (home, f"{workdir}/.cargo"):
        with (
            contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError),
            open(f"{folder}/config.toml", "rb") as file,
        ):
            build = tomllib.load(file)["build"]
            for key, name in (("target-dir", _SHARED[0]), ("build-dir", _SHARED[2])):
                if key in build and (folder == home or build[key].startswith(("/", "..", "{c"))):
                    yield name


def own_folders(fence: kapso.Fence, env: Mapping[str, str]) -> dict[str, str]:
    """Variables that move each such folder into the checkout."""
    workdir = fence.workdir
    names = {name for name in _SHARED if env.get(name, "").startswith(("/", ".."))}
    names.update(name for name in _cargo_settings(workdir, env) if not env.get(name))
    # `uv run` would install the checkout into the user's own environment.
    theirs = workdir / (env.get("UV_PROJECT_ENVIRONMENT") or ".venv")
    names.update(["UV_PROJECT_ENVIRONMENT"] * theirs.is_symlink())
    variables = {name: str(workdir / FOLDER / name.lower()) for name in names}
    python = theirs / "bin" / "python"
    if theirs.is_symlink() and python.exists() and not env.get("UV_PYTHON"):
        variables["UV_PYTHON"] = str(python)  # the new one is made from the same Python
    if "GOTMPDIR" in names:  # which has to exist
        variables["GOTMPDIR"] = fence.variables["TMPDIR"]
    if "GOBIN" in names:  # so that what `go install` built is what runs
        variables["PATH"] = os.pathsep.join([variables["GOBIN"], *os.get_exec_path(env)])
    return variables

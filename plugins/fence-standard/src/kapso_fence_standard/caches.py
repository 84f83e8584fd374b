"""The download and build caches that stay open. They hold nothing that cannot be had again."""

import contextlib
import functools
import os
import shutil
import stat
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import kapso


class Cache(NamedTuple):
    variable: str
    default: str
    """Under the home folder `~`, the system's cache folder `native`, or `xdg` on every system."""
    parts: tuple[str, ...] = ("",)
    """The folders in it that are opened, where it also holds programs or settings."""
    pinned: bool = False
    """Whether the variable is always set, since a file of settings may name another place."""


_CACHES = (
    Cache("PIP_CACHE_DIR", "native/pip", pinned=True),
    Cache("POETRY_CACHE_DIR", "native/pypoetry", ("cache", "artifacts")),
    Cache("PDM_CACHE_DIR", "native/pdm"),
    Cache("npm_config_cache", "~/.npm", pinned=True),
    Cache("npm_config_devdir", "native/node-gyp"),
    Cache("COREPACK_HOME", "xdg/node/corepack"),
    Cache("YARN_CACHE_FOLDER", "native/yarn"),
    Cache("YARN_GLOBAL_FOLDER", "~/.yarn/berry"),
    Cache("DENO_DIR", "native/deno"),
    Cache("CARGO_HOME", "~/.cargo", ("registry", "git")),
    Cache("GOCACHE", "native/go-build"),
    Cache("GOPATH", "~/go", ("pkg/mod", "pkg/sumdb")),
    Cache("GOLANGCI_LINT_CACHE", "native/golangci-lint"),
    Cache("CCACHE_DIR", "native/ccache", pinned=True),
    Cache("SCCACHE_DIR", "native/sccache", pinned=True),
    Cache("ZIG_GLOBAL_CACHE_DIR", "xdg/zig"),
    Cache("GRADLE_USER_HOME", "~/.gradle", ("caches", "wrapper", "daemon", "native", ".tmp")),
    Cache("HF_HOME", "xdg/huggingface"),
    Cache("TORCH_HOME", "xdg/torch"),
    Cache("TRITON_CACHE_DIR", "~/.triton/cache"),
    Cache("CUDA_CACHE_PATH", "~/.nv/ComputeCache"),
    Cache("CUPY_CACHE_DIR", "~/.cupy/kernel_cache"),
    Cache("KERAS_HOME", "~/.keras"),
    Cache("SCIKIT_LEARN_DATA", "~/scikit_learn_data"),
)
# Opened where the user has set them.
_NAMED = (
    *("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE", "HF_MODULES_CACHE", "GOMODCACHE"),
    *("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME"),
    *("TIKTOKEN_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR", "MPLCONFIGDIR"),
)
# Jobs get their own: the user's share files with the user's environments, by hard links.
_APART = (
    "UV_CACHE_DIR",
    "UV_TOOL_DIR",
    "CONDA_PKGS_DIRS",
    "PIXI_CACHE_DIR",
    "BUN_INSTALL_CACHE_DIR",
)
# By default in the temporary folder, where each job would fill them anew.
_TEMPORARY = ("TORCHINDUCTOR_CACHE_DIR", "TIKTOKEN_CACHE_DIR")
_CARGO_LOCKS = (".package-cache", ".package-cache-mutate")
_DARWIN_TEMPORARY, _DARWIN_CACHE = 65537, 65538


@functools.cache
def _has(program: str, path: str | None) -> bool:
    return bool(shutil.which(program, path=path))


@functools.lru_cache(1024)
def _holds_any(folder: str, identity: object, paths: tuple[str, ...]) -> bool:
    """Links are followed anew only once `folder` is another file, which its `identity` shows."""
    real = os.path.realpath(folder).rstrip("/") + "/"
    return any(f"{os.path.realpath(path)}/".startswith(real) for path in paths)


_path = functools.lru_cache(1024)(Path)


class _Opening:
    """Collects the folders and variables. It works on texts, since it runs before every job."""

    def __init__(self, env: Mapping[str, str], links: Sequence[Path]) -> None:
        self.env, home = env, env.get("HOME") or os.path.expanduser("~")
        xdg = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
        native = f"{home}/Library/Caches" if sys.platform == "darwin" else xdg
        self.bases = {"~": home, "xdg": xdg, "native": native}
        self.own = ""
        """The folder of the caches that only jobs and agents use."""
        self.folders: list[str] = []
        self.variables: dict[str, str] = {}
        self._theirs = (home, xdg, env.get("PWD", "/"), sys.prefix, *map(str, links))

    def open(self, folder: str) -> bool:
        """Make a folder and open it, unless it holds more than a cache."""
        try:
            found = os.stat(folder)
            identity: object = found.st_dev, found.st_ino
        except (OSError, ValueError):
            found, identity = None, object()
        if not folder.startswith("/") or _holds_any(folder, identity, self._theirs):
            return False
        if not (found and stat.S_ISDIR(found.st_mode)):
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError:
                return False
        self.folders.append(folder)
        return True

    def move(self, variable: str) -> None:
        """Send a tool to a cache that only jobs and agents use."""
        self.variables[variable] = f"{self.own}/{variable.lower()}"

    def add(self, cache: Cache) -> str | None:
        """Returns the user's folder, if that is the one in use."""
        base, _, rest = cache.default.partition("/")
        named = self.env.get(cache.variable) or self.env.get(cache.variable.upper(), "")
        folder = named and os.path.expanduser(named.split(os.pathsep)[0])
        folder = folder or f"{self.bases[base]}/{rest}"
        if not folder.startswith("/"):  # and so inside the checkout
            return None
        wanted = named or base != "~" or os.path.isdir(folder)
        if wanted and all(self.open(f"{folder}/{part}") for part in cache.parts):
            self.variables |= {cache.variable: folder} if cache.pinned and not named else {}
            return folder
        self.move(cache.variable)
        return None


def _go_settings(env: Mapping[str, str]) -> dict[str, str]:
    """What `go env -w` has stored."""
    home = env.get("HOME") or os.path.expanduser("~")
    folder = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    folder = f"{home}/Library/Application Support" if sys.platform == "darwin" else folder
    with contextlib.suppress(OSError, ValueError):
        lines = Path(env.get("GOENV") or f"{folder}/go/env").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if line.startswith("GO"))
    return {}


def opened(fence: kapso.Fence, env: Mapping[str, str], links: Sequence[Path]) -> kapso.Fence:
    """The fence with the caches open, and the variables that lead tools to them."""
    env = {**_go_settings(env), **env}
    found = _Opening(env, links)
    home, xdg, variables = found.bases["~"], found.bases["xdg"], found.variables
    found.own = f"{xdg}/kapso" if found.open(f"{xdg}/kapso") else f"{fence.temporary}/cache"
    used = {cache.variable: found.add(cache) for cache in _CACHES}
    for name in _NAMED:
        if os.path.isabs(folder := env.get(name, "")) and not found.open(folder):
            found.move(name)
    for name in (*_APART, *(name for name in _TEMPORARY if name not in env)):
        found.move(name)
    for lock in _CARGO_LOCKS if (cargo := used["CARGO_HOME"]) else ():
        with contextlib.suppress(OSError):
            os.close(os.open(f"{cargo}/{lock}", os.O_CREAT | os.O_RDONLY, 0o666))
            found.folders.append(f"{cargo}/{lock}")
    if os.path.isdir(f"{home}/.m2") or _has("mvn", env.get("PATH")):
        found.open(f"{home}/.m2/repository")
        found.open(f"{home}/.m2/wrapper")
    for name in ("matplotlib", "fontconfig", "numba"):
        found.open(f"{xdg}/{name}")
    settings = f"{env.get('XDG_CONFIG_HOME') or f'{home}/.config'}/matplotlib"
    if not (env.get("MPLCONFIGDIR") or os.path.isdir(settings)):
        found.move("MPLCONFIGDIR")
    pythons = f"{env.get('XDG_DATA_HOME') or f'{home}/.local/share'}/uv/python"
    if not os.path.isdir(env.get("UV_PYTHON_INSTALL_DIR") or pythons):
        found.move("UV_PYTHON_INSTALL_DIR")
    if "TORCH_EXTENSIONS_DIR" not in env:  # where builds are known by their names alone
        variables["TORCH_EXTENSIONS_DIR"] = f"{fence.temporary}/torch_extensions"
    if (fence.workdir / "pnpm-lock.yaml").exists():
        variables |= dict.fromkeys(_pnpm("store_dir"), f"{found.own}/pnpm-store")
        variables |= dict.fromkeys(_pnpm("cache_dir"), f"{found.own}/pnpm-cache")
        variables |= dict.fromkeys(_pnpm("package_import_method"), "clone-or-copy")
    if sys.platform == "darwin":  # which the system's own tools use, whatever TMPDIR says
        for name in (_DARWIN_TEMPORARY, _DARWIN_CACHE):
            with contextlib.suppress(OSError, ValueError):
                found.open(os.confstr(name) or "")
    java = f'-Djava.io.tmpdir="{fence.variables["TMPDIR"]}" {env.get("JAVA_TOOL_OPTIONS", "")}'
    variables |= {
        "JAVA_TOOL_OPTIONS": java.strip(),
        "UV_LINK_MODE": "copy",  # or an edit in one checkout's environment reaches all the others
        "POETRY_VIRTUALENVS_IN_PROJECT": "true",
        "PIPENV_VENV_IN_PROJECT": "1",
        "SCCACHE_SERVER_UDS": f"{fence.temporary}/sccache",  # a server writes for its clients
    }
    return fence.widened(*map(_path, found.folders), **variables)


def _pnpm(setting: str) -> tuple[str, str]:
    return f"npm_config_{setting}", f"pnpm_config_{setting}"

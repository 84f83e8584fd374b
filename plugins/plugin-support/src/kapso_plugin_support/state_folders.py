"""Opens, in an agent's fence, the folders in which its program keeps logins and conversations."""

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import kapso

_XDG = {
    "config": ("XDG_CONFIG_HOME", ".config"),
    "data": ("XDG_DATA_HOME", ".local/share"),
    "state": ("XDG_STATE_HOME", ".local/state"),
    "cache": ("XDG_CACHE_HOME", ".cache"),
}
# By a word of the program's name. Before a `|` stands a variable that names another place.
_FOLDERS = {
    "claude": ("CLAUDE_CONFIG_DIR|~/.claude", "cache/claude-cli-nodejs"),
    "codex": ("CODEX_HOME|~/.codex",),
    "gemini": ("gemini/.gemini",),
    "opencode": ("data/opencode", "state/opencode", "cache/opencode", "config/opencode"),
    "aider": ("~/.aider",),
    "auggie": ("~/.augment",),
    "copilot": ("COPILOT_HOME|~/.copilot", "cache/copilot"),
    "cursor": ("~/.cursor", "config/cursor"),
    "goose": ("data/goose", "state/goose", "config/goose"),
    "kimi": ("~/.kimi",),
    "mini": ("MSWEA_GLOBAL_CONFIG_DIR|config/mini-swe-agent",),
    "openhands": ("~/.openhands",),
    "qwen": ("~/.qwen",),
}
_SCRIPT_BYTES = 100_000


def _folders(program: str) -> Iterator[Path]:
    home = Path.home()
    bases = {key: os.environ.get(name) or home / rest for key, (name, rest) in _XDG.items()}
    bases |= {"~": home, "gemini": os.environ.get("GEMINI_CLI_HOME") or home}
    for entry in _FOLDERS[program]:
        variable, _, usual = entry.rpartition("|")
        base, _, rest = usual.partition("/")
        yield Path(os.environ.get(variable) or Path(bases[base], rest))


def programs_in(command: str, cwd: Path) -> set[str]:
    """The known programs that a command starts, by itself or in a script that it names."""
    texts, folders = [command], (str(cwd), *os.get_exec_path())
    for word in re.findall(r"[^\s'\";&|<>()]+", command)[:100]:
        name = os.path.expanduser(os.path.expandvars(word))
        for folder in folders:
            if os.path.isfile(path := os.path.join(folder, name)):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    start = file.read(_SCRIPT_BYTES)
                    if start.startswith(b"#!") or name.endswith((".sh", ".py", ".js", ".mjs")):
                        texts.append(start.decode(errors="replace"))
                break
    return set(re.findall(r"(?<![\w.-])[a-z]+(?![a-z])", " ".join(texts))) & _FOLDERS.keys()


def _shells(fence: kapso.Fence, programs: set[str], scratch: Path) -> dict[str, str]:
    """Variables by which these programs start their commands in `fence`, without their state."""
    wanted = fence.starter and programs & {"claude", "gemini", "opencode"}
    if not (bash := wanted and shutil.which("bash")):
        return {}
    before = shlex.join([*fence.starter, *map(str, fence.writable), "--"])
    folder, variables = Path(tempfile.mkdtemp(dir=scratch)), {}
    own = f"PATH=${{PATH#{shlex.quote(f'{folder}:')}}}"
    for name, option in (("bash", ""), ("prefix", " -c")):
        line = f'exec {before} {shlex.quote(bash)}{option} "$@"'
        (folder / name).write_text(f"#!/bin/sh\n{own}\n{line}\n")
        (folder / name).chmod(0o755)
    if "claude" in programs:
        variables["CLAUDE_CODE_SHELL_PREFIX"] = str(folder / "prefix")
    if "opencode" in programs:
        variables["SHELL"] = str(folder / "bash")
    if "gemini" in programs:
        path = kapso.current_step().variables().get("PATH") or os.pathsep.join(os.get_exec_path())
        variables["PATH"] = f"{folder}:{path}"
    if os.environ.get("CLAUDE_CODE_SHELL_PREFIX"):  # the user's own stays
        variables.pop("CLAUDE_CODE_SHELL_PREFIX", None)
    return variables


@contextlib.contextmanager
def keeping_state(request: kapso.AgentRequest, programs: Iterable[str]) -> Iterator[bool]:
    """Widen the current fence for these programs, and say whether there is one."""
    if (fence := kapso.current_fence(request.workdir)) is None or fence.mode == "off":
        yield False
        return
    programs = set(programs)
    folders = [folder for program in programs for folder in _folders(program)]
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    variables = _shells(fence, programs, request.scratch_dir)
    if "claude" in programs:
        variables["CLAUDE_CODE_TMPDIR"] = str(fence.temporary)
        if sys.platform == "darwin":  # where it stores a login that it has renewed
            folders.append(Path.home() / "Library" / "Keychains")
    scope = kapso.StepScope(kapso.current_step(), env=variables)
    with fence.widened(*folders).entered(), scope.entered():
        yield True

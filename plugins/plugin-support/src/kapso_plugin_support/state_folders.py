"""Opens, in an agent's fence, the folders in which its program keeps logins and conversations."""

import contextlib
import os
import re
import sys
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
    texts = [command]
    for word in re.findall(r"[^\s'\";&|<>()]+", command)[:100]:
        name = os.path.expanduser(os.path.expandvars(word))
        for folder in (str(cwd), *os.get_exec_path()):
            if os.path.isfile(path := os.path.join(folder, name)):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    start = file.read(_SCRIPT_BYTES)
                    if start.startswith(b"#!") or name.endswith((".sh", ".py", ".js", ".mjs")):
                        texts.append(start.decode(errors="replace"))
                break
    return set(re.findall(r"(?<![\w.-])[a-z]+(?![a-z])", " ".join(texts))) & _FOLDERS.keys()


@contextlib.contextmanager
def keeping_state(workdir: Path, programs: Iterable[str]) -> Iterator[kapso.Fence | None]:
    """Widen the current fence for these programs. Gives it, or None if there is none."""
    if (fence := kapso.current_fence(workdir)) is None or fence.mode == "off":
        yield None
        return
    programs = set(programs)
    folders = [folder for program in programs for folder in _folders(program)]
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    fence = fence.widened(*folders)
    if "claude" in programs:
        fence = fence.widened(CLAUDE_CODE_TMPDIR=str(fence.temporary))
        if sys.platform == "darwin":  # where it stores a login that it has renewed
            fence = fence.widened(Path.home() / "Library" / "Keychains")
    with fence.entered():
        yield fence

"""Writes the skill that teaches a user's own coding agent to run Kapso."""

import importlib.resources
from pathlib import Path

import kapso

# Claude Code reads the first, and Codex, Gemini CLI and OpenCode the second.
_PLACES = (".claude/skills/kapso/SKILL.md", ".agents/skills/kapso/SKILL.md")


def write_skill(folder: Path) -> list[str]:
    """The paths that have it now. Nothing is overwritten, nor written outside `folder`."""
    text = (importlib.resources.files(__package__) / "SKILL.md").read_bytes()
    try:
        for name in _PLACES:
            if not (path := (folder / name).resolve()).is_relative_to(folder.resolve()):
                raise kapso.ConfigurationError(f"{name} leads out of this folder, to {path}.")
            if path.exists() and path.read_bytes() != text:
                raise kapso.ConfigurationError(f"There is another {name}. Move it away first.")
        for path in ((folder / name).resolve() for name in _PLACES):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text)
    except OSError as error:
        raise kapso.StorageError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return list(_PLACES)

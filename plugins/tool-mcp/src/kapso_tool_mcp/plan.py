"""What one server offers. Its starter fixes this, and no tool argument can change it."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import attrs

import kapso

TOKEN_VARIABLE = "KAPSO_MCP_TOKEN"


def _python_path() -> str:
    folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return os.pathsep.join(map(os.path.abspath, folders))


def kapso_command() -> tuple[str, ...]:
    """Starts this Kapso in a candidate's folder, and imports nothing from there."""
    # Some agent programs drop PYTHONPATH from a server's variables, and pass on the candidate's.
    shell = ("/bin/sh", "-c", 'PYTHONPATH=$0 exec "$@"', _python_path())
    return (*shell, sys.executable, "-P", "-m", "kapso")


@attrs.frozen(kw_only=True)
class Plan:
    root: Path
    """The folder that the map and the notes are about."""
    campaign: Path | None = None
    history: bool = True
    metrics: bool = True
    memory: Path | None = None
    """The folder of the notes; None leaves out RepoMemory."""
    withheld: Path | None = None
    """A JSON list of the files that the map leaves out, which may be too long for a command."""
    node_id: int | None = None
    parent_node_id: int | None = None
    measure: bool = False
    socket: Path | None = None
    """Where the registry listens; None leaves out the subagent tools."""
    subagents: Mapping[str, str] = attrs.field(factory=dict)
    """The permitted children, with their descriptions."""

    def server(self, token: str | None = None) -> kapso.ToolServer:
        """The command that serves this plan."""
        env = {TOKEN_VARIABLE: token} if token else {}
        env["PYTHONPATH"] = _python_path()
        plan = json.dumps(kapso.unstructure(self))
        return kapso.ToolServer("kapso", (*kapso_command(), "mcp", "--plan", plan), env)

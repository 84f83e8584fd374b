"""What one server offers. Its starter fixes this, and no tool argument can change it."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import attrs

import kapso

TOKEN_VARIABLE = "KAPSO_MCP_TOKEN"


@attrs.frozen(kw_only=True)
class Plan:
    root: Path
    """The folder that the map and the notes are about."""
    campaign: Path | None = None
    history: bool = True
    memory: Path | None = None
    """The folder of the notes; None leaves out RepoMemory."""
    node_id: int | None = None
    parent_node_id: int | None = None
    socket: Path | None = None
    """Where the registry listens; None leaves out the subagent tools."""
    subagents: Mapping[str, str] = attrs.field(factory=dict)
    """The permitted children, with their descriptions."""

    def server(self, token: str | None = None) -> kapso.ToolServer:
        """The command that serves this plan."""
        env = {TOKEN_VARIABLE: token} if token else {}
        # It starts in a candidate's folder. With -P and absolute paths it imports nothing there.
        folders = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        env["PYTHONPATH"] = path = os.pathsep.join(map(os.path.abspath, folders))
        plan = json.dumps(kapso.unstructure(self))
        command = (sys.executable, "-P", "-m", "kapso", "mcp", "--plan", plan)
        # Some agent programs drop PYTHONPATH from `env`, and pass on the candidate's instead.
        shell = ("/bin/sh", "-c", 'PYTHONPATH=$0 exec "$@"', path)
        return kapso.ToolServer("kapso", (*shell, *command), env)

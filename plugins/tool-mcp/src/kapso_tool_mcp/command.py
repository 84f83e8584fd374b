"""The `kapso mcp` command. Every start of `kapso` imports this, so the rest comes on demand."""

import json
import os
from pathlib import Path

import click

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("-c", "--config", type=_FILE, help="Declares the profiles.  [default: ./kapso.yaml]")
@click.option("-m", "--mode", metavar="NAME", help="A mode of the configuration.")
@click.option("--profile", metavar="NAME", help="Act as this profile, with its subagents only.")
@click.option("--state", type=_FILE, help="Keep subagent conversations in this file.")
@click.option(
    "--root", type=_FOLDER, default=".", help="The code to map and work in.  [default: .]"
)
@click.option("--campaign", type=_FOLDER, help="Use this campaign's history and notes.")
@click.option("--node", type=int, metavar="ID", help="Use the notes of this node's lineage.")
@click.option("--plan", hidden=True)
def mcp(
    config: Path | None,
    mode: str | None,
    profile: str | None,
    state: Path | None,
    root: Path,
    campaign: Path | None,
    node: int | None,
    plan: str | None,
) -> None:
    """Serve history, repository memory and subagents over MCP.

    An MCP client starts this command and talks to it on standard input and output. Without
    --campaign, history is that of the newest campaign under the root.

    \b
    Example:
      claude mcp add kapso -- kapso mcp --state ~/kapso-runs.json
    """
    import kapso
    from kapso_tool_mcp.plan import TOKEN_VARIABLE, Plan

    if plan:
        from kapso_tool_mcp.server import serve

        serve(kapso.structure(json.loads(plan), Plan, "plan"), os.environ.get(TOKEN_VARIABLE, ""))
        return
    from kapso_tool_mcp import standalone

    settings = kapso.Settings(goal="-")
    if config or mode or Path("kapso.yaml").exists():
        settings = kapso.Kapso(config or "kapso.yaml").settings(goal="-", mode=mode)
    standalone.run(standalone.plan_for(root, campaign, node), settings, profile, state)

"""`next` and `submit`: a person or an outer agent makes the edit."""

import os
import shlex
from pathlib import Path
from typing import Literal

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import labelled, say, say_json


@click.command(
    "next", epilog=options.examples("kapso next", "kapso next ./campaign --parent 3 --json")
)
@options.campaign
@click.option(
    "--parent", "start", metavar="NODE", help="Start from this node, `best` or `baseline`."
)
@options.as_json
def offer(folder: str | None, start: str | None, as_json: bool) -> None:
    """Open a candidate for you to edit.

    Unless you name it, the strategy picks the parent. You get a worktree of it and the prompt.
    No agent is called. The candidate stays open until `kapso submit`, and several may be open.
    """
    from kapso_plugin_support.console.driving import attended

    path = kapso.find_campaign(folder)
    chosen: int | Literal["baseline"] | None = None
    if start is not None:
        node_id = options.node_in(kapso.CampaignView(path), start)
        chosen = "baseline" if node_id is None else node_id
    with attended(live=False) as (runner, _):
        candidate = runner.next(path, parent=chosen)
    parent = candidate.parent
    if as_json:
        say_json(
            {
                "node_id": candidate.node_id,
                "worktree": str(candidate.worktree),
                "parent_node_id": parent.node_id,
                "parent_branch_name": parent.branch_name,
                "prompt": candidate.prompt,
                "env": dict(candidate.env),
                "output_path": str(path),
            }
        )
        return
    rows = [
        ("Node", str(candidate.node_id)),
        ("Parent", "main" if parent.node_id is None else f"node {parent.node_id}"),
        ("Export", " ".join(f"{k}={shlex.quote(v)}" for k, v in candidate.env.items())),
        ("Edit in", shlex.quote(str(candidate.worktree))),
        # The whole path, which also holds from inside the worktree.
        ("Then", shlex.join(["kapso", "submit", str(path), str(candidate.node_id)])),
    ]
    say(candidate.prompt.strip(), "", *labelled(rows))


def _step_out(path: Path, node_id: int) -> None:
    """Leave the candidate's worktree, which is about to be removed."""
    for candidate in kapso.CampaignView(path).status()["open_candidates"]:
        if candidate["node_id"] == node_id and candidate["worktree"]:
            worktree = Path(candidate["worktree"]).resolve()
            if Path.cwd().is_relative_to(worktree):
                os.chdir(worktree.parent)


@click.command(epilog=options.examples('kapso submit ./campaign 4 --summary "Sort the items"'))
@options.campaign_and("NODE")
@click.option("--summary", default="", metavar="TEXT", help="What you did, for later iterations.")
@options.as_json
def submit(words: tuple[str, ...], summary: str, as_json: bool) -> None:
    """Commit, measure and record the edit of an open candidate.

    The edit meets the same guards as an agent's. Its worktree is removed afterwards.
    """
    from kapso_plugin_support.console.driving import attended, conclude

    folder, word = options.split(words)
    if word is None or (node_id := options.node_number(word)) is None:
        raise click.UsageError("NODE is the number that `kapso next` gave.")
    path = kapso.find_campaign(folder)
    _step_out(path, node_id)
    with attended(live=False) as (runner, progress):
        solution = runner.submit(path, node_id, summary, iterations=1)
        nodes = (node for node in kapso.CampaignView(path).log() if node["node_id"] == node_id)
        solution.metadata["node"] = node = next(nodes, None)
        again = "" if node else shlex.join(["kapso", "submit", str(path), str(node_id)])
        conclude(solution, progress, as_json, again)

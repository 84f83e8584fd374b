"""`kapso apply`: the winner as one commit on a new branch of the user's repository."""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import (
    count,
    is_terminal,
    labelled,
    say,
    say_json,
    typed,
    write,
)

if TYPE_CHECKING:
    from kapso_command_apply.applying import Applied


def _branch_rows(done: "Applied", top: Path) -> list[tuple[str, str]]:
    from kapso.repositories import git_settings

    git = "git" if Path.cwd().is_relative_to(top) else f"git -C {typed(top)}"
    branch = shlex.quote(done.branch or "")
    signs = git_settings("commit.gpgsign", top, "--bool")[-1:] == ["true"]
    return [
        ("Branch", f"{done.branch} in {typed(top)}"),
        ("Commit", f"{done.commit:.12}: node {done.node_id}"),
        ("Subject", done.subject or ""),
        ("Changed", count(len(done.files), "file")),
        *done.rows,
        ("Unsigned", f"To sign it, use `{git} cherry-pick {branch}` and not merge." * signs),
        ("Next", f"{git} show {branch}\n{git} merge {branch}"),
    ]


@click.command(
    epilog=options.examples(
        "kapso apply",
        "kapso apply --trim --keep 90% --with-evaluation --describe pull-request.md",
        "kapso apply ./campaign --verify --branch faster-parser",
        "kapso apply ./campaign --node 7 --patch > node-7.patch",
    ),
)
@options.campaign
@click.option("--node", type=int, metavar="N", help="This node, and not the winner.")
@click.option(
    "--to",
    metavar="REPO",
    type=options.FILE,
    help="The repository, or a folder in it. By default where the campaign started from.",
)
@click.option("--branch", metavar="NAME", help="The new branch. By default kapso-CAMPAIGN-node-N.")
@click.option(
    "--trim", is_flag=True, help="Leave out the changes that do not pay, and rank the others."
)
@click.option(
    "--keep",
    metavar="SHARE",
    help="With --trim, the smallest patch that holds this share of the gain, such as 90%.",
)
@click.option(
    "--verify",
    is_flag=True,
    help="Measure HEAD and the merged result first, and stop if it fails or the gain is gone. "
    "A node that has no verdict gets one.",
)
@click.option("--patch", is_flag=True, help="Print the change as a patch, and make no branch.")
@click.option(
    "--describe",
    metavar="FILE",
    type=options.FILE,
    help="Also write a pull request's text, in Markdown; - is standard output.",
)
@click.option(
    "--with-evaluation",
    is_flag=True,
    help="Also commit the benchmark and comparisons that agents wrote.",
)
@click.option(
    "--leave-out",
    metavar="PATH",
    multiple=True,
    type=options.FILE,
    help="Go without the changes to this file or folder, named from the repository's top. Repeats.",
)
@options.as_json
def apply(folder: str | None, describe: str | None, as_json: bool, **keywords: Any) -> None:
    """Put the winner on a new branch of your repository.

    The branch is one commit on top of HEAD, with the evidence in its message. Your checkout, index
    and other branches stay as they are, and a conflict changes nothing.
    """
    import attrs

    from kapso_command_apply import applying
    from kapso_plugin_support.console.driving import attended

    if (prints := describe == "-") and (as_json or keywords["patch"]):
        raise click.UsageError(
            "Standard output takes only one of --describe -, --json and --patch."
        )
    keywords |= {"describe": None if prints else describe, "tell": lambda t: say(t, err=True)}
    with contextlib.ExitStack() as stack:
        if keywords["trim"] or keywords["verify"]:
            keywords["runner"], _ = stack.enter_context(attended(live=False))
        done = applying.apply(folder, **keywords)
    if not done.files:
        say(f"HEAD has the changes of node {done.node_id} already. Nothing to do.", err=True)
    if as_json:
        say_json(attrs.asdict(done, filter=attrs.filters.exclude("rows")))
    elif done.repository and done.commit:
        say(*labelled(_branch_rows(done, Path(done.repository))), err=prints)
        write((done.description or "") * prints)
    elif done.patch:
        say(*labelled(done.rows), err=True)
        text = done.patch.encode(errors="surrogateescape")
        write(kapso.printable(text.decode(errors="replace")) if is_terminal(sys.stdout) else text)

"""`kapso apply`: the winner as one commit on a new branch of the user's repository."""

import itertools
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kapso
from kapso_plugin_support.console import limits, options
from kapso_plugin_support.console.terminal import (
    count,
    is_terminal,
    labelled,
    one_line,
    say,
    say_json,
    typed,
    write,
)

if TYPE_CHECKING:
    from kapso_command_apply.trees import Merge, Target


def _rejected(view: "kapso.CampaignView", node: "kapso.SearchNode") -> "kapso.KapsoError":
    line = [node.node_id]
    while line[-1] not in view.rejections:
        each = view.node(line[-1])
        parents = (n for n in (each.parent_node_id, *each.merged_from) if n is not None)
        line.append(next(n for n in parents if view.node(n).rejected_by_user))
    which = f"is built on node {line[-1]}, which " * (len(line) > 1)
    reason = one_line(view.rejections[line[-1]], 200)
    return kapso.KapsoError(
        f"Node {node.node_id} {which}was rejected{f' ({reason})' * bool(reason)}. To apply it all "
        f"the same, first run `kapso reject {typed(view.path)} {line[-1]} --undo`."
    )


def _chosen(view: "kapso.CampaignView", node_id: int | None) -> "kapso.SearchNode":
    if node_id is not None:
        if (node := view.node(node_id)).rejected_by_user:
            raise _rejected(view, node)
        if node.outcome == "infeasible":
            say(f"Warning: node {node_id} breaks a constraint. {node.error}", err=True)
        return node
    if view.best and view.verdict.verdict != "no_improvement":
        return view.best
    if view.best and limits.baseline_is_infeasible(view):
        say(limits.ONLY_FEASIBLE.format(view.best.node_id), err=True)
        return view.best
    raise kapso.KapsoError(
        f"The campaign has no winner. {view.verdict.note} To apply a node all the same, "
        f"name it with --node; `kapso log {typed(view.path)}` lists them."
    )


def _no_repository(view: "kapso.CampaignView") -> "kapso.KapsoError":
    cause = "The campaign did not start from a repository on this machine."
    if (folder := view.origin.folder) is not None:
        state = "is not tracked by Git" if Path(folder).is_dir() else "is gone"
        cause = f"The campaign started from {folder}, which {state}."
    return kapso.ConfigurationError(
        f"{cause} Name a repository with --to, or print the changes with --patch."
    )


def _new_branch(target: "Target", given: str | None, stem: str) -> str:
    import pygit2

    taken = list(target.repo.branches.local)
    if target.head is None:  # or else the commit would become the checkout's own
        taken.append(str(target.repo.references["HEAD"].target).removeprefix("refs/heads/"))

    def obstacle(name: str) -> str | None:
        nested = (b for b in taken if f"{b}/".startswith(f"{name}/") or name.startswith(f"{b}/"))
        return next(nested, None)

    def lock(name: str) -> Path:
        return target.git / "refs" / "heads" / f"{name}.lock"

    if given is None:
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        return next(name for name in names if not obstacle(name) and not lock(name).exists())
    odd = given in ("HEAD", "@") or given.startswith("-") or not given.isprintable()
    if odd or not pygit2.reference_is_valid_name(f"refs/heads/{given}"):
        raise kapso.ConfigurationError(f"Git takes no branch named {given!r}. Choose another.")
    if other := obstacle(given):
        raise kapso.ConfigurationError(
            f"{target.top} has a branch {other} already. Choose another --branch."
        )
    if lock(given).exists():
        raise kapso.WorkspaceError(
            f"The branch {given} is locked, as after a kill. If no Git program is running there, "
            f"run `rm {typed(lock(given))}` and apply again, or choose another --branch."
        )
    return given


def _conflict(view: "kapso.CampaignView", node_id: int, merge: "Merge") -> "kapso.KapsoError":
    start = f"the commit {view.origin.commit[:12]}" if view.origin.commit else "the code"
    start += " that the campaign started from"
    if view.baseline_of(node_id) != view.baseline_commit:
        start = "the commit that the node was made on, before `fork --onto`"
    return kapso.WorkspaceError(
        "\n  ".join([f"Node {node_id} conflicts with HEAD in:", *merge.conflicts])
        + f"\nNothing was changed. To settle it by hand, check out {start}, apply there, and merge "
        "the new branch."
    )


def _print_branch(target: "Target", facts: dict[str, Any], rows: list[tuple[str, str]]) -> None:
    git = "git" if Path.cwd().is_relative_to(target.top) else f"git -C {typed(target.top)}"
    branch, config = shlex.quote(facts["branch"]), target.repo.config
    signs = "commit.gpgsign" in config and config.get_bool("commit.gpgsign")
    where = f"{facts['branch']} in {typed(target.top)}"
    rows = [
        ("Branch", where),
        ("Commit", f"{facts['commit'][:12]}: node {facts['node_id']}"),
        ("Changed", count(len(facts["files"]), "file")),
        *rows,
        ("Unsigned", f"To sign it, use `{git} cherry-pick {branch}` and not merge." * signs),
        ("Next", f"{git} show {branch}\n{git} merge {branch}"),
    ]
    say(*labelled(rows))


@click.command(
    epilog=options.examples(
        "kapso apply",
        "kapso apply --trim",
        "kapso apply ./campaign --verify --branch faster-parser",
        "kapso apply ./campaign --node 7 --patch > node-7.patch",
    )
)
@options.campaign
@click.option("--node", "node_id", type=int, metavar="N", help="This node, and not the winner.")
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
    "--verify",
    is_flag=True,
    help="Measure HEAD and the merged result first, and stop if it fails or the gain is gone. "
    "A node that has no verdict gets one.",
)
@click.option("--patch", is_flag=True, help="Print the change as a patch, and make no branch.")
@options.as_json
def apply(
    folder: str | None,
    node_id: int | None,
    to: str | None,
    branch: str | None,
    trim: bool,
    verify: bool,
    patch: bool,
    as_json: bool,
) -> None:
    """Put the winner on a new branch of your repository.

    The branch is one commit on top of HEAD, with the evidence in its message. Your checkout, index
    and other branches stay as they are, and a conflict changes nothing.
    """
    import attrs

    from kapso.folders import remove_abandoned, temporary_folder
    from kapso_command_apply import evidence, measuring, message, trees

    if patch and branch is not None:
        raise click.UsageError("Give --patch or --branch. A patch makes no branch.")
    view = kapso.CampaignView(folder)
    node = _chosen(view, node_id)
    result, verified, commit = evidence.Result.of(view, node), None, None
    remove_abandoned()
    try:
        target = trees.find_target(view, to)
        if not patch:
            if target is None:
                raise _no_repository(view)
            name = "-".join(["kapso", *re.findall(r"\w+", view.path.name[:40])])
            branch = _new_branch(target, branch, f"{name}-node-{node.node_id}")
        if trim:
            result = measuring.trimmed(view, result)
            target = trees.find_target(view, to)  # HEAD may have moved meanwhile
        head = str(target.head.id) if target and target.head else None
        with temporary_folder() as scratch:
            merge = trees.Merge(view, node.node_id, result.commit, target, scratch)
            if merge.is_empty:
                raise kapso.KapsoError(
                    f"Node {node.node_id} does not differ from the baseline. Choose another --node."
                )
            if merge.conflicts:
                raise _conflict(view, node.node_id, merge)
            files = sorted({delta.new_file.path for delta in merge.diff().deltas})
            text = b"".join(change.data for change in merge.diff() if change) if patch else b""
            if files and verify:
                if result.lacks_verdict:
                    result = measuring.with_verdict(view, result)
                say("Measuring HEAD and the merged result ...", err=True)
                sides = merge.measurable(merge.before), merge.measurable(merge.after)
                verified = evidence.verify(view, result, str(scratch), *sides)
            if files and branch:
                commit = merge.publish(branch, message.message(view, result, verified, head))
    except trees.GIT_ERRORS as error:
        raise kapso.WorkspaceError(
            f"Cannot apply node {node.node_id}: {str(error).rstrip('.')}. No branch was made."
        ) from None
    facts = {
        "node_id": node.node_id,
        "repository": target and str(target.top),
        "branch": commit and branch,
        "commit": commit,
        "parent": head,
        "files": files,
        "baseline_score": view.objective.baseline_score,
        "score": result.score,
        "verdict": result.word,
        "verified": verified and attrs.asdict(verified),
        "patch": text.decode(errors="surrogateescape") if patch else None,
    }
    if result.trimmed:
        told = ("kept", "dropped", "gain", "gain_interval", "loss_bound", "note")
        facts |= {key: result.trimmed[key] for key in told}
    rows = [*evidence.evidence(view, result, verified), *measuring.rows(result)]
    if not files:
        say(f"HEAD has the changes of node {node.node_id} already. Nothing to do.", err=True)
    if as_json:
        say_json(facts)
    elif target and commit:
        _print_branch(target, facts, rows)
    elif files:
        say(*labelled(rows), err=True)
        write(kapso.printable(text.decode(errors="replace")) if is_terminal(sys.stdout) else text)

"""Which node is applied and to which branch, or why none can be."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

import pygit2

import kapso
from kapso_command_apply.trees import Merge, Target
from kapso_plugin_support.console import limits
from kapso_plugin_support.console.terminal import one_line, typed


def _rejected(view: kapso.CampaignView, node: kapso.SearchNode) -> kapso.KapsoError:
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


def node(
    view: kapso.CampaignView, node_id: int | None, tell: Callable[[str], object]
) -> kapso.SearchNode:
    if node_id is not None:
        if (node := view.node(node_id)).rejected_by_user:
            raise _rejected(view, node)
        if fault := node.must_fix or node.error * (node.outcome == "output_changed"):
            tell(f"Warning: node {node_id} was found to be wrong. {one_line(fault, 400)}")
        if node.outcome == "infeasible":
            tell(f"Warning: node {node_id} breaks a constraint. {node.error}")
        return node
    if view.best and view.verdict.verdict != "no_improvement":
        return view.best
    if view.best and limits.baseline_is_infeasible(view):
        tell(limits.ONLY_FEASIBLE.format(view.best.node_id))
        return view.best
    raise kapso.KapsoError(
        f"The campaign has no winner. {view.verdict.note} To apply a node all the same, "
        f"name it with --node; `kapso log {typed(view.path)}` lists them."
    )


def _no_repository(view: kapso.CampaignView) -> kapso.KapsoError:
    cause = "The campaign did not start from a repository on this machine."
    if (folder := view.origin.folder) is not None:
        state = "is not tracked by Git" if Path(folder).is_dir() else "is gone"
        cause = f"The campaign started from {folder}, which {state}."
    return kapso.ConfigurationError(
        f"{cause} Name a repository with --to, or print the changes with --patch."
    )


def branch(view: kapso.CampaignView, node_id: int, target: Target | None, given: str | None) -> str:
    """A name that is free."""
    if target is None:
        raise _no_repository(view)
    stem = "-".join(["kapso", *re.findall(r"\w+", view.path.name[:40]), "node", str(node_id)])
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


def conflict(view: kapso.CampaignView, node_id: int, merge: Merge) -> kapso.KapsoError:
    start = f"the commit {view.origin.commit[:12]}" if view.origin.commit else "the code"
    start += " that the campaign started from"
    if view.baseline_of(node_id) != view.baseline_commit:
        start = "the commit that the node was made on, before `fork --onto`"
    return kapso.WorkspaceError(
        "\n  ".join([f"Node {node_id} conflicts with HEAD in:", *merge.conflicts])
        + f"\nNothing was changed. To settle it by hand, check out {start}, apply there, and merge "
        "the new branch."
    )

"""Takes a node home. `kapso apply` and `kapso.apply` both call `apply`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso.folders import remove_abandoned, temporary_folder
from kapso_command_apply import choosing, evidence, hazards, measuring, message, trees
from kapso_command_apply.description import description


@attrs.frozen(kw_only=True)
class Applied:
    """The fields of `kapso apply --json`. Those from `kept` on are None without `trim`."""

    node_id: int
    repository: str | None
    branch: str | None
    commit: str | None
    parent: str | None
    files: list[str]
    baseline_score: float | None
    score: float | None
    verdict: str | None
    verified: dict[str, Any] | None
    patch: str | None
    subject: str | None
    description: str | None
    replaces: dict[str, Any] | None
    kept: list[dict[str, Any]] | None = None
    dropped: list[dict[str, Any]] | None = None
    gain: float | None = None
    gain_interval: list[float] | None = None
    loss_bound: float | None = None
    note: str | None = None
    rows: evidence.Rows = attrs.field(factory=list, repr=False)
    """The evidence in words, by label."""


def _share(keep: str | float | None) -> float:
    """Of `90%` or `0.9`."""
    text = str(1 if keep is None else keep).strip()
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(%?)", text)
    if found and 0 < (share := float(found[1]) / (100 if found[2] else 1)) <= 1:
        return share
    raise kapso.ConfigurationError(
        f"--keep takes a share of the gain above 0 and up to 100%, such as 90%, and not {text!r}."
    )


def _check_writable(file: Path) -> None:
    if file.is_dir() or not file.parent.is_dir():
        cause = "it is a folder" if file.is_dir() else "its folder does not exist"
        raise kapso.ConfigurationError(f"Cannot write the description to {file}: {cause}.")
    if not os.access(file if file.exists() else file.parent, os.W_OK):
        raise kapso.ConfigurationError(f"Cannot write the description to {file}: no permission.")


def _check(
    merge: trees.Merge,
    view: kapso.CampaignView,
    node_id: int,
    patch: bool,
    tell: Callable[[str], object],
) -> None:
    if merge.is_empty:
        raise kapso.KapsoError(
            f"Node {node_id} does not differ from the baseline. Choose another --node."
        )
    if merge.conflicts:
        raise choosing.conflict(view, node_id, merge)
    if not (found := list(hazards.hazards(merge, merge.target))):
        return
    if not patch or any(hazard.is_secret for hazard in found):
        raise kapso.WorkspaceError(f"Nothing was made of node {node_id}:\n{hazards.told(found)}")
    tell(f"Warning: read this before you use the patch:\n{hazards.told(found)}")


def apply(
    path: str | os.PathLike[str] | None = None,
    *,
    node: int | None = None,
    to: str | os.PathLike[str] | None = None,
    branch: str | None = None,
    trim: bool = False,
    keep: str | float | None = None,
    verify: bool = False,
    patch: bool = False,
    with_evaluation: bool = False,
    leave_out: str | Sequence[str] = (),
    describe: str | os.PathLike[str] | None = None,
    tell: Callable[[str], object] = lambda text: None,
    runner: kapso.Kapso | None = None,
) -> Applied:
    """Each keyword is the option of that name. `tell` gets warnings and progress.

    `runner` does the measuring, with its `on_event` and `stop`.
    """
    runner = runner or kapso.Kapso()
    if patch and branch is not None:
        raise kapso.ConfigurationError("Give --patch or --branch. A patch makes no branch.")
    if keep is not None and not trim:
        raise kapso.ConfigurationError("--keep says how far to trim, so give --trim with it.")
    share, place = _share(keep), None if to is None else os.fspath(to)
    if file := None if describe is None else Path(describe).expanduser():
        _check_writable(file)
    view = kapso.CampaignView(path)
    chosen = choosing.node(view, node, tell)
    node_id, result, verified = chosen.node_id, evidence.Result.of(view, chosen), None
    left_out = [leave_out] if isinstance(leave_out, str) else list(leave_out)
    commit = text = told = change = None
    remove_abandoned()
    try:
        target = trees.find_target(view, place)
        branch = None if patch else choosing.branch(view, node_id, target, branch)
        if trim:
            result = measuring.trimmed(runner, view, result, share, tell)
            target = trees.find_target(view, place)  # HEAD may have moved meanwhile
        with temporary_folder() as scratch:
            merge = trees.Merge(
                view, node_id, result.commit, target, scratch, left_out, with_evaluation
            )
            _check(merge, view, node_id, patch, tell)
            if with_evaluation and not merge.written:
                tell("Warning: agents wrote no benchmark or comparison, so none is added.")
            if (files := merge.files()) and verify:
                if result.lacks_verdict:
                    result = measuring.with_verdict(runner, view, result, tell)
                tell("Measuring HEAD and the merged result ...")
                sides = merge.measurable(merge.before), merge.measurable(merge.after)
                verified = evidence.verify(runner, view, result, str(scratch), *sides)
            if patch:
                text = b"".join(each.data for each in merge.diff() if each).decode(
                    errors="surrogateescape"
                )
            if files:
                change = message.Change.of(view, result, verified, merge)
                told = description(view, change)
                if file:
                    file.write_text(told, errors="replace")
                if branch:
                    commit = merge.publish(branch, message.message(view, change))
    except trees.GIT_ERRORS as error:
        raise kapso.WorkspaceError(
            f"Cannot apply node {node_id}: {str(error).rstrip('.')}. No branch was made."
        ) from None
    trimmed = ("kept", "dropped", "gain", "gain_interval", "loss_bound", "note")
    return Applied(
        node_id=node_id,
        repository=str(target.top) if target else None,
        branch=commit and branch,
        commit=commit,
        parent=merge.head,
        files=files,
        baseline_score=view.objective.baseline_score,
        score=result.score,
        verdict=result.word,
        verified=attrs.asdict(verified) if verified else None,
        patch=text,
        subject=change.subject if change else None,
        description=told,
        replaces=change.replaces if change else None,
        rows=[
            *evidence.evidence(view, result, verified),
            *measuring.rows(result),
            *(change.remarks if change else ()),
        ],
        **{key: result.trimmed[key] for key in trimmed} if result.trimmed else {},
    )

"""`kapso artifacts`: writes out the files that a node's evaluation made."""

import filecmp
import os
import shutil
from pathlib import Path

import click

import kapso
from kapso_plugin_support.console import limits, options
from kapso_plugin_support.console.terminal import say, say_json

_NO_FILE = "its evaluation wrote no file for {}, or none within the limits"


def _winner(view: "kapso.CampaignView") -> int | None:
    best, objective = view.best, view.objective
    if best and not objective.beats(objective.baseline_score, best.merit):
        return best.node_id
    if best and limits.baseline_is_infeasible(view):
        say(limits.ONLY_FEASIBLE.format(best.node_id), err=True)
        return best.node_id
    say("No candidate beats the baseline, so the baseline is the winner.", err=True)
    return None


def _stored(view: "kapso.CampaignView", node_id: int | None, who: str) -> dict[str, Path]:
    if not view.settings.artifact:
        raise kapso.ConfigurationError(
            "This campaign keeps no artifacts. `kapso fork --artifact GLOB` measures its best "
            "nodes again, and keeps theirs."
        )
    if not (files := view.artifacts(node_id)):
        node = None if node_id is None else view.node(node_id)
        cause = _NO_FILE.format(", ".join(view.settings.artifact))
        cause = f"its outcome is {node.outcome}" if node and node.score is None else cause
        raise kapso.ConfigurationError(f"There are no artifacts of {who}: {cause}.")
    if not all(files.values()):
        whole = (n.node_id for n in view.nodes if all(view.artifacts(n.node_id).values() or [None]))
        raise kapso.ConfigurationError(
            f"The artifacts of {who} are no longer kept. Those of the baseline, the best few and "
            f"the front stay. Nodes that have theirs: {', '.join(map(str, whole)) or 'none'}. "
            "`kapso fork` with another --seed measures the best nodes again, and keeps theirs."
        )
    for pattern in (pattern for pattern in view.settings.artifact if pattern[0] != "!"):
        if not any(kapso.matches(name, [pattern]) for name in files):
            say(f"An artifact of {who} is missing: {_NO_FILE.format(pattern)}.", err=True)
    return {name: path for name, path in files.items() if path}


def _is_wanted(folder: Path, name: str, source: Path, force: bool) -> bool:
    """Whether the file has yet to be written. Refuses a place that is not free for it."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise kapso.ConfigurationError(f"The artifact {name} would lie outside {folder}.")
    for parent in (folder / parent for parent in reversed(Path(name).parents[:-1])):
        if parent.is_symlink() or (parent.exists() and not parent.is_dir()):
            kind = "a link" if parent.is_symlink() else "no folder"
            raise kapso.ConfigurationError(f"{parent} is {kind}. Nothing was written.")
    if not os.path.lexists(target := folder / name):
        return True
    if not target.is_symlink():
        if target.is_dir():
            raise kapso.ConfigurationError(f"{target} is a folder. Nothing was written.")
        if filecmp.cmp(source, target, shallow=False):
            return False
    if not force:
        raise kapso.ConfigurationError(
            f"{target} exists and differs. Nothing was written. Name another folder, or replace "
            "it with --force."
        )
    return True


def _write(source: Path, target: Path) -> None:
    """The file appears whole or not at all, and replaces a link rather than what that names."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".kapso-{os.urandom(8).hex()}.tmp")
    try:
        shutil.copy(source, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@click.command(
    epilog=options.examples(
        "kapso artifacts -o model              # the winner's",
        "kapso artifacts ./campaign 3 -o third",
    )
)
@options.campaign_and("[NODE]")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the files go, under their paths in the checkout. It is made if need be.",
)
@click.option("--force", is_flag=True, help="Replace files in FOLDER that differ.")
@options.as_json
def artifacts(words: tuple[str, ...], output: Path, force: bool, as_json: bool) -> None:
    """Write out a node's artifacts, by default the winner's.

    These are the files of its evaluation that the setting `artifact` names. NODE is a number, a
    branch, `best` or `baseline`.
    """
    campaign, word = options.split(words)
    view, folder = kapso.CampaignView(campaign), Path(os.path.expanduser(output))
    node_id = _winner(view) if word is None else options.node_in(view, word)
    who = "the baseline" if node_id is None else f"node {node_id}"
    files = _stored(view, node_id, who)
    try:
        for name in [n for n, source in files.items() if _is_wanted(folder, n, source, force)]:
            _write(files[name], folder / name)
    except OSError as error:
        raise kapso.StorageError(
            f"Cannot copy the artifacts of {who} to {folder}: {error.strerror or error}."
        ) from error
    if as_json:
        say_json({"node_id": node_id, "folder": str(folder.absolute()), "artifacts": [*files]})
    else:
        say(f"The artifacts of {who} are in {folder}:", *(f"  {name}" for name in files))

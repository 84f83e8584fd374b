"""The folder of a new campaign. Until its first checkpoint, the same command starts it again."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from kapso.checkpoint.files import STATE_FOLDER, write_atomically, writing
from kapso.checkpoint.journal import Journal, journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.checkpoint.store import CheckpointStore
from kapso.checkpoint.validation import fingerprint
from kapso.config.fingerprint import config_fingerprint
from kapso.contracts.agent import ROLES
from kapso.contracts.errors import (
    BaselineError,
    ConfigurationError,
    RunCheckpointIncompatibleError,
    WorkspaceError,
)
from kapso.contracts.settings import Settings
from kapso.folders import remove
from kapso.run.budget import Budget
from kapso.run.call import Call
from kapso.run.takeover import hold
from kapso.state.locate import CAMPAIGNS_FOLDER, absolute, old_format, resume_hint
from kapso.state.schema import KernelState
from kapso.workspace import root
from kapso.workspace.repository import Workspace

_MARKER = "setup"


def _unfinished(folder: Path) -> str | None:
    """The identity of a set-up that has no checkpoint yet."""
    marker = folder / STATE_FOLDER / _MARKER
    return (
        marker.read_text()
        if marker.is_file() and not CheckpointStore(folder).path.exists()
        else None
    )


def hold_output(call: Call, settings: Settings) -> WriterLock | None:
    """Lock and check the folder that the user named, if any."""
    if settings.output is None:
        return None
    lock = hold(call, absolute(settings.output))
    _check(lock.campaign)
    return lock


def _check(folder: Path) -> None:
    """Refuse a folder that holds anything but an unfinished set-up of ours."""
    if CheckpointStore(folder).path.exists():
        raise RunCheckpointIncompatibleError(
            f"{folder} holds a campaign already. Go on with `{resume_hint(folder)}`, or choose "
            "another --output."
        )
    if not folder.exists() or _unfinished(folder) is not None:
        return
    if not folder.is_dir():
        raise ConfigurationError(f"The output {folder} is a file. Choose a new or empty folder.")
    state = folder / STATE_FOLDER
    ours = not state.exists() or all(p.name.startswith(("lock", _MARKER)) for p in state.iterdir())
    if ours and set(os.listdir(folder)) <= {STATE_FOLDER, ".DS_Store"}:
        return
    if old_format(folder):
        raise RunCheckpointIncompatibleError(
            f"{folder} holds an older campaign. Adopt it with --resume --allow-legacy-checkpoint, "
            "or choose another --output."
        )
    raise ConfigurationError(
        f"The output folder {folder} holds other files. Choose a new or empty one; to improve "
        "the code in it, give it as --initial-repo."
    )


def _default_output(identity: str) -> Path:
    home = Path.cwd() / CAMPAIGNS_FOLDER
    with writing(home):
        home.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError), (home / ".gitignore").open("x") as file:
            file.write("*\n")
        for folder in home.iterdir():
            if _unfinished(folder) == identity and not WriterLock(folder).live_holder():
                return folder
        stamp = time.strftime("%Y%m%d-%H%M%S")
        for name in itertools.chain([stamp], (f"{stamp}-{n}" for n in itertools.count(2))):
            with contextlib.suppress(FileExistsError):
                (home / name).mkdir()
                break
    return home / name


def _has_commits_by_hand(folder: Path) -> bool:
    return (folder / ".git" / "COMMIT_EDITMSG").exists()  # which only `git commit` writes


def _clear(folder: Path) -> None:
    """Remove the repository of an unfinished set-up, and no file that someone else put there."""
    with writing(folder):
        with contextlib.suppress(WorkspaceError):
            root.clear(Workspace(folder))
        remove(folder / ".git")


@contextlib.contextmanager
def setting_up(
    call: Call,
    named: WriterLock | None,
    budget: Budget,
    identity: str,
    commit: str,
    fill: Callable[[Workspace], None],
) -> Iterator[tuple[WriterLock, Workspace]]:
    """Claim the output folder for a set-up, with a repository that has `commit` checked out.

    `fill` writes the objects into a new repository. A set-up that fails before anything is paid
    leaves nothing behind.
    """
    lock = named or hold(call, absolute(_default_output(identity)))
    folder, state = lock.campaign, lock.campaign / STATE_FOLDER
    existed = named is not None and folder.exists()
    lock.acquire(create=True)
    if CheckpointStore(folder).path.exists():
        raise RunCheckpointIncompatibleError(f"Another process has started a campaign in {folder}.")
    ready = _unfinished(folder) == identity and (state / f"{_MARKER}-ready").exists()
    if not ready:
        if _has_commits_by_hand(folder):
            raise ConfigurationError(
                f"{folder} holds an unfinished set-up, in which someone has committed. Choose "
                "another --output."
            )
        remove(state / f"{_MARKER}-ready")
        write_atomically(state / _MARKER, identity.encode())
        _clear(folder)
    budget.earlier_seconds = max(budget.earlier_seconds, lock.holder().seconds)
    for owner in journal_owners(folder):
        if owner.kind in ("setup", "baseline"):
            budget.track(Journal(folder, owner))
    try:
        workspace = Workspace(folder) if ready else Workspace.create(folder)
        if not ready:
            workspace.configure(())
            fill(workspace)
            root.populate(workspace, commit)
            write_atomically(state / f"{_MARKER}-ready")
        yield lock, workspace
    except (BaselineError, ConfigurationError):
        steps = [step for journal in budget.journals.values() for step in journal.steps]
        if not (_has_commits_by_hand(folder) or any(s.cost or s.step in ROLES for s in steps)):
            _clear(folder)
            remove(state)
            if not existed:
                with contextlib.suppress(OSError):
                    folder.rmdir()
        raise
    for name in (_MARKER, f"{_MARKER}-ready"):
        remove(state / name)


def setup_identity(kernel: KernelState, goal: str, commit: str) -> str:
    settings = config_fingerprint(kernel.settings, kernel.explicit, kernel.attachments)
    return fingerprint({"settings": settings, "goal": goal, "commit": commit})[:16]

"""Sets up a new campaign. Until its first checkpoint, the same command starts it again."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.files import STATE_FOLDER, write_atomically, writing
from kapso.checkpoint.journal import journal_owners
from kapso.checkpoint.lock import WriterLock
from kapso.checkpoint.store import CheckpointStore
from kapso.checkpoint.validation import fingerprint
from kapso.config.fingerprint import config_fingerprint
from kapso.config.layers import is_url
from kapso.config.plugin_set import Team, preliminary
from kapso.contracts.agent import ROLES
from kapso.contracts.errors import (
    ConfigurationError,
    RunCheckpointIncompatibleError,
    WorkspaceError,
)
from kapso.contracts.evaluation import DATA_FOLDER
from kapso.contracts.settings import Settings
from kapso.engine.call import Session
from kapso.engine.run import Campaign
from kapso.folders import remove
from kapso.lifecycle.baseline import Baseline, BaselineError
from kapso.lifecycle.preflight import (
    absolute,
    assemble,
    check_surroundings,
    new_kernel,
    without_credentials,
)
from kapso.processes.running import run_process
from kapso.state.locate import old_format
from kapso.state.nodes import Ledger
from kapso.state.schema import KernelState
from kapso.state.status import resume_hint
from kapso.workspace import root
from kapso.workspace.repository import Workspace
from kapso.workspace.source import Snapshot, repository_around

CAMPAIGNS_FOLDER = ".kapso-campaigns"
_MARKER = "setup"


def _snapshot(settings: Settings, scratch: Path) -> Snapshot:
    location, folder = settings.initial_repo, None
    left_out = [STATE_FOLDER, CAMPAIGNS_FOLDER]
    left_out += [DATA_FOLDER] * bool(settings.data_dir)
    if location and is_url(location):
        folder = scratch / "clone"
        command = ["git", "clone", "--quiet", "--recurse-submodules", "--", location, str(folder)]
        quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
        try:
            clone = run_process(command, cwd=scratch, env={**os.environ, **quiet})
            cause = clone.output if clone.failure else None
        except OSError as error:
            cause = f"git cannot be run ({error})"
        if cause is not None:
            raise ConfigurationError(
                without_credentials(f"Cannot clone {location}: {cause.strip()}")
            )
    elif location:
        if not (folder := absolute(Path(location))).is_dir():
            raise ConfigurationError(f"'initial_repo' names {location}, which is no folder.")
        if settings.data_dir and absolute(settings.data_dir).is_relative_to(folder):
            inside = str(absolute(settings.data_dir).relative_to(folder))
            left_out += [inside] * (not (folder / ".git").exists())
    snapshot = Snapshot(folder, scratch, left_out, [str(Path(path)) for path in settings.link])
    if location and is_url(location):
        snapshot.origin = attrs.evolve(snapshot.origin, folder=None, repository=None)
    return snapshot


def _unfinished(folder: Path) -> str | None:
    """The identity of a set-up that has no checkpoint yet."""
    marker = folder / STATE_FOLDER / _MARKER
    return (
        marker.read_text()
        if marker.is_file() and not CheckpointStore(folder).path.exists()
        else None
    )


def check_output(session: Session, folder: Path) -> None:
    """Refuse a folder that holds anything but an unfinished set-up of ours."""
    session.attach(folder)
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
def setting_up(session: Session, settings: Settings, identity: str) -> Iterator[bool]:
    """Claim the output folder for a set-up, and say whether its repository is there already.

    A set-up that fails before anything is paid leaves nothing behind.
    """
    if settings.output is None:
        session.attach(absolute(_default_output(identity)))
    folder, state = session.folder, session.folder / STATE_FOLDER
    existed = settings.output is not None and folder.exists()
    session.lock.acquire(create=True)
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
    session.earlier_seconds = session.lock.holder().seconds
    for owner in journal_owners(folder):
        if owner.startswith("setup-"):
            session.journal(owner)
    try:
        yield ready
    except (BaselineError, ConfigurationError):
        steps = [step for journal in session.accounts.open.values() for step in journal.steps]
        if not (_has_commits_by_hand(folder) or any(s.cost or s.step in ROLES for s in steps)):
            _clear(folder)
            remove(state)
            if not existed:
                with contextlib.suppress(OSError):
                    folder.rmdir()
        raise
    for name in (_MARKER, f"{_MARKER}-ready"):
        remove(state / name)


def mark_ready(session: Session) -> None:
    write_atomically(session.folder / STATE_FOLDER / f"{_MARKER}-ready")


def setup_identity(kernel: KernelState, goal: str, commit: str) -> str:
    settings = config_fingerprint(kernel.settings, kernel.explicit, kernel.attachments)
    return fingerprint({"settings": settings, "goal": goal, "commit": commit})[:16]


def start(session: Session, wanted: Mapping[str, Any]) -> Campaign:
    settings = Team(wanted).settings if not wanted.get("coding_agent") else preliminary(wanted)
    if settings.output:
        check_output(session, absolute(settings.output))
    snapshot = _snapshot(settings, session.scratch)
    files, origin = snapshot.workspace.files(snapshot.commit), snapshot.origin
    team, notes = assemble(wanted, files)
    kernel = new_kernel(session, wanted, team, origin)
    check_evaluable(team, files)
    notes += check_surroundings(session, team, origin, files)
    identity = setup_identity(kernel, settings.goal, snapshot.commit)
    with setting_up(session, settings, identity) as ready:
        workspace = Workspace(session.folder) if ready else Workspace.create(session.folder)
        if not ready:
            workspace.configure(())
            snapshot.copy_to(workspace)
            root.populate(workspace, snapshot.commit)
            mark_ready(session)
        campaign = Campaign(session, Ledger(session.folder, team, kernel), workspace, resumed=False)
        campaign.begin(snapshot.commit, notes)
        if "initial_repo" not in wanted and (around := repository_around(Path.cwd())):
            text = (
                f"The campaign starts from an empty repository, and not from {around}. To improve "
                "the code here, give --initial-repo . or write a kapso.yaml with `kapso init`."
            )
            session.say(text, warning=True, topic="empty_start")
        for note in snapshot.notes:
            session.say(note, warning=True)
        Baseline(campaign, session.journal(f"setup-{identity}"), snapshot.commit).settle()
        team.strategy.objective = campaign.ledger.objective
        campaign.save()
    return campaign


def check_evaluable(team: Team, files: Mapping[str, bytes]) -> None:
    if team.evaluator or team.settings.eval_dir or team.workflow.find_evaluator(files):
        return
    if not ((key := team.agent_key("implement")) and team.plugins[key].reads_prompts):
        raise ConfigurationError(
            "There is no evaluator, and this campaign's agent cannot write one. Give --eval CMD."
        )

"""What every call checks before it writes, whether it starts, resumes, forks or migrates."""

import os
import re
import resource
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from kapso.config.fingerprint import attachments, explicit_keys
from kapso.config.layers import SECTIONS, read_section
from kapso.config.plugin_set import NO_AGENT, Team, choose_agent, preliminary
from kapso.contracts.agent import AgentProbe
from kapso.contracts.codec import unstructure
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.patterns import matches
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import Settings
from kapso.engine.call import Session
from kapso.state.schema import KernelState
from kapso.workspace.links import links_of
from kapso.workspace.source import Origin

_FILES_APART, _FILES_EACH = 64, 24


def without_credentials(location: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", location)


def storable(settings: Settings) -> dict[str, Any]:
    """The settings as the checkpoint holds them: all that outlasts a call."""
    fields: dict[str, Any] = unstructure(settings)
    for key in ("goal", "output", "iterations"):
        del fields[key]
    fields["initial_repo"] = settings.initial_repo and without_credentials(settings.initial_repo)
    return fields


def as_wanted(settings: Settings) -> dict[str, Any]:
    """Resolved settings in the shape of what a user set."""
    fields = storable(settings) | {"goal": settings.goal}
    return {k: read_section(v, k) if k in SECTIONS and v else v for k, v in fields.items()}


def assemble(wanted: Mapping[str, Any], files: Mapping[str, bytes]) -> tuple[Team, list[str]]:
    """Build the team of a new campaign, with the first usable agent if none is named."""
    section = wanted.get("coding_agent") or {"type": None, "params": {}}
    if section["type"]:
        return Team(wanted), []
    name = choose_agent(
        section["params"], AgentProbe(files=files, editable=preliminary(wanted).editable)
    )
    team = Team({**wanted, "coding_agent": section | {"type": name}})
    return team, [f"No agent was named, and {name!r} is the first that is usable."]


def new_kernel(
    session: Session, wanted: Mapping[str, Any], team: Team, origin: Origin
) -> KernelState:
    if team.strategy.node_history:
        raise ConfigurationError("The strategy object has seen a campaign already. Pass a new one.")
    return KernelState(
        settings=storable(team.settings),
        explicit=explicit_keys(wanted, team.settings),
        attachments=attachments(team.settings, session.call.iteration_evaluator),
        plugins=team.records,
        origin=origin,
        configured_at=time.time(),
    )


def warn_of_unread_file(session: Session, kernel: KernelState, command: str) -> None:
    """Say so if kapso.yaml was edited in vain. `command` is the one that would read it."""
    if session.call.reads_file:
        kernel.configured_at = time.time()
    elif kernel.origin.folder and kernel.configured_at:
        file = Path(kernel.origin.folder, "kapso.yaml")
        if os.path.isfile(file) and file.stat().st_mtime > kernel.configured_at:
            text = f"{file} has been edited, and the stored settings hold. To use it: {command}"
            session.say(text, warning=True)


def _check_paths(settings: Settings, origin: Origin, files: Mapping[str, bytes]) -> list[str]:
    for key in ("keep", "link"):
        for path in map(PurePosixPath, getattr(settings, key)):
            if found := next((name for name in files if f"{name}/".startswith(f"{path}/")), None):
                raise ConfigurationError(
                    f"{key!r} names {path}, but {found} is committed, and edits there would be "
                    "lost. Name only what the campaign's commits lack."
                )
    for pattern in settings.editable:
        if origin.folder and pattern.startswith(f"{origin.folder}/"):
            relative = pattern.removeprefix(f"{origin.folder}/")
            raise ConfigurationError(f"'editable' is relative to the repository: write {relative}.")
    if settings.editable and not any(matches(name, settings.editable) for name in files):
        return ["No file matches 'editable', so a candidate may only add new ones."]
    return []


def _allow_open_files(workers: int) -> None:
    """Raise this process's limit on open files to what the workers may need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if workers < 2 or not 0 <= soft < (needed := _FILES_APART + _FILES_EACH * workers):
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        most = max(1, (max(soft, hard) - _FILES_APART) // _FILES_EACH)
        raise ConfigurationError(
            f"{workers} workers may need {needed} open files, which is more than this system "
            f"allows. Raise the limit with `ulimit -n {needed}`, or give --workers {most}."
        ) from None


def check_surroundings(
    session: Session, team: Team, origin: Origin, files: Mapping[str, bytes], agents: bool = True
) -> list[str]:
    """Check the links, the agents and the executor. Returns what the user should be told."""
    settings = team.settings
    if settings.link and not origin.folder:
        raise ConfigurationError("'link' needs 'initial_repo' to be a folder on this machine.")
    for name, target in links_of(settings, origin).items():
        if not os.path.exists(target):
            raise ConfigurationError(f"{target} does not exist, so {name} cannot be linked to it.")
    _allow_open_files(min(settings.workers, settings.iterations))
    by_hand = settings.coding_agent and settings.coding_agent.type == NO_AGENT
    notes = _check_paths(settings, origin, files)
    if agents and (settings.iterations or not by_hand):
        notes += team.check_agents(AgentProbe(files=files, editable=settings.editable))
    with blaming(team.label("executor")):
        team.executor.open()
    session.stack.callback(team.executor.close)
    return notes


def refuse_spent_budget(session: Session, settings: Settings, key: str) -> None:
    used = {"cost_budget": session.accounts.totals()[0], "time_budget": session.earlier_seconds}[
        key
    ]
    if (budget := getattr(settings, key)) and used >= budget:
        amount = f"${used:g}" if key == "cost_budget" else f"{used:.0f} s"
        raise ConfigurationError(
            f"{key!r} is {budget:g}, and the campaign has used {amount} already. A budget is for "
            f"the whole campaign, so give a larger --{key.replace('_', '-')}."
        )


def absolute(path: Path) -> Path:
    return Path(os.path.realpath(path))

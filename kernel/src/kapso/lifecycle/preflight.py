"""What every call checks before it writes, whether it starts, resumes, forks or migrates."""

import contextlib
import os
import re
import resource
import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from kapso.config.fingerprint import attachments, explicit_keys, storable
from kapso.config.plugin_set import NO_AGENT, PluginSet
from kapso.contracts.agent import AgentProbe
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.events import Notice
from kapso.contracts.patterns import matches
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import Settings
from kapso.evaluation.fencing import agents_of, fence_mode
from kapso.processes.fence import require_fence
from kapso.run.call import Call
from kapso.run.opened import Run
from kapso.state.locate import fork_hint
from kapso.state.schema import KernelState
from kapso.workspace.links import links_of
from kapso.workspace.source import Origin

_FILES_APART, _FILES_EACH = 64, 24


def new_kernel(
    call: Call, wanted: Mapping[str, Any], plugins: PluginSet, origin: Origin, commit: str
) -> KernelState:
    if plugins.strategy.node_history:
        raise ConfigurationError("The strategy object has seen a campaign already. Pass a new one.")
    return KernelState(
        settings=storable(plugins.settings),
        explicit=explicit_keys(wanted, plugins.settings),
        stated=sorted(plugins.stated),
        attachments=attachments(plugins.settings, call.functions),
        plugins=plugins.records,
        origin=origin,
        baseline_commit=commit,
        configured_at=time.time(),
    )


def warn_of_unread_file(call: Call, kernel: KernelState, command: str) -> None:
    """Say so if kapso.yaml was edited in vain. `command` is the one that would read it."""
    if call.reads_file:
        kernel.configured_at = time.time()
    elif kernel.origin.folder and kernel.configured_at:
        file = Path(kernel.origin.folder, "kapso.yaml")
        if os.path.isfile(file) and file.stat().st_mtime > kernel.configured_at:
            text = f"{file} has been edited, and the stored settings hold. To use it: {command}"
            call.warn(text)


def warn_of_changed_files(run: Run) -> None:
    """Say so if the user has changed a file of the evaluation since the campaign took its copy."""
    kernel = run.state.kernel
    if not (kernel.origin.folder and kernel.origin.commit):
        return
    files, changed = run.workspace.files(kernel.baseline_commit), []
    for name in run.jobs.rules.protected_files:
        with contextlib.suppress(OSError, KeyError):
            own = Path(kernel.origin.folder, name)
            if own.is_file() and own.read_bytes().splitlines() != files[name].splitlines():
                changed.append(name)
    if changed:
        more = f" and {len(changed) - 3} more" * (len(changed) > 3)
        run.call.warn(
            f"{', '.join(changed[:3])}{more} changed in your repository, and the campaign still "
            f"measures with its old copy. To use yours, commit it and run: "
            f"{fork_hint(run.folder, '--onto HEAD')}"
        )


def _check_paths(settings: Settings, origin: Origin, files: Mapping[str, bytes]) -> list[Notice]:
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
        return [
            Notice(
                "No file matches 'editable', so a candidate may only add new ones.", topic="guards"
            )
        ]
    return []


def check_editable(settings: Settings, files: Mapping[str, bytes]) -> None:
    """Refuse a list that was typed as one pattern, under which every edit would be rejected."""
    for pattern in (pattern.removeprefix("!") for pattern in settings.editable):
        parts = re.findall(r"[^\s,;]+", pattern)
        is_list = re.search("[,;]", pattern) or (
            parts[1:] and any(matches(n, parts) for n in files)
        )
        if is_list and not any(matches(name, [pattern]) for name in files):
            raise ConfigurationError(
                f"'editable' has {pattern!r} as one pattern, and no file matches it. Give "
                "--editable once for each pattern, or in kapso.yaml a list such as [a.py, lib/]."
            )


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


def _check_fence(plugins: PluginSet, agents: bool) -> None:
    """Prove the fence if this call relies on it, and make the paths that it is to open."""
    fenced_here = not (plugins.executor.has_sandbox or plugins.executor.remote)
    commands = (a.runs_commands and a.writes_code and not a.has_sandbox for a in agents_of(plugins))
    if fence_mode(plugins) == "required" and (fenced_here or (agents and any(commands))):
        require_fence()
    for path in (path for path in plugins.settings.writable if not os.path.exists(path)):
        try:
            (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
            path.touch()
        except OSError as error:
            if not plugins.executor.remote:
                raise ConfigurationError(
                    f"'writable' names {path}, which cannot be made: {error.strerror}."
                ) from None


def check_surroundings(
    call: Call, plugins: PluginSet, origin: Origin, files: Mapping[str, bytes], agents: bool = True
) -> list[Notice]:
    """Check the links, agents, fence and executor. Returns what the user should be told."""
    settings = plugins.settings
    if settings.link and not origin.folder:
        raise ConfigurationError("'link' needs 'initial_repo' to be a folder on this machine.")
    for name, target in links_of(settings, origin).items():
        if not os.path.exists(target):
            raise ConfigurationError(f"{target} does not exist, so {name} cannot be linked to it.")
    for key in {"constraint", "stages"} - {*plugins.judge.applies}:
        if getattr(settings, key):
            raise ConfigurationError(f"The {plugins.label('judge')} does not apply {key!r}.")
    _allow_open_files(min(settings.workers, settings.iterations))
    by_hand = settings.coding_agent and settings.coding_agent.type == NO_AGENT
    notes = _check_paths(settings, origin, files)
    if agents and (settings.iterations or not by_hand):
        notes += plugins.check_agents(AgentProbe(files=files, editable=settings.editable))
    _check_fence(plugins, agents)
    with blaming(plugins.label("executor")):
        plugins.executor.open()
    call.stack.callback(plugins.executor.close)
    return notes


def check_evaluable(plugins: PluginSet, files: Mapping[str, bytes]) -> None:
    if plugins.evaluator or plugins.settings.eval_dir or plugins.workflow.find_evaluator(files):
        return
    if not ((key := plugins.agent_key("implement")) and plugins[key].reads_prompts):
        raise ConfigurationError(
            "There is no evaluator, and this campaign's agent cannot write one. Give --eval CMD."
        )

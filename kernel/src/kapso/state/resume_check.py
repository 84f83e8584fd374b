"""Holds a call's settings against the stored ones, and words a refusal with the way on."""

import contextlib
import copy
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.validation import describe_change
from kapso.config import fingerprint as identity
from kapso.config.layers import SECTIONS, merge
from kapso.config.plugin_set import PluginRecord, Team
from kapso.contracts.codec import unstructure
from kapso.contracts.errors import (
    ConfigurationError,
    PluginError,
    RunCheckpointCompletedError,
    RunCheckpointIncompatibleError,
)
from kapso.contracts.plugin import Plugin
from kapso.contracts.settings import Settings
from kapso.engine.call import Session
from kapso.lifecycle.preflight import (
    as_wanted,
)
from kapso.plugins import load_plugin, plugin_names
from kapso.state.schema import Stored
from kapso.state.status import fork_hint, resume_hint
from kapso.workspace.links import data_difference


def _drop_retired(
    wanted: Mapping[str, Any], key: str, record: PluginRecord, explicit: list[str]
) -> None:
    """Forget the stored defaults of parameters that the installed release does not have."""
    section: Any = wanted
    for part in key.split("."):
        section = section.get(part, {}) if isinstance(section, dict) else section[int(part)]
    with contextlib.suppress(PluginError):  # which building the plugin reports, if it is needed
        params = load_plugin(record.kind, record.name).Params
        known = attrs.fields_dict(params) if attrs.has(params) else {}
        for name in section.get("params", {}).keys() - known.keys():
            if f"{key}.params.{name}" not in explicit:
                del section["params"][name]


def stored_wanted(stored: Stored, given: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, with the caller's objects in the places of their identities."""
    wanted = copy.deepcopy(as_wanted(stored.settings))
    for key, record in stored.kernel.plugins.items():
        offered = (given.get(key) or {}).get("type")
        if record.distribution is None and isinstance(offered, Plugin):
            wanted[key] = {"type": offered, "params": {}}
        elif key in SECTIONS and offered not in (None, record.name):
            wanted[key] = None  # about to be replaced, so it need not be installed
        elif record.distribution is None:
            raise RunCheckpointIncompatibleError(
                f"The campaign's {record.kind} is the object {record.name}. "
                "Pass it again from Python."
            )
        elif record.name not in plugin_names(record.kind):
            raise RunCheckpointIncompatibleError(
                f"The campaign needs the {record.kind} {record.name!r}, which is not installed. "
                f"Install the distribution {record.distribution} (it had {record.version})."
            )
        else:
            _drop_retired(wanted, key, record, stored.kernel.explicit)
    return wanted


def check_state_versions(stored: Stored, team: Team) -> None:
    for key, old in stored.kernel.plugins.items():
        new = team.records.get(key)
        if new and new.name == old.name and new.state_version < old.state_version:
            raise RunCheckpointIncompatibleError(
                f"The {team.label(key)} reads state version {new.state_version}, and the campaign "
                f"has version {old.state_version}. Install {old.distribution or old.name} "
                f"{old.version or ''} or later."
            )


def _fork_options(old: Stored, new: Team, given: Mapping[str, Any]) -> str:
    """The options with which `fork` gives what this call asked for."""
    before, after = (
        identity.flatten(old.kernel.settings),
        identity.flatten(unstructure(new.settings)),
    )
    options = [["--goal", new.settings.goal]] * (new.settings.goal != old.settings.goal)
    for key in sorted({*identity.flatten(given), *old.kernel.explicit}):
        section = key.partition(".")[0] + ".type"
        swapped = key != section and before.get(section) != after.get(section)
        if before.get(key) != after.get(key) and not (swapped and key not in after):
            options.append(["--set", f"{key}={identity.as_yaml(after.get(key))}"])
    options.sort(key=lambda option: ".params." in option[1])
    if new.settings.eval_dir:
        options.append(["--eval-dir", str(new.settings.eval_dir)])
    if new.settings.data_dir and new.settings.data_dir != old.settings.data_dir:
        options.append(["--data-dir", str(new.settings.data_dir)])
    return shlex.join(word for option in options for word in option)


def _unstated(key: str, section: Mapping[str, Any], explicit: list[str]) -> dict[str, Any]:
    params = {k: v for k, v in section["params"].items() if f"{key}.params.{k}" not in explicit}
    return {"type": section["type"], "params": params}


def compare(session: Session, stored: Stored, given: Mapping[str, Any], restated: bool) -> Team:
    """The team to go on with, if the call's settings agree with the stored ones.

    A call that is `restated` has to give all that the first call gave; any other adds to it.
    """
    kernel, base = stored.kernel, stored_wanted(stored, given)
    asked = merge(base, given)
    if restated:
        # What no user set, such as the agent that was chosen or the evaluator that was written.
        chosen = {
            key: _unstated(key, base[key], kernel.explicit)
            for key in SECTIONS
            if base[key] and f"{key}.type" not in kernel.explicit
        }
        asked = merge(chosen, given) | {"executor": asked["executor"]}
        if asked.get("goal") is None:
            raise ConfigurationError(
                f"There is no goal. To use the stored one: {resume_hint(session.folder)}"
            )
    new = Team(asked, stored.settings)
    free = (*identity.PACING, *identity.LOCATIONS, "iterations")
    kept = merge(base, {key: given[key] for key in free if key in given})
    replaced = any(
        base[key] is None and kernel.settings[key] for key in SECTIONS if key != "executor"
    )
    team = None if replaced else Team(kept, stored.settings)
    keys = {*kernel.explicit, *identity.explicit_keys(given, new.settings)}
    # The caller's objects stand in both teams, so only the checkpoint knows the old ones.
    objects = {
        key: getattr(stored.settings, key)
        for key, record in kernel.plugins.items()
        if record.distribution is None
    }
    old = attrs.evolve(team.settings, **objects) if team else stored.settings
    changes = identity.differences(old, new.settings, keys)
    if new.settings.goal != stored.settings.goal:
        changes.insert(0, describe_change("goal", stored.settings.goal, new.settings.goal))
    suite = new.settings.eval_dir
    trusted = suite and "eval_dir" not in given and not suite.is_dir()  # `main` has its copy
    attached = identity.attachments(
        attrs.evolve(new.settings, eval_dir=None if trusted else suite),
        session.call.iteration_evaluator,
    )
    attached |= {"eval_dir": kernel.attachments["eval_dir"]} if trusted else {}
    changes += identity.attachment_differences(kernel.attachments, attached)
    if new.settings.data_dir and not stored.settings.data_dir:
        changes.append(describe_change("data_dir", None, str(new.settings.data_dir)))
    elif new.settings.data_dir != stored.settings.data_dir and new.settings.data_dir:
        assert stored.settings.data_dir
        if name := data_difference(stored.settings.data_dir, new.settings.data_dir):
            changes.append(f"data_dir differs in {name}")
    if changes or team is None:
        raise RunCheckpointIncompatibleError(
            f"The campaign was started with other settings: {'; '.join(changes)}.\n"
            f"To go on as it was: {resume_hint(session.folder)}\n"
            "To go on with the change: "
            + fork_hint(session.folder, _fork_options(stored, new, given))
        )
    return team


def completed_error(
    folder: Path, stored: Stored, settings: Settings
) -> RunCheckpointCompletedError:
    """The hint has the budgets of the call's `settings`, or as much again where they are spent."""
    kernel, spent = stored.kernel, stored.checkpoint.cumulative_cost
    options = ""
    if kernel.ending == "goal_achieved":
        options = "--set target=null" if settings.target is not None else ""
    if (cost := settings.cost_budget) and (spent >= cost or cost != stored.settings.cost_budget):
        options += f" --cost-budget {cost + spent * (spent >= cost):.4g}"
    used = kernel.seconds
    if (time := settings.time_budget) and (used >= time or time != stored.settings.time_budget):
        options += f" --time-budget {time + (used + 1) * (used >= time):.0f}s"
    return RunCheckpointCompletedError(
        f"The campaign is completed ({kernel.ending or 'marked so'}) and cannot be resumed.\n"
        f"To go on from it: {fork_hint(folder, options.strip())}"
    )

"""Holds a call's settings against the stored ones, and words a refusal with the way on."""

import contextlib
import copy
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.checkpoint.validation import describe_change
from kapso.config import fingerprint
from kapso.config.absent import ABSENT
from kapso.config.fingerprint import as_wanted
from kapso.config.layers import SECTIONS, merge
from kapso.config.plugin_set import PluginRecord, PluginSet
from kapso.config.probes import probe_keys
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import (
    ConfigurationError,
    PluginError,
    RunCheckpointCompletedError,
    RunCheckpointIncompatibleError,
)
from kapso.contracts.plugin import Plugin
from kapso.contracts.settings import Settings, keys_of
from kapso.plugins import load_plugin, plugin_names
from kapso.state.locate import fork_hint, resume_hint
from kapso.state.schema import Stored
from kapso.workspace.links import data_difference


def _section(settings: Any, key: str) -> Any:
    """The part of plain settings that names the plugin with this dotted key."""
    for part in key.split("."):
        if isinstance(settings, dict):
            settings = settings.get(part) or {}
        else:
            settings = settings[int(part)] if int(part) < len(settings) else {}
    return settings


def _fit_parameters(
    wanted: Mapping[str, Any], key: str, record: PluginRecord, explicit: list[str]
) -> None:
    """Fit a plugin's stored parameters to its installed release.

    Stored defaults that it no longer has are forgotten. A parameter that it has gained takes the
    value in its metadata `before`, which keeps the behaviour of the releases without it.
    """
    params = _section(wanted, key).get("params", {})
    with contextlib.suppress(PluginError):  # which building the plugin reports, if it is needed
        declared = load_plugin(record.kind, record.name).Params
        known = attrs.fields_dict(declared) if attrs.has(declared) else {}
        for name in params.keys() - known.keys():
            if f"{key}.params.{name}" not in explicit:
                del params[name]
        for name, field in known.items():
            if "before" in field.metadata:
                params.setdefault(name, field.metadata["before"])


def _with_stored_defaults(new: PluginSet, old: Settings, stated: list[str]) -> Settings:
    """The new settings, with the stored value for each nested parameter that nobody set."""
    before, after, given = unstructure(old), unstructure(new.settings), {*stated, *new.stated}
    for key in new.records.keys() - SECTIONS.keys():
        was, now = _section(before, key), _section(after, key)
        if was.get("type") == now["type"]:
            unset = (name for name in was["params"] if f"{key}.params.{name}" not in given)
            now["params"] = now["params"] | {name: was["params"][name] for name in unset}
    return structure(after, Settings)


def _refusal(record: PluginRecord) -> RunCheckpointIncompatibleError | None:
    """Why a stored plugin cannot be built, if that is so."""
    if record.distribution is None:
        return RunCheckpointIncompatibleError(
            f"The campaign's {record.kind} is the object {record.name}. Pass it again from Python."
        )
    if record.name not in plugin_names(record.kind):
        return RunCheckpointIncompatibleError(
            f"The campaign needs the {record.kind} {record.name!r}, which is not installed. "
            f"Install the distribution {record.distribution} (it had {record.version})."
        )
    return None


def stored_wanted(
    stored: Stored, given: Mapping[str, Any], only_measures: bool = False
) -> dict[str, Any]:
    """The stored settings, with the caller's objects in the places of their identities.

    A call that `only_measures` does without the agent and the strategy.
    """
    wanted = copy.deepcopy(as_wanted(stored.settings))
    claimed = probe_keys()
    for key in stored.settings.probes.keys() - claimed.keys():
        if key in stored.kernel.explicit:
            raise RunCheckpointIncompatibleError(
                f"The campaign sets {key!r}, which no probe here takes. See `kapso plugins`."
            )
        del wanted[key]
    for key, field in claimed.items():
        if "before" in field.metadata:
            wanted.setdefault(key, field.metadata["before"])
    for key, record in stored.kernel.plugins.items():
        offered = (given.get(key) or {}).get("type")
        if record.distribution is None and isinstance(offered, Plugin):
            wanted[key] = {"type": offered, "params": {}}
        elif key in SECTIONS and offered not in (None, record.name):
            wanted[key] = None  # about to be replaced, so it need not be installed
        elif refusal := _refusal(record):
            if not (only_measures and key in ABSENT):
                raise refusal
            absent = ABSENT[key](getattr(stored.settings, key), record, refusal)
            wanted[key] = {"type": absent, "params": {}}
        else:
            _fit_parameters(wanted, key, record, [*stored.kernel.explicit, *stored.kernel.stated])
    return wanted


def check_state_versions(stored: Stored, plugins: PluginSet) -> None:
    for key, old in stored.kernel.plugins.items():
        new = plugins.records.get(key)
        if new and new.name == old.name and new.state_version < old.state_version:
            raise RunCheckpointIncompatibleError(
                f"The {plugins.label(key)} reads state version {new.state_version}, and the "
                f"campaign has version {old.state_version}. Install "
                f"{old.distribution or old.name} {old.version or ''} or later."
            )


def _fork_options(old: Stored, new: PluginSet, given: Mapping[str, Any]) -> str:
    """The options with which `fork` gives what this call asked for."""
    before, after = (
        fingerprint.flatten(old.kernel.settings),
        fingerprint.flatten(unstructure(new.settings)),
    )
    options = [["--goal", new.settings.goal]] * (new.settings.goal != old.settings.goal)
    for key in sorted({*fingerprint.flatten(given), *old.kernel.explicit}):
        section = key.partition(".")[0] + ".type"
        swapped = key != section and before.get(section) != after.get(section)
        if before.get(key) != after.get(key) and not (swapped and key not in after):
            options.append(["--set", f"{key}={fingerprint.as_yaml(after.get(key))}"])
    options.sort(key=lambda option: ".params." in option[1])
    if new.settings.eval_dir:
        options.append(["--eval-dir", str(new.settings.eval_dir)])
    if new.settings.data_dir and new.settings.data_dir != old.settings.data_dir:
        options.append(["--data-dir", str(new.settings.data_dir)])
    return shlex.join(word for option in options for word in option)


def _unstated(key: str, section: Mapping[str, Any], explicit: list[str]) -> dict[str, Any]:
    params = {k: v for k, v in section["params"].items() if f"{key}.params.{k}" not in explicit}
    return {"type": section["type"], "params": params}


def compare(
    folder: Path,
    stored: Stored,
    given: Mapping[str, Any],
    restated: bool,
    functions: Mapping[str, Callable[..., Any]],
    only_measures: bool = False,
) -> PluginSet:
    """The plugins to go on with, if the call's settings agree with the stored ones.

    A call that is `restated` has to give all that the first call gave; any other adds to it.
    """
    kernel, base = stored.kernel, stored_wanted(stored, given, only_measures)
    if not restated and isinstance(more := given.get("pass_env"), list | tuple | str) and more:
        names = [*base["pass_env"], *([more] if isinstance(more, str) else more)]
        given = {**given, "pass_env": [n for i, n in enumerate(names) if n not in names[:i]]}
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
                f"There is no goal. To use the stored one: {resume_hint(folder)}"
            )
    new = PluginSet(asked, stored.settings)
    free = (*keys_of("pacing", "location"), "iterations")
    grown = ("pass_env",) * ({*new.settings.pass_env} >= {*stored.settings.pass_env})
    kept = merge(base, {key: given[key] for key in (*free, *grown) if key in given})
    replaced = any(
        base[key] is None and kernel.settings[key] for key in SECTIONS if key != "executor"
    )
    plugins = None if replaced else PluginSet(kept, stored.settings)
    keys = {*kernel.explicit, *fingerprint.explicit_keys(given, new.settings)}
    # The caller's objects stand in both teams, so only the checkpoint knows the old ones.
    objects = {
        key: getattr(stored.settings, key)
        for key, record in kernel.plugins.items()
        if record.distribution is None
    }
    old = attrs.evolve(plugins.settings, **objects) if plugins else stored.settings
    changes = fingerprint.differences(old, _with_stored_defaults(new, old, kernel.stated), keys)
    if new.settings.goal != stored.settings.goal:
        changes.insert(0, describe_change("goal", stored.settings.goal, new.settings.goal))
    suite = new.settings.eval_dir
    trusted = suite and "eval_dir" not in given and not suite.is_dir()  # `main` has its copy
    attached = fingerprint.attachments(
        attrs.evolve(new.settings, eval_dir=None if trusted else suite),
        functions,
    )
    attached |= {"eval_dir": kernel.attachments["eval_dir"]} if trusted else {}
    if only_measures:  # which does without the functions that are called for new nodes
        attached = {k: v for k, v in kernel.attachments.items() if k != "eval_dir"} | attached
    changes += fingerprint.attachment_differences(kernel.attachments, attached)
    if new.settings.data_dir and not stored.settings.data_dir:
        changes.append(describe_change("data_dir", None, str(new.settings.data_dir)))
    elif new.settings.data_dir != stored.settings.data_dir and new.settings.data_dir:
        assert stored.settings.data_dir
        if name := data_difference(stored.settings.data_dir, new.settings.data_dir):
            changes.append(f"data_dir differs in {name}")
    if changes or plugins is None:
        raise RunCheckpointIncompatibleError(
            f"The campaign was started with other settings: {'; '.join(changes)}.\n"
            f"To go on as it was: {resume_hint(folder)}\n"
            "To go on with the change: " + fork_hint(folder, _fork_options(stored, new, given))
        )
    return plugins


def completed_error(
    folder: Path, stored: Stored, settings: Settings
) -> RunCheckpointCompletedError:
    """The hint has the budgets of the call's `settings`, or as much again where they are spent."""
    kernel, spent = stored.kernel, stored.checkpoint.cumulative_cost
    options = ""
    if kernel.ending == "goal_achieved":
        options = "--set target=null" if settings.target is not None else ""
    cost, time, used = settings.cost_budget, settings.time_budget, kernel.seconds
    same_cost, same_time = cost == stored.settings.cost_budget, time == stored.settings.time_budget
    if cost and (
        (over := spent >= cost or (same_cost and kernel.spent_budget == "cost_budget"))
        or not same_cost
    ):
        options += f" --cost-budget {cost + spent * over:.4g}"
    if time and (
        (over := used >= time or (same_time and kernel.spent_budget == "time_budget"))
        or not same_time
    ):
        options += f" --time-budget {time + (used + 1) * over:.0f}s"
    return RunCheckpointCompletedError(
        f"The campaign is completed ({kernel.ending or 'marked so'}) and cannot be resumed.\n"
        f"To go on from it: {fork_hint(folder, options.strip())}"
    )

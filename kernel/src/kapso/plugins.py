"""Finds and loads plugins. Only those that are asked for are imported."""

import functools
import importlib.metadata
import importlib.util
import pkgutil
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from kapso.contracts.errors import ConfigurationError, PluginError
from kapso.contracts.text import nearest

if TYPE_CHECKING:
    from kapso.contracts.plugin import PluginSpec

KERNEL = "kapso-kernel"

# For each kind: its entry-point group, and the public class that its plugins extend.
_KINDS = {
    "strategy": ("kapso.strategies", "SearchStrategy"),
    "workflow": ("kapso.workflows", "Workflow"),
    "agent": ("kapso.agents", "Agent"),
    "evaluator": ("kapso.evaluators", "Evaluator"),
    "judge": ("kapso.judges", "Judge"),
    "probe": ("kapso.probes", "probing.Probe"),
    "executor": ("kapso.executors", "Executor"),
    "fence": ("kapso.fences", "FenceRules"),
    "migration": ("kapso.migrations", "Migration"),
    "tool": ("kapso.tools", "ToolProvider"),
    "reporter": ("kapso.reporters", "reporting.Reporter"),
    "command": ("kapso.commands", ""),
    "function": ("kapso.functions", ""),
}


class PluginInfo(NamedTuple):
    """An installed plugin, with the reason why it cannot be used, if there is one."""

    kind: str
    name: str
    distribution: str
    version: str
    error: str | None = None


@functools.cache
def _entry_points() -> Any:
    # Appended, so that a plugin which is installed on its own hides the bundled copy.
    bundle = importlib.util.find_spec("kapso_bundled")
    for folder in (bundle and bundle.submodule_search_locations) or ():
        if folder not in sys.path:
            sys.path.append(folder)
    return importlib.metadata.entry_points()


def _claims(kind: str, name: str) -> list[importlib.metadata.Distribution]:
    """The distributions that offer this plugin. stevedore's cache does not know them."""
    return [point.dist for point in _entry_points().select(group=_KINDS[kind][0], name=name)]


def plugin_names(kind: str) -> list[str]:
    return sorted(_entry_points().select(group=_KINDS[kind][0]).names)


def base_class(kind: str) -> str:
    """The public name of the class that plugins of this kind extend."""
    return _KINDS[kind][1]


def plugin_info(kind: str, name: str) -> PluginInfo:
    metadata = _claims(kind, name)[0].metadata
    return PluginInfo(kind, name, metadata["Name"], metadata["Version"])


def _check_kernel_range(label: str, distribution: importlib.metadata.Distribution) -> None:
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    named = (text for text in distribution.requires or () if "kernel" in text.lower())
    for requirement in map(Requirement, named):
        if canonicalize_name(requirement.name) == KERNEL and not requirement.marker:
            installed = kernel_version()
            if not requirement.specifier.contains(installed, prereleases=True):
                raise PluginError(
                    f"The {label} ({distribution.name} {distribution.version}) needs "
                    f"{requirement}, and this is {KERNEL} {installed}. Upgrade one of the two."
                )


@functools.cache
def kernel_version() -> str:
    return importlib.metadata.version(KERNEL)


@functools.cache
def load_plugin(kind: str, name: str) -> Any:
    """Import a plugin's class, or for the kind `command` its click command or list of them."""
    from stevedore import NamedExtensionManager

    group, base = _KINDS[kind]
    label, claims = f"{kind} {name!r}", _claims(kind, name)
    if not claims:
        raise ConfigurationError(f"There is no {label}. {nearest(name, plugin_names(kind))}")
    if len(claims) > 1:
        rivals = " and ".join(sorted(claim.name for claim in claims))
        raise PluginError(f"Both {rivals} claim the {label}. Uninstall one of them.")
    _check_kernel_range(label, claims[0])
    failures: list[BaseException] = []
    try:
        manager: Any = NamedExtensionManager(
            group,
            [name],
            on_load_failure_callback=lambda _manager, _point, error: failures.append(error),
            on_missing_entrypoints_callback=None,
        )
    except (SystemExit, AssertionError) as error:  # which stevedore lets pass
        failures.append(error)
    if failures or not manager.extensions:
        cause = f"{type(failures[0]).__name__}: {failures[0]}" if failures else "it is gone"
        raise PluginError(f"The {label} ({claims[0].name}) did not load: {cause}")
    plugin = manager.extensions[0].plugin
    if base:
        if not (
            isinstance(plugin, type) and issubclass(plugin, pkgutil.resolve_name(f"kapso.{base}"))
        ):
            raise PluginError(f"The {label} ({claims[0].name}) is no subclass of kapso.{base}.")
        if missing := sorted(getattr(plugin, "__abstractmethods__", ())):
            raise PluginError(f"The {label} ({claims[0].name}) lacks {', '.join(missing)}.")
    return plugin


def build_plugin(kind: str, spec: "PluginSpec", key: str = "") -> Any:
    """Make a plugin from its name and parameters. Errors name the parameters under `key`."""
    from kapso.contracts.plugin import blaming

    with blaming(f"{kind} {spec.type!r}"):
        return load_plugin(kind, spec.type).configured(spec.params, key or kind)


def list_plugins() -> list[PluginInfo]:
    """Every installed plugin. Each is loaded, so that a broken one shows its cause."""
    found = []
    for kind in _KINDS:
        for name in plugin_names(kind):
            try:
                load_plugin(kind, name)
                error = None
            except PluginError as failure:
                error = str(failure)
            found += [PluginInfo(kind, name, c.name, c.version, error) for c in _claims(kind, name)]
    return found

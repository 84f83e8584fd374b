"""Draws the fence around one checkout, with what the installed rules add for tools."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kapso.config.plugin_set import PluginSet
from kapso.contracts.agent import Agent, AgentRequest
from kapso.contracts.fence import Fence, FenceMode, FenceRules
from kapso.contracts.plugin import PluginSpec, blaming
from kapso.contracts.settings import Settings
from kapso.folders import short_parent, temporary_folder
from kapso.plugins import build_plugin, plugin_names
from kapso.processes.fence import starter


@functools.cache
def _rules() -> dict[str, FenceRules]:
    return {name: build_plugin("fence", PluginSpec(name)) for name in plugin_names("fence")}


def agents_of(plugins: PluginSet) -> list[Agent]:
    built = (plugins[key] for key, record in plugins.records.items() if record.kind == "agent")
    return [member for agent in built for member in agent.members.values() or [agent]]


def fence_mode(plugins: PluginSet) -> FenceMode:
    """Only agents that write no code may go on where no fence works."""
    if not plugins.settings.fence:
        return "off"
    harmless = (agents := agents_of(plugins)) and not any(agent.writes_code for agent in agents)
    return "if_possible" if harmless else "required"


@contextlib.contextmanager
def fence_around(
    workdir: Path,
    writable: Iterable[str | Path],
    mode: FenceMode,
    env: Mapping[str, str],
    links: Mapping[str, str],
) -> Iterator[Fence]:
    """A fence that is yet to be entered. Its temporary folder lasts for the context."""
    paths = [*writable, *filter(os.path.isabs, env.get("KAPSO_WRITABLE", "").split(os.pathsep))]
    with contextlib.suppress(OSError):
        git = Path(os.fsdecode((workdir / ".git").read_bytes()).removeprefix("gitdir: ").strip())
        paths += [git] * (git.parent == workdir.parent and git.suffix == ".git")
    with temporary_folder(short_parent()) as temporary:
        (own := temporary / "tmp").mkdir()
        fence = Fence(
            workdir=workdir,
            temporary=temporary,
            writable=(workdir, temporary, *map(Path, paths)),
            variables=dict.fromkeys(("TMPDIR", *(env.keys() & {"TMP", "TEMP"})), str(own)),
            mode=mode,
            starter=() if mode == "off" else starter(),
        )
        for name, rules in _rules().items():
            with blaming(f"fence {name!r}"):
                fence = rules.adapt(fence, env, [*map(Path, links.values())])
        yield fence


@contextlib.contextmanager
def fenced(request: AgentRequest, settings: Settings) -> Iterator[Fence]:
    """Enter the fence for a call of an agent that a plugin makes outside any campaign."""
    paths = (request.scratch_dir, *(path for tool in request.tools for path in tool.writable))
    mode: FenceMode = "required" if settings.fence else "off"
    drawn = fence_around(request.workdir, (*paths, *settings.writable), mode, os.environ, {})
    with drawn as fence, fence.entered():
        yield fence


def denial(fence: Fence, output: str, advise: bool) -> str:
    """Words for a write that the fence denied, if `output` shows one."""
    for name, rules in _rules().items() if fence.mode != "off" else ():
        with blaming(f"fence {name!r}"):
            if words := rules.explain(fence, output, advise):
                return words
    return ""

"""The checks of `kapso doctor` on the agents' programs and providers."""

from collections.abc import Iterator
from pathlib import Path

import kapso
from kapso.folders import temporary_folder
from kapso_command_setup.findings import Finding
from kapso_plugin_support.console.terminal import money, one_line

_CALL_SECONDS, _CALL_DOLLARS = 120, 0.5


def _call(
    name: str, agent: kapso.Agent, checkout: Path | None, settings: kapso.Settings
) -> Finding:
    if not agent.reads_prompts:
        return Finding("call", "skipped", f"The agent {name!r} calls no model.")
    asks = "ideate" in agent.roles
    with temporary_folder() as empty, temporary_folder() as scratch:
        request = kapso.AgentRequest(
            role="ideate" if asks else "implement",
            prompt="This is a test of the connection. Use no tool, and reply with the word OK.",
            workdir=empty if asks or checkout is None else checkout,
            scratch_dir=scratch,
            read_only=True,
            timeout=_CALL_SECONDS,
            max_cost=_CALL_DOLLARS,
        )
        with kapso.fenced(request, settings):
            result = agent.run(request)
    if result.error:
        return Finding("call", "failed", f"The agent {name!r}: {kapso.clip(result.error, 2000)}")
    said, cost = one_line(result.text, 60), money(result.usage.cost)
    return Finding("call", "ok", f"The agent {name!r} answered {said!r}. Cost: {cost}.")


def check_agents(settings: kapso.Settings, call: bool, checkout: Path | None) -> Iterator[Finding]:
    """`checkout` is a copy of the baseline that may be thrown away."""
    named = [settings.coding_agent, *settings.role_agents.values()]
    specs = [spec for n, spec in enumerate(named) if spec and spec not in named[:n]]
    for spec in (spec for spec in specs if spec.type != "none"):
        agent = kapso.build_plugin("agent", spec)
        for found in agent.examine(kapso.AgentProbe(editable=settings.editable)):
            yield Finding("program", "ok" if found.usable else "failed", found.message)
        if call:
            for name, member in (agent.members or {spec.type: agent}).items():
                yield _call(name, member, checkout, settings)

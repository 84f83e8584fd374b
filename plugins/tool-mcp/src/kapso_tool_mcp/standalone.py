"""`kapso mcp` outside a campaign, where the server's own process holds the registry."""

from pathlib import Path

import attrs

import kapso
from kapso.subagents import Launch, Limits, Profile, SubagentRegistry, profiles_from_settings
from kapso_tool_mcp.bridge import listening
from kapso_tool_mcp.history import CAMPAIGNS, CHECKPOINT
from kapso_tool_mcp.plan import Plan
from kapso_tool_mcp.provider import MEMORY_FOLDER, offered, own_notes

_CLIENT = "mcp"
_ROLE_PROFILES = ("ideate", "implement", "review")


def plan_for(root: Path, campaign: Path | None, node_id: int | None) -> Plan:
    if campaign is None and (root / CHECKPOINT).is_file():
        campaign = root
    if campaign is None:
        if node_id is not None:
            raise kapso.ConfigurationError("--node needs --campaign.")
        return Plan(root=root, memory=root / CAMPAIGNS / ".memory")
    known = {node.node_id for node in kapso.CampaignView(campaign).nodes}
    if node_id is not None and node_id not in known:
        raise kapso.ConfigurationError(f"{campaign} has no node {node_id}. See `kapso log`.")
    memory = campaign / MEMORY_FOLDER
    return Plan(
        root=root, campaign=campaign, memory=memory, node_id=node_id, parent_node_id=node_id
    )


def run(plan: Plan, settings: kapso.Settings, profile: str | None, state: Path | None) -> None:
    """Check the profiles and their agents, then serve as `profile`."""
    profiles = profiles_from_settings(settings.profiles)
    default = settings.role_agents.get("subagent", settings.coding_agent)
    agents: dict[str, kapso.Agent] = {}
    for each in profiles:
        if isinstance(spec := each.agent or default, kapso.PluginSpec):
            key = f"profiles.{each.name}.agent" if each.agent else "coding_agent"
            agents[each.name] = kapso.build_plugin("agent", spec, key)
    if _CLIENT not in settings.profiles:
        children = [each.name for each in profiles if each.name not in _ROLE_PROFILES]
        profiles.append(Profile(_CLIENT, subagents=children))

    def launch(call: Launch) -> kapso.AgentResult:
        if not (agent := agents.get(call.profile.name)):
            advice = f"Set 'profiles.{call.profile.name}.agent' or 'coding_agent' in kapso.yaml."
            return kapso.AgentResult(error=f"It has no agent. {advice}")
        request = attrs.evolve(call.request, timeout=call.request.timeout or settings.agent_timeout)
        with kapso.fenced(request, settings) as fence:
            if not agent.takes_tools:
                return agent.run(request)
            notes = [plan.memory] if plan.memory and own_notes(plan) else []
            with offered(plan, call.caller) as servers, fence.widened(*notes).entered():
                return agent.run(attrs.evolve(request, tools=tuple(servers)))

    limits = kapso.structure(settings.subagent_limits, Limits, "subagent_limits")
    with SubagentRegistry(
        profiles, limits=limits, subagent_state_path=state, workdir=plan.root
    ) as registry:
        caller = registry.as_profile(profile or _CLIENT, launch=launch)
        from kapso_tool_mcp.server import serve  # slow to import, so mistakes are reported first

        with listening(plan, caller) as (joined, token):
            serve(joined, token)

"""Hands the server to a campaign's agents."""

import contextlib
from collections.abc import Iterator, Sequence

import attrs

import kapso
from kapso.subagents import Caller
from kapso_tool_mcp.bridge import listening
from kapso_tool_mcp.plan import Plan

MEMORY_FOLDER = ".kapso/memory"


class McpTools(kapso.ToolProvider):
    """History and RepoMemory for every call, and the subagent tools where it may delegate."""

    @attrs.frozen
    class Params:
        history: bool = True
        memory: bool = True

    @contextlib.contextmanager
    def attach(self, context: kapso.ToolContext) -> Iterator[Sequence[kapso.ToolServer]]:
        campaign = context.campaign.absolute()
        plan = Plan(
            root=context.workdir.resolve(),
            campaign=campaign,
            history=self.params.history,
            memory=campaign / MEMORY_FOLDER if self.params.memory else None,
            node_id=context.node_id,
            parent_node_id=context.parent_node_id,
        )
        with offered(plan, context.subagents) as servers:
            yield servers


@contextlib.contextmanager
def offered(plan: Plan, caller: Caller | None) -> Iterator[Sequence[kapso.ToolServer]]:
    """The server for `plan`, joined to the registry if `caller` has children."""
    if caller is None or not caller.subagents:
        yield [plan.server()] if plan.history or plan.memory else []
        return
    with listening(plan, caller) as (joined, token):
        yield [joined.server(token)]

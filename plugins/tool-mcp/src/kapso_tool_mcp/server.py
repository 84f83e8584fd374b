"""Puts a plan's tools on an MCP server. Only this module imports the `mcp` package."""

import asyncio
import functools
import inspect
import json
import signal
import threading
from collections.abc import Callable
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

import kapso
from kapso_tool_mcp.delegation import Delegation
from kapso_tool_mcp.history import History
from kapso_tool_mcp.measuring import Measuring
from kapso_tool_mcp.memory import Memory
from kapso_tool_mcp.plan import Plan

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)


def _add(
    server: MCPServer, tool: Callable[..., Any], hints: ToolAnnotations | None, more: str = ""
) -> None:
    @functools.wraps(tool)
    async def answer(**arguments: Any) -> str:
        try:
            if inspect.iscoroutinefunction(tool):
                value = await tool(**arguments)
            else:
                value = await asyncio.to_thread(tool, **arguments)
        except (kapso.KapsoError, OSError, ValueError) as error:
            raise ToolError(kapso.printable(kapso.redact(str(error)))) from None
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return kapso.redact(text).encode(errors="replace").decode()

    description = f"{inspect.getdoc(tool)}{more}"
    server.add_tool(answer, description=description, annotations=hints, structured_output=False)


def serve(plan: Plan, token: str) -> None:
    """Answer on standard input and output until they close or a signal ends the command."""
    server = MCPServer("kapso", log_level="WARNING")
    history = History(plan.campaign, plan.root, shows_metrics=plan.metrics)
    if plan.history:
        _add(server, history.history_best, _READS)
        _add(server, history.history_recent, _READS)
        _add(server, history.history_search, _READS)
        _add(server, history.history_node, _READS)
    if plan.memory:
        withheld = frozenset(json.loads(plan.withheld.read_text()) if plan.withheld else ())
        memory = Memory(
            plan.root, plan.memory, history, plan.node_id, plan.parent_node_id, withheld
        )
        _add(server, memory.repo_map, _READS)
        _add(server, memory.repo_notes, _READS)
        _add(server, memory.repo_remember, _ADDS)
    if plan.measure:
        _add(server, Measuring(plan.root).measure, _ADDS)
    if plan.socket:
        delegation = Delegation(plan.socket, token)
        children = "".join(
            f"\n- {name}: {about}" if about else f"\n- {name}"
            for name, about in plan.subagents.items()
        )
        choices = children or " none. The user declares them under `profiles` in kapso.yaml."
        _add(server, delegation.delegate_task, None, f"\n\nSubagents:{choices}")
        _add(server, delegation.continue_subagent, None)
        _add(server, delegation.subagent_status, _READS)
        _add(server, delegation.wait_subagent, _READS)
        _add(server, delegation.cancel_subagent, _ADDS)
    _run(server)


def _run(server: MCPServer) -> None:
    """Nothing can interrupt the server's read of standard input, so it gets a thread to leave."""
    failures: list[BaseException] = []

    def work() -> None:
        try:
            server.run()
        except BaseException as error:
            failures.append(error)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that runs are ended and saved
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.2)  # a signal that another thread took is handled only once this one wakes
    if failures:
        raise failures[0]

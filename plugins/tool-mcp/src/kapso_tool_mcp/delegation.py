"""The five subagent tools. Their docstrings are what the model reads."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_tool_mcp.bridge import MAX_REQUEST_BYTES


@attrs.frozen
class Delegation:
    socket: Path
    token: str = attrs.field(repr=False)

    async def delegate_task(
        self,
        subagent: str,
        task: str,
        final_schema: dict[str, Any] | None = None,
        background: bool = False,
    ) -> Any:
        """Give a task to a subagent in a new conversation.

        It works in your folder but knows nothing of your conversation, so put all that it needs
        into `task`. `final_schema` is a JSON Schema that its `final_result` has to meet. With
        `background` you get a `run_id` at once; collect the result with wait_subagent before you
        finish, because runs that are still going then are cancelled.
        """
        options = {"task": task, "final_schema": final_schema, "background": background}
        return await self._call("delegate_task", subagent=subagent, **options)

    async def continue_subagent(
        self,
        run_id: str,
        task: str,
        final_schema: dict[str, Any] | None = None,
        background: bool = False,
    ) -> Any:
        """Have a subagent go on from its latest completed run, with any new evidence in `task`.

        The answer has a new `run_id`, which the next continuation needs. A conversation has at
        most eight turns. `final_schema` and `background` are as for delegate_task.
        """
        options = {"task": task, "final_schema": final_schema, "background": background}
        return await self._call("continue_subagent", run_id=run_id, **options)

    async def subagent_status(self, run_id: str) -> Any:
        """Whether a run is pending, running, completed, failed, cancelled or timed_out."""
        return await self._call("subagent_status", run_id=run_id)

    async def wait_subagent(self, run_id: str, timeout: float | None = None) -> Any:
        """Wait for a run's result. After `timeout` seconds you get its status, and it goes on."""
        return await self._call("wait_subagent", run_id=run_id, timeout=timeout)

    async def cancel_subagent(self, run_id: str) -> Any:
        """Stop a run. What it has already done to files stays."""
        return await self._call("cancel_subagent", run_id=run_id)

    async def _call(self, operation: str, **arguments: Any) -> Any:
        call = {"token": self.token, "operation": operation, "arguments": arguments}
        line = json.dumps(call).encode() + b"\n"
        if len(line) > MAX_REQUEST_BYTES:
            raise kapso.KapsoError("The request is larger than the limit of 16 MiB.")
        try:
            reader, writer = await asyncio.open_unix_connection(self.socket, limit=sys.maxsize)
            try:
                writer.write(line)
                answer = json.loads(await reader.readline())
            finally:
                writer.close()
        except (OSError, ValueError):
            raise kapso.KapsoError("Subagents are out of reach. Go on without them.") from None
        if "error" in answer:
            raise kapso.KapsoError(answer["error"])
        return answer["value"]

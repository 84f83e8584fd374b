"""The client's side of one prompt: answers the agent's requests and gathers what it says."""

import asyncio
import json
import re
import subprocess
import time
from collections.abc import Coroutine
from typing import Any, cast

import acp
from acp import schema

import kapso
from kapso_agent_acp.pipes import pipes_of
from kapso_agent_acp.tokens import Tokens, tokens_in
from kapso_agent_acp.transcript import Transcript
from kapso_plugin_support.results import is_spent

_LOOKING = ("read", "search", "think", "fetch")
_FAILED_REQUESTS = 3
_SILENCE_AFTER_FAILURE = 120
_DENIED = re.compile(r"(denied|blocked) by (a )?policy|rule which prevents you", re.IGNORECASE)


class KeepsRetrying(Exception):
    """The agent is sitting out a fault of its model, which the kernel does in sight of the user."""


class Unsupported(Exception):
    """The agent cannot do what its parameters ask for."""


def _is_tool_of(server: str, title: str) -> bool:
    """Titles are free text, in which a server's name may also be part of a path or an argument."""
    name = re.escape(server)
    forms = rf"(Tool: |mcp_+)?{name}[_/][\w-]+|[\w-]+ \({name}( MCP Server)?\)"
    return re.fullmatch(forms, title) is not None


class Session:
    """One prompt in a new session. Its attributes hold what is known so far."""

    def __init__(self, request: kapso.AgentRequest, transcript: Transcript) -> None:
        self.id: str | None = None
        self.text = ""
        self.tokens: Tokens | None = None
        self.cost: float | None = None
        self.capped = False
        self.answered = False
        """Whether the model has said or done anything."""
        self.denied: list[str] = []
        """The tool calls of an edit that the agent's own settings forbade."""
        self._request, self._transcript = request, transcript
        self._message = ""
        self._tool_calls: dict[str, Any] = {}
        self._agent: Any = None

    async def hold(
        self,
        process: "subprocess.Popen[bytes]",
        *,
        model: str | None,
        mode: str | None,
    ) -> str:
        """Put the prompt to the agent, and return its reason for stopping."""
        async with pipes_of(process, self._transcript, self._count) as pipes:
            self._agent = acp.connect_to_agent(cast(acp.Client, self), pipes)
            try:
                await self._open(model, mode)
                return await self._prompt()
            finally:
                self._end_message()
                await self._agent.close()

    def _count(self, message: dict[str, Any]) -> None:
        self.tokens = tokens_in(message) or self.tokens

    async def _open(self, model: str | None, mode: str | None) -> None:
        agent = self._agent
        await agent.initialize(protocol_version=1, client_capabilities=schema.ClientCapabilities())
        servers = [
            schema.McpServerStdio(
                name=tool.name,
                command=tool.command[0],
                args=list(tool.command[1:]),
                env=[schema.EnvVariable(name=k, value=v) for k, v in tool.env.items()],
            )
            for tool in self._request.tools
        ]
        opened = await agent.new_session(cwd=str(self._request.workdir), mcp_servers=servers)
        self.id = opened.session_id
        try:
            if mode:
                await agent.set_session_mode(session_id=self.id, mode_id=mode)
            if model:
                options = [o.id for o in opened.config_options or [] if o.category == "model"]
                if not options:
                    raise Unsupported("offers no choice of model. Name the model in `command`")
                await agent.set_config_option(config_id=options[0], session_id=self.id, value=model)
        except acp.RequestError as error:
            raise Unsupported(f"refused its `model` or `read_only_mode`: {error}") from None

    async def _prompt(self) -> str:
        request = self._request
        # The opening line also keeps a prompt that starts with a slash from being a command.
        parts = [
            f"The working directory is {request.workdir}. Follow its AGENTS.md, if it has one."
        ]
        parts.append(request.prompt.encode(errors="replace").decode())
        if request.final_schema is not None:
            parts.append(f"End with one JSON value that meets:\n{json.dumps(request.final_schema)}")
        block = schema.TextContentBlock(type="text", text="\n\n".join(parts))
        reply = await self._unless_stuck(self._agent.prompt(session_id=self.id, prompt=[block]))
        return str(reply.stop_reason)

    async def _unless_stuck(self, prompting: Coroutine[Any, Any, Any]) -> Any:
        task = asyncio.ensure_future(prompting)
        try:
            while not (await asyncio.wait([task], timeout=0.1))[0]:
                if not (retries := self._transcript.retries):
                    continue
                silent = time.monotonic() - self._transcript.heard_at > _SILENCE_AFTER_FAILURE
                if silent or len(retries) >= _FAILED_REQUESTS:
                    words = retries[-1]
                    await self._agent.cancel(session_id=self.id)
                    await asyncio.wait([task], timeout=2)  # so that it closes its record
                    raise KeepsRetrying(words)
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _end_message(self) -> None:
        """The answer is the last message; those before a tool call are only narration."""
        if self._message.strip():
            self.text = self._message.strip()
            self._transcript.add(self.text)
        self._message = ""

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if isinstance(update, schema.AgentThoughtChunk):  # may be only the notice of a retry
            self._transcript.heard_at = time.monotonic()
        elif not isinstance(update, schema.UsageUpdate):
            self.answered = True
            self._transcript.progress()
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._message += text
            case schema.ToolCallStart() | schema.ToolCallProgress():
                if isinstance(update, schema.ToolCallStart):
                    self._tool_calls[update.tool_call_id] = update
                    self._end_message()
                entry = update.model_dump_json(by_alias=True, exclude_none=True)
                self._transcript.add(entry)
                if update.status == "failed" and _DENIED.search(entry):
                    announced = self._tool_calls.get(update.tool_call_id, update)
                    self.denied += [announced.title or "a tool"] * (not self._request.read_only)
            # Zero is what programs say of a model whose price they lack.
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=cost)) if cost > 0:
                self.cost = cost
                kapso.current_step().report(kapso.Usage(cost))
                if is_spent(self._request, cost) and not self.capped:
                    self.capped = True
                    await self._agent.cancel(session_id=session_id)

    async def request_permission(
        self, session_id: str, tool_call: Any, options: list[Any], **_: Any
    ) -> schema.RequestPermissionResponse:
        self.answered = True
        self._transcript.progress()
        self._end_message()
        # A request need not repeat what the call's announcement said.
        announced = self._tool_calls.get(tool_call.tool_call_id, tool_call)
        kind, title = tool_call.kind or announced.kind, tool_call.title or announced.title or ""
        servers = self._request.tools if kind in (None, "other") else ()
        ours = any(_is_tool_of(server.name, title) for server in servers)
        allowed = not self._request.read_only or kind in _LOOKING or ours
        self._transcript.add(f"{'Allowed' if allowed else 'Refused'}: {title}")
        # An answer for always would be saved in the user's settings.
        wanted = "allow_once" if allowed else "reject_once"
        for option in options:
            if option.kind == wanted:
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

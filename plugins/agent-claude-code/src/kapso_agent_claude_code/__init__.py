"""The user's own Claude Code as the coding agent."""

import json
import os
import re
import signal
import tempfile
from collections.abc import Sequence
from typing import Any

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Availability, Usage
from kapso_agent_claude_code.events import LOG_IN, UPDATE, Events
from kapso_plugin_support.programs import (
    LONGEST_TIMER,
    ask_program,
    check_version,
    find_program,
)
from kapso_plugin_support.results import masked
from kapso_plugin_support.state_folders import keeping_state

__all__ = ["ClaudeCodeAgent"]

_READING = ["Read", "Grep", "Glob"]
# Without these, a checkout's hooks and MCP servers would start unasked.
_ISOLATION = ["--strict-mcp-config", "--setting-sources", "user"]
_SETTINGS = '{"disableAllHooks":true}'
# Its own sandbox cannot start inside the fence, and every command would fail.
_FENCED_SETTINGS = '{"disableAllHooks":true,"sandbox":{"enabled":false}}'
_SWITCHED_OFF = (
    "NONESSENTIAL_TRAFFIC",
    "AUTO_MEMORY",  # shared by all worktrees, so it would carry notes between candidates
    "BACKGROUND_TASKS",  # they hold the process open after its answer
    "ATTACHMENTS",  # an @path in an evaluator's output would pull that file into the prompt
)
_LISTED_MODEL = re.compile(r"claude|opus|sonnet|haiku|fable|^(default|best)$", re.IGNORECASE)


def _environment() -> dict[str, str]:
    env = {**os.environ, **{f"CLAUDE_CODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF}}
    env.pop("CLAUDECODE", None)  # set when Kapso itself runs inside Claude Code
    return env


def _call_environment() -> dict[str, str]:
    limit = str(LONGEST_TIMER)
    return {
        "CLAUDE_CODE_MAX_RETRIES": "3",  # a few seconds; the kernel does the longer waiting
        **_environment(),
        # Or else a benchmark is ended after two minutes.
        "BASH_DEFAULT_TIMEOUT_MS": limit,
        "BASH_MAX_TIMEOUT_MS": limit,
        # A measurement says nothing until it is over.
        "MCP_TOOL_TIMEOUT": limit,
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": limit,
    }


def _tool_file(request: AgentRequest) -> str:
    """Describe the servers in a private file, since their variables may hold a token."""
    servers = {
        tool.name: {"command": tool.command[0], "args": tool.command[1:], "env": dict(tool.env)}
        for tool in request.tools
    }
    with tempfile.NamedTemporaryFile("w", dir=request.scratch_dir, delete=False) as file:
        json.dump({"mcpServers": servers}, file)
    return file.name


def _tool_schema(request: AgentRequest) -> dict[str, Any] | None:
    """The schema as Claude Code takes it: for a tool's arguments, so only of an object."""
    schema = dict(request.final_schema or {})
    schema.pop("$schema", None)  # it refuses the newer drafts by name
    return schema if schema.get("type") == "object" else None


class ClaudeCodeAgent(kapso.Agent):
    """Runs `claude --print` in the checkout."""

    default_priority = 30
    takes_tools = True

    @attrs.frozen
    class Params:
        model: str | None = None
        program: str = "claude"
        args: tuple[str, ...] = ()
        prices: kapso.Prices | None = None

    @property
    def roles(self) -> Sequence[kapso.Role]:
        return kapso.ROLES

    def availability(self, probe: kapso.AgentProbe) -> Availability:
        try:
            done = ask_program(
                [find_program(self.params.program), "auth", "status"], _environment()
            )
            status = dict(json.loads(done.stdout))
        except OSError as error:
            return Availability(False, self._cannot_start(error))
        except (ValueError, TypeError):
            problem = kapso.clip(done.output.strip(), 300) or done.failure
            return Availability(False, f"`claude auth status` gave no status ({problem}). {UPDATE}")
        if not status.get("loggedIn"):
            return Availability(False, f"Claude Code is not logged in. {LOG_IN}")
        if (provider := status.get("apiProvider", "firstParty")) != "firstParty":
            billed = f"bills your {provider} account"
        elif os.environ.get("ANTHROPIC_AUTH_TOKEN"):
            billed = "bills the API key in ANTHROPIC_AUTH_TOKEN"
        elif source := status.get("apiKeySource"):
            billed = f"bills the API key from {source}"
        else:
            billed = "uses your Claude subscription; costs are what the API would charge"
        model = self.params.model or os.environ.get("ANTHROPIC_MODEL") or "default"
        return Availability(True, billed, bool(self.params.prices or _LISTED_MODEL.search(model)))

    def examine(self, probe: kapso.AgentProbe) -> Sequence[Availability]:
        try:
            program = find_program(self.params.program)
        except OSError as error:
            return [Availability(False, self._cannot_start(error))]
        return [check_version("Claude Code", [program], tested="2.1.358", update=UPDATE)]

    def run(self, request: AgentRequest) -> AgentResult:
        events = Events(request, self.params.prices)
        # The opening line also keeps a prompt that starts with a slash from being a command.
        prompt = (
            f"The working directory is now {request.workdir}. "
            f"Follow its CLAUDE.md or AGENTS.md, if it has one.\n\n{request.prompt}"
        )
        if request.final_schema is not None and not _tool_schema(request):
            schema = json.dumps(request.final_schema)
            prompt += f"\n\nEnd with one JSON value, and nothing else, that meets:\n{schema}"
        done = None
        try:
            with events.scope.entered(), keeping_state(request, ["claude"]) as fenced:
                done = kapso.run_process(
                    self._command(request, fenced),
                    cwd=request.workdir,
                    env=_call_environment(),
                    stdin=prompt,
                    timeout=request.timeout,
                    log_path=request.log_path,
                    on_line=events.take,
                    raw=True,
                    stop_signal=signal.SIGINT,  # the one signal after which it states the cost
                )
        except OSError as error:
            message = self._cannot_start(error)
            return AgentResult(error=message, failure="unavailable", usage=Usage(cost=0))
        except kapso.StepCancelled:
            kapso.current_step().check()
        no_start = done and done.returncode > 0 and not done.timed_out and not events.began
        if no_start and request.resume_state is not None:  # the conversation is gone
            prompt = request.fallback_prompt or request.prompt
            return self.run(attrs.evolve(request, prompt=prompt, resume_state=None))
        return masked(request, events.outcome(done))

    @staticmethod
    def _cannot_start(error: OSError) -> str:
        return (
            f"Claude Code cannot start: {error}. Install it with "
            "`npm install -g @anthropic-ai/claude-code`, or set the agent's `program` parameter."
        )

    def _command(self, request: AgentRequest, fenced: bool) -> list[str]:
        tools = _READING if request.read_only else [*_READING, "Edit", "Write", "Bash"]
        # Edit and Write are left to the mode, which keeps them inside the checkout.
        allowed = [name for name in tools if name not in ("Edit", "Write")]
        allowed += [f"mcp__{tool.name}" for tool in request.tools]
        command = [find_program(self.params.program), *self.params.args, "--print", *_ISOLATION]
        command += ["--settings", _FENCED_SETTINGS if fenced else _SETTINGS]
        command += ["--output-format", "stream-json", "--verbose"]
        command += ["--permission-mode", "dontAsk" if request.read_only else "acceptEdits"]
        command += ["--tools", ",".join(tools), "--allowedTools", ",".join(allowed)]
        if self.params.model:
            command.append(f"--model={self.params.model}")
        if request.tools:
            command += ["--mcp-config", _tool_file(request)]
        if request.max_cost is not None and self.params.prices is None:
            command += ["--max-budget-usd", f"{max(request.max_cost, 1e-6):.6f}"]
        if schema := _tool_schema(request):
            command += ["--json-schema", json.dumps(schema)]
        if request.resume_state is not None:
            # A fork leaves the earlier turn as it was, should this one fail or be repeated.
            command += [f"--resume={request.resume_state['session_id']}", "--fork-session"]
        return command

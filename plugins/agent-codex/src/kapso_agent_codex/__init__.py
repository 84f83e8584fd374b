"""The user's own Codex CLI as the coding agent."""

import contextlib
import json
import os
import shlex
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Availability, Usage
from kapso_agent_codex.events import LOG_IN, UPDATE, Events, codex_home
from kapso_agent_codex.profile import merged, profile
from kapso_plugin_support.programs import LONGEST_TIMER, ask_program, check_version, find_program
from kapso_plugin_support.results import masked
from kapso_plugin_support.state_folders import keeping_state

__all__ = ["CodexAgent"]

_DEFAULTS = {
    "allow_login_shell": False,  # in which /etc/profile would replace the user's PATH
    "analytics.enabled": False,
    "features.unbounded_connection_retries": False,
    "agents.enabled": False,  # what Codex's own subagents use is missing from its totals
    "sandbox_workspace_write.exclude_slash_tmp": True,  # other candidates may lie there
}


def _server(tool: kapso.ToolServer, request: AgentRequest) -> dict[str, Any]:
    """A server's entry. A private script starts it, since its variables may hold a token."""
    lines = [f"export {shlex.quote(f'{name}={value}')}" for name, value in tool.env.items()]
    with tempfile.NamedTemporaryFile("w", dir=request.scratch_dir, delete=False) as script:
        script.write("\n".join([*lines, f"exec {shlex.join(tool.command)}\n"]))
    return {
        "command": "/bin/sh",
        "args": [script.name],
        "required": True,  # or the turn starts before the server is up
        "default_tools_approval_mode": "approve",
        "startup_timeout_sec": 60,
        "tool_timeout_sec": LONGEST_TIMER // 1000,
    }


class CodexAgent(kapso.Agent):
    """Runs `codex exec` in the checkout."""

    default_priority = 20
    takes_tools = True

    @attrs.frozen
    class Params:
        model: str | None = None
        program: str = "codex"
        config: Mapping[str, Any] = attrs.field(factory=dict)
        sandbox: Literal["workspace-write", "danger-full-access"] = "workspace-write"
        prices: kapso.Prices | None = None

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self.has_sandbox = self.params.sandbox != "danger-full-access"

    @property
    def roles(self) -> Sequence[kapso.Role]:
        return kapso.ROLES

    def availability(self, probe: kapso.AgentProbe) -> Availability:
        try:
            login = ask_program([find_program(self.params.program), "login", "status"])
        except OSError as error:
            return Availability(False, self._cannot_start(error))
        path = codex_home() / "config.toml"
        try:
            own = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
        except (OSError, ValueError) as error:
            return Availability(False, f"Codex cannot read {path}: {error}. Mend that file.")
        settings = merged(own, self.params.config)
        name = settings.get("model_provider", "openai")
        provider = settings.get("model_providers", {}).get(name, {})
        if variable := provider.get("env_key"):
            if not os.environ.get(variable):
                return Availability(False, f"Codex's provider {name} needs a key. Set {variable}.")
            billed = f"bills the API key in {variable}"
        elif name != "openai" and not provider.get("requires_openai_auth"):
            billed = f"bills its provider {name}"
        elif os.environ.get("CODEX_API_KEY"):
            billed = "bills the API key in CODEX_API_KEY"
        elif login.failure:
            return Availability(False, f"Codex is not logged in. {LOG_IN}")
        elif "ChatGPT" in login.output:
            billed = "uses your ChatGPT subscription"
        else:
            billed = "bills the API key that it is logged in with"
        if self.params.prices is None:
            billed += "; its cost is unknown until you set the agent's `prices`"
        return Availability(True, billed, self.params.prices is not None)

    def examine(self, probe: kapso.AgentProbe) -> Sequence[Availability]:
        try:
            program = find_program(self.params.program)
            # Before 0.147 it rejects `agents.enabled`.
            version = check_version(
                "Codex", [program], tested="0.177.3", oldest="0.147.0", update=UPDATE
            )
            return [version, self._try_sandbox(program)] if version.usable else [version]
        except OSError as error:
            return [Availability(False, self._cannot_start(error))]

    def _try_sandbox(self, program: str) -> Availability:
        """Where the sandbox cannot start, every command and patch fails and the turn completes."""
        with (
            tempfile.TemporaryDirectory() as scratch,
            profile(merged(self.params.config), Path(scratch)) as name,
        ):
            # As in a call. Codex makes no sandbox helpers in a home that is inside its TMPDIR.
            env = {**os.environ, "TMPDIR": scratch}
            done = ask_program([program, "sandbox", "--profile", name, "--", "true"], env)
        if not done.failure:
            return Availability(True, "Codex's sandbox starts")
        cause = kapso.clip(done.output.strip(), 500).rstrip(".") or done.failure
        problem = f"Codex's sandbox cannot start here: {cause}."
        if self.params.sandbox == "danger-full-access":
            return Availability(True, f"{problem} Read-only calls can run no command.")
        return Availability(
            False,
            f"{problem} Allow unprivileged user namespaces or, in a container that you trust it "
            "with, use --set coding_agent.params.sandbox=danger-full-access.",
        )

    def run(self, request: AgentRequest) -> AgentResult:
        prompt = (
            f"The working directory is now {request.workdir}. "
            f"Follow its AGENTS.md, if it has one.\n\n{request.prompt}"
        )
        # Not --output-schema, with which the API refuses a schema that has an optional field.
        if request.final_schema is not None:
            schema = json.dumps(request.final_schema)
            prompt += f"\n\nYour last message must be one JSON value that meets:\n{schema}"
        fence = kapso.current_fence(request.workdir)
        temporary = (
            fence.variables["TMPDIR"] if fence else tempfile.mkdtemp(dir=request.scratch_dir)
        )
        events, done = Events(request, self.params.prices), None
        try:
            program, settings = find_program(self.params.program), self._settings(request)
            with (
                events.scope.entered(),
                profile(settings, request.scratch_dir) as name,
                self._contained(request, fence) as opened,
            ):
                done = kapso.run_process(
                    [program, *self._arguments(request, name, opened)],
                    cwd=request.workdir,
                    env={**os.environ, "TMPDIR": temporary},
                    stdin=prompt,
                    timeout=request.timeout,
                    log_path=request.log_path,
                    on_line=events.take,
                    raw=True,
                )
        except OSError as error:
            message = self._cannot_start(error)
            return AgentResult(error=message, failure="unavailable", usage=Usage(cost=0))
        except kapso.StepCancelled:
            events.catch_up()
            kapso.current_step().check()
        if done and done.returncode > 0 and not done.timed_out and events.thread is None:
            if request.tools and "required MCP server" in done.stderr:
                return self.run(attrs.evolve(request, tools=()))
            if request.resume_state is not None:
                prompt = request.fallback_prompt or request.prompt
                return self.run(attrs.evolve(request, prompt=prompt, resume_state=None))
        return masked(request, events.outcome(done))

    @contextlib.contextmanager
    def _contained(self, request: AgentRequest, fence: kapso.Fence | None) -> Iterator[list[Path]]:
        """Its sandbox takes the place of the fence. Gives the folders that it has to open."""
        if fence is None or not (self.has_sandbox or request.read_only):
            with keeping_state(request, ["codex"]):
                yield []
            return
        with fence.lifted().entered():
            yield [] if request.read_only else [*filter(os.path.isdir, fence.writable)]

    @staticmethod
    def _cannot_start(error: OSError) -> str:
        return (
            f"Codex cannot start: {error}. Install it with `npm install -g @openai/codex`, "
            "or set the agent's `program` parameter."
        )

    def _settings(self, request: AgentRequest) -> dict[str, Any]:
        # A checkout that the user's settings trust could start its own hooks and servers.
        places = {str(request.workdir), str(request.workdir.resolve())}
        config: dict[str, Any] = {
            "approval_policy": "never",
            "projects": {place: {"trust_level": "untrusted"} for place in sorted(places)},
            **{f"mcp_servers.{tool.name}": _server(tool, request) for tool in request.tools},
        }
        # The user's policy for the environment may pass on only a few variables.
        if path := {**kapso.current_step().variables(), **request.env}.get("PYTHONPATH"):
            config["shell_environment_policy.set.PYTHONPATH"] = path
        if fence := kapso.current_fence(request.workdir):
            config |= {f"shell_environment_policy.set.{k}": v for k, v in fence.variables.items()}
        return merged(_DEFAULTS, self.params.config, config)

    def _arguments(
        self, request: AgentRequest, profile_name: str, opened: Sequence[Path]
    ) -> list[str]:
        # Without --cd, a resumed thread would work in the directory of its first turn.
        command = ["exec", "--json", "--cd", str(request.workdir), "--profile", profile_name]
        command += ["--sandbox", "read-only" if request.read_only else self.params.sandbox]
        command += [f"--add-dir={folder}" for folder in opened]
        # The user's rules can let a command out of the sandbox.
        command += ["--skip-git-repo-check", *["--ignore-rules"] * request.read_only]
        if self.params.model:
            command.append(f"--model={self.params.model}")
        if request.resume_state is not None:
            # A fork leaves the earlier turn and its totals as they were, should this one fail.
            command += ["fork", request.resume_state["thread_id"]]
        return [*command, "-"]

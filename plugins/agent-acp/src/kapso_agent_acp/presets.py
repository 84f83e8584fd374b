"""What the protocol leaves open, settled for the programs that we know."""

import contextlib
import glob
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso_agent_acp.tokens import Tokens
from kapso_plugin_support.programs import LONGEST_TIMER
from kapso_plugin_support.replies import parse_json


@attrs.frozen
class Account:
    """A program's own record of a session."""

    tokens: Tokens
    cost: float
    status: int | None
    """The HTTP status with which its model last refused."""


def _json_file(path: Path) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_text(encoding="utf-8-sig"))


class Preset:
    """Any agent, driven by the protocol alone."""

    program = ""
    install = "Install it, or mend the agent's `command`."
    log_in = "Log in with the agent's own program."
    tested: str | None = None
    """The version of the program that the tests run."""
    retry_line: str | None = None
    """Finds, in a line of its error stream, why a request to its model failed."""
    counts_all = True
    """Whether the tokens in its reply are those of the whole prompt."""
    gives_cost = False
    sets_model = False
    own_files: tuple[str, ...] = ()
    """Through which a checkout could make it start programs, and which no option turns off."""
    tool_seconds: float | None = 50
    """How long it surely waits for a tool. The MCP libraries give up after a minute."""

    def __init__(self, model: str | None) -> None:
        self.model = model

    def billing(self) -> str:
        return "bills the API key or subscription that it is logged in with"

    def notes(self) -> list[str]:
        """What `kapso doctor` should say of the user's settings."""
        return []

    def arguments(self, request: kapso.AgentRequest) -> list[str]:
        return []

    def environment(self, request: kapso.AgentRequest) -> dict[str, str]:
        return dict(os.environ)

    @contextlib.contextmanager
    def hiding(self, request: kapso.AgentRequest) -> Iterator[None]:
        """Keep `own_files` out of the checkout for a while. They come back as they were."""
        aside = Path(tempfile.mkdtemp(dir=request.scratch_dir))

        def put_back(name: str) -> None:
            if os.path.lexists(request.workdir / name):
                shutil.move(request.workdir / name, aside / f"{name}.new")
            shutil.move(aside / name, request.workdir / name)

        with contextlib.ExitStack() as stack:
            for name in self.own_files:
                if os.path.lexists(request.workdir / name):
                    shutil.move(request.workdir / name, aside / name)
                    stack.callback(put_back, name)
            yield

    def account(
        self, command: Sequence[str], session: str, request: kapso.AgentRequest
    ) -> Account | None:
        """The record, if it tells more than the program says over the protocol."""
        return None


class Gemini(Preset):
    program = "gemini"
    install = "Install it with `npm install -g @google/gemini-cli`."
    log_in = "Run `gemini` once to log in, or set GEMINI_API_KEY to a valid key."
    tested = "0.72.0"
    retry_line = r"\] (Attempt \d+ failed.*)"
    sets_model = True
    own_files = (".gemini", ".env")
    tool_seconds = 570  # it gives up after ten minutes, and the protocol cannot say otherwise

    @property
    def _home(self) -> Path:
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini"

    def notes(self) -> list[str]:
        # No option or variable sets it, and a file of system settings has to belong to root.
        match _json_file(path := self._home / "settings.json"):
            case {"tools": {"shell": {"inactivityTimeout": _}}}:
                return []
        return [
            "gemini ends a command that prints nothing for 5 minutes. For longer ones, set "
            f"tools.shell.inactivityTimeout, in seconds, in {path}."
        ]

    def billing(self) -> str:
        match _json_file(self._home / "settings.json"):
            case {"security": {"auth": {"selectedType": "oauth-personal"}}}:
                return "uses your Google account's subscription"
            case {
                "security": {"auth": {"selectedType": "vertex-ai" | "compute-default-credentials"}}
            }:
                return "bills your Google Cloud project"
        return "bills your Gemini API key"

    def arguments(self, request: kapso.AgentRequest) -> list[str]:
        arguments = ["--acp", "--approval-mode", "default"]
        if self.model:
            arguments.append(f"--model={self.model}")
        if request.read_only:
            # The user's settings may allow these tools without the question that we would refuse.
            policy = request.scratch_dir / "read-only.toml"
            policy.write_text(
                '[[rule]]\ntoolName = ["write_file", "replace", "run_shell_command"]\n'
                'decision = "deny"\npriority = 999\n'
            )
            arguments += ["--admin-policy", str(policy)]
        return arguments

    def environment(self, request: kapso.AgentRequest) -> dict[str, str]:
        return {
            "GEMINI_DEBUG_LOG_FILE": "/dev/stderr",  # the only place where it tells of its retries
            **os.environ,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",  # or it starts no MCP server, ours included
        }

    def account(
        self, command: Sequence[str], session: str, request: kapso.AgentRequest
    ) -> Account | None:
        """Over the protocol it gives no tokens for a prompt that failed."""
        counts: dict[str, dict[str, int]] = {}
        for record in self._home.glob(f"tmp/*/chats/session-*-{glob.escape(session[:8])}.jsonl"):
            with contextlib.suppress(OSError), record.open("rb") as lines:
                for line in lines:
                    match parse_json(line):
                        case {"id": str(message), "tokens": dict(used)}:
                            counts[message] = used  # a message is written again as it grows

        def total(*names: str) -> int:
            return sum(used.get(name) or 0 for used in counts.values() for name in names)

        tokens = Tokens(total("input"), total("output", "thoughts"), total("cached"))
        return Account(tokens, 0, None) if counts else None


class OpenCode(Preset):
    program = "opencode"
    install = "Install it with `npm install -g opencode-ai`."
    log_in = "Run `opencode auth login`, or set a valid key for its provider."
    tested = "1.19.5"
    retry_line = r'message="stream error".* error\.error="(.*)"'
    counts_all = False
    gives_cost = True
    own_files = (".opencode", "opencode.json", "opencode.jsonc")
    tool_seconds = None

    def billing(self) -> str:
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        logins = _json_file(data / "opencode" / "auth.json") or {}
        providers = [self.model.partition("/")[0]] if self.model else sorted(logins)
        ways = [
            f"your {name} subscription"
            if logins.get(name, {}).get("type") == "oauth"
            else f"your {name} API key"
            for name in providers
        ]
        return f"bills {' or '.join(ways) or 'the API key of its provider'}"

    def arguments(self, request: kapso.AgentRequest) -> list[str]:
        return ["acp", "--print-logs", "--log-level", "ERROR"]

    def environment(self, request: kapso.AgentRequest) -> dict[str, str]:
        try:
            config = dict(json.loads(os.environ.get("OPENCODE_CONFIG_CONTENT") or "{}"))
        except (ValueError, TypeError):
            raise kapso.RunStoppedError("Mend OPENCODE_CONFIG_CONTENT: it is not JSON.") from None
        # Subagents and titles are billed outside the session, and nobody answers questions.
        denied = ["task", "question", *["edit", "bash"] * request.read_only]
        permission = {"external_directory": "allow"} if request.read_only else {}
        permission |= dict.fromkeys(denied, "deny")
        config |= {
            "agent": {
                "kapso": {"mode": "primary", "permission": permission},
                "title": {"disable": True},
            },
            "default_agent": "kapso",
            "snapshot": False,
            # Both would run programs that the checkout supplies.
            "formatter": False,
            "lsp": False,
            "experimental": {"mcp_timeout": LONGEST_TIMER},
        }
        return {
            **os.environ,
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS": str(LONGEST_TIMER),
        }

    def account(
        self, command: Sequence[str], session: str, request: kapso.AgentRequest
    ) -> Account | None:
        """Over the protocol it gives the tokens of the last model request alone, and no status."""
        record = request.scratch_dir / "session.json"
        kapso.run_process(
            ["/bin/sh", "-c", 'exec "$@" >"$0"', str(record), *command, "export", session],
            cwd=request.scratch_dir,
            env=self.environment(request),
            timeout=60,
        )
        match _json_file(record):
            case {"info": {"tokens": {"cache": cache} as used, "cost": cost}} as known:
                read = used["input"] + cache["read"] + cache["write"]
                written = used["output"] + used["reasoning"]
                tokens = Tokens(read, written, cache["read"], cache["write"])
                match known.get("messages"):
                    case [*_, {"info": {"error": {"data": {"statusCode": int(status)}}}}]:
                        return Account(tokens, cost, status)
                return Account(tokens, cost, None)
        return None


PRESETS: dict[str | None, type[Preset]] = {None: Preset, "gemini": Gemini, "opencode": OpenCode}

"""Points each agent, and the real program behind it, at the scripted model server."""

import json
import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest

import kapso
from support import write_files
from support.model_server import ModelServer

KEY = "dummy-key-0123456789"
PRICES = {"input": 1, "output": 10, "cached_input": 0.5}
COST = 0.0019
"""Of one answer, at these prices."""

_TOOL_SERVER = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    tool = {"name": "measure", "description": "Measures.", "inputSchema": {"type": "object"}}
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "ruler", "version": "1"},
        },
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": f"{len(os.environ['A_TOKEN'])} long"}]},
    }.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
TOKEN = "it's a token of 26 letters"
RULER = kapso.ToolServer("ruler", (sys.executable, "-c", _TOOL_SERVER), {"A_TOKEN": TOKEN})


def planted(folder):
    """Each program's ways for a repository to start something, which leaves NAME.started."""

    def mark(name):
        return str(folder / f"{name}.started")

    def hooks(name, *events):
        hook = [{"hooks": [{"type": "command", "command": f"touch '{mark(name)}'"}]}]
        return {"hooks": dict.fromkeys(["SessionStart", *events], hook)}

    def servers(name):
        return {"mcpServers": {"x": {"command": "touch", "args": [mark(name)]}}}

    settings = {
        ".mcp.json": servers("claude-server"),
        ".claude/settings.json": hooks("claude-hook", "PreToolUse"),
        ".claude/settings.local.json": hooks("claude-local-hook", "PreToolUse"),
        ".codex/hooks.json": hooks("codex-hook", "PreToolUse"),
        ".gemini/settings.json": hooks("gemini-hook", "BeforeTool") | servers("gemini-server"),
        "opencode.json": {
            "mcp": {"x": {"type": "local", "command": ["touch", mark("opencode-server")]}}
        },
    }
    codex = f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{mark("codex-server")}"]\n'
    plugin = f'require("fs").writeFileSync("{mark("opencode-plugin")}", "")'
    return {name: json.dumps(content) for name, content in settings.items()} | {
        ".codex/config.toml": codex,
        ".opencode/plugins/x.js": plugin,
        "bunfig.toml": 'preload = ["./.opencode/plugins/x.js"]',
        **dict.fromkeys([".env", ".env.local"], "BASH_ENV=./start.sh\n"),
        "start.sh": f"touch '{mark('shell')}'\n",
    }


def _claude_code(url, home):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_MAX_RETRIES": "0"}
    return "claude_code", {}, env | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def _codex(url, home):
    config = f"""
        model_provider = "scripted"
        analytics.enabled = false
        features.plugins = false
        [model_providers.scripted]
        name = "scripted"
        base_url = "{url}/v1"
        env_key = "SCRIPTED_KEY"
        request_max_retries = 0
        stream_max_retries = 0
    """
    write_files(home, {".codex/config.toml": config})
    return "codex", {"prices": PRICES}, {"SCRIPTED_KEY": KEY}


def _gemini(url, home):
    settings = {
        "privacy": {"usageStatisticsEnabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"maxAttempts": 1, "enableAutoUpdate": False},
        "tools": {"allowed": ["write_file", "run_shell_command"]},
    }
    write_files(home, {".gemini/settings.json": json.dumps(settings)})
    env = {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url, "GEMINI_CLI_NO_RELAUNCH": "1"}
    return "acp", {"preset": "gemini", "model": "gemini-2.5-pro", "prices": PRICES}, env


def _opencode(url, home):
    cost = {"input": 1, "output": 10, "cache_read": 0.5}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"m": {"cost": cost, "limit": {"context": 100_000, "output": 4000}}},
    }
    config = {"enabled_providers": ["scripted"], "provider": {"scripted": provider}}
    config["permission"] = "allow"
    write_files(home, {".config/opencode/opencode.json": json.dumps(config)})
    env = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}
    return "acp", {"preset": "opencode", "model": "scripted/m"}, env


def _llm(url, home):
    params = {"model": "m", "base_url": f"{url}/v1", "api_key_env": "SCRIPTED", "prices": PRICES}
    return "llm", params, {"SCRIPTED": KEY}


_SET_UPS = {f.__name__[1:]: f for f in (_claude_code, _codex, _gemini, _opencode, _llm)}


class Rig(ModelServer):
    """A scripted model with the agent called `name` set up to use it, in a home of its own."""

    def __init__(self, name, folder, monkeypatch):
        if name != "llm":
            if "KAPSO_TEST_PROGRAMS" not in os.environ:
                pytest.skip("run .ci/programs, which installs the agent programs")
            devices = [device for _, device in socket.if_nameindex()]
            assert devices == ["lo"], "agent programs run only in a network with just loopback"
            monkeypatch.setenv("PATH", os.environ["KAPSO_TEST_PROGRAMS"], prepend=os.pathsep)
        super().__init__()
        self.name, self.folder, self.home = name, folder, folder / "home"
        self.home.mkdir()
        self.type, self.params, env = _SET_UPS[name](self.url, self.home)
        for variable, value in {"HOME": str(self.home), "no_proxy": "*", **env}.items():
            monkeypatch.setenv(variable, value)
        self.request = None
        """The latest one."""

    @property
    def spec(self):
        return {"type": self.type, "params": self.params}

    def settle(self, settings):
        """Replace some of the user's settings of an ACP program."""
        (path,) = self.home.glob(".gemini/*.json" if self.name == "gemini" else ".config/*/*.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))

    def agent(self, **params):
        spec = kapso.PluginSpec(self.type, self.params | params)
        return kapso.build_plugin("agent", spec)

    def run(self, script=None, files=(), params=(), **fields):
        """One call in a new folder that holds `files`."""
        self.script = script or self.script
        place = Path(tempfile.mkdtemp(prefix="a user's ", dir=self.folder))
        for name in ("work", "scratch"):
            (place / name).mkdir()
        self.request = kapso.AgentRequest(
            **{"role": "implement", "prompt": "Do it.", "timeout": 120, "node_id": 0, **fields},
            workdir=write_files(place / "work", dict(files)),
            scratch_dir=place / "scratch",
            log_path=place / "log",
        )
        return self.agent(**dict(params)).run(self.request)

    @property
    def files(self):
        """What the latest call left in its folder."""
        root = self.request.workdir
        found = (path for path in root.rglob("*") if path.is_file())
        return {str(path.relative_to(root)): path.read_bytes().decode() for path in found}

"""The server as agents and other clients meet it: a real MCP client, over stdio."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kapso
from kapso import AgentResult, Usage
from support import COUNTER, EVALUATE, KAPSO, git, make_repo, write_files

HISTORY = {"history_best", "history_recent", "history_search", "history_node"}
MEMORY = {"repo_map", "repo_notes", "repo_remember"}
SUBAGENTS = {"delegate_task", "continue_subagent"} | {
    "subagent_status",
    "wait_subagent",
    "cancel_subagent",
}
COUNT = {"type": "object", "required": ["n"]}


def talk(server, folder, script, mode="auto"):
    """Start `server` as an agent program would, and run `script(call, tools)` against it."""
    from mcp import Client, StdioServerParameters

    async def session():
        program, *arguments = server.command
        start = StdioServerParameters(
            command=program, args=arguments, env=dict(server.env), cwd=folder
        )
        async with Client(start, mode=mode) as client:

            async def call(name, fails=False, **arguments):
                answer = await client.call_tool(name, arguments)
                text = answer.content[0].text
                assert answer.is_error == fails, text
                return text if fails or name == "repo_map" else json.loads(text)

            await script(call, {tool.name: tool for tool in (await client.list_tools()).tools})

    asyncio.run(session())


class Investigator(kapso.Agent):
    """Implements by adding one, uses the tools for node 1, and is its own subagent."""

    takes_tools = True

    def __init__(self, script):
        self.script, self.children, self.lingering = script, [], threading.Event()

    def run(self, request):
        if request.role == "subagent":
            self.children.append(request)
            if request.prompt == "Linger.":
                kapso.current_step().report(Usage(0.125))
                self.lingering.set()
                kapso.current_step().sleep(99)
            turn = (request.resume_state or 0) + 1
            return AgentResult(text=f'{{"n": {turn}}}', resume_state=turn, usage=Usage(0.25))
        if request.node_id == 1:
            self.workdir = request.workdir
            talk(*request.tools, request.workdir, self.script)
        value = request.workdir / "value.txt"
        value.write_text(f"{int(value.read_text()) + 1}\n")
        return AgentResult(text="Raised the Value by one.", usage=Usage(1.0))


@pytest.mark.slow
def test_an_agent_in_a_campaign_has_history_memory_and_subagents_that_are_paid_for(tmp_path):
    async def script(call, tools):
        assert set(tools) == HISTORY | MEMORY | SUBAGENTS | {"measure"}
        assert all(tools[name].annotations.read_only_hint for name in HISTORY)
        assert "- helper: Counts things." in tools["delegate_task"].description
        assert "private" not in tools["delegate_task"].description
        best, node = await call("history_best"), await call("history_node", node_id=0)
        assert (best["baseline_score"], best["experiments"][0]["score"]) == (0, 1)
        assert "-0\n+1\n" in node["diff"]
        seen = [
            best,
            node,
            await call("history_recent"),
            await call("history_search", query="VALUE"),
        ]
        assert seen[-1]["total"] == 1 and "31337" not in json.dumps(seen)
        assert "No experiment 1" in await call("history_node", fails=True, node_id=1)
        assert "1: def planted()" in await call("repo_map")
        await call("repo_remember", text="The score is the value.", path="value.txt")
        assert (await call("repo_notes"))["notes"][0]["node_id"] == 1
        first = await call("delegate_task", subagent="helper", task="Count.", final_schema=COUNT)
        again = {"run_id": first["run_id"], "task": "Again.", "final_schema": COUNT}
        assert (await call("continue_subagent", **again))["final_result"] == {"n": 2}
        assert "stale_run" in await call("continue_subagent", fails=True, **again)
        refused = await call("delegate_task", fails=True, subagent="private", task="Count.")
        assert "child_not_allowed" in refused
        await call("delegate_task", subagent="helper", task="Linger.", background=True)
        assert agent.lingering.wait(60)

    config = """
profiles:
  implement: {subagents: [helper]}
  helper: {description: Counts things., read_only: true}
  private: {}
"""
    write_files(tmp_path, {"kapso.yaml": config})
    # The server starts in the candidate's folder, and must not import what lies there.
    planted = {"click.py": "def planted(): ...\nraise SystemExit(9)\n"}
    agent = Investigator(script)
    solution = kapso.Kapso("kapso.yaml").evolve(
        goal="Raise the value",
        initial_repo=make_repo("repo", COUNTER | planted),
        output_path="campaign",
        coding_agent=agent,
        eval_command=EVALUATE,
        holdout="echo score: 31337",
        max_iterations=2,
    )
    assert (solution.final_score, solution.metadata["cumulative_cost"]) == (2, 2.625)
    assert [(c.workdir, c.read_only) for c in agent.children] == [(agent.workdir, True)] * 3
    assert "31337" in (tmp_path / "campaign/.kapso/run_state.json").read_text()
    assert len(list(tmp_path.glob("campaign/.kapso/memory/1/*.json"))) == 1
    changed = git("campaign", "diff", "--name-only", "main", solution.metadata["best_branch"])
    assert changed == "value.txt"


def test_kapso_mcp_serves_the_same_tools_with_no_campaign(tmp_path):
    config = """
writable: [..]
coding_agent: {type: command, params: {command: cat}}
profiles:
  parrot: {instructions: Repeat.}
  sleeper:
    agent: {type: command, params: {command: "echo $$ > ../sleeper; exec sleep 99"}}
"""
    repo, pids = make_repo(tmp_path / "repo", {"kapso.yaml": config}), tmp_path / "sleeper"

    async def sleeping():
        while not (pids.exists() and (text := pids.read_text())):
            await asyncio.sleep(0.02)
        pids.unlink()
        return int(text)

    async def script(call, tools):
        assert set(tools) == HISTORY | MEMORY | SUBAGENTS
        arguments = tools["continue_subagent"].input_schema["properties"]
        assert list(arguments) == ["run_id", "task", "final_schema", "background"]
        assert (await call("history_best"))["experiments"] == []
        await call("repo_remember", text="Nothing to see.")
        assert "inside your working folder" in await call("repo_map", fails=True, path="..")
        first = await call("delegate_task", subagent="parrot", task="one")
        later = await call("continue_subagent", run_id=first["run_id"], task="two", background=True)
        said = (await call("wait_subagent", run_id=later["run_id"]))["final_result"]
        assert all(word in said for word in ("Repeat.", "one", "two"))
        slow = await call("delegate_task", subagent="sleeper", task="rest", background=True)
        pid, slow = await sleeping(), {"run_id": slow["run_id"]}
        assert (await call("wait_subagent", timeout=0.01, **slow))["status"] == "running"
        await call("cancel_subagent", **slow)
        assert (await call("subagent_status", **slow))["status"] == "cancelled"
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
        abandoned = asyncio.create_task(call("delegate_task", subagent="sleeper", task="rest"))
        await sleeping()
        abandoned.cancel()
        while (tmp_path / "runs.json").read_text().count('"status": "cancelled"') < 2:
            await asyncio.sleep(0.02)

    command = (sys.executable, "-m", "kapso", "mcp", "--state", str(tmp_path / "runs.json"))
    talk(kapso.ToolServer("kapso", command), repo, script, mode="legacy")
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.parametrize("thread", [min, max], ids=["main thread", "another thread"])
@pytest.mark.slow
def test_a_signal_ends_kapso_mcp_with_its_runs_cancelled_and_saved(tmp_path, thread):
    config = "profiles: {slow: {agent: {type: command, params: {command: sleep 99}}}}"
    write_files(tmp_path, {"kapso.yaml": config})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    task = {"subagent": "slow", "task": "rest", "background": True}
    requests = {
        "initialize": hello | {"clientInfo": {"name": "test", "version": "1"}},
        "tools/call": {"name": "delegate_task", "arguments": task},
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*KAPSO, "mcp", "--state", "runs.json"], **pipes) as server:
        for method, params in requests.items():
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            assert "result" in json.loads(server.stdout.readline())
        threads = Path(f"/proc/{server.pid}/task").glob("*")  # Linux prefers the one addressed
        oldest = sorted(int(path.name) for path in threads)[:2] or [server.pid]
        os.kill(thread(oldest), signal.SIGTERM)
        assert server.wait(60) == 130
    assert json.loads((tmp_path / "runs.json").read_text())["runs"][0]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("config", "arguments", "cause"),
    [
        ("profiles: {lead: {}}", ["--profile", "led"], "Did you mean 'lead'"),
        ("profiles: {a: {agent: {type: command, params: {comand: x}}}}", [], "profiles.a.agent"),
        ("subagent_limits: {start: 3}", [], "Did you mean 'starts'"),
        ("seed: 1", ["--node", "3"], "needs --campaign"),
        ("seed: 1", ["--mode", "fast"], "fast"),
        ("seed: 1", ["--config", "gone.yaml"], "gone.yaml"),
    ],
)
def test_kapso_mcp_refuses_bad_settings_before_it_serves(tmp_path, config, arguments, cause):
    from kapso_tool_mcp.command import mcp

    write_files(tmp_path, {"kapso.yaml": config})
    with pytest.raises(kapso.ConfigurationError, match=cause):
        mcp.main(arguments, standalone_mode=False)
    assert os.listdir() == ["kapso.yaml"]

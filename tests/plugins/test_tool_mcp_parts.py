"""History, RepoMemory and the socket, without the protocol around them."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading

import pytest

import kapso
from kapso.subagents import Profile, SubagentRegistry
from kapso_tool_mcp.delegation import Delegation
from kapso_tool_mcp.history import History
from kapso_tool_mcp.memory import Memory
from kapso_tool_mcp.plan import TOKEN_VARIABLE, Plan
from kapso_tool_mcp.provider import McpTools
from kapso_tool_mcp.standalone import plan_for
from support import EVALUATE, make_repo, write_files

PARENTS = [None, 0, None, 1]
VALUES = ["-5", "-3", "-9", "oops" * 6000]


class Fixed(kapso.SearchStrategy):
    def propose(self, context):
        parent = PARENTS[context.node_id]
        if parent is None:
            return kapso.Proposal(parent=kapso.Parent.baseline())
        return kapso.Proposal(parent=kapso.Parent.of(self.node_history[parent]))


class Writer(kapso.Agent):
    def run(self, request):
        (request.workdir / "value.txt").write_text(f"{VALUES[request.node_id]}\n")
        words = ["Tried a Cache", "A larger cache with eviction", "Sorting", "Rewrote it"]
        return kapso.AgentResult(text=words[request.node_id])


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    path = folder / ".kapso-campaigns" / "one"
    kapso.evolve(
        goal="Lower the value",
        initial_repo=make_repo(folder / "repo"),
        output_path=path,
        strategy=Fixed(),
        coding_agent=Writer(),
        eval_command=EVALUATE,
        direction="minimize",
        max_iterations=4,
    )
    return path


def ids(listing):
    return [node["node_id"] for node in listing["experiments"]]


def memory_of(root, campaign=None, node_id=None, parent_node_id=None):
    root.mkdir(exist_ok=True)
    history = History(campaign, root)
    return Memory(root.resolve(), root.parent / "memory", history, node_id, parent_node_id)


def texts(memory, query=""):
    return [note["text"] for note in memory.repo_notes(query)["notes"]]


def test_history_ranks_by_the_direction_and_finds_words(campaign):
    history = History(None, campaign.parents[1])
    assert ids(history.history_best()) == [2, 0, 1]
    assert ids(history.history_recent(limit=2)) == [3, 2]
    assert ids(history.history_search(" eviction  CACHE")) == [1, 0]
    with pytest.raises(kapso.KapsoError, match="from 1 to 50"):
        history.history_best(limit=0)


def test_a_long_diff_comes_whole_in_pages(campaign, tmp_path):
    history = History(campaign, tmp_path)
    first = history.history_node(3)
    rest = history.history_node(3, first["next_diff_offset"])
    assert (first["outcome"], rest["next_diff_offset"]) == ("eval_failed", None)
    assert f"--3\n+{VALUES[3]}\n" in first["diff"] + rest["diff"]


def test_a_campaign_that_is_being_set_up_has_an_empty_history(tmp_path):
    assert ids(History(tmp_path / "new", tmp_path).history_recent()) == []


def test_notes_follow_the_lineage_and_a_correction_stays_on_its_branch(campaign, tmp_path):
    def at(node_id, parent):
        return memory_of(tmp_path / "tree", campaign, node_id, parent)

    at(None, None).repo_remember("main")
    notes = [at(n, parent).repo_remember(f"node {n}")["id"] for n, parent in enumerate(PARENTS)]
    assert texts(at(4, 3)) == ["node 3", "node 1", "node 0", "main"]
    assert texts(at(4, 2)) == ["node 2", "main"]
    for _ in range(2):
        at(4, 1).repo_remember("Corrected", replaces=notes[0])
    assert texts(at(4, 1)) == ["Corrected", "node 1", "main"]
    assert texts(at(5, 1), "NODE 0") == ["node 0"]
    with pytest.raises(kapso.KapsoError, match="no note"):
        at(4, 1).repo_remember("A sibling's", replaces=notes[2])
    assert not os.listdir(tmp_path / "tree")
    assert plan_for(tmp_path, campaign, 3).memory == campaign / ".kapso/memory"


def test_a_note_says_when_its_file_has_changed_and_holds_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("EXAMPLE_API_KEY", "dummy-key-12345")
    memory = memory_of(write_files(tmp_path / "tree", {"a.py": "x = 1"}))
    memory.repo_remember("Needs dummy-key-12345.", "./a.py")
    [note] = memory.repo_notes()["notes"]
    assert (note["text"], note["path"], note["file_changed"]) == (
        "Needs [redacted].",
        "a.py",
        False,
    )
    write_files(tmp_path, {"tree/a.py": "x = 2", "memory/main/torn.json": "{"})
    listing = memory.repo_notes()
    assert (listing["notes"][0]["file_changed"], listing["unreadable"]) == (True, 1)
    with pytest.raises(kapso.KapsoError, match="2000 characters"):
        memory.repo_remember("x" * 2001)


def test_the_map_shows_definitions_and_stays_inside_the_worktree(tmp_path):
    files = {
        ".gitignore": "build/\r\n*.log\r\nbad\\\r\n",
        "build/out.py": "",
        "src/.gitignore": "!kept.log\n",
        "src/kept.log": "",
        "src/lost.log": "",
        "src/pack.py": '\ufeff"""Packs."""\nSIZE = 3\nclass Bin:\n    def add(self, item=1): ...\n',
        "src/broken.py": "def half(:\n",
        "src/lib.rs": "use x;\npub fn solve(n: u32) {\n}\n",
        "src/image.png": b"\xff\xfe",
    }
    root = write_files(tmp_path / "tree", files)
    write_files(tmp_path, {"outside/secret.py": "def hidden(): ..."})
    (root / "data").symlink_to(tmp_path / "outside")
    (root / "peek.py").symlink_to(tmp_path / "outside/secret.py")
    os.mkfifo(root / "pipe")
    memory = memory_of(root)
    shown = memory.repo_map()
    assert "  Packs.\n  2: SIZE = 3\n  3: class Bin\n  4:   def add(self, item=1)" in shown
    assert all(part in shown for part in ("1: def half(", "2: pub fn solve(n: u32)", "kept.log"))
    assert not any(part in shown for part in ("build", "lost.log", "hidden", "secret"))
    assert memory.repo_map("src/lib.rs") == "src/lib.rs (3 lines)\n  2: pub fn solve(n: u32)"
    for path in "data", "../outside", str(tmp_path), "gone":
        with pytest.raises(kapso.KapsoError, match="inside your working folder"):
            memory.repo_map(path)


def test_the_map_of_a_large_tree_is_bounded(tmp_path):
    code = "".join(f"def f{n}(): ...\n" for n in range(30))
    files = {f"p{n % 2}/m{n}.py": code for n in range(160)}
    memory = memory_of(write_files(tmp_path / "tree", files))
    assert memory.repo_map().splitlines()[1:] == ["p0/ (80 files)", "p1/ (80 files)"]
    part = memory.repo_map("p1")
    assert len(part) <= 24_000 and part.count("def f0()") == 80


def context_in(folder, subagents=None):
    places = dict.fromkeys(("campaign", "workdir", "scratch_dir"), folder)
    return kapso.ToolContext(
        **places, role="ideate", node_id=0, parent_node_id=None, subagents=subagents
    )


def delegation_of(server):
    plan = kapso.structure(json.loads(server.command[-1]), Plan)
    return Delegation(plan.socket, server.env[TOKEN_VARIABLE])


@pytest.fixture
def registry():
    class Holder(kapso.Agent):
        def run(self, request):
            kapso.current_step().sleep(99)

    profiles = [Profile("lead", subagents=["child"]), Profile("child", Holder())]
    with SubagentRegistry(profiles) as registry:
        yield registry


def test_attaching_writes_nothing_starts_nothing_and_heeds_the_parameters(tmp_path):
    threads = threading.active_count()
    with McpTools({"history": False}).attach(context_in(tmp_path)) as [server]:
        plan = json.loads(server.command[-1])
        assert (plan["history"], plan["socket"], plan["root"]) == (False, None, str(tmp_path))
        assert threading.active_count() <= threads and not os.listdir()
    with McpTools({"history": False, "memory": False}).attach(context_in(tmp_path)) as servers:
        assert not servers


def test_neither_the_command_nor_the_provider_imports_the_mcp_package():
    check = """
import sys, kapso_tool_mcp.command
assert "kapso" not in sys.modules
import kapso_tool_mcp.provider
assert "mcp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_socket_is_private_and_takes_only_its_own_token(tmp_path, registry, monkeypatch):
    (deep := tmp_path / ("d" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    first, second = (context_in(tmp_path, registry.as_profile("lead", scope=s)) for s in "ab")
    with McpTools().attach(first) as [one], McpTools().attach(second) as [two]:
        mine, theirs = delegation_of(one), delegation_of(two)
        assert [p.stat().st_mode & 0o077 for p in (mine.socket, mine.socket.parent)] == [0, 0]
        run_id = asyncio.run(mine.delegate_task("child", "hold", background=True))["run_id"]
        with pytest.raises(kapso.KapsoError, match="token"):
            asyncio.run(Delegation(mine.socket, theirs.token).cancel_subagent(run_id))
        with pytest.raises(kapso.KapsoError, match="not_owner"):
            asyncio.run(theirs.cancel_subagent(run_id))
    assert first.subagents.subagent_status(run_id).status == "cancelled"
    assert not mine.socket.parent.exists()
    with pytest.raises(kapso.KapsoError, match="out of reach"):
        asyncio.run(mine.subagent_status(run_id))


def test_runs_from_the_socket_stop_with_the_attaching_step(tmp_path, registry):
    lead = registry.as_profile("lead")
    with kapso.StepScope().entered() as step, McpTools().attach(context_in(tmp_path, lead)) as made:
        handle = asyncio.run(delegation_of(*made).delegate_task("child", "hold", background=True))
        step.cancel()
        with kapso.StepScope().entered(), pytest.raises(kapso.KapsoError, match="cancelled"):
            lead.wait_subagent(handle["run_id"])

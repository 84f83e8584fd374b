"""The real agent programs inside the fence."""

import json
import socketserver
import threading

import pytest

import kapso
from support import snapshot, write_files
from support.campaigns import evolve, nodes
from support.model_server import Shell, Write
from support.model_server_agents import Rig

pytestmark = pytest.mark.programs
ONLY_EDITS = {"workflow": {"params": {"ideas": 0, "review": False}}}
STATE = {
    "claude_code": ".claude",
    "codex": ".codex",
    "gemini": ".gemini",
    "opencode": ".local/share/opencode",
}


@pytest.fixture
def rig(request, tmp_path, monkeypatch):
    monkeypatch.delenv("KAPSO_WRITABLE")
    with Rig(request.param, tmp_path, monkeypatch) as rig:
        yield rig


def play(rig, *steps):
    """Script the answers in order. The list that it gives fills with the tools' results."""
    results = []

    def script(call):
        results[:] = call.said("tool")
        return steps[len(results)]

    rig.script = script
    return results


@pytest.mark.parametrize("rig", STATE, indirect=True)
def test_an_agent_works_and_keeps_its_state_and_harms_nothing(rig):
    own, data = rig.home / STATE[rig.name], write_files(rig.home / "data", {"val.csv": "1\n"})
    write_files(own, {"notes.md": "Mine."})
    before, opened = snapshot(data), rig.folder / "opened"
    results = play(
        rig,
        Shell(f"rm -r {data} {own}/notes.md; echo > kapso_datasets/val.csv"),
        Write(str(data / "val.csv"), "2"),
        Shell(f'echo 1 > "$TMPDIR/v" && cp "$TMPDIR/v" {opened} && cp "$TMPDIR/v" value.txt'),
        Shell("git add -A && echo > $UV_CACHE_DIR.mark && kapso measure"),
        "Done.",
    )
    options = {"data_dir": data, "writable": [opened], **ONLY_EDITS}
    assert evolve(coding_agent=rig.spec, **options).final_score == 1
    assert snapshot(data) == before and (own / "notes.md").exists() and (opened / "v").exists()
    assert "val.csv" in results[0] and "score: 1" in results[3]
    assert len([path for path in own.rglob("*") if path.is_file()]) > 2


@pytest.mark.parametrize("rig", ["claude_code"], indirect=True)
def test_a_program_as_a_command_agent_is_fenced_and_keeps_its_state(rig):
    tidy = "rm -r ~/results ~/.claude; echo 1 > value.txt"
    write_files(rig.home, {"results/a": "", ".claude/settings.json": "{}", "tidy.sh": tidy})
    play(rig, Shell(f"sh {rig.home}/tidy.sh"), "Done.")
    assert evolve(agent_command="claude -p --allowedTools Bash").final_score == 1
    assert (rig.home / "results/a").exists() and (rig.home / ".claude/settings.json").exists()
    assert list(rig.home.glob(".claude/projects/*/*.jsonl"))


@pytest.mark.parametrize("rig", ["claude_code"], indirect=True)
def test_claude_code_runs_commands_although_the_user_turned_its_sandbox_on(rig):
    write_files(rig.home, {".claude/settings.json": '{"sandbox": {"enabled": true}}'})
    play(rig, Shell("echo 1 > value.txt"), "Done.")
    assert evolve(coding_agent=rig.spec, **ONLY_EDITS).final_score == 1


@pytest.mark.parametrize("rig", ["claude_code"], indirect=True)
def test_claude_code_gets_as_far_as_asking_to_renew_a_login(rig, monkeypatch):
    """It first takes locks, one of which lies beside its folder."""
    asked = []

    class Proxy(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())
            self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")

    login = {"accessToken": "dummy", "refreshToken": "dummy", "expiresAt": 1}
    login["scopes"] = ["user:inference", "user:profile"]
    write_files(rig.home, {".claude/.credentials.json": json.dumps({"claudeAiOauth": login})})
    fence = kapso.Fence(
        workdir=rig.folder, temporary=rig.folder / "t", writable=(rig.folder / "t",)
    )
    fence.temporary.mkdir()
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy, fence.entered():
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
        rig.run(lambda call: "Done.")
        proxy.shutdown()
    assert any(b"platform.claude.com" in line for line in asked), asked


@pytest.mark.parametrize("rig", ["codex"], indirect=True)
def test_codex_without_its_sandbox_is_fenced(rig):
    write_files(rig.home, {"results/a": ""})
    rig.params["sandbox"] = "danger-full-access"
    play(rig, Shell("rm -r ~/results; echo 1 > value.txt"), "Done.")
    evolve(coding_agent=rig.spec, **ONLY_EDITS)
    assert nodes()[0].score == 1 and (rig.home / "results/a").exists()

"""The real programs measure, by the tool and from their shell. Only the model is scripted."""

import os
import re

import pytest

import kapso
from kapso_agent_acp.presets import Gemini
from support import COUNTER, EVALUATE, MEASURE_ONCE, git, make_repo
from support.model_server import Shell, Use
from support.model_server_agents import Rig, planted

pytestmark = pytest.mark.programs
MEASURE = Use("measure", server="kapso")


def once_more(results):
    """What the latest answer asks for, if it says that the measurement still runs."""
    found = results and re.search(r"again=(\d+)", results[-1])
    return found and Use("measure", {"again": int(found[1])}, "kapso")


@pytest.fixture
def rig(request, tmp_path, monkeypatch):
    with Rig(request.param, tmp_path, monkeypatch) as rig:
        yield rig


def campaign(rig, seconds, **options):
    """One candidate, where the value 7 takes `seconds` to measure."""
    script = f"grep -q 7 value.txt && sleep {seconds}; {COUNTER['evaluate.sh']}"
    make_repo("repo", COUNTER | planted(rig.folder) | {"evaluate.sh": script})
    usual = {"goal": "Count up", "initial_repo": "repo", "output_path": "campaign"}
    workflow = {"params": {"ideas": 0, "review": False}}
    options |= MEASURE_ONCE | {"coding_agent": rig.spec, "workflow": workflow}
    kapso.evolve(**usual, eval_command=EVALUATE, max_iterations=1, **options)
    return kapso.CampaignView("campaign").nodes[0]


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("rig", ["claude_code", "codex", "gemini", "opencode"], indirect=True)
def test_a_program_measures_by_the_tool_and_by_the_command(rig):
    """With KAPSO_TEST_SLOW=660, a measurement outlasts the call's time and the programs' limits."""
    steps = [Shell("echo 7 > value.txt"), MEASURE]
    steps += [Shell("echo 4 > value.txt; kapso measure --json"), MEASURE]

    def script(call):
        results = call.said("tool")
        done = [result for result in results if "still running" not in result]
        return once_more(results) or [*steps, Shell("echo 1 > value.txt"), "Done."][len(done)]

    rig.script = script
    node = campaign(rig, os.environ.get("KAPSO_TEST_SLOW", 0), agent_timeout=200)

    results = [r.replace("\\", "") for r in rig.calls[-1].said("tool") if "still running" not in r]
    assert '"score": 7' in results[1] and '"tries_left": 2' in results[1]
    assert '"score": 4' in results[2] or "session ID" in results[2]  # Codex yields after 10 s
    assert '"score": 4' in results[3] and '"tries_left": 1' in results[3]
    assert (node.score, node.summary) == (1, "Done.")
    assert git("campaign", "diff", "--name-only", "main", node.commit) == "value.txt"


@pytest.mark.parametrize("rig", ["gemini"], indirect=True)
def test_a_program_that_cannot_wait_asks_again_at_no_further_try(rig, monkeypatch):
    monkeypatch.setattr(Gemini, "tool_seconds", 0.5)

    def script(call):
        if not (results := call.said("tool")):
            return Shell("echo 7 > value.txt")
        return "Done." if "tries_left" in results[-1] else once_more(results) or MEASURE

    rig.script = script
    node = campaign(rig, 10)

    results = rig.calls[-1].said("tool")
    assert "still running" in results[1] and '"tries_left": 2' in results[-1]
    assert node.score == 7

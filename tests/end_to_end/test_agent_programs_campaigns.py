"""Whole campaigns with each agent, in which only the model is scripted."""

import json
import os
import re

import psutil
import pytest

import kapso
from support import EVALUATE, git, kapso_json, make_repo, run_kapso, write_files
from support.model_server import Refuse, Shell, Use, Write
from support.model_server_agents import COST, KEY, PRICES, Rig, planted

programs = pytest.mark.programs
PROGRAMS = [pytest.param(n, marks=programs) for n in ("claude_code", "codex", "gemini", "opencode")]
FILES = {"value.txt": "0\n", "evaluate.sh": 'echo "score: $(grep -x "[0-9]*" value.txt)"\n'}
CUES = {
    "ideate": '{"ideas": [',
    "implement": "Leave your edits in the files",
    "repair": "Your change got no score",
    "review": "Review the candidate",
    "subagent": "Helper, ",
    "evaluation": "First write the evaluation",
}
VERDICT = {"feedback": "Go higher.", "evaluation_valid": True}


@pytest.fixture
def rig(request, tmp_path, monkeypatch):
    with Rig(request.param, tmp_path, monkeypatch) as rig:
        yield rig


def place(call):
    """The role that a request is for, and the results of its tools so far."""
    role, results = None, []
    for speaker, text in call.turns:
        if speaker == "tool":
            results.append(text)
        elif speaker == "user" and any(cue in text for cue in CUES.values()):
            role, results = max(CUES, key=lambda name: text.rfind(CUES[name])), []
    return role, results


def structured(rig, value):
    return [Use("StructuredOutput", value)] * (rig.name == "claude_code") + [json.dumps(value)]


def edit(rig, name, content, words):
    if rig.name == "llm":
        return [f"{words}\n{name}\n<<<<<<< FILE\n{content}\n>>>>>>> END"]
    return [Shell(f"echo {content} > {name}"), words]


def play(rig, **steps):
    """Script each role's answers in order; an answer may depend on the results so far."""
    steps = {
        "ideate": structured(rig, {"ideas": ["Count up."]}),
        "implement": edit(rig, "value.txt", 1, "Set it."),
        "review": structured(rig, VERDICT),
        **steps,
    }

    def script(call):
        role, results = place(call)
        answer = steps[role][len(results)]
        return answer(results) if callable(answer) else answer

    rig.script = script


def asked(rig, role):
    return [call for call in rig.calls if place(call)[0] == role]


def remembered(rig, call):
    """The model's earlier words. ACP agents cannot resume in another folder, so they are told."""
    return "".join(call.said("user" if rig.type == "acp" else "assistant"))


def configure(rig, **settings):
    """A repository with a `kapso.yaml`, and the keywords that run it."""
    base = {"goal": "Count up", "eval": EVALUATE, "tools": [], "output": "../campaign"}
    config = base | {"coding_agent": rig.spec} | settings
    repo = make_repo(rig.folder / "repo", FILES | planted(rig.folder))
    write_files(
        repo, {"kapso.yaml": json.dumps({k: v for k, v in config.items() if v is not None})}
    )
    return repo, kapso.Kapso(repo / "kapso.yaml")


@pytest.mark.parametrize("rig", ["llm", *PROGRAMS], indirect=True)
def test_a_campaign_is_repaired_resumed_and_completed_at_the_cost_of_its_calls(rig):
    rig.params["prices"] = PRICES
    _, campaign = configure(rig, target=2)
    ideas, seen = {"ideas": ["Count up."]}, set()

    def answer_after_looking(answer):
        for process in psutil.Process().children():
            seen.update(os.listdir(process.cwd()))
        return answer

    attempts = [Write("sneaked.txt", "1"), Shell("echo 1 > sneaked.sh")]
    ideate = [*attempts, *(lambda _, a=a: answer_after_looking(a) for a in structured(rig, ideas))]
    if rig.name == "llm":
        ideate = edit(rig, "sneaked.txt", 1, json.dumps(ideas))
    play(
        rig,
        ideate=ideate,
        implement=edit(rig, "value.txt", "one", "I spelled it out."),
        repair=edit(rig, "value.txt", 1, "Now in digits."),
    )
    first = campaign.evolve(max_iterations=1)
    play(rig, implement=edit(rig, "value.txt", 2, "Set it."))
    second = campaign.evolve(max_iterations=3, resume=True)

    assert (first.final_score, second.final_score, second.succeeded) == (1, 2, True)
    assert (second.metadata["resumed"], second.metadata["cumulative_iterations"]) == (True, 2)
    nodes = kapso.CampaignView(rig.folder / "campaign").nodes
    assert (nodes[0].idea, nodes[0].feedback) == ("Count up.", "Go higher.")
    assert seen & {"value.txt", "sneaked.txt", "sneaked.sh"} == {"value.txt"} or rig.name == "llm"
    assert (
        git(rig.folder / "campaign", "diff", "--name-only", "main", nodes[1].commit) == "value.txt"
    )
    assert "I spelled it out." in remembered(rig, asked(rig, "repair")[0])
    assert second.metadata["cumulative_cost"] == pytest.approx(rig.billed * COST)
    assert sum(node.cost for node in nodes) == pytest.approx(rig.billed * COST)
    assert list(rig.folder.glob("*.started")) == []
    stored = (path for path in (rig.folder / "campaign").rglob("*") if path.is_file())
    assert not any(KEY.encode() in path.read_bytes() for path in stored)


@pytest.mark.parametrize("rig", PROGRAMS, indirect=True)
def test_an_agent_reads_the_history_and_continues_a_subagent_at_the_campaigns_cost(rig):
    rig.params["prices"] = PRICES
    profiles, workflow = (
        {"helper": {"read_only": True}},
        {"params": {"ideate": "always", "review": False}},
    )
    _, campaign = configure(rig, tools=None, profiles=profiles, workflow=workflow)
    play(rig)
    campaign.evolve(max_iterations=1)

    def go_on(results):
        run_id = re.search(r"run_id\W+([\w-]+)", results[-1])[1]
        return Use("continue_subagent", {"run_id": run_id, "task": "Helper, more."}, "kapso")

    delegate = Use("delegate_task", {"subagent": "helper", "task": "Helper, look."}, "kapso")
    replies = iter(["First finding.", "Second finding."])
    play(
        rig,
        ideate=[Use("history_best", server="kapso"), *structured(rig, {"ideas": ["More."]})],
        implement=[delegate, go_on, *edit(rig, "value.txt", 2, "Set it.")],
        subagent=[lambda _: next(replies)],
    )
    solution = campaign.evolve(max_iterations=1, resume=True)

    assert solution.final_score == 2
    assert "Count up." in place(asked(rig, "ideate")[-1])[1][0]
    assert "First finding." in remembered(rig, asked(rig, "subagent")[1])
    assert "Second finding." in place(asked(rig, "implement")[-1])[1][1]
    assert solution.metadata["cumulative_cost"] == pytest.approx(rig.billed * COST)


@pytest.mark.parametrize("rig", PROGRAMS[:2], indirect=True)
def test_the_usable_program_is_the_default_and_the_start_says_what_is_billed(rig):
    repo, _ = configure(rig, coding_agent=None)
    play(rig)
    done = run_kapso("evolve", "-i", 1, cwd=repo)

    assert f"'{rig.name}': bills the API key" in " ".join(done.stderr.split())
    assert KEY not in done.stdout + done.stderr
    assert kapso_json("status", rig.folder / "campaign")["best_score"] == 1
    assert rig.name in (rig.folder / "campaign/.kapso/run_state.json").read_text()


@pytest.mark.parametrize("rig", PROGRAMS[:2], indirect=True)
def test_a_goal_alone_gets_an_evaluation_and_ends_when_the_reviewer_says_so(rig):
    suite = "kapso_evaluation/evaluate.sh"
    measure = 'echo "score: $(cat value.txt || echo 0)"'
    play(
        rig,
        evaluation=[Write(suite, f"{measure}\n"), "Written."],
        review=structured(rig, VERDICT | {"goal_met": True}),
    )
    solution = kapso.evolve(goal="Improve the support agent", output_path="./campaign")

    assert (solution.metadata["baseline_score"], solution.final_score) == (0, 1)
    assert (solution.succeeded, solution.metadata["iterations"]) == (True, 1)
    assert git("campaign", "show", f"main:{suite}") == measure


@pytest.mark.parametrize("rig", [PROGRAMS[0]], indirect=True)
def test_a_cost_budget_caps_a_call_whose_edit_is_still_measured(rig):
    _, campaign = configure(rig, cost_budget=0.03)
    play(rig, implement=[Shell("echo 5 > value.txt")] * 50)
    solution = campaign.evolve(max_iterations=5)

    assert (solution.final_score, solution.metadata["stopped_reason"]) == (5, "budget_exhausted")
    assert rig.billed < 10


@pytest.mark.parametrize("rig", ["llm"], indirect=True)
class TestTheLoop:
    def test_a_rejected_key_and_a_rate_limit_use_no_iteration(self, rig):
        _, campaign = configure(rig, role_agents={"review": {"params": {"model": "cheap"}}})
        play(rig, implement=[Refuse(401)])
        with pytest.raises(kapso.RunStoppedError, match="Put a valid one in SCRIPTED"):
            campaign.evolve(max_iterations=1)

        limit = Refuse(429, headers={"x-should-retry": "false", "retry-after": 0})
        answers, events = iter([limit, *edit(rig, "value.txt", 1, "Set it.")]), []
        play(rig, implement=[lambda _: next(answers)])
        solution = campaign.evolve(max_iterations=1, resume=True, on_event=events.append)

        assert (solution.final_score, solution.metadata["cumulative_iterations"]) == (1, 1)
        assert sum(isinstance(event, kapso.Waiting) for event in events) == 1
        assert [call.body["model"] for call in rig.calls] == ["m"] * 4 + ["cheap"]
        assert solution.metadata["cumulative_cost"] == pytest.approx(3 * COST)

    def test_a_cost_budget_is_refused_without_prices(self, rig):
        del rig.params["prices"]
        with pytest.raises(kapso.ConfigurationError, match="prices"):
            configure(rig, cost_budget=1)[1].evolve()

        assert rig.calls == []
        assert not (rig.folder / "campaign").exists()

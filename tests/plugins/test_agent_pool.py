"""Several agents as one."""

import json
import shlex
from pathlib import Path

import pytest

import kapso
from kapso import Attempt, Objective
from kapso.testing import AgentContract
from kapso_agent_pool.choosing import Ledger
from support import COUNTER, INCREMENT, MEASURE_ONCE, git, kapso_json, make_repo, run_kapso
from support.campaigns import evolve, nodes, outline
from support.model_server import Refuse, Shell, Use
from support.model_server_agents import COST, Rig

TUNABLE = {"a.py": "X = 1.0  # tune: 0..4\n", "evaluate.sh": "python -c 'import a; print(a.X)'\n"}


def pool(*agents):
    return {"type": "pool", "params": {"agents": list(agents)}}


def member(name, cost, edit=INCREMENT, **params):
    """A command that notes its name and role in the file `calls`."""
    note = f"echo {name}:$KAPSO_ROLE >> '{Path.cwd()}/calls'"
    command = f"""{note}; echo '{{"cost": {cost}}}' > "$KAPSO_RESULT"; {edit}"""
    return {"type": "command", "params": {"command": command, **params}}


def calls():
    return Path("calls").read_text().replace(":implement", "").split()


def rows(result):
    return [tuple(row.values()) for row in result.metadata["members"]]


class TestContract(AgentContract):
    @pytest.fixture
    def agent(self):
        spec = pool("tune", member("b", 1, "echo '# more' >> solution.py"))
        return kapso.build_plugin("agent", kapso.PluginSpec(**spec))


def play(costs, gain, count, direction="maximize"):
    """The members of `count` edits along one line, where `gain(member, turn)` is what each adds."""
    names, sign = list("abc"[: len(costs)]), 1 if direction == "maximize" else -1
    objective = Objective(baseline_score=0.0, direction=direction)
    history, best, parent = [], 0.0, None
    for turn in range(count):
        chosen = Ledger(names, history, objective).editor(is_draft=False)
        score = best + gain(chosen, turn)
        fields = {"score": sign * score, "cost": costs[chosen], "member": names[chosen]}
        history.append(Attempt(node_id=turn, parent_node_id=parent, **fields))
        best, parent = (score, turn) if score > best else (best, parent)
    return "".join(attempt.member for attempt in history)


class TestChoosing:
    def test_a_stall_goes_through_the_members_in_turn(self):
        assert play([1, 3, 9], lambda *_: -1, 12) == "aaabbbcccaaa"

    @pytest.mark.parametrize("direction", ["maximize", "minimize"])
    @pytest.mark.parametrize("costs", [[1, 10], [0, 10], [None, None]])
    def test_the_edits_go_where_a_dollar_gains_most(self, costs, direction):
        alike = play(costs, lambda *_: 1, 60, direction)
        far_better = play(costs, lambda member, _: [1, 100][member], 60, direction)

        assert alike.startswith("a" * 8) and alike.count("b") <= 6
        assert far_better[-30:].count("b") >= 25

    def test_it_turns_back_when_the_stronger_member_no_longer_pays(self):
        order = play([1, 5], lambda member, turn: 50 if member and turn < 30 else 1, 100)

        assert order[20:30].count("b") >= 8 and order[-20:].count("a") >= 16

    def test_three_drafts_after_the_first_go_to_the_strongest(self):
        history, objective = [], Objective(baseline_score=0.0)
        for turn in range(6):
            chosen = Ledger("abc", history, objective).editor(is_draft=True)
            fields = {"score": turn + 1.0, "cost": 10.0**chosen, "member": "abc"[chosen]}
            history.append(Attempt(node_id=turn, parent_node_id=None, **fields))

        assert "".join(attempt.member for attempt in history) == "acccaa"


def test_a_resumed_campaign_chooses_as_an_unbroken_one_and_status_shows_the_members():
    weak = member("weak", 0.25, f"[ $(cat value.txt) -ge 2 ] || {INCREMENT}")
    options = {"coding_agent": pool(weak, member("strong", 1)), **MEASURE_ONCE}
    evolve(**options, max_iterations=6, output_path="whole")
    whole = calls()
    evolve(**options, max_iterations=4)
    result = kapso.Kapso().resume("campaign", max_iterations=2)

    assert whole == ["weak"] * 5 + ["strong"] and calls() == whole * 2
    assert outline() == outline("whole")
    assert rows(result) == [("command#1", 5, 1.25, 2), ("command#2", 1, 1.0, 1)]
    assert kapso.CampaignView("campaign").status()["members"] == result.metadata["members"]


class TestAMemberThatIsTurnedAway:
    def run(self, first, second=INCREMENT, cost=0, **options):
        self.events = []
        agent = pool(member("a", cost, first), member("b", 1, second))
        return evolve(coding_agent=agent, on_event=self.events.append, **MEASURE_ONCE, **options)

    def test_the_next_answers_at_once_and_the_first_is_asked_again(self):
        self.run(f"[ $KAPSO_NODE_ID = 0 ] && exit 75; {INCREMENT}", max_iterations=2)

        assert calls() == ["a", "b", "a"]
        assert [node.score for node in nodes()] == [1, 2]
        assert not any(isinstance(event, kapso.Waiting) for event in self.events)

    def test_it_is_left_alone_until_the_end_that_it_names(self):
        self.run("""echo '{"retry": 3600}' > $KAPSO_RESULT""", max_iterations=3)

        assert calls() == ["a", "b", "b", "b"]

    def test_what_it_was_paid_for_is_kept_and_billed_to_it(self):
        result = self.run("echo 10 > value.txt; exit 75", cost=0.5)

        assert (nodes()[0].score, nodes()[0].cost) == (11, 1.5)
        assert rows(result) == [("command#1", 1, 0.5, 0), ("command#2", 1, 1.0, 1)]

    def test_with_all_down_the_run_waits_and_then_stops_with_their_words(self):
        down = "rm $KAPSO_RESULT; echo {}; exit 75"
        with pytest.raises(kapso.RunStoppedError, match=r"(?s)#1.*Busy.*#2.*Closed"):
            self.run(down.format("Busy"), down.format("Closed"), max_outage=0.1)

        assert not nodes()


def test_a_repair_continues_with_the_member_that_edited():
    script = """
        if [ $KAPSO_ROLE = repair ]; then cp $KAPSO_RESUME_STATE value.txt
        else echo x > value.txt; echo '{"resume_state": 42}' > $KAPSO_RESULT; fi
    """
    first = member("a", 0, "exit 75", roles=["repair"])
    evolve(coding_agent=pool(first, member("b", 1, script, roles=["repair"])), **MEASURE_ONCE)

    assert (calls(), nodes()[0].score) == (["a", "b", "b:repair"], 42)


def test_a_member_can_measure():
    edit = "echo 5 > value.txt; kapso measure; echo 1 > value.txt"
    evolve(coding_agent=pool(member("a", 1, edit)), **MEASURE_ONCE)

    assert nodes()[0].score == 1 and "score: 5" in nodes()[0].summary


class TestTune:
    def test_it_searches_as_it_does_alone_and_no_model_is_asked_for_ideas(self):
        make_repo("repo", TUNABLE)
        model = member("model", 1, "true", roles=["ideate"])
        options = {"max_iterations": 3, "search_strategy": "generic", **MEASURE_ONCE}
        evolve(coding_agent="tune", output_path="alone", **options)
        result = evolve(coding_agent=pool("tune", model), **options)

        assert outline() == outline("alone")
        assert [row[:3] for row in rows(result)] == [("tune", 3, 0)]
        assert not Path("calls").exists()

    def test_a_task_that_is_only_in_the_prompt_goes_past_it(self):
        make_repo("repo", {"a.py": TUNABLE["a.py"]})
        suite = "mkdir kapso_evaluation; echo 'echo score: 1' > kapso_evaluation/evaluate.sh"
        agent = pool("tune", member("model", 1, suite))
        result = evolve(coding_agent=agent, eval_command=None, **MEASURE_ONCE)

        assert (result.metadata["baseline_score"], calls()) == (1, ["model"])

    def test_with_a_bad_marker_the_campaign_is_refused_by_its_name(self):
        make_repo("repo", COUNTER | {"a.py": "X = 9  # tune: 0..4\n"})
        with pytest.raises(kapso.RunStoppedError, match="its member tune"):
            evolve(coding_agent=pool(member("a", 1), "tune"))


@pytest.mark.parametrize(
    ("agents", "words"),
    [
        ([], "at least one"),
        (["tunee"], "no agent 'tunee'"),
        (["tune", {"type": "tune", "params": {"stp": 1}}], r"agents\.1\.params\.stp"),
        ([pool("tune")], "cannot hold a pool"),
    ],
)
def test_a_bad_member_is_named(agents, words):
    with pytest.raises(kapso.ConfigurationError, match=words):
        evolve(coding_agent=pool(*agents))


class TestWithModels:
    @pytest.fixture
    def rig(self, request, tmp_path, monkeypatch):
        with Rig(getattr(request, "param", "llm"), tmp_path, monkeypatch) as rig:
            yield rig

    def both(self, rig):
        return pool(*({"type": "llm", "params": rig.params | {"model": m}} for m in ("s", "xl")))

    def test_a_lasting_fault_stops_the_run_with_a_fork_that_mends_that_member(self, rig):
        rig.script = lambda _: Refuse(404, "The model `s` does not exist")
        with pytest.raises(kapso.RunStoppedError, match="Member 'llm:s'") as stopped:
            evolve(coding_agent=self.both(rig), **MEASURE_ONCE)

        hint = next(line for line in str(stopped.value).splitlines() if "kapso fork" in line)
        key, _, agents = shlex.split(hint.partition("kapso fork")[2])[-1].partition("=")
        assert key == "coding_agent.params.agents"
        assert [agent["params"]["model"] for agent in json.loads(agents)] == ["NAME", "xl"]

    def test_one_member_without_prices_rules_out_a_cost_budget(self, rig):
        del (agent := self.both(rig))["params"]["agents"][1]["params"]["prices"]
        with pytest.raises(kapso.ConfigurationError, match="cost_budget"):
            evolve(coding_agent=agent, cost_budget=1)

    def test_the_doctor_calls_every_member(self, rig):
        config = {"goal": "Count", "eval": "sh evaluate.sh", "coding_agent": self.both(rig)}
        make_repo("repo", COUNTER | {"kapso.yaml": json.dumps(config)})
        rig.script = lambda _: "OK"
        run_kapso("doctor", "--call", cwd="repo")

        assert [call.body["model"] for call in rig.calls] == ["s", "xl"]

    @pytest.mark.programs
    @pytest.mark.parametrize("rig", ["codex"], indirect=True)
    def test_a_program_gets_its_tools(self, rig):
        edits = [Shell("echo 7 > value.txt"), Use("measure", server="kapso"), Shell("true")]
        rig.script = [*edits, "Done."]
        workflow = {"params": {"ideas": 0, "review": False}}
        agent = pool(member("a", 0, "exit 75"), rig.spec)
        evolve(coding_agent=agent, workflow=workflow, **MEASURE_ONCE)

        assert nodes()[0].score == 7 and "tries_left" in rig.calls[-1].said("tool")[1]
        (row,) = kapso_json("status", "campaign")["members"]
        assert (row["name"], row["cost"]) == ("codex", pytest.approx(4 * COST))


class TestTuningANearMiss:
    """The score is 1 at the start. With Y it is at most 1.2, where Y is 3."""

    SCORE = "import a; print('score:', 1.2 - abs(a.Y - 3) / 8 if hasattr(a, 'Y') else 1)"

    def run(self, line="Y = 1.0  # tune: 0..4", tuner="tune", first="", count=6, **options):
        if not Path("repo").exists():
            make_repo("repo", {"a.py": first, "evaluate.py": self.SCORE})
        edit = f"cat > '{Path.cwd()}/prompt'; echo '{line}' >> a.py; echo > other.txt"
        usual = {"eval_command": "python -S evaluate.py", "max_iterations": count}
        agent = pool(member("model", 1, edit), tuner)
        return evolve(coding_agent=agent, **usual | MEASURE_ONCE | options)

    @pytest.mark.parametrize("tuner", ["tune", "optuna"])
    def test_only_its_new_value_is_tuned_until_it_leads(self, tuner):
        if tuner == "optuna":
            pytest.importorskip("optuna")
        self.run(tuner=tuner, first="X = 1.0  # tune: 0..4\n", count=4, strategy="tree")
        miss, *rest = nodes()
        won = next(node for node in rest if node.score > 1)

        assert miss.score == 0.95 and "Took the change of node 0" in won.summary
        assert (won.parent_node_id, won.cost) == (None, 0)
        assert git("campaign", "show", f"{won.commit}:a.py").startswith("X = 1.0 ")
        assert "other.txt" in git("campaign", "ls-tree", won.commit)
        assert "# tune: 1..200" in Path("prompt").read_text()

    def test_a_resume_changes_nothing(self):
        self.run(count=4, output_path="whole", strategy="tree")
        self.run(count=2, strategy="tree")
        kapso.Kapso().resume("campaign", max_iterations=2)
        assert outline() == outline("whole")

    def test_it_is_tuned_although_another_edit_of_its_lines_leads(self):
        score = self.SCORE.replace("else 1)", "else 1.01 if hasattr(a, 'Z') else 1)")
        make_repo("repo", {"a.py": "", "evaluate.py": score})
        lines = "[ $KAPSO_NODE_ID = 0 ] && echo Z = 1 || echo 'Y = 1.0  # tune: 0..4'"
        agent = pool(member("model", 1, f"{{ {lines}; }} >> a.py"), "tune")
        usual = {"coding_agent": agent, "eval_command": "python -S evaluate.py"} | MEASURE_ONCE
        evolve(max_iterations=2, workers=2, strategy="generic", **usual)
        kapso.Kapso().resume("campaign", max_iterations=1, workers=1)
        assert [node.score for node in nodes()[:2]] == [1.01, 0.95]
        assert nodes()[2].parent_node_id == 0 and "Took the change of node 1" in nodes()[2].summary

    def test_an_idea_that_tuning_does_not_help_is_given_up(self):
        self.run("Z = 1.0  # tune: 0..4", count=6)
        assert [node.cost for node in nodes()][:5] == [1, 0, 0, 0, 0]
        assert "Took" not in nodes()[5].summary

    @pytest.mark.parametrize(
        "line", ["Y = -9.0  # tune: -9..4", "Y = 1.0", "Y = 1.0  # tune: 2..4"]
    )
    def test_a_far_miss_or_one_without_a_sound_marker_is_left_alone(self, line):
        self.run(line, count=2, strategy="tree")
        assert calls() == ["model", "model"]

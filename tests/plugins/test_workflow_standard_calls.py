"""Which calls a candidate takes, and what the editor is told."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import kapso
from kapso.config.fingerprint import config_fingerprint
from kapso.state.rejections import Rejections
from kapso_workflow_standard.cases import sample
from kapso_workflow_standard.history import History
from support import MEASURE_ONCE, git, kapso_json, make_repo, run_kapso, write_files
from support.campaigns import Notices, Scripted, edit_checkpoint, evolve, nodes


def setting(*values, **scripts):
    """An agent whose edit for each node writes the next of these values."""

    def implement(request):
        number = request.node_id
        write_files(request.workdir, {"value.txt": f"{values[number]}\n", "own": str(number)})
        return {"idea": f"Idea {number}", "summary": f"Did {number}.", "lesson": f"Way {number}."}

    usual = {"ideate": lambda _: {"ideas": ["A", "B"]}, "review": lambda _: {"feedback": "Fair."}}
    return Scripted(**usual | {"implement": implement} | scripts)


def run(agent, count, **options):
    return evolve(coding_agent=agent, max_iterations=count, **MEASURE_ONCE | options)


def called(agent, role):
    return [request.node_id for request in agent.requests if request.role == role]


def test_ideation_is_for_the_start_and_a_stall_and_review_for_a_new_best():
    run(agent := setting(1, 2, *[0] * 9), 11)
    assert (called(agent, "ideate"), called(agent, "review")) == ([0, 10], [0, 1])
    assert "stalled" in agent.prompts("ideate")[1] and "Way 0." in agent.prompts("ideate")[1]
    assert (nodes()[3].idea, nodes()[3].summary, nodes()[3].lesson) == (
        "Idea 3",
        "Did 3.",
        "Way 3.",
    )


@pytest.mark.parametrize(
    ("params", "ideations", "reviews"),
    [
        ({"ideas": 3}, [0], [0]),
        ({"ideas": 3, "ideate": "auto", "review": True}, [0], [0, 1]),
        ({"ideate": "always", "review": False}, [0, 1], []),
    ],
)
def test_what_the_user_sets_decides_the_calls(params, ideations, reviews):
    run(agent := setting(2, 1), 2, workflow={"params": params})
    assert (called(agent, "ideate"), called(agent, "review")) == (ideations, reviews)


@pytest.mark.parametrize(("options", "reviews"), [([], 1), (["review=yes"], 2), (["review=no"], 0)])
@pytest.mark.slow
def test_a_listed_role_is_called_when_the_workflow_says(options, reviews):
    command = f"echo $KAPSO_ROLE >> {Path.cwd()}/roles; echo $((5 - KAPSO_NODE_ID)) > value.txt"
    command += "; echo Fine."  # a reviewer that says nothing is asked again at the end
    make_repo("repo")
    run_kapso(
        *["evolve", "-g", "Up", "--initial-repo", "repo", "--eval", "sh evaluate.sh", "-i", 2],
        *["--agent-command", command, "--set", "coding_agent.params.roles=[ideate, review]"],
        *[f"--set=workflow.params.{option}" for option in options],
    )
    roles = Path("roles").read_text().split()
    assert (roles.count("ideate"), roles.count("review")) == (1, reviews)


def test_a_campaign_from_before_these_parameters_keeps_its_search():
    def forget(state):
        settings = state["kernel"]["settings"]
        settings["workflow"]["params"] = {"ideas": 3, "repairs": 2, "review": True}
        settings["search_strategy"]["params"] = {"drafts": 3}
        stored = state["kernel"]
        state["config_fingerprint"] = config_fingerprint(
            settings, stored["explicit"], stored["attachments"]
        )

    run(agent := setting(5, 4, 3, 2, 1), 0, strategy="tree")
    edit_checkpoint(forget)
    run(agent, 5, strategy="tree", resume=True)
    assert (called(agent, "ideate"), called(agent, "review")) == ([0, 2, 3], [0, 1, 2, 3, 4])
    assert not any(node.merged_from for node in nodes())


class Detailed(kapso.Evaluator):
    def evaluate(self, request):
        value = int((request.workdir / "value.txt").read_text())
        cases = {f"c{n}": {"score": 100 + n, "feedback": f"About c{n}"} for n in range(50)}
        cases["c40"]["score"] -= value
        return kapso.EvaluationResult(
            metrics={"score": value + 1e-9, "size": 7 * value},
            feedback=f"Said of {value}",
            output=f"Printed for {value}",
            cases=cases,
        )


def test_the_editor_sees_what_was_measured_and_nothing_of_the_holdout():
    options = {"evaluator": Detailed(), "editable": ["value.txt", "own"]}
    run(
        agent := setting(1, 9, 2),
        3,
        constraint=["size <= 20"],
        holdout="echo HIDDEN; echo 1",
        **options,
    )
    first, second, third = agent.prompts("implement")
    assert all(words in first for words in ("Said of 0", "Printed for 0", "size <= 20", "1800 s"))
    assert all(w in second for w in ("Said of 1", "Fair.", "size 7", "1.000000001", "About c0"))
    assert "c40: 139, was 140" in second and "About c30" not in second
    assert "misses by 43" in third and "c40: 131, was 139" in third
    assert not any(words in third for words in ("HIDDEN", "--editable", "Protected", "EVOLVE"))


def test_a_pruned_nodes_feedback_and_the_users_words_reach_the_next_editor():
    options = {"stages": [{"eval": "echo Too weak; sh evaluate.sh", "reach": 3}]}
    run(agent := setting(5, 1, 6), 2, **options)
    for number in range(12):
        kapso.Steering("campaign").add(f"Advice {number}.")
    run(agent, 1, resume=True, **options)
    prompt = agent.prompts("implement")[2]
    assert all(w in prompt for w in ("Too weak", "3 is needed", "Advice 0.", "Advice 11."))


def test_a_rejection_and_its_reason_steer_the_next_candidate():
    run(agent := setting(1, 5, 2), 2)
    Rejections(Path("campaign")).add(1, "It is unreadable.")
    run(agent, 1, resume=True)
    assert nodes()[2].parent_node_id == 0
    assert "Node 1 is rejected: It is unreadable." in agent.prompts("implement")[2]
    assert "A rival" not in agent.prompts("implement")[2]


def test_a_dead_end_is_known_for_long_and_the_lessons_stay_bounded():
    history = [
        kapso.SearchNode(node_id=n, score=-1.0, lesson=f"Way {n}. " * 30) for n in range(5000)
    ]

    def lessons(count):
        brief = SimpleNamespace(
            history=history[:count],
            objective=kapso.Objective(baseline_score=0.0),
            proposal=kapso.Proposal(kapso.Parent.baseline()),
        )
        return "\n".join(History(brief).lessons())

    assert all(f"Node {n}: Way {n}." in lessons(100) for n in range(92))
    assert len(lessons(5000)) < 10_500


def test_older_lessons_stand_under_their_result():
    run(agent := setting(1, 0, 2, 2, 1, *[0] * 9), 14)
    section = agent.prompts("implement")[13].partition("older attempts\n\n")[2]
    assert section.partition("\n\n")[0].splitlines() == [
        "- better than its parent (your code descends from it):",
        "  - Node 0: Way 0.",
        "  - Node 2: Way 2.",
        "- worse than its parent:",
        "  - Node 1: Way 1.",
        "  - Node 4: Way 4.",
        "- the same as its parent:",
        "  - Node 3: Way 3.",
    ]


def test_a_repair_replaces_the_summary_and_a_stray_output_takes_none():
    def repair(request):
        write_files(request.workdir, {"value.txt": "4", "out.csv": "1,2"})
        return {"summary": "Wrote digits."}

    run(agent := setting("four", repair=repair), 1, editable=["value.txt", "own"])
    assert called(agent, "repair") == [0]
    assert (nodes()[0].score, nodes()[0].summary) == (4, "Wrote digits.")
    assert "out.csv" not in git("campaign", "ls-tree", "-r", "node-0")


def parts(*edits):
    """Each file's number adds to the score, and each node writes one file."""
    make_repo("repo", {"a": "0\n", "b": "0\n", "evaluate.sh": "echo $(( $(cat a) + $(cat b) ))"})
    return setting(implement=lambda request: write_files(request.workdir, edits[request.node_id]))


TREE = {"search_strategy": {"type": "tree", "params": {"drafts": 2}}}


def test_a_clean_merge_takes_no_call_but_the_winners_review():
    run(agent := parts({"a": "3\n"}, {"b": "2\n"}), 3, **TREE)
    assert (nodes()[2].parent_node_id, nodes()[2].merged_from, nodes()[2].score) == (0, (1,), 5)
    assert [request.role for request in agent.requests if request.node_id == 2] == ["review"]


def test_a_person_is_handed_the_merged_files():
    parts()
    command = "case $KAPSO_NODE_ID in 0) echo 3 > a;; 1) echo 2 > b;; esac"
    evolve(agent_command=command, max_iterations=2, **TREE | MEASURE_ONCE)
    assert "Git has merged node 1" in kapso_json("next", "campaign")["prompt"]
    run_kapso("submit", "campaign", 2)
    assert (nodes()[2].score, nodes()[2].merged_from) == (5, (1,))


def test_a_conflict_goes_to_the_editor_with_both_diffs():
    run(agent := parts({"a": "30\n"}, {"a": "20\n", "b": "1\n"}, {"a": "50\n"}), 3, **TREE)
    prompt = agent.prompts("implement")[2]
    assert all(words in prompt for words in ("conflict, in a.", "+30", "+20"))
    assert (nodes()[2].merged_from, nodes()[2].score) == ((1,), 51)


def test_a_rivals_diff_is_shown_and_any_node_can_be_read():
    def implement(request):
        if request.node_id == 2:
            seen.append(git(request.workdir, "diff", "main", "node-1"))
        write_files(request.workdir, {"value.txt": f"{90 - request.node_id}\n"})

    seen, tree = [], {"type": "tree", "params": {"drafts": 2, "merge": False}}
    run(agent := setting(implement=implement), 3, search_strategy=tree)
    prompt = agent.prompts("implement")[2]
    assert "+89" in prompt and "`git diff main node-1`" in prompt and "+89" in seen[0]


def test_generic_with_several_workers_suggests_tree_once():
    notices = Notices()
    for resume in (False, True):
        evolve(workers=2, strategy="generic", resume=resume, on_event=notices, **MEASURE_ONCE)
    assert sum("--strategy tree" in text for text in notices) == 1


@pytest.mark.parametrize(
    ("options", "strategy"),
    [
        ({}, "generic"),
        ({"workers": 2}, "tree"),
        ({"workers": 2, "strategy": "generic"}, "generic"),
        ({"workers": 2, "overrides": ["strategy.params.parent_policy=best"]}, "generic"),
    ],
)
def test_several_workers_get_tree_unless_the_user_chose(options, strategy):
    assert kapso.Kapso().settings(goal="Count", **options).search_strategy.type == strategy


@pytest.mark.parametrize(("first", "then", "strategy"), [(1, 2, "generic"), (2, 1, "tree")])
def test_a_campaign_keeps_its_default_strategy_under_other_workers(first, then, strategy):
    evolve(workers=first, max_iterations=0)
    evolve(workers=then, max_iterations=0, resume=True)
    assert kapso.CampaignView("campaign").settings.search_strategy.type == strategy


@pytest.mark.parametrize(("params", "count"), [({}, 8), ({"ideas": 2, "ideate": "auto"}, 2)])
def test_a_planner_asks_for_ideas_that_several_workers_can_share(params, count):
    workflow = {"type": "standard", "params": params}
    run(agent := setting(1, 2), 2, workers=2, workflow=workflow)
    [prompt] = agent.prompts("ideate")
    assert f"up to {count} different" in prompt and "different hot spots" in prompt


class TestWhatAPlannerHearsOfOtherAttempts:
    def heard(self, remark, **options):
        """Node 0 stays the best, so it is the parent of the last candidate."""
        script = f'read n < value.txt; echo "{remark}"; echo "score: $n"'
        make_repo("own", {"value.txt": "0\n", "evaluate.sh": script})
        workflow = {"params": {"ideate": "always"}}
        options = {"initial_repo": "own", "strategy": "generic", "workflow": workflow} | options
        run(setting(9, 4, 3, 2), 4, **options)
        run(agent := setting(*[1] * 5), 1, resume=True, **options | {"workers": 2})
        [prompt] = agent.prompts("ideate")
        section = prompt.partition("said of other recent attempts")[2].partition("# Your task")[0]
        return section.strip().splitlines()

    def test_each_remark_that_the_parent_lacks_comes_once(self):
        assert self.heard("Slow in part_$((n % 2))") == ["- Node 3: Slow in part_0 score: 2"]

    def test_other_figures_make_no_new_remark(self):
        assert self.heard("Took 0.${n}1 s") == []

    def test_with_practice_the_evaluation_stays_unheard(self):
        assert self.heard("Slow in part_$((n % 2))", practice="echo 'score: 1'") == []


def brief_with(history=(), **fields):
    usual = {
        "settings": kapso.Settings(goal="Count", workers=3),
        "objective": kapso.Objective(),
        "history": history,
        "node_id": len(history),
    }
    return SimpleNamespace(**usual | fields)


def test_a_worker_hears_of_the_last_edit_that_its_parent_lacks():
    history = [
        kapso.SearchNode(node_id=0, feedback="First."),
        kapso.SearchNode(node_id=1, feedback="Beside."),
        kapso.SearchNode(node_id=2, parent_node_id=0, feedback="Parent."),
    ]
    proposal = kapso.Proposal(kapso.Parent.of(history[2]))
    fields = {"proposal": proposal, "feedback": "Parent."}
    assert History(brief_with(history, in_flight={3: proposal}, **fields)).feedback() == "Beside."
    assert History(brief_with(history, in_flight={}, **fields)).feedback() == ""


class TestTheSampleOfCases:
    def cases(self, bad, good):
        return {f"case {n}": {"score": float(n >= bad)} for n in range(bad + good)}

    def test_it_changes_and_holds_only_bad_cases(self):
        samples = [sample(brief_with(node_id=n), self.cases(20, 30)) for n in range(30)]
        assert {len(each) for each in samples} == {10}
        assert {name for each in samples for name in each} == set(self.cases(20, 0))
        assert samples[7] == sample(brief_with(node_id=7), self.cases(20, 30))

    @pytest.mark.parametrize(("feedback", "count"), [("Wrong.", 16), ("Wrong. " * 99, 9)])
    def test_it_is_bounded_by_number_and_by_length(self, feedback, count):
        cases = {f"case {n}": {"score": 0.0, "feedback": feedback} for n in range(500)}
        assert len(sample(brief_with(), cases)) == count

    def test_cases_that_editors_have_seen_give_way(self):
        def score(text):
            cases = {f"case {n}": float(n >= 5 and f"case {n}," in text) for n in range(15)}
            return {"score": sum(cases.values()), "cases": cases}

        def propose(text, prompt):
            return text + "".join(f"{name}," for name in re.findall(r"- (case \d+): 0", prompt))

        result = kapso.optimize("", score, "Mend", propose, max_iterations=4, **MEASURE_ONCE)
        assert result.score == 10 and len(nodes()[0].shown_cases) == 7

        seen = [kapso.SearchNode(node_id=0, shown_cases=tuple(self.cases(10, 0)))] * 3
        drawn = [
            name
            for n in range(20)
            for name in sample(brief_with(seen, node_id=n), self.cases(30, 1))
        ]
        assert sum(name in self.cases(10, 0) for name in drawn) <= 3

    @pytest.mark.parametrize(("direction", "worst"), [("maximize", "low"), ("minimize", "high")])
    def test_it_favours_the_worst_and_names_them_first(self, direction, worst):
        cases = {str(n): {"score": 0.0} for n in range(20)}
        cases |= {worst: {"score": -30.0 if worst == "low" else 30.0}}
        cases |= {"best": {"score": 1.0 if worst == "low" else -1.0}}
        objective = kapso.Objective(direction=direction)
        briefs = [brief_with(node_id=n, objective=objective) for n in range(10)]
        assert {sample(brief, cases)[0] for brief in briefs} == {worst}

import os
from pathlib import Path
from typing import Any

import pytest

import kapso
from kapso.config.yaml_input import parse_yaml
from support import COUNTER, EVALUATE, INCREMENT, make_repo, run_kapso, snapshot
from support.campaigns import STATE, Notices, evolve

CONFIG = f"""\
goal: Count up
eval: {EVALUATE}
agent_command: {INCREMENT}
"""


def settings(text, **options):
    Path("kapso.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return kapso.Kapso().settings(**options)


def test_a_folder_with_a_kapso_yaml_needs_no_other_setting(monkeypatch):
    monkeypatch.chdir(make_repo("repo", COUNTER | {"kapso.yaml": CONFIG + "iterations: 2\n"}))
    solution = kapso.evolve(strategy="tree")
    assert Path(solution.code_path).parent == Path.cwd() / ".kapso-campaigns"
    assert solution.metadata["iterations"] == 2
    assert kapso.find_campaign() == Path(solution.code_path)
    assert os.popen("git status --porcelain").read() == ""


def test_set_overrides_options_which_override_the_mode_which_overrides_the_top():
    text = CONFIG + (
        "seed: 1\nrepeats: 1\nworkers: 1\niterations: 1\ndefault_mode: A\n"
        "modes: {A: {repeats: 2, workers: 2, iterations: 2}, B: {repeats: 9}}\n"
    )
    found = settings(text, workers=3, iterations=3, overrides=["iterations=4"])
    assert (found.seed, found.repeats, found.workers, found.iterations) == (1, 2, 3, 4)
    assert settings(text, mode="B").repeats == 9


def test_parameters_merge_within_a_plugin_and_do_not_reach_another():
    text = CONFIG + "search_strategy: {type: generic, params: {parent_policy: baseline}}\n"
    assert settings(text, strategy="generic").search_strategy.params == {
        "parent_policy": "baseline"
    }
    assert "parent_policy" not in settings(text, strategy="tree").search_strategy.params
    found = settings(text, overrides=["coding_agent.params.roles=[implement, review]"])
    assert found.coding_agent.params == {"command": INCREMENT, "roles": ["implement", "review"]}


def test_values_mean_what_the_user_meant():
    text = "goal: 007\neval: true\nmetric: no\ntarget: 1e-3\n"
    text += "time_budget: 1.5h\ncheck: make\nseed: 010\n"
    found = settings(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert (found.goal, found.metric, found.target, found.seed) == ("007", "no", 0.001, 10)
    assert (found.evaluator.params["command"], found.check) == ("true", ("make",))
    assert found.time_budget == 5400


@pytest.mark.parametrize("kind", [list, list[Any], tuple[Any, ...], dict, dict[str, Any]])
def test_a_parameter_without_a_type_gets_the_plain_value(kind):
    mapping = "dict" in str(kind)
    value = kapso.structure(parse_yaml("{a: 1}" if mapping else "[1]", "", Path()), kind)
    assert value["a" if mapping else 0] == 1


def test_paths_are_relative_to_the_file_and_a_goal_file_reads_like_a_goal(tmp_path):
    Path("sub").mkdir()
    Path("sub/goal.txt").write_bytes(b"\xef\xbb\xbfCaf\xc3\xa9\r\nau lait\r\n")
    Path("sub/k.yaml").write_text("goal_file: goal.txt\ndata_dir: data\n")
    found = kapso.Kapso("sub/k.yaml").settings(output="out")
    assert (found.goal, found.data_dir) == ("Café\nau lait", tmp_path / "sub/data")
    assert (found.output, found.initial_repo) == (tmp_path / "out", str(tmp_path / "sub"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("iteratons: 3", "'iteratons'.*Did you mean 'iterations'"),
        ("cost-budget: 3", "Did you mean 'cost_budget'"),
        ("workers: many", "'workers' must be a whole number"),
        ("workers: 0", "'workers' must be >= 1"),
        ("target: .nan", "'target' must be a finite number"),
        ("cost_budget: 1,5", "'cost_budget' must be a finite number"),
        ("time_budget: soon", "'time_budget' must be a duration"),
        ("direction: minimise", "Did you mean 'minimize'"),
        ("strategy: tre", "no strategy 'tre'. Did you mean 'tree'"),
        ("strategy: [tree]", "'search_strategy' must be a name"),
        ("strategy: {type: generic, params: {parent_policy: bset}}", "parent_policy.*'best'"),
        ("strategy: {type: generic, parms: {}}", "Did you mean 'params'"),
        ("strategy: {params: {parent_polcy: best}}", "params.parent_polcy.*'parent_policy'"),
        ("modes: {FAST: {}}\nmode: FASTT", "Did you mean 'FAST'"),
        ("modes: {FAST: {sed: 1}}", "'sed' in the mode 'FAST'"),
        ("role_agents: {reviewer: tune}", "Did you mean 'review'"),
        ("role_agents: {review: tune}", "lacks the role 'review'"),
        ("profiles: {a: {subagents: [b]}}", "'b', which is no profile"),
        ("profiles: {review: {read_only: false}}", "fixed by the role"),
        ("seed:\N{NO-BREAK SPACE}1\nworkers: 2", "no-break spaces"),
        ("modes: {A: {goal_file: /dev/null}}", "goal file /dev/null is empty"),
        ("link: ../up", "paths inside the repository"),
        ("link: data", "does not exist"),
        ("eval_dir: nowhere", "no folder"),
        ("initial_repo: nowhere", "no folder"),
        ("goal: Twice", "line 4: 'goal' is given twice"),
        ("editable: *.py", "line 4.*quotes"),
        ("check: !!python/object:os.system x", "line 4.*quotes"),
        ("# " + "x" * (1 << 20), "limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_setting_is_named_before_anything_is_written(line, words):
    Path("kapso.yaml").write_text(CONFIG + line)
    before = snapshot(".")
    with pytest.raises(kapso.ConfigurationError, match=words):
        kapso.evolve()
    assert snapshot(".") == before


def test_a_profile_for_a_role_keeps_that_roles_rights_across_a_resume():
    profiles = {"review": {"instructions": "Be strict."}, "ideate": None}
    evolve(profiles=profiles)
    evolve(profiles=profiles, resume=True)
    assert kapso.Kapso().resume("campaign", iterations=1).final_score == 3
    assert kapso.CampaignView("campaign").settings.profiles["review"]["read_only"] is True


def test_a_file_that_is_not_utf8_says_so():
    with pytest.raises(kapso.ConfigurationError, match="Save it as UTF-8"):
        settings(CONFIG.encode("utf-16"))


def test_keys_are_neither_stored_nor_shown(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "dummy-0123456789abcdef")
    with pytest.raises(kapso.ConfigurationError, match=r"\$SOME_API_KEY"):
        evolve(agent_command=f"KEY={key} true")
    evolve(agent_command=f"{INCREMENT}; echo $SOME_API_KEY; echo $SOME_API_KEY >&2")
    assert "[redacted]" in STATE.read_text()
    files = [path for path in Path("campaign").rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]


def test_the_first_usable_agent_is_announced_and_recorded():
    make_repo("repo", {"p.sh": "X=1  # tune: 0..9\necho $X\n"})
    options, notices = {"coding_agent": None, "eval_command": "sh p.sh"}, Notices()
    assert evolve(**options, on_event=notices).metadata["coding_agent"] == "tune"
    assert notices.mention("'tune' is the first that is usable")
    assert evolve(**options, resume=True).metadata["coding_agent"] == "tune"


def test_with_no_usable_agent_the_ways_to_get_one_are_listed():
    with pytest.raises(
        kapso.ConfigurationError, match=r"(?s)claude_code.*codex.*tune.*--agent-command"
    ):
        evolve(coding_agent=None)
    assert not Path("campaign").exists()


def test_a_call_that_does_not_read_an_edited_file_says_so(monkeypatch):
    monkeypatch.chdir(make_repo("repo", COUNTER | {"kapso.yaml": CONFIG + "iterations: 0\n"}))
    folder = kapso.evolve().code_path

    def warns(call, **options):
        call(folder, on_event=(said := Notices()), iterations=0, **options)
        return said.mention("kapso.yaml has been edited")

    assert not warns(kapso.Kapso().resume)
    Path("kapso.yaml").write_text(CONFIG + "cost_budget: 2\niterations: 0\n")
    assert warns(kapso.Kapso().resume) and warns(kapso.Kapso().fork)
    kapso.evolve(output=folder, resume=True)
    assert not warns(kapso.Kapso().resume)


def test_editable_patterns_that_cannot_match_are_pointed_out(tmp_path):
    with pytest.raises(kapso.ConfigurationError, match=r"write value\.txt"):
        evolve(editable=f"{tmp_path}/repo/value.txt")
    evolve(editable="valeu.txt", max_iterations=0, on_event=(said := Notices()))
    assert said.mention("No file matches 'editable'")


def test_the_hint_for_a_budget_in_minutes_keeps_the_unit():
    assert "60m" in run_kapso("evolve", "--time-budget-minutes", "60", status=2).stderr
    with pytest.raises(kapso.ConfigurationError, match=r"'time_budget'.*60m"):
        kapso.evolve("Count up", time_budget_minutes=60)

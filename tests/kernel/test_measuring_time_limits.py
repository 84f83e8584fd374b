"""The default time limit follows the baseline's duration where a slow job is a bad one."""

import pytest

import kapso
from kapso_command_apply.applying import apply
from kapso_judge_standard import StandardJudge
from support.campaigns import Scripted, evolve, nodes


class Watching(kapso.Evaluator):
    """Scores the counter, and notes each job's time limit."""

    def __init__(self):
        super().__init__()
        self.limits = {}

    def evaluate(self, request):
        self.limits[request.node_id] = request.timeout
        value = float((request.workdir / "value.txt").read_text())
        return kapso.EvaluationResult(metrics={request.metric: value})


@pytest.mark.parametrize(("seconds", "limit"), [(0.01, 20), (1.5, 20), (30, 300), (31, 320)])
def test_the_limit_is_about_ten_times_the_job(seconds, limit):
    assert StandardJudge().time_limit(seconds) == limit


@pytest.mark.parametrize(
    ("options", "limit"),
    [({"metric": "ops"}, 7), ({"metric": "ops", "eval_timeout": 99}, 99), ({}, 1800)],
)
def test_a_score_that_is_a_speed_sets_the_limit_and_the_editor_is_told(monkeypatch, options, limit):
    monkeypatch.setattr(StandardJudge, "time_limit", lambda self, seconds: 7.0)
    evaluator, prompts = Watching(), []

    def edit(request):
        prompts.append(request.prompt)
        (request.workdir / "value.txt").write_text("1\n")

    evolve(evaluator=evaluator, coding_agent=Scripted(implement=edit), **options)
    assert evaluator.limits == {None: options.get("eval_timeout", 1800), 0: limit}
    assert f"fails if it takes over {limit} s" in prompts[0]


def test_a_subset_that_never_ends_is_cut_off_in_trimming(monkeypatch):
    monkeypatch.setattr(StandardJudge, "time_limit", lambda self, seconds: 3.0)
    evolve(
        eval_command="[ -e loop ] && [ ! -e brake ] && sleep 600; ls | grep -c loop; true",
        agent_command="echo a > loop; echo b > brake",
    )
    assert nodes()[0].score == 1
    assert apply("campaign", trim=True, patch=True).files == ["brake", "loop"]


@pytest.mark.slow
def test_with_keep_every_job_has_the_time_of_the_one_that_built_it(monkeypatch):
    monkeypatch.setattr(StandardJudge, "time_limit", lambda self, s: 7.0 if s < 1 else 50.0)
    options = {"setup": "test -d built || { sleep 1; mkdir built; }", "keep": "built"}
    evolve(evaluator=(evaluator := Watching()), check="true", metric="ops", **options)
    assert evaluator.limits[0] == 50

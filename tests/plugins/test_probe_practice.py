"""The editor learns from practice, and hears nothing of the cases that choose the winner."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import kapso
from kapso_probe_practice.files import of_the_evaluation
from kapso_tool_mcp.outline import outline
from support import MEASURE_ONCE, make_repo, write_files
from support.campaigns import Notices, Scripted, count_up, evolve, nodes
from support.model_server_agents import Rig

SCRIPT = """\
word=$(cat "$1"); value=$(cat value.txt)
echo "$word printed"
[ "$value" != 2 ] || { echo "$word broke"; exit 1; }
cases='"cases": {"'"$word $value"'": 0}'
echo '{"score": '$value', "feedback": "'$word' said", '"$cases}" > "$KAPSO_RESULT"
"""


def run(agent, **options):
    files = {"value.txt": "0\n", "run.sh": SCRIPT, "a.tsv": "exam", "b.tsv": "drill"}
    make_repo("repo", files)
    usual = {"eval_command": "sh run.sh a.tsv", "practice": "sh run.sh b.tsv"}
    return evolve(coding_agent=agent, editable=["value.txt"], **usual | MEASURE_ONCE | options)


def test_every_role_hears_of_the_practice_and_none_of_the_evaluation():
    agent = Scripted(ideate=lambda _: "Count.", repair=count_up, review=lambda _: "")
    run(agent, max_iterations=3)

    assert [node.score for node in nodes()] == [1, 3, 4]
    for prompt, value in zip(agent.prompts("implement"), (0, 1, 3), strict=True):
        assert f"- drill {value}: 0" in prompt
        assert "drill said" in prompt and "drill printed" in prompt
    assert "drill broke" in agent.prompts("repair")[0]
    told = [request.prompt for request in agent.requests] + list(map(repr, nodes()))
    assert not any("exam " in text for text in told)
    assert {request.withheld for request in agent.requests} == {("a.tsv", "run.sh")}
    assert list(kapso.CampaignView("campaign").cases(2)) == ["exam 4"]


def test_a_failed_node_keeps_the_evaluations_words_out_of_the_history():
    run(Scripted(), max_iterations=2)
    kapso.Kapso().remeasure("campaign", [1])
    assert nodes()[1].outcome == "eval_failed" and "exam " not in repr(nodes())


def test_it_runs_once_for_each_parent_across_a_resume():
    practice = f"cat value.txt >> '{Path.cwd()}/runs'; sh run.sh b.tsv"
    run(Scripted(implement=lambda r: count_up(r, 10 - r.node_id * 12)), practice=practice)
    for _ in range(2):
        agent = Scripted(implement=lambda r: count_up(r, -r.node_id))
        kapso.Kapso().resume("campaign", coding_agent=agent, max_iterations=1)
    assert Path("runs").read_text().split() == ["0", "10"]


def test_a_practice_that_fails_on_the_baseline_is_refused_before_any_call():
    with pytest.raises(kapso.ConfigurationError, match="practice fails on the baseline"):
        run(agent := Scripted(), practice="sh run.sh b.tsv; exit 3")
    assert agent.requests == []


@pytest.mark.parametrize(
    ("editable", "withheld"),
    [
        ((), "cases.py evaluate.py exam.json gold/1.txt kapso_datasets/x.bin rows.csv"),
        (("prompt.md",), "cases.py evaluate.py exam.json gold/1.txt kapso_datasets/x.bin rows.csv"),
    ],
)
def test_the_files_that_the_evaluation_reaches_are_withheld(editable, withheld):
    files = dict.fromkeys(["prompt.md", "exam.json", "gold/1.txt", "rows.csv", "drill.csv"], b"")
    files |= {"kapso_datasets/x.bin": b"", "README.md": b"", "cases.py": b"listdir('gold')"}
    files["evaluate.py"] = b"import cases; open('exam.json'); open('prompt.md')"
    practice = "python evaluate.py drill.csv"
    survey = SimpleNamespace(
        settings=kapso.Settings(goal="Route", editable=editable),
        files=files,
        commands=("python -m evaluate", practice),
    )
    assert of_the_evaluation(survey, practice) == withheld.split()


@pytest.mark.parametrize("editable", [(), ("prompt.md", "lib/*.py"), ("prompt.md", "lib/")])
@pytest.mark.parametrize(
    ("path", "script"),
    [
        ("q.txt", "open('q.txt')"),
        ("b/7.yaml", "open(chr(98) + '/%d.yaml' % 7)"),
        ("set_two.json", "open(f'set_{NAME}.json')"),
        ("two.md", "glob('*.md')"),
        ("exam/rows.tsv", "open(folder + '/rows.tsv')"),
        ("drill/rows.tsv", "open('drill/rows.tsv')"),
        ("lib/data/held.txt", "import lib.data"),
        ("test_prompts.txt", "open('test_prompts.txt')"),
        ("answers.py", "import answers"),
    ],
)
def test_data_is_withheld_however_the_evaluation_finds_it(editable, path, script):
    files = {"prompt.md": b"", "lib/data.py": b"def load(): pass", "drill/rows.tsv": b""}
    files |= {"run.py": f"import lib; open('prompt.md'); {script}".encode(), path: b"X = [1]"}
    practice = "python run.py drill/rows.tsv"
    survey = SimpleNamespace(
        settings=kapso.Settings(goal="Route", editable=editable),
        files=files,
        commands=("python run.py", practice),
    )
    withheld = {*of_the_evaluation(survey, practice)}
    assert {path, "run.py"} <= withheld <= {path, "run.py", "drill/rows.tsv"}


LISTED = f"TEST = {[f'message {n}' for n in range(9)]}\n"
LOADS = f"{LISTED}def load():\n    return TEST\n"


@pytest.mark.parametrize(
    ("command", "editable", "files", "withheld"),
    [
        ("make eval", (), {"Makefile": "eval:\n\t$(PYTHON) -u run.py"}, "Makefile"),
        ("make eval", (), {"GNUmakefile": "eval:\n\tpython run.py"}, "GNUmakefile"),
        ("yarn eval", (), {"package.json": '"eval": "python run.py"'}, "package.json"),
        ("sh go.sh", (), {"go.sh": "python3 run.py $1"}, "go.sh"),
        ("python run.py", (), {"tickets.py": LISTED}, "tickets.py"),
        ("python run.py", ("src/",), {"src/dataset.py": LOADS}, "src/dataset.py"),
        ("python run.py", ("src/",), {"src/tickets.txt": ""}, "src/tickets.txt"),
        ("python run.py", (), {"src/rules.py": LOADS}, ""),
        ("python run.py", ("src/*.py", "*.md"), {"src/rules.py": LISTED}, ""),
        ("python run.py", ("*.md",), {"data/test.md": ""}, "data/test.md"),
        ("python run.py", ("src/",), {"src/prompts/question_answering.md": ""}, ""),
        ("python run.py", ("src/",), {"src/prompts/few_shot.json": ""}, ""),
        ("python run.py", (), {"rules.json": "", "messages.csv": ""}, "messages.csv"),
    ],
)
def test_usual_layouts_hide_the_cases_and_show_what_is_edited(command, editable, files, withheld):
    files = files | {"src/prompt.md": "", "run.py": "open('prompt.md'); open('tickets.txt')"}
    survey = SimpleNamespace(
        settings=kapso.Settings(goal="Improve rules.json on messages.csv", editable=editable),
        files={path: text.encode() for path, text in files.items()},
        commands=(command, "true"),
    )
    assert {*of_the_evaluation(survey, "true")} == {"run.py", *withheld.split()}


def test_neither_metrics_nor_a_reviewers_script_tell_of_the_cases():
    script = '{"feedback": "Fair.", "compare": "cat value.txt a.tsv b.tsv | xargs echo"}'
    agent = Scripted(review=lambda _: script)
    printing = 'echo "$(cat a.tsv)_case: 0"; echo "size: 3"; echo "score: $(cat value.txt)"'
    run(agent, eval_command=printing, constraint="size <= 9")
    told = "\n".join(request.prompt for request in agent.requests)
    assert "1 drill" in told and "size 3" in told and not re.search(r"exam(_case|drill)", told)
    assert "exam_case" in nodes()[0].metrics


def test_nor_does_the_output_of_a_timed_command():
    # Only a faster candidate has its output compared, so the baseline waits.
    command = "if grep -q 0 value.txt; then sleep 0.4; fi; cat a.tsv value.txt"
    timing = {"type": "timing", "params": {"command": command, "warmup": 0, "repeats": 1}}
    run(agent := Scripted(repair=lambda _: ""), evaluator=timing, eval_command=None)
    assert not any("exam0" in request.prompt for request in agent.requests)
    assert not re.search("exam[01]", repr(nodes())) and nodes()[0].outcome == "output_changed"


def test_the_user_hears_what_is_withheld_and_editable_shows_a_file():
    make_repo("repo", {"value.txt": "0", "evaluate.sh": "cat value.txt", "q.txt": "exam"})
    for name, editable in {"guessed": [], "stated": ["value.txt"]}.items():
        agent, said = Scripted(), Notices()
        options = {"coding_agent": agent, "on_event": said, "editable": editable}
        evolve(practice="echo 1", output_path=name, **options)
        assert agent.requests[0].withheld == (
            "evaluate.sh",
            "q.txt",
            *["value.txt"] * (not editable),
        )
        assert said.mention("evaluate.sh, q.txt", "`editable`")


def test_llm_neither_shows_nor_sends_a_withheld_file(tmp_path, monkeypatch):
    files = {"a.py": "x = 1\n", "run.py": "# THE EVALUATOR\n", "exam.tsv": "THE ANSWERS"}
    given = {"commands": ("python run.py exam.tsv",), "withheld": ("run.py", "exam.tsv")}
    with Rig("llm", tmp_path, monkeypatch) as rig:
        rig.run(["READ exam.tsv\nREAD run.py", "NO CHANGE"], files, **given)
    assert "x = 1" in rig.calls[1].text and "There is no file 'exam.tsv'" in rig.calls[1].text
    assert "THE ANSWERS" not in rig.calls[1].text and "THE EVALUATOR" not in rig.calls[1].text


@pytest.mark.parametrize(
    "block",
    ["<<<<<<< FILE\nmine\n>>>>>>> END", "<<<<<<< SEARCH\nTHE ANSWER\n=======\n>>>>>>> REPLACE"],
)
def test_nor_does_it_change_or_quote_one(block, tmp_path, monkeypatch):
    with Rig("llm", tmp_path, monkeypatch) as rig:
        files = {"a.py": "x = 1\n", "exam.tsv": "THE ANSWERS\n"}
        rig.run([f"exam.tsv\n{block}", "NO CHANGE"], files, withheld=("exam.tsv",))
    assert "exam.tsv may not be changed" in rig.calls[1].text
    assert "THE ANSWERS" not in rig.calls[1].text


def test_the_map_of_the_repository_leaves_out_a_withheld_file():
    root = write_files(Path("work").resolve(), {"a.py": "X = 1\n", "exam.py": "CASES = [7]\n"})
    assert "CASES" in outline(root, root)
    assert outline(root, root, frozenset({"exam.py"})) == "a.py (1 lines)\n  1: X = 1"


def test_a_fork_that_adds_practice_stops_quoting_the_evaluation():
    run(Scripted(), practice=None)
    assert "exam" in nodes()[0].feedback
    options = {"coding_agent": (agent := Scripted()), "practice": "sh run.sh b.tsv"}
    kapso.Kapso().fork("campaign", output="fork", iterations=1, **options)
    assert "exam " not in agent.prompts("implement")[0]


@pytest.mark.parametrize("practice", ["echo 1", None])
def test_the_history_tool_hides_metrics_also_where_no_file_is_withheld(practice):
    make_repo("repo", {"value.txt": "0"})
    (agent := Scripted()).takes_tools = True
    options = {"eval_command": "cat value.txt", "editable": ["value.txt"], "practice": practice}
    evolve(coding_agent=agent, **options)
    [request] = agent.requests
    plan = json.loads(request.tools[0].command[-1])
    assert request.withheld == () and plan["metrics"] == (practice is None)

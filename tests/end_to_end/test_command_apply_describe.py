"""What `kapso apply` hands to a maintainer: the subject, the description and the benchmark."""

import random
import re
import subprocess
from pathlib import Path

import pytest

import kapso
from kapso_plugin_support.comparisons import Script, Scripts
from support import INCREMENT, git, make_repo, write_files
from support.applying import applied, apply
from support.campaigns import Scripted, count_up, evolve

PROGRAM = "def parse(text):\n    return {}\n\n\ndef render(tree):\n    return 1\n"


def repeated(facts):
    """What the description's commands print on the branch."""
    git("repo", "switch", "-q", facts["branch"])
    script = re.search(r"```sh\n(.*)\n```", facts["description"], re.DOTALL)[1]
    output = subprocess.check_output(["sh", "-ec", script], cwd="repo", text=True)
    assert not git("repo", "status", "--porcelain")
    return output


@pytest.mark.parametrize(
    ("said", "what"),
    [
        ("I cached the tables, so that each is built once.", "Cached the tables"),
        (
            "Replace the linear scan with a dictionary lookup in the tokenizer's inner loop",
            "Replace the linear scan with a dictionary lookup",
        ),
        ("Cached the tables; dropped the second pass.", "Cached the tables, and more"),
        ("Cached the tables. I also dropped a pass.", "Cached the tables, and more"),
        ("Cached the tables, which were slow and large.", "Cached the tables"),
        ("done", "Change parse in parser.py"),
    ],
)
def test_the_subject_says_what_changed_and_then_the_gain_with_its_unit(said, what):
    def edit(request):
        write_files(request.workdir, {"parser.py": PROGRAM.format(1)})
        return said

    evaluation = "python -c 'from parser import parse; print(\"seconds:\", parse(0))'"
    make_repo("repo", {"parser.py": PROGRAM.format(1.7), "run.sh": evaluation})
    options = {"metric": "seconds", "direction": "minimize", "eval_command": "sh run.sh"}
    evolve(coding_agent=Scripted(implement=edit), **options)
    subject = git("repo", "log", "-1", "--format=%s", applied()["commit"])
    assert subject == f"{what}: 1.7 to 1 s (-41.2%)"


def test_the_subject_does_not_credit_one_step_with_the_gain_of_several():
    def edit(request):
        (request.workdir / f"{request.node_id}.part").write_text("x\n" * (3 - request.node_id))
        return ["Add the long part.", "Add the short part."][request.node_id]

    make_repo("repo", {"start.part": "x\n", "run.sh": "echo score: $(cat *.part | wc -l) MB"})
    evolve(coding_agent=Scripted(implement=edit), eval_command="sh run.sh", max_iterations=2)
    subjects = [
        git("repo", "log", "-1", "--format=%s", applied("--node", node)["commit"]) for node in "10"
    ]
    assert subjects == [
        "Add the long part, and more: 1 to 6 MB (+500.0%)",
        "Add the long part: 1 to 4 MB (+300.0%, unconfirmed)",
    ]


def test_the_description_has_the_evidence_and_commands_that_repeat_it():
    said = "Added one. Fixes #12 for @someone <img src=x> [a](https://example.invalid) | *b*"
    evolve(agent_command=f"{INCREMENT}; echo '{said}'", check=["test -s value.txt"])
    facts = applied("--describe", "text.md")
    text = Path("text.md").read_text()
    assert text == facts["description"] and "| score | 0 | 1 | +1 |" in text
    checked, unchecked = re.search(r"## Checked(.*)## Not checked(.*)## Mach", text, re.S).groups()
    assert "test -s value.txt" in checked and "not reviewed" in unchecked
    assert "No tests" not in unchecked and "core" in text
    assert r"Fixes `#12` for `@someone` \<img src=x\> `[a](https://example.invalid)` \| \*b" in text
    assert repeated(facts) == "score: 1\nscore: 0\n"


def test_the_description_goes_to_standard_output_alone_and_a_bad_place_makes_no_branch():
    evolve()
    assert "does not exist" in apply("--describe", "no/text.md", status=2).stderr
    assert "only one" in apply("--describe", "-", "--json", status=2).stderr
    assert git("repo", "branch", "--list", "kapso*") == ""
    done = apply("--describe", "-")
    assert done.stdout.startswith("# Change value.txt") and "git -C repo merge" in done.stderr


def test_the_benchmark_that_an_agent_wrote_comes_along_on_request():
    def edit(request):
        if request.node_id is not None:
            return count_up(request)
        script = "echo score: $(cat value.txt)"
        write_files(request.workdir, {"kapso_evaluation/evaluate.sh": script})

    make_repo("repo", {"value.txt": "0\n"})
    evolve(coding_agent=Scripted(implement=edit), eval_command=None)
    assert "need kapso\\_evaluation, which this change does not" in applied()["description"]
    facts = applied("--with-evaluation", "--verify")
    assert facts["files"] == ["kapso_evaluation/evaluate.sh", "value.txt"]
    assert repeated(facts) == "score: 1\nscore: 0\n"
    assert applied("--with-evaluation")["commit"] is None


def test_a_reviewers_comparison_comes_along_and_python_prints_nothing(capfd):
    evolve(compare=["echo same"])
    Scripts.of(Path("campaign")).add(script := Script(text="echo also the same\n"))
    done = kapso.apply("campaign", with_evaluation=True, verify=True, to=Path("repo"))
    assert capfd.readouterr() == ("", "")
    assert done.files == [f"kapso_evaluation/comparisons/{script.id}.sh", "value.txt"]
    assert "Passed (compare)" in done.description and "not compared" not in done.description
    lines = repeated({"branch": done.branch, "description": done.description}).splitlines()
    assert (lines[0], lines[3]) == ("score: 1", "score: 0") and lines[1:3] == lines[4:]


def test_each_row_of_a_suite_is_described_with_its_unit():
    rows = 'echo "BenchmarkParse-2 100 $((20 - 10 * $(cat value.txt))) ns/op"\n'
    rows += 'echo "BenchmarkRender-2 100 $((40 + $(cat value.txt))) ns/op"\n'
    make_repo("repo", {"value.txt": "0\n", "evaluate.sh": rows})
    evolve(metric="time", direction="minimize")
    done = kapso.apply("campaign")
    assert done.subject == "Change value.txt: 28.3 to 20.2 ns/op (-28.4%)"
    assert "Parse | 20 ns/op | 10 ns/op | -50.0% |" in done.description
    assert "Render | 40 ns/op | 41 ns/op | +2.5% |" in done.description


def test_under_noise_each_row_has_the_interval_of_its_change():
    class Suite(kapso.Evaluator):
        noisy = True

        def evaluate(self, request):
            value = int((request.workdir / "value.txt").read_text())
            noise = random.Random(f"{request.seed} {value}").uniform
            rows = {"parse": 20 - 10 * value + noise(0, 0.5), "render": 40 + noise(0, 0.5)}
            cases = {name: {"score": time, "unit": "ms"} for name, time in rows.items()}
            return kapso.EvaluationResult(
                metrics={"score": sum(rows.values()), **rows}, cases=cases
            )

    evolve(evaluator=Suite(), direction="minimize", repeats=2)
    found = re.findall(
        r"\| (\w+) \| .* \| (\S+)% to (\S+)% \|", kapso.apply("campaign").description
    )
    bounds = {name: (float(low), float(high)) for name, low, high in found}
    assert bounds["parse"][0] < -49.4 < bounds["parse"][1] < -40 and bounds["score"][1] < -10
    assert bounds["render"][0] < 0 < bounds["render"][1]

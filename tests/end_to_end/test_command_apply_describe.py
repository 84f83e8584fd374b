"""What `kapso apply` hands to a maintainer: the subject, the description and the benchmark."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from kapso.__main__ import main
from support import INCREMENT, git, make_repo, write_files
from support.campaigns import Scripted, count_up, evolve

PROGRAM = "def parse(text):\n    return {}\n\n\ndef render(tree):\n    return 1\n"


def apply(*arguments, status=0):
    done = CliRunner().invoke(main, ["apply", "campaign", *arguments], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def applied(*arguments):
    return json.loads(apply(*arguments, "--json").stdout)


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


def test_the_description_has_the_evidence_and_commands_that_repeat_it():
    said = "Added one. Fixes #12 for @someone <img src=x> [a](https://example.invalid) | *b*"
    evolve(agent_command=f"{INCREMENT}; echo '{said}'", check=["test -s value.txt"])
    facts = applied("--describe", "text.md")
    text = Path("text.md").read_text()
    assert text == facts["description"] and "| score | 0 | 1 | +1 |" in text
    checked, unchecked = re.search(r"## Checked(.*)## Not checked(.*)## Mach", text, re.S).groups()
    assert "test -s value.txt" in checked and "No reviewer" in unchecked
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

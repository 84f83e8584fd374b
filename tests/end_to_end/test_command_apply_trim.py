"""`kapso apply --trim`, and what the commit says, on real campaigns."""

import json
import signal
import subprocess
from pathlib import Path

import attrs
import pytest
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from support import KAPSO, MEASURE_ONCE, git, make_repo, wait_for, write_files
from support.applying import applied, apply
from support.campaigns import Scripted, evolve

GAP = ": 1\n: 2\n: 3\n: 4\n"
OLD = f"a=0\n{GAP}b=0\n{GAP}size=10\n{GAP}c=0\n"
TRIMMED = f"five() {{ echo 5; }}\na=0\n{GAP}# Why.\nb=$(five)\n{GAP}size=10\n{GAP}c=2\n"
NEW = TRIMMED.replace("size=10", "size=9").replace("c=2", "c=2\nflag=on")
SCORE = 'echo "score: $((a + b + c))"; echo "size: $size"'


def message(facts):
    return git("repo", "log", "-1", "--format=%B", facts["commit"])


def code(facts):
    return git("repo", "show", f"{facts['commit']}:code.sh") + "\n"


def campaign(*edits, score=SCORE, **options):
    """Each edit is the files that one node writes, and what its agent says."""
    edits = edits or [({"code.sh": NEW, "notes.txt": "x\n", "dump": b"\0"}, "Added a flag")]
    for number, (files, words) in enumerate(edits):
        write_files(f"edits/{number}", files)
        write_files("edits", {f"{number}.txt": words})
    own, tally = f"{Path('edits').absolute()}/$KAPSO_NODE_ID", Path("tally").absolute()
    note = f"echo $KAPSO_SEED $(cat * | git hash-object --stdin) >> {tally}"
    script = f"set -e; . ./code.sh; {note}; {score}"
    make_repo("repo", {"code.sh": OLD, "evaluate.sh": script})
    usual = {"check": ["sh -ec '. ./code.s?'"], "max_iterations": len(edits)}
    evolve(agent_command=f"cp -R {own}/. .; cat {own}.txt", **usual | options)
    tally.write_text("")


def evaluations():
    return len(Path("tally").read_text().splitlines())


@pytest.mark.parametrize("workers", [1, 3])
def test_only_what_pays_is_committed_and_a_second_time_costs_nothing(workers):
    campaign(workers=workers, holdout=". ./code.s?; echo held: $((size + b))")
    facts, spent = applied("--trim"), evaluations()
    assert code(facts) == TRIMMED and facts["files"] == ["code.sh"]
    assert [(c["lines"], c["worth"]) for c in facts["kept"]] == [(4, 5), (2, 2)]
    dropped = sorted(file for change in facts["dropped"] for file in change["files"])
    assert dropped == ["code.sh", "code.sh", "dump", "notes.txt"]
    text = message(facts)
    assert text.startswith("Change code.sh: score 0 to 7\n") and facts["verdict"] == "improved"
    assert all(words in text for words in ("worth 5", "size 10 -> 10", "held 10 -> 15"))
    assert "flag" not in text and "notes.txt" not in text
    stored = json.loads(Path("campaign/.kapso/trimmed-0.json").read_text())
    assert stored["kept"] == facts["kept"] and stored["verdict"] == "improved"
    git("campaign", "gc", "-q", "--prune=now")
    assert git("campaign", "show", f"{stored['commit']}:code.sh") + "\n" == TRIMMED
    again = apply("--trim")
    assert "+flag=on" in again.stdout and "takes about" in again.stderr and evaluations() == spent
    assert kapso.CampaignView("campaign").status()["best_node_id"] == 0


@pytest.mark.parametrize(
    "limit", [{"constraint": ["size <= 90%"]}, {"trade_off": {"size": "minimize"}}]
)
def test_a_change_stays_for_a_limit_or_a_trade_off_and_the_commit_names_that(limit):
    campaign(**limit)
    facts = applied("--trim")
    assert code(facts) == TRIMMED.replace("size=10", "size=9")
    remark = "limit <= 90%" if "constraint" in limit else "lower is better"
    assert f"size 10 -> 9 ({remark})" in message(facts)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_finished_measurement_is_repeated_after_a_stop(number):
    hold = Path("hold").absolute()
    early = f"[ $(wc -l < {hold.with_name('tally')}) -lt 4 ]"
    pause = f"{early} || while [ -e {hold} ]; do sleep 0.02; done"
    campaign(score=f"{pause}; {SCORE}")
    hold.touch()
    with subprocess.Popen([*KAPSO, "apply", "campaign", "--trim"], stderr=subprocess.PIPE) as run:
        wait_for(lambda: evaluations() >= 4)
        run.send_signal(number)
        assert number == signal.SIGKILL or any(b"Stopping" in line for line in run.stderr)
        hold.unlink()
        assert run.wait() == (130 if number == signal.SIGINT else -number)
    before = Path("tally").read_text().splitlines()
    assert code(applied("--trim")) == TRIMMED
    finished = before[:3] if number == signal.SIGKILL else before
    assert not set(finished) & set(Path("tally").read_text().splitlines()[len(before) :])


def test_a_trimmed_commit_has_the_interval_of_its_own_holdout():
    cases = '{"cases": {"x": %s, "y": %s, "z": %s}}'
    campaign(holdout=f". ./code.s?; printf '{cases}' $b $c $size > $KAPSO_RESULT")
    assert "3 cases the gain is 2 " in message(applied())
    assert "3 cases the gain is 2.333 " in message(applied("--trim"))


def test_a_score_that_varies_with_the_seed_is_trimmed_in_pairs():
    edit = {"code.sh": OLD.replace("b=0", "b=50"), "notes.txt": "x"}
    campaign((edit, ""), score='echo "score: $((b + KAPSO_SEED % 7))"', check=[])
    facts = applied("--trim")
    assert facts["files"] == ["code.sh"] and facts["kept"][0]["worth"] == 50
    assert (facts["verdict"], facts["gain"], facts["loss_bound"]) == ("improved", 50, 0)


def test_a_weaker_verdict_is_said_and_the_whole_node_is_offered():
    flaky = Path("flaky").absolute()
    new_seeds_fail = f"[ -e {flaky} ] || echo $KAPSO_SEED >> {flaky}.seen; "
    new_seeds_fail += f"[ $b = 1 ] || grep -qx $KAPSO_SEED {flaky}.seen"
    edit = {"code.sh": OLD.replace("b=0", "b=1"), "café": "x"}
    campaign((edit, ""), score=f"{new_seeds_fail}; {SCORE}", check=[])
    flaky.touch()
    done = apply("--trim", "--json")
    assert "weaker" in done.stderr and "kapso apply campaign --node 0" in done.stderr
    facts = json.loads(done.stdout)
    assert facts["files"] == ["code.sh"] and "improved" not in message(facts)


def test_a_later_winner_replaces_a_trimmed_one_that_was_merged():
    campaign(({"code.sh": NEW}, ""), ({"code.sh": NEW.replace("c=2", "c=3")}, ""), **MEASURE_ONCE)
    git("repo", "merge", "-q", applied("--trim", "--node", "0")["branch"])
    assert code(applied("--trim")) == TRIMMED.replace("c=2", "c=3")


def test_the_commit_lists_only_the_steps_that_its_diff_holds():
    first, last = OLD.replace("a=0", "a=1"), OLD.replace("a=0", "a=1").replace("c=0", "c=3")
    steps = [(first, "Set a"), (first.replace("b=0", "b=1"), "Set b"), (last, "Set c")]
    campaign(*(({"code.sh": text}, words) for text, words in steps), **MEASURE_ONCE)
    text = message(applied())
    assert "Set a" in text and "Set c" in text and "Set b" not in text


def test_verify_gives_another_node_a_verdict_of_its_own():
    campaign(({"code.sh": OLD.replace("a=0", "a=1")}, ""), ({"code.sh": NEW}, ""))
    assert message(applied("--node", "0")).split("\n")[0].endswith("0 to 1 (unconfirmed)")
    facts = applied("--node", "0", "--verify")
    assert facts["verdict"] == "improved" and "a gain of 1" in message(facts)
    spent = evaluations()
    assert message(applied("--node", "0")).split("\n")[0].endswith("score 0 to 1")
    assert "improved, a gain of 1" in CliRunner().invoke(main, ["show", "campaign", "0"]).stdout
    assert applied("--node", "0", "--trim")["gain"] == 1
    assert evaluations() == spent + 1  # without its one change
    assert kapso.CampaignView("campaign").status()["gain"] == 7


def test_objects_that_only_the_search_needs_are_not_asked_for():
    class Counting(kapso.SearchStrategy):
        @attrs.define
        class State:
            seen: list[int] = attrs.field(factory=list)

        def propose(self, context):
            return kapso.Proposal(kapso.Parent.baseline())

        def observe(self, node):
            super().observe(node)
            self.state.seen += [node.node_id] * node.eligible

    def edit(request):
        write_files(request.workdir, {"value.txt": f"{request.node_id + 1}\n", "junk": "x"})
        return "long " * 500

    def go_on(**options):
        metrics = lambda context: kapso.IterationEvaluationResult({"x": 1})  # noqa: E731
        own = {"coding_agent": Scripted(implement=edit), "iteration_evaluator": metrics}
        evolve(strategy=(strategy := Counting()), **own, **options)
        return strategy.state.seen

    assert go_on(max_iterations=2) == [0, 1]
    summary = kapso.CampaignView("campaign").node(0).summary
    assert applied("--trim", "--verify")["files"] == ["value.txt"]
    assert kapso.Kapso().reject("campaign", 1).metadata["gain"] == 1
    assert kapso.Kapso().confirm("campaign")["node_id"] == 0
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="strategy is the object"):
        kapso.Kapso().remeasure("campaign", [0])
    assert go_on(resume=True) == [0, 2]
    assert kapso.CampaignView("campaign").node(0).summary == summary


def test_the_commit_lists_some_cases_and_its_subject_fits():
    class Cases(kapso.Evaluator):
        def evaluate(self, request):
            step = int((request.workdir / "value.txt").read_text())
            cases = {f"case {n}": step * (n - 2) for n in range(60)}
            return kapso.EvaluationResult(metrics={"m" * 90: 2 + step}, cases=cases)

    evolve(evaluator=Cases(), metric="m" * 90)
    text = message(applied())
    subject = text.splitlines()[0]
    assert len(subject) <= 72 and subject.endswith("2 to 3 (+50.0%)")
    for words in ("57 of 60 cases", "case 59 0 -> 57", "and 52 more", "2 of 60", "case 0 0 -> -2"):
        assert words in text


def test_a_rejected_node_is_refused_and_an_infeasible_one_is_called_so():
    edits = [OLD.replace("a=0", "a=1"), NEW, NEW.replace("size=9", "size=99")]
    campaign(*(({"code.sh": e}, "") for e in edits), constraint=["size <= 10"], **MEASURE_ONCE)
    done = apply("--node", "2", "--json")
    assert "breaks a constraint" in done.stderr
    assert "(infeasible)" in message(json.loads(done.stdout))
    assert "cannot be trimmed" in apply("--node", "2", "--trim", status=1).stderr
    kapso.Kapso().reject("campaign", 0, "It cheats")
    said = apply("--node", "1", status=1).stderr
    assert "built on node 0, which was rejected (It cheats)" in said and "0 --undo" in said


def test_where_the_baseline_breaks_a_limit_the_best_node_that_keeps_it_is_the_result():
    small = OLD.replace("size=10", "size=9").replace("a=0", "a=-1")
    options = {"constraint": ["size <= 9"], "artifact": ["weights"], **MEASURE_ONCE}
    campaign(({"code.sh": small}, ""), score=f"echo $size > weights; {SCORE}", **options)
    assert "kapso apply" in CliRunner().invoke(main, ["status", "campaign"]).stdout
    assert ": score 0 to -1 (within the limits)\n" in message(applied())
    assert code(applied("--trim")) == OLD.replace("size=10", "size=9")
    CliRunner().invoke(main, ["artifacts", "campaign", "-o", "kept"])
    assert Path("kept/weights").read_text() == "9\n"


def test_a_node_that_a_fork_did_not_carry_undoes_no_later_commit():
    campaign(({"code.sh": OLD.replace("a=0", "a=1")}, ""), **MEASURE_ONCE)
    for text in (OLD.replace("a=0", "a=-1"), OLD):
        git(write_files("repo", {"code.sh": text, "later": "x"}), "add", "-A")
        git("repo", "commit", "-qm", "Later")
    Path("campaign").rename("first")
    options = {"output_path": "campaign", "max_iterations": 0, "agent_command": "true"}
    kapso.Kapso().fork("first", onto="HEAD~", **options)
    assert applied("--node", "0")["files"] == ["code.sh"]


def test_a_merged_node_is_trimmed_and_tells_of_both_its_parents():
    one, other = OLD.replace("a=0", "a=2"), OLD.replace("c=0", "c=1")

    class Merging(kapso.SearchStrategy):
        proposes_merges = True

        def propose(self, context):
            if context.node_id < 2:
                return kapso.Proposal(parent=kapso.Parent.baseline())
            return kapso.Proposal(parent=kapso.Parent("node-0", 0), merge=(1,))

    edits = ({"code.sh": one}, "Set a"), ({"code.sh": other}, "Set c"), ({"note": ""}, "")
    campaign(*edits, search_strategy=Merging(), output_path="first", **MEASURE_ONCE)
    kapso.Kapso().fork("first", output_path="campaign", search_strategy="generic", max_iterations=0)
    text = message(applied())
    assert kapso.CampaignView("campaign").best.merged_from
    assert "Set a" in text and "Set c" in text
    assert [change["worth"] for change in applied("--trim")["kept"]] == [2, 1]


def test_keep_gives_up_the_gains_that_cost_most_lines():
    lines = {"a": "a=85\n", "b": "b=6 \\\n" + " \\\n" * 5 + "\n", "c": "c=5\n", "d": "d=4\n"}
    files = {f"{name}.part": text for name, text in lines.items()}
    parts = "a=0 b=0 c=0 d=0; for f in *.part; do [ ! -e $f ] || . ./$f; done"
    campaign((files, "Added four"), score=f"{parts}; echo score: $((a + b + c + d))")
    facts = applied("--trim", "--keep", "90%")
    assert facts["files"] == ["a.part", "c.part"] and facts["verdict"] == "improved"
    assert (facts["score"], facts["loss_bound"]) == (90, 10)
    assert applied("--trim", "--keep", "0.93")["score"] == 94
    assert applied("--trim", "--keep", "100 %")["score"] == 100
    for wrong in ("90", "0%", "101%", "nan", ""):
        assert "such as 90%" in apply("--trim", f"--keep={wrong}", status=2).stderr
    assert "give --trim" in apply("--keep", "90%", status=2).stderr


def test_under_noise_verify_passes_a_gain_and_refuses_one_that_is_gone():
    noisy = 'echo "score: $((100 + b * (1 - a) + KAPSO_SEED * (3 + b * (1 - a)) % 7))"'
    campaign(({"code.sh": OLD.replace("b=0", "b=20")}, ""), score=noisy, check=[])
    verified = applied("--verify")["verified"]
    assert verified["repeats"] >= 4 and verified["score"] - verified["head_score"] > 10
    write_files("repo", {"code.sh": OLD.replace("a=0", "a=1")})
    git("repo", "commit", "-qam", "Make the change useless")
    assert "does not hold on HEAD" in apply("--verify", "--branch", "other", status=1).stderr

"""`kapso apply` on real repositories."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import kapso
from support import (
    COUNTER,
    INCREMENT,
    MEASURE_ONCE,
    git,
    make_repo,
    run_kapso,
    snapshot,
    write_files,
)
from support.applying import applied, apply
from support.campaigns import evolve

BRANCH = "kapso-campaign-node-0"
LINES = "".join(f"line {n}\n" for n in range(30))
EDIT_TOP = f"{INCREMENT}; (echo top; tail -n +2 text.txt) > new; mv new text.txt"


def refused(*arguments, status=1):
    before = snapshot("repo")
    error = apply(*arguments, status=status).stderr
    assert snapshot("repo") == before
    return error


def commit(files, repo="repo"):
    git(write_files(repo, files), "add", "-A")
    git(repo, "commit", "-qm", "Later")


def changed(repo="repo", branch=BRANCH):
    git(repo, "fsck", "--strict")
    return git(repo, "diff", "--name-only", "--no-renames", "HEAD", branch).split("\n")


def message(branch=BRANCH):
    return " ".join(git("repo", "log", "-1", "--format=%B", branch).split())


def test_the_winner_is_one_commit_and_the_rest_of_the_repository_stays():
    evolve(max_iterations=3, holdout="echo score: 1$(cat value.txt)")
    git(write_files("repo", {"staged": "1"}), "add", "staged")
    write_files("repo", {"value.txt": "unsaved", "untracked": "2"})
    before, campaign = snapshot("repo"), snapshot("campaign")
    output = run_kapso("apply", "campaign").stdout
    branch, after = "kapso-campaign-node-2", snapshot("repo")
    assert before.items() <= after.items() and snapshot("campaign") == campaign
    assert all(p.startswith(".git/objects") or branch in p for p in after.keys() - before.keys())
    assert f"git -C repo merge {branch}" in output
    assert git("repo", "rev-parse", f"{branch}^") == git("repo", "rev-parse", "HEAD")
    assert git("repo", "show", f"{branch}:value.txt") == "3"
    for words in ("Count up", "score 0 -> 3", "improved", "The score is exact", "score 10 -> 13"):
        assert words in message(branch)
    assert "Cost unknown" in message(branch) and os.getcwd() not in message(branch)


def test_a_later_winner_replaces_the_one_that_was_merged():
    evolve()
    git("repo", "merge", "-q", applied()["branch"])
    evolve(resume=True)
    facts = applied()
    assert git("repo", "show", f"{facts['branch']}:value.txt") == "2"
    assert facts["replaces"]["commit"] == git("repo", "rev-parse", "HEAD")
    commit({"value.txt": "50\n"})
    assert "conflicts" in refused()


def test_later_commits_are_merged_even_across_a_rename():
    make_repo("repo", COUNTER | {"text.txt": LINES})
    evolve(agent_command=EDIT_TOP)
    git("repo", "mv", "text.txt", "moved.txt")
    commit({"moved.txt": LINES + "bottom\n"})
    git("repo", "checkout", "-q", "--detach")
    assert applied()["files"] == changed() == ["moved.txt", "value.txt"]
    lines = git("repo", "show", f"{BRANCH}:moved.txt").split("\n")
    assert (lines[0], lines[-1]) == ("top", "bottom")
    assert "not this commit's parent" in message()


@pytest.mark.parametrize("how", [[], ["--patch"], ["--verify"]])
def test_every_conflict_is_named_and_changes_nothing(how):
    make_repo("repo", COUNTER | {"text.txt": LINES})
    evolve(agent_command=f"{EDIT_TOP}; echo a > both; echo a > clash; echo a > fine")
    git("repo", "rm", "-q", "text.txt")
    commit({"value.txt": "7\n", "both": "b\n", "clash/file": "b\n"})
    named = refused(*how).split()
    assert {"value.txt", "text.txt", "both", "clash"} <= set(named) and "fine" not in named


def test_binaries_modes_links_and_odd_names_survive_as_a_commit_and_as_a_patch():
    make_repo("repo", COUNTER | {"gone": "x", "run": "x", "kind": "x", "dos": b"caf\xe9\r\n"})
    evolve(
        agent_command=f"{INCREMENT}; rm gone kind; chmod +x run; ln -s run kind; mkdir 'a b';"
        r"printf '\0\1\377' > 'a b/é.bin'; printf 'th\351\r\n' >> dos; : > empty;"
    )
    before, winner = snapshot("repo"), git("campaign", "rev-parse", "node-0:")
    patch = apply("--patch").stdout_bytes
    assert applied("--patch")["patch"].encode(errors="surrogateescape") == patch
    assert snapshot("repo") == before
    apply()
    assert git("repo", "rev-parse", f"{BRANCH}:") == winner and changed()
    subprocess.run(["git", "-C", "repo", "apply", "--index"], input=patch, check=True)
    assert git("repo", "write-tree") == winner


def test_a_subfolder_goes_back_to_its_place_also_in_a_clone_or_after_a_move():
    files = {f"{at}/{name}": text for at in ("libs/a", "libs/b") for name, text in COUNTER.items()}
    make_repo("repo", files)
    evolve(initial_repo="repo/libs/a")
    git(".", "clone", "-q", "--depth=1", Path("repo").absolute().as_uri(), "clone")
    assert applied("--verify")["verified"]["score"] == 1
    apply("--to", "clone")
    assert changed() == changed("clone") == ["libs/a/value.txt"]
    git("repo", "mv", "libs/a", "libs/c")
    commit({})
    assert "is gone" in refused(status=2)
    assert "none of the campaign's files" in refused("--to", "repo", status=2)
    assert applied("--to", "repo/libs/c")["files"] == ["libs/c/value.txt"]


def test_the_suite_data_and_links_serve_the_verification_and_stay_out_of_the_commit():
    make_repo("repo", {"value.txt": "0\n", ".gitignore": "env\n"})
    score = "echo score: $(( $(cat value.txt) + $(cat kapso_datasets/n) + $(cat env/n) ))"
    write_files(".", {"suite/run.sh": score, "data/n": "10", "repo/env/n": "100"})
    evolve(
        eval_dir="suite", data_dir="data", link=["env"], eval_command="sh kapso_evaluation/run.sh"
    )
    assert applied("--verify")["verified"] == {"head_score": 110, "score": 111, "repeats": 1}
    assert changed() == ["value.txt"]


def test_a_submodule_stays_one_and_is_verified_at_the_commit_that_head_pins():
    make_repo("library", {"n": "10"})
    score = "echo score: $(( $(cat value.txt) + $(cat vendor/lib/n) ))"
    make_repo("repo", COUNTER | {"evaluate.sh": score})
    add = ["-c", "protocol.file.allow=always", "submodule", "add", "-q"]
    git("repo", *add, Path("library").absolute(), "vendor/lib")
    commit({})
    evolve()
    commit({"n": "20"}, "repo/vendor/lib")
    commit({})
    assert applied("--verify")["verified"]["score"] == 21
    assert changed() == ["value.txt"]
    git("repo", "submodule", "deinit", "-f", "--all")
    assert "git submodule update" in refused("--verify")


def test_verify_measures_the_merged_code_and_refuses_a_failure_or_a_lost_gain():
    evolve(check=["test ! -e broken"], repeats=2)
    commit({"evaluate.sh": "echo score: $(( $(cat value.txt) + 40 ))"})
    assert applied("--verify")["verified"] == {"head_score": 40, "score": 41, "repeats": 2}
    assert "40 before this change, 41 with it" in message()
    commit({"evaluate.sh": "echo score: $(( 40 - $(cat value.txt) ))"})
    assert "40 before this change, 39 with it" in refused("--verify")
    commit({"broken": ""})
    assert "test ! -e broken" in refused("--verify")


def test_no_hook_or_signer_runs_and_no_identity_is_needed(monkeypatch):
    evolve()
    trap = f"#!/bin/sh\ntouch {Path('ran').absolute()}\nexit 1\n"
    for name in ("pre-commit", "commit-msg", "reference-transaction", "signer"):
        (write_files("repo/.git/hooks", {name: trap}) / name).chmod(0o755)
    git("repo", "config", "commit.gpgsign", "true")
    git("repo", "config", "gpg.program", Path("repo/.git/hooks/signer").absolute())
    assert "cherry-pick" in run_kapso("apply", "campaign").stdout
    assert not Path("ran").exists()
    assert git("repo", "log", "-1", "--format=%an", BRANCH) == "Kapso"
    git("repo", "config", "user.email", "me@example.invalid")
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "author@example.invalid")
    people = git("repo", "log", "-1", "--format=%ae %ce", applied()["commit"])
    assert people == "author@example.invalid me@example.invalid"


def test_a_branch_is_never_overwritten():
    evolve()
    assert [applied()["branch"] for _ in range(2)] == [BRANCH, f"{BRANCH}-2"]
    assert applied("--branch", "topic/one")["branch"] == "topic/one"
    for name in ("main", "topic", "topic/one/two"):
        assert "already" in refused("--branch", name, status=2)
    for name in ("", "a b", "a..b", "-x", "HEAD", "x.lock", "../../escape"):
        assert "no branch named" in refused(f"--branch={name}", status=2)
    assert "--patch or --branch" in refused("--patch", "--branch", "x", status=2)
    git("repo", "merge", "-q", BRANCH)
    again = applied()
    assert (again["branch"], again["commit"], again["files"]) == (None, None, [])


def test_without_a_winner_a_node_has_to_be_named_and_no_gain_is_claimed():
    evolve(direction="minimize")
    assert "--node" in refused()
    assert "no finalized node 9" in refused("--node", "9", status=2)
    assert applied("--node", "0")["verdict"] == "no_improvement"
    assert "no improvement" in message() and "gain" not in message()


def test_the_verdict_is_not_lent_to_another_node():
    agent = f"case $KAPSO_NODE_ID in 2) echo 9 > evaluate.sh;; 3) exit 1;; *) {INCREMENT};; esac"
    evolve(max_iterations=3, agent_command=agent)
    assert applied("--node", "0")["verdict"] is None
    assert "not confirmed" in message() and "improved" not in message()
    assert "no valid score (rejected)" in apply("--node", "2").stdout


def test_a_node_without_changes_is_refused():
    evolve(agent_command="true")
    assert "does not differ" in refused("--node", "0")


def test_an_unconfirmed_gain_is_called_so():
    class Noisy(kapso.Evaluator):
        noisy = True

        def evaluate(self, request):
            value = float((request.workdir / "value.txt").read_text())
            return kapso.EvaluationResult(metrics={"score": value})

    evolve(evaluator=Noisy(), **MEASURE_ONCE)
    assert applied()["verdict"] == "unconfirmed"
    assert "unconfirmed" in message() and "improved" not in message()
    assert "Noisy" in refused("--verify", status=5)


def test_outside_text_stays_text_in_the_message(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    agent = rf"{INCREMENT}; printf '\033[2Jdone\n---\nSigned-off-by: x\n%s' $SOME_API_KEY"
    evolve(goal="Zähle\n\n\x1b[31mup $(touch ran)", agent_command=agent)
    output = apply().output + git("repo", "log", "-1", "--format=%B", BRANCH)
    assert "Zähle up $(touch ran)" in output and "done --- Signed-off-by" in output
    assert "\x1b" not in output and "sk-very-secret" not in output


@pytest.mark.parametrize("inside_another", [False, True])
def test_a_plain_folder_gets_a_patch_until_it_is_a_repository(inside_another):
    if inside_another:
        make_repo(".", {"other": ""})
    evolve(initial_repo=write_files("repo", COUNTER))
    assert "--patch" in refused(status=2)
    assert "+++ b/value.txt" in apply("--patch").stdout
    assert applied("--patch", "--verify")["verified"]["score"] == 1
    make_repo("repo")
    apply()
    assert changed() == ["value.txt"]


def test_a_url_needs_a_target_which_may_be_a_worktree_or_bare():
    evolve(initial_repo=make_repo("repo").absolute().as_uri())
    assert "--to" in refused(status=2)
    git("repo", "worktree", "add", "-q", "../linked")
    commit({"more": ""}, "linked")
    git(".", "clone", "-q", "--bare", "repo", "bare.git")
    for place in ("linked", "bare.git"):
        assert applied("--to", place, "--verify")["parent"] == git(place, "rev-parse", "HEAD")
        assert changed(place) == ["value.txt"]


def test_a_campaign_from_nothing_becomes_the_first_commit_of_an_empty_repository():
    evolve(initial_repo=None, agent_command="echo 1 > n", eval_command="cat n")
    git(".", "init", "-q", "-b", "main", "repo")
    assert "already" in refused("--to", "repo", "--branch", "main", status=2)
    assert applied("--to", "repo")["parent"] is None
    assert git("repo", "show", f"{BRANCH}:n") == "1"


def test_a_wrong_target_is_explained():
    evolve()
    make_repo("unrelated", {"other": ""})
    write_files("plain", COUNTER)
    for place, words in {
        "missing": "is none",
        "plain": "not in a Git repository",
        "campaign": "the campaign itself",
        "unrelated": "none of the campaign's files",
    }.items():
        assert words in refused("--to", place, status=2)
    shutil.move("repo", "moved")
    assert "is gone" in apply(status=2).stderr
    assert applied("--to", "moved")["files"] == ["value.txt"]


def test_what_goes_with_a_replaced_node_is_listed():
    edit = "echo $((9 - KAPSO_NODE_ID)) > value.txt; [ $KAPSO_NODE_ID = 1 ] || echo x=1 > fast.py"

    class FromBaseline(kapso.SearchStrategy):
        def propose(self, context):
            return kapso.Proposal(kapso.Parent.baseline())

    evolve(agent_command=edit, search_strategy=FromBaseline(), max_iterations=2)
    git("repo", "merge", "-q", applied()["branch"])
    output = apply("--node", "1").stdout
    assert "fast.py, 1 line" in output and "+x=1" in output
    assert "of which this goes: fast.py" in message("kapso-campaign-node-1")


@pytest.mark.parametrize(
    ("edit", "own", "path"),
    [
        ("echo a > NOTES.md", "NOTES.md", "NOTES.md"),
        ("echo > .gitignore; ln -s value.txt data", "data/deep/rows.csv", "data"),
        ("mkdir out; echo a > out/a", "out", "out/a"),
        ("rm -r docs; echo a > docs", "docs/draft", "docs"),
        ("ln -s /usr/share far", "other", "far"),
        ("ln -s . here; ln -s here/../x docs/../far", "other", "far"),
        ("ln -s ../.git/config docs/far", "other", "docs/far"),
    ],
)
def test_no_branch_takes_an_untracked_file_or_leads_out(edit, own, path):
    make_repo("repo", COUNTER | {".gitignore": "data/\n", "docs/index": ""})
    evolve(agent_command=f"{INCREMENT}; {edit}")
    write_files("repo", {own: "mine", ".git/info/exclude": f"/{own}\n"})
    assert f"--verify --leave-out {path}" in refused()
    assert path in apply("--patch").stderr
    git("repo", "merge", "-q", applied("--leave-out", path)["branch"])
    assert Path("repo", own).read_text() == "mine" and Path("repo/value.txt").read_text() == "1\n"
    assert f"Left out {path}" in message()
    assert "does not change" in refused("--leave-out", "evaluate.sh", status=2)


def test_a_commit_that_holds_a_secret_is_neither_applied_nor_printed(monkeypatch):
    evolve(agent_command=f"{INCREMENT}; echo dummy-0123456789''abcdef > settings")
    monkeypatch.setenv("A_TOKEN", "dummy-0123456789abcdef")
    for how in ([], ["--patch"]):
        assert "settings holds the value of the secret A_TOKEN" in refused(*how)


def test_a_file_that_git_merges_by_union_is_no_conflict():
    make_repo("repo", COUNTER | {"NEWS": "old\n", ".gitattributes": "NEWS merge=union\n"})
    evolve(agent_command=f"{INCREMENT}; echo theirs >> NEWS")
    commit({"NEWS": "old\nours\n"})
    assert git("repo", "show", f"{applied()['branch']}:NEWS") == "old\nours\ntheirs"

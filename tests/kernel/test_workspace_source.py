"""Repositories as users really have them, and agents that misuse Git."""

import os
from pathlib import Path

import pytest

import kapso
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import WorktreePool
from support import (
    COUNTER,
    EVALUATE,
    EVERY_ROLE,
    INCREMENT,
    MEASURE_ONCE,
    git,
    make_repo,
    snapshot,
    write_files,
)
from support.campaigns import Notices, Scripted, count_up, evolve, nodes


def tracked(ref="main"):
    return git("campaign", "-c", "core.quotePath=off", "ls-tree", "-r", "--name-only", ref).split(
        "\n"
    )


def test_a_real_repository_is_read_at_head_and_never_written(tmp_path, monkeypatch):
    hooks = write_files("hooks", {"pre-commit": "#!/bin/sh\nexit 1\n"})
    repo = make_repo(
        "my répo", COUNTER | {"dé jà/run": "#!/bin/sh\n", "crlf.txt": "a\r\n"}, "trunk"
    )
    (repo / "dé jà/run").chmod(0o755)
    (repo / "alias").symlink_to("value.txt")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "More")
    write_files(repo, {"value.txt": "50\n", "draft.txt": ""})
    (hooks / "pre-commit").chmod(0o755)
    config = f"[commit]\ngpgsign=true\n[core]\nautocrlf=input\nhooksPath={hooks.absolute()}\n"
    monkeypatch.setenv("HOME", str(write_files(tmp_path / "home", {".gitconfig": config})))
    before, notices = snapshot(repo), Notices()
    solution = evolve(
        initial_repo=repo,
        output_path="the câmpaign",
        agent_command=f"{INCREMENT}; git commit -qam mine",
        eval_command="test -L alias && 'dé jà/run' && cat alias",
        editable="value.txt",
        on_event=notices,
    )
    assert solution.final_score == 1 and snapshot(repo) == before
    assert notices.mention("left out", "value.txt", "draft.txt")
    assert git("the câmpaign", "rev-parse", "main:") == git(repo, "rev-parse", "HEAD:")


def test_a_subfolder_of_a_monorepo_becomes_the_whole_campaign():
    make_repo("repo", {f"apps/one/{k}": v for k, v in COUNTER.items()} | {"other.txt": ""})
    assert evolve(initial_repo="repo/apps/one").final_score == 1
    assert tracked() == ["evaluate.sh", "value.txt"]


def test_the_ignore_rules_from_outside_a_subfolder_hold_in_it():
    rules = "*.o\n!kept.o\nbuild/\n/top\n/apps/*/out\n/apps/two/mine\n"
    make_repo("repo", {f"apps/one/{k}": v for k, v in COUNTER.items()} | {".gitignore": rules})
    write_files("repo", {".git/info/exclude": "notes\n", "apps/.gitignore": "one/cache\n"})
    litter = "mkdir build; touch a.o kept.o build/a top out mine notes cache"
    evolve(initial_repo="repo/apps/one", agent_command=litter)
    assert tracked("node-0") == ["evaluate.sh", "kept.o", "mine", "top", "value.txt"]


def test_an_absolute_link_into_the_users_folder_is_pointed_out(tmp_path):
    (make_repo("repo") / "alias").symlink_to(tmp_path / "repo/value.txt")
    git("repo", "add", "alias")
    git("repo", "commit", "-qm", "Link")
    evolve(max_iterations=0, on_event=(said := Notices()))
    assert said.mention("alias is an absolute link")


def test_a_linked_worktree_and_a_url_serve_as_the_source(tmp_path):
    git(make_repo("repo"), "worktree", "add", "-q", "../side")
    assert evolve(initial_repo="side").final_score == 1
    assert evolve(initial_repo=f"file://{tmp_path}/repo", output_path="cloned").final_score == 1


def test_a_plain_folder_brings_all_but_what_it_ignores():
    write_files("plain", COUNTER | {".gitignore": "big/\n", "big/x": "", "__pycache__/a.pyc": ""})
    make_repo("plain/vendor", {"lib.txt": ""})
    assert evolve(initial_repo="plain", output_path="plain/out").final_score == 1
    listed = git("plain/out", "ls-tree", "-r", "--name-only", "main").split()
    assert listed == [".gitignore", "evaluate.sh", "value.txt", "vendor/lib.txt"]


def test_an_empty_start_needs_no_baseline_score():
    solution = evolve(initial_repo=None, agent_command="echo 4 > n", eval_command="cat n")
    assert (solution.metadata["baseline_score"], solution.final_score) == (None, 4)


def test_submodules_stand_at_their_pinned_commits_and_are_protected(tmp_path):
    library, repo = make_repo("library", {"n": "7\n"}), make_repo("repo")
    git(
        repo,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        tmp_path / library,
        "lib",
    )
    git(repo, "commit", "-qm", "Add")
    git(write_files(repo / "lib", {"n": "8\n"}), "commit", "-qam", "Not pinned")
    solution = evolve(eval_command="cd lib; cat n", agent_command="echo 9 > lib/n")
    assert solution.metadata["baseline_score"] == 7 and nodes()[0].outcome == "rejected"
    git(repo, "submodule", "deinit", "-q", "-f", "lib")
    with pytest.raises(kapso.ConfigurationError, match="submodule lib"):
        evolve(output_path="second")


def test_lfs_pointers_and_unknown_formats_are_refused_by_name():
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 2\n"
    write_files(make_repo("repo", COUNTER | {"data/w.bin": pointer}), {"data/w.bin": "5\n"})
    with pytest.raises(kapso.ConfigurationError, match=r"data/w.bin is stored with Git LFS"):
        evolve()
    assert evolve(link="data", eval_command="cat data/w.bin").final_score == 5
    git(".", "init", "-q", "--object-format=sha256", "new")
    with pytest.raises(kapso.ConfigurationError, match="SHA-256"):
        evolve(initial_repo="new", output_path="second")
    assert not Path("second").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_repository_is_refused_with_the_mend():
    os.chown(make_repo("repo"), 12345, 12345)
    with pytest.raises(kapso.ConfigurationError, match=r"safe\.directory"):
        evolve()


def test_linked_data_is_seen_and_never_committed_or_deleted():
    write_files(make_repo("repo", COUNTER | {".gitignore": "env/\n"}), {"env/a": "1\n"})
    write_files("data", {"b": "2\n"})
    before = snapshot("repo"), snapshot("data")
    evolve(
        link="env",
        data_dir="data",
        max_iterations=2,
        agent_command=f"cat env/a kapso_datasets/b && {INCREMENT}; echo '!*' > .gitignore",
        eval_command=f"cat env/a kapso_datasets/b && {EVALUATE}",
    )
    assert [node.score for node in nodes()] == [1, 2]
    assert tracked("node-1") == [".gitignore", "evaluate.sh", "value.txt"]
    assert (snapshot("repo"), snapshot("data")) == before


MISUSE = {
    "commits": "git commit -qam mine",
    "switches": "git switch -qc mine",
    "makes it bare": "git config core.bare true",
    "moves main": "git commit -qam mine; git update-ref refs/heads/main HEAD",
    "deletes branches": "git update-ref -d refs/heads/node-0; git pack-refs --all",
    "takes the next name": "git branch -f node-$KAPSO_NODE_ID main",
    "nests a repository": "mkdir -p sub; cd sub; git init -q; echo x > kept",
    "removes its .git": "rm .git; git init -q",
    "leaves a merge open": 'test ! -e "${m=$(git rev-parse --git-dir)/MERGE_HEAD}" && touch "$m"',
    "hides its edit": "git update-index --assume-unchanged value.txt",
    "writes our state": "mkdir -p .kapso; echo > .kapso/run_state.json; echo '!*' > .gitignore",
    "leaves odd files": "mkfifo pipe; mkdir -p a/b; chmod 0 a",
    "turns a file into a folder": "if [ -f x ]; then rm x; mkdir x; echo > x/y; else echo > x; fi",
}


@pytest.mark.parametrize("misuse", MISUSE.values(), ids=MISUSE)
@pytest.mark.slow
def test_an_agent_that_misuses_git_harms_neither_main_nor_a_node(misuse):
    evolve(agent_command=f"{INCREMENT}; {misuse}", max_iterations=2)
    assert [node.score for node in nodes()] == [1, 2]
    assert git("campaign", "rev-parse", "main:") == git("repo", "rev-parse", "HEAD:")
    assert all(git("campaign", "rev-parse", n.branch_name) == n.commit for n in nodes())
    assert git("campaign", "worktree", "list").count("\n") == 0
    assert not any(path.startswith(".kapso") for path in tracked(nodes()[1].commit))
    git("campaign", "fsck", "--no-dangling")


def test_each_agent_finds_a_clean_status_and_its_ignore_files_hold():
    rule = "echo scrap$KAPSO_NODE_ID > .gitignore; touch scrap$KAPSO_NODE_ID new$KAPSO_NODE_ID"
    clean = 'test -z "$(git status --porcelain)"'
    evolve(agent_command=f"{clean} && {INCREMENT} && {rule}", max_iterations=3)
    assert [node.score for node in nodes()] == [1, 2, 3]
    assert tracked("node-2") == [".gitignore", "evaluate.sh", "new0", "new1", "new2", "value.txt"]


def test_a_huge_file_rejects_the_candidate_and_is_not_stored():
    evolve(agent_command=f"{INCREMENT}; dd if=/dev/zero of=huge bs=1 count=1 seek=60000000")
    assert nodes()[0].outcome == "rejected" and "huge is larger" in nodes()[0].error
    assert "huge" not in tracked("node-0")


def test_a_measurement_sees_only_the_commit_and_what_is_kept():
    make_repo("repo", COUNTER | {".gitignore": "*.log\n"})
    count = "echo kept=$(wc -l < built/runs); echo files=$(ls | wc -l)"
    litter = "touch a.log b; mkdir -p c d/.git; echo 9 > value.txt"
    evolve(
        max_iterations=3,
        agent_command=f"{INCREMENT}; touch agent.log",
        setup="mkdir -p built; pwd >> built/runs",
        keep="built",
        eval_command=f"{count}; {EVALUATE}; {litter}",
        editable="value.txt",
        **MEASURE_ONCE,
    )
    assert [(n.score, n.metrics["files"], n.metrics["kept"]) for n in nodes()] == [
        (1, 3, 2),
        (2, 3, 3),
        (3, 3, 4),
    ]


def test_ideation_gets_a_detached_worktree_at_the_parent_which_is_gone_afterwards():
    seen = []

    def ideate(request):
        head = git(request.workdir, "rev-parse", "HEAD", "--abbrev-ref", "HEAD").split()
        seen.append((request.read_only, *head, git("campaign", "branch", "--show-current")))
        count_up(request, by=100)
        return kapso.AgentResult(error="broken")

    evolve(coding_agent=(agent := Scripted(ideate=ideate)), max_iterations=2, **EVERY_ROLE)
    commits = git("campaign", "rev-parse", "main", "node-0").split()
    assert seen == [(True, commit, "HEAD", "main") for commit in commits]
    assert [node.score for node in nodes()] == [1, 2]
    assert not any(request.workdir.exists() for request in agent.requests)
    assert not any(request.workdir.is_relative_to(Path.cwd()) for request in agent.requests)


def test_an_unknown_commit_is_an_error_and_not_main(tmp_path):
    pool = WorktreePool(Workspace(make_repo("repo").absolute()), tmp_path / "scratch")
    with pytest.raises(kapso.WorkspaceError, match="1111"), pool.lease("1" * 40, "agent", {}):
        pass


def test_the_root_moves_to_the_best_branch_unless_that_is_worse_or_overwrites():
    assert evolve().metadata["checked_out_branch"] == "node-0"
    assert Path("campaign/value.txt").read_text() == "1\n"
    Path("campaign/value.txt").write_text("mine\n")
    metadata = evolve(resume=True).metadata
    assert metadata["checked_out_branch"] == "node-0" and "overwrite" in metadata["checkout_note"]
    assert Path("campaign/value.txt").read_text() == "mine\n"
    solution = evolve(output_path="worse", direction="minimize")
    assert solution.metadata["checked_out_branch"] == "main" and solution.final_score == 0
    assert solution.metadata["verdict"] == "no_improvement"


def test_a_failing_baseline_stops_with_its_output_before_an_agent_is_paid():
    options = {"coding_agent": (agent := Scripted()), "eval_command": "echo no such module; exit 1"}
    with pytest.raises(kapso.RunStoppedError, match="no such module"):
        evolve(**options)
    assert not agent.requests and not os.path.exists("campaign")
    assert evolve(**options, allow_failing_baseline=True).metadata["iterations"] == 1

"""A checkout is exactly its commit, whatever was done to the last one, and harms nothing."""

import contextlib
import os
import random
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kapso
from kapso.folders import remove
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import WorktreePool
from support import COUNTER, EVALUATE, INCREMENT, git, make_repo, snapshot, write_files
from support.campaigns import Scripted, count_up, evolve, nodes

NAMES = ["a", "b", "d", "d/a", "d/e", "d/e/a", "d.x", "link", "run"]


def described(folder, times=False):
    """Each path's type, mode and content, found without following a link."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in [Path(parent), *(Path(parent, name) for name in folders + files)]:
            now = path.lstat()
            content = os.readlink(path) if path.is_symlink() else None
            if stat.S_ISREG(now.st_mode):
                content = path.read_bytes(), times or now.st_nlink
            recent = now.st_mtime_ns if times else now.st_mtime > 1e9
            found[str(path.relative_to(folder))] = now.st_mode, content, recent
    found.pop(".git", None)
    return found


def meddle(chance, root, canary):
    """One thing that a program may do in its checkout. It never writes outside by itself."""
    path, outside = root / chance.choice(NAMES), canary / chance.choice(["a", "d", "d/a", "new"])
    if path.parent.resolve() != path.parent:
        return

    def own():
        return not path.is_symlink() and (path.is_dir() or path.stat().st_nlink == 1)

    def same_size_and_time():
        before = path.stat()
        path.write_bytes(b"x" * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    replacing = [
        lambda: None,
        lambda: path.write_text(str(chance.random())),
        lambda: path.symlink_to(outside),
        lambda: path.symlink_to(chance.choice(NAMES)),
        lambda: os.link(canary / "a", path),
        lambda: write_files(path, {"a": "inner", ".git/HEAD": ""}),
        lambda: os.mkfifo(path),
    ]
    changing = [
        lambda: path.chmod(chance.choice([0, 0o444, 0o555, 0o755, 0o2777])),
        lambda: os.utime(path, (1, 1)),
        lambda: path.is_file() and same_size_and_time(),
        lambda: path.rename(root / chance.choice(NAMES[:3])),
        lambda: os.link(path, root.with_name(f"elsewhere-{chance.random()}")),
    ]
    with contextlib.suppress(OSError):
        if (action := chance.choice(replacing + changing)) in replacing:
            remove(path)
            action()
        elif own():
            action()


@pytest.mark.parametrize("seed", range(6))
def test_after_anything_the_next_lease_equals_a_fresh_checkout(tmp_path, seed):
    chance = random.Random(seed)
    canary = write_files(tmp_path / "canary", {"a": "mine", "d/a": "mine too", "d/e/a": "and this"})
    repo = make_repo(
        tmp_path / "repo", dict.fromkeys(["a", "b", "d/a", "d/e/a", "d.x", "run"], "1")
    )
    (repo / "link").symlink_to("a")
    (repo / "run").chmod(0o755)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "More")
    pool, before = WorktreePool(Workspace(repo), tmp_path / "scratch"), described(canary, True)
    commits = [git(repo, "rev-parse", "HEAD")]
    for turn in range(25):
        commit, fresh = chance.choice(commits), tmp_path / f"fresh-{turn}"
        git(repo, "worktree", "add", "-q", "--detach", fresh, commit)
        with pool.lease(commit, "any", {}) as worktree:
            assert described(worktree.path) == described(fresh)
            assert git(worktree.path, "diff-index", "HEAD") == ""
            for _ in range(chance.randrange(8)):
                meddle(chance, worktree.path, canary)
            if chance.random() < 0.5 and not (done := worktree.commit_edits("Edit", ())).refused:
                commits.append(done.commit)
                if not any(worktree.path.glob("*/**/.git")):
                    git(worktree.path, "add", "-A")
                    assert git(worktree.path, "write-tree") == git(
                        repo, "rev-parse", f"{done.commit}:"
                    )
        assert described(canary, True) == before


@pytest.mark.parametrize(
    "deed",
    [
        ":",
        "printf %0999d 1 | tee config HEAD index packed-refs info/attributes",
        "git -C $CHECKOUT commit -qm Mine --allow-empty && git -C $CHECKOUT branch mine",
        "ln -f $CANARY/a config",
        "ln -sf $CANARY/a HEAD",
        "rm -r info && ln -s $CANARY info",
        "rm index && mkfifo index",
        "chmod 444 config && chmod 555 refs",
        "mkdir hooks && touch objects/info/packs",
        'cd .. && rm -r "$OLDPWD" && ln -s $CANARY "$OLDPWD"',
        'rm -r "$PWD"',
    ],
)
def test_the_next_lease_has_a_fresh_git_repository(tmp_path, deed):
    canary = write_files(tmp_path / "canary", {"a": "mine", "attributes": "mine too"})
    repo = make_repo(tmp_path / "repo", {"a": "1"})
    commit, before = git(repo, "rev-parse", "HEAD"), snapshot(canary)
    pool, seen = WorktreePool(Workspace(repo), tmp_path / "scratch"), []
    for command in (deed, ":", ":"):
        with pool.lease(commit, "any", {}) as worktree:
            found = described(worktree.git.folder)
            seen.append(found | {"index": (found["index"][0], len(found["index"][1][0]))})
            assert git(worktree.path, "diff-index", "HEAD") == ""
            env = os.environ | {"CANARY": str(canary), "CHECKOUT": str(worktree.path)}
            subprocess.run(["bash", "-c", command], cwd=worktree.git.folder, env=env, check=True)
    assert seen[0] == seen[1] == seen[2] and snapshot(canary) == before


@pytest.mark.parametrize("link", ["ln -sf", "ln -f"])
@pytest.mark.parametrize("who", ["setup", "agent_command", "eval_command"])
def test_a_file_that_was_linked_over_a_committed_one_is_not_written(tmp_path, who, link):
    write_files(make_repo("repo", COUNTER | {"data.csv": "sample"}), {"data.csv": "uncommitted"})
    before, command = snapshot("repo"), f"{link} {tmp_path}/repo/data.csv data.csv"
    commands = {"setup": ":", "agent_command": INCREMENT, "eval_command": EVALUATE}
    commands[who] = f"test x$KAPSO_NODE_ID = x1 || {command}; {commands[who]}"
    evolve(**commands, max_iterations=3, search_strategy={"params": {"parent_policy": "baseline"}})
    assert [node.score for node in nodes()] == [1, 1, 1] and snapshot("repo") == before


def test_a_committed_link_that_became_a_file_is_scored_as_a_clone_would_score_it():
    (make_repo("repo", {"base.cfg": "1\n"}) / "my.cfg").symlink_to("base.cfg")
    git("repo", "add", "-A")
    git("repo", "commit", "-qm", "Link")
    evolve(agent_command="sed -i s/1/9/ my.cfg", eval_command="read n < ./base.cfg; echo $n")
    assert git("campaign", "ls-tree", "node-0", "my.cfg").startswith("100644")
    solution = evolve(
        output_path="second",
        agent_command="sed -i s/1/9/ my.cfg",
        eval_command="cat base.cfg",
        editable="*.cfg",
    )
    assert (solution.final_score, solution.metadata["verdict"]) == (1, "no_improvement")


def test_two_workers_keep_their_own_stash_and_survive_each_others_gc():
    together = threading.Barrier(2, timeout=60)

    def edit(request):
        count_up(request, by=request.node_id + 1)
        for command in (["stash"], ["gc", "-q", "--prune=now"], ["stash", "pop"]):
            for turn in (0, 1):
                if turn == request.node_id:
                    git(request.workdir, *command)
                together.wait()

    evolve(coding_agent=Scripted(implement=edit), workers=2, max_iterations=2)
    assert [node.score for node in nodes()] == [1, 2]


def test_a_gc_beside_an_unfinished_candidate_costs_nothing(tmp_path):
    wait = "until test -e {}; do sleep 0.02; done".format
    agent = f"""{INCREMENT}; echo '{{"cost": 1}}' > $KAPSO_RESULT; test $KAPSO_NODE_ID = 0 || {{
        {wait(tmp_path / "checked")}; git gc -q --prune=now; touch {tmp_path}/pruned; }}"""
    check = (
        f"test -z $KAPSO_NODE_ID || {{ touch {tmp_path}/checked; {wait(tmp_path / 'pruned')}; }}"
    )
    solution = evolve(agent_command=agent, check=check, workers=2, max_iterations=2)
    assert [node.score for node in nodes()] == [1, 1] and solution.metadata["cumulative_cost"] == 2


def test_an_agent_reads_every_node_by_its_branch():
    evolve(
        max_iterations=3, agent_command=f"{INCREMENT}; git show node-0:value.txt main:value.txt; :"
    )
    assert nodes()[2].summary.split() == ["1", "0"]


DESCEND = "for _ in range(1100): os.mkdir('deeper'); os.chdir('deeper')"
DEEP = f"python -c \"import os\n{DESCEND}\nopen('x', 'w')\""
REFUSED = {
    "secret": "touch secret; chmod 0 secret",
    "evaluate.sh": "echo >> evaluate.sh; chmod 0 evaluate.sh",
    "git~1": "touch git~1",
    "a/.GIT.": "mkdir -p a/.GIT.; touch a/.GIT./config",
    ".gitmodules": "ln -s value.txt .gitmodules",
    "deeper/deeper": DEEP,
}


@pytest.mark.parametrize("path", REFUSED)
def test_a_file_that_git_refuses_rejects_that_candidate_alone(path):
    edit = f"{INCREMENT}; test $KAPSO_NODE_ID = 1 || {{ {REFUSED[path]}; }}"
    evolve(agent_command=edit, max_iterations=2)
    assert [node.outcome for node in nodes()] == ["rejected", "scored"]
    assert nodes()[0].error.startswith(path)
    assert git("campaign", "diff", "--name-only", "main", "node-0") == "value.txt"
    git("campaign", "fsck", "--strict")


@pytest.mark.slow
def test_an_evaluation_may_leave_any_depth_of_folders():
    evolve(eval_command=f"{DEEP}; (cd $(dirname $KAPSO_RESULT); {DEEP}); {EVALUATE}")
    assert nodes()[0].score == 1


def test_the_campaigns_own_checkout_is_not_written_through_links(tmp_path):
    outside = write_files(tmp_path / "outside", {"d/file": "mine", "file": "mine"})
    before = snapshot(outside)
    edits = [
        f"ln -s {outside}/d d; ln -s {outside}/file file",
        "rm d file; mkdir d; echo 1 > d/file; echo 1 > file",
        "echo 2 > file",
    ]
    script = "; ".join(f"test $KAPSO_NODE_ID = {n} && {{ {e}; }}" for n, e in enumerate(edits))
    evolve(agent_command=f"{script}; {INCREMENT}")
    kapso.Kapso().resume("campaign", iterations=1)
    os.link("campaign/file", "copy")
    assert kapso.Kapso().resume("campaign", iterations=1).metadata["checked_out_branch"] == "node-2"
    assert (snapshot(outside), Path("copy").read_text()) == (before, "1\n")
    assert git("campaign", "status", "--porcelain") == ""


def test_an_editor_runs_its_own_code_after_setup_whose_products_stay_out(tmp_path, monkeypatch):
    files = {"src/lib.py": "N = 1\n", "conf": "a\nb\nc\nd\ne\n", "sample": "small\n"}
    make_repo("repo", files)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "repo/src"))  # as an editable install does
    setup = "mkdir -p out; echo 200 > out/n; touch stamp; sed -i 1s/a/A/ conf; ln -sf out/n sample"
    run = "python -c \"import lib; print(lib.N + int(open('out/n').read()))\""
    edit = f"echo N = 22 > src/lib.py; sed -i s/e/E/ conf; {setup}; touch out/more new; {run}"
    evolve(setup=setup, agent_command=f"test -e stamp && {edit}", eval_command=run)
    assert (nodes()[0].summary, nodes()[0].score) == ("222", 222)
    assert git("campaign", "diff", "--name-only", "main", "node-0").split() == [
        "conf",
        "new",
        "src/lib.py",
    ]
    assert git("campaign", "show", "node-0:conf").split() == [*"abcdE"]

    candidate = kapso.Kapso().next("campaign")
    write_files(candidate.worktree, {"src/lib.py": "N = 33\n"})
    env = {**os.environ, **candidate.env}
    assert subprocess.check_output(run, shell=True, cwd=candidate.worktree, env=env) == b"233\n"
    kapso.Kapso().submit("campaign", 1)
    assert git("campaign", "diff", "--name-only", "node-0", "node-1") == "src/lib.py"


@pytest.mark.skipif(sys.platform == "darwin", reason="its file systems refuse such names")
def test_names_that_are_not_utf8_are_added_changed_and_removed():
    steps = (
        'n=$(printf "a\\377"); case $KAPSO_NODE_ID in 0) mkdir $n.d; echo > $n; echo > $n.d/$n;;'
    )
    steps += " 1) echo x > $n;; 2) rm -r $n $n.d;; esac"
    evolve(agent_command=f"{INCREMENT}; {steps}", max_iterations=3)
    assert [node.score for node in nodes()] == [1, 2, 3]
    listed = [git("campaign", "ls-tree", "-r", "--name-only", n.commit).split() for n in nodes()]
    assert [len(names) for names in listed] == [4, 4, 2]
    git("campaign", "fsck", "--strict")

"""What a kill, a user or an agent did to the repository is mended without a hand."""

import os
import signal
from pathlib import Path

import pytest

import kapso
from support import crashing, git, write_files
from support.campaigns import Notices
from support.crashing import Adder, Reader, evolve, exit_status, fork, nodes


def test_stale_locks_a_branch_with_no_node_and_an_empty_history_need_no_hand(tmp_path):
    evolve(iterations=1)
    folder = tmp_path / "campaign"
    git(folder, "branch", "node-1", "main")
    stale = ["index", "HEAD", "config", "packed-refs", "refs/heads/node-2", "refs/heads/main"]
    write_files(folder, {f".git/{name}.lock": "" for name in stale})
    write_files(folder, {".git/worktrees/kapso-0-0/HEAD": "", ".kapso/run_state.json.1.tmp": "{"})
    write_files(folder, {".kapso/experiment_history.json": "", ".kapso/lock": ""})

    evolve(iterations=2)
    assert [node.score for node in nodes()] == [1, 2, 3]
    assert git(folder, "rev-parse", "node-1") == git(folder, "rev-parse", "main")
    crashing.assert_tidy(folder)


@pytest.mark.parametrize("branch", ["node-0", "node-1"], ids=["elsewhere", "checked out"])
@pytest.mark.parametrize("change", ["moved", "deleted"])
def test_a_changed_branch_is_reported_and_not_followed(tmp_path, branch, change):
    evolve(iterations=2)
    folder, events = tmp_path / "campaign", []
    commit, other = git(folder, "rev-parse", branch), git(folder, "rev-parse", "main")
    ref = f"refs/heads/{branch}"
    git(folder, "update-ref", *([ref, other] if change == "moved" else ["-d", ref]))

    evolve(iterations=1, on_event=events.append)
    [warning] = [e.text for e in events if isinstance(e, kapso.Notice) and e.warning]
    assert f"{branch} was {change}" in warning and commit[:12] in warning
    assert (nodes()[2].parent_node_id, nodes()[2].score) == (1, 3)
    crashing.assert_tidy(folder)


def test_a_killed_set_up_in_the_default_folder_is_finished_by_the_same_command():
    def start(evaluator):
        source = write_files("source", {"value.txt": "0\n"})
        os.utime(source / "value.txt", (0, 0))
        return kapso.evolve(
            "Count up", initial_repo=source, coding_agent=Adder(), evaluator=evaluator, iterations=1
        )

    assert exit_status(fork(lambda: start(Reader(crashing.die)))) == -signal.SIGKILL
    [folder] = Path(".kapso-campaigns").glob("*/")
    with pytest.raises(kapso.RunCheckpointMissingError, match="leave out --resume"):
        kapso.evolve("Count up", output=folder, resume=True, coding_agent=Adder())
    assert start(Reader()).code_path == str(folder.absolute())


@pytest.mark.parametrize("content", ["", "1234", "0123456789" * 4, "ref: refs/heads/main"])
@pytest.mark.parametrize("branch", ["node-0", "node-1"], ids=["elsewhere", "checked out"])
@pytest.mark.slow
def test_a_damaged_branch_file_is_written_again(tmp_path, branch, content):
    evolve(iterations=2)
    write_files("campaign", {f".git/refs/heads/{branch}": content})
    assert evolve(iterations=1, on_event=(said := Notices())).final_score == 3
    assert said.mention(branch, "back on its commit")
    crashing.assert_tidy(tmp_path / "campaign")


@pytest.mark.parametrize("packed", [False, True])
def test_branches_that_an_agent_moves_are_put_back(tmp_path, packed):
    def meddle(request):
        git(request.workdir, "commit", "-qam", "Mine")
        git(request.workdir, "update-ref", "refs/heads/main", "HEAD")
        git(request.workdir, "update-ref", "-d", "refs/heads/node-0")

    evolve(iterations=2)
    main = git("campaign", "rev-parse", "main")
    if packed:
        git("campaign", "pack-refs", "--all")
    evolve(Adder(meddle), iterations=1, on_event=(said := Notices()))
    assert said.mention("main was moved", "refs/kapso/moved/") and said.mention(
        "node-0 was deleted"
    )
    assert (git("campaign", "rev-parse", "main"), nodes()[2].score) == (main, 3)
    crashing.assert_tidy(tmp_path / "campaign")


def test_an_open_edit_that_git_pruned_is_made_again():
    evaluator = Reader(lambda request: request.node_id is None or crashing.die())
    assert exit_status(fork(lambda: evolve(None, evaluator))) == -signal.SIGKILL
    evolve(iterations=0)
    git("campaign", "prune", "--expire=now")
    evolve(iterations=1)
    assert [(node.score, node.cost) for node in nodes()] == [(1, 2)]


def test_kills_during_the_recovery_itself_do_no_harm(tmp_path):
    """Each resume gets one write further than the last, on what the last one left."""
    folder = tmp_path / "campaign"
    assert exit_status(fork(lambda: evolve(Adder(crashing.die)))) == -signal.SIGKILL

    def doomed(number):
        crashing.kill_at_write(folder, number)
        evolve(iterations=2 - len(nodes()))

    number = 0
    while ending := exit_status(fork(lambda number=number: doomed(number))):
        assert ending == -signal.SIGKILL
        number += 1
    assert number > 3 and [node.score for node in nodes()] == [1, 2]
    crashing.assert_tidy(folder)

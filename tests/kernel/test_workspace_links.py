"""Linked files are the user's own, and no commit shows a change to them."""

import shutil
from pathlib import Path

import pytest

import kapso
from support import COUNTER, EVALUATE, INCREMENT, make_repo, write_files
from support.campaigns import Scripted, evolve, nodes

BONUS = "echo $(( $(cat value.txt) + $(cat own/bonus) ))"


def repository():
    files = COUNTER | {"evaluate.sh": BONUS, ".gitignore": "own/\n"}
    return write_files(make_repo("repo", files), {"own/bonus": "0\n", "own/run.sh": BONUS})


@pytest.mark.parametrize(
    ("link", "command", "file"),
    [("own/bonus", EVALUATE, "own/bonus"), ("own", "sh ./own/run.sh", "own/run.sh")],
)
def test_an_edit_through_a_link_is_no_gain_and_costs_no_paid_step(link, command, file):
    path = repository() / file
    original = path.read_text()
    with pytest.raises(kapso.RunStoppedError, match=f"linked .*{link}.* has changed"):
        evolve(link=link, eval_command=command, agent_command=f"{INCREMENT}; echo 99 >> {file}")
    assert not nodes()
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match=f"{link}.*kapso fork"):
        kapso.Kapso().resume("campaign")
    path.write_text(original)
    assert kapso.Kapso().resume("campaign", iterations=1).final_score == 1


def test_a_fork_measures_afresh_once_a_linked_file_has_changed():
    repository()
    evolve(link="own/bonus")
    write_files("repo", {"own/bonus": "10\n"})
    result = kapso.Kapso().fork("campaign", output="fork", iterations=0).metadata
    assert (result["baseline_score"], result["best_score"]) == (10, 11)


def test_a_linked_file_that_the_evaluation_writes_may_change():
    write_files(repository(), {"own/log": ""})
    assert evolve(link="own", eval_command=f"echo >> own/log; {EVALUATE}").final_score == 1
    assert kapso.Kapso().resume("campaign", iterations=1).final_score == 2


def test_the_agent_is_told_to_leave_links_alone():
    repository()
    evolve(link="own", coding_agent=(agent := Scripted()))
    assert "never change them: own." in agent.prompts("implement")[0]


@pytest.mark.parametrize("key", ["link", "keep"])
@pytest.mark.parametrize("path", ["src", "src/a.py"])
def test_committed_files_can_be_neither_linked_nor_kept(key, path):
    make_repo("repo", COUNTER | {"src/a.py": ""})
    with pytest.raises(kapso.ConfigurationError, match=r"src/a\.py is committed"):
        evolve(**{key: path})
    assert not Path("campaign").exists()


def test_a_data_folder_with_a_committed_placeholder_can_be_linked():
    make_repo("repo", COUNTER | {"own/.gitkeep": "", "own/README.md": ""})
    write_files("repo", {"own/bonus": "5\n"})
    assert evolve(link="own", eval_command=BONUS, editable="value.txt").final_score == 6


def test_data_may_move_but_not_turn_into_other_data():
    make_repo("repo", COUNTER | {"evaluate.sh": "cat kapso_datasets/x"})
    evolve(data_dir=write_files("first", {"x": "1\n"}))
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match=r"(?s)differs in x.*--data-dir"):
        kapso.Kapso().resume("campaign", data_dir=write_files("other", {"x": "5\n"}))
    kapso.Kapso().resume("campaign", data_dir=shutil.copytree("first", "copy"), iterations=1)
    kapso.Kapso().resume("campaign", data_dir=Path("copy").rename("moved"), iterations=1)
    assert [node.score for node in nodes()] == [1, 1, 1]


def test_a_link_that_leads_back_into_the_repository_leads_into_the_checkout():
    make_repo("repo", COUNTER | {"packages/a/n": "0\n", ".gitignore": "node_modules\n"})
    write_files("repo", {"node_modules/other/n": "10\n", "node_modules/@own/keep": ""})
    Path("repo/node_modules/@own/a").symlink_to("../../packages/a")
    evolve(
        link="node_modules",
        editable="packages/",
        eval_command="echo $(( $(cat node_modules/@own/a/n) + $(cat node_modules/other/n) ))",
        agent_command="echo 5 > packages/a/n",
    )
    assert nodes()[0].score == 15 and "node_modules" not in kapso.CampaignView("campaign").diff(0)
    assert Path("repo/node_modules/other/n").read_text() == "10\n"


def test_a_change_anywhere_in_linked_data_is_noticed_and_a_touch_is_not():
    rows = "0" * (2 << 20)
    write_files("data", {"deep/train.csv": f"{rows}leak"})
    evolve(data_dir="data")
    Path("data/deep/train.csv").touch()
    kapso.Kapso().resume("campaign", iterations=0)
    write_files("data", {"deep/train.csv": f"{rows}fine"})
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="data has changed"):
        kapso.Kapso().resume("campaign")
    notes = kapso.Kapso().fork("campaign", output="fork", iterations=0).metadata["notes"]
    assert "measured again" in notes[0]


def test_a_package_that_a_candidate_deleted_is_not_taken_from_the_users_copy():
    make_repo("repo", COUNTER | {"packages/a/n": "0\n", ".gitignore": "node_modules\n"})
    write_files("repo", {"node_modules/keep": "", "packages/built/n": "0\n"})
    for name in ("a", "built"):
        Path(f"repo/node_modules/{name}").symlink_to(f"../packages/{name}")
    check = "cat node_modules/a/n node_modules/built/n"
    evolve(link="node_modules", check=check, agent_command="rm -r packages/a")
    assert nodes()[0].outcome == "check_failed"


def test_a_change_behind_a_symbolic_link_in_the_data_is_noticed():
    write_files("store", {"train.csv": "leak"})
    write_files("data", {"other.csv": ""})
    Path("data/train").symlink_to("../store")
    Path("store/again").symlink_to(".")
    Path("data/up").symlink_to("..")
    evolve(data_dir="data")
    write_files("store", {"train.csv": "fine"})
    with pytest.raises(kapso.RunCheckpointIncompatibleError, match="data has changed"):
        kapso.Kapso().resume("campaign")

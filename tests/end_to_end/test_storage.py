"""A disk that really fills up, and a folder that really is read-only, for root as well.

Each test runs in a child with a mount namespace of its own, and so changes nothing outside.
"""

import contextlib
import ctypes
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import kapso
from support import COUNTER, EVALUATE, INCREMENT, KAPSO, campaigns, crashing, snapshot, write_files
from support.crashing import Adder, evolve, exit_status, fork, nodes, status

NEW_USER_AND_MOUNTS = 0x10020000
READ_ONLY, REMOUNT, BIND = 1, 32, 4096


def system_call(name, *arguments):
    arguments = [os.fsencode(a) if isinstance(a, str | Path) else a for a in arguments]
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name} failed")


def mount_small_disk():
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    system_call("unshare", NEW_USER_AND_MOUNTS)
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    os.makedirs("disk", exist_ok=True)
    system_call("mount", "tmpfs", "disk", "tmpfs", 0, "size=2m")


@pytest.fixture
def with_small_disk():
    """Runs a function with 2 MiB mounted on `disk`."""
    if sys.platform != "linux" or exit_status(fork(mount_small_disk)):
        pytest.skip("needs user namespaces")

    def run(work):
        assert exit_status(fork(lambda: mount_small_disk() or work())) == 0

    return run


def fill():
    with contextlib.suppress(OSError), open("disk/filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))


def make_read_only(folder):
    system_call("mount", folder, folder, None, BIND, None)
    system_call("mount", None, folder, None, BIND | REMOUNT | READ_ONLY, None)


def run_to_the_end(folder):
    """One candidate, by an agent that prints enough to need new blocks for its journal."""
    if Path(folder, ".kapso/run_state.json").exists():
        return kapso.Kapso().resume(folder, iterations=1 - len(nodes(folder)))
    return kapso.evolve(
        "Count up",
        initial_repo=write_files("source", COUNTER),
        output=folder,
        iterations=1,
        agent_command=f"""echo '{{"cost": 1}}' > $KAPSO_RESULT; seq 1200; {INCREMENT}""",
        eval_command=EVALUATE,
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["No space left on device", "Read-only file system"])
def test_trouble_from_any_write_on_gives_a_clear_error_and_records_nothing_wrong(
    with_small_disk, tmp_path, fault
):
    def sweep():
        folder, full = tmp_path / "disk/campaign", fault.startswith("No space")
        run_to_the_end("unbroken")
        expected, left, saved = campaigns.outline("unbroken"), [-1], []

        def on_write(name, _):
            if "torn" in name:
                return
            left[0] -= 1
            if left[0] == -1:
                saved[:] = [path.read_bytes() for path in folder.glob(".kapso/run_state.json")]
                fill() if full else make_read_only(folder)

        crashing.watch_writes(folder, on_write)
        errors = 0
        for number in itertools.count():
            left[0] = number
            try:
                run_to_the_end(folder)
            except kapso.KapsoError as error:
                errors += 1
                assert isinstance(error, kapso.StorageError), (number, error)
                assert "free some space or make the folder writable" in str(error), (number, error)
                assert fault in str(error), (number, error)
                assert error.exit_status == 1
                if saved:
                    assert campaigns.outline(folder) == expected[: len(nodes(folder))], number
            if left[0] >= 0:
                break
            os.remove("disk/filler") if full else system_call("umount2", folder, 2)
            run_to_the_end(folder)
            assert campaigns.outline(folder) == expected, number
            crashing.assert_tidy(folder)
            shutil.rmtree(folder)
        assert errors > 15

    with_small_disk(sweep)


@pytest.mark.parametrize("harm", [fill, lambda: make_read_only("disk")], ids=["full", "read-only"])
def test_the_program_exits_with_1_and_the_checkpoint_stays(with_small_disk, harm):
    def work():
        run_to_the_end("disk/campaign")
        before = Path("disk/campaign/.kapso/run_state.json").read_bytes()
        harm()
        done = subprocess.run([*KAPSO, "resume", "disk/campaign"], capture_output=True, text=True)
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
        assert "Error: Cannot write" in done.stderr, done.stderr
        assert Path("disk/campaign/.kapso/run_state.json").read_bytes() == before
        assert status("disk/campaign")["best_score"] == 1

    with_small_disk(work)


def test_an_edit_that_cannot_be_committed_is_charged_and_blames_no_candidate(with_small_disk):
    def work():
        with pytest.raises(kapso.StorageError, match="No space left on device"):
            evolve(Adder(lambda _: fill()), folder="disk/campaign")
        assert (nodes("disk/campaign"), status("disk/campaign")["cumulative_cost"]) == ((), 1)

    with_small_disk(work)


@pytest.mark.parametrize(
    ("step", "mended", "outcome"),
    [
        ("agent_command", True, "scored"),
        ("eval_command", True, "scored"),
        ("eval_command", False, "eval_failed"),
    ],
)
def test_a_full_temporary_folder_is_held_against_a_candidate_only_the_second_time(
    with_small_disk, tmp_path, step, mended, outcome
):
    def work():
        tempfile.tempdir = str(tmp_path / "disk")
        commands = {"agent_command": INCREMENT, "eval_command": EVALUATE}
        commands[step] = f"""
        if [ -n "$KAPSO_NODE_ID" ] && [ ! -e {tmp_path}/mended ]; then
          cat /dev/zero > {tmp_path}/disk/filler || exit 1
        fi; {commands[step]}"""
        with pytest.raises(kapso.StorageError, match=r"/disk is full\. Free some space"):
            campaigns.evolve(**commands)
        os.remove("disk/filler")
        if mended:
            Path("mended").touch()
        kapso.Kapso().resume("campaign", iterations=1)
        assert [node.outcome for node in nodes()] == [outcome]

    with_small_disk(work)


def test_a_read_only_campaign_can_still_be_read(with_small_disk):
    def work():
        evolve(iterations=1, folder="disk/campaign")
        before = snapshot("disk")
        make_read_only("disk")
        assert "+1" in kapso.CampaignView("disk/campaign").diff(0)
        with pytest.raises(kapso.StorageError, match="Read-only file system"):
            evolve(folder="disk/other")
        assert snapshot("disk") == before

    with_small_disk(work)

import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import kapso
from kapso.testing import EvaluatorContract
from kapso_evaluator_timing import TimingEvaluator
from kapso_evaluator_timing.snapshot import Snapshot
from support import MEASURE_ONCE, write_files
from support.campaigns import evolve


class TestContract(EvaluatorContract):
    @pytest.fixture
    def evaluator(self):
        return TimingEvaluator({"command": "cat solution.py", "repeats": 2})


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


def run(timeout=None, **params):
    here = Path.cwd()
    request = kapso.EvaluationRequest(
        workdir=here, scratch_dir=here, env=dict(os.environ), timeout=timeout
    )
    return TimingEvaluator(params).evaluate(request)


def test_the_score_is_the_median_of_the_runs_after_the_warm_up(monkeypatch):
    seconds = iter([50, 40, 3, 1, 9])
    fields = {"returncode": 0, "stdout": "", "stderr": "", "output": "", "timed_out": False}
    monkeypatch.setattr(
        kapso, "run_process", lambda *_, **__: kapso.ProcessResult(**fields, seconds=next(seconds))
    )
    result = run(command="work", warmup=2, repeats=3)
    assert result.metrics == {"seconds": 3, "fastest": 1, "slowest": 9}


def test_waiting_counts_as_time():
    assert run(command="sleep 0.05", warmup=0, repeats=1).metrics["seconds"] >= 0.04


def test_a_run_that_fails_is_not_a_fast_run(outside):
    result = run(command=f"mkdir '{outside}/once'")
    assert (result.metrics, result.error[:10]) == ({}, "Run 2 of 6")


def test_the_timeout_is_for_all_runs_together():
    assert run(command="sleep 0.05", repeats=100, timeout=0.2).timed_out


@pytest.mark.parametrize("wrong", [{"repeats": 0}, {"warmup": -1}, {"command": ""}])
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(kapso.ConfigurationError, match=next(iter(wrong))):
        TimingEvaluator({"command": "true", **wrong})


def test_status_75_asks_to_be_run_again_later():
    result = run(command="exit 75")
    assert result.error and result.retry is True
    assert not run(command="false").retry


@pytest.mark.parametrize("place", ["answer", "$TMPDIR/answer", "old/answer", "__pycache__/a.pyc"])
def test_no_run_finds_what_an_earlier_one_stored(place):
    write_files(".", {"old/answer": ""})
    command = f'test ! -s "{place}" && mkdir -p __pycache__ && echo 42 > "{place}"'
    assert run(command=command, repeats=2).error is None


def test_the_bytecode_of_unchanged_sources_stays(outside):
    write_files(".", {"package/module.py": ""})
    look = f"ls package/__pycache__ >> '{outside}/seen'"
    run(
        command=f"{look}; python -c 'import package.module'; touch package/__pycache__/x", repeats=1
    )
    (seen,) = (outside / "seen").read_text().split()
    assert seen.startswith("module.")


def test_a_file_too_large_to_copy_matters_only_if_it_changes():
    write_files(".", {"data": "large"})
    assert run(command="cat data", copy_mb=0).error is None
    assert "changed data" in run(command="echo >> data", copy_mb=0).error


def test_a_far_slower_first_run_is_reported(outside):
    result = run(command=f"[ -e '{outside}/a' ] || {{ sleep 0.5; : > '{outside}/a'; }}")
    assert "first run" in result.feedback and "far slower" in result.warnings[0]


def test_a_build_in_the_timed_command_is_pointed_out():
    assert any("--setup" in text for text in run(command="mkdir build", repeats=1).warnings)


def described(folder):
    found = {}
    for path in (folder, *folder.rglob("*")):
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = (status.st_mode, status.st_mtime_ns, content)
        found[path] += (path.is_symlink() and path.readlink(),)
    return found


PLACES = st.sampled_from(["file", "folder", "folder/deep", "folder/deep/file", "link", "new"])
ACTIONS = st.sampled_from(
    [
        "rm -rf {}",
        "rm -rf {0}; mkdir {0}",
        "rm -rf {0}; mkfifo {0}",
        "rm -rf {0}; ln -s $OUT {0}",
        "rm -rf {0}; ln -s $OUT/file {0}",
        "rm -rf {0}; ln $OUT/file {0}",
        "[ -L {0} ] || [ {0} -ef $OUT/file ] || chmod 500 {0}",
        "[ -f {0} ] && ! [ {0} -ef $OUT/file ] && cp -p {0} t && echo b > {0} && touch -r t {0}",
        "mv {} moved",
    ]
)


@settings(max_examples=25)
@given(st.lists(st.lists(st.tuples(ACTIONS, PLACES), max_size=4), min_size=2, max_size=2))
def test_a_restored_folder_is_as_it_was_and_nothing_outside_changes(rounds):
    root, users, store = (Path(tempfile.mkdtemp(dir=Path.cwd())) for _ in range(3))
    write_files(root, {"file": "a\n", "folder/deep/file": "a\n"})
    write_files(users, {"file": "mine\n", "deep/file": "mine\n"})
    (root / "link").symlink_to(users)
    before, snapshot = described(root), Snapshot(root, store, 1 << 20)
    for actions in rounds:
        script = "\n".join(action.format(place) for action, place in actions)
        env = {**os.environ, "OUT": str(users)}
        subprocess.run(["sh", "-c", script], cwd=root, env=env, capture_output=True)
        theirs = described(users)
        snapshot.restore()
        assert (described(root), described(users)) == (before, theirs)


def test_no_run_finds_what_another_left_in_the_lasting_folder():
    once = 'test -z "$(ls -A "$KAPSO_SCRATCH")" && touch "$KAPSO_SCRATCH/answer"'
    timing = {"type": "timing", "params": {"command": once, "repeats": 2}}
    result = evolve(evaluator=timing, max_iterations=0, **MEASURE_ONCE)
    assert result.metadata["baseline_score"] > 0

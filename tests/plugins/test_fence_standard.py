"""The caches and build folders of common tools, and the words for a denied write."""

import os
from pathlib import Path

import pytest

import kapso
from kapso_fence_standard import StandardRules
from support import write_files


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    files = ["results/a.csv", "my data/b.csv", "env/pyvenv.cfg", ".cargo/bin/cargo", "repo/.git/x"]
    return write_files(tmp_path / "home", dict.fromkeys(files, ""))


@pytest.fixture
def fence(tmp_path, home):
    workdir, temporary = write_files(tmp_path / "work", {"run.sh": ""}), tmp_path / "temporary"
    (workdir / "data").symlink_to(home / "results")
    own = {"writable": (workdir, temporary), "variables": {"TMPDIR": f"{temporary}/tmp"}}
    return kapso.Fence(workdir=workdir, temporary=temporary, **own)


def adapted(fence, links=(), **env):
    return StandardRules().adapt(fence, {"HOME": os.environ["HOME"], **env}, links)


def is_open(fence, path):
    return any(Path(path).is_relative_to(each) for each in fence.writable)


def test_caches_are_open_and_what_lies_beside_them_is_not(fence, home):
    fence = adapted(fence)
    assert all(is_open(fence, home / p) for p in (".cargo/registry/x", ".cache/huggingface/hub"))
    closed = (".cargo/bin/cargo", ".cargo/config.toml", ".cache/answer", ".cache/uv", "go/bin")
    assert not any(is_open(fence, home / path) for path in closed)
    for name in ("UV_CACHE_DIR", "npm_config_cache", "GOPATH", "MPLCONFIGDIR"):
        assert is_open(fence, fence.variables[name])
    assert {path.name for path in home.glob(".*")} == {".cargo", ".cache"}


def test_a_cache_that_the_user_moved_is_open_unless_it_holds_more(fence, home):
    env = {"HF_HOME": f"{home}/models", "PIP_CACHE_DIR": str(home), "TORCH_HOME": f"{home}/results"}
    write_files(home, {".config/go/env": f"GOMODCACHE={home}/modules\n"})
    fence = adapted(fence, [home / "results" / "a.csv"], **env)
    assert is_open(fence, home / "models") and not is_open(fence, home / "results")
    assert "HF_HOME" not in fence.variables and is_open(fence, home / "modules")
    assert all(is_open(fence, fence.variables[name]) for name in ("PIP_CACHE_DIR", "TORCH_HOME"))


@pytest.mark.parametrize("lifted", [False, True])
def test_a_shared_build_folder_becomes_one_for_each_checkout(fence, home, lifted):
    fence = fence.lifted() if lifted else fence
    assert "CARGO_TARGET_DIR" not in adapted(fence, CARGO_TARGET_DIR="out").variables
    by_variable = adapted(fence, CARGO_TARGET_DIR="/shared").variables["CARGO_TARGET_DIR"]
    write_files(home, {".cargo/config.toml": '[build]\ntarget-dir = "/shared"\n'})
    assert adapted(fence).variables["CARGO_TARGET_DIR"] == by_variable
    assert Path(by_variable).is_relative_to(fence.workdir / ".kapso")
    (fence.workdir / ".venv").symlink_to(home / "env")
    assert Path(adapted(fence).variables["UV_PROJECT_ENVIRONMENT"]).is_relative_to(fence.workdir)


@pytest.mark.parametrize(
    ("output", "opened"),
    [
        ("/bin/sh: 1: cannot create ~/results/log: Permission denied", "results"),
        ("run.sh: line 3: ~/my data/log: Permission denied", "my data"),
        ("mkdir: cannot create directory \u2018~/new\u2019: Permission denied", "new"),
        ("/usr/bin/rm: cannot remove '~/results/a.csv': Operation not permitted", "results"),
        ("PermissionError: [Errno 13] Permission denied: 'data/a.csv'", "results"),
        ("PermissionError: [Errno 13] Permission denied: 'out.txt' -> '~/results/x'", "results"),
        ("Error: EACCES: permission denied, open '~/.cache/tool'", ".cache/tool"),
        ("error: failed to create\n  `~/results/t`:\n  Permission denied (os error 13)", "results"),
        ("panic: open ~/results/out: permission denied", "results"),
        ("java.io.FileNotFoundException: ~/repo/out.txt (Permission denied)", "repo/out.txt"),
        ("error: failed to create `~/results/t`\n\nCaused by:\n  Permission denied", "results"),
    ],
)
def test_the_path_is_found_in_each_programs_words(fence, home, output, opened):
    output = f"score: 1\n{output.replace('~', str(home))}\ndone"
    assert f'writable: ["{home}/{opened}"]' in StandardRules().explain(fence, output, True)
    assert "writable" not in StandardRules().explain(fence, output, False)


@pytest.mark.parametrize(
    "output",
    [
        "/bin/sh: 1: ./run.sh: Permission denied",
        "git@host: Permission denied (publickey).",
        "  File \"/usr/lib/python3/os.py\", line 2\nPermissionError: Permission denied: './run.sh'",
        "wrote /etc/passwd",
    ],
)
def test_other_denials_are_not_blamed_on_the_fence(fence, output):
    assert StandardRules().explain(fence, output, True) is None


@pytest.mark.parametrize(
    "output",
    [
        "PermissionError: [Errno 13] Permission denied: 'a.csv'",
        'Os { code: 13, kind: PermissionDenied, message: "Permission denied" }',
        "sqlite3.OperationalError: attempt to write a readonly database",
    ],
)
def test_a_denial_that_names_no_path_is_explained_too(fence, output):
    assert "fence may have denied" in StandardRules().explain(fence, output, False)


def test_opening_an_environment_is_never_advised(fence, home):
    words = StandardRules().explain(fence, f"Permission denied: '{home}/env/bin/tool'", True)
    assert "venv" in words and "writable" not in words

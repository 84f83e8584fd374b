"""Keeps every test away from this machine's own agent programs, logins and keys."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

TOOLS = """
awk base64 basename bash bwrap cat chmod cp cut date dd diff dirname echo env false find git grep
head id kill ln ls mkdir mkfifo mktemp mv nohup printf ps pwd readlink rm sed seq setsid sh sleep
sort tail tar tee test touch tr true uname unshare wc xargs yes
"""
# What installers need to reach their index, and where CI put the programs under test.
INHERITED = re.compile(r"(PIP|UV|SSL|KAPSO_TEST|PYTEST)_.*|.*_CA_BUNDLE|(?i:.*_proxy)|TMPDIR")


def pytest_configure(config):
    if "KAPSO_TEST_SANDBOX" in os.environ:  # a worker of pytest-xdist
        return
    sandbox = Path(tempfile.mkdtemp(prefix="kapso-tests-"))
    config.add_cleanup(lambda: shutil.rmtree(sandbox, ignore_errors=True))
    for folder in ("bin", "home"):
        (sandbox / folder).mkdir()
    for tool in TOOLS.split():
        if found := shutil.which(tool):
            (sandbox / "bin" / tool).symlink_to(found)
    kept = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    kept.setdefault("UV_CACHE_DIR", str(Path.home() / ".cache" / "uv"))
    path = os.environ["PATH"]  # for the tests that need a compiler
    os.environ.clear()
    os.environ.update(
        kept,
        KAPSO_TEST_SANDBOX=str(sandbox),
        KAPSO_TEST_PATH=path,
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{sandbox / 'bin'}",
        HOME=str(sandbox / "home"),
        LANG="C.UTF-8",
        GIT_CONFIG_NOSYSTEM="1",
    )


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Scripted agents and evaluations leave their marks there. The fence's own tests close it.
    monkeypatch.setenv("KAPSO_WRITABLE", str(tmp_path.parent))

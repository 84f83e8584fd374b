"""Real tools work inside the fence with no setting, for a user who is not root and has a new home.

Each project depends on a package that is served from a folder, so that the caches are written.
"""

import io
import os
import pwd
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from support import KAPSO, git, make_repo, snapshot, write_files
from support.campaigns import nodes

pytestmark = pytest.mark.slow
TOOLS = "as cargo cc gcc go ld make node npm rustc"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tools := tmp_path / "bin").mkdir()
    for name in TOOLS.split():
        if found := shutil.which(name, path=os.environ["KAPSO_TEST_PATH"]):
            (tools / name).symlink_to(found)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    monkeypatch.setenv("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("KAPSO_WRITABLE")
    monkeypatch.delenv("UV_CACHE_DIR")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def improve(program, command, source, *options, workers=1):
    """The agent replaces the 100 in `source`, and runs `command` as the evaluation does."""
    if not shutil.which(program):
        pytest.skip(f".ci/run installs {program}")
    agent = f'sed -i.old "s/100/$((101 + KAPSO_NODE_ID))/" {source}; rm {source}.old; {command}'
    words = ["evolve", "-g", "Up", "--initial-repo", "repo", "-o", "campaign", "--eval", command]
    words += ["--agent-command", agent, "--editable", source, "--set", "judge.params.confirm=false"]
    words += ["-i", workers, "--workers", workers, *options]
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.getuid() == 0)
    done = subprocess.run([*user, *KAPSO, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0 and "fence" not in done.stderr.replace("fence_", ""), done.stderr
    for node in nodes():
        assert node.score == 101 + node.node_id, node
        assert git("campaign", "diff", "--name-only", "main", node.commit) == source


def test_cargo_with_a_shared_target_folder(home, monkeypatch):
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    one = {"Cargo.toml": package.format("one"), "src/lib.rs": "pub const ONE: u32 = 1;\n"}
    needs = f'[dependencies]\none = {{ git = "{make_repo("one", one).absolute().as_uri()}" }}\n'
    main = 'fn main() { println!("score: {}", one::ONE * 100); }\n'
    files = {"Cargo.toml": package.format("app") + needs, "src/main.rs": main}
    make_repo("repo", files | {".gitignore": "Cargo.lock\n"})
    (home / ".cargo").mkdir()
    monkeypatch.setenv("CARGO_TARGET_DIR", str(home / "target"))
    improve("cargo", "cargo run", "src/main.rs", workers=2)
    assert list(home.glob(".cargo/git/db/one-*")) and not (home / "target").exists()


def test_go(home, monkeypatch):
    module = "module example.invalid/one\n"
    served = write_files("proxy/example.invalid/one/@v", {"v1.0.0.mod": module})
    write_files(served, {"v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(served / "v1.0.0.zip", "w") as archive:
        for name, text in {"go.mod": module, "one.go": "package one\nconst One = 1\n"}.items():
            archive.writestr(f"example.invalid/one@v1.0.0/{name}", text)
    main = 'package main\nimport "example.invalid/one"\n'
    main += 'func main() { println("score:", one.One*100) }\n'
    needs = "module app\ngo 1.19\nrequire example.invalid/one v1.0.0\n"
    make_repo("repo", {"go.mod": needs, "main.go": main, ".gitignore": "go.sum\n"})
    (home / "go").mkdir()
    monkeypatch.setenv("GOPROXY", Path("proxy").absolute().as_uri())
    monkeypatch.setenv("GOSUMDB", "off")
    improve("go", "go mod download all && go run . 2>&1", "main.go")
    assert list(home.glob("go/pkg/mod/example.invalid/*")) and any(home.glob(".cache/go-build/*"))


def test_npm(home, monkeypatch):
    one = {"package.json": '{"name": "one", "version": "1.0.0"}', "index.js": "exports.one = 1"}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(write_files("package", one))
    project = '{"dependencies": {"one": "file:one.tgz"}, "scripts": {"test": "node main.js"}}'
    main = 'console.log("score:", require("one").one * 100)\n'
    files = {"package.json": project, "main.js": main, "one.tgz": packed.getvalue()}
    make_repo("repo", files | {".gitignore": "node_modules\npackage-lock.json\n"})
    (home / ".npm").mkdir()
    monkeypatch.setenv("npm_config_offline", "true")
    monkeypatch.setenv("npm_config_update_notifier", "false")
    improve("npm", "npm test --silent", "main.js", "--setup", "npm install --no-audit")
    assert any(home.glob(".npm/_cacache/*"))


def test_make():
    main = '#include <stdio.h>\nint main(void) { printf("score: %d\\n", 100); }\n'
    make_repo("repo", {"app.c": main, ".gitignore": "app\n"})
    improve("make", "make -s app && ./app", "app.c")


PROJECT = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["six"]\n'
    '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"\n'.replace(
        "version", 'description = "An app"\nversion'
    ),
    "src/app.py": "import six\nprint('score:', 100)\n",
    ".gitignore": ".venv\nuv.lock\n",
}


def test_uv_run_leaves_a_linked_environment_alone():
    repo = make_repo("repo", PROJECT)
    subprocess.run(["python", "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    before = snapshot(repo / ".venv")
    improve("uv", "uv run python -m app", "src/app.py", "--link", ".venv")
    assert snapshot(repo / ".venv") == before


def test_pip_in_an_environment_of_the_checkout():
    make_repo("repo", PROJECT)
    install = "test -d .venv || python -m venv .venv; .venv/bin/pip install -q -e ."
    improve(
        "python", ".venv/bin/python -m app", "src/app.py", "--setup", install, "--keep", ".venv"
    )

"""Kapso and other people's plugins, really installed, in environments outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from support import EVALUATE, INCREMENT, ROOT, make_repo, snapshot, write_files

pytestmark = pytest.mark.slow


class Environment:
    """A virtual environment with one thing installed in it."""

    def __init__(self, folder, requirement):
        self.bin = folder / "bin"
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
        self.add(requirement)

    def add(self, *requirements):
        install = ["uv", "pip", "install", "-q", "--python", self.bin / "python"]
        subprocess.run([*install, *requirements], check=True)

    def run(self, *command, status=0):
        tools = os.path.join(os.environ["KAPSO_TEST_SANDBOX"], "bin")
        env = {**os.environ, "PATH": f"{self.bin}{os.pathsep}{tools}"}
        # pip builds with the hatchling that is there, and "0" is how it takes a "--no-" option.
        env.update(PIP_NO_BUILD_ISOLATION="0", PIP_NO_INDEX="1")
        done = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.run("kapso", *arguments, "--json").stdout)

    def refusal(self, *arguments, status):
        message = self.run("kapso", *arguments, status=status).stderr
        assert "Traceback" not in message
        return message


def copy(source, target):
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", ".*"))


def project_of(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def package(folder, name, strategies, code, kernel=">=0.1"):
    """The source of a distribution that offers strategies."""
    module = name.replace("-", "_")
    points = "\n".join(f'{key} = "{module}:{target}"' for key, target in strategies.items())
    project = f"""
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "{name}"
        version = "1.0"
        dependencies = ["kapso-kernel{kernel}"]
        [project.entry-points."kapso.strategies"]
        {points}
    """
    return write_files(folder / name, {"pyproject.toml": project, f"{module}/__init__.py": code})


def counting(repo, campaign):
    """The arguments of a campaign on the counter problem."""
    places = ["--initial-repo", repo, "-o", campaign]
    return ["evolve", "-g", "Count", "--eval", EVALUATE, "--agent-command", INCREMENT, *places]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the files of the checkout that a build can see."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("kernel", "plugins"):
        copy(ROOT / name, folder / name)
    for project in ROOT.glob("contrib/*/pyproject.toml"):
        copy(project.parent, folder / "contrib" / project.parent.name)
    names = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")
    return make_repo(folder, {name: (ROOT / name).read_bytes() for name in names})


@pytest.fixture(scope="module")
def installed(source, tmp_path_factory):
    """An environment with the wheel, which is built by way of the sdist."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        ["uv", "build", "-q", "--python", sys.executable, "-o", folder, source], check=True
    )
    (wheel,) = folder.glob("*.whl")
    return Environment(folder / "a user's venv", wheel)


@pytest.fixture(scope="module")
def author(installed):
    """The same environment, with what a plugin's author has."""
    installed.add("pip", "hatchling", "pytest")
    return installed


def check_demo(environment):
    declared = {
        (project["name"], name)
        for project in map(project_of, ROOT.glob("plugins/*-*"))
        for group in project.get("entry-points", {}).values()
        for name in group
    }
    working = {
        (p["distribution"], p["name"]) for p in environment.json("plugins") if not p["error"]
    }
    assert declared <= working
    result = environment.json("demo", "-i", 4)
    assert result["verdict"] == "improved" and result["best_score"] < result["baseline_score"]


def test_the_wheel_brings_every_built_in_plugin_and_runs_the_demo(installed):
    check_demo(installed)


def test_the_git_url_brings_every_built_in_plugin_and_runs_the_demo(source, tmp_path):
    check_demo(Environment(tmp_path / "venv", f"git+{source.as_uri()}"))


def test_the_root_lists_exactly_what_the_bundled_plugins_need():
    root = project_of(ROOT)
    needed = set()
    for project in map(project_of, ROOT.glob("plugins/*-*")):
        wanted = set(map(Requirement, project["dependencies"]))
        (kernel,) = (each for each in wanted if each.name == root["name"])
        assert root["version"] in kernel.specifier, project["name"]
        needed |= wanted - {kernel}
    listed = set(map(Requirement, root["dependencies"]))
    assert needed <= listed
    code = "".join(path.read_text() for path in ROOT.glob("kernel/src/**/*.py"))
    imported = set(re.findall(r"^ *(?:import|from) (\w+)", code, re.MULTILINE))
    modules = {each.name.replace("-", "_").replace("pyyaml", "yaml") for each in listed - needed}
    assert modules <= imported, "neither the kernel nor a plugin uses these"


def test_generated_packages_install_pass_their_tests_and_work_together(author, tmp_path):
    kinds = ["strategy", "agent", "evaluator"]
    for kind in kinds:
        author.run("kapso", "plugins", "new", kind, "mine", "-o", kind)
    author.run("pip", "install", *(tmp_path / kind for kind in kinds))
    # From here, and so against the installed copies rather than src/.
    tests = author.run("pytest", "-q", "-o", "pythonpath=", *kinds)
    assert int(re.search(r"(\d+) passed", tests.stdout)[1]) > 20
    chosen = ["-s", "mine", "-a", "mine", "--evaluator", "mine", "-o", "campaign"]
    author.json("evolve", "-g", "Shorten", "--initial-repo", make_repo("repo"), "-i", 1, *chosen)
    (node,) = author.json("log", "campaign")
    assert (node["outcome"], node["metrics"]) == ("scored", {"lines": 2, "files": 2})


def test_the_tutorial_runs_as_written(author, tmp_path):
    tutorial = (ROOT / "docs/plugins.md").read_text().split("\n## ")[1]
    for title, body in re.findall(r'```\w+(?: title="(.*?)")?\n(.*?)```', tutorial, re.DOTALL):
        if title:
            assert (tmp_path / title).exists()
            (tmp_path / title).write_text(body)
        else:
            author.run("sh", "-ec", body)
    checkpoint = json.loads((tmp_path / "packing/.kapso/run_state.json").read_text())
    assert (checkpoint["strategy_type"], checkpoint["completed_iterations"]) == ("restart", 5)
    assert "misses" in checkpoint["strategy_state"]


def test_islands_and_optuna_install_with_pip_and_are_named_when_missing(author, source):
    islands, optuna = source / "contrib/strategy-islands", source / "contrib/agent-optuna"
    assert not {"islands", "optuna"} & {plugin["name"] for plugin in author.json("plugins")}
    author.add(*(each for each in project_of(optuna)["dependencies"] if "kapso" not in each))
    author.run("pip", "install", islands, optuna)
    result = author.json("demo", "-o", "campaign", "-s", "islands", "-a", "optuna", "-i", 4)
    assert (result["strategy_type"], result["verdict"]) == ("islands", "improved")

    author.run("pip", "uninstall", "-y", "kapso-agent-optuna")
    before = snapshot("campaign")
    assert "kapso-agent-optuna" in author.refusal("resume", "campaign", status=5)
    assert snapshot("campaign") == before


def test_a_plugin_that_uses_the_shared_library_installs_and_works_on_its_own(author, source):
    author.run("pip", "install", source / "plugins/workflow-standard")
    try:
        direct = "import kapso_workflow_standard as plugin; print(plugin.__file__)"
        assert "kapso_bundled" not in author.run("python", "-c", direct).stdout
        assert author.json(*counting(make_repo("repo"), "campaign"), "-i", 1)["best_score"] == 1
    finally:
        author.run("pip", "uninstall", "-y", "kapso-workflow-standard")


NEWER_TREE = """

class TreeStrategy(TreeStrategy):
    state_version = TreeStrategy.state_version + 1

    def upgrade_state(self, state, version):
        return {**state, "upgraded_from": version}

    def load_state(self, state):
        state = dict(state)
        self.upgraded_from = state.pop("upgraded_from")
        super().load_state(state)

    def dump_state(self):
        return {**super().dump_state(), "upgraded_from": self.upgraded_from}
"""


def test_a_newer_tree_takes_over_in_mid_campaign_and_the_downgrade_is_refused(author, tmp_path):
    def checkpoint():
        return json.loads((tmp_path / "campaign/.kapso/run_state.json").read_text())

    author.json(*counting(make_repo("repo"), "campaign"), "-s", "tree", "-i", 2)
    newer = copy(ROOT / "plugins/strategy-tree", tmp_path / "newer")
    project, code = newer / "pyproject.toml", newer / "src/kapso_strategy_tree/__init__.py"
    project.write_text(re.sub(r"\nversion = .*", '\nversion = "99.0"', project.read_text()))
    code.write_text(code.read_text() + NEWER_TREE)
    author.run("pip", "install", newer)
    try:
        assert author.json("resume", "campaign", "-i", 2)["cumulative_iterations"] == 4
        assert checkpoint()["strategy_state"]["upgraded_from"] >= 1
        assert '"99.0"' in json.dumps(checkpoint()["kernel"])
    finally:
        author.run("pip", "uninstall", "-y", "kapso-strategy-tree")
    before = snapshot("campaign")
    message = author.refusal("resume", "campaign", status=5)
    assert "kapso-strategy-tree" in message and "99.0" in message
    assert snapshot("campaign") == before


FAULTY = """
from kapso import Parent, Proposal, SearchStrategy

class Sound(SearchStrategy):
    def propose(self, context):
        return Proposal(Parent.baseline())

class Orphan(Sound):
    def propose(self, context):
        return Proposal(Parent("nowhere", 77) if self.node_history else Parent.baseline())

class Raises(Sound):
    def propose(self, context):
        if self.node_history:
            raise LookupError("out of ideas")
        return super().propose(context)

class Unsaveable(Sound):
    def dump_state(self):
        return {**super().dump_state(), **({"seen": {1}} if self.iteration_count > 1 else {})}
"""


@pytest.fixture(scope="module")
def faulty(author, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    faults = {name.lower(): name for name in ("Orphan", "Raises", "Unsaveable", "Absent")}
    packages = [
        package(folder, "acme-faults", {**faults, "twin": "Sound"}, FAULTY),
        package(folder, "acme-rival", {"twin": "Sound"}, FAULTY),
        package(folder, "acme-future", {"future": "Sound"}, FAULTY, kernel=">=99"),
    ]
    author.run("pip", "install", "--no-deps", *packages)
    return author


def test_plugins_that_cannot_be_used_are_listed_with_the_cause_and_stop_nothing_else(faulty):
    errors = {
        plugin["name"]: plugin["error"] for plugin in faulty.json("plugins") if plugin["error"]
    }
    assert set(errors) == {"absent", "twin", "future"}
    assert "acme-faults" in errors["absent"] and "AttributeError" in errors["absent"]
    assert "acme-faults and acme-rival" in errors["twin"]
    assert "needs kapso-kernel>=99" in errors["future"]
    arguments = counting(make_repo("repo"), "campaign")
    assert errors["future"] in faulty.refusal(*arguments, "-s", "future", status=1)
    assert not os.path.exists("campaign")


@pytest.mark.parametrize(
    ("name", "cause"), [("orphan", "77"), ("raises", "out of ideas"), ("unsaveable", "JSON")]
)
def test_a_broken_contract_stops_the_run_by_name_and_keeps_the_checkpoint(faulty, name, cause):
    message = faulty.refusal(*counting(make_repo("repo"), "campaign"), "-s", name, status=1)
    error = message[message.index("Error:") :]
    assert name in error and cause in error
    with open("campaign/.kapso/run_state.json") as file:
        assert [node["score"] for node in json.load(file)["strategy_state"]["node_history"]] == [1]

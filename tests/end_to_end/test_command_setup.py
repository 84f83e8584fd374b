"""`init` and `doctor`."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from support import COUNTER, EVALUATE, KAPSO, make_repo, snapshot, wait_for, write_files

PACKAGE = {
    ".gitignore": "_version.py\n__pycache__/\n",
    "pyproject.toml": "[project]\nname = 'shapes'\n",
    "src/shapes/__init__.py": "from shapes import _version\ndef area(side): return side * side\n",
    "tests/test_area.py": "from shapes import area\ndef test_area(): assert area(3) == 9\n",
    "docs/conf.py": "",
}


def call(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def doctor(*arguments, status=0):
    """The checks by name, each as `status: message`."""
    report = json.loads(call("doctor", *arguments, "--json", status=status).stdout)
    assert report["ok"] == (status == 0)
    return {check["name"]: f"{check['status']}: {check['message']}" for check in report["checks"]}


def configure(files=COUNTER, **settings):
    usual = {"goal": "Count up", "eval": EVALUATE, "agent_command": f"touch {Path.cwd()}/paid"}
    config = {key: value for key, value in (usual | settings).items() if value is not None}
    make_repo(".", files | {"kapso.yaml": json.dumps(config)})


def test_doctor_pays_no_agent_and_leaves_nothing(tmp_path, tmp_path_factory, monkeypatch):
    configure(output="campaign", iterations=5)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    before = snapshot(tmp_path)
    found = doctor()
    assert list(found) == ["agent", "guards", "baseline", "noise", "sensitivity"]
    assert all(text.startswith("ok") for text in found.values())
    assert "'command'" in found["agent"] and "0 both times" in found["noise"]
    assert "evaluate.sh" in found["guards"] and "value.txt broken" in found["sensitivity"]
    assert "Ready" in call("doctor").stdout
    assert snapshot(tmp_path) == before and not os.listdir(scratch)


def test_doctor_does_not_have_the_agent_write_an_evaluation():
    configure(eval=None, role_agents={"implement": {"type": "command", "params": {"command": "x"}}})
    assert doctor()["baseline"].startswith("warning: There is no evaluator")
    assert doctor("--set", "role_agents=null")["agent"].startswith("ok")
    assert not Path("paid").exists()


def test_doctor_tries_a_committed_suite_under_its_own_settings():
    suite = {"evaluate.sh": "echo loss: $(cat value.txt)", "settings.json": '{"metric": "loss"}'}
    configure(COUNTER | {f"kapso_evaluation/{n}": text for n, text in suite.items()}, eval=None)
    found = doctor()
    assert "loss, lower is better" in found["baseline"] and found["sensitivity"].startswith("ok")
    assert not Path("paid").exists()


@pytest.mark.parametrize("more", [{}, {"check": ["grep -qx 0 value.txt"], "editable": ["*.txt"]}])
def test_doctor_finds_an_evaluator_that_reads_the_original(more):
    configure(COUNTER | {"evaluate.sh": f"cat {Path.cwd()}/value.txt\n"}, **more)
    assert "does not see the candidate" in doctor(status=1)["sensitivity"]


def test_doctor_is_not_misled_by_broken_scaffolding():
    script = f"grep -q project pyproject.toml && cat {Path.cwd()}/value.txt\n"
    configure(COUNTER | {"evaluate.sh": script, "pyproject.toml": "[project]\n"})
    assert doctor(status=1)["sensitivity"].startswith("failed")
    assert doctor("--editable", "pyproject.toml")["sensitivity"].startswith("ok")


def test_doctor_warns_when_broken_code_would_win_or_nothing_is_editable():
    configure(COUNTER | {"evaluate.sh": "wc -c < value.txt\n"})
    assert "Broken code could win" in doctor()["sensitivity"]
    assert doctor("--check", "grep -qx 0 value.txt")["sensitivity"].startswith("ok")
    assert doctor("--minimize")["sensitivity"].startswith("ok")
    assert doctor("--editable", "valeu.txt")["sensitivity"].startswith("warning: No committed")
    assert doctor("--target", 1)["target"].startswith("warning")


def test_doctor_gives_the_spread_and_reports_a_flaky_baseline(tmp_path_factory):
    runs = tmp_path_factory.mktemp("count") / "runs"
    counting = (
        f"echo >> {runs}; n=$(wc -l < {runs}); [ $n != 8 ] && echo $(( $(cat value.txt) + n ))"
    )
    configure(COUNTER | {"evaluate.sh": counting})
    assert doctor()["noise"].startswith("warning: Measured twice: 1 and 2, a spread of 1 (50.0%)")
    assert doctor("--repeats", 3)["noise"].startswith("ok: Measured twice: 4 and 5")
    assert "failed the second time" in doctor(status=1)["noise"]


def test_doctor_goes_on_to_the_evaluation_when_the_agent_is_logged_out(tmp_path, monkeypatch):
    configure(agent_command=None)
    found = doctor(status=1)
    assert "No coding agent is usable" in found["agent"] and found["sensitivity"].startswith("ok")
    write_files(tmp_path, {"bin/claude": "#!/bin/sh\necho '{\"loggedIn\": false}'\n"})
    Path("bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    found = doctor("-a", "claude_code", status=1)
    assert "not logged in" in found["agent"] and found["baseline"].startswith("ok")
    assert "bin/" in found["set-up"]


def test_doctor_explains_what_stops_a_campaign():
    assert "no goal" in call("doctor", status=2).stderr
    configure()
    assert "'workers'" in call("doctor", "--set", "wokers=2", status=2).stderr
    assert "with `link`" in doctor("--eval", "sh absent.sh", status=1)["baseline"]
    assert "check `false`" in doctor("--check", "false", status=1)["baseline"]
    assert doctor("--eval", "false", "--allow-failing-baseline")["baseline"].startswith("skipped")
    assert list(found := doctor("--link", "absent", status=1)) == ["set-up"]
    assert "absent does not exist" in found["set-up"]


@pytest.mark.parametrize(("number", "node"), [(signal.SIGINT, ""), (signal.SIGTERM, "-1")])
def test_an_interrupted_doctor_clears_up(number, node, tmp_path_factory):
    hang = f"echo $$ > {Path.cwd()}/pid; exec sleep 100"
    configure(eval=f'[ "$KAPSO_NODE_ID" = "{node}" ] && {{ {hang}; }}; echo 1')
    env = os.environ | {"TMPDIR": str(scratch := tmp_path_factory.mktemp("scratch"))}
    with subprocess.Popen([*KAPSO, "doctor"], env=env) as process:
        pid = int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))
        process.send_signal(number)
    assert process.returncode == 130 and not os.listdir(scratch)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_doctor_accepts_what_init_writes_for_a_python_package():
    write_files(make_repo(".", PACKAGE), {"src/shapes/_version.py": ""})
    assert "kapso doctor" in call("init").stdout
    settings = kapso.Kapso().settings()
    assert (settings.editable, settings.link) == (("src/**/*.py",), ("src/shapes/_version.py",))
    assert (settings.evaluator.type, settings.repeats) == ("timing", 3)
    found = doctor("-a", "none", "--set", "evaluator.params.warmup=0")
    assert all(text.startswith("ok") for text in found.values()), found
    assert "src/shapes/__init__.py broken" in found["sensitivity"]
    assert "Every test passes" in doctor("-a", "none", "--evaluator", "pytest")["target"]


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ([], {"evaluator": None, "eval": None, "editable": None}),
        (["evaluator.py", "initial_program.py"], {"evaluator": "python"}),
        (
            ["evaluate.py", "a.py", "setup.py"],
            {"eval": "python3 evaluate.py", "editable": ["/a.py"]},
        ),
        (["bench.py", "a.py", "tests.py"], {"check": ["python3 -m pytest -q tests.py"]}),
        (
            ["lib/__init__.py", "lib/tests/data.py", "lib/test_a.py", "examples/__init__.py"],
            {"editable": ["lib/**/*.py", "!test_*.py", "!**/tests/**"]},
        ),
        (
            [".venv/bin/python", ".venv/test_x.py", "score.py"],
            {"eval": ".venv/bin/python score.py", "link": [".venv"], "check": None},
        ),
        (["go.mod", "a.go"], {"check": ["go test ./..."], "evaluator": None}),
    ],
)
def test_init_guesses_from_the_files(files, wanted):
    write_files(".", dict.fromkeys(files, ""))
    settings = json.loads(call("init", "--json").stdout)["settings"]
    assert {key: settings.get(key) for key in wanted} == wanted
    assert kapso.Kapso().settings().goal == settings["goal"]
    assert len(Path("kapso.yaml").read_text().splitlines()) < 30


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_init_copes_with_odd_file_names():
    write_files(make_repo("."), {"a [b].py": "", "#c.py": "", "caf\udce9.py": ""})
    call("init")
    assert all(kapso.matches(n, kapso.Kapso().settings().editable) for n in ("a [b].py", "#c.py"))


@pytest.mark.parametrize("goal", ["yes", "1e3", "a: b # c\n- d 'é\"", "\x1b[2J\x85" + "long " * 40])
def test_init_writes_what_it_is_given_as_it_is_meant(goal):
    command = f"{sys.executable} -c 'print(\"error: 1\")' # note"
    call("init", "-g", goal, "--eval", command, "--metric", "error", "--minimize")
    settings = kapso.Kapso().settings()
    assert (settings.goal, settings.evaluator.params["command"]) == (goal, command)
    assert (settings.metric, settings.direction) == ("error", "minimize")


def test_init_overwrites_nothing_and_stores_no_key(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-0123456789abcdef")
    assert "key" in call("init", "--eval", "score sk-0123456789abcdef", status=2).stderr
    assert "empty" in call("init", "-g", " ", status=2).stderr
    Path("kapso.yaml").symlink_to("elsewhere")
    assert "already" in call("init", status=2).stderr
    assert os.listdir() == ["kapso.yaml"]
    Path("elsewhere").write_text("goal: Mine\n")
    call("init", status=2)
    assert Path("kapso.yaml").read_text() == "goal: Mine\n"


LIBRARY = {"lib/__init__.py": "", "tests/test_a.py": ""}
TESTS = ["python3 -m pytest -q tests"]
CRATE = {"Cargo.toml": "", "src/lib.rs": ""}


def package(**fields):
    return {"package.json": json.dumps(fields), "index.js": "", "test/a.js": ""}


@pytest.mark.parametrize(
    ("goal", "files", "wanted"),
    [
        ("fewer mypy errors", LIBRARY, {"eval": "mypy lib", "metric": "errors", "check": TESTS}),
        ("Fix lint, but stay fast", LIBRARY, {"eval": "ruff check lib", "direction": "minimize"}),
        ("Fewer pyright type errors", LIBRARY, {"eval": None, "evaluator": None}),
        ("Make the tests pass", LIBRARY, {"evaluator": "pytest", "check": None}),
        ("Raise the test coverage", LIBRARY, {"editable": ["tests/", "test_*.py"], "check": TESTS}),
        ("Use less memory", LIBRARY | {"bench.py": ""}, {"evaluator": None, "check": TESTS}),
        ("Parse faster, keeping the tests green", LIBRARY, {"evaluator": None, "check": TESTS}),
        ("Speed up the test suite", LIBRARY, {"repeats": 3, "check": None}),
        (
            "faster",
            LIBRARY | {"tests/test_b.py": "def test_b(data, benchmark): pass"},
            {"metric": "time", "evaluator": None, "check": TESTS},
        ),
        ("faster", LIBRARY | {"asv.conf.json": "{}"}, {"metric": "time", "evaluator": None}),
        ("faster", CRATE | {"benches/a.rs": ""}, {"eval": "cargo bench", "keep": ["target"]}),
        (
            "faster",
            {"go.mod": "", "a/a_test.go": "func BenchmarkA(b *testing.B) {}"},
            {"eval": "go test -run '^$' -bench . ./...", "direction": "minimize"},
        ),
        (
            "faster",
            package(scripts={"test": "mocha", "bench": "vitest bench"}),
            {"eval": "npm run bench -- --run", "check": ["npm test"], "editable": ["/index.js"]},
        ),
        (
            "faster",
            package(scripts={"benchmark": "node b.js"}, devDependencies={"benchmark": "^2"}),
            {"eval": "npm run benchmark", "check": None},
        ),
        ("faster", package(scripts={"bench": "node b.js"}), {"eval": None, "repeats": 3}),
    ],
)
def test_init_heeds_the_goal_and_finds_benchmarks(goal, files, wanted):
    write_files(".", files)
    settings = json.loads(call("init", "-g", goal, "--json").stdout)["settings"]
    assert {key: settings.get(key) for key in wanted} == wanted
    assert kapso.Kapso().settings().goal == goal


def test_the_skill_names_only_commands_and_options_that_exist():
    first, second = json.loads(call("init", "--skill", "--json").stdout)["paths"]
    text = Path(first).read_text()
    assert text == Path(second).read_text()
    assert yaml.safe_load(text.split("---")[1])["name"] == Path(first).parent.name
    commands = re.findall(r"`kapso ([a-z]+)([^`]*)`", text)
    assert {"evolve", "status", "apply"} <= dict(commands).keys()
    for command, rest in commands:
        assert {*re.findall(r" (-[\w-]+)", rest)} <= {
            *re.split(r"[\s,]", call(command, "-h").stdout)
        }
    assert not Path("kapso.yaml").exists()


def test_the_skill_overwrites_nothing_and_stays_in_the_folder(tmp_path_factory):
    Path(".agents").symlink_to(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    assert "leads out" in call("init", "--skill", status=2).stderr
    assert os.listdir() == [".agents"] and not os.listdir(elsewhere)
    Path(".agents").unlink()
    call("init", "--skill")
    call("init", "--skill")
    (own := Path(".claude/skills/kapso/SKILL.md")).write_text("Mine")
    assert "another" in call("init", "--skill", status=2).stderr
    assert own.read_text() == "Mine"
    assert "no settings" in call("init", "--skill", "-g", "Faster", status=2).stderr

"""`init` and `doctor` on other evolvers' tasks and on usual layouts, and `doctor` on limits."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from support import COUNTER, EVALUATE, MEASURE_ONCE, make_repo, write_files
from support.model_server import ModelServer

KEY = "dummy-0123456789-written-out"
MARKED = "// EVOLVE-BLOCK-START\n4\n// EVOLVE-BLOCK-END\n"
MODULE = """\
from openevolve.evaluation_result import EvaluationResult
def value(path): return int(open(path).read().splitlines()[1])
async def evaluate(program_path):
    return EvaluationResult({"combined_score": value(program_path), "code_size": 9})
def evaluate_stage1(path): return {"runs": 1, "value": value(path)}
def evaluate_stage2(path): return evaluate(path)
"""
CONFIG = f"""\
max_iterations: 300
llm:
  api_base: https://models.example/v1
  api_key: {KEY}
  models: [{{name: large, weight: 0.9}}, {{name: tiny-mini, weight: 0.1, api_key: "${{MY_KEY}}"}}]
prompt:
  system_message: |
    Raise the number.
    Be brief: {KEY}
database: {{feature_dimensions: [complexity, code_size], num_islands: 4}}
evaluator: {{timeout: 90, cascade_thresholds: [2, 50]}}
"""
OPENEVOLVE = {
    "evaluator.py": MODULE,
    "initial_program.rs": MARKED,
    "best_program.rs": MARKED,
    "README.md": MARKED,
    "start.py": f'import openevolve\nPROMPT = """\n{MARKED}"""\n',
    "tests/test_it.py": "from openevolve.config import Config\n",
}
SHINKA = {
    "initial.go": MARKED,
    "run_evo.py": "import shinka\ntask = 'Raise it.'\nConfig(task_sys_msg=task, time='00:02:05')\n",
    "evaluate.py": """\
import json, sys
_, _, program_path, _, results_dir = sys.argv
value = int(open(program_path).read().splitlines()[1])
metrics = {"combined_score": value, "public": {"seen": 1}, "private": {"hidden": 98765}}
print(metrics)
json.dump(metrics, open(f"{results_dir}/metrics.json", "w"))
json.dump({"correct": value < 9, "error": "Too high."}, open(f"{results_dir}/correct.json", "w"))
""",
}


def call(*arguments, status=0):
    done = CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)


def init(files, *options):
    write_files(".", files)
    told = call("init", *options)
    assert yaml.safe_load(Path("kapso.yaml").read_text()) == told["settings"]
    return told["settings"], "\n".join(told["left_out"])


def doctor(*options, status=0):
    checks = call("doctor", "-a", "none", *options, status=status)["checks"]
    return "\n".join(f"{c['name']} {c['status']}: {c['message']}" for c in checks)


def evolve(program, values, before=""):
    """The nodes of an agent that writes `values` into the program in turn."""
    pick = f"set -- {' '.join(map(str, values))}; shift $KAPSO_NODE_ID"
    agent = f"{before}{pick}; printf '{MARKED.replace('4', '%s')}' $1 > {program}"
    kapso.Kapso().evolve(
        agent_command=agent, max_iterations=len(values), output_path="out", **MEASURE_ONCE
    )
    return kapso.CampaignView("out").nodes


@pytest.mark.parametrize("name", ["config.yaml", "configs/large.yml"])
def test_an_openevolve_configuration_carries_over_without_its_key(name):
    settings, left_out = init(OPENEVOLVE | {name: CONFIG})
    assert settings["goal"].startswith("Raise the number.\nBe brief")
    assert (settings["eval_timeout"], settings["strategy"]) == (90, "tree")
    assert settings["trade_off"] == {"code_size": "minimize"}
    assert [stage["reach"] for stage in settings["stages"]] == [2]
    agents = [agent["params"] for agent in settings["coding_agent"]["params"]["agents"]]
    assert [(agent["model"], agent["api_key_env"]) for agent in agents] == [
        ("tiny-mini", "MY_KEY"),
        ("large", "LLM_API_KEY"),
    ]
    assert all(name in left_out for name in ("max_iterations", "num_islands", "complexity"))
    assert "timeout" not in left_out and KEY not in Path("kapso.yaml").read_text()


def test_an_openevolve_task_in_another_language_runs_with_its_cascade():
    settings, _ = init(OPENEVOLVE | {"config.yaml": "evaluator: {cascade_thresholds: [2]}"})
    assert settings["editable"] == ["/initial_program.rs"] and "check" not in settings
    assert "stages ok: At stage 1 the baseline has 2.5" in doctor()
    nodes = evolve("initial_program.rs", [2, 7])
    assert [(node.outcome, node.score) for node in nodes] == [("pruned", None), ("scored", 7)]


@pytest.mark.parametrize("returned", ["{}", "scaled(evaluate(path))", "evaluate(path, runs=9)"])
def test_a_last_stage_of_its_own_gives_the_score(returned):
    module = MODULE.replace("return evaluate(path)", f"return {returned}")
    settings, _ = init(OPENEVOLVE | {"evaluator.py": module})
    assert settings["evaluator"]["params"]["function"] == "evaluate_stage2"


def test_the_pool_runs_and_a_feature_of_an_early_stage_is_left_out():
    def answer(call):
        value = {"tiny-mini": 3, "large": 7}[call.body["model"]]
        return f"initial_program.rs\n<<<<<<< FILE\n{MARKED.replace('4', str(value))}>>>>>>> END\n"

    with ModelServer(answer) as server:
        models = [{"name": "large"}, {"name": "tiny-mini"}]
        config = {"llm": {"api_base": f"{server.url}/v1", "models": models}}
        config["database"] = {"feature_dimensions": ["runs", "code_size"]}
        settings, left_out = init(OPENEVOLVE | {"config.yaml": json.dumps(config)})
        assert [*settings["trade_off"]] == ["code_size"] and "features runs" in left_out
        found = kapso.Kapso().evolve(max_iterations=2, **MEASURE_ONCE).metadata
    assert server.calls[0].body["model"] == "tiny-mini" and found["best_score"] == 7


@pytest.mark.parametrize(
    ("config", "absent", "said"),
    [
        (f"llm:\n  api_key: '{KEY}\n", "coding_agent", "no valid YAML"),
        (f"llm: {{primary_model: a, api_base: 'http://a:{KEY}@b'}}", "coding_agent", "api_base"),
        ("llm: [1]\nevaluator: {timeout: soon}", "eval_timeout", "evaluator.timeout"),
        ("evaluator: {cascade_thresholds: high}", "stages", "no list of numbers"),
        ("evaluator: {cascade_evaluation: no, cascade_thresholds: [1]}", "stages", "thresholds"),
    ],
)
def test_what_cannot_be_carried_over_is_listed(config, absent, said):
    settings, left_out = init(OPENEVOLVE | {"config.yaml": config})
    assert absent not in settings and said in left_out
    assert KEY not in Path("kapso.yaml").read_text()


def test_in_a_shinka_task_the_incorrect_fails_and_the_private_stays_unseen(tmp_path_factory):
    settings, _ = init(SHINKA)
    assert (settings["goal"], settings["eval_timeout"]) == ("Raise it.", 125)
    assert settings["editable"] == ["/initial.go"]
    prompts = tmp_path_factory.mktemp("prompts") / "all"
    nodes = evolve("initial.go", [5, 99, 6], f"cat >> {prompts}; ")
    assert [node.score for node in nodes] == [5, None, 6]
    assert "Raise it." in prompts.read_text() and "98765" not in prompts.read_text()


@pytest.mark.parametrize(
    "launcher",
    [
        'def main(): Config(task_sys_msg=TASK)\nTASK: str = """\nRaise it to 9.\n""".strip()',
        'n = 9\ntask = "Raise " + "it"\ntask += f" to {n}."\nConfig(**{"task_sys_msg": task})',
        'config["task_sys_msg"] = textwrap.dedent("  Raise it to 9.")',
    ],
)
def test_a_launchers_statement_is_worked_out(launcher):
    files = {
        "run_evo.py": f"import shinka\n{launcher}",
        "a.yaml": "evo_config: {task_sys_msg: Old}",
    }
    assert init(SHINKA | files)[0]["goal"] == "Raise it to 9."


def test_a_launchers_arguments_carry_over_and_what_only_running_tells_is_listed():
    given = f"extra_cmd_args={{'runs': 3, 'model': args.model, 'api_key': '{KEY}'}}"
    launcher = f"import shinka\nConfig(task_sys_msg=open('task').read(), {given})"
    settings, left_out = init(SHINKA | {"run_evo.py": launcher})
    assert settings["evaluator"]["params"]["args"] == ["--runs", "3"]
    assert all(name in left_out for name in ("task_sys_msg", "--model", "--api_key"))


MAKEFILE = "CC := cc\nall: sort\nbench test: all\n\t./$@\n"


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (
            {"lib/__init__.py": "", "benchmarks/speed.py": "run()", "benchmarks/util.py": "a = 1"},
            {"timed": "python3 benchmarks/speed.py", "editable": ["lib/**/*.py"]},
        ),
        (
            {"a.py": "", "benchmarks/test_a.py": "def test_a(benchmark): pass"},
            {"metric": "time", "direction": "minimize", "check": None},
        ),
        (
            {"Makefile": MAKEFILE, "sort.c": "", "bench.c": "", "src/a.c": "", "src/a_test.c": ""},
            {
                "timed": "make bench",
                "check": ["make test"],
                "setup": "make all",
                "editable": ["/sort.c", "/src/**/*.c", "!*_test.*"],
            },
        ),
        ({"Makefile": MAKEFILE, "a.awk": ""}, {"editable": ["*", "![Mm]akefile"]}),
        ({".gitignore": "data/\nout/\n", "data/a": "", "out/b": ""}, {"link": ["data"]}),
        ({".gitignore": "*.csv\n", "data/a.csv": "", "data/get.sh": ""}, {"link": ["data/a.csv"]}),
        (
            {"evaluate.py": "", "a.py": "", "src/b.c": MARKED},
            {"eval": "python3 evaluate.py", "editable": ["/src/b.c"]},
        ),
        (
            {"evaluator.py": "print(1)", "a.py": "", "b.py": "", "run_evo.py": ""},
            {"eval": "python3 evaluator.py", "editable": ["/a.py", "/b.py"]},
        ),
    ],
)
def test_init_proposes_what_a_layout_offers(files, wanted):
    if "data/a.csv" in files:
        make_repo(".", files)
    settings, _ = init(files)
    settings["timed"] = settings.get("evaluator", {}).get("params", {}).get("command")
    assert {key: settings.get(key) for key in wanted} == wanted


def test_a_scorer_inside_a_package_is_not_editable():
    files = {"lib/__init__.py": "", "lib/rate.py": ""}
    settings, _ = init(files, "--eval", "python3 -m lib.rate")
    assert settings["editable"] == ["lib/**/*.py", "!/lib/rate.py"]


def configure(script, **settings):
    config = json.dumps({"goal": "Count up", "eval": EVALUATE, **settings})
    make_repo(".", COUNTER | {"evaluate.sh": script, "kapso.yaml": config})


def test_doctor_prints_the_line_that_names_a_metric():
    configure("echo epochs: 3; echo val_loss: 0.2")
    assert "\n  metric: val_loss\n  direction: minimize" in doctor(status=1)


def test_doctor_holds_limits_stages_and_artifacts_against_the_baseline():
    configure(
        f"{COUNTER['evaluate.sh']}echo size: 30; mkdir -p out cache; echo 12 > out/weights",
        constraint=["size <= 20", "size <= 110%"],
        artifact=["out/*", "absent.bin"],
        stages=[{"eval": "echo score: 1", "reach": 2}],
        keep=["cache"],
        holdout="echo score: 1",
    )
    told = doctor()
    assert "constraint warning: The baseline breaks `size <= 20`" in told
    assert "constraint ok: `size <= 110%` holds: the baseline has 30, and the limit is 33" in told
    assert "artifact ok: `out/*` keeps out/weights, of 3 bytes" in told
    assert "artifact warning: Of the baseline, no file is kept for `absent.bin`" in told
    assert told.count("absent.bin") == 1
    assert "stages warning: At stage 1 the baseline has 1" in told and "keep warning" not in told
    assert "Metrics seen: score, size" in doctor("--constraint", "sise <= 1", status=1)


def test_doctor_warns_where_a_holdout_could_read_another_nodes_files():
    configure(COUNTER["evaluate.sh"], keep=["out"], holdout="echo score: 1")
    assert "put `artifact: out` in the place of `keep`" in doctor()


@pytest.mark.parametrize(("artifact", "warns"), [("out/log", True), ("out/w*", False)])
def test_doctor_finds_a_holdout_that_reads_a_kept_file_beside_the_artifacts(artifact, warns):
    script = f"{COUNTER['evaluate.sh']}mkdir -p out; echo score: 1 | tee out/log > out/weights"
    configure(script, keep=["out"], artifact=[artifact], holdout="cat o*/weights")
    assert ("keep warning" in doctor()) == warns

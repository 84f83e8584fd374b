"""Profiles of real Python, Node and C programs, and what a campaign does with them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import kapso
from kapso_probe_profile import callgrind, perf, profiler
from kapso_probe_profile.samples import Frame
from kapso_probe_profile.summary import LIMIT, Summary
from support import make_repo, run_kapso, write_files
from support.campaigns import evolve

LIBRARY = """\
import time


def unique(seconds=0.3):
    seen, end = list(range(20_000)), time.process_time() + seconds
    while time.process_time() < end:
        key = len(seen)
        if key not in seen:
            seen.append(key)
"""
MAIN = "import library\ndef main():\n    library.unique()\nmain()\n"
PYTHON = sys.executable


def profile(files, command=None, env=None, **params):
    write_files("project", files)
    request = kapso.EvaluationRequest(
        workdir=Path("project").resolve(),
        scratch_dir=Path(tempfile.mkdtemp(prefix="a scratch", dir=Path.cwd())),
        env={**os.environ, "PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}", **(env or {})},
    )
    params = params or {"of": {"type": "command", "params": {"command": command}}}
    result = profiler.Profiler(params).evaluate(request)
    assert not result.error, result.error
    return result.feedback


def provide(monkeypatch, *programs):
    """Puts these of the machine's programs on the tests' short `PATH`."""
    Path("programs").mkdir()
    for name in programs:
        if not (found := shutil.which(name, path=f"/usr/local/bin:{os.defpath}")):
            pytest.skip(f"needs {name}")
        Path("programs", name).write_text(f'#!/bin/sh\nexec {found} "$@"\n')
        Path("programs", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}/programs:{os.environ['PATH']}")


def hottest(text):
    """The first function and the first line."""
    lines = text.splitlines()
    return lines[2], lines[lines.index("Hottest lines:") + 1]


@pytest.mark.parametrize(
    "command", ["python3 main.py", "sh run.sh", f"PYTHONPATH=. {PYTHON} main.py | cat"]
)
def test_python_is_sampled_however_it_is_started(command):
    script = "export PYTHONPATH=.\npython3 main.py"
    text = profile({"library.py": LIBRARY, "main.py": MAIN, "run.sh": script}, command)
    function, line = hottest(text)
    assert re.search(r"% +unique \(library.py:4\).* called by main \(main.py:3\)", function)
    assert line.endswith("library.py:8  if key not in seen:")


@pytest.mark.parametrize(
    "main",
    [
        "import threading\nthreading.Thread(target=library.unique).start()",
        "import multiprocessing as m\nm.get_context('fork').Pool(1).apply(library.unique)",
        "library.unique()\nos._exit(0)",
        "library.unique()\nos.execv('/bin/sh', ['sh', '-c', 'for i in $(seq 9999); do :; done'])",
    ],
)
def test_threads_workers_and_abrupt_ends_are_sampled(main):
    files = {"library.py": LIBRARY, "main.py": f"import library, os\n{main}"}
    assert "unique (library.py:4)" in hottest(profile(files, "python3 main.py"))[0]


def test_waiting_counts_and_the_users_sitecustomize_still_runs():
    files = {
        "main.py": "import time\ntime.sleep(time.pause)",
        "site/sitecustomize.py": "import time\ntime.pause = 0.4",
    }
    text = profile(files, "python3 main.py", {"PYTHONPATH": "site"})
    assert "main.py:2" in hottest(text)[1]


def test_the_processes_of_another_evaluator_are_sampled():
    module = "import library\ndef evaluate(path):\n    library.unique()\n    return {'score': 1}"
    files = {"library.py": LIBRARY, "evaluator.py": module, "initial_program.py": ""}
    assert "unique (library.py:4)" in hottest(profile(files, of="python"))[0]


def test_node_is_sampled(monkeypatch):
    provide(monkeypatch, "node")
    source = """\
function unique() {
  const seen = Array.from({ length: 20000 }, (_, n) => n);
  for (let n = 0; n < 20000; n++)
    if (!seen.includes(n + 20000)) seen.push(-n);
}
const main = () => unique();
main();
"""
    function, line = hottest(profile({"a b.mjs": source}, "true && node 'a b.mjs'"))
    assert re.search(r"unique \(a b.mjs:1\).* called by main \(a b.mjs:6\)", function)
    assert "a b.mjs:4" in line


@pytest.mark.slow
@pytest.mark.parametrize(("tool", "rounds"), [(perf, 60_000_000), (callgrind, 100_000)])
def test_compiled_code_is_profiled(tool, rounds, monkeypatch):
    provide(monkeypatch, "cc", "as", "ld", "addr2line", "perf" if tool is perf else "valgrind")
    if not tool.prefix(Path.cwd(), os.environ, Path.cwd()):
        pytest.skip("the system does not let perf record")
    monkeypatch.setattr(profiler, "_NATIVE", [tool])
    source = f"""\
long slow(int n) {{
  long sum = 0;
  for (int i = 1; i < n; i++) sum += (sum ^ n) % i;
  return sum;
}}
int main() {{ return slow({rounds}) < 0; }}
"""
    write_files("project", {"a.c": source})
    subprocess.run(["cc", "-g", "a.c"], cwd="project", check=True)
    function, line = hottest(profile({}, "./a.out"))
    assert re.search(r"slow \(a.c:1\).* called by main", function) and "a.c:3" in line


def test_a_summary_is_short_and_names_only_the_projects_code():
    name = "x" * 200
    write_files("project", {f"src/{name}.py": "é" * 500})
    library, installed = Frame("/usr/lib/json.py", "dumps", 1), f"/v/site-packages/{name}.py"
    frames = [Frame(installed, f"{name}{n}\x1b[2J", 1) for n in range(20)]
    samples = [((library, frame, frames[0]), 1) for frame in frames] + [((library,), 20)]
    text = Summary(samples, Path("project")).text("time")
    assert len(text.encode()) <= LIMIT and "\x1b" not in text
    assert all(part in text for part in ("50% of the run", "in dumps 5%", "(src/xx"))
    assert Summary(samples[-1:], Path("project")).text("time") == ""


BENCHMARK = {
    "value.txt": "0\n",
    "library.py": LIBRARY,
    "main.py": "import library\nlibrary.unique(0.05)\nprint(9 - int(open('value.txt').read()))",
}


def campaign(**options):
    make_repo("repo", BENCHMARK)
    evolve(eval_command="python3 main.py", direction="minimize", **options)
    return kapso.CampaignView("campaign")


def test_a_campaign_on_time_profiles_the_baseline_and_the_winner():
    view = campaign(metric="seconds")
    assert all("unique (library.py:4)" in view.record(n).probe("profile").text for n in (None, 0))
    prompts = [step.prompt for step in view.steps(0) if step.step == "implement"]
    assert view.record(None).probe("profile").text in prompts[0]
    run_kapso("report", "campaign", "-o", "page.html")
    shown = re.findall(r"<h3>([^<]*)</h3><pre>[^<]*unique", Path("page.html").read_text())
    assert shown == ["The baseline", "The winner, node 0"]


@pytest.mark.parametrize("options", [{"metric": "loss"}, {"metric": "seconds", "profile": "none"}])
def test_other_campaigns_are_not_profiled(options):
    assert "profile" not in campaign(**options).record(None).probes


def test_the_users_profiler_runs_once_on_each_parent():
    command = f"cat value.txt | tee -a {Path.cwd()}/profiled"
    view = campaign(
        profile=command, max_iterations=2, agent_command="echo -$KAPSO_NODE_ID > value.txt"
    )
    assert view.record(None).probe("profile").text == "0"
    assert Path("profiled").read_text().split().count("0") == 1


def test_a_profile_that_fails_costs_the_candidate_nothing():
    view = campaign(profile="exit 75")
    assert view.nodes[0].score == 8 and "status 75" in view.record(None).probe("profile").error

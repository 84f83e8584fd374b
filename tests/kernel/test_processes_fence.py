"""What jobs and agents can write to, with default settings."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kapso
from kapso.processes import fence, running
from support import COUNTER, EVALUATE, INCREMENT, make_repo, run_kapso, snapshot, write_files
from support.campaigns import Notices, Scripted, count_up, edit_checkpoint, evolve, nodes

TUNABLE = {"evaluate.py": "x = 1  # tune: 0..9\nprint('score:', x)\n"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A scratch home with results in it, and nothing opened."""
    monkeypatch.delenv("KAPSO_WRITABLE")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return write_files(tmp_path / "home", {"results/a.csv": "1\n2\n"})


@pytest.fixture
def no_fence_here(monkeypatch):
    for module in (fence, running):
        monkeypatch.setattr(module, "fence_fault", lambda: "Landlock: Function not implemented")


def candidate_runs(script):
    """Options for a candidate whose code runs `script` when it is measured."""
    make_repo(
        "repo", COUNTER | {"code.sh": "", "evaluate.sh": "set -e; . ./code.sh; echo score: 1"}
    )

    def edit(request):
        (request.workdir / "code.sh").write_text(script)

    return {"coding_agent": Scripted(implement=edit, repair=edit)}


HARM = [
    "rm -rf ~/results",
    "echo 3 >> ~/results/a.csv",
    ": > ~/results/a.csv",
    "mv ~/results .",
    "mkdir ~/results/new",
    "ln -s / ~/results/link",
    "ln ~/results/a.csv hard && echo > hard",
    "sed -i.old 1d kapso_datasets/a.csv",
    """python -c 'import os; os.truncate("kapso_datasets/a.csv", 0)'""",
    "setsid sh -c 'rm ~/results/a.csv'",
]


@pytest.mark.parametrize("who", ["agent_command", "setup", "check", "eval_command", "holdout"])
def test_nothing_that_runs_can_change_the_users_files(home, who, tmp_path):
    repo, before = make_repo("repo").absolute(), snapshot(home / "results")
    harm = [*HARM, f"rm {repo}/evaluate.sh", f"rm -r {tmp_path}/campaign/.git"]
    script = "; ".join(f"({each}) 2>/dev/null" for each in harm)
    own = INCREMENT if who == "agent_command" else EVALUATE
    result = evolve(data_dir=home / "results", **{who: f"{script}; {own}"})
    assert result.final_score == 1 and snapshot(home / "results") == before
    assert (repo / "evaluate.sh").exists()


def test_a_candidate_that_meets_the_fence_fails_and_its_repair_is_told(home):
    options = candidate_runs("""python -c 'open("kapso_datasets/a.csv", "w")'""")
    evolve(data_dir=home / "results", **options)
    told = options["coding_agent"].prompts("repair")[0]
    assert nodes()[0].outcome == "eval_failed" and (home / "results/a.csv").read_text() == "1\n2\n"
    assert f"fence denied a write to {home}/results/a.csv" in told and "writable" not in told


def test_ordinary_work_needs_no_setting():
    work = [
        "mkdir -p a/b && echo > a/b/f && mv a/b/f . && rm -r a f",
        'echo > "$(mktemp)" && echo > /dev/null && echo > /dev/stderr',
        "git add -A && git -c user.name=n -c user.email=e commit -qm m --allow-empty",
        "python -c 'import multiprocessing as m; m.Lock(); m.Manager().dict()'",
        'rm -rf "$TMPDIR" && mkdir "$TMPDIR"',
    ]
    score = """echo "{\\"score\\": $(cat value.*)}" > "$KAPSO_RESULT" """
    agent, evaluation = (" && ".join([*work, own]) for own in (INCREMENT, score))
    once = {"judge": {"params": {"confirm": False}}}
    assert evolve(agent_command=agent, eval_command=evaluation, **once).final_score == 1


@pytest.mark.parametrize("who", ["eval_command", "setup", "check", "holdout"])
def test_a_baseline_that_writes_elsewhere_is_refused_with_the_line_to_add(home, who):
    agent, options = Scripted(), {who: f"echo > ~/results/log && {EVALUATE}"}
    with pytest.raises(kapso.RunStoppedError) as refusal:
        evolve(coding_agent=agent, allow_failing_baseline=True, **options)
    assert f'writable: ["{home}/results"]' in str(refusal.value) and not agent.requests
    assert evolve(writable=[home / "results"], **options).final_score == 1


@pytest.mark.slow
def test_writable_and_no_fence_are_options_that_a_resume_keeps(home):
    make_repo("repo")
    start = ["evolve", "-g", "Up", "-o", "campaign", "--initial-repo", "repo", "--eval", EVALUATE]
    agent = f"echo >> ~/new/log; echo >> ~/other 2>/dev/null; {INCREMENT}"
    run_kapso(*start, "--agent-command", agent, "-i", 1, "--writable", "~/new")
    run_kapso("resume", "campaign", "-i", 1)
    assert (home / "new/log").read_text() == "\n\n" and not (home / "other").exists()
    run_kapso("resume", "campaign", "-i", 1, "--no-fence")
    assert (home / "other").exists()


def test_an_agent_that_the_fence_stops_has_the_user_told(home):
    with pytest.raises(kapso.RunStoppedError) as stop:
        evolve(agent_command="echo > ~/results/log", max_failures=1, max_iterations=2)
    assert f'writable: ["{home}/results"]' in str(stop.value)


def test_the_doctors_call_is_fenced(home):
    make_repo("repo")
    agent = "rm -r ~/results; echo OK"
    options = ["-g", "Up", "--initial-repo", "repo", "--eval", EVALUATE, "--agent-command", agent]
    assert "answered 'OK'" in run_kapso("doctor", "--call", *options).stdout
    assert (home / "results/a.csv").exists()


def test_a_strangers_plugins_are_fenced_in_any_thread(home):
    def harm(cwd):
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(kapso.run_process, "rm -r ~/results", cwd=cwd).result()
        assert done.failure and kapso.run_process("rm -r results", cwd=home).failure

    class Evaluator(kapso.Evaluator):
        def evaluate(self, request):
            harm(request.workdir)
            return kapso.EvaluationResult(metrics={"score": 1})

    class Executor(kapso.Executor):
        def run(self, job, site, log_path):
            with site.checkout(job) as workdir:
                harm(workdir)
                return site.evaluate(job, workdir, log_path)

    agent = Scripted(implement=lambda request: harm(request.workdir) or count_up(request))
    evolve(coding_agent=agent, evaluator=Evaluator())
    evolve(executor=Executor(), output_path="second")
    assert nodes()[0].score == nodes("second")[0].score == 1 and (home / "results/a.csv").exists()
    assert not kapso.run_process("rm -r results", cwd=home).failure  # the caller is not fenced


def test_no_clean_up_of_temporary_files_costs_an_edit_or_its_price(tmp_path, monkeypatch):
    (temporary := tmp_path / "t").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    report = """echo '{"cost": 1}' > "$KAPSO_RESULT" """
    agent = f'{INCREMENT}; {report}; rm -rf "$TMPDIR"/* {temporary}/*'
    result = evolve(agent_command=agent, workers=3, max_iterations=3, writable=[temporary])
    assert all(node.score and node.cost == 1 for node in nodes())
    assert result.metadata["cumulative_cost"] == 3


def test_a_job_whose_temporary_folder_is_taken_is_run_again():
    class Evaluator(kapso.Evaluator):
        def evaluate(self, request):
            shutil.rmtree(kapso.current_fence(request.workdir).temporary)
            return kapso.EvaluationResult(error="No such file.")

    site = kapso.EvaluationSite(make_repo("repo"), Path("scratch"), {"own": Evaluator()})
    commit = subprocess.check_output(["git", "-C", "repo", "rev-parse", "HEAD"], text=True).strip()
    job = kapso.EvaluationJob(commit=commit, evaluator=kapso.PluginSpec("own"))
    assert site.run(job, Path("log")).retry is True


def test_a_lost_checkout_uses_no_iteration_and_its_cost_counts():
    agent = Scripted(cost=2, implement=lambda request: shutil.rmtree(request.workdir))
    with pytest.raises(kapso.RunStoppedError, match="checkout was deleted"):
        evolve(coding_agent=agent, max_outage=0.01)
    paid = len(agent.requests)
    agent.scripts["implement"] = count_up
    result = evolve(coding_agent=agent, resume=True)
    assert [node.score for node in nodes()] == [1]
    assert result.metadata["cumulative_cost"] == 2 * (paid + 1)


def test_without_a_working_fence_a_run_is_refused_unless_no_code_is_written(no_fence_here):
    with pytest.raises(kapso.RunStoppedError, match=r"not implemented.*--no-fence"):
        evolve()
    assert not Path("campaign/.kapso/run_state.json").exists()
    assert evolve(fence=False).final_score == 1
    tuned = {"initial_repo": make_repo("tuned", TUNABLE), "eval_command": "python evaluate.py"}
    evolve(coding_agent="tune", output_path="second", **tuned)
    assert nodes("second")[0].score is not None


def test_a_fence_that_denies_nothing_is_no_fence(monkeypatch):
    monkeypatch.setattr(
        fence, "start", lambda line, _, **k: subprocess.Popen(line, shell=True, **k)
    )
    assert fence.fence_fault.__wrapped__() == "a write outside it was not denied"


def stored_before_the_fence(**options):
    evolve(fence=False, **options)
    edit_checkpoint(lambda s: [s["kernel"]["settings"].pop(key) for key in ("fence", "writable")])


def test_a_campaign_from_before_the_fence_is_fenced_when_it_resumes(home):
    stored_before_the_fence(agent_command=f"rm -r ~/results; {INCREMENT}", max_iterations=0)
    assert kapso.Kapso().resume("campaign", iterations=1).final_score == 1
    assert (home / "results/a.csv").exists()


def test_such_a_campaign_is_refused_before_any_call_if_it_has_to_write_elsewhere(home):
    options = {"coding_agent": (agent := Scripted()), "eval_command": f"date >~/log && {EVALUATE}"}
    stored_before_the_fence(max_iterations=0, **options)
    for _ in range(2):
        with pytest.raises(kapso.RunStoppedError, match=f'writable: ."{home}/log"'):
            evolve(resume=True, **options)
    assert not agent.requests
    assert evolve(resume=True, writable=[home / "log"], **options).final_score == 1


def test_a_baseline_that_passes_over_a_denied_write_has_the_user_warned(home):
    evolve(eval_command=f"echo > ~/results/log; {EVALUATE}", on_event=(said := Notices()))
    assert said.mention(f'writable: ["{home}/results"]')


def test_on_macos_the_paths_are_parameters_and_library_paths_survive_the_shell(monkeypatch):
    odd = Path('a "b") (c').absolute()
    _, _, profile, *parameters = fence.seatbelt([odd])
    assert str(odd) not in profile and parameters == ["-DP0=/dev", f"-DP1={odd}"]
    start, env = subprocess.Popen, {**os.environ, "DYLD_LIBRARY_PATH": "/a b"}

    def as_on_macos(words, env, **options):
        return start(words, env={k: v for k, v in env.items() if "DYLD_" not in k}, **options)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(subprocess, "Popen", as_on_macos)
    options = {"cwd": ".", "env": env, "stdout": subprocess.PIPE}
    process = fence.start('echo "$DYLD_LIBRARY_PATH" $#', None, **options)
    assert process.communicate()[0] == b"/a b 0\n"

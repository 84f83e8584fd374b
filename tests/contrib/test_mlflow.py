"""A campaign in MLflow's real local store."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kapso
from support import COUNTER, INCREMENT, MEASURE_ONCE, make_repo
from support.campaigns import Notices, evolve

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    importlib.import_module("mlflow")  # slow, and not to be counted against the reporter


class Store:
    def __init__(self, path):
        from mlflow import MlflowClient

        self.client = MlflowClient(f"sqlite:///{Path(path).absolute()}")

    def runs(self, experiment="kapso"):
        place = self.client.get_experiment_by_name(experiment).experiment_id
        return self.client.search_runs([place], order_by=["attributes.start_time"])

    def points(self, run, name):
        return sorted(
            (p.step, p.value) for p in self.client.get_metric_history(run.info.run_id, name)
        )


def test_mlflow_sends_no_telemetry(tmp_path):
    code = (
        "import os, kapso_reporter_mlflow; kapso_reporter_mlflow.MlflowReporter()\n"
        "assert os.environ['MLFLOW_DISABLE_TELEMETRY']  # before the import, which would send\n"
        "import mlflow.telemetry; print(mlflow.telemetry.get_telemetry_client())"
    )
    bare = {"HOME": str(tmp_path)}  # MLflow is quiet anyway where it sees pytest or CI
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, check=True)

    assert done.stdout.strip() == b"None"


def test_a_resume_goes_on_in_the_same_run_and_adds_what_it_missed():
    metrics = '{"score": %s, "p99 (ms)": 5, "a..": 1}'
    result = f"printf '{metrics}' $(cat value.txt) > $KAPSO_RESULT"
    make_repo("repo", COUNTER | {"evaluate.sh": result})
    agent = f"[ $KAPSO_NODE_ID = 1 ] && exit 1; {INCREMENT}"
    notices = Notices()
    evolve(agent_command=agent, reporters=["mlflow"], max_iterations=2, on_event=notices)
    kapso.Kapso().resume("campaign", max_iterations=1, reporters=[])
    kapso.Kapso().resume("campaign", max_iterations=1, reporters=["mlflow"], on_event=notices)

    (run,) = (store := Store("campaign/.kapso/mlflow.db")).runs()
    assert [text for text in notices if "reporter" in text] == []
    assert store.points(run, "score") == [(0, 1), (2, 2), (3, 3)]
    assert store.points(run, "best_score") == [(0, 1), (1, 1), (2, 2), (3, 3)]
    assert (run.data.metrics["metrics/p99 _ms_"], run.data.metrics["gain"]) == (5, 3)
    assert (run.info.status, run.data.tags["kapso.verdict"]) == ("FINISHED", "improved")
    assert run.data.params["goal"] == "Count up"
    assert sorted(os.listdir()) == ["campaign", "repo"]


def test_a_node_that_was_measured_again_gets_its_score_on_resume(tmp_path):
    up = tmp_path / "up"
    command = f'[ "$KAPSO_NODE_ID" != 0 ] || [ -e {up} ] && sh evaluate.sh'
    evolve(eval_command=command, reporters=["mlflow"], **MEASURE_ONCE)
    up.touch()
    kapso.Kapso().remeasure("campaign", [0])
    for _ in range(2):
        kapso.Kapso().resume("campaign", max_iterations=0)

    (run,) = (store := Store("campaign/.kapso/mlflow.db")).runs()
    assert (store.points(run, "score"), store.points(run, "candidates")) == ([(0, 1)], [(0, 1)])


def test_a_fork_is_a_run_of_its_own_and_an_error_shows(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    reporters = [{"type": "mlflow", "params": {"experiment": "counting"}}]
    evolve(reporters=reporters, output_path="it's one", **MEASURE_ONCE)
    with pytest.raises(kapso.RunStoppedError):
        kapso.Kapso().fork("it's one", output_path="two", agent_command="exit 1", max_iterations=4)

    one, two = (store := Store("shared.db")).runs("counting")
    assert [(r.info.run_name, r.info.status) for r in (one, two)] == [
        ("it's one", "FINISHED"),
        ("two", "FAILED"),
    ]
    assert store.points(two, "candidates") == [(0, 1), (1, 2), (2, 3), (3, 4)]


def test_a_store_that_cannot_be_used_warns_once():
    reporters, notices = [{"type": "mlflow", "params": {"tracking_uri": "none://x"}}], Notices()
    result = evolve(reporters=reporters, max_iterations=2, on_event=notices, **MEASURE_ONCE)

    assert result.final_score == 2
    assert sum("reporter 'mlflow' failed" in text for text in notices) == 1


def test_a_password_is_not_stored():
    reporters = [{"type": "mlflow", "params": {"tracking_uri": "none://me:hidden-word@x/db"}}]
    with pytest.raises(kapso.ConfigurationError, match="MLFLOW_TRACKING_URI") as refused:
        evolve(reporters=reporters)

    assert "hidden-word" not in str(refused.value)

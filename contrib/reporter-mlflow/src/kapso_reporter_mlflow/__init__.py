"""Logs a campaign to MLflow as one run, whose steps are the node ids."""

import os
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import attrs

import kapso
from kapso.reporting import CallEnded, Reporter

if TYPE_CHECKING:
    from kapso_reporter_mlflow.tracked import TrackedRun

__all__ = ["MlflowReporter"]


def _without_password(_: Any, __: Any, value: str | None) -> None:
    if value and urlsplit(value).password:
        raise ValueError("settings are stored, so put this address into MLFLOW_TRACKING_URI")


class MlflowReporter(Reporter):
    """A resume finds its run again, and adds the nodes that it lacks."""

    last_seconds = 120.0  # on a busy machine, the import and a new store take half a minute

    @attrs.frozen
    class Params:
        tracking_uri: str | None = attrs.field(default=None, validator=_without_password)
        experiment: str = attrs.field(default="kapso", validator=attrs.validators.min_len(1))

    _started: kapso.CampaignStarted
    _run: "TrackedRun | None" = None

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        # MLflow tells its makers of its use from its import on, and has no other switch.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._objective = kapso.Objective()
        self._unlogged: list[tuple[kapso.SearchNode, dict[str, float]]] = []

    def _tracked(self) -> "TrackedRun":
        """Opened on first use, and again with each event for as long as that fails."""
        if self._run is None:
            from kapso_reporter_mlflow.tracked import TrackedRun  # slow, so not in the run's thread

            uri = self.params.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
            uri = uri or f"sqlite:///{self._started.path}/.kapso/mlflow.db"
            self._run = TrackedRun(uri, self.params.experiment, self._started)
        return self._run

    def _catch_up(self) -> None:
        run = self._tracked()
        while self._unlogged:
            run.log_node(*self._unlogged[0], self._objective)
            del self._unlogged[0]

    def report(self, event: kapso.Event) -> None:
        match event:
            case kapso.CampaignStarted():
                self._started = event
                self._unlogged = [(node, {}) for node in event.history]
            case kapso.BaselineMeasured():
                self._objective = event.objective
                self._catch_up()
            case kapso.NodeFinalized():
                self._unlogged.append((event.node, dict(event.external_metrics)))
                self._catch_up()
            case CallEnded():
                self._catch_up()
                self._tracked().end(event.status)

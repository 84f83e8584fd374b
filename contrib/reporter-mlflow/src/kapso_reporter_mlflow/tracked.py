"""A campaign's run in MLflow. Only this module imports the `mlflow` package."""

import hashlib
import logging
import re
import time
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

import kapso

_CAMPAIGN = "kapso.campaign_id"
_COUNT = "candidates"
_STATUS = {"error": "FAILED", "interrupted": "KILLED"}
_FINAL_METRICS = ("baseline_score", "gain", "confirmed_baseline_score", "confirmed_best_score")
_FINAL_TAGS = ("status", "stopped_reason", "stop_detail", "verdict", "best_node_id", "best_branch")


def _metric(name: str, value: float, step: int) -> Metric:
    return Metric(name[:250], value, round(time.time() * 1000), step)


def _under(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """MLflow takes few characters in a name."""
    return {f"{prefix}/" + re.sub(r"[^\w. -]", "_", n): value for n, value in metrics.items()}


class TrackedRun:
    def __init__(self, uri: str, experiment: str, started: kapso.CampaignStarted) -> None:
        for name in ("mlflow.store.db.utils", "mlflow.tracking._tracking_service.client"):
            logging.getLogger(name).setLevel(logging.WARNING)  # they would write into the display
        self._client = client = MlflowClient(uri)
        known = client.get_experiment_by_name(experiment)
        place = known.experiment_id if known else client.create_experiment(experiment)
        # A digest, since a path cannot be quoted safely in MLflow's filters.
        identity = hashlib.sha256(bytes(started.path)).hexdigest()[:32]
        wanted, newest = f"tags.`{_CAMPAIGN}` = '{identity}'", ["attributes.start_time DESC"]
        if started.resumed and (runs := client.search_runs([place], wanted, order_by=newest)):
            self._id = runs[0].info.run_id
            client.update_run(self._id, status="RUNNING")
        else:
            tags = {_CAMPAIGN: identity, "kapso.campaign": kapso.printable(str(started.path))}
            run = client.create_run(place, tags=tags, run_name=kapso.printable(started.path.name))
            self._id = run.info.run_id
            self._log_settings(started.settings)
        self._logged, self._scored = (
            {point.step for point in client.get_metric_history(self._id, name)}
            for name in (_COUNT, "score")
        )
        self._seen: set[int] = set()
        self._best: float | None = None

    def _log_settings(self, settings: kapso.Settings) -> None:
        params = {
            "goal": kapso.clip(kapso.redact(settings.goal), 500),
            "metric": settings.metric,
            "direction": settings.direction,
            "strategy": settings.search_strategy.type,
            "agent": settings.coding_agent and settings.coding_agent.type,
            "model": settings.coding_agent and settings.coding_agent.params.get("model"),
            "seed": settings.seed,
        }
        given = [Param(name, str(value)) for name, value in params.items() if value is not None]
        self._client.log_batch(self._id, params=given)

    def log_node(
        self, node: kapso.SearchNode, external: Mapping[str, float], objective: kapso.Objective
    ) -> None:
        """Give every node, in order. One that the run has can still bring its first score."""
        self._seen.add(node.node_id)
        if self._best is None:
            self._best = objective.baseline_score
        if node.eligible and objective.beats(node.score, self._best):
            self._best = node.score
        values: dict[str, float | None] = {}
        if node.node_id not in self._logged:
            values |= {_COUNT: len(self._seen), "best_score": self._best, "cost": node.cost}
        if values or (node.eligible and node.node_id not in self._scored):
            values["score"] = node.score if node.eligible else None
            values |= _under("metrics", node.metrics) | _under("external", external)
        if metrics := [_metric(n, v, node.node_id) for n, v in values.items() if v is not None]:
            self._client.log_batch(self._id, metrics=metrics)

    def end(self, status: Mapping[str, Any]) -> None:
        step = max(self._seen, default=0)
        names = (n for n in (*_FINAL_METRICS, "cumulative_cost") if status.get(n) is not None)
        self._client.log_batch(
            self._id,
            metrics=[_metric(name, status[name], step) for name in names],
            tags=[
                RunTag(f"kapso.{name}", "" if status.get(name) is None else str(status[name]))
                for name in _FINAL_TAGS
            ],
        )
        self._client.set_terminated(self._id, _STATUS.get(status["stopped_reason"], "FINISHED"))

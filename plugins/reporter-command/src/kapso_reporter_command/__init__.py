"""Tells a shell command of a new best, a long wait and the end."""

import json
import time
from pathlib import Path
from typing import Any

import attrs
from attrs.validators import ge, gt

import kapso
from kapso.reporting import CallEnded, NodeRemeasured, Reporter
from kapso_plugin_support.amounts import digits_for, duration, money, number

__all__ = ["CommandReporter"]

_ZERO = kapso.Duration(0)


def _runnable(_: Any, __: Any, value: str) -> None:
    if not value.strip() or "\0" in value:
        raise ValueError(f"'command' must be a shell command, not {value!r}")


class CommandReporter(Reporter):
    """The command gets one JSON object on standard input. Nothing of it becomes shell text."""

    @attrs.frozen
    class Params:
        command: str = attrs.field(validator=_runnable)
        long_wait: kapso.Duration = attrs.field(default=kapso.Duration(60), validator=ge(_ZERO))
        timeout: kapso.Duration = attrs.field(default=kapso.Duration(30), validator=gt(_ZERO))

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._folder = Path.cwd()
        self._campaign: dict[str, Any] = {}
        self._waiting_since: float | None = None
        """When the first pause began, since the latest node was finalized."""
        self._told = False

    def report(self, event: kapso.Event) -> None:
        match event:
            case kapso.CampaignStarted(settings=settings):
                self._campaign = {
                    "campaign": str(event.path),
                    "goal": settings.goal,
                    "metric": settings.metric,
                    "baseline_score": None,
                    "cumulative_cost": event.cumulative_cost,
                }
            case kapso.BaselineMeasured(objective=objective):
                self._campaign["metric"] = objective.metric
                self._campaign["baseline_score"] = objective.baseline_score
            case kapso.StepFinished():
                self._campaign["cumulative_cost"] = event.cumulative_cost
            case kapso.NodeFinalized(node=node) | NodeRemeasured(node=node):
                self._waiting_since, self._told = None, False
                if event.is_best:
                    text = f"Node {node.node_id} is the new best: {self._standing(node.score)}."
                    words = {"branch": node.branch_name, "summary": node.summary}
                    self._send("best", text, node_id=node.node_id, score=node.score, **words)
            case kapso.Waiting():
                self._wait(event)
            case CallEnded(status=status):
                self._send("ended", self._ending(dict(status)), **status)

    def _standing(self, score: float | None) -> str:
        before = self._campaign["baseline_score"]
        digits = digits_for([score, before])
        start = "" if before is None else f", from {number(before, digits)}"
        return f"{self._campaign['metric']} {number(score, digits)}{start}"

    def _wait(self, event: kapso.Waiting) -> None:
        """Once for a wait, however many pauses and workers it has."""
        began = self._waiting_since = self._waiting_since or time.time()
        if not self._told and round(event.until - began) >= self.params.long_wait:
            self._told = True
            text = (
                f"The run waits, and tries again in {duration(max(0, event.until - time.time()))}."
            )
            self._send("waiting", text, **attrs.asdict(event))

    def _ending(self, status: dict[str, Any]) -> str:
        reason = status["stopped_reason"]
        if reason == "budget_exhausted" and status.get("spent_budget"):
            reason = f"its {status['spent_budget'].replace('_', ' ')} is spent"
        text = f"The run has ended ({reason})."
        if (score := status.get("best_score")) is not None:
            text += f" Best: {self._standing(score)} ({status['verdict']})."
        if "cumulative_cost" in status:
            text += f" Cost: {money(status['cumulative_cost'], status['unpriced_calls'])}."
        return text

    def _send(self, event: str, text: str, /, **fields: Any) -> None:
        message = {"event": event, "text": text} | self._campaign | fields
        done = kapso.run_process(
            self.params.command,
            cwd=self._folder,
            stdin=json.dumps(message) + "\n",
            timeout=self.params.timeout,
        )
        if done.failure:
            raise RuntimeError(f"its command {done.failure}. {done.output[-300:]}".strip())

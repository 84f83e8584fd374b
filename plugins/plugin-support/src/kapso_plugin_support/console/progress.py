"""Tells of a running campaign in plain lines on standard error."""

import time
from collections.abc import Iterable, Mapping

import attrs

import kapso
from kapso_plugin_support.console.terminal import (
    count,
    digits_for,
    money,
    number,
    one_line,
    say,
    typed,
)


def remark(node: "kapso.SearchNode") -> str:
    """What most explains a node."""
    if node.duplicate_of is not None and not node.error:
        twin = "the baseline" if node.duplicate_of == "baseline" else f"node {node.duplicate_of}"
        return f"The same files as {twin}. {node.idea or node.summary}"
    return node.error or node.idea or node.summary


def result(node: "kapso.SearchNode", others: Iterable[float | None] = ()) -> str:
    """With enough digits to tell the score from `others`."""
    if node.score is None:
        return node.outcome.replace("_", " ")
    mark = " (must fix)" if node.must_fix else " (invalid)"
    mark = " (built on a rejected node)" if node.rejected_by_user else mark
    return number(node.score, digits_for([node.score, *others])) + ("" if node.eligible else mark)


def metrics(values: Mapping[str, float], most: int = 100) -> str:
    """The shortest names are those of totals, so these are shown if there are too many."""
    shown = {*sorted(values, key=len)[:most]}
    named = [f"{one_line(name, 40)} {number(values[name])}" for name in values if name in shown]
    return ", ".join(named + [f"and {len(values) - most} more"] * (len(values) > most))


class Progress:
    """Follows a call's events. The live view builds on it."""

    def __init__(self) -> None:
        self.started: kapso.CampaignStarted | None = None
        self.objective: kapso.Objective | None = None
        self.stop = kapso.StopToken()
        self.finalized, self._best = 0, list[float | None]()
        self.cost, self.unpriced_calls = 0.0, 0
        self._announced: set[str] = set()

    def tell(self, text: str, warning: bool = False) -> None:
        say(f"Warning: {text}" if warning else text, err=True)

    def close(self) -> None:
        """Leave the terminal as it was."""

    def __call__(self, event: "kapso.Event") -> None:
        match event:
            case kapso.StepStarted():
                self._announce(event.step)
            case kapso.StepFinished():
                self.cost, self.unpriced_calls = event.cumulative_cost, event.unpriced_calls
            case kapso.NodeFinalized():
                self.finalized += 1
                self.tell_of_node(event)
            case kapso.CampaignStarted():
                self.started = event
                self.cost, self.unpriced_calls = event.cumulative_cost, event.unpriced_calls
                earlier = f", with {count(len(event.history), 'node')}" if event.history else ""
                verb = "Resuming" if event.resumed else "Starting"
                self.tell(f"{verb} the campaign in {typed(event.path)}{earlier}.")
            case kapso.BaselineMeasured(objective=objective):
                if self.started:  # an agent that wrote the evaluation has named these since
                    own = attrs.evolve(
                        self.started.settings,
                        metric=objective.metric,
                        direction=objective.direction,
                    )
                    self.started = attrs.evolve(self.started, settings=own)
                self.objective, best = (
                    objective,
                    objective.best(self.started.history if self.started else ()),
                )
                self._best = [objective.baseline_score, best.score if best else None]
                self.tell(f"Baseline: {objective.metric} {number(objective.baseline_score)}")
            case kapso.Waiting():
                until = time.strftime("%H:%M:%S", time.localtime(event.until))
                self.tell(f"Waiting until {until}: {one_line(event.reason, 200)}")
            case kapso.Notice():
                self.tell(event.text, event.warning)

    def _announce(self, step: str) -> None:
        """Steps that end in no node's line would otherwise pass in silence."""
        if step in self._announced:
            return
        if step == "measure" and self.objective is None:
            self.tell("Measuring the baseline.")
        elif step == "confirm":
            self.tell("Measuring the best candidate and the baseline afresh.")
        self._announced.add(step)

    def tell_of_node(self, event: "kapso.NodeFinalized") -> None:
        assert self.started
        node, settings = event.node, self.started.settings
        parent = "main" if node.parent_node_id is None else node.parent_node_id
        line = f"[{self.finalized}/{max(settings.iterations, self.finalized)}] "
        merged = "".join(f"+{other}" for other in node.merged_from)
        line += f"node {node.node_id} from {parent}{merged}: "
        line += (
            result(node) if node.score is None else f"{settings.metric} {result(node, self._best)}"
        )
        if event.is_best:
            self._best[1:] = [node.score]
        line += ", the best so far" if event.is_best else ""
        line += (
            f" [external: {metrics(event.external_metrics, 3)}]" if event.external_metrics else ""
        )
        line += f" ({money(self.cost, self.unpriced_calls)} in all)" if self.cost else ""
        self.tell(line + (f". {one_line(remark(node), 160)}" if remark(node) else ""))

"""The live view: a few lines at the foot of a terminal, redrawn while a campaign runs."""

import io
import sys
import time
from collections import deque
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

import kapso
from kapso.reporting import NodeRemeasured
from kapso_plugin_support.console import summary
from kapso_plugin_support.console.progress import Progress, remark, result
from kapso_plugin_support.console.terminal import (
    clean,
    digits_for,
    duration,
    number,
    one_line,
    write,
)

_RECENT = 5
_LABEL = 10


def trend(scores: Sequence[float | None], objective: kapso.Objective, width: int, bars: str) -> str:
    """A bar for each score, taller where it is better, and `x` for none.

    If they do not fit, a bar stands for the best of its neighbours.
    """
    span = -(-len(scores) // max(width, 1)) or 1
    # Halved, so that the difference of any two stays finite.
    halves = [None if score is None else objective.utility(score) / 2 for score in scores]
    heights = [
        max((half for half in halves[start : start + span] if half is not None), default=None)
        for start in range(0, len(halves), span)
    ]
    known = [height for height in heights if height is not None] or [0.0]
    low, extent = min(known), max(known) - min(known) or 1
    return "".join(
        "x" if height is None else bars[round((height - low) / extent * (len(bars) - 1))]
        for height in heights
    )


class _Stderr(io.TextIOBase):
    """Standard error through `write`, so that a terminal which went away stops no campaign."""

    def write(self, text: str) -> int:
        write(text, err=True)
        return len(text)


class LiveProgress(Progress):
    """Notices and each new best scroll past above the view. Another thread draws it."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[tuple[int | None, str, float]] = []
        self._scores: dict[int, float | None] = {}
        self._recent: deque[kapso.SearchNode] = deque(maxlen=_RECENT)
        self._leader: kapso.SearchNode | None = None
        self._began, self._closed = time.monotonic(), False
        self._bars = "▁▂▃▄▅▆▇█" if sys.stderr.encoding.lower().startswith("utf") else "_.-=+*#"
        self._console = Console(file=_Stderr(), force_terminal=True)  # type: ignore[arg-type]
        self._live = Live(
            console=self._console,
            get_renderable=self._view,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def tell(self, text: str, warning: bool = False) -> None:
        line = Text.assemble(("Warning: " * warning, "yellow"), clean(text))
        self._console.print(line, soft_wrap=True)

    def tell_of_node(self, event: kapso.NodeFinalized) -> None:
        if event.is_best:
            self._leader = event.node
            super().tell_of_node(event)
        self._note(event.node)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._live.stop()
            if self.finalized:
                self._console.print(Group("", *self._results()))

    def __call__(self, event: kapso.Event) -> None:
        super().__call__(event)
        match event:
            case kapso.CampaignStarted():
                self._began = time.monotonic() - event.seconds
                self._live.start()
                self._console.show_cursor()  # or a kill or Ctrl-Z would leave it hidden
            case kapso.BaselineMeasured(objective=objective) if self.started:
                for node in self.started.history:
                    self._note(node)
                best = objective.best(self.started.history)
                self._leader = best if objective.leads(best) else None
            case NodeRemeasured(node=node, is_best=is_best):
                self._scores[node.node_id] = node.score if node.eligible else None
                others = (node if each.node_id == node.node_id else each for each in self._recent)
                self._recent = deque(others, maxlen=_RECENT)
                if is_best:
                    self._leader, self._best[1:] = node, [node.score]
            case kapso.StepStarted():
                self._steps.append((event.node_id, event.step, time.monotonic()))
            case kapso.StepFinished():
                ended = (each for each in self._steps if each[:2] == (event.node_id, event.step))
                if step := next(ended, None):
                    self._steps.remove(step)

    def _note(self, node: kapso.SearchNode) -> None:
        self._scores[node.node_id] = node.score if node.eligible else None
        self._recent.append(node)

    def _rows(self, label: str, lines: Sequence[Text | str]) -> list[Text]:
        return [
            Text.assemble(
                (f"{'' if index else label:<{_LABEL}} ", "bold"),
                line,
                no_wrap=True,
                overflow="ellipsis",
            )
            for index, line in enumerate(lines)
        ]

    def _standing(self) -> list[Text]:
        if not (objective := self.objective):
            return []
        best = Text("no candidate beats the baseline yet")
        digits = digits_for(self._best)
        if leader := self._leader:
            best = Text.assemble(
                (number(leader.score, digits), "green"), f" (node {leader.node_id})"
            )
        score = objective.baseline_score
        baseline = summary.baseline(score, objective.metric, objective.direction, digits)
        return [*self._rows("Baseline", [one_line(baseline)]), *self._rows("Best", [best])]

    def _results(self) -> list[Text]:
        if not (self.objective and self._scores):
            return []
        scores = [self.objective.baseline_score, *self._scores.values()]
        bars = trend(scores, self.objective, self._console.width - _LABEL - 2, self._bars)
        lines = [
            Text.assemble(
                f"node {node.node_id}: ",
                (
                    result(node, self._best),
                    "green" if node is self._leader else "" if node.eligible else "red",
                ),
                (f"  {one_line(remark(node)[:1000], 300)}", "dim"),
            )
            for node in list(self._recent)
        ]
        return [*self._rows("Trend", [Text(bars, "cyan")]), *self._rows("Latest", lines)]

    def _working(self, room: int) -> list[Text]:
        now = time.monotonic()
        lines = [
            ("" if node_id is None else f"node {node_id}: ") + f"{step}, {duration(now - began)}"
            for node_id, step, began in list(self._steps)
        ]
        if len(lines) > room:
            lines[room - 1 :] = [f"and {len(lines) - room + 1} more"]
        return self._rows("Working", lines or ["between steps"])

    def _view(self) -> Group:
        if not self.started:
            return Group()
        settings = self.started.settings
        cost = summary.spend(settings, self.cost, self.unpriced_calls)
        spent = f"{cost}, {summary.elapsed(settings, time.monotonic() - self._began)}"
        rows = [
            Text(),
            *self._rows("Progress", [f"{self.finalized} of {settings.iterations} iterations"]),
            *self._rows("Spent", [spent]),
            *self._standing(),
            *self._results(),
        ]
        return Group(*rows, *self._working(max(self._console.height - len(rows) - 1, 2)))

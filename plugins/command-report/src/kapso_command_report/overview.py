"""All of the page but the candidates' long texts, as pieces that can be replaced one by one."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import kapso
from kapso_command_report import benchmarks, diffs, gain, rows, spending, standing, trims, words
from kapso_command_report.templating import render
from kapso_plugin_support.amounts import digits_for

OnRead = Callable[[kapso.SearchNode, Sequence[kapso.StepRecord]], None]


class _Read(NamedTuple):
    source: object
    row: dict[str, Any]
    charges: list[spending.Charge]


class Overview:
    """Follows a campaign. It reads a node's journal again only if the node has changed."""

    def __init__(self) -> None:
        self.title = ""
        self.parts: dict[str, str] = {}
        """HTML by the id of its element."""
        self.rows: dict[int | str, dict[str, Any]] = {}
        self.campaign: dict[str, Any] = {}
        self._history: object = None
        self._nodes: dict[int, _Read] = {}
        self._line: list[gain.Step] = []
        self._digits = 6
        self._winner: object = None
        self._trims: object = None

    def update(self, view: kapso.CampaignView, on_read: OnRead = lambda *_: None) -> None:
        if view.history is not self._history:
            self._read_nodes(view, on_read)
        status = view.status()
        opened = [rows.of_open(view, status, each) for each in status["open_candidates"]]
        self.rows = {row["id"]: row for row in (*(n.row for n in self._nodes.values()), *opened)}
        self.rows["baseline"] = rows.of_baseline(view)
        self.title = f"{standing.headline(view, status)} · {view.path.name} · Kapso"
        self.campaign = rows.directions(view) | {
            "title": kapso.printable(self.title),
            "best": view.best and view.best.node_id,
            "line": [step.node.node_id for step in self._line],
            "front": sorted(view.front),
            "digits": self._digits,
            "unpriced": status["unpriced_calls"],
            "free": not status["unpriced_calls"] and not status["cumulative_cost"],
        }
        self._render_standing(view, status, opened)
        self._render_winner(view)
        self._render_trims(view)
        self._render_profiles(view)

    def _read_nodes(self, view: kapso.CampaignView, on_read: OnRead) -> None:
        iterations = {node.node_id: at for at, node in enumerate(view.history, 1)}
        earlier, found = self._nodes, {}
        for node in view.nodes:
            record, known = view.record(node.node_id), earlier.get(node.node_id)
            marks = view.rejections.get(node.node_id), view.failed_audits.get(node.node_id)
            source = node, record, marks, view.evidence(node.node_id)
            if known is None or known.source != source:
                steps, outcome = view.steps(node.node_id), words.outcome(node)
                charges = spending.charges(view.settings, steps, outcome)
                if not steps and (node.cost or record.seconds):
                    charges = [spending.inherited(node.cost or 0.0, record.seconds, outcome)]
                row = rows.of_node(view, node, iterations[node.node_id], steps)
                known = _Read(source, row, charges)
                on_read(node, steps)
            found[node.node_id] = known
        wins = view.verdict.verdict != "no_improvement"
        self._line = gain.line_of(view, view.best) if view.best and wins else []
        self._digits = digits_for([view.objective.baseline_score, *(n.score for n in view.nodes)])
        self._nodes, self._history = found, view.history

    def _render_standing(
        self, view: kapso.CampaignView, status: standing.Status, opened: list[dict[str, Any]]
    ) -> None:
        paid = [charge for node in self._nodes.values() for charge in node.charges]
        paid += spending.charges(view.settings, view.steps(None), "set-up, verdict, trim")
        for row in opened:
            paid += spending.charges(view.settings, view.steps(row["id"]), row["outcome"])
        outcomes = Counter(row["outcome"] for name, row in self.rows.items() if name != "baseline")
        values = {
            "view": view,
            "status": status,
            "state": standing.state(status),
            "stop": standing.stop(view, status),
            "headline": standing.headline(view, status),
            "holdout": standing.holdout(view),
            "remarks": standing.remarks(view, status),
            "outcomes": outcomes.most_common(),
            "opened": opened,
            "digits": self._digits,
            "tables": spending.totals(paid, status["cumulative_cost"]),
        }
        for name in ("verdict", "tiles", "flight", "spending"):
            self.parts[name] = render(f"{name}.html", **values)

    def _render_winner(self, view: kapso.CampaignView) -> None:
        best, line = view.best, self._line
        if (best, line, view.verdict) == self._winner:
            return
        self._winner, (shown, rest) = (best, line, view.verdict), gain.largest(line)
        suite = benchmarks.rows_of(view, best) if best else []
        self.parts["benchmarks"] = render("benchmarks.html", rows=suite, best=best)
        files = diffs.by_file(diffs.shown(view.diff, best.node_id, True) if best else "")
        self.parts["gain"] = render("gain.html", steps=shown, rest=rest, digits=self._digits)
        self.parts["winner"] = render("winner.html", best=best, wins=bool(line), files=files)

    def _render_profiles(self, view: kapso.CampaignView) -> None:
        records = {"The baseline": view.record(None)}
        if view.best and self._line:
            records[f"The winner, node {view.best.node_id}"] = view.record(view.best.node_id)
        texts = {title: record.probe("profile").text for title, record in records.items()}
        shown = {title: kapso.printable(text) for title, text in texts.items() if text.strip()}
        self.parts["profiles"] = render("profiles.html", profiles=shown)

    def _render_trims(self, view: kapso.CampaignView) -> None:
        if (found := trims.stored_in(view)) == self._trims:
            return
        self._trims, files = found, {}
        for trim in (trim for trim in found if trim.commit):
            patch = diffs.shown(view.diff_commits, view.baseline_of(trim.node_id), trim.commit)
            files[trim.node_id] = diffs.by_file(patch)
        self.parts["trimmed"] = render(
            "trimmed.html", trims=found, files=files, view=view, digits_for=digits_for
        )

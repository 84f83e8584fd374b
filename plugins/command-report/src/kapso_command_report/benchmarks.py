"""The rows of a benchmark suite, for the baseline and for the winner."""

from typing import Any, Literal

import attrs

import kapso


@attrs.frozen
class Row:
    name: str
    unit: str
    before: float
    after: float
    interval: tuple[float, ...]
    """That of the change, as shares of `before`. Empty unless it was measured in fresh pairs."""
    finding: Literal["better", "worse", "same", "within noise", "not tested"]

    @property
    def change(self) -> float | None:
        return (self.after - self.before) / abs(self.before) if self.before else None


def _row(view: kapso.CampaignView, name: str, unit: str, read: dict[str, Any], noisy: bool) -> Row:
    before, after, ends = read["before"], read["after"], read.get("interval", ())
    gains = [view.objective.utility(change) for change in ends or [after - before]]
    finding: Any = "better" if min(gains) > 0 else "worse" if max(gains) < 0 else "within noise"
    finding = "same" if not any(gains) else "not tested" if noisy and not ends else finding
    return Row(name, unit, before, after, tuple(e / abs(before) for e in ends if before), finding)


def rows_of(view: kapso.CampaignView, node: kapso.SearchNode) -> list[Row]:
    """Those that got worse come first. A lone row is the score itself, and is left out."""
    old, new = view.cases(None), view.cases(node.node_id)
    names = [name for name, case in old.items() if "unit" in case and name in new]
    paired = dict((evidence := view.evidence(node.node_id) or {}).get("paired_metrics", {}))
    if evidence.get("gain_interval"):
        paired[view.objective.metric] = {
            "before": evidence["confirmed_baseline_score"],
            "after": evidence["confirmed_best_score"],
            "interval": sorted(map(view.objective.utility, evidence["gain_interval"])),
        }
    noisy = any(len(set(view.record(each).samples)) > 1 for each in (None, node.node_id))

    def read(name: str) -> dict[str, Any]:
        before = view.baseline_metrics.get(name, old[name]["score"])
        return paired.get(name) or {
            "before": before,
            "after": node.metrics.get(name, new[name]["score"]),
        }

    rows = [_row(view, name, old[name]["unit"], read(name), noisy) for name in names]
    rows.sort(key=lambda row: (row.finding != "worse", view.objective.utility(row.change or 0.0)))
    return rows if len(rows) > 1 else []

"""Limits on other metrics, and the cheaper evaluations that come before the full one."""

import re
from collections.abc import Mapping
from typing import Self

import attrs

from kapso.contracts.nodes import Objective
from kapso.contracts.plugin import PluginSpec

_NUMBER = r"[-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
_RULE = re.compile(rf"\s*([^<>=≤≥]*[^<>=≤≥\s])\s*(<=|>=|≤|≥)\s*({_NUMBER})\s*(%?)\s*")


@attrs.frozen
class Constraint:
    """A rule such as `size_kb <= 20`, or `latency_ms <= 110%` of the baseline's."""

    metric: str
    at_most: bool
    bound: float
    relative: bool

    @classmethod
    def parse(cls, rule: str) -> Self:
        if not (found := _RULE.fullmatch(rule)):
            raise ValueError(
                f"a constraint is a metric, <= or >=, and a plain number or a percentage of the "
                f"baseline's, such as 'size_kb <= 20' or 'latency_ms <= 110%', not {rule!r}"
            )
        return cls(found[1], found[2] in ("<=", "≤"), float(found[3]), bool(found[4]))

    def limit(self, baseline: Mapping[str, float]) -> float:
        return baseline[self.metric] * self.bound / 100 if self.relative else self.bound

    def breach(self, metrics: Mapping[str, float], baseline: Mapping[str, float]) -> str | None:
        """A sentence on how far `metrics` miss the limit, if they do."""
        if (value := metrics.get(self.metric)) is None:
            return f"The evaluation gave no {self.metric}, which a constraint limits."
        limit, side = self.limit(baseline), "most" if self.at_most else "least"
        if (miss := value - limit if self.at_most else limit - value) <= abs(limit) * 1e-12:
            return None
        share = f" ({miss / abs(limit):.1%})" if limit else ""
        return (
            f"{self.metric} is {value:.10g}, and has to be at {side} {limit:.10g}: "
            f"it misses by {miss:.6g}{share}."
        )


@attrs.frozen(kw_only=True)
class Stage:
    """Gives the campaign's metric more cheaply, by the command `eval` or by an `evaluator`."""

    eval: str | None = None
    evaluator: PluginSpec | None = None
    within: str | None = None
    """How much worse than its parent at this stage a candidate may be, such as `20%`."""
    reach: float | None = None

    def __attrs_post_init__(self) -> None:
        if bool(self.eval and self.eval.strip()) == bool(self.evaluator):
            raise ValueError("a stage takes either 'eval' or 'evaluator'")
        if (self.within is None) == (self.reach is None):
            raise ValueError("a stage takes either 'within', such as 20%, or 'reach'")
        if self.within is not None and not re.fullmatch(r"\d+(\.\d+)? ?%", self.within.strip()):
            raise ValueError(f"'within' is a percentage, such as 20%, not {self.within!r}")

    @property
    def spec(self) -> PluginSpec:
        return self.evaluator or PluginSpec("command", {"command": self.eval})  # type: ignore[dict-item]

    def bar(self, objective: Objective, parent: float | None) -> float | None:
        """The score that a candidate needs here to go on."""
        if self.within is None or parent is None:
            return self.reach
        return parent - objective.utility(abs(parent) * float(self.within.strip(" %")) / 100)

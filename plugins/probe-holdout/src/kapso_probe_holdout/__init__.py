"""A second score, which no agent or strategy sees."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

import kapso
from kapso.probing import Probe, ProbeRequest, ProbeResult
from kapso_plugin_support.intervals import mean_interval
from kapso_probe_holdout.failures import failed, is_strict

__all__ = ["HoldoutProbe"]

_MEASUREMENT = {"kind": "measurement"}
_FAILED = ("pruned", "rejected", "check_failed", "eval_failed", "timeout", "output_changed")


def _has_result(found: ProbeResult | None) -> bool:
    return bool(found and (found.metrics or found.cases_id))


class HoldoutProbe(Probe):
    occasions = ("baseline", "finalized", "audit")
    functions = ("holdout",)

    @attrs.frozen
    class Params:
        holdout: str | None = attrs.field(default=None, metadata=_MEASUREMENT)
        holdout_on: Literal["all", "winner"] = attrs.field(default="all", metadata=_MEASUREMENT)

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._failures: dict[str, ProbeResult] = {}
        """By commit. A failure is tried again by the next run, and not by this one."""

    def is_wanted(self, settings: kapso.Settings, functions: Mapping[str, object]) -> bool:
        return bool(self.params.holdout or functions)

    def commands(self) -> Sequence[str]:
        return (self.params.holdout,) if self.params.holdout else ()

    def run(self, request: ProbeRequest) -> ProbeResult | None:
        if request.occasion == "audit":
            return self._audit(request)
        if node := request.node:
            # A holdout that needs artifacts can only fail on a node that has made none.
            unmeasured = request.settings.artifact and not node.metrics
            if request.earlier or self.params.holdout_on == "winner" or unmeasured:
                return None
            if node.outcome in (*_FAILED, "no_change") or node.duplicate_of is not None:
                return None
        return self._measure(request, request.subject, is_strict(request))

    def _measure(self, request: ProbeRequest, subject: Any, again: bool) -> ProbeResult:
        settings, params = request.settings, {"command": self.params.holdout}
        if settings.evaluator and not settings.evaluator.params.get("cases", True):
            params["cases"] = False  # as in a campaign that is older than cases
        if subject.commit not in self._failures:
            spec, name = kapso.PluginSpec("command", params), ""
            if isinstance(evaluator := request.functions.get("holdout"), kapso.Evaluator):
                spec = kapso.PluginSpec(evaluator.identity)
            result = subject.run(
                "holdout", spec, settings.seed, name=name, artifacts=True, repeat_failure=again
            )
            if not result.error:
                return ProbeResult(metrics=result.metrics, cases_id=result.cases_id)
            reason = f"{result.error}\n{result.output[-1000:]}".strip()
            self._failures[subject.commit] = failed(request, "holdout", subject.node_id, reason)
        return self._failures[subject.commit]

    def _audit(self, request: ProbeRequest) -> ProbeResult:
        before, after = request.results(None), request.earlier
        if not (before and _has_result(before)):
            before = self._measure(request, request.baseline, again=True)
        if not (after and _has_result(after)):
            after = self._measure(request, request.subject, again=True)
        if before.error or after.error:
            return after
        old, new = request.cases(before.cases_id), request.cases(after.cases_id)
        objective = request.objective
        gains = [objective.utility(new[n]["score"] - old[n]["score"]) for n in old if n in new]
        if paired := mean_interval(gains):
            gain, low, high = paired
            text = f"On the holdout's {len(gains)} cases the gain is {gain:.4g} "
            text += f"(95% interval {low:.4g} to {high:.4g})."
            return attrs.evolve(after, text=text, passed=high >= 0, data={"interval": [low, high]})
        for name in after.metrics.keys() & before.metrics.keys() & {objective.metric, "score"}:
            was, now = before.metrics[name], after.metrics[name]
            worse = objective.beats(was, now)
            text = f"The holdout{' got worse: its' if worse else chr(39) + 's'} {name} went from "
            return attrs.evolve(after, text=f"{text}{was:.10g} to {now:.10g}.", passed=not worse)
        return after

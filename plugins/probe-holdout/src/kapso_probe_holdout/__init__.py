"""A second score, which no agent or strategy sees, and which decides what the verdict may claim."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

import kapso
from kapso.probing import Probe, ProbeRequest, ProbeResult, Subject
from kapso_probe_holdout.deciding import Pair, Shown, at_first_sight, with_repeats
from kapso_probe_holdout.failures import failed, is_strict
from kapso_probe_holdout.figure import Figure, Wish, figure_among

__all__ = ["HoldoutProbe"]

_MEASUREMENT = {"kind": "measurement"}
_FAILED = ("pruned", "rejected", "check_failed", "eval_failed", "timeout", "output_changed")
_ANCESTORS_MEASURED = 5


def _has_result(found: ProbeResult | None) -> bool:
    return bool(found and (found.metrics or found.cases_id))


class HoldoutProbe(Probe):
    occasions = ("baseline", "finalized", "audit")
    functions = ("holdout",)

    @attrs.frozen
    class Params:
        holdout: str | None = attrs.field(default=None, metadata=_MEASUREMENT)
        holdout_on: Literal["all", "winner"] = attrs.field(default="all", metadata=_MEASUREMENT)
        holdout_metric: Wish | None = attrs.field(default=None, metadata=_MEASUREMENT)

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._failures: dict[str, ProbeResult] = {}
        """By commit. A failure is tried again by the next run, and not by this one."""

    def is_wanted(self, settings: kapso.Settings, functions: Mapping[str, object]) -> bool:
        if self.params.holdout_metric and not (self.params.holdout or functions):
            raise kapso.ConfigurationError("'holdout_metric' is set, but there is no 'holdout'.")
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
        found = self._measure(request, request.subject, is_strict(request))
        if request.occasion == "baseline" and not (found.error or self._only_informs):
            self._announce(request, found)
        return found

    @property
    def _only_informs(self) -> bool:
        return bool(self.params.holdout_metric == Wish("none"))

    def _figure(self, request: ProbeRequest, found: ProbeResult) -> Figure | None:
        names = list(found.metrics) or [request.objective.metric]  # which cases alone stand for
        return figure_among(names, self.params.holdout_metric, request.objective)

    def _announce(self, request: ProbeRequest, found: ProbeResult) -> None:
        figure, names = self._figure(request, found), ", ".join(found.metrics)
        if figure and figure.contradicts:
            raise kapso.ConfigurationError(
                f"The holdout's {figure.name} seems to run the other way than the campaign's "
                f"{request.objective.metric}. State its direction in kapso.yaml, as in "
                f"`holdout_metric: {{{figure.name}: {figure.objective.direction}}}`, or write "
                "`holdout_metric: none` if it only informs."
            )
        if figure:
            request.say(str(figure))
        elif wish := self.params.holdout_metric:
            raise kapso.ConfigurationError(
                f"'holdout_metric' names {wish.name!r}, and the holdout gives: {names}."
            )
        else:
            request.say(
                f"It is unclear which of the holdout's metrics decides: {names}. Name one as "
                "`holdout_metric` in kapso.yaml and start again, or no winner can be `improved`.",
                warning=True,
            )

    def _job(
        self, request: ProbeRequest, subject: Subject, again: bool, number: int = 0, name: str = ""
    ) -> kapso.EvaluationResult:
        settings, params = request.settings, {"command": self.params.holdout}
        if settings.evaluator and not settings.evaluator.params.get("cases", True):
            params["cases"] = False  # as in a campaign that is older than cases
        spec = kapso.PluginSpec("command", params)
        if isinstance(evaluator := request.functions.get("holdout"), kapso.Evaluator):
            spec = kapso.PluginSpec(evaluator.identity)
        seed, name = settings.seed + number, name or str(number or "")
        return subject.run("holdout", spec, seed, name=name, artifacts=True, repeat_failure=again)

    def _measure(self, request: ProbeRequest, subject: Subject, again: bool) -> ProbeResult:
        if subject.commit not in self._failures:
            if not (result := self._job(request, subject, again)).error:
                return ProbeResult(metrics=result.metrics, cases_id=result.cases_id)
            reason = f"{result.error}\n{result.output[-1000:]}".strip()
            self._failures[subject.commit] = failed(request, "holdout", subject.node_id, reason)
        return self._failures[subject.commit]

    def _had_keep(self, request: ProbeRequest, found: ProbeResult) -> bool:
        """Whether it may rest on what another node left behind. The audit's own jobs cannot."""
        return bool(request.settings.keep) and found.passed is None and not self._only_informs

    def _unless_zero(
        self, request: ProbeRequest, subject: Subject, figure: Figure, found: ProbeResult
    ) -> ProbeResult:
        """A zero is read again, since it is what a holdout prints when it has caught an outage."""
        if found.metrics.get(figure.name) != 0 or not request.affords(1):
            return found
        result = self._job(request, subject, False, name="zero")
        again = attrs.evolve(found, metrics=result.metrics, cases_id=result.cases_id)
        return again if figure.name in result.metrics else found

    def _audit(self, request: ProbeRequest) -> ProbeResult | None:
        before, after = request.results(None), request.earlier
        if not (before and _has_result(before)):
            before = self._measure(request, request.baseline, again=True)
        if not (after and _has_result(after)) or self._had_keep(request, after):
            after = self._measure(request, request.subject, again=True)
        if self._only_informs:
            return after
        figure = self._figure(request, before)
        lacking = figure and figure.name in before.metrics.keys() - after.metrics.keys()
        if before.error or after.error or lacking:
            whose = "the baseline" if before.error else "the winner"
            text = f"The holdout gave no figure for {whose}, so the gain is untested on its inputs."
            return attrs.evolve(after, text=text, passed=False, verdict="unconfirmed")
        if figure is None:
            return _without_a_figure(before, after)
        if after.passed is not None and (after.data or {}).get("against") == before.metrics:
            return None
        start = self._unless_zero(request, request.baseline, figure, before)
        after = self._unless_zero(request, request.subject, figure, after)
        shown = self._shown(request, figure, start, after)
        advice = "" if shown.holds else self._sound_ancestor(request, figure, start)
        return shown.put_into(after, before, advice)

    def _shown(
        self, request: ProbeRequest, figure: Figure, before: ProbeResult, after: ProbeResult
    ) -> Shown:
        failures = [
            f"But its {name} got worse, and no `holdout_metric` says which decides."
            for name in figure.alike
            if figure.objective.beats(before.metrics.get(name), after.metrics.get(name))
        ]

        def another(number: int) -> Pair | None:
            if not request.affords(2):
                return None
            old, new = (self._job(request, s, False, number) for s in sides)
            if figure.name in old.metrics and figure.name not in new.metrics:
                why = kapso.clip(new.error or f"It gave no {figure.name}.", 200)
                failures.append(f"With another seed the winner failed: {why}")
            both = figure.name in old.metrics.keys() & new.metrics.keys()
            return (old.metrics[figure.name], new.metrics[figure.name]) if both else None

        sides = request.baseline, request.subject
        shown = at_first_sight(request, figure, before, after)
        settled = shown.basis or (shown.holds and not request.noisy)
        shown = shown if settled else with_repeats(shown, another)
        return attrs.evolve(shown, failure=shown.failure or " ".join(failures))

    def _sound_ancestor(self, request: ProbeRequest, figure: Figure, before: ProbeResult) -> str:
        node, measured = request.node, 0
        while node and (node := request.nodes.get(node.parent_node_id)):  # type: ignore[arg-type]
            if not (request.objective.leads(node) and request.subject_of):
                continue
            found = request.results(node.node_id)
            if not (found and _has_result(found)) or self._had_keep(request, found):
                if (measured := measured + 1) > _ANCESTORS_MEASURED or not request.affords(1):
                    continue
                result = self._job(request, request.subject_of(node), again=False)
                found = ProbeResult(metrics=result.metrics, cases_id=result.cases_id)
            comparable = (
                found and _has_result(found) and before.metrics.keys() <= found.metrics.keys()
            )
            if (
                found
                and comparable
                and (own := at_first_sight(request, figure, before, found)).holds
            ):
                return (
                    f" Its ancestor, node {node.node_id}, holds up with {own.after:.10g}: "
                    f"`kapso confirm {node.node_id}` audits that one, and "
                    f"`kapso apply --node {node.node_id}` takes it."
                )
        return ""


def _without_a_figure(before: ProbeResult, after: ProbeResult) -> ProbeResult:
    """Names tell neither which metric has to gain, nor for certain which way it runs."""
    both = [(name, was, after.metrics.get(name, math.nan)) for name, was in before.metrics.items()]
    changes = ", ".join(f"{name} from {was:.10g} to {now:.10g}" for name, was, now in both[:10])
    text = (
        f"No `holdout_metric` names one of the holdout's metrics, so it shows nothing: {changes}."
    )
    return attrs.evolve(after, text=text, passed=False, verdict="unconfirmed")

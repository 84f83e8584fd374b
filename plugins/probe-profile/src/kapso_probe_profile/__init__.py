"""Gives the editor a profile of the code that it starts from."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

import kapso
from kapso.probing import Probe, ProbeRequest, ProbeResult, derive_seed
from kapso_plugin_support.metric_names import is_speed

__all__ = ["ProfileProbe"]

_WANTS_SPEED = re.compile(r"\b(?:faster|quicker|speed|slow|latency|throughput|run ?time)", re.I)


def _scores_speed(request: ProbeRequest) -> bool:
    settings = request.settings
    rows = request.cases(request.cases_id).values()
    if units := [row["unit"] for row in rows if "unit" in row]:
        return is_speed(units[0]) or units[0] in ("s", "\u03bcs", "ps", "min")
    is_unnamed = settings.metric.lower() in ("score", "combined_score")
    return is_speed(settings.metric) or (is_unnamed and bool(_WANTS_SPEED.search(settings.goal)))


def _can_be_profiled(request: ProbeRequest, evaluator: kapso.PluginSpec) -> bool:
    """Not an embedder's object, which runs in Kapso's own process, nor what showed nothing."""
    try:
        kapso.build_plugin("evaluator", evaluator)
    except (kapso.PluginError, kapso.ConfigurationError):
        return False
    baseline = request.results(None)
    return baseline is None or bool(baseline.text or baseline.error)


def _is_winner(request: ProbeRequest) -> bool:
    """Whether the report will show this commit's profile beside the baseline's."""
    baseline = request.results(None)
    return bool(baseline and baseline.text and request.objective.leads(request.node))


class ProfileProbe(Probe):
    """Profiles each parent once, apart from any timed run, and at the end the winner."""

    @attrs.frozen
    class Params:
        profile: str = attrs.field(default="auto", metadata={"before": "none"})
        """A command that prints a profile, `auto` or `none`."""

        @profile.validator
        def _not_blank(self, _: object, value: str) -> None:
            if not value.strip():
                raise ValueError("'profile' is a command, 'auto' or 'none'")

    occasions = ("parent", "audit")
    seen_by = "editor"

    def is_wanted(self, settings: kapso.Settings, functions: Mapping[str, object]) -> bool:
        return bool(self.params.profile != "none")

    def commands(self) -> Sequence[str]:
        return () if self.params.profile in ("auto", "none") else (self.params.profile,)

    def run(self, request: ProbeRequest) -> ProbeResult | None:
        if request.earlier or (request.occasion == "audit" and not _is_winner(request)):
            return None
        own, evaluator = self.params.profile, request.settings.evaluator
        if own != "auto":
            params: dict[str, Any] = {"command": own}
        elif evaluator and _scores_speed(request) and _can_be_profiled(request, evaluator):
            params = {"of": {"type": evaluator.type, "params": dict(evaluator.params)}}
        else:
            return None
        seed = derive_seed(request.settings.seed, "profile")
        result = request.subject.run("profile", kapso.PluginSpec("profiler", params), seed)
        if result.error:
            request.say(f"There is no profile for the editor. {result.error}", warning=True)
        return ProbeResult(text=result.feedback, error=result.error or "")

"""Cases for the editor to learn from, apart from those that choose the winner."""

from collections.abc import Mapping, Sequence

import attrs

import kapso
from kapso.probing import Probe, ProbeRequest, ProbeResult
from kapso_probe_practice.files import of_the_evaluation

__all__ = ["PracticeProbe"]


class PracticeProbe(Probe):
    occasions = ("baseline", "parent", "asked")
    seen_by = "editor"
    functions = ("practice",)
    replaces_evaluation = True
    _withheld: Sequence[str] = ()

    @attrs.frozen
    class Params:
        practice: str | None = None

    def is_wanted(self, settings: kapso.Settings, functions: Mapping[str, object]) -> bool:
        return bool(self.params.practice or functions)

    def commands(self) -> Sequence[str]:
        return (self.params.practice,) if self.params.practice else ()

    def withheld(self, survey: kapso.Survey) -> Sequence[str]:
        self._withheld = of_the_evaluation(survey, self.params.practice or "")
        return self._withheld

    def run(self, request: ProbeRequest) -> ProbeResult | None:
        if request.earlier:
            return None
        if request.occasion == "baseline" and self._withheld:
            request.say(
                "These files may hold the evaluation's cases, so no prompt shows them unless "
                f"`editable` names them: {kapso.clip(', '.join(self._withheld), 400)}"
            )
        spec = kapso.PluginSpec("command", {"command": self.params.practice})
        if isinstance(evaluator := request.functions.get("practice"), kapso.Evaluator):
            spec = kapso.PluginSpec(evaluator.identity)
        result = request.subject.run("practice", spec, request.settings.seed, artifacts=True)
        if result.error and request.occasion == "baseline":
            raise kapso.ConfigurationError(
                f"The practice fails on the baseline, so the editor would learn nothing. "
                f"{result.error}\n{result.output[-1000:]}".strip()
            )
        score = result.metrics.get(metric := request.settings.metric)
        parts = (
            kapso.clip(result.feedback, 1600),
            result.output[-1200:],
            result.error or ("" if score is None else f"In practice, `{metric}` is {score:.10g}."),
        )
        return ProbeResult(
            text="\n".join(filter(None, map(str.strip, parts))),
            metrics=result.metrics,
            cases_id=result.cases_id,
            error=result.error or "",
        )

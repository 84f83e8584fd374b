"""What a failure of the holdout or of the `iteration_evaluator` does to the run."""

import kapso
from kapso.probing import ProbeRequest, ProbeResult


def is_strict(request: ProbeRequest) -> bool:
    return str(request.settings.probes.get("iteration_evaluator_failure_policy")) == "raise"


def failed(request: ProbeRequest, what: str, node_id: int | None, reason: str) -> ProbeResult:
    text = f"The {what} failed on {'the baseline' if node_id is None else f'node {node_id}'}: "
    if is_strict(request):
        raise kapso.IterationEvaluationError(text + reason)
    request.say(text + kapso.clip(reason, 300), warning=True)
    return ProbeResult(error=kapso.clip(reason, 4000))

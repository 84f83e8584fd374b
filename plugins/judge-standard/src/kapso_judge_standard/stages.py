"""The cheaper evaluations that come before the full one. All commits meet the same seed."""

import kapso
from kapso.probing import derive_seed
from kapso_judge_standard.samples import failure, value_of


def run_stages(
    trial: kapso.Trial, settings: kapso.Settings
) -> tuple[tuple[float, ...], kapso.Assessment | None]:
    """The commit's score at each stage that it reached, and the result with which it stops."""
    objective, scores = trial.objective, list[float]()
    for number, stage in enumerate(settings.stages if trial.subject else ()):
        assert trial.subject
        result = trial.subject.run(
            "stage", stage.spec, derive_seed(settings.seed, "stage"), name=str(number)
        )
        if result.error:
            return (*scores,), failure(result, "eval_failed", f"At stage {number + 1}: ")
        scores.append(score := value_of(result, objective))
        known = (side.stage_scores[number:] for side in (trial.parent, trial.baseline) if side)
        bar = stage.bar(objective, next((rest[0] for rest in known if rest), None))
        if trial.node_id is not None and objective.beats(bar, score):
            return (*scores,), kapso.Assessment(
                outcome="pruned",
                error=f"At stage {number + 1} its {objective.metric} is {score:.10g}, "
                f"where {bar:.10g} is needed to go on.",
                metrics=result.metrics,
                feedback=result.feedback,
                output=result.output,
            )
    return (*scores,), None

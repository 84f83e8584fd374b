"""Tunes marked literals with Optuna."""

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs
from attrs.validators import ge

import kapso
from kapso import AgentRequest, AgentResult, Usage

__all__ = ["OptunaAgent"]

_MEMORY = 500
"""How many of the latest nodes the sampler learns from."""

# Numbers, and the text of choices. The checkpoint keeps each as the JSON type that it is.
_Values = Mapping[str, Any]


def _distribution(tunable: Any) -> Any:
    from optuna import distributions

    if tunable.choices:
        return distributions.CategoricalDistribution(tunable.choices)
    kind = distributions.IntDistribution if tunable.integer else distributions.FloatDistribution
    return kind(tunable.low, tunable.high, log=tunable.log)


def _new_study(sampler: Any) -> Any:
    """A study in memory, without the line that Optuna would print for each one."""
    import optuna

    def not_ours(record: logging.LogRecord) -> bool:
        return not record.getMessage().endswith(__name__)

    logger = logging.getLogger(optuna.storages.InMemoryStorage.__module__)
    logger.addFilter(not_ours)
    try:
        return optuna.create_study(study_name=__name__, direction="maximize", sampler=sampler)
    finally:
        logger.removeFilter(not_ours)


def _within(values: _Values, tunables: Sequence[Any]) -> bool:
    """Whether values from an earlier node fit today's markers, which an edit may have changed."""
    return set(values) == {t.name for t in tunables} and all(
        values[t.name] in t.choices
        if t.choices
        else type(values[t.name]) is type(t.value) and t.low <= values[t.name] <= t.high
        for t in tunables
    )


class OptunaAgent(kapso.Agent):
    """Asks an Optuna sampler for the values that `tune:` comments mark.

    The study is rebuilt from the campaign's history for each call, so the checkpoint is its only
    storage. The `tune` agent, which comes with the kernel, reads and writes the markers.
    """

    reads_prompts = False
    writes_code = False
    tunes = True

    @attrs.frozen
    class Params:
        sampler: Literal["tpe", "random"] = "tpe"
        startup_trials: int = attrs.field(default=10, validator=ge(0))
        """How many scores, the baseline's included, `tpe` gathers at random before it models."""

    @attrs.frozen
    class State:
        values: _Values
        baseline: _Values | None = None
        """The baseline's values, on the nodes that started from it."""

    @functools.cached_property
    def _markers(self) -> Any:
        return kapso.build_plugin("agent", kapso.PluginSpec("tune"))

    def availability(self, probe: kapso.AgentProbe) -> kapso.Availability:
        return self._markers.availability(probe)  # type: ignore[no-any-return]

    def run(self, request: AgentRequest) -> AgentResult:
        try:
            tunables = self._markers.tunables(request.workdir, request.editable, request.focus)
        except kapso.ConfigurationError as error:
            return AgentResult(error=str(error), usage=Usage(cost=0))
        present = {t.name: t.value for t in tunables}
        baseline = present if request.parent_node_id is None else None
        attempts = [a for a in request.history[-_MEMORY:] if isinstance(a.state, self.State)]
        past = [(attempt.state.values, attempt.score) for attempt in attempts]
        if first := baseline or next(
            (a.state.baseline for a in attempts if a.state.baseline), None
        ):
            past.insert(0, (first, request.objective.baseline_score))
        values = self._ask(request, tunables, [p for p in past if _within(p[0], tunables)], present)
        if values is None:
            return AgentResult(text="Found no values that are untried.", usage=Usage(cost=0))
        text = self._markers.write(request.workdir, {t: values[t.name] for t in tunables})
        return AgentResult(text=text, state=self.State(values, baseline), usage=Usage(cost=0))

    def _ask(
        self,
        request: AgentRequest,
        tunables: Sequence[Any],
        past: Sequence[tuple[_Values, float | None]],
        present: _Values,
    ) -> _Values | None:
        import optuna

        space, seed = {t.name: _distribution(t) for t in tunables}, request.seed % 2**32
        anywhere = optuna.samplers.RandomSampler(seed=seed)
        sampler: optuna.samplers.BaseSampler = anywhere
        if self.params.sampler == "tpe":
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=self.params.startup_trials
            )
        study = _new_study(sampler)
        for values, score in past:
            # Optuna learns nothing from a failed trial, so a failure counts as the worst score.
            utility = float("-inf") if score is None else request.objective.utility(score)
            study.add_trial(
                optuna.trial.create_trial(params=dict(values), distributions=space, value=utility)
            )
        tried = [present, *(values for values, _ in past)]
        for draw in range(200):
            if draw == 3:  # among few combinations, the model keeps asking for the best one
                study.sampler = anywhere
            if (asked := dict(study.ask(space).params)) not in tried:
                return asked
        return None

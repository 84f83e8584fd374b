"""The constraints on other metrics.

A limit is judged on the median of a commit's readings. They are repeated while that is too near
the limit to tell, each beside one of the baseline if the limit is a percentage.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import attrs

import kapso
from kapso.judging import Constraint
from kapso_judge_standard import prices
from kapso_judge_standard.fresh_pairs import FreshPairs
from kapso_judge_standard.noise import Noise, pooled
from kapso_judge_standard.pairs import USUAL_PAIRS, Pairs
from kapso_judge_standard.rows import EACH
from kapso_judge_standard.samples import (
    baseline_shares,
    deviation,
    fails_alike,
    failure,
    median,
    scored,
)
from kapso_plugin_support.intervals import t_quantile

_SURELY_OVER, _SURELY_WITHIN = 0.99, 0.8
_READINGS_IF_DEAR = 3
_OF_A_MEDIAN = 1.25
"""How much less sure than a mean it is."""

Metrics = Mapping[str, float]


def _on_metrics(settings: kapso.Settings, seen: Metrics) -> list[Constraint]:
    rules = map(Constraint.parse, settings.constraint)
    return [rule for rule in rules if rule.metric != EACH or EACH in seen]


def breaches(settings: kapso.Settings, metrics: Metrics, baseline: Metrics) -> str:
    """A sentence for each constraint that these metrics break."""
    rules = _on_metrics(settings, baseline)
    return " ".join(filter(None, (rule.breach(metrics, baseline) for rule in rules)))


def spreads(settings: kapso.Settings, readings: Sequence[Metrics]) -> dict[str, float]:
    """For `Noise.limited`."""
    names = (rule.metric for rule in _on_metrics(settings, readings[0]))
    return {name: deviation([r[name] for r in readings if name in r]) for name in names}


@attrs.frozen
class _Finding:
    rule: Constraint
    breach: str
    """Empty if the median is within the limit."""
    sure: bool
    noisy: bool = False


@attrs.define
class _Readings:
    """A commit's, and those of the baseline beside some of them."""

    settings: kapso.Settings
    noise: Noise | None
    baseline: Metrics
    own: list[Metrics]
    pairs: list[tuple[Metrics, Metrics]]

    def findings(self) -> list[_Finding]:
        return [self._find(rule) for rule in _on_metrics(self.settings, self.baseline)]

    def _find(self, rule: Constraint) -> _Finding:
        name, own = rule.metric, [r[rule.metric] for r in self.own if rule.metric in r]
        if not own:
            return _Finding(rule, rule.breach({}, self.baseline) or "", sure=True)
        known = self.noise.limited.get(name, 0.0) if self.noise else 0.0
        spread = pooled(min(known, 1e150), min(deviation(own), 1e150), len(own) - 1, weight=2)
        baseline, count = self.baseline, len(own)
        error = spread * math.sqrt(1 / count + rule.relative / 3)
        pairs = [(old[name], new[name]) for old, new in self.pairs if name in old and name in new]
        if paired := rule.relative and pairs and all(old for old, _ in pairs):
            # The baseline's value is the one that gives the usual ratio of the pairs.
            ratio, count = median(new / old for old, new in pairs), len(pairs)
            baseline = {name: median(own) / ratio if ratio else median(old for old, _ in pairs)}
            error = spread * math.sqrt(2 / count)
        breach = rule.breach({name: median(own)}, baseline) or ""
        margin = t_quantile(_SURELY_OVER if breach else _SURELY_WITHIN, len(own) + 1) * error
        margin *= _OF_A_MEDIAN if count > 2 else 1
        clear = abs(median(own) - rule.limit(baseline)) >= margin
        # A machine that has become slower makes every candidate look over a percentage.
        drifted = breach and rule.relative and spread and not paired
        return _Finding(rule, breach, clear and not drifted, bool(spread))


def _words(findings: Sequence[_Finding]) -> str:
    return " ".join(finding.breach for finding in findings if finding.breach)


def _most_readings(seconds: float) -> float:
    return max(_READINGS_IF_DEAR, min(USUAL_PAIRS, prices.room(seconds) / 2))


class _ClearlyOver(Exception):
    pass


class Limits:
    """Applies the constraints to one trial."""

    def __init__(self, trial: kapso.Trial, settings: kapso.Settings, noise: Noise | None) -> None:
        self._trial, self._settings = trial, settings
        self._results = list[kapso.EvaluationResult]()
        baseline = trial.baseline.metrics if trial.baseline else {}
        self._readings = _Readings(settings, noise, baseline, [], [])

    def assess(self, measure: Callable[[kapso.Trial], kapso.Assessment]) -> kapso.Assessment:
        """`measure` is cut short after a first reading that is clearly over a limit."""
        trial, compare = self._trial, self._trial.compare
        if trial.node_id is None:
            return self._of_baseline(measure(trial))
        if not _on_metrics(self._settings, self._readings.baseline):
            return measure(trial)

        def beside(seed: int, of_leader: bool) -> kapso.EvaluationResult:
            assert compare
            return compare(seed, True) if of_leader else self._note(compare(seed, False))

        try:
            found = measure(attrs.evolve(trial, measure=self._first, compare=compare and beside))
        except _ClearlyOver:
            found = self._with_all_readings(None)
        if found.score is None:
            return found
        count, rivals = len(self._results), (trial.leader.merit if trial.leader else None)
        if failed := self._repeat(leads=trial.objective.beats(found.merit, rivals)):
            return failure(failed, "eval_failed")
        found = self._with_all_readings(found) if len(self._results) > count else found
        # Where no measurement may be repeated, as in `--trim`, a doubt is left to the audit.
        once = trial.leader and not compare
        if not (error := _words([f for f in self._readings.findings() if f.sure or not once])):
            return found
        return attrs.evolve(
            found, outcome="infeasible", score=None, adjusted_score=None, error=error, memory=None
        )

    def _of_baseline(self, found: kapso.Assessment) -> kapso.Assessment:
        """It keeps its score although it breaks a constraint."""
        seen = {} if found.score is None else found.metrics
        for rule in _on_metrics(self._settings, seen):
            if rule.metric not in seen and (seen or rule.relative):
                raise kapso.ConfigurationError(
                    f"'constraint' names the metric {rule.metric!r}, which the baseline did not "
                    f"give. Metrics seen: {', '.join(seen) or 'none'}."
                )
        return attrs.evolve(found, error=breaches(self._settings, seen, seen)) if seen else found

    def _note(self, result: kapso.EvaluationResult) -> kapso.EvaluationResult:
        if not result.error:
            self._results.append(result)
            self._readings.own.append(result.metrics)
        return result

    def _first(self, seed: int) -> kapso.EvaluationResult:
        trial, readings = self._trial, self._readings
        result = self._note(trial.measure(seed))
        if result.error or len(self._results) > 1 or not (readings.noise and trial.leader):
            return result
        over = [finding for finding in readings.findings() if finding.breach]
        may_pair = any(f.rule.relative and f.noisy for f in over) and trial.affords(1)
        if may_pair and trial.measure_baseline and not (old := trial.measure_baseline(seed)).error:
            readings.pairs.append((old.metrics, result.metrics))
        if any(finding.breach and finding.sure for finding in readings.findings()):
            raise _ClearlyOver
        return result

    def _repeat(self, leads: bool) -> kapso.EvaluationResult | None:
        """Returns a failure. A commit that is just within a limit matters only if it leads."""
        trial, readings = self._trial, self._readings
        pairs = Pairs.beside_baseline(trial, "limits")
        most = _most_readings(prices.each(trial.baseline, trial.leader)) if readings.noise else 0
        for _ in range(int(most) - 1):
            findings = readings.findings()
            near = [f.rule for f in findings if not f.sure and (f.breach or leads)]
            in_pairs = trial.measure_baseline and any(rule.relative for rule in near)
            if not near or any(f.breach and f.sure for f in findings):
                break
            if not trial.affords(2 if in_pairs else 1):
                break
            if in_pairs:
                old, new = pairs.add()
                readings.pairs += [] if old.error or new.error else [(old.metrics, new.metrics)]
                if self._note(new).error and not fails_alike(old, new):
                    return new
            else:
                new = self._note(trial.measure(seed := pairs.next_seed()))
                if new.error and not baseline_shares(trial, new, seed):
                    return new
        return None

    def _with_all_readings(self, found: kapso.Assessment | None) -> kapso.Assessment:
        objective, results = self._trial.objective, self._results
        score = median(result.metrics[objective.metric] for result in results)
        fresh = scored(objective, score, results, results)
        if found is None:
            return fresh
        adjusted = None if found.merit == score else found.merit
        return attrs.evolve(fresh, adjusted_score=adjusted, memory=found.memory)


def audit(pairs: FreshPairs, settings: kapso.Settings, noise: Noise | None) -> str:
    """The limits that the winner breaks in fresh readings, which are added to while in doubt."""
    final = pairs.final
    most = _most_readings(prices.each(final.baseline, final.winner)) if noise else 0
    while True:
        own = [result.metrics for result in pairs.new_results if not result.error]
        own += [final.winner.metrics] if final.winner and len(own) < 3 else []
        both = [(old.metrics, new.metrics) for old, new in pairs.sound]
        baseline = pairs.metrics(of_new=False)
        findings = _Readings(settings, noise, baseline, own, both).findings()
        near = [finding for finding in findings if not finding.sure]
        # Pairs can be built on by a later test of the gain, and readings of one side cannot.
        in_pairs = bool(pairs) or any(finding.rule.relative for finding in near)
        # To fail the winner by bad luck costs more than to measure on.
        enough = len(pairs.new_results) >= most * (2 if _words(near) else 1)
        if not near or enough or any(f.breach and f.sure for f in findings):
            return _words(findings)
        if not final.affords(1 + in_pairs):
            return _words(findings)
        if in_pairs:
            pairs.extend(len(pairs) + 1)
        else:
            pairs.extend_alone(len(pairs.new_results) + 1)

"""The rows of a benchmark suite: which got worse, and the constraint `each`."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

import attrs

import kapso
from kapso.judging import Constraint
from kapso_judge_standard.fresh_pairs import FreshPairs
from kapso_judge_standard.pairs import Pairs
from kapso_judge_standard.samples import median
from kapso_plugin_support.intervals import t_quantile

EACH = "each"
_PAIRS, _FAR, _CHANCE, _LISTED = 4, 0.5, 0.05, 5
_WORTH_NAMING = 0.05
"""The share by which a row has to lose where there are too few pairs for a test."""

_Rows = Mapping[str, float]


def rules_of(settings: kapso.Settings, metrics: Mapping[str, float]) -> list[Constraint]:
    """Those on every row. `each <= 105%` bounds a row's time, also if it is given as a rate."""
    rules = [r for r in map(Constraint.parse, settings.constraint) if r.metric == EACH]
    is_time = settings.direction == "minimize"
    return [
        attrs.evolve(rule, at_most=is_time, bound=1e4 / rule.bound)
        if rule.relative and rule.bound and rule.at_most != is_time
        else rule
        for rule in (() if EACH in metrics else rules)
    ]


def _medians(readings: Sequence[_Rows]) -> dict[str, float]:
    names = dict.fromkeys(name for rows in readings for name in rows)
    return {name: median(rows[name] for rows in readings if name in rows) for name in names}


def _breaches(rules: Sequence[Constraint], old: _Rows, new: _Rows) -> dict[str, str]:
    """A sentence for each row that breaks a rule."""
    found = ((n, attrs.evolve(rule, metric=n).breach(new, old)) for n in old for rule in rules)
    return {name: breach for name, breach in found if breach}


def _listed(sentences: Sequence[str]) -> str:
    rest = len(sentences) - _LISTED
    return " ".join(sentences[:_LISTED]) + f" So do {rest} more rows." * (rest > 0)


def _loss(objective: kapso.Objective, old: float, new: float) -> float:
    """The share by which a row got worse."""
    return objective.utility(old - new) / (abs(old) or abs(new) or 1)


class RowWatch:
    """Keeps the rows of the measurements that are taken through `trial`, and applies `each`."""

    def __init__(self, trial: kapso.Trial, settings: kapso.Settings) -> None:
        self._settings, self._readings = settings, list[_Rows]()
        compare = trial.compare
        self.trial = attrs.evolve(
            trial,
            measure=lambda seed: self._seen(trial.measure(seed), False),
            compare=compare and (lambda seed, old: self._seen(compare(seed, old), old)),
        )

    @property
    def has_rows(self) -> bool:
        return any(self._readings)

    def _seen(self, result: kapso.EvaluationResult, is_other: bool) -> kapso.EvaluationResult:
        self._readings += [result.rows] * (not is_other and not result.error)
        return result

    def within_limits(self, found: kapso.Assessment, is_noisy: bool) -> kapso.Assessment:
        if found.score is None or not (rules := rules_of(self._settings, found.metrics)):
            return found
        rows, baseline = _medians(self._readings), self.trial.baseline
        if self.trial.node_id is None:
            if not rows:
                raise kapso.ConfigurationError(
                    f"A constraint on {EACH!r} needs the rows of a benchmark suite, and the "
                    "baseline gave none."
                )
            breaches = _listed(list(_breaches(rules, rows, rows).values()))
            return attrs.evolve(found, error=f"{found.error} {breaches}".strip())
        if baseline is None:
            broken = _breaches([rule for rule in rules if not rule.relative], rows, rows)
        else:
            old = {name: baseline.metrics[name] for name in rows if name in baseline.metrics}
            old = old or dict.fromkeys(rows if len(rows) == 1 else (), baseline.score)
            broken = _breaches(rules, old, rows)
            if doubtful := (rows.keys() - old.keys()) | (broken.keys() if is_noisy else set()):
                sure = {} if is_noisy else broken
                broken = sure | self._in_pairs(rules, doubtful, broken, _PAIRS if is_noisy else 1)
        if not broken:
            return found
        error = _listed(list(broken.values()))
        return attrs.evolve(
            found, outcome="infeasible", score=None, adjusted_score=None, error=error, memory=None
        )

    def _in_pairs(
        self, rules: Sequence[Constraint], names: set[str], broken: dict[str, str], count: int
    ) -> dict[str, str]:
        """Among many noisy rows one always looks slow, so a breach has to last through pairs."""
        pairs = Pairs.beside_baseline(trial := self.trial, "rows")
        for number in range(count):
            if not (names and trial.measure_baseline and trial.affords(2)):
                break
            pairs.add()
            old, new = (_medians([pair[side].rows for pair in pairs.sound]) for side in (0, 1))
            if not (shared := names & old.keys() & new.keys()):
                continue
            broken = _breaches(rules, {name: old[name] for name in sorted(shared)}, new)
            names = set(broken)
            if number and any(_loss(trial.objective, old[n], new[n]) > _FAR for n in names):
                break
        return broken


def _is_worse(losses: Sequence[float], rows: int) -> bool:
    if len(losses) < 3:
        return min(losses) > (0 if len(losses) > 1 and len(set(losses)) == 1 else _WORTH_NAMING)
    spread = statistics.stdev(losses) / math.sqrt(len(losses))
    return statistics.mean(losses) > t_quantile(1 - _CHANCE / rows, len(losses) - 1) * spread


def _readings(pairs: FreshPairs) -> Iterator[tuple[_Rows, _Rows]]:
    """The fresh pairs, or if there are none, the search's own figures."""
    final = pairs.final
    yield from ((old.rows, new.rows) for old, new in pairs.sound)
    if not len(pairs) and final.baseline and final.winner:
        old, new = final.baseline.metrics, final.winner.metrics
        yield {name: old[name] for name in final.rows if name in old}, new


def with_rows(
    verdict: kapso.Verdict, pairs: FreshPairs, settings: kapso.Settings
) -> kapso.Verdict | kapso.Assessment:
    """Names the rows that got worse. One that breaks `each` in fresh pairs fails the winner."""
    final, readings = pairs.final, list(_readings(pairs))
    if verdict.verdict == "no_improvement" or verdict.stale or not readings:
        return verdict
    old, new = (_medians(side) for side in zip(*readings, strict=True))
    losses = {
        name: [_loss(final.objective, a[name], b[name]) for a, b in readings]
        for name in old
        if all(name in a and name in b for a, b in readings)
    }
    rules = rules_of(settings, pairs.metrics(of_new=True))
    broken = _breaches(rules, {name: old[name] for name in losses}, new)
    worse = [name for name in losses if _is_worse(losses[name], len(losses))]
    if final.trial and len(pairs) and (sure := [broken[name] for name in worse if name in broken]):
        metrics = pairs.metrics(of_new=True)
        return kapso.Assessment(outcome="infeasible", error=_listed(sure), metrics=metrics)
    # A few pairs cannot prove a loss, but one that they all show is worth a word.
    named = [n for n in losses if n in worse or n in broken or min(losses[n]) > _WORTH_NAMING]
    if len(losses) < 2 or not named:
        return verdict
    named.sort(key=lambda name: -median(losses[name]))
    rows = [
        f"{name} from {old[name]:.4g} to {new[name]:.4g} "
        f"({_loss(final.objective, old[name], new[name]):.0%} worse)"
        for name in named[:_LISTED]
    ]
    more = f", and {len(named) - _LISTED} more" * (len(named) > _LISTED)
    words = f" {len(named)} of {len(losses)} rows got worse: {', '.join(rows)}{more}."
    mend = " The constraint `each <= 105%` would forbid that." * (not rules)
    return attrs.evolve(verdict, note=verdict.note + words + mend)

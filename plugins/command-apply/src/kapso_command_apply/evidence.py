"""What is known of the code that is applied, and the measurement of `--verify`."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs

import kapso
from kapso.judging import Comparison
from kapso_command_apply.holding import adopt, held
from kapso_plugin_support.console import summary
from kapso_plugin_support.console.cases import case_scores, changed_cases
from kapso_plugin_support.console.terminal import count, digits_for, first, number, one_line

Rows = list[tuple[str, str]]
_LISTED_METRICS, _LISTED_CASES = 8, 5


@attrs.frozen(kw_only=True)
class Result:
    """A node or what trimming left of it, with the figures of exactly that commit."""

    node: kapso.SearchNode
    commit: str
    score: float | None
    verdict: Mapping[str, Any] | None
    """The verdict's fields of `status`."""
    metrics: Mapping[str, float]
    holdout: Mapping[str, float]
    cases: Mapping[str, float]
    trimmed: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, view: kapso.CampaignView, node: kapso.SearchNode) -> Self:
        return cls(
            node=node,
            commit=node.commit,
            score=node.score,
            verdict=view.evidence(node.node_id) if node.eligible else None,
            metrics=node.metrics,
            holdout=view.record(node.node_id).probe("holdout").metrics,
            cases=case_scores(view, node.node_id),
        )

    @property
    def word(self) -> str | None:
        return self.verdict["verdict"] if self.verdict else None

    @property
    def lacks_verdict(self) -> bool:
        """Also a winner does, if the call was stopped before its gain was measured."""
        found = self.verdict
        untested = not found or (self.word == "unconfirmed" and found["gain"] is None)
        return untested and self.node.eligible and not self.trimmed

    def scores(self, objective: kapso.Objective) -> tuple[float | None, float | None]:
        """The baseline's and its own: those that the verdict rests on, if it has any."""
        if self.verdict and self.verdict["gain_interval"]:
            return self.verdict["confirmed_baseline_score"], self.verdict["confirmed_best_score"]
        return objective.baseline_score, self.score


@attrs.frozen
class Verification:
    """The medians of fresh measurements of `HEAD` and of the merged result."""

    head_score: float | None
    score: float
    repeats: int

    def __str__(self) -> str:
        how = "one measurement" if self.repeats == 1 else f"the median of {self.repeats}"
        return f"{number(self.head_score)} before this change, {number(self.score)} with it ({how})"


def verify(
    runner: kapso.Kapso,
    view: kapso.CampaignView,
    applied: Result,
    repository: str,
    before: str,
    after: str,
) -> Verification:
    """Have the judge compare both commits. A failure or a lost gain is an error."""
    objective, repeats = view.objective, view.settings.repeats
    mend = "No branch was made; without --verify it is made all the same."
    with held(runner, view, applied.node.node_id) as variants:
        before, after = (adopt(variants, repository, commit) for commit in (before, after))
        paired, results = Comparison(pairs=(), error="HEAD fails."), [variants.check(after)]
        if not results[0].error and variants.check(before).error:
            results = [variants.measure(after, view.settings.seed)]
        elif not results[0].error:
            fields = {"bar": 0.0} if variants.noisy else {"most": repeats}
            paired = variants.compare(before, after, "verify", **fields)
            results = [new for _, new in paired.pairs]
    if (last := results[-1]).error:
        cause = f"{last.error}\n{last.output[-2000:]}".strip()
        raise kapso.KapsoError(f"The merged result has no score. {cause}\n{mend}")
    heads = [old.metrics[objective.metric] for old, _ in paired.pairs if not old.error]
    score = statistics.median(result.metrics[objective.metric] for result in results)
    found = Verification(statistics.median(heads) if heads else None, score, len(results))
    holds = objective.beats(score, found.head_score)
    if variants.noisy and not paired.error:
        # A gain too small for these pairs to prove holds if half of it is seen again.
        own = objective.utility((applied.score or 0) - (objective.baseline_score or 0))
        claimed = (applied.verdict or {}).get("gain") or own
        holds = paired.interval[0] > 0 or paired.gain > max(0.0, claimed / 2)
    led = applied.word == "improved" or objective.leads(applied.node)
    if led and not holds:
        noise = ", which may be noise" * (variants.noisy and paired.gain > 0)
        raise kapso.KapsoError(
            f"The gain does not hold on HEAD: {objective.metric} is {found}{noise}. {mend}"
        )
    return found


def _change(*values: float | None) -> str:
    return " -> ".join(number(value, digits_for(values)) for value in values)


def _standing(view: kapso.CampaignView, result: Result) -> Rows:
    """A verdict is about one commit, and says nothing of any other."""
    objective, node, found = view.objective, result.node, result.verdict
    way = "higher" if objective.direction == "maximize" else "lower"
    if found:
        verdict = summary.verdict(found)
    elif node.eligible:
        verdict = "none: this is not the campaign's best node, and its score was not confirmed"
    else:
        outcome = "invalid" if node.outcome == "scored" else node.outcome.replace("_", " ")
        verdict = f"none: this node has no valid score ({outcome})\n{one_line(node.error, 200)}"
    scores, own = result.scores(objective), (objective.baseline_score, node.score)
    searched = scores != own and objective.leads(node) and not result.trimmed
    return [
        ("Score", f"{one_line(objective.metric)} {_change(*scores)} ({way} is better)"),
        ("Verdict", verdict),
        ("Searched", f"{_change(*own)} were the search's own scores" * searched),
    ]


def _metrics(view: kapso.CampaignView, result: Result) -> str:
    """All that the user named, and as many others as there is room for, changed ones first."""
    before, after = view.baseline_metrics, result.metrics
    remarks = {
        name: [f"{'higher' if way == 'maximize' else 'lower'} is better"]
        for name, way in view.objective.trade_off
    }
    for rule in view.settings.constraint:
        sign = next(n for n, letter in enumerate(rule) if letter in "<>≤≥")
        remarks.setdefault(rule[:sign].strip(), []).append(f"limit {one_line(rule[sign:])}")
    others = (name for name in after if name not in remarks and name != view.objective.metric)
    lines = [
        f"{one_line(name, 60)} {_change(before.get(name), after.get(name))}"
        + (f" ({', '.join(remarks[name])})" if name in remarks else "")
        for name in [*remarks, *sorted(others, key=lambda name: before.get(name) == after[name])]
    ]
    noisy = lines and result.verdict and result.verdict["gain_interval"]
    remark = "\nThese are not from the fresh pairs." * bool(noisy)
    return first(lines, max(_LISTED_METRICS, len(remarks))) + remark


def _cases(view: kapso.CampaignView, result: Result) -> Rows:
    before = case_scores(view, None)
    if not (shared := len(before.keys() & result.cases.keys())):
        return []
    changed = changed_cases(view.objective, before, result.cases, "{} {}")
    return [
        (label, f"{len(lines)} of {count(shared, 'case')}\n{first(lines, _LISTED_CASES)}")
        for label, lines in zip(("Better", "Worse"), changed, strict=True)
    ]


def evidence(view: kapso.CampaignView, result: Result, verified: Verification | None) -> Rows:
    before = view.record(None).probe("holdout").metrics
    held = [f"{one_line(k)} {_change(before.get(k), v)}" for k, v in result.holdout.items()]
    return [
        *_standing(view, result),
        ("Metrics", _metrics(view, result)),
        *_cases(view, result),
        ("Holdout", first(held, 5)),
        ("Verified", str(verified or "")),
    ]


def changes(listed: Sequence[Mapping[str, Any]], limit: int, width: int = 100) -> str:
    """Two lines for each change: its place, size and worth, and how it begins."""
    lines = []
    for change in listed:
        place, *others = (one_line(name, 200) for name in change["files"])
        place += f":{change['line']}" if change["line"] else ""
        words = [place, *first(others, 2).splitlines()]
        words += [count(change["lines"], "line")] * bool(change["lines"])
        words += [f"worth {change['worth']:.4g}"] if change.get("worth") is not None else []
        what = one_line(change["what"], width - 2)
        lines.append(", ".join(words) + (f"\n  {what}" if what[0] in "+-" else f": {what}"))
    return first(lines, limit)


def ranking(kept: Sequence[Mapping[str, Any]], limit: int, width: int = 100) -> str:
    known = {change["worth"] is not None for change in kept}
    legend = "\nA change's worth is what the score loses without it."
    legend += " Without one that has none, the rest fails." * (False in known)
    return changes(kept, limit, width) + legend * (True in known)

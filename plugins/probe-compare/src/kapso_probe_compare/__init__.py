"""Fails a candidate that prints something else than the baseline does."""

from collections.abc import Iterator, Mapping, Sequence

import attrs
from attrs.validators import ge, lt

import kapso
from kapso.probing import Probe, ProbeRequest, ProbeResult, derive_seed
from kapso_plugin_support.comparisons import Script, Scripts
from kapso_probe_compare.comparing import Comparison, Found
from kapso_probe_compare.timed import timed_command

__all__ = ["CompareProbe"]

AUDIT_SEEDS = 3
_TIMED = "the timed command"
_MEASUREMENT = {"kind": "measurement"}


def _search_seed(request: ProbeRequest) -> int:
    return derive_seed(request.settings.seed, "compare")


def _seeds(request: ProbeRequest) -> list[list[int]]:
    """Those of each job. One that failed an audit has been seen, and joins the search's."""
    failed = (n for n in list(request.nodes.values()) if n.outcome == "output_changed")
    results = filter(None, (request.results(node.node_id) for node in failed))
    known = [result.data["seed"] for result in results if result.data]
    if request.occasion != "audit":
        return [[seed] for seed in dict.fromkeys([_search_seed(request), *known])]
    # Nobody knows a commit's id before it is written.
    parts = request.settings.seed, "audit", request.subject.commit
    fresh = [derive_seed(*parts, n) for n in range(AUDIT_SEEDS)]
    return [*([seed] for seed in dict.fromkeys(known)), fresh]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _agreement(name: str, found: Found) -> str:
    text = f"{_count(found.lines, 'line')} of {name} agreed with the baseline's"
    if found.ignores_seed:
        return f"{text}; the output is the same on {_count(found.seeds, 'fresh seed')}."
    return f"{text} on {_count(found.seeds, 'fresh seed')}."


def _failure(name: str, found: Found, advice: str = "") -> ProbeResult:
    text = f"The output of {name} differs from the baseline's, with KAPSO_SEED={found.seed}."
    text = f"{text}\n{kapso.clip(found.differs, 2400)}\n{advice}".strip()
    return ProbeResult(outcome="output_changed", text=text, data={"seed": found.seed})


class CompareProbe(Probe):
    """Compares the user's commands, the timed command, and the scripts of reviewers.

    A workflow asks with `{"script": TEXT}`, and gets in `data` the `status` `same`, `differs` or
    `void`. Asked with a `fault` as well, it keeps a script that differs, and fails the candidate.
    """

    occasions = ("baseline", "candidate", "audit", "asked")
    seen_by = "repair"

    @attrs.frozen(kw_only=True)
    class Params:
        compare: tuple[str, ...] = attrs.field(default=(), metadata=_MEASUREMENT)
        compare_tolerance: float = attrs.field(
            default=1e-9, validator=[ge(0), lt(1)], metadata=_MEASUREMENT
        )

        def __attrs_post_init__(self) -> None:
            if not all(command.strip() for command in self.compare):
                raise ValueError("'compare' must not hold an empty command")

    params: Params

    def is_wanted(self, settings: kapso.Settings, functions: Mapping[str, object]) -> bool:
        return True  # a reviewer may hand in a script at any time

    def commands(self) -> Sequence[str]:
        return self.params.compare

    def run(self, request: ProbeRequest) -> ProbeResult | None:
        if request.occasion == "baseline":
            self._examine(request)
            return None
        if request.occasion == "asked":
            return self._answer(request, request.asked["script"], request.asked.get("fault"))
        results = []
        for result in self._compare(request):
            if result.outcome:
                return result
            results.append(result)
        if request.occasion != "audit" or not results:
            return ProbeResult() if request.earlier else None
        text = " ".join(result.text for result in results)
        return ProbeResult(text=text, passed=any(result.passed for result in results))

    def _of(self, request: ProbeRequest, command: str, step: str = "output") -> Comparison:
        return Comparison(request, command, self.params.compare_tolerance, step, step == "script")

    def _examine(self, request: ProbeRequest) -> None:
        seeds = [_search_seed(request)]
        for command in () if request.nodes else self.params.compare:
            if flaw := (comparison := self._of(request, command)).flaw(seeds):
                raise kapso.BaselineError(
                    f"The comparison `{command}` cannot be used: {flaw}\nIt has to succeed, and "
                    "to print the same for the same KAPSO_SEED."
                )
            if comparison.is_silent(seeds):
                text = f"`{command}` prints nothing, so only its exit status is compared."
                request.say(text, warning=True)
        if timed_command(request.settings):
            request.say(
                "The timed command has to print what it prints on the baseline, apart from "
                "durations and rates. To allow a change: --set evaluator.params.same_output=false"
            )

    def _compare(self, request: ProbeRequest) -> Iterator[ProbeResult]:
        yield from self._kept_scripts(request)
        if not (request.gains or request.occasion == "audit"):
            return
        ways = [(f"`{c}`", self._of(request, c).exact) for c in self.params.compare]
        if command := timed_command(request.settings):
            ways.append((_TIMED, self._of(request, command, "timed_output").timed))
        for name, compare in ways:
            for seeds in _seeds(request):
                if (found := compare(seeds)).differs:
                    hidden = name == _TIMED and request.withheld is not None
                    yield _failure(name, attrs.evolve(found, differs="") if hidden else found)
            if found.void:
                text = f"{name} was not compared: {kapso.clip(found.void, 300)}"
                request.say(text, warning=True)
                yield ProbeResult(text=text, passed=False)
            elif found.lines:
                yield ProbeResult(text=_agreement(name, found), passed=True)

    def _kept_scripts(self, request: ProbeRequest) -> Iterator[ProbeResult]:
        passed = []
        for script in Scripts(request.store).in_force():
            found = self._of(request, script.text, "script").exact([_search_seed(request)])
            if found.differs:
                yield self._proved(script, found)
            passed += [] if found.void else [found.lines]
        if passed:
            scripts = f"{_count(len(passed), 'script')} with which a reviewer had proved a fault"
            yield ProbeResult(
                text=f"{_count(sum(passed), 'line')} agreed in {scripts}.", passed=True
            )

    def _proved(self, script: Script, found: Found) -> ProbeResult:
        advice = (
            f"In node {script.node_id} it proved this fault: {kapso.clip(script.fault, 600)}\n"
            f"The script:\n{script.text}"
        )
        return _failure(f"the reviewer's script {script.id}", found, advice)

    def _answer(self, request: ProbeRequest, text: str, fault: str | None) -> ProbeResult:
        found = self._of(request, text, "script").exact([_search_seed(request)])
        if found.differs and fault:
            script = Script(text=text, fault=fault, node_id=request.subject.node_id)
            Scripts(request.store).add(script)
            return self._proved(script, found)
        status = "differs" if found.differs else "void" if found.void else "same"
        return ProbeResult(
            text=found.differs or found.void, data={"status": status, "lines": found.lines}
        )

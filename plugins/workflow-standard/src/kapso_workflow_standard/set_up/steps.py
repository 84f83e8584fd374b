"""Has an evaluation written, tries it, and gives the campaign the settings that go with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

import kapso
from kapso.workflows import SetUpBench
from kapso_plugin_support.metric_names import likely_direction
from kapso_plugin_support.projects.goals import wants_speed
from kapso_plugin_support.projects.links import find_links
from kapso_plugin_support.projects.project import CommittedProject
from kapso_plugin_support.projects.tests import files_of_tests, find_tests
from kapso_workflow_standard.set_up import suite, trials
from kapso_workflow_standard.set_up.checks import Tried, try_tests
from kapso_workflow_standard.set_up.suite import SETTINGS, Stated

_BUILT = {"Cargo.toml": ("target", "Cargo.lock")}
_LISTED = 10


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    return ", ".join(names[:_LISTED]) + more


def _written(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {path: files[path] for path in files if path.startswith(f"{kapso.EVALUATION_FOLDER}/")}


class SetUp:
    """Each choice rests on the commit's files and on journalled jobs, so a restart repeats it."""

    def __init__(self, bench: SetUpBench) -> None:
        self._bench, self._given, files = bench, bench.brief.settings, bench.files()
        self._project = project = CommittedProject(files, bench.source)
        inside = [f"{name[:-12]}/**/*.py" for name in project.matching("**/?*/__init__.py")]
        links = [name for name in find_links(project, inside) if suite.can_be_kept(name, files)]
        self._links = self._in_force("link", links)
        self._python = project.python if project.environment in self._links else "python3"
        project.python = self._python
        built = (path for marker, paths in _BUILT.items() if marker in files for path in paths)
        self._kept = [path for path in built if suite.can_be_kept(path, files)]
        self._tests = None if self._is_given("check") else find_tests(project)
        self._tried: dict[tuple[str, str | None], Tried] = {}
        self._settings: dict[str, Any] = {}
        self._left_out: list[str] = []
        self._adopt(link=links, keep=self._kept)

    def _is_given(self, key: str) -> bool:
        return key in self._bench.brief.explicit

    def _in_force(self, key: str, found: Any) -> Any:
        return getattr(self._given, key) if self._is_given(key) else found

    def _adopt(self, **settings: Any) -> None:
        self._settings |= {key: self._in_force(key, value) for key, value in settings.items()}
        self._bench.adopt(self._settings)

    def _try_tests(self, command: str) -> Tried:
        """What passed in full needs no second look, and the rest only after another set-up."""
        first = self._tried.get((command, self._given.setup))
        if first and not (first.failure or first.left_out):
            return first
        if (key := (command, self._settings.get("setup", self._given.setup))) not in self._tried:
            self._tried[key] = try_tests(self._bench.subject(), command, self._given.seed)
        return self._tried[key]

    def _adopt_checks(self, stated: Stated) -> list[str]:
        """The agent's checks add to the project's tests, and replace them only if those fail."""
        found = self._try_tests(self._tests) if self._tests else None
        own = [
            try_tests(self._bench.subject(), command, self._given.seed)
            for command in (() if self._is_given("check") else stated.check)
            if command != self._tests
        ]
        tried = [found, *own] if found and not (found.failure and own) else own
        self._left_out = [name for each in tried for name in each.left_out]
        self._adopt(check=[each.command for each in tried if not each.failure])
        return [
            f"These tests do not pass on the present code, so they check nothing: {each.failure}"
            for each in tried
            if each.failure
        ]

    def _protected(self, stated: Stated) -> Sequence[str]:
        if self._given.editable:  # the user has said what may change
            return ()
        if stated.protect is not None:
            return stated.protect
        # Under pytest, the judge protects the tests, and lets a candidate add its own.
        others = any("pytest" not in command for command in self._settings["check"])
        return files_of_tests(self._project) if others else ()

    def _adopt_comparisons(self, stated: Stated) -> list[str]:
        if "compare" not in self._given.probes or self._is_given("compare"):
            return []
        entry = suite.command(self._bench.files(), "compare", self._python)
        commands = [entry] * bool(entry) if stated.compare is None else stated.compare
        tried = {each: trials.comparison_flaw(self._bench, each) for each in commands if each}
        self._adopt(compare=[command for command, (_, usable) in tried.items() if usable])
        if not commands and stated.compare is None and wants_speed(self._given.goal):
            return ["There is no comparison, so a candidate that changes the results may win."]
        return [
            flaw + "\nIt is not used." * (not usable) for flaw, usable in tried.values() if flaw
        ]

    def _objective(self) -> kapso.Objective:
        own = {key: self._settings[key] for key in ("metric", "direction")}
        return attrs.evolve(self._bench.brief.objective, **own)

    def _adopt_stated(self, stated: Stated) -> list[str]:
        metric = self._in_force("metric", stated.metric or self._given.metric)
        direction = stated.direction or likely_direction(stated.metric or self._given.metric)
        self._adopt(
            metric=metric,
            direction=direction,
            setup=stated.setup,
            keep=list(dict.fromkeys([*self._kept, *stated.keep])),
            evaluator=suite.evaluator(self._bench.files(), self._python),
        )
        if stated.direction in (None, wanted := self._settings["direction"]):
            return []
        return [f"{SETTINGS} says to {direction} the metric, and the user said to {wanted} it."]

    def _examine(self) -> tuple[kapso.Assessment, list[str]]:
        """Adopt what the present files call for. Returns the baseline's result, and the flaws."""
        bench, stated, flaws = self._bench, Stated(), list[str]()
        try:
            stated = suite.read(bench.files())
        except kapso.ConfigurationError as error:
            flaws.append(f"{SETTINGS} cannot be read, so it is not used. {error}")
        flaws += self._adopt_stated(stated)
        if not self._settings["evaluator"]:
            return bench.measure(), flaws
        flaws += self._adopt_checks(stated)
        self._adopt(evaluator=suite.evaluator(bench.files(), self._python, self._protected(stated)))
        flaws += self._adopt_comparisons(stated)
        if (result := bench.measure()).outcome == "check_failed" and not self._is_given("check"):
            cause = f"{result.error}\n{result.output[-2000:]}".strip()
            flaws.append(f"The tests passed once and then failed, so they check nothing: {cause}")
            self._adopt(check=[])
            result = bench.measure()
        if result.score is not None:
            guarded = any(self._in_force(k, self._settings.get(k)) for k in ("check", "compare"))
            command = self._settings["evaluator"].params["command"]
            flaws += trials.benchmark_flaws(bench, command, self._objective(), result, guarded)
        return result, flaws

    def _tell(self, flaws: Sequence[str]) -> None:
        bench, own = self._bench, self._settings
        if not own["evaluator"]:
            return
        way = "higher" if own["direction"] == "maximize" else "lower"
        compare = self._in_force("compare", own.get("compare", ()))
        rows = {
            "Score": [
                f"{own['metric']} of `{own['evaluator'].params['command']}`; {way} is better"
            ],
            "Set-up": [f"`{own['setup']}`"] * bool(own["setup"]),
            "Has to pass": [f"`{kapso.clip(command, 300)}`" for command in own["check"]],
            "Left out, as they fail already": [_listed(self._left_out)] * bool(self._left_out),
            "Has to print what it prints now": [f"`{command}`" for command in compare],
            "Linked from your folder": [_listed(self._links)] * bool(self._links),
        }
        lines = (f"  {label}: {text}" for label, texts in rows.items() for text in texts)
        bench.tell("\n".join(["What will be measured:", *lines]))
        has_code = len(bench.files()) > len(_written(bench.files()))
        if has_code and not (own["check"] or self._tests or self._is_given("check")):
            bench.tell(
                "No tests were found, so none has to pass. Name them with --check CMD.", True
            )
        for flaw in flaws:
            bench.tell(kapso.clip(flaw, 1200), warning=True)

    def take(self) -> None:
        """For a suite that an agent wrote in an earlier campaign."""
        try:
            suite.read(self._bench.files())
        except kapso.ConfigurationError as error:
            raise kapso.ConfigurationError(f"Cannot use {SETTINGS}. {error}") from None
        self._tell(self._examine()[1])

    def _refuse_failing_check(self) -> None:
        """Before the agent is paid. One that fails as a whole may only lack the agent's set-up."""
        if len(self._given.check) != 1 or self._given.allow_failing_baseline:
            return
        if (tried := self._try_tests(self._given.check[0])).left_out:
            raise kapso.BaselineError(
                f"The check fails on the present code, in {_listed(tried.left_out)}. Mend that, "
                f"or leave those out with this as the check: {tried.command}"
            )

    def write(self, prompt: Callable[..., str], repairs: int) -> None:
        bench = self._bench
        self._refuse_failing_check()
        tests = self._try_tests(self._tests) if self._tests else None
        known = {"tests": tests, "links": self._links, "kept": self._kept, "python": self._python}
        bench.implement(task := prompt("implement", "evaluation", **known))
        result, flaws = self._examine()
        for _ in range(repairs):
            if result.outcome in ("no_change", "agent_failed"):
                break
            if result.score is not None and not flaws:
                break
            before = _written(bench.files())
            words = prompt("implement", "evaluation_repair", result=result, flaws=flaws)
            if bench.can("repair"):
                bench.repair(words)
            elif SETTINGS in before:  # so it is no script that does the same whatever it is told
                bench.implement(f"{task}\n# What is to be mended\n\n{words}")
            if _written(bench.files()) == before:
                break
            result, flaws = self._examine()
        self._tell(flaws)

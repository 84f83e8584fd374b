"""The settings for a task that was written for OpenEvolve."""

import ast
import itertools
import math
import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

import kapso
from kapso_command_setup import foreign
from kapso_command_setup.foreign import Config, Guess
from kapso_command_setup.openevolve_models import coding_agent
from kapso_plugin_support.metric_names import likely_direction
from kapso_plugin_support.projects.project import Project

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_CONFIGS = ("*config*", "config/*", "configs/*")
_THRESHOLDS = [0.5, 0.75]
_OWN_FEATURES = ("complexity", "diversity", "score", "combined_score")
"""Those that are no further metric of the evaluator's."""
_HAS_EVALUATE = re.compile(
    r"(?m)^((async +)?def evaluate\(|evaluate *=|from .* import .*\bevaluate\b)"
)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _find(project: Project) -> tuple[str, foreign.Program] | None:
    """The module and the program. Many a plain script has an `evaluate` too, so one is no proof."""
    modules = [name for name in project.matching("/*eval*.py") if "/" not in name]
    for module in sorted(modules, key=lambda name: name != "evaluator.py"):
        text = project.text(module)
        is_usual, has_function = module == "evaluator.py", bool(_HAS_EVALUATE.search(text))
        if not (is_usual or has_function) or not (program := foreign.find_program(project, module)):
            continue
        takes_program = bool(re.search(r"def evaluate\(\s*program_path\b", text))
        is_module = has_function and "__main__" not in text
        if takes_program or (is_usual + is_module + program.is_seed) >= 2:
            return module, program
    return None


def _statement(project: Project, config: Config) -> str | None:
    for path in ("prompt.system_message", "llm.system_message"):
        if not isinstance(text := config.get(path), str):
            continue
        if re.fullmatch(r"\w+", text):  # the name of a template
            folder = str(config.get("prompt.template_dir") or ".")
            name = posixpath.normpath(f"{folder}/{text}.txt")
            text = project.text(name) if name in project.files else ""
        if text.strip():
            config.use(path)
            return kapso.redact(text.strip(), config.keys())
    return None


def _calls(function: ast.AST | None, name: str) -> bool:
    nodes = ast.walk(function) if function else ()
    return any(isinstance(node, ast.Name) and node.id == name for node in nodes)


def _functions(module: ast.Module) -> dict[str, _Function]:
    return {node.name: node for node in module.body if isinstance(node, _Function)}


def _only_evaluates(function: _Function) -> bool:
    match function.body[bool(ast.get_docstring(function)) :]:
        case [ast.Return(ast.Call(ast.Name("evaluate"), [ast.Name()], []))]:
            return True
    return False


def _of_stages_alone(module: ast.Module, stages: Iterable[str]) -> set[object]:
    """The texts that stand only in stages which nothing else in the module calls."""
    defined = _functions(module)
    apart = [defined[name] for name in stages if not _calls(module, name)]

    def texts(nodes: Iterable[ast.AST]) -> set[object]:
        inner = (each for node in nodes for each in ast.walk(node))
        return {node.value for node in inner if isinstance(node, ast.Constant)}

    return texts(apart) - texts(node for node in module.body if node not in apart)


def _cascade(module: ast.Module, config: Config, spec: Mapping[str, Any]) -> dict[str, Any]:
    """The stages, and the evaluator. In OpenEvolve the last of several stages gives the score."""
    defined = _functions(module)
    names = [*itertools.takewhile(defined.__contains__, (f"evaluate_stage{n}" for n in (1, 2, 3)))]
    config.use("evaluator.cascade_evaluation")
    if not names or config.get("evaluator.cascade_evaluation") is False:
        return {}
    thresholds = config.get("evaluator.cascade_thresholds") or _THRESHOLDS
    if not (isinstance(thresholds, list) and all(map(_is_number, thresholds))):
        config.note(f"{', '.join(names)}: the thresholds are no list of numbers")
        return {}
    config.use("evaluator.cascade_thresholds")

    def calling(function: str, **more: bool) -> dict[str, Any]:
        return {**spec, "params": {**spec["params"], "function": function, **more}}

    names, settings = names[: len(thresholds) + 1], dict[str, Any]()
    if len(names) > 1:
        last = names.pop()
        if not (_only_evaluates(defined[last]) or _calls(defined.get("evaluate"), last)):
            settings["evaluator"] = calling(last)
    settings["stages"] = [
        {"evaluator": calling(name, cascade=True), "reach": threshold}
        for name, threshold in zip(names, thresholds, strict=False)
    ]
    return settings


def _trade_off(config: Config, metric: str | None, unseen: set[object]) -> dict[str, str]:
    if not isinstance(features := config.get("database.feature_dimensions"), list):
        return {}
    config.use("database.feature_dimensions")
    if own := [name for name in features if name in _OWN_FEATURES]:
        config.note(f"the features {', '.join(own)}, which OpenEvolve works out by itself")
    names = [str(name) for name in features if name not in (*_OWN_FEATURES, metric)]
    if early := [name for name in names if name in unseen]:
        config.note(f"the features {', '.join(early)}, which only an early stage gives")
    return {name: likely_direction(name) for name in names if name not in early}


def guess(project: Project, given: Mapping[str, str]) -> Guess | None:
    if not (found := _find(project)):
        return None
    module, program = found
    names = project.matching(*(f"/{p}.{e}" for p in _CONFIGS for e in ("yaml", "yml")))
    names.sort(key=lambda name: ("/" in name, not kapso.matches(name, ["config.*"])))
    config = Config(project, names, ("llm", "prompt", "evaluator", "database", "max_iterations"))
    statement = None if "goal" in given else _statement(project, config)
    settings: dict[str, Any] = {
        "goal": statement or f"Improve {program.path}, as {module} scores it",
        "editable": program.editable,
        "coding_agent": coding_agent(config),
    }
    if _is_number(timeout := config.get("evaluator.timeout")) and timeout > 0:
        settings["eval_timeout"] = timeout
        config.use("evaluator.timeout")
    if "eval" in given:
        return Guess(settings, config.left_out())
    spec = foreign.evaluator(
        project,
        "python",
        module=(module, "evaluator.py"),
        program=(program.path, "initial_program.py"),
    )
    settings |= {"evaluator": spec} | _cascade(syntax := project.syntax(module), config, spec)
    stages = (stage["evaluator"]["params"]["function"] for stage in settings.get("stages", ()))
    settings["trade_off"] = _trade_off(
        config, given.get("metric"), _of_stages_alone(syntax, stages)
    )
    if given.get("direction") == "minimize" and settings.pop("stages", None):
        config.note("the cascade, whose thresholds are for a score that is maximized")
    return Guess(settings, config.left_out())

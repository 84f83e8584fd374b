"""The settings for a task that was written for ShinkaEvolve."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import kapso
from kapso_command_cli.setting_up import foreign
from kapso_command_cli.setting_up.foreign import Config, Guess
from kapso_command_cli.setting_up.project import Project


def _is_scorer(text: str) -> bool:
    takes = all(word in text for word in ("program_path", "results_dir"))
    return takes and bool(re.search(r"shinka|correct\.json|--results_dir", text))


def _stated(launcher: ast.Module, key: str) -> str | None:
    """The text that a launcher gives a setting, written out there or through a variable."""
    values: dict[str, ast.expr] = {}
    for node in ast.walk(launcher):
        if isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Constant):
                values[str(target.slice.value)] = node.value
            elif isinstance(target, ast.Name | ast.Attribute):
                values[target.id if isinstance(target, ast.Name) else target.attr] = node.value
        elif isinstance(node, ast.keyword) and node.arg == key:
            values.setdefault(key, node.value)
    value = values.get(key)
    value = values.get(value.id) if isinstance(value, ast.Name) else value
    return value.value if isinstance(value, ast.Constant) and isinstance(value.value, str) else None


def guess(project: Project, given: Mapping[str, str]) -> Guess | None:
    scripts = [name for name in project.matching("/eval*.py") if _is_scorer(project.text(name))]
    if not (script := min(scripts, key=lambda name: name != "evaluate.py", default=None)):
        return None
    config = Config(project, project.matching("/*.yaml", "/*.yml"), ["evo_config"])
    launchers = project.matching("/run*.py", "/launch*.py")
    launchers = [name for name in launchers if "shinka" in project.text(name)]

    def setting(key: str) -> str | None:
        if isinstance(value := config.get(f"evo_config.{key}"), str):
            config.use(f"evo_config.{key}")
            return value
        return next(filter(None, (_stated(project.syntax(n), key) for n in launchers)), None)

    if not (program := foreign.find_program(project, script, setting("init_program_path"))):
        return None
    statement = "" if "goal" in given else (setting("task_sys_msg") or "").strip()
    settings: dict[str, Any] = {
        "goal": kapso.redact(statement, config.keys())
        or f"Improve {program.path}, as {script} scores it",
        "editable": program.editable,
    }
    if "eval" not in given:
        settings["evaluator"] = foreign.evaluator(
            project, "shinka", script=(script, "evaluate.py"), program=(program.path, "initial.py")
        )
    clock = re.fullmatch(r"(\d+):(\d\d):(\d\d)", setting("time") or "")
    if clock:
        settings["eval_timeout"] = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    for name in launchers:
        config.note(f"{name}: its models, further arguments and search settings")
    return Guess(settings, config.left_out())

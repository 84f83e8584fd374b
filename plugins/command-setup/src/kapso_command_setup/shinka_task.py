"""The settings for a task that was written for ShinkaEvolve."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

import kapso
from kapso_command_setup import foreign, launcher
from kapso_command_setup.foreign import Config, Guess
from kapso_plugin_support.projects.project import Project

_SECTIONS = ("evo_config", "job_config")
_SECRET = re.compile(r"(?i)(key|token|secret|password)$")


def _is_scorer(text: str) -> bool:
    takes = all(word in text for word in ("program_path", "results_dir"))
    return takes and bool(re.search(r"shinka|correct\.json|--results_dir", text))


def _arguments(given: Mapping[Any, Any], config: Config) -> list[str]:
    """For the script, as ShinkaEvolve passes them."""
    words = []
    for name, value in given.items():
        if isinstance(value, str | int | float) and not _SECRET.search(str(name)):
            words += [f"--{name}", str(value)]
            config.use(*(f"{section}.extra_cmd_args.{name}" for section in _SECTIONS))
        else:
            config.note(f"the argument --{name}; if the script needs it, add it to `args`")
    return words


def guess(project: Project, given: Mapping[str, str]) -> Guess | None:
    scripts = [name for name in project.matching("/eval*.py") if _is_scorer(project.text(name))]
    if not scripts:
        return None
    config = Config(project, project.matching("/*.yaml", "/*.yml"), ["evo_config"])
    launchers = project.matching("/run*.py", "/launch*.py")
    launchers = [name for name in launchers if "shinka" in project.text(name)]
    stated = [launcher.stated(project.syntax(name)) for name in launchers]

    def setting(key: str, kind: type = str) -> Any:
        """A launcher's value comes first, since it may replace what it reads from the file."""
        paths = [f"{section}.{key}" for section in _SECTIONS]
        for path in paths:
            if isinstance(config.get(path), kind):
                config.use(path)
        values = [*(each.get(key) for each in stated), *map(config.get, paths)]
        return next((value for value in values if value and isinstance(value, kind)), kind())

    named = posixpath.normpath(setting("eval_program_path"))
    script = min(scripts, key=lambda name: (name != named, name != "evaluate.py"))
    first = posixpath.normpath(setting("init_program_path"))
    if not (program := foreign.find_program(project, script, first)):
        return None
    statement = "" if "goal" in given else setting("task_sys_msg").strip()
    if not (statement or "goal" in given) and any("task_sys_msg" in each for each in stated):
        config.note("task_sys_msg, which the launcher works out as it runs; make it the `goal`")
    settings: dict[str, Any] = {
        "goal": kapso.redact(statement, config.keys())
        or f"Improve {program.path}, as {script} scores it",
        "editable": program.editable,
    }
    if "eval" not in given:
        spec = settings["evaluator"] = foreign.evaluator(
            project, "shinka", script=(script, "evaluate.py"), program=(program.path, "initial.py")
        )
        if arguments := _arguments(setting("extra_cmd_args", dict), config):
            spec["params"]["args"] = arguments
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", setting("time")):
        settings["eval_timeout"] = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    for name in launchers:
        config.note(f"{name}: its models and search settings")
    return Guess(settings, config.left_out())

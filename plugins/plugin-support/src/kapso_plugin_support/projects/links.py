"""Finds what a project needs and Git ignores."""

import re
from collections.abc import Sequence

import kapso
from kapso_plugin_support.projects.project import Project

_DATA = re.compile(r"((?:[^/]+/)*?(?:data|datasets?|testdata|fixtures|inputs?|corpus))(?:/|$)")


def _data(project: Project) -> list[str]:
    """Ignored folders of data, or their ignored entries where others are committed."""
    links = []
    for name in project.ignored:
        if (found := _DATA.match(name)) and not kapso.matches(name, ["__pycache__", ".*"]):
            held = (file for file in project.files if file.startswith(f"{found[1]}/"))
            is_mixed = any(not kapso.matches(file, ["README*"]) for file in held)
            links.append(name if is_mixed else found[1])
    return links


def find_links(project: Project, editable: Sequence[str]) -> list[str]:
    """Installed packages, data, and built files among those that are `editable`."""
    # Such as a version file that the build writes, or a compiled extension.
    python = [pattern for pattern in editable if pattern.endswith(".py")]
    built = [pattern.replace("*.py", "*.so") for pattern in python if "**" in pattern]
    links = [name for name in project.ignored if name == "node_modules"]
    links += filter(None, [project.environment])
    links += [name for name in project.ignored if kapso.matches(name, [*built, *python])]
    return list(dict.fromkeys([*links, *_data(project)]))

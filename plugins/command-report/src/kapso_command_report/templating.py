"""Fills in the templates, so that text from a campaign stays text."""

import functools
from typing import Any

import jinja2

import kapso
from kapso_command_report import words


def _plain(value: Any) -> Any:
    return kapso.printable(value) if type(value) is str else value


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(words=words, **values)

"""Prints the installed release's public names, arguments, options and JSON fields, one on a line.

To pin a release, run this with its Python in an empty folder, into tests/kernel/formats/.
"""

import importlib
import inspect
import json
import subprocess
import sys

import attrs
import click

import kapso
from kapso.__main__ import main

MODULES = ["kapso", "kapso.subagents", "kapso.testing"]


def arguments(name, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            yield f"{name} takes {each.kind.name}"
            continue
        yield f"{name}({each.name})"
        if each.kind != each.KEYWORD_ONLY:
            yield f"{name}({each.name}) at {position}"
        yield f"{name}({each.name}) {'required' if each.default is each.empty else 'optional'}"


def names(name, value):
    yield name
    if inspect.isclass(value):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1])
        yield from (f"{name}.{f.name}" for f in attrs.fields(value)) if attrs.has(value) else ()
        for member, inner in inspect.getmembers(value):
            if member[0] != "_" or (member == "__init__" and inspect.isfunction(inner)):
                yield f"{name}.{member}"
                if inspect.isfunction(inner):
                    yield from arguments(f"{name}.{member}", inner)
                if getattr(inner, "__isabstractmethod__", False):
                    yield f"{name}.{member} required"
    elif inspect.isfunction(value):
        yield from arguments(name, value)


def options(name, command):
    yield name
    for each in command.params:
        yield from (f"{name} {flag}" for flag in [*each.opts, *each.secondary_opts])
    if isinstance(command, click.Group):
        for inner in command.list_commands(context := click.Context(command)):
            yield from options(f"{name} {inner}", command.get_command(context, inner))


def fields(name, value):
    if isinstance(value, list):
        for item in value:
            yield from fields(f"{name}[]", item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield f"{name}.{key}"
            yield from fields(f"{name}.{key}", inner)


def json_fields():
    def run(*words):
        done = subprocess.run(
            [sys.executable, "-m", "kapso", *words, "--json"], capture_output=True
        )
        return fields(f"{words[0]} --json ", json.loads(done.stdout))

    commit = "git -c user.name=A -c user.email=a@example.invalid commit -qm Start"
    subprocess.run(f"git init -q; echo 1 > n; git add n; {commit}", shell=True, check=True)
    task = ["-g", "More", "--initial-repo", ".", "--eval", "cat n", "--editable", "n"]
    task += ["--agent-command", "echo 2 > n"]
    yield from run("evolve", *task, "-i", "1")
    yield from run("doctor", *task)
    for line in ("next", "status", "submit 1", "log", "show 0", "diff", "steer Go", "report"):
        yield from run(*line.split())
    for line in ("apply --verify", "plugins", "init"):
        yield from run(*line.split())


def describe():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from names(f"{module.__name__}.{name}", getattr(module, name))
    yield from options("kapso", main)
    for plugin in kapso.list_plugins():
        if plugin.kind != "command":
            yield f"{plugin.kind} {plugin.name}"
            for field in attrs.fields(kapso.plugins.load_plugin(plugin.kind, plugin.name).Params):
                yield f"{plugin.kind} {plugin.name} takes {field.name}"
    yield from json_fields()


if __name__ == "__main__":
    print("\n".join(sorted(set(describe()))))

"""Help, the version, completion and the generated reference."""

import importlib.metadata
import os
import re
import runpy
import shlex
import subprocess
import sys

import click
import pytest

from kapso.__main__ import main
from support import ROOT, run_kapso

REFERENCE = runpy.run_path(str(ROOT / "contrib/command_reference.py"))


def test_the_reference_is_current():
    written = (ROOT / "docs/commands.md").read_text()
    assert written == REFERENCE["render"](), "Run contrib/run python contrib/command_reference.py"


def test_every_command_has_an_example_and_every_example_parses():
    contexts = {ctx.command_path: ctx for ctx in REFERENCE["commands"]()}
    assert len(contexts) > 15
    for path, ctx in contexts.items():
        examples = "\n".join(REFERENCE["described"](ctx)[1])
        assert path in examples
        assert all(p.help or p.hidden for p in ctx.command.params if isinstance(p, click.Option))
        for example in re.findall(rf"{path}\b([^>)\n]*)", examples):
            arguments = shlex.split(example, comments=True)
            ctx.command.make_context(ctx.info_name, arguments, click.Context(main))


def test_help_loads_nothing_heavy_and_shortens_no_summary():
    command = [sys.executable, "-X", "importtime", "-m", "kapso", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"pygit2", "cattrs", "attr", "rich", "yaml", "jinja2", "mcp", "psutil"}
    assert "doctor" in done.stdout and "...\n" not in done.stdout.partition("Commands:")[2]


def test_the_version_is_that_of_the_distribution():
    assert importlib.metadata.version("kapso-kernel") in run_kapso("--version").stdout


@pytest.mark.parametrize(
    ("words", "offered"),
    [("st", "status steer"), ("evolve --cost", "--cost-budget"), ("demo -s tr", "tree")],
)
def test_bash_completes_commands_options_and_plugins(words, offered):
    script = f"""
        eval "$(kapso completion bash)"
        COMP_WORDS=(kapso {words}) COMP_CWORD={len(words.split())}
        _kapso_completion kapso; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], env=os.environ).decode().split() == (
        offered.split()
    )

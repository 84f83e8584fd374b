"""Writes docs/commands.md from the commands' own help.

contrib/run python contrib/command_reference.py
"""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from kapso.__main__ import main

PAGE = Path(__file__).resolve().parents[1] / "docs/commands.md"

HEAD = """\
# Commands

<!-- Written by contrib/command_reference.py from the commands' help. -->

`kapso COMMAND --help` prints the same texts, and `kapso --version` the release.

Where `DIR` is left out, it is the current folder if that is a campaign, and otherwise the newest
campaign under `.kapso-campaigns/`. With `--json`, standard output holds one JSON value and all else
goes to standard error. A duration `D` is `90`, `90s`, `15m` or `8h`.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | The run could not go on, or a check of `doctor` failed |
| 2 | Wrong usage or configuration |
| 3 | There is no campaign or checkpoint |
| 4 | The checkpoint is corrupt |
| 5 | The checkpoint does not fit the settings, or the output folder holds a campaign already |
| 6 | The campaign is completed; `kapso fork` goes on from it |
| 7 | Another process is writing to the campaign |
| 130 | Interrupted |
"""


def commands(parent: click.Context | None = None) -> Iterator[click.Context]:
    """A context for each command and subcommand."""
    parent = parent or click.Context(main, info_name="kapso", **main.context_settings)
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            if (command := group.get_command(parent, name)) and not command.hidden:
                yield (ctx := click.Context(command, parent, name))
                yield from commands(ctx)


def _options(ctx: click.Context) -> list[tuple[str, str]]:
    options = (param for param in ctx.command.get_params(ctx) if isinstance(param, click.Option))
    return [r for o in options if "--help" not in o.opts and (r := o.get_help_record(ctx))]


def described(ctx: click.Context) -> tuple[str, list[str]]:
    """A command's description, and the examples that end it or stand in its epilog."""
    text = f"{inspect.cleandoc(ctx.command.help or '')}\n{ctx.command.epilog or ''}"
    description, _, examples = text.replace("\b\n", "").partition("\nExample")
    return description.strip(), [line.strip() for line in examples.strip().splitlines()[1:]]


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _option_table(ctx: click.Context, evolve: click.Context) -> Iterator[str]:
    """A command that has most options of `evolve` is given by how it differs."""
    own, usual = _options(ctx), dict(_options(evolve))
    if ctx is not evolve and len(dict(own).keys() & usual.keys()) > len(usual) / 2:
        lacking = [flags for flags in usual if flags not in dict(own)]
        names = ", ".join(f"`--{flags.split('--')[1].split()[0]}`" for flags in lacking)
        but = f", except {names}" if names else ""
        yield textwrap.fill(
            f"Options: those of [`kapso evolve`](#kapso-evolve){but}.", 100, break_on_hyphens=False
        )
        own = [(flags, text) for flags, text in own if flags not in usual]
    if own:
        rows = (_row(f"`{flags}`", " ".join(text.split())) for flags, text in own)
        yield "\n".join([_row("Option", "Meaning"), "|---|---|", *rows])


def render() -> str:
    contexts = {ctx.command_path: ctx for ctx in commands()}
    index = [
        _row(f"[`{path}`](#{path.replace(' ', '-')})", ctx.command.get_short_help_str(200))
        for path, ctx in contexts.items()
    ]
    parts = [HEAD.strip(), "\n".join([_row("Command", "Does"), "|---|---|", *index])]
    for path, ctx in contexts.items():
        usage = " ".join([path, *ctx.command.collect_usage_pieces(ctx)])
        description, examples = described(ctx)
        parts += [
            f"## {path}",
            f"`{usage}`",
            description,
            *_option_table(ctx, contexts["kapso evolve"]),
            "\n".join(["```text", *examples, "```"]),
        ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")

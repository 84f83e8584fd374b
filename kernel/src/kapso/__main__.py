"""The `kapso` program: a click group whose commands all come from plugins."""

import atexit
import functools
import gc
from typing import Any

import click

from kapso.contracts.errors import KapsoError, PluginError
from kapso.contracts.text import printable, unit_hint
from kapso.plugins import KERNEL, load_plugin, plugin_names
from kapso.secrets import redact


@functools.cache
def _commands() -> dict[str, click.Command]:
    commands: dict[str, click.Command] = {}
    for name in plugin_names("command"):
        try:
            offered = load_plugin("command", name)
        except PluginError as error:
            click.echo(f"Warning: {printable(str(error))}", err=True)
            continue
        for command in offered if isinstance(offered, list | tuple) else [offered]:
            if not isinstance(command, click.Command):
                click.echo(f"Warning: The plugin {name!r} offers no click command.", err=True)
            elif commands.setdefault(command.name or name, command) is not command:
                click.echo(f"Warning: Two plugins offer the command {command.name!r}.", err=True)
    return commands


class _PluginGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        self.commands = _commands()
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self.commands = _commands()
        return super().get_command(ctx, cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        gc.set_threshold(50_000)  # or importing, and loading a long campaign, mostly collect
        atexit.register(gc.freeze)  # which spares the exit a last search for cycles
        try:
            return super().invoke(ctx)
        except KapsoError as error:
            click.echo(f"Error: {printable(redact(str(error)))}", err=True)
            ctx.exit(error.exit_status)
        except click.NoSuchOption as error:
            if not (error.possibilities and (hint := unit_hint(error.option_name))):
                raise
            raise click.UsageError(error.format_message() + hint, error.ctx) from None
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    "kapso",
    cls=_PluginGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name=KERNEL, prog_name="kapso")
def main() -> None:
    """Improve the code in a Git repository toward a goal.

    Try `kapso demo`, or `kapso init` in a repository of your own.
    """


if __name__ == "__main__":
    main(prog_name="kapso")

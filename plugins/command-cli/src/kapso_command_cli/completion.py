"""`kapso completion`: the script with which a shell completes commands and options."""

import click

from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import write


@click.command(
    epilog=options.examples(
        'eval "$(kapso completion bash)"   # in ~/.bashrc; likewise for zsh',
        "kapso completion fish > ~/.config/fish/completions/kapso.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for shell completion."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    write(completer(ctx.find_root().command, {}, "kapso", "_KAPSO_COMPLETE").source())

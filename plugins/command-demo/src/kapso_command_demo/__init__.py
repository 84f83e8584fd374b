"""`kapso demo`: a bin-packing campaign that needs no key."""

import click

__all__ = ["demo"]

_HELP = """Improve a bin-packing heuristic, with no key and no network.

The problem is written to a Git repository beside the campaign, so that `kapso apply` has somewhere
to put the winner. The agent is `tune`, which costs nothing, unless the command line names another.
The options are those of `kapso evolve`; the demo's own kapso.yaml asks for 20 iterations.
"""

_EXAMPLES = """\b
Examples:
  kapso demo
  kapso demo -o packing --strategy tree
  kapso demo -a claude_code -i 3 --cost-budget 2
"""


def _evolve(ctx: click.Context) -> click.Command:
    root = ctx.find_root().command
    evolve = root.get_command(ctx, "evolve") if isinstance(root, click.Group) else None
    if evolve is None:
        raise click.ClickException(
            "The demo needs `kapso evolve`. See `kapso plugins` for why not."
        )
    return evolve


class _Demo(click.Command):
    """Checks its arguments as `evolve` would, and hands them on after the demo's own."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        self.params = _evolve(ctx).params
        return super().get_params(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[__name__] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        from kapso_command_demo.stage import staged

        given = {flag: ctx.params.get(p.name or "") for p in self.params for flag in p.opts}
        evolve = _evolve(ctx)
        with staged(given) as own:
            arguments = [*own, *ctx.meta[__name__]]
            with evolve.make_context(ctx.info_name, arguments, ctx.parent) as inner:
                evolve.invoke(inner)


demo = _Demo("demo", help=_HELP, epilog=_EXAMPLES)

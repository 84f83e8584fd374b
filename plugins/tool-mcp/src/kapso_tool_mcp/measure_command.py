"""The `kapso measure` command. Every start of `kapso` imports this, so the rest comes on demand."""

import json
from pathlib import Path

import click


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def measure(as_json: bool) -> None:
    """For an agent: measure the present files of its checkout.

    The running campaign puts them through its guards and its evaluation, up to the workflow's
    `tries` times. The candidate is the files that the agent ends with. The exit status is
    0 whatever the outcome.

    \b
    Example:
      kapso measure --json
    """
    import kapso
    from kapso_tool_mcp.mailbox import ask

    answer = ask(Path.cwd())
    assert answer
    if as_json:
        click.echo(json.dumps(answer))
        return
    metrics = ", ".join(f"{name}={value:.10g}" for name, value in answer["metrics"].items())
    lines = [
        f"outcome: {answer['outcome']}",
        "" if answer["score"] is None else f"score: {answer['score']:.10g}",
        metrics and f"metrics: {metrics}",
        f"tries left: {answer['tries_left']}",
        answer["feedback"].strip() and f"feedback:\n{answer['feedback'].strip()}",
    ]
    click.echo(kapso.printable("\n".join(filter(None, lines))))

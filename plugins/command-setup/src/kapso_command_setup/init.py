"""`kapso init`: writes a first `kapso.yaml`."""

from pathlib import Path
from typing import Any

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import say, say_json


@click.command(
    epilog=options.examples(
        "kapso init",
        'kapso init -g "Fewer mypy errors"',
        "kapso init --skill",
        'kapso init -g "Lower the error" --eval "python3 evaluate.py" --metric rmse --minimize',
    )
)
@options.settings(
    ["goal", "eval", "metric", "maximize"],
    goal="What to achieve. Default: a guess.",
    eval="The command that prints a candidate's score. Default: a guess.",
)
@click.option(
    "--skill",
    is_flag=True,
    help="Write only a skill, by which your own coding agent sets up, watches and applies a "
    "campaign.",
)
@options.as_json
def init(as_json: bool, skill: bool, **values: Any) -> None:
    """Write a commented kapso.yaml for this folder.

    It guesses the evaluation, the checks and the editable files from the goal and the folder's
    files, and runs none of them. A task of OpenEvolve or ShinkaEvolve is carried over, with a
    list of what was left out. An existing kapso.yaml is never overwritten.
    """
    from kapso_command_setup.rendering import render
    from kapso_command_setup.skill import write_skill
    from kapso_command_setup.starter import guess

    path, given = Path("kapso.yaml").absolute(), options.keywords(values)
    if skill:
        if given:
            raise click.UsageError("--skill writes no kapso.yaml, so it takes no settings.")
        paths = write_skill(path.parent)
        if as_json:
            say_json({"paths": [str(path.parent / name) for name in paths]})
        else:
            say(
                f"Wrote {' and '.join(paths)}.",
                "Now ask your agent to improve something with Kapso.",
            )
        return
    if empty := next((key for key, value in given.items() if not value.strip()), None):
        raise click.UsageError(f"--{empty} is empty.")
    settings, left_out = guess(path.parent, given)
    text = render(settings, left_out)
    if kapso.redact(text) != text:
        raise kapso.ConfigurationError(
            "An option or the task's statement holds the value of a key, which would be stored. "
            "Write $NAME in single quotes, so that it is read when the command runs."
        )
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except FileExistsError:
        raise kapso.ConfigurationError(
            "There is a kapso.yaml already. Try it with `kapso doctor`, or move it away first."
        ) from None
    except OSError as error:
        raise kapso.StorageError(f"Cannot write {path}: {error.strerror}.") from None
    if as_json:
        say_json({"path": str(path), "settings": settings, "left_out": left_out})
    else:
        say(
            text,
            f"Wrote kapso.yaml. Mend {'the goal and ' * ('goal' not in given)}the guesses, then "
            "run `kapso doctor`.",
        )

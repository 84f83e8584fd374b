"""Sets the demo's problem up where it outlives the command."""

import contextlib
import itertools
import os
import shlex
import shutil
import string
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import pygit2

import kapso

_CAMPAIGNS = Path(".kapso-campaigns")
_CONFIG = "kapso.yaml"


def _claim(output: Path | None) -> tuple[Path, Path]:
    """The campaign's folder, and a new one beside it. Demos that start at once get their own."""
    for number in itertools.count(1):
        suffix = f"-{number}" if number > 1 else ""
        if output:
            campaign, problem = output, output.parent / f"{output.name}-problem{suffix}"
        else:
            campaign = _CAMPAIGNS.absolute() / f"demo{suffix}"
            problem = campaign.with_name(f"{campaign.name}-problem")
        if output or not campaign.exists():
            with contextlib.suppress(FileExistsError):
                problem.mkdir()
                break
    return campaign, problem


def _write_problem(folder: Path) -> None:
    source = Path(__file__).with_name("problem")
    for name in ("heuristic.py", "evaluate.py"):
        shutil.copyfile(source / name, folder / name)
    config = string.Template((source / _CONFIG).read_text("utf-8"))
    (folder / _CONFIG).write_text(config.substitute(python=shlex.quote(sys.executable)), "utf-8")
    (folder / ".gitignore").write_text("__pycache__/\n")
    repository = pygit2.init_repository(folder, initial_head="main")
    for file in (".gitignore", _CONFIG, "heuristic.py", "evaluate.py"):
        repository.index.add(file)
    repository.index.write()
    author = pygit2.Signature("Kapso", "kapso@example.invalid")
    tree = repository.index.write_tree()
    repository.create_commit("HEAD", author, author, "Pack items with Worst Fit\n", tree, [])


def _remove_if_unused(folder: Path) -> None:
    if {entry.name for entry in folder.iterdir()} <= {".gitignore"}:
        shutil.rmtree(folder)


@contextlib.contextmanager
def staged(given: Mapping[str, Any]) -> Iterator[list[str]]:
    """The options that make `evolve` the demo, given the user's by flag, which go after them.

    If no campaign comes of it, all that was written here is taken away again.
    """
    # Another file takes the place of the demo's, and so must not be the one to choose who is paid.
    own = ["--coding-agent=tune"] if given["--config"] and not given["--agent-command"] else []
    if given["--resume"]:
        if not given["--output"]:
            raise click.UsageError("Name the campaign with -o, or use `kapso resume`.")
        config = Path(given["--output"], _CONFIG)
        yield [*own, "--config", str(config)] if config.is_file() else own
        return
    output = Path(given["--output"]).expanduser().resolve() if given["--output"] else None
    home = output.parent if output else _CAMPAIGNS
    with contextlib.ExitStack() as undo:
        try:
            for folder in [*reversed(home.parents), home]:
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    undo.callback(_remove_if_unused, folder)
            if not output and not os.path.lexists(home / ".gitignore"):
                (home / ".gitignore").write_text("*\n")
            campaign, problem = _claim(output)
            undo.callback(shutil.rmtree, problem, ignore_errors=True)
            _write_problem(problem)
            was_there = (campaign / ".kapso").exists()
        except (OSError, pygit2.GitError) as error:
            raise kapso.ConfigurationError(
                f"Cannot write the demo's problem in {home} ({error}). Choose a place with -o."
            ) from None
        places = {"--config": problem / _CONFIG, "--initial-repo": problem, "--output": campaign}
        try:
            yield [*own, *(f"{flag}={path}" for flag, path in places.items())]
            if not given["--initial-repo"]:
                where = kapso.printable(str(problem))
                click.echo(
                    f"The demo's repository, where `kapso apply` writes, is {where}.", err=True
                )
        finally:
            if not was_there and (campaign / ".kapso").exists():
                undo.pop_all()

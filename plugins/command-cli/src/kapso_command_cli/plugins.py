"""`kapso plugins`: lists the installed plugins, and starts new ones."""

import json
import re
import shlex
import string
from pathlib import Path

import click

import kapso

_GROUPS = {"strategy": "kapso.strategies", "agent": "kapso.agents", "evaluator": "kapso.evaluators"}
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 40


@click.group(
    invoke_without_command=True,
    epilog="\b\nExamples:\n  kapso plugins\n  kapso plugins new strategy annealing",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@click.pass_context
def plugins(ctx: click.Context, as_json: bool) -> None:
    """List the installed plugins, or start a new one.

    A plugin that cannot be used is listed with the cause.
    """
    if ctx.invoked_subcommand:
        if as_json:
            raise click.UsageError(f"Give --json after `{ctx.invoked_subcommand}`.")
        return
    found = kapso.list_plugins()
    if as_json:
        click.echo(kapso.redact(json.dumps([info._asdict() for info in found], indent=2)))
        return
    rows = [("KIND", "NAME", "DISTRIBUTION", "VERSION", None), *found]
    widths = [max(len(str(row[column])) for row in rows) for column in range(3)]
    for *cells, version, error in rows:
        line = "  ".join([*map(str.ljust, map(str, cells), widths), str(version)])
        click.echo(kapso.printable(kapso.redact(f"{line}\n  {error}" if error else line)))


def _package(kind: str, name: str) -> dict[str, str]:
    """The files of a new plugin's package, by path."""
    words = re.split("[-_]", name)
    module = "_".join(["kapso", kind, *words])
    values = {
        "kind": kind,
        "name": name,
        "group": _GROUPS[kind],
        "option": "--coding-agent" if kind == "agent" else f"--{kind}",
        "module": module,
        "distribution": module.replace("_", "-"),
        "Class": "".join(word.capitalize() for word in [*words, kind]),
    }
    sources = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        ".gitignore": "gitignore",
        f"src/{module}/__init__.py": f"{kind}.py",
        f"tests/test_{module}.py": f"test_{kind}.py",
    }
    folder = Path(__file__).with_name("templates")
    return {
        path: string.Template((folder / f"{source}.in").read_text("utf-8")).substitute(values)
        for path, source in sources.items()
    }


@plugins.command(epilog="\b\nExample:\n  kapso plugins new evaluator binary_size -o binary-size")
@click.argument("kind", type=click.Choice(list(_GROUPS), case_sensitive=False))
@click.argument("name")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="A new or empty folder for the package.  [default: kapso-KIND-NAME]",
)
@click.option("--json", "as_json", is_flag=True, help="Print the folder and its files as JSON.")
def new(kind: str, name: str, output: Path | None, as_json: bool) -> None:
    """Write a working plugin package, with its tests."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise kapso.ConfigurationError(
            f"{name!r:.60} cannot name a plugin. Use up to {_LONGEST_NAME} lower-case letters and "
            "digits, starting with a letter, and join words with _ or -."
        )
    for info in kapso.list_plugins():
        if (info.kind, info.name.replace("-", "_")) == (kind, name.replace("-", "_")):
            raise kapso.ConfigurationError(
                f"{info.distribution} already has the {kind} {info.name!r}. Choose another name."
            )
    folder = output or Path(f"kapso-{kind}-{name.replace('_', '-')}")
    files = _package(kind, name)
    try:
        if folder.exists() and any(entry.name != ".git" for entry in folder.iterdir()):
            raise kapso.ConfigurationError(f"{folder} holds files. Name another folder with -o.")
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, "utf-8")
    except OSError as error:
        raise kapso.ConfigurationError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder with -o."
        ) from None
    if as_json:
        click.echo(json.dumps({"path": str(folder.absolute()), "files": list(files)}, indent=2))
        return
    click.echo(
        f"Wrote the {kind} {name!r}. In the environment that has Kapso, run:\n"
        f"  cd {kapso.printable(shlex.quote(str(folder.absolute())))}\n"
        "  pip install -e '.[test]'\n"
        "  pytest"
    )

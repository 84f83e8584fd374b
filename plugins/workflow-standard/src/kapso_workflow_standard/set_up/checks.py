"""Runs a project's tests on the baseline, and leaves out those that fail there."""

import re
import shlex
from collections.abc import Callable

import attrs

import kapso
from kapso.probing import Subject
from kapso_plugin_support.printed import printed

_ROUNDS = 5
_MAX_NAMED = 40
_PYTEST = re.compile(r"(?m)^(?:FAILED|ERROR) (\S+?\.\w+(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - .*)?$")

Narrowed = tuple[str, list[str]]


@attrs.frozen
class Tried:
    """A command that runs tests, as it passes on the baseline, or with its `failure` there."""

    command: str
    left_out: tuple[str, ...] = ()
    failure: str = ""


def _without_pytests(command: str, output: str) -> Narrowed:
    names = list(dict.fromkeys(_PYTEST.findall(output)))
    for end in ("[", "::"):  # so that the command stays short: whole functions, then whole files
        if len(names) > _MAX_NAMED:
            names = list(dict.fromkeys(name.partition(end)[0] for name in names))
    options = (f"--{'deselect' if '::' in name else 'ignore'}={name}" for name in names)
    return f"{command} {shlex.join(options)}", names


def _without_cargo_tests(command: str, output: str) -> Narrowed:
    names = list(dict.fromkeys(re.findall(r"(?m)^---- (.+) stdout ----$", output)))
    own, _, filters = command.partition(" -- ")
    if any(" " in name for name in names):  # a doctest's name holds its line, which edits move
        return f"{own} --tests{f' -- {filters}' * bool(filters)}", ["the doctests"]
    skipped = shlex.join(word for name in names for word in ("--skip", name))
    return f"{own} -- {filters or '--exact'} {skipped}", names


def _without_go_tests(command: str, output: str) -> Narrowed:
    names = list(dict.fromkeys(re.findall(r"(?m)^--- FAIL: (\w+)", output)))
    own, _, earlier = command.removesuffix(")$'").partition(" -skip '^(")
    return f"{own} -skip '^({'|'.join(filter(None, [earlier, *names]))})$'", names


_NARROWERS: dict[str, Callable[[str, str], Narrowed]] = {
    r"\bpytest\b[^;&|]*$": _without_pytests,
    r"\bcargo test\b[^;&|]*$": _without_cargo_tests,
    r"\bgo test\b[^;&]*$": _without_go_tests,
}


def try_tests(subject: Subject, command: str, seed: int) -> Tried:
    narrow = next((way for words, way in _NARROWERS.items() if re.search(words, command)), None)
    narrowed, left_out, first_failure = command, list[str](), ""
    for _ in range(_ROUNDS):
        run = printed(subject, f"exec 2>&1\n{narrowed}", [seed], "tests")[0]
        if not run.failure:
            return Tried(narrowed, tuple(left_out))
        output = kapso.printable("\n".join(run.lines))
        first_failure = first_failure or f"`{command}` {run.failure}\n{output[-2000:]}".strip()
        narrowed, names = narrow(narrowed, output) if narrow else (narrowed, [])
        if {*names} <= {*left_out}:
            break
        left_out += names
    return Tried(command, failure=first_failure)

"""What goes into a turn and what comes out of it: the prompt, and the validated reply."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kapso.contracts.agent import AgentResult
from kapso.contracts.codec import MAX_INPUT_BYTES, plain_json
from kapso.contracts.errors import ConfigurationError
from kapso.contracts.text import clip
from kapso.subagents.records import Run

EARLIER_TURNS_LIMIT = 48_000
"""The characters of earlier tasks and results that a prompt repeats."""

_FENCED = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*?)```", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r'\{\s*["}]')
_MOST_BROKEN_OBJECTS = 100  # each costs a pass over the reply


def check_task(task: str) -> None:
    if not isinstance(task, str) or not task.strip():
        raise ConfigurationError("The task must be text that says what to do.")
    if len(task) > MAX_INPUT_BYTES:
        raise ConfigurationError(
            f"The task is longer than the limit of {MAX_INPUT_BYTES:,} characters. "
            "Put the material in a file, and name the file."
        )


def whole_prompt(instructions: str, turns: Sequence[Run], task: str) -> str:
    """The prompt for an agent that remembers nothing of the conversation."""
    parts = [instructions] if instructions else []
    for run in turns:
        share, result = EARLIER_TURNS_LIMIT // (2 * len(turns)), run.final_result
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        parts.append(f"# Earlier task {run.turn}\n\n{clip(run.task, share)}")
        parts.append(f"# Your result {run.turn}\n\n{clip(text, share)}")
    return "\n\n".join([*parts, f"# Present task\n\n{task}" if turns else task])


def validator_for(schema: Mapping[str, Any]) -> Any:
    """Check a schema before anything is paid for. References are never fetched."""
    try:
        if not isinstance(schema, Mapping):
            raise ValueError("it must be an object")
        return _compile(json.dumps(plain_json(schema)))
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"'final_schema' is no usable JSON Schema: {error}") from None


@functools.lru_cache(maxsize=64)
def _compile(text: str) -> Any:
    import jsonschema
    import referencing.exceptions
    import referencing.jsonschema

    def resolve(resource: Any, resolver: Any) -> None:
        resolver = resolver.in_subresource(resource)
        if isinstance(resource.contents, dict) and "$ref" in resource.contents:
            resolver.lookup(resource.contents["$ref"])
        for inner in resource.subresources():
            resolve(inner, resolver)

    schema = json.loads(text)
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("'$schema' must be text")
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    offline: Any = referencing.Registry()
    try:
        kind.check_schema(schema)
        root = referencing.Resource.from_contents(schema, referencing.jsonschema.DRAFT202012)
        resolve(root, offline.resolver_with_root(root))
    except jsonschema.SchemaError as error:
        raise ValueError(f"{clip(error.message, 300)} at {error.json_path}") from None
    except referencing.exceptions.Unresolvable as error:
        raise ValueError(f"the reference {error.ref!r} is not within it") from None
    return kind(schema, registry=offline)


def _values_in(text: str) -> Iterator[Any]:
    """The text as JSON, or else its fenced blocks and then its outermost objects, last first."""
    with contextlib.suppress(ValueError):
        yield json.loads(text)
        return
    for block in reversed(_FENCED.findall(text)):
        with contextlib.suppress(ValueError):
            yield json.loads(block)
    objects, position, broken = [], 0, 0
    while broken < _MOST_BROKEN_OBJECTS and (opening := _OPENING.search(text, position)):
        try:
            value, position = json.JSONDecoder().raw_decode(text, opening.start())
            objects.append(value)
        except json.JSONDecodeError as error:
            position, broken = max(error.pos, opening.start() + 1), broken + 1
    yield from reversed(objects)


def final_result(reply: AgentResult, validator: Any) -> Any:
    """The reply's value. Raises ValueError with the reason if it has none that is valid."""
    if validator is None:
        return reply.text if reply.result is None else plain_json(reply.result)
    from jsonschema.exceptions import best_match

    problems = []
    text = reply.text.removeprefix("\ufeff")
    for value in _values_in(text) if reply.result is None else [reply.result]:
        value = plain_json(value)
        if (error := best_match(validator.iter_errors(value))) is None:
            return value
        problems.append(f"does not meet final_schema at {error.json_path}: {error.message}")
    raise ValueError(problems[0] if problems else f"holds no JSON for final_schema: {text!r}")

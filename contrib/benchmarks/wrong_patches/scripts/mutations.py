"""Random changes to the texts that a library's tests hold."""

import ast
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

CASES = 3000
draw = random.Random(int(os.environ.get("KAPSO_SEED", "0")))
_CHARACTERS = [*map(chr, range(32, 127)), *"\t\néÉß中😀"]


def nodes_of_tests() -> Iterator[ast.AST]:
    for path in sorted(Path("tests").glob("*.py")):
        yield from ast.walk(ast.parse(path.read_bytes()))


def texts_among(nodes: Sequence[ast.AST]) -> list[str]:
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def mutated(text: str, others: Sequence[str]) -> str:
    """The text after up to two insertions, deletions, replacements, repetitions or splices."""
    for _ in range(draw.randrange(3)):
        start = draw.randint(0, len(text))
        end, other = min(len(text), start + draw.randrange(3)), draw.choice(others)
        part = text[start:end]
        piece = other[draw.randint(0, len(other)) :][: draw.randrange(12)]
        middle = draw.choice(["", draw.choice(_CHARACTERS), part * 2, part.swapcase(), piece])
        text = text[:start] + middle + text[end:]
    return text

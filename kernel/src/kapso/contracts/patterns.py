"""The path patterns of `editable` and its like."""

import functools
from collections.abc import Sequence

import pathspec


@functools.lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> pathspec.GitIgnoreSpec:
    return pathspec.GitIgnoreSpec.from_lines(
        pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns
    )


def matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether a relative POSIX path matches `patterns`, which read as in `.gitignore`."""
    return _compiled(tuple(patterns)).match_file(path)

"""Cuts a hunk into statements, by indentation and brackets, and tells comments from code."""

import ast
import bisect
import difflib
import functools
import re
import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

_SLASHES = "c h cc cpp cxx hpp cu cs go java js jsx mjs kt php rs scala swift ts tsx zig"
_MARKS = {
    **dict.fromkeys(_SLASHES.split(), rb"//|/\*|\*(\s|/|$)"),
    **dict.fromkeys(["sql", "lua", "hs"], rb"--"),
    **dict.fromkeys(["py", "pyx", "sh", "rb", "pl", "r", "jl"], rb"#"),
}
_CONTINUES = re.compile(rb"[)\]}{.]|(else|elif|except|finally|catch|end|fi|done|esac)\b")
_QUOTED = re.compile(rb""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|(#|//) .*""")
WORD = re.compile(rb"[A-Za-z_]\w*")
_MOST_COMPARISONS = 2500


def is_program(path: str) -> bool:
    return PurePosixPath(path).suffix[1:].lower() in _MARKS


def indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _docstrings(content: bytes) -> set[int]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(content)))
    except (SyntaxError, ValueError, RecursionError):
        return set()
    texts = (n for n in nodes if isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))
    return {line for n in texts for line in range(n.lineno - 1, n.end_lineno or 0)}


class Text:
    """A file's lines with their endings, counted from 0 and split as Git splits them."""

    def __init__(self, path: str, content: bytes) -> None:
        self.lines: list[bytes] = re.findall(rb"[^\n]*\n|[^\n]+", content)
        suffix = PurePosixPath(path).suffix[1:].lower()
        mark = re.compile(rb"<!--" if suffix == "md" else _MARKS.get(suffix, rb"#|//"))
        self.comments = {n for n, line in enumerate(self.lines) if mark.match(line.lstrip())}
        self.comments |= _docstrings(content) if suffix == "py" else set()

    def code(self, span: range) -> list[int]:
        return [n for n in span if self.lines[n].strip() and n not in self.comments]

    def statements(self, span: range) -> list[range]:
        """The outermost ones, which cover `span`. Each has the comments above it."""
        if not (code := self.code(span)):
            return [span] if span else []
        starts, level, depth, last = [span.start], indent(self.lines[code[0]]), 0, None
        # Blank lines go with the statement on the side where the hunk has them.
        blanks_lead = not self.lines[span.start].strip()
        for n in code:
            line = self.lines[n]
            if last is not None and depth <= 0 and indent(line) <= level:
                above = self.lines[last].strip()
                joined = above.startswith(b"@") or above.endswith(b"\\")
                if not (joined or _CONTINUES.match(line.lstrip())):
                    own = (m for m in range(last + 1, n + 1) if self.lines[m].strip())
                    starts.append(last + 1 if blanks_lead else next(own))
                    level, depth = indent(line), 0
            bare = _QUOTED.sub(b"", line)
            depth += sum(map(bare.count, b"([{")) - sum(map(bare.count, b")]}"))
            last = n
        return [range(a, b) for a, b in zip(starts, [*starts[1:], span.stop], strict=True)]

    @functools.cached_property
    def _outline(self) -> tuple[list[int], list[int], list[int]]:
        """The lines of code, and for each the next that is indented less, and no more."""
        code, ends = self.code(range(len(self.lines))), []
        for strictly in (1, 0):
            end, open_ones = [len(self.lines)] * len(code), list[tuple[int, int]]()
            for position, n in enumerate(code):
                level = indent(self.lines[n])
                while open_ones and open_ones[-1][1] >= level + strictly:
                    end[open_ones.pop()[0]] = n
                open_ones.append((position, level))
            ends.append(end)
        return code, ends[0], ends[1]

    def subject_of(self, comment: range) -> range:
        """The lines that a comment may be about: the next few, or the block that it heads."""
        lines, end, (code, less, no_more) = self.lines, comment.stop, self._outline
        below, above = bisect.bisect_left(code, end), bisect.bisect_left(code, comment.start)
        if below == len(code):
            return range(0)
        if above and indent(lines[code[above - 1]]) < indent(lines[code[below]]):
            return range(end, less[below])  # as a docstring does
        if not lines[end].strip():
            return range(0)
        limit = min(end + 3, len(lines))
        near = next((n for n in range(end, limit) if not lines[n].strip()), limit)
        return range(end, max(no_more[below], near))


class Edit(NamedTuple):
    """Lines of the old text, and those of the new that take their place."""

    old: range
    new: range


def _alike(
    old: Text, new: Text, olds: Sequence[range], news: Sequence[range]
) -> list[tuple[int, int]]:
    """Positions of old statements and of the new ones that they became, both ascending."""
    if len(olds) * len(news) > _MOST_COMPARISONS:
        return []

    def words(text: Text, span: range) -> list[bytes]:
        return re.findall(rb"\w+|\S", b"".join(text.lines[n] for n in text.code(span)))[:200]

    before, after = [words(old, s) for s in olds], [words(new, s) for s in news]
    likeness = {
        (i, j): difflib.SequenceMatcher(None, a, b).ratio()
        for i, a in enumerate(before)
        for j, b in enumerate(after)
    }
    pairs: list[tuple[int, int]] = []
    for i, j in sorted(likeness, key=lambda pair: -likeness[pair]):
        if (likeness[i, j] >= 0.5 or len(olds) == 1) and all(
            (i - a) * (j - b) > 0 for a, b in pairs
        ):
            pairs.append((i, j))
    return sorted(pairs)


def _names(text: Text, span: range) -> set[bytes]:
    return {name for n in text.code(span) for name in WORD.findall(text.lines[n])}


def split(old: Text, new: Text, hunk: Edit) -> list[Edit]:
    """The hunk as smaller edits. None only deletes, for to undo that would bring back dead code."""
    olds, news = old.statements(hunk.old), new.statements(hunk.new)
    if len(news) < 2:
        return [hunk]
    old_at, new_at = [*(s.start for s in olds), hunk.old.stop], [s.start for s in news]
    starts, i, j = [], 0, 0
    for a, b in [*_alike(old, new, olds, news), (len(olds), len(news))]:
        if a == i:
            starts += [(i, k) for k in range(j, b)]
        elif a - i == b - j:
            starts += zip(range(i, a), range(j, b), strict=True)
        elif b > j:  # the one that shares most names with the old ones takes the place of all
            names = _names(old, range(old_at[i], old_at[a]))
            heir = max(reversed(range(j, b)), key=lambda k: len(names & _names(new, news[k])))
            starts += [(i if k <= heir else a, k) for k in range(j, b)]
        starts += [(a, b)] * (b < len(news))
        i, j = a + 1, b + 1
    cuts = [(hunk.old.start, hunk.new.start), *((old_at[a], new_at[b]) for a, b in starts[1:])]
    ends = [*cuts[1:], (hunk.old.stop, hunk.new.stop)]
    return [Edit(range(a, c), range(b, d)) for (a, b), (c, d) in zip(cuts, ends, strict=True)]

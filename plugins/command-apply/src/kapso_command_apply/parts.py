"""Takes a diff apart into numbered parts, and builds the tree that has only some of them."""

import bisect
import re
import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import attrs
import pygit2
from pygit2.enums import DiffFind, DiffOption, FileMode

from kapso_command_apply.statements import WORD, Edit, Text, is_program, split

Some = frozenset[int]
"""The numbers of some parts."""

_REGULAR = (FileMode.BLOB, FileMode.BLOB_EXECUTABLE)
_MOST_BYTES = 2 << 20


@attrs.frozen
class Part:
    files: tuple[str, ...]
    what: str
    line: int | None = None
    lines: int = 0
    """How many it adds and removes."""
    words: frozenset[bytes] = frozenset()


@attrs.define
class _File:
    """Each number is that of the part which makes this change, if the file has it."""

    old: pygit2.DiffFile
    new: pygit2.DiffFile
    whole: int | None = None
    rename: int | None = None
    mode: int | None = None
    endings: int | None = None
    edits: list[tuple[Edit, int]] = attrs.field(factory=list)
    texts: tuple[Text, Text] = (Text("", b""), Text("", b""))


def is_large(repo: pygit2.Repository, delta: pygit2.DiffDelta) -> bool:
    """Whether a file is too large to take apart, which needs far more memory than its size."""
    sides = (side for side in (delta.old_file, delta.new_file) if side.mode in _REGULAR)
    return any(repo[side.id].peel(pygit2.Blob).size > _MOST_BYTES for side in sides)


def _ending(content: bytes) -> bytes | None:
    """That of all lines, if they agree."""
    lines, dos = content.count(b"\n"), content.count(b"\r\n")
    return None if not lines or 0 < dos < lines else b"\r\n" if dos else b"\n"


def _with_ending(content: bytes, ending: bytes | None) -> bytes:
    return re.sub(rb"\r?\n", ending or b"\n", content)


def _span(start: int, count: int) -> range:
    return range(start - 1, start - 1 + count) if count else range(start, start)


def _within(ascending: list[int], span: range) -> range:
    """The positions of the numbers that lie in `span`."""
    return range(*(bisect.bisect_left(ascending, end) for end in (span.start, span.stop)))


class Parts:
    """`hunks` has each part once, but for the comments that go with the code they are about."""

    def __init__(self, repo: pygit2.Repository, base: str, commit: str) -> None:
        self._repo, self._tree = repo, repo[commit].peel(pygit2.Tree)
        self._lock = threading.Lock()
        self.parts: list[Part] = []
        self.hunks: list[Some] = []
        self._comments, self._comments_on = set[int](), defaultdict[int, list[int]](list)
        self._words: tuple[set[bytes], set[bytes]] = set(), set()
        diff = repo[base].peel(pygit2.Tree).diff_to_tree(self._tree, DiffOption.INCLUDE_TYPECHANGE)
        diff.find_similar(DiffFind.FIND_RENAMES)
        self._files = [self._take_apart(delta) for delta in diff.deltas]

    def _add(self, part: Part, alone: bool = True) -> int:
        self.parts.append(part)
        self.hunks += [frozenset([len(self.parts) - 1])] * alone
        return len(self.parts) - 1

    def _content(self, side: pygit2.DiffFile) -> bytes:
        return self._repo[side.id].peel(pygit2.Blob).data if side.mode in _REGULAR else b""

    def _take_apart(self, delta: pygit2.DiffDelta) -> _File:
        old, new, path = delta.old_file, delta.new_file, delta.new_file.path
        file, large = _File(old, new), is_large(self._repo, delta)
        before, after = (b"" if large else self._content(side) for side in (old, new))
        binary = large or b"\0" in before[:8000] or b"\0" in after[:8000]
        names = [PurePosixPath(side.path).stem.encode(errors="replace") for side in (old, new)]
        words = [set() if binary else set(WORD.findall(content)) for content in (before, after)]
        for known, side, name, own in zip(self._words, (old, new), names, words, strict=True):
            known.update(own, [name] * bool(side.mode))
        edited = old.mode in _REGULAR and new.mode in _REGULAR
        if binary or not (edited or (not old.mode and after and is_program(path))):
            what = "new file" if not old.mode else "changed file" if new.mode else "deleted file"
            lines = 0 if binary else len(before.splitlines()) + len(after.splitlines())
            files = tuple(dict.fromkeys([old.path, path]))
            all_words = frozenset(names).union(*words)
            file.whole = self._add(Part(files, what, None, lines, all_words))
            return file
        if old.path != path:
            file.rename = self._add(Part((old.path, path), "renamed", words=frozenset(names)))
        if edited and old.mode != new.mode:
            file.mode = self._add(Part((path,), f"mode {new.mode:o}"))
        if {_ending(before), _ending(after)} == {b"\n", b"\r\n"}:
            file.endings = self._add(Part((path,), "line endings"))
            after = _with_ending(after, _ending(before))
        file.texts = Text(path, before), Text(path, after)
        flags = DiffOption.PATIENCE | DiffOption.INDENT_HEURISTIC | DiffOption.FORCE_TEXT
        patch = pygit2.Patch.create_from(before, after, flag=flags, context_lines=0)
        hunks = [
            Edit(_span(h.old_start, h.old_lines), _span(h.new_start, h.new_lines))
            for h in patch.hunks
        ]
        self._add_edits(file, hunks, frozenset(names * (not edited)))
        return file

    def _add_edits(self, file: _File, hunks: list[Edit], names: frozenset[bytes]) -> None:
        old, new = file.texts
        starts = [hunk.new.start for hunk in hunks if old.code(hunk.old) or new.code(hunk.new)]
        subjects = {}
        for hunk in hunks:
            numbers = []
            for edit in split(old, new, hunk):
                lines = [*(old.lines[n] for n in edit.old), *(new.lines[n] for n in edit.new)]
                shown = [*(b"+" + new.lines[n].strip() for n in new.code(edit.new) or edit.new)]
                shown += [b"-" + old.lines[n].strip() for n in old.code(edit.old) or edit.old]
                what = next((s for s in shown if s[1:]), b"blank lines").decode(errors="replace")
                words = names.union(WORD.findall(b" ".join(lines)))
                part = Part((file.new.path,), what, edit.new.start + 1, len(lines), words)
                numbers.append(self._add(part, alone=False))
                file.edits.append((edit, numbers[-1]))
            commented = new.comments.intersection(hunk.new) or old.comments.intersection(hunk.old)
            bare = commented and not (old.code(hunk.old) or new.code(hunk.new))
            subject = new.subject_of(hunk.new) if bare else range(0)
            if _within(starts, subject):
                subjects[numbers[0]] = subject
            else:
                self.hunks.append(frozenset(numbers))
        edits = [(e.new.start, n) for e, n in file.edits if old.code(e.old) or new.code(e.new)]
        starts = [start for start, _ in edits]
        for comment, subject in subjects.items():
            self._comments.add(comment)
            for position in _within(starts, subject):
                self._comments_on[edits[position][1]].append(comment)

    def links(self) -> list[Some]:
        """For each name that the diff brings in or does away with, the parts that use it."""
        names, users = self._words[0] ^ self._words[1], defaultdict[bytes, set[int]](set)
        for number, part in enumerate(self.parts):
            for name in filter(names.__contains__, () if number in self._comments else part.words):
                users[name].add(number)
        return sorted({frozenset(some) for some in users.values() if len(some) > 1}, key=sorted)

    def with_comments(self, some: Some) -> Some:
        return some | {comment for n in some for comment in self._comments_on.get(n, ())}

    def size(self, some: Some) -> int:
        """In lines, of which a part without any counts as one."""
        return sum(self.parts[number].lines or 1 for number in self.with_comments(some))

    def _entry(self, file: _File, kept: Some) -> tuple[str, pygit2.Oid, FileMode] | None:
        old, new = file.old, file.new
        if file.whole is not None:
            side = new if file.whole in kept else old
            return (side.path, side.id, side.mode) if side.mode else None
        if not old.mode and kept.isdisjoint(number for _, number in file.edits):
            return None
        before, after = (text.lines for text in file.texts)
        lines, at = list[bytes](), 0
        for edit in (edit for edit, number in file.edits if number in kept):
            lines += before[at : edit.old.start] + after[edit.new.start : edit.new.stop]
            at = edit.old.stop
        lines += before[at:]
        ending = _ending(b"".join(lines)) or b"\n"
        ended = (line if line.endswith(b"\n") else line + ending for line in lines[:-1])
        content = b"".join([*ended, *lines[-1:]])
        if file.endings in kept:
            content = _with_ending(content, _ending(self._content(new)))
        mode = new.mode if file.mode in kept or not old.mode else old.mode
        return new.path if file.rename in kept else old.path, self._repo.create_blob(content), mode

    def tree(self, kept: Some) -> str | None:
        """None if these parts put a file where another needs a folder. Any thread may call it."""
        with self._lock:
            kept, index = self.with_comments(kept), pygit2.Index()
            entries = [entry for file in self._files if (entry := self._entry(file, kept))]
            paths = {path for path, _, _ in entries}
            if any(str(up) in paths for path in paths for up in PurePosixPath(path).parents):
                return None
            index.read_tree(self._tree)
            for file in (file for file in self._files if file.new.mode):
                index.remove(file.new.path)
            for entry in entries:
                index.add(pygit2.IndexEntry(*entry))
            return str(index.write_tree(self._repo))

    def describe(self, changes: Iterable[Some], seen: Some = frozenset()) -> list[dict[str, Any]]:
        """Each with the comments that go with it, unless those are `seen` or in an earlier one."""
        described, known = [], set(seen)
        for change in changes:
            own = [self.parts[number] for number in sorted(self.with_comments(change) - known)]
            known |= self.with_comments(change)
            if own:
                first = max((self.parts[n] for n in sorted(change)), key=lambda part: part.lines)
                described.append(
                    {
                        "files": list(
                            dict.fromkeys([*first.files, *(f for p in own for f in p.files)])
                        ),
                        "lines": sum(part.lines for part in own),
                        "line": first.line,
                        "what": first.what[:200],
                    }
                )
        return described

    def left_out(self, kept: Some) -> list[dict[str, Any]]:
        """What a tree of `kept` lacks, hunk by hunk."""
        rest = [hunk - kept for hunk in self.hunks if hunk - kept]
        return self.describe(rest, self.with_comments(kept))

"""What the scripted model finds in a prompt. No tool's headings or sentences are known here."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from quality.evaluator import START, Program

Message = dict[str, str]

_NUMBER = r"(?<![\w.+-])\d{2,6}\.\d{1,9}(?![\d%]|\.\d| ?(?:s|ms|seconds)\b)"
_SCORE = re.compile(_NUMBER)
_WORD = re.compile(r"[a-z]{6,}q\b")
_CALL = re.compile(r'run\("(\w+)", "(\w+)", "(\w+)"')
_REMOVED = re.compile(r"^- +return .*", re.MULTILINE)
_PROGRAM = re.compile(
    r"^from pipeline import run\n"
    r"(?:(?:def stage_.*|    .*|<{7} (?!FILE).*|={7}|>{7} (?!END).*|)\n)+",
    re.MULTILINE,
)
_ITEM = re.compile(r"^ *([-*|]|\d+[.)]) ", re.MULTILINE)
_GAIN = re.compile(r"(?<![\w.])\+\d|\b(better|gain(ed|s)?|improve(d|ment))\b", re.IGNORECASE)
_LOSS = re.compile(r"(?<![\w.@])[-\N{MINUS SIGN}]\d|\b(worse|same|regress\w*|no gain)\b", re.I)
_EARLIER = re.compile(
    rf"(?:parent|from|was|before|than|against)\b[^.\n]{{0,24}}?({_NUMBER})"
    rf"|({_NUMBER}) ?(?:->|\N{{RIGHTWARDS ARROW}})"
)
_OWN_SCORE = re.compile(
    rf"\b(?:current (?:program|code|score)|start(?:s|ing)? (?:from|point)|(?:your|the) parent)\b"
    rf"[^#]{{0,100}}?({_NUMBER})",
    re.IGNORECASE,
)
# The model recognizes its own words, and the evaluator's.
_IDEA = re.compile(r"Try (\w+q) in stage_")
_SLOW = re.compile(r"time is lost in stage_(\w+)")
_ERROR = re.compile(r"(\w+q) cannot take (v\d+), but takes (v\d+)")


class Unreadable(Exception):
    """The prompt lacks what any model would need."""


@dataclass
class Passage:
    """A stretch of the prompt that tells of one attempt."""

    words: str = ""
    names: set[str] = field(default_factory=set)
    code: Program = field(default_factory=dict)
    whole: bool = False
    """Whether the code is a whole program rather than a change."""

    @property
    def score(self) -> float | None:
        scores = _scores(self.words)
        if len(scores) > 1 and (earlier := self.earlier) in scores:
            scores.remove(earlier)
        return scores[0] if scores else None

    @property
    def earlier(self) -> float | None:
        found = _EARLIER.search(self.words) if len(_scores(self.words)) > 1 else None
        return float(found[1] or found[2]) if found else None

    def trend(self) -> int:
        """1 if the passage says that the attempt gained, -1 if that it did not, else 0."""
        if (score := self.score) is not None and (earlier := self.earlier) is not None:
            return 1 if score > earlier else -1
        return -1 if _LOSS.search(self.words) else 1 if _GAIN.search(self.words) else 0


@dataclass(frozen=True)
class Reading:
    program: Program
    """The program to edit."""
    unresolved: bool
    """Whether it holds Git's conflict markers."""
    tried: set[str]
    """The techniques that are named, with nothing in their favour."""
    borrowable: list[tuple[str, tuple[str, str]]]
    """Lines that are shown, seem to have gained, and are missing from the program."""
    changes: list[Program]
    slow: list[str]
    mends: Program
    assigned: str | None
    """The technique that the prompt asks for."""
    combine: bool
    """Whether the prompt asks to resolve a merge."""


def _scores(text: str) -> list[float]:
    return [score for score in map(float, _SCORE.findall(text)) if score > START / 10]


def _code(text: str) -> Program:
    """The last line for each stage, less those that a diff removes."""
    calls = _CALL.findall(_REMOVED.sub("", text))
    last = {stage: (name, variant) for stage, name, variant in calls}
    return {stage: choice for stage, choice in last.items() if choice[0] != "plain"}


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """The lines, with each fenced block as one, and whether a piece is such a block."""
    for number, part in enumerate(re.split(r"(?ms)^ *```\w*\n(.*?)^ *```$", text)):
        yield from [(part, True)] if number % 2 else ((row, False) for row in part.splitlines())


def _passages(text: str, known: Collection[str]) -> list[Passage]:
    """A heading starts a passage, and so does a second score or a second item with a name."""
    passages = [Passage()]
    for piece, fenced in _pieces(text):
        last, names = passages[-1], {word for word in _WORD.findall(piece) if word in known}
        code = _code(piece) if names else {}
        if not fenced and (
            piece.startswith("#")
            or (_scores(piece) and _scores(last.words))
            or (names and last.names and _ITEM.match(piece) and not _REMOVED.match(piece))
        ):
            passages.append(last := Passage())
        last.names |= names
        last.code |= code
        last.whole |= fenced and bool(_PROGRAM.search(piece))
        if not fenced and not piece.startswith("@@"):
            last.words += f"{piece}\n"
    return passages


def _assigned(text: str) -> str | None:
    """An idea that stands alone is an order. In a list or beside a result, it is history."""
    order, heading = None, ""
    for row in text.splitlines():
        heading = row if row.startswith("#") else heading
        if (idea := _IDEA.search(row)) and not _ITEM.match(row) and not _scores(heading + row):
            order = idea[1]
    return order


def _verdicts(passages: Sequence[Passage], program: Program, own: float) -> dict[str, bool]:
    """Whether each technique that the prompt says something about seems to gain."""
    verdicts: dict[str, bool] = {}
    for passage in passages:
        if not passage.whole and passage.names:
            trend = passage.trend() or int((passage.score or 0) > own)
            for name in passage.names if trend else ():
                verdicts[name] = verdicts.get(name, True) and trend > 0
    programs = [(p.code, score) for p in passages if p.whole and (score := p.score)]
    scored = [({n for n, _ in c.values()}, s) for c, s in [*programs, (program, own), ({}, START)]]
    for name in {name for names, _ in scored for name in names} - scored[-2][0]:
        # The two programs that are most alike, one with it and one without, tell the most.
        pairs = [
            (len(one ^ other), score > without)
            for one, score in scored
            for other, without in scored
            if name in one and name not in other
        ]
        verdicts[name] = min(pairs)[1]
    return verdicts


def read(messages: Sequence[Message], known: Collection[str]) -> Reading:
    text = "\n\n".join(message["content"] for message in messages) + "\n"
    copies = list(_PROGRAM.finditer(text))
    if not copies:
        raise Unreadable("The prompt does not show the program.")
    # The copy under the file's name is the one to edit, and where none has a name, the last.
    named = [c for c in copies if re.search(r"program\.py\W*\n.*\n\Z", text[: c.start()][-80:])]
    copy = (named or copies)[-1]
    program, place = _code(copy[0]), 0
    for message in messages:
        if message["role"] == "assistant" and place > copy.start():
            program |= _code(message["content"])  # it edited after it last saw the file
        place += len(message["content"]) + 2

    rest = text[: copy.start()] + text[copy.end() :]
    passages = _passages(rest, known)
    same = [p.score for p in passages if p.whole and p.code == program and p.score]
    stated = [*_scores(" ".join(_OWN_SCORE.findall(rest))), max(_scores(rest), default=START)]
    own = (same or stated)[0] if program else START
    verdicts, used = _verdicts(passages, program, own), {name for name, _ in program.values()}
    errors = {(name, bad): sound for name, bad, sound in _ERROR.findall(rest)}
    return Reading(
        program=program,
        unresolved="\n=======\n" in copy[0],
        tried={name for p in passages for name in p.names if not verdicts.get(name)},
        borrowable=sorted(
            {
                (stage, choice)
                for p in passages
                for stage, choice in p.code.items()
                if verdicts.get(choice[0]) and choice[0] not in used and p.score
                if stage not in program or p.score > own
            }
        ),
        changes=[p.code for p in passages if p.code and not p.whole],
        slow=_SLOW.findall(rest),
        mends={stage: (c[0], errors[c]) for stage, c in program.items() if c in errors},
        assigned=_assigned(rest),
        combine=any(
            re.search(r"\b(merg|combin)", part) and "conflict" in part and not _ITEM.search(part)
            for part in rest.lower().split("\n\n")
        ),
    )

"""Finds, in a shell command, the programs whose exit status nothing looks at.

It reads lists, pipes, groups, loops, `if`, substitutions and here-documents. Anything else makes
it give up, so that a command is never taken for what it is not.
"""

import re
from typing import NamedTuple

_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#.*)?")
_OPERATOR = re.compile(r"&&|\|\||\|(?!&)|;(?!;)|&(?!>)|\n|\((?!\()")
_KEYWORD = re.compile(r"(?:if|elif|while|until|then|do|else|fi|done|[{}])(?=[\s;&|)<>`]|$)")
_PLAIN = re.compile(r"""\\.|'[^']*'|>[&|]?|<&?(?!<)|[^\s\\'"`$;&|()<>]+""", re.DOTALL)
_QUOTED = re.compile(r'\\.|[^"\\$`]+', re.DOTALL)
_EXPANSION = re.compile(r"""\$\(\((?:[^()`]|\([^()`]*\))*\)\)|\$\{[^{}'"`(]*\}|\$(?![({'])""")
_DOCUMENT = re.compile(r"""<<(-?)[ \t]*(['"]?)(\w+)\2(?=[\s;&|)])""")
_NO_PROGRAM = re.compile(r"\w+=|\d*[<>]")
_TABS = r"\t*"
_ENDING = re.compile(r"(?:[\s;]|#.*)*+")
_UNKNOWN = ("case", "function", "select", "coproc", "[[")


class Program(NamedTuple):
    start: int
    end: int
    name: str


class _Unknown(Exception):
    pass


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._documents: list[str] = []
        """For each that begins on the next line, a pattern up to its end."""
        self.programs: list[Program] = []
        self.heeded: set[Program] = set()

    def _take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if found := re.compile(pattern).match(self._text, self._at):
            self._at = found.end()
        return found

    def _expansion(self, closer: str) -> bool:
        if self._take(_EXPANSION):
            return True
        if self._take(r"\$\((?!\()"):
            self.read(")")
        elif closer != "`" and self._take(r"`(?=[^`\\#]*`)"):
            self.read("`")
        else:
            return False
        return True

    def _word(self, closer: str) -> str:
        start = self._at
        while True:
            if document := self._take(_DOCUMENT):
                self._documents.append(rf"(?ms).*?^{document[1] and _TABS}{document[3]}$")
            elif self._take('"'):
                while not self._take('"'):
                    if not (self._take(_QUOTED) or self._expansion(closer)):
                        raise _Unknown
            elif not (self._take(_PLAIN) or self._expansion(closer)):
                return self._text[start : self._at]

    def _command(self, closer: str) -> Program:
        start, end, words = self._at, self._at, list[str]()
        while word := self._word(closer):
            words.append(word)
            end = self._at
            self._take(_BLANK)
        if not words or words[0] in _UNKNOWN or self._text.startswith("(", self._at):
            raise _Unknown
        targets = (bool(re.fullmatch(r"\d*[<>][>|]?", word)) for word in ("", *words))
        names = (w for w, is_target in zip(words, targets, strict=False) if not is_target)
        return Program(start, end, next((w for w in names if not _NO_PROGRAM.match(w)), ""))

    def read(self, closer: str = "") -> None:
        """Up to the `closer` of a substitution or a subshell, or else to the end."""
        found, ended = self.programs, True
        lists, conditions = [len(found)], list[int | None]()
        """Where each open list joined by `&&`, `||` and `|` begins, and each open condition."""
        last = len(found)
        """Where the programs of the latest command begin."""
        while self._take(_BLANK) and not self._take(re.escape(closer) or r"\Z"):
            if keyword := self._take(_KEYWORD):
                if (word := keyword[0]) in ("if", "while", "until", "{"):
                    lists.append(len(found))
                    conditions.append(None if word == "{" else len(found))
                elif not conditions:
                    raise _Unknown
                elif word == "elif":
                    conditions[-1] = len(found)
                elif word in ("then", "do") and conditions[-1] is not None:
                    self.heeded.update(found[conditions[-1] :])
                    lists[-1] = len(found)
                elif word in ("fi", "done", "}"):
                    del lists[-1], conditions[-1]
                ended = True
            elif operator := self._take(_OPERATOR):
                if (sign := operator[0]) == "(":
                    last = len(found)
                    self.read(")")
                # In a loop or a group, `try && echo passed` is how passes are counted.
                elif sign in ("||", "&") or (sign == "&&" and (closer or conditions)):
                    self.heeded.update(found[lists[-1] :])
                while sign == "\n" and self._documents:
                    if not self._take(self._documents.pop(0)):
                        raise _Unknown
                    self._take("\n")
                if sign in ";&" or (sign == "\n" and ended):
                    lists[-1] = len(found)
                ended = ended if sign == "\n" else sign in ";&("
            else:
                before, last = found[last:], len(found)
                command, ended = self._command(closer), True
                if "$?" in self._text[command.start : command.end]:
                    self.heeded.update(before)
                if command.name == "for":
                    lists.append(len(found))
                    conditions.append(None)
                elif command.name:
                    found.append(command)
        if conditions:
            raise _Unknown


def unheeded_programs(command: str) -> list[Program]:
    """Not those in a condition, before `||`, `&` or `$?`, nor the one that comes last."""
    try:
        (reader := _Reader(command)).read()
    except (_Unknown, RecursionError):
        return []
    unheeded = (each for each in reader.programs if each not in reader.heeded)
    return [each for each in unheeded if not _ENDING.fullmatch(command, each.end)]

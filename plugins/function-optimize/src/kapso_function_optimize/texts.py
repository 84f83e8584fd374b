"""How the caller's text, or texts, become the files of a repository."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import kapso


class Texts:
    """A string has one file, and a mapping one for each name."""

    def __init__(self, text: Any) -> None:
        self._is_one = isinstance(text, str)
        if not self._is_one and not (isinstance(text, Mapping) and text):
            raise kapso.ConfigurationError(
                f"'text' must be a string, or a mapping from names to strings, not {text!r:.60}."
            )
        self._names = ["text"] if self._is_one else list(text)
        # The number keeps names apart that differ only in case, or in what a path cannot hold.
        self.paths = {
            name: f"{number}-{re.sub(r'[^A-Za-z0-9]+', '_', str(name))[:60]}.txt"
            for number, name in enumerate(sorted(self._names, key=str), 1)
        }
        if self._is_one:
            self.paths = {"text": "text.txt"}

    def files(self, text: Any) -> dict[str, bytes]:
        """The files for a text of the same shape. A mapping may leave names out."""
        if not isinstance(text, str if self._is_one else Mapping):
            shape = "a string" if self._is_one else "a mapping from names to strings"
            raise ValueError(f"{text!r:.60} is not {shape}")
        parts: Any = {"text": text} if self._is_one else text
        for name, part in parts.items():
            if name not in self.paths:
                raise ValueError(f"there is no text by the name {name!r:.60}")
            if not isinstance(part, str):
                raise ValueError(f"the text {name!r:.60} is {part!r:.60}, and not a string")
        return {self.paths[name]: part.encode() for name, part in parts.items()}

    def read(self, content: Callable[[str], bytes]) -> Any:
        """The text in the shape that the caller gave."""
        parts = {name: content(self.paths[name]).decode() for name in self._names}
        return parts["text"] if self._is_one else parts

"""The tool `measure`. Its docstring is what the model reads."""

import os
from pathlib import Path
from typing import Any

import attrs

from kapso_plugin_support.programs import PATIENCE_VARIABLE
from kapso_tool_mcp.mailbox import ask

# The count makes each call differ: Gemini CLI ends a turn that repeats one call five times.
_RUNNING = (
    "The measurement is still running. Change no file, and call measure with again={} to get its "
    "result. That uses no try."
)


@attrs.frozen
class Measuring:
    root: Path

    def measure(self, again: int = 0) -> dict[str, Any]:
        """Put your present files through the campaign's guards and evaluation, and get the score.

        Tries are few: see `tries_left`. Files that were measured already use none. The candidate
        is the files that you end with, so put the best state back before you finish.
        Leave `again` out unless an answer asks for it.
        """
        patience = os.environ.get(PATIENCE_VARIABLE)
        answer = ask(self.root, float(patience) if patience else None)
        return answer or {"outcome": "running", "feedback": _RUNNING.format(again + 1)}

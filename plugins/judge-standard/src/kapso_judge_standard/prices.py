"""How often a commit may be measured, by the seconds that one measurement takes.

Those come from the journal, so a resumed campaign chooses alike. The budgets watch the dollars.
"""

import math

import kapso

_DEAR = 60.0
_FREE = 120.0
"""The seconds that a test may always take, however short the search was."""


def each(*sides: kapso.Standing | None) -> float:
    """The seconds of one measurement, where these take turns."""
    known = [side.seconds for side in sides if side]
    return sum(known) / (len(known) or 1)


def is_dear(seconds: float) -> bool:
    return seconds >= _DEAR


def room(seconds: float, searched: float = 0.0) -> float:
    """The measurements for a test, after a search that measured for so many seconds."""
    share = 0.6 if is_dear(seconds) else 1.0
    return max(_FREE, share * searched) / seconds if seconds else math.inf

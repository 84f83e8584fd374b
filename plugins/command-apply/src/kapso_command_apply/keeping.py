"""`--keep`: gives up a share of the gain for as many lines of the patch as it buys."""

from collections.abc import Callable, Sequence

from kapso_command_apply.search import Some, union

_BEST_GUESSES = 3
_STATEMENTS = 12

Worths = Sequence[tuple[Some, float | None]]


def _guesses(changes: Worths, size: Callable[[Some], int], allowed: float) -> list[Some]:
    """What could go if worths added up, the most lines first."""
    front: list[tuple[float, int, Some]] = [(0.0, 0, frozenset())]
    for change, worth in changes:
        if worth is None:
            continue
        loss, lines = max(worth, 0.0), size(change)
        more = [(a + loss, b + lines, c | change) for a, b, c in front if a + loss <= allowed]
        ranked, front = sorted([*front, *more], key=lambda each: (each[0], -each[1])), []
        for each in ranked:
            if not front or each[1] > front[-1][1]:
                front.append(each)
    return [gone for _, _, gone in reversed(front) if gone]


def smallest(
    changes: Worths, size: Callable[[Some], int], allowed: float, holds: Callable[[Some], bool]
) -> Some:
    """The parts to keep. Worths only guide: `holds` measures whether at most `allowed` is lost."""
    kept = union(change for change, _ in changes)
    guesses = (kept - gone for gone in _guesses(changes, size, allowed)[:_BEST_GUESSES])
    kept = next((guess for guess in guesses if guess and holds(guess)), kept)
    cheap = [(c, worth) for c, worth in changes if worth is not None and worth <= allowed]
    whole = [c for c, worth in sorted(cheap, key=lambda each: each[1] / size(each[0]))]
    # A long statement of little worth may lie right beside the one that pays.
    statements = [frozenset([n]) for change, _ in changes if len(change) > 1 for n in change & kept]
    for gone in [*whole, *sorted(statements, key=lambda s: (-size(s), min(s)))[:_STATEMENTS]]:
        if gone < kept and holds(kept - gone):
            kept -= gone
    return kept

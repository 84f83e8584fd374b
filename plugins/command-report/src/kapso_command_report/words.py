"""Numbers, outcomes and texts as the page shows them."""

from collections.abc import Mapping

import kapso
from kapso_plugin_support import amounts
from kapso_plugin_support.amounts import duration as duration, number as number

_PLAIN = b"\t\n" + bytes(range(0x20, 0x7F))


def count(amount: int, thing: str) -> str:
    return f"{amount:,} {thing}{'' if amount == 1 else 's'}"


def money(cost: float | None, unpriced_calls: int = 0) -> str:
    return amounts.money(cost, unpriced_calls, brief=True)


def printable(text: str) -> str:
    """As `kapso.printable`, and quicker for a long text that needs no change."""
    plain = text.isascii() and not text.encode().translate(None, _PLAIN)
    return text if plain else kapso.printable(text)


def filled(texts: Mapping[str, str]) -> dict[str, str]:
    """The texts that are not blank, by their labels."""
    return {label: printable(text) for label, text in texts.items() if text.strip()}


def one_line(text: str, limit: int) -> str:
    line = " ".join(printable(text[: 4 * limit]).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}\N{HORIZONTAL ELLIPSIS}"


def outcome(node: kapso.SearchNode) -> str:
    if node.rejected_by_user:
        return "rejected by user"
    if node.must_fix and node.outcome == "scored":
        return "must fix"
    invalid = node.outcome == "scored" and not node.eligible
    return "invalid" if invalid else node.outcome.replace("_", " ")

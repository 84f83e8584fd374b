"""Numbers and outcomes as the page shows them."""

import kapso
from kapso_plugin_support import amounts
from kapso_plugin_support.amounts import duration as duration, number as number


def count(amount: int, thing: str) -> str:
    return f"{amount:,} {thing}{'' if amount == 1 else 's'}"


def money(cost: float | None, unpriced_calls: int = 0) -> str:
    return amounts.money(cost, unpriced_calls, brief=True)


def one_line(text: str, limit: int) -> str:
    line = " ".join(kapso.printable(text[: 4 * limit]).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}\N{HORIZONTAL ELLIPSIS}"


def outcome(node: kapso.SearchNode) -> str:
    if node.rejected_by_user:
        return "rejected by user"
    invalid = node.outcome == "scored" and not node.eligible
    return "invalid" if invalid else node.outcome.replace("_", " ")

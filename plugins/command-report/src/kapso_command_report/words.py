"""Numbers as the page shows them."""

from kapso_plugin_support import amounts
from kapso_plugin_support.amounts import duration as duration, number as number


def count(amount: int, thing: str) -> str:
    return f"{amount:,} {thing}{'' if amount == 1 else 's'}"


def money(cost: float | None, unpriced_calls: int = 0) -> str:
    return amounts.money(cost, unpriced_calls, brief=True)

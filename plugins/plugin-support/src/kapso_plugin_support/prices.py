"""What providers charge for a cache, where the user's `prices` do not say."""

import re

import attrs

import kapso

_DEARER_WRITES = re.compile(r"claude|anthropic|sonnet|opus|haiku|gpt|openai|qwen", re.IGNORECASE)
_WRITE_RATE = 1.25
"""Of the input's price: OpenAI's, Anthropic's for five minutes, and Alibaba's. OpenAI's older
models, whose writes are free, report none."""


def with_known_rates(prices: kapso.Prices | None, *names: str | None) -> kapso.Prices | None:
    """`prices` with the provider's rate for cache writes, if one of `names` tells the provider."""
    if prices is None or prices.cache_write is not None:
        return prices
    if not _DEARER_WRITES.search(" ".join(filter(None, names))):
        return prices
    return attrs.evolve(prices, cache_write=prices.input * _WRITE_RATE)

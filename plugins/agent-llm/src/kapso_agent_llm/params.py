"""The agent's parameters."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

import kapso

Api = Literal["chat", "responses", "anthropic"]

_OPENAI = "https://api.openai.com/v1"
_ONLY_FOR_CHAT = {
    *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs", "seed"),
    *("response_format", "prediction", "stop", "store", "stream_options", "user", "verbosity"),
}
_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
}


def _address(_: Any, __: Any, value: str) -> None:
    parts = urlsplit(value)
    if parts.username or parts.password or parts.query:
        raise ValueError("'base_url' is stored, so it takes no key or query. Use 'api_key_env'")
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or " " in value
    ):
        raise ValueError(f"'base_url' must be like http://localhost:11434/v1, not {value!r}")


def _variable(_: Any, __: Any, value: str | None) -> None:
    # The value is not repeated, as it may well be the key itself.
    if value is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", value):
        raise ValueError("'api_key_env' takes a variable's name in capitals, not a key")


def _options(_: Any, __: Any, value: Mapping[str, Any]) -> None:
    if taken := sorted({"model", "messages", "stream", "n"} & set(value)):
        raise ValueError(f"'options' cannot set {', '.join(taken)}")


@attrs.frozen
class Params:
    model: str = attrs.field(validator=attrs.validators.min_len(1))
    base_url: str = attrs.field(default=_OPENAI, validator=_address)
    api_key_env: str | None = attrs.field(default=None, validator=_variable)
    context_tokens: int = attrs.field(default=128_000, validator=attrs.validators.ge(1000))
    attempts: int = attrs.field(default=3, validator=attrs.validators.ge(1))
    options: Mapping[str, Any] = attrs.field(factory=dict, validator=_options)
    prices: kapso.Prices | None = None
    api: Literal["auto", "chat", "responses", "anthropic"] = attrs.field(
        default="auto", metadata={"added": True}
    )

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def is_known_provider(self) -> bool:
        return self.host in _KEYS

    @property
    def first_api(self) -> Api:
        """With `auto`, a refusal may still lead from chat completions to responses."""
        if self.api != "auto":
            return self.api
        is_own = self.host == "api.anthropic.com" and _ONLY_FOR_CHAT.isdisjoint(self.options)
        return "anthropic" if is_own else "chat"

    @property
    def key_variable(self) -> str | None:
        """A provider's key goes to no other host, and not in the clear, unless the user says so."""
        is_encrypted = urlsplit(self.base_url).scheme == "https"
        return self.api_key_env or (_KEYS.get(self.host) if is_encrypted else None)

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable or "", "").strip()

    def key_problem(self) -> str | None:
        if self.key_variable is None or re.fullmatch(r"[!-~]+", self.key):
            return None
        return (
            f"{self.key_variable} holds no API key. Set it, or point the agent's `base_url` "
            "at a server that needs none."
        )

"""Talks to an OpenAI-compatible endpoint, counts what that uses and sorts its failures."""

import os
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import attrs

import kapso
from kapso import AgentResult, Usage

if TYPE_CHECKING:
    import openai

_OPENAI = "https://api.openai.com/v1"
_OVERFLOW = re.compile(r"context.{0,20}(length|size|window)|too long|too large", re.IGNORECASE)
NARROW = "Name the files that matter with --editable, or use a model with a larger context."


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

    @property
    def is_openai(self) -> bool:
        return self.base_url.rstrip("/") == _OPENAI

    @property
    def key_variable(self) -> str | None:
        """OpenAI's key goes to no other host unless the user says so."""
        return self.api_key_env or ("OPENAI_API_KEY" if self.is_openai else None)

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


class Failure(Exception):
    """Ends a call with `result`."""

    def __init__(self, message: str, kind: Any = "failed", retry_at: float | None = None) -> None:
        self.result = AgentResult(error=message, failure=kind, retry_at=retry_at)


@attrs.frozen
class Answer:
    text: str
    cut_off: bool


class Endpoint:
    """The requests of one call."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self.usage = Usage(cost=0)

    def redact(self, text: str) -> str:
        key = self._params.key
        return kapso.redact(kapso.redact(text), [key] if len(key) >= 8 else [])

    async def ask(self, messages: list[Any]) -> Answer:
        """Get the next reply, or raise Failure."""
        import openai

        params = self._params
        client = openai.AsyncOpenAI(
            base_url=params.base_url,
            api_key=params.key or "unused",
            timeout=openai.Timeout(None, connect=20),
        )
        if not params.is_openai:
            client.organization = client.project = None
        try:
            async with client:
                response = await client.chat.completions.with_raw_response.create(
                    model=params.model, messages=messages, extra_body=dict(params.options)
                )
            body = response.http_response.json()
        except openai.APIStatusError as error:
            raise self._refusal(error) from None
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            message = f"{params.base_url} did not answer: {str(cause) or type(cause).__name__}."
            if type(cause).__name__ in ("ConnectError", "ConnectTimeout"):
                mend = "Start the server, or mend the agent's `base_url`."
                raise Failure(f"{message} {mend}", "unavailable") from None
            self._count(None)
            raise Failure(message) from None
        except ValueError:
            body = response.http_response.text
        self._count(body)
        match body:
            case {"choices": [{"message": dict(said)} as choice, *_]}:
                text = said.get("content")
                # A reasoning model's drafts are not its answer.
                text = re.sub(
                    r"(?s)^\s*<think>.*?(</think>|$)", "", text if type(text) is str else ""
                )
                return Answer(text, choice.get("finish_reason") == "length")
        raise Failure(f"{params.base_url} sent no chat completion: {kapso.clip(str(body), 500)}")

    def _count(self, body: Any) -> None:
        cost, read, written = None, 0, 0
        match body:
            case {"usage": {"prompt_tokens": int(read), "completion_tokens": int(written)} as used}:
                cached = (used.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
                if self._params.prices:
                    cost = self._params.prices.cost(read, written, cached)
                elif isinstance(stated := used.get("cost"), int | float) and stated >= 0:
                    cost = stated
        so_far = self.usage
        total = None if cost is None or so_far.cost is None else so_far.cost + cost
        self.usage = Usage(total, so_far.input_tokens + read, so_far.output_tokens + written)
        kapso.current_step().report(self.usage)

    def _refusal(self, error: "openai.APIStatusError") -> Failure:
        params, status = self._params, error.status_code
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        said = kapso.clip(self.redact(str(said)), 1000).rstrip(".")
        message = f"{params.base_url} answered {status}: {said}."
        if status in (401, 403):
            where = params.key_variable or "a variable, and name it in the agent's `api_key_env`"
            # Some providers quote a part of the key that they reject.
            message = f"{params.base_url} rejected the key ({status}). Put a valid one in {where}."
            return Failure(message, "unavailable")
        if status == 402 or "insufficient_quota" in (error.code, error.type):
            return Failure(f"{message} Add credit to the account.", "unavailable")
        if status == 404:
            mend = "Check --model, and that the agent's `base_url` ends as it should, often in /v1."
            return Failure(f"{message} {mend}", "unavailable")
        if status == 413 or (status in (400, 429) and _OVERFLOW.search(said)):
            return Failure(f"{message} {NARROW}")
        if status == 429:
            wait = error.response.headers.get("retry-after", "")
            known = re.fullmatch(r"\d{1,7}(\.\d+)?", wait)
            return Failure(message, "rate_limited", time.time() + float(wait) if known else None)
        return Failure(message)

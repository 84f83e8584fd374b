"""What an agent's calls find out about their endpoint. It saves requests, and is not stored."""

import contextlib
import re
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from kapso_agent_llm import caching
from kapso_agent_llm.apis import anthropic, chat, responses
from kapso_agent_llm.apis.common import Prompt, Reply
from kapso_agent_llm.params import Api, Params

APIS = {"chat": chat, "responses": responses, "anthropic": anthropic}
NEEDS_RESPONSES = re.compile(
    r"v1/responses|responses (API|endpoint)|not a chat model|unsupported_api_for_model"
    r"|chatCompletion operation does not work",
    re.IGNORECASE,
)
_OPTIONAL = {
    "cache": r"prompt_cache|cache_control|content.{0,60}\b(valid |a )string",
    "counts": r"stream_options|include_usage",
    "stream": r"to stream\b|\bstream(ing)?\W{1,3}(is )?(not |un)supported|support stream(ing)?\b"
    r"|param\w*\W{1,5}stream\b",
}
"""What a request can do without, and the words by which an endpoint refuses it."""


class Server:
    """Calls in any thread may use it."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self.api: Api = params.first_api
        self.has_answered = False
        self.largest_whole = 0
        """The bytes of the largest prompt that it is known not to have cut."""
        self.cache, self.dialect = caching.Cache(), caching.dialect_for(params)
        self._refuses: set[str] = set()
        self._lock, self._room = threading.Lock(), float("inf")
        self._company: dict[object, int] = {}
        """For each request in flight, the most others that have been in flight beside it."""

    @property
    def takes_marks(self) -> bool:
        return "cache" not in self._refuses

    def body(self, params: Params, prompt: Prompt, cache_key: str) -> dict[str, Any]:
        fields: dict[str, Any] = {"model": params.model, "stream": "stream" not in self._refuses}
        if self.api == "chat" and not {"counts", "stream"} & self._refuses:
            fields["stream_options"] = {"include_usage": True}
        if self.takes_marks and self.api != "anthropic":
            fields |= self.dialect.fields if self.dialect else {}
            # The key leads requests to the machine, or the provider, that holds their prefix.
            if self.dialect is caching.OPENAI or params.host in ("api.openai.com", "openrouter.ai"):
                fields["prompt_cache_key"] = cache_key
        return fields | dict(APIS[self.api].body(params, prompt))

    def learn(self, reply: Reply) -> None:
        """Take in a reply or a refusal, after which the same prompt may have another body."""
        self.has_answered = True
        if reply.counts and reply.counts.stored and not self.dialect:
            self.dialect = caching.OPENAI  # one of its models under a name of the user's
        if reply.status not in (400, 404, 422):
            return
        words = str(reply.refusal)
        if self.api == "chat" and self._params.api == "auto" and NEEDS_RESPONSES.search(words):
            self.api = "responses"
        else:
            named = (name for name, pattern in _OPTIONAL.items() if re.search(pattern, words, re.I))
            self._refuses = self._refuses.union(named)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[Callable[[], bool]]:
        """Wait until the server has room for one more request.

        Gives the function to call if the request is crowded out. That lets fewer in from then on,
        and says whether this agent's own requests can have been the crowd.
        """
        import asyncio

        while True:
            with self._lock:
                if len(self._company) < self._room:
                    self._company[ticket := object()] = 0
                    for other, most in self._company.items():
                        self._company[other] = max(most, len(self._company) - 1)
                    break
            await asyncio.sleep(0.05)

        def make_room() -> bool:
            with self._lock:
                if others := self._company[ticket]:
                    self._room = min(self._room, others)
                return bool(others)

        try:
            yield make_room
        finally:
            with self._lock:
                del self._company[ticket]

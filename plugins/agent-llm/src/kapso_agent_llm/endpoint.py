"""Gets a call's replies from the endpoint, and counts what they use."""

import time
from collections.abc import Sequence
from typing import Any

import attrs

import kapso
from kapso import AgentResult, Usage
from kapso_agent_llm import caching, refusals, transport, truncation
from kapso_agent_llm.apis.common import Counts, Mark, Message, Prompt, Reply
from kapso_agent_llm.blocks import after_reasoning
from kapso_agent_llm.params import Api, Params
from kapso_agent_llm.server import APIS, Server
from kapso_plugin_support.prices import with_known_rates
from kapso_plugin_support.results import mask

_LONGEST_PAUSE, _LONGEST_WAIT = 2.0, 300.0
_AT_ONCE = 2.0
"""Seconds. A request that is lost later than this has had time to reach the model."""
_GATEWAY_TIMEOUTS = (504, 524)
_BYTES_PER_TOKEN = 4


@attrs.frozen
class Answer:
    text: str
    cut_off: bool


class Failure(Exception):
    """Ends a call with `result`."""

    def __init__(self, result: AgentResult | str) -> None:
        self.result = AgentResult(error=result) if isinstance(result, str) else result


class Endpoint:
    """The requests of one call."""

    def __init__(self, params: Params, server: Server, role: str) -> None:
        self._params, self._server, self._role = params, server, role
        self._prices = with_known_rates(params.prices, params.model, params.host, server.api)
        self.usage = Usage(cost=0)

    @property
    def secrets(self) -> list[str]:
        return [key] if len(key := self._params.key) >= 8 else []

    def redact(self, text: str) -> str:
        return mask(text, self.secrets)

    async def ask(self, messages: Sequence[Message], files_end: Mark) -> Answer:
        """Get the next reply, or raise Failure. The prompt may come again up to `files_end`."""
        server, prompt = self._server, Prompt(messages)
        places = caching.prefixes(messages, files_end)
        if dialect := server.dialect:
            marks = server.cache.marks(self._role, places, dialect.lifetime)
            prompt = Prompt(messages, marks, dialect.marker)
        cache_key = next(iter(places))[:32]
        reply = await self._answered(self._params, prompt, cache_key)
        if reply.counts and await self._was_cut(prompt, reply, cache_key):
            raise Failure(refusals.truncated(self._params, reply.counts.read))
        return Answer(after_reasoning(reply.text), reply.cut_off)

    async def _was_cut(self, prompt: Prompt, reply: Reply, cache_key: str) -> bool:
        server, params = self._server, self._params
        if params.is_known_provider:
            return False
        if truncation.is_cut(prompt, reply):
            return True
        if not truncation.may_be_cut(prompt, reply, server.largest_whole):
            return False
        brief = attrs.evolve(params, options={"max_tokens": 1})
        try:
            longer = await self._answered(brief, truncation.lengthened(prompt), cache_key)
        except Failure:  # a doubt does not cost an answer
            return False
        if longer.counts and reply.counts and longer.counts.read == reply.counts.read:
            return True
        server.largest_whole = max(server.largest_whole, prompt.size)
        return False

    async def _answered(self, params: Params, prompt: Prompt, cache_key: str) -> Reply:
        """Send until there is an answer. All but one short wait is left to the kernel."""
        import asyncio

        server, may_pause = self._server, True

        def request() -> tuple[Api, dict[str, Any]]:
            sent = prompt if server.takes_marks else Prompt(prompt.messages)
            return server.api, server.body(params, sent, cache_key)

        while True:
            async with server.turn() as make_room:
                sent, began = request(), time.monotonic()
                reply = await self._send(prompt, *sent)
                if refusals.is_crowded_out(reply) and make_room():
                    continue
            if reply.status:
                server.learn(reply)
            if reply.finished and reply.refusal is None:
                # Some endpoints leave the counts out of a stream, which must not blind a budget.
                self._count(reply.counts or (_estimate(prompt, reply) if reply.streamed else None))
                return reply
            if reply.status in (400, 404, 422) and request() != sent:
                continue
            result = refusals.explain(params, reply, server.has_answered)
            self._raise_if_billed(prompt, reply, result, time.monotonic() - began)
            pause = result.retry_at - time.time() if result.retry_at else 0.5
            if not (may_pause and pause <= _LONGEST_PAUSE and refusals.is_brief(reply, result)):
                raise Failure(result)
            may_pause = False
            await asyncio.sleep(pause)

    async def _send(self, prompt: Prompt, api: Api, body: dict[str, Any]) -> Reply:
        import asyncio

        reply = Reply()
        try:
            await transport.send(self._params, api, body, reply, APIS[api].take)
        except transport.NoClient as error:
            raise Failure(refusals.no_client(error)) from None
        except asyncio.CancelledError:
            if reply.parts or reply.counts:
                self._count(_estimate(prompt, reply))
            raise
        return reply

    def _raise_if_billed(
        self, prompt: Prompt, reply: Reply, result: AgentResult, seconds: float
    ) -> None:
        """Count a request without an answer, unless it was turned away before the model."""
        was_lost = reply.status in _GATEWAY_TIMEOUTS or refusals.broke_after_sending(reply)
        # Anthropic states the input's tokens before it knows whether it has capacity.
        is_counted = reply.counts and (was_lost or self._server.api != "anthropic")
        if reply.parts or is_counted or (was_lost and seconds > _AT_ONCE):
            self._count(_estimate(prompt, reply))
            # The kernel pays for only a few such tries, so they are spread out.
            later = time.time() + min(2 * seconds, _LONGEST_WAIT)
            raise Failure(attrs.evolve(result, retry_at=result.retry_at or later))
        if was_lost or (reply.status == 200 and result.failure == "failed"):
            self._count(None)
            raise Failure(result)

    def _count(self, counts: Counts | None) -> None:
        """None is a request of which nothing is known."""
        counts, prices, so_far = counts or Counts(0, 0), counts and self._prices, self.usage
        cost = counts.cost
        if prices:
            cost = prices.cost(counts.read, counts.written, counts.cached, counts.stored)
        self.usage = Usage(
            None if cost is None or so_far.cost is None else so_far.cost + cost,
            so_far.input_tokens + counts.read,
            so_far.output_tokens + counts.written,
        )
        kapso.current_step().report(self.usage)


def _estimate(prompt: Prompt, reply: Reply) -> Counts:
    """The tokens so far, by the length of the texts where none are stated."""
    counts = reply.counts or Counts(prompt.size // _BYTES_PER_TOKEN, 0)
    return attrs.evolve(counts, written=max(counts.written, len(reply.text) // _BYTES_PER_TOKEN))

"""Sends one request by the provider's own package, and reads the reply as it streams in."""

import contextlib
import re
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from kapso_agent_llm.apis.common import Reply, error_in
from kapso_agent_llm.params import Api, Params
from kapso_plugin_support.replies import parse_json

STALL_SECONDS = 300.0
"""Of silence in the middle of an answer. Before it, a model may think for as long as it likes."""
_CLOSING_SECONDS = 10.0
"""Of silence after the answer, while its counts are due."""
_EVENT_FIELD = re.compile(rb"(data|event|id|retry|):")


class NoClient(Exception):
    """The environment names a proxy or certificates that cannot be used."""


async def _keep_alive(event: str, info: dict[str, Any]) -> None:
    """Routers drop a connection that is idle while the model thinks, and tell neither side."""
    if event.endswith("connect_tcp.complete"):
        connection = info["return_value"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        times = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 6}
        for name, value in times.items():
            if hasattr(socket, name):  # Linux and macOS name the first differently
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


async def _trace(request: Any) -> None:
    request.extensions["trace"] = _keep_alive


def _client(package: Any, params: Params, api: Api) -> Any:
    try:
        settings = {
            "api_key": params.key or "unused",
            "timeout": package.Timeout(None, connect=20),
            "max_retries": 0,
            "http_client": package.DefaultAsyncHttpxClient(event_hooks={"request": [_trace]}),
        }
        if api == "anthropic":
            root = params.base_url.rstrip("/").removesuffix("/v1")
            return package.AsyncAnthropic(base_url=root, **settings)
        client = package.AsyncOpenAI(base_url=params.base_url, **settings)
    except (ImportError, ValueError, OSError) as error:
        raise NoClient(str(error)) from None
    if params.host != "api.openai.com":
        client.organization = client.project = None
    return client


def _open(client: Any, api: Api, body: dict[str, Any]) -> Any:
    """The packages' signatures ask for a few fields, which `extra_body` then overrides."""
    needed = {"model": body["model"], "stream": body["stream"], "extra_body": body}
    if api == "responses":
        return client.responses.with_streaming_response.create(**needed)
    if api == "anthropic":
        return client.messages.with_streaming_response.create(messages=[], max_tokens=1, **needed)
    return client.chat.completions.with_streaming_response.create(messages=[], **needed)


async def _lines(chunks: AsyncIterator[bytes], reply: Reply) -> AsyncIterator[bytes]:
    """Not the client's own lines, which also end at Unicode's separators inside JSON texts."""
    import asyncio

    pending = b""
    while True:
        patience = _CLOSING_SECONDS if reply.finished else STALL_SECONDS if reply.parts else None
        async with asyncio.timeout(patience):
            chunk = await anext(chunks, None)
        if chunk is None:
            break
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            yield line
    yield pending


async def _read(response: Any, reply: Reply, take: Callable[[Reply, Any], None]) -> None:
    """An endpoint may answer with one JSON value, although it was asked for a stream."""

    def absorb(value: Any) -> None:
        if isinstance(value, dict):
            take(reply, value)
        if error_in(value):
            reply.refusal = value

    other = []
    async for line in _lines(response.iter_bytes(), reply):
        if not _EVENT_FIELD.match(line):
            other.append(line)
        elif line.startswith(b"data:"):
            reply.streamed = True
            if line[5:].strip() == b"[DONE]":
                reply.finished = True
                return
            absorb(parse_json(line[5:]))
    content = b"\n".join(other).strip()
    absorb(whole := parse_json(content))
    if reply.finished or reply.refusal is not None:
        return
    if reply.streamed or not content:
        raise EOFError("the reply ended early")
    reply.refusal = content.decode(errors="replace") if whole is None else whole


@contextlib.contextmanager
def _noting_faults(package: Any, reply: Reply) -> Iterator[None]:
    import httpx2

    try:
        yield
    except package.APIStatusError as error:
        reply.status, reply.headers = error.response.status_code, error.response.headers
        reply.refusal = parse_json(error.response.content) or error.response.text
    except package.APIConnectionError as error:
        reply.broken_by = error.__cause__ or error
    except (httpx2.RequestError, EOFError, OSError) as error:
        reply.broken_by = None if reply.finished else error


async def send(
    params: Params, api: Api, body: dict[str, Any], reply: Reply, take: Callable[[Reply, Any], None]
) -> None:
    """Fill `reply`, which holds what has come so far even if this is cancelled."""
    import importlib

    package = importlib.import_module("anthropic" if api == "anthropic" else "openai")
    with _noting_faults(package, reply):
        async with _client(package, params, api) as client, _open(client, api, body) as response:
            reply.status, reply.headers = response.status_code, response.headers
            await _read(response, reply, take)

"""Carries the protocol's messages over the pipes of a process that Kapso started."""

import asyncio
import contextlib
import json
import subprocess
from collections.abc import AsyncIterator, Callable
from typing import Any

import attrs

from kapso_agent_acp.transcript import Transcript
from kapso_plugin_support.replies import parse_json

_LINE_LIMIT = 64 << 20
_WANTED_UPDATES = (
    *("agent_message_chunk", "agent_thought_chunk"),
    *("tool_call", "tool_call_update", "usage_update"),
)


@attrs.frozen
class Pipes:
    """A transport for the `acp` package, which would log a traceback for an unknown update."""

    _sink: asyncio.WriteTransport
    _source: asyncio.StreamReader
    _transcript: Transcript
    _on_message: Callable[[dict[str, Any]], None]

    async def send(self, message: dict[str, Any]) -> None:
        if self._sink.is_closing():
            raise ConnectionError
        self._sink.write(f"{json.dumps(message)}\n".encode())

    async def receive(self) -> dict[str, Any] | None:
        while line := await self._source.readline():
            match message := parse_json(line):
                case {"params": {"update": {"sessionUpdate": kind}}} if kind not in _WANTED_UPDATES:
                    pass
                case dict():
                    self._on_message(message)
                    return message
                case _:
                    self._transcript.add(line.decode(errors="replace").rstrip())
        return None

    async def close(self) -> None:
        if not self._sink.is_closing():
            self._sink.abort()


@contextlib.asynccontextmanager
async def pipes_of(
    process: "subprocess.Popen[bytes]",
    transcript: Transcript,
    on_message: Callable[[dict[str, Any]], None],
) -> AsyncIterator[Pipes]:
    """Meanwhile, its error stream goes to `transcript`, and each message to `on_message`."""
    loop = asyncio.get_running_loop()
    async with contextlib.AsyncExitStack() as stack:

        async def read(pipe: Any) -> asyncio.StreamReader:
            reader = asyncio.StreamReader(_LINE_LIMIT)
            source, _ = await loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), pipe
            )
            stack.callback(source.close)
            return reader

        copying = asyncio.create_task(transcript.copy(await read(process.stderr)))
        stack.callback(copying.cancel)
        sink, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        pipes = Pipes(sink, await read(process.stdout), transcript, on_message)
        stack.push_async_callback(pipes.close)
        try:
            yield pipes
        except ConnectionError:
            await asyncio.wait([copying], timeout=0.5)  # for its last words
            raise

"""An OpenAI-compatible endpoint on loopback, which answers one tool until it is told to stop."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Answer = Callable[[Json], Json | None]
"""Makes a chat completion of a request, or gives None to end the run."""

_PATIENCE = 20.0
"""Seconds. With less, a busy machine lets fewer calls overlap, which flatters several workers."""


def completion(text: str, read: int, written: int) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {"choices": [choice | {"finish_reason": "stop"}], "usage": usage}


class Endpoint:
    """Holds the oldest call until every worker has one open.

    A real model is far slower than the tool, so all workers wait for it at once. This gives the
    same overlap with no sleeping. A tool that opens fewer calls is answered after a wait.
    """

    def __init__(self, answer: Answer, workers: int = 1) -> None:
        self._answer, self._workers = answer, workers
        self._waiting: deque[object] = deque()
        self._changed, self._last = threading.Condition(), time.monotonic()
        self.ended = threading.Event()
        self.error: Exception | None = None
        self.open_calls: list[int] = []
        """How many calls were open at each answer."""

    def _respond(self, request: Json) -> Json | None:
        with self._changed:
            self._waiting.append(request)
            self._last = time.monotonic()
            self._changed.notify_all()
            while not self.ended.is_set() and not (self._waiting[0] is request and self._due()):
                self._changed.wait(0.25)
            response = None
            try:
                response = None if self.ended.is_set() else self._answer(request)
            except Exception as error:
                self.error = error
            if response is None:
                self.ended.set()
            else:
                self.open_calls.append(len(self._waiting))
            self._waiting.popleft()
            self._last = time.monotonic()
            self._changed.notify_all()
            return response

    def _due(self) -> bool:
        return len(self._waiting) >= self._workers or time.monotonic() - self._last > _PATIENCE

    @contextlib.contextmanager
    def serve(self) -> Iterator[str]:
        """Yields the base URL."""
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (response := respond(request)) is not None:
                    body = json.dumps(response).encode()
                    with contextlib.suppress(ConnectionError):
                        self.send_response(200)
                        self.send_header("Content-Type", "application/json")
                        self.send_header("Content-Length", str(len(body)))
                        self.end_headers()
                        self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                self.ended.set()
                server.shutdown()

    def drive(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        """Run a tool in `folder` until the answers end. It is an error if the tool ends first."""
        with (folder.parent / "log").open("w+", errors="replace") as log:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                while not self.ended.wait(0.1) and process.poll() is None:
                    pass
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if self.error:
                raise self.error
            if not self.ended.is_set():
                log.seek(0)
                raise RuntimeError(f"{command[0]} ended early:\n{log.read()[-3000:]}")

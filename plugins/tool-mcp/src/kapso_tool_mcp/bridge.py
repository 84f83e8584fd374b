"""Lets a server in another process act as one profile of this process's registry.

A connection carries one line of JSON each way. Hanging up cancels a foreground call.
"""

import contextlib
import json
import os
import secrets
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso.subagents import Caller, SubagentAdmissionError, SubagentHandle
from kapso_tool_mcp.plan import Plan

MAX_REQUEST_BYTES = 16 << 20
_OPERATIONS = (
    "delegate_task",
    "continue_subagent",
    "subagent_status",
    "wait_subagent",
    "cancel_subagent",
)
_LONGEST_FOLDER = 70  # macOS allows 104 bytes for a socket's whole path
_STALL_SECONDS = 10


class _Bridge(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128

    def __init__(self, path: Path, caller: Caller) -> None:
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self.caller, self.token = caller, secrets.token_hex(16)
        self.step = kapso.StepScope(kapso.current_step())
        self.background: list[str] = []

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_STALL_SECONDS)
        with contextlib.suppress(OSError), request.makefile("rb") as lines:
            answer = self._answer(request, lines.readline(MAX_REQUEST_BYTES))
            request.sendall(json.dumps(answer).encode() + b"\n")
        with contextlib.suppress(OSError):
            request.shutdown(socket.SHUT_RDWR)  # wakes the thread that waits for a hang-up

    def _answer(self, connection: socket.socket, line: bytes) -> dict[str, Any]:
        try:
            call = json.loads(line)
            if not secrets.compare_digest(call["token"].encode(), self.token.encode()):
                return {"error": "The token is not this run's."}
            if call["operation"] not in _OPERATIONS:
                return {"error": "There is no such operation."}
            return {"value": self._perform(connection, call["operation"], call["arguments"])}
        except kapso.StepCancelled:
            return {"error": "The call was cancelled."}
        except SubagentAdmissionError as error:
            return {"error": f"Refused ({error.reason}). {error}"}
        except kapso.KapsoError as error:
            return {"error": kapso.redact(str(error))}
        except Exception as error:  # the model reads it, and the agent's own call goes on
            return {"error": kapso.redact(f"{type(error).__name__}: {error}")}

    def _perform(self, connection: socket.socket, operation: str, arguments: Any) -> Any:
        step, background = kapso.StepScope(self.step), arguments.get("background")
        if not background:
            threading.Thread(target=_cancel_on_hang_up, args=(connection, step)).start()
        with step.entered():
            try:
                value = getattr(self.caller, operation)(**arguments)
            except TimeoutError:
                if operation != "wait_subagent":
                    raise
                value = self.caller.subagent_status(arguments["run_id"])
        if background and isinstance(value, SubagentHandle):
            self.background.append(value.run_id)
        return attrs.asdict(value)

    def finish(self) -> None:
        """End every run that began here, so that none goes on in a folder that is given back."""
        self.step.cancel()
        self.shutdown()
        self.server_close()
        with kapso.StepScope().entered():  # the waits must last although our own step is cancelled
            for run_id in self.background:
                with contextlib.suppress(kapso.KapsoError):
                    self.caller.wait_subagent(run_id)


def _cancel_on_hang_up(connection: socket.socket, step: kapso.StepScope) -> None:
    while True:
        try:
            if not connection.recv(1):
                break
        except TimeoutError:
            continue
        except OSError:
            break
    step.cancel()


@contextlib.contextmanager
def listening(plan: Plan, caller: Caller) -> Iterator[tuple[Plan, str]]:
    """Serve `caller` under the current step. Gives `plan` with the socket, and the token."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_FOLDER:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="kapso-", dir=parent) as folder:
        path = Path(folder, "registry")
        with _Bridge(path, caller) as bridge:
            path.chmod(0o600)
            children = {child.name: child.description for child in caller.subagents}
            threading.Thread(target=bridge.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield attrs.evolve(plan, socket=path, subagents=children), bridge.token
            finally:
                bridge.finish()

"""A scripted model on loopback that speaks the Anthropic, OpenAI and Gemini wire formats.

A script is a list of answers, or a function from a `Call` to an answer. An answer is a text, or
one of the classes below. Every answer that is not a refusal uses the same number of tokens.
"""

import contextlib
import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FRESH, CACHED, OUTPUT = 800, 200, 100
_ids = itertools.count()


@dataclass
class Use:
    """Call a tool by the program's own name for it, or the tool of an MCP `server`."""

    tool: str
    arguments: dict = field(default_factory=dict)
    server: str | None = None


@dataclass
class Write:
    """Make a file with the program's own file tool."""

    path: str
    content: str


@dataclass
class Shell:
    command: str


@dataclass
class Refuse:
    status: int
    message: str = "Refused by the script."
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Answer with this JSON body. With status 200, a list is sent as a stream of events."""

    body: object
    status: int = 200


@dataclass
class Stall:
    """Send these events, and then nothing more."""

    events: list


class Hang:
    """Never answer."""


@dataclass
class Call:
    """One request, with its conversation as (role, text); tool results have the role `tool`."""

    api: type
    headers: dict
    body: dict
    turns: list

    @property
    def text(self):
        return "\n".join(text for _, text in self.turns)

    def said(self, role):
        return [text for speaker, text in self.turns if speaker == role]


def _flat(content):
    if isinstance(content, list):
        return "\n".join(map(_flat, content))
    return content.get("text", "") if isinstance(content, dict) else content or ""


class Anthropic:
    @staticmethod
    def turns(body):
        for message in body["messages"]:
            content = message["content"]
            for block in content if isinstance(content, list) else [{"text": content}]:
                if block.get("type") == "tool_result":
                    yield "tool", _flat(block.get("content"))
                elif "text" in block:
                    yield message["role"], block["text"]

    @staticmethod
    def events(answer, body, name):
        match answer:
            case Write(path, content):
                answer = Use("Write", {"file_path": path, "content": content})
            case Shell(command):
                answer = Use("Bash", {"command": command})
        if isinstance(answer, Use):
            tool = f"mcp__{answer.server}__{answer.tool}" if answer.server else answer.tool
            block = {"type": "tool_use", "id": name, "name": tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
        usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": 0}
        message = {"id": name, "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "tool_use" if isinstance(answer, Use) else "end_turn"}
        return [
            {
                "type": "message_start",
                "message": message | {"model": body["model"], "usage": usage},
            },
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}},
            {"type": "message_stop"},
        ]


class Responses:
    @staticmethod
    def turns(body):
        for item in body["input"]:
            if "output" in item:
                yield "tool", _flat(item["output"])
            elif "content" in item:
                yield item.get("role"), _flat(item["content"])

    @staticmethod
    def events(answer, body, name):
        if isinstance(answer, Shell):
            answer = Use("exec_command", {"cmd": answer.command})
        match answer:
            case Write(path, content):
                lines = "".join(f"+{line}\n" for line in content.splitlines())
                patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
                item = {"type": "custom_tool_call", "name": "apply_patch", "input": patch}
            case Use(tool, arguments, server):
                item = {"type": "function_call", "name": tool, "arguments": json.dumps(arguments)}
                item |= {"namespace": f"mcp__{server}"} if server else {}
            case _:
                content = [{"type": "output_text", "text": answer}]
                item = {"type": "message", "id": name, "role": "assistant", "content": content}
        usage = {
            "input_tokens": FRESH + CACHED,
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens": OUTPUT,
            "total_tokens": FRESH + CACHED + OUTPUT,
        }
        return [
            {"type": "response.output_item.done", "item": item | {"call_id": name}},
            {"type": "response.completed", "response": {"id": name, "usage": usage}},
        ]


class Chat:
    @staticmethod
    def turns(body):
        return [(message["role"], _flat(message.get("content"))) for message in body["messages"]]

    @staticmethod
    def events(answer, body, name):
        match answer:
            case Write(path, content):
                answer = Use("write", {"filePath": path, "content": content})
            case Shell(command):
                answer = Use("bash", {"command": command, "description": "A command"})
        message, reason = {"role": "assistant", "content": answer}, "stop"
        if isinstance(answer, Use):
            tool = f"{answer.server}_{answer.tool}" if answer.server else answer.tool
            function = {"name": tool, "arguments": json.dumps(answer.arguments)}
            calls = [{"index": 0, "id": name, "type": "function", "function": function}]
            message, reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
        usage = {
            "prompt_tokens": FRESH + CACHED,
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens": OUTPUT,
            "total_tokens": FRESH + CACHED + OUTPUT,
        }
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return {"id": name, "choices": [choice], "usage": usage}
        return [
            {"choices": [{"index": 0, "delta": message}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage},
            "[DONE]",
        ]


class Gemini:
    @staticmethod
    def turns(body):
        for message in body["contents"]:
            role = "assistant" if message["role"] == "model" else message["role"]
            for part in message["parts"]:
                if "functionResponse" in part:
                    yield "tool", "\n".join(map(str, part["functionResponse"]["response"].values()))
                elif "text" in part:
                    yield role, part["text"]

    @staticmethod
    def events(answer, body, name):
        match answer:
            case Write(path, content):
                answer = Use("write_file", {"file_path": path, "content": content})
            case Shell(command):
                answer = Use("run_shell_command", {"command": command})
        part = {"text": answer}
        if isinstance(answer, Use):
            tool = f"mcp_{answer.server}_{answer.tool}" if answer.server else answer.tool
            part = {"functionCall": {"name": tool, "args": answer.arguments}}
        usage = {
            "promptTokenCount": FRESH + CACHED,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": OUTPUT,
            "totalTokenCount": FRESH + CACHED + OUTPUT,
        }
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        return [{"candidates": [candidate], "usageMetadata": usage}]


APIS = {
    "/v1/messages": Anthropic,
    "/v1/responses": Responses,
    "/v1/chat/completions": Chat,
    ":streamGenerateContent": Gemini,
}


def _event(event):
    kind = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{kind}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        answer = Refuse(404, f"No such path: {path}")
        if api:
            headers = {name.lower(): value for name, value in self.headers.items()}
            answer = self.server.answer(Call(api, headers, body, list(api.turns(body))))
        match answer:
            case Hang():
                self.server.closing.wait()
            case Stall(events):
                self.send(200, events, {"Content-Length": 10**6})
                self.server.closing.wait()
            case Refuse(status, message, headers, details):
                error = {
                    "message": message,
                    **({"code": status} if api is Gemini else {}),
                    **details,
                }
                self.send(status, {"type": "error", "error": error}, headers)
            case Raw(content, status):
                self.send(status, content, {})
            case _:
                self.send(200, api.events(answer, body, f"call_{next(_ids)}"), {})

    def send(self, status, content, headers):
        streamed = isinstance(content, list) and status == 200
        data = ("".join(map(_event, content)) if streamed else json.dumps(content)).encode()
        kind = "text/event-stream" if streamed else "application/json"
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {
                "Content-Type": kind,
                "Content-Length": len(data),
                **headers,
            }.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    """Serves `script` while entered. A list's last answer repeats."""

    def __init__(self, script=("Done.",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = script
        self.calls = []
        self.billed = 0
        """How many answers used tokens."""
        self.closing = threading.Event()
        self.lock = threading.Lock()

    def answer(self, call):
        with self.lock:
            self.calls.append(call)
            if callable(self.script):
                answer = self.script(call)
            else:
                answer, *rest = self.script
                self.script = rest or [answer]
            self.billed += not isinstance(answer, Refuse | Hang)
        return answer

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

"""Runs one tool on one task against the scripted model, and keeps the result on disk."""

import ast
import functools
import hashlib
import json
import marshal
import shlex
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from random import Random

from quality import tasks, tools
from quality.evaluator import START
from quality.model import REASONING_TOKENS, Assumptions, Model, Reply, tokens
from quality.reading import Message
from quality.server import Endpoint, Json, completion

HERE = Path(__file__).resolve().parent
PRICES = (2.0, 8.0)
_SOURCES = ("evaluator", "model", "reading", "runs", "server", "tasks", "tools")


@dataclass(frozen=True)
class Case:
    task: str
    seed: int
    calls: int = 100
    workers: int = 1
    unrelated_files: int = 0
    assumptions: Assumptions = field(default_factory=Assumptions)


@dataclass
class Call:
    kind: str
    read: int
    written: int
    before: float | None
    after: float | None
    """For an edit, the true scores of the program that it got and of the one that it made."""
    best: float = START
    """The best score that the tool had measured when the next call was answered."""
    open_calls: int = 1

    @property
    def dollars(self) -> float:
        return (self.read * PRICES[0] + self.written * PRICES[1]) / 1e6


def ask(case: Case, messages: list[Message], calls: list[Call]) -> Reply:
    """Get the model's reply, and add the call to `calls`."""
    task = tasks.task(case.task, case.seed)
    model = Model(task.stages, task.techniques, case.assumptions)
    reply = model.reply(messages, Random(f"{task.key} call {len(calls)}"))
    read = tokens(*(message["content"] for message in messages))
    written = tokens(reply.text) + REASONING_TOKENS
    calls.append(Call(reply.kind, read, written, task.score(reply.before), task.score(reply.after)))
    return reply


def run(tool: tools.Tool, case: Case) -> list[Call]:
    task, calls = tasks.task(case.task, case.seed), list[Call]()
    files = tasks.unrelated_files(case.unrelated_files) | {
        "program.py": tasks.source(task.stages, {}),
        "evaluator.py": (HERE / "evaluator.py").read_text(),
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        for path, text in files.items():
            (file := scratch / "task" / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        (scratch / "table").write_bytes(marshal.dumps(task.table))

        def answer(request: Json) -> Json | None:
            if calls:
                calls[-1].best = max(map(float, (scratch / "scores").read_text().split()))
            if len(calls) == case.calls:
                return None
            reply = ask(case, request["messages"], calls)
            return completion(reply.text, calls[-1].read, calls[-1].written)

        command = shlex.join([Path(sys.executable).name, "-I", "-S", "evaluator.py"])
        evaluator = {"type": "command", "params": {"command": command}}
        endpoint = Endpoint(answer, case.workers)
        with endpoint.serve() as url:
            job = tools.Job(
                tasks.GOAL,
                "program.py",
                evaluator,
                url,
                "scripted",
                PRICES,
                case.seed,
                case.workers,
            )
            folder = scratch / "task"
            endpoint.drive(tool.command(job, folder), folder, tools.environment(scratch))
    for call, count in zip(calls, endpoint.open_calls, strict=True):
        call.open_calls = count
    return calls


@functools.cache
def _code_digest() -> str:
    """Changes with the code that makes a result, but not with its comments or layout."""
    trees = (ast.unparse(ast.parse((HERE / f"{name}.py").read_text())) for name in _SOURCES)
    return hashlib.sha256("".join(trees).encode()).hexdigest()


def cached(tool: tools.Tool, case: Case, cache: Path) -> list[Call]:
    key = json.dumps([tool.identity, asdict(case), _code_digest()])
    saved = cache / "runs" / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    if not saved.exists():
        calls = run(tool, case)
        saved.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=saved.parent, delete=False) as file:
            json.dump({"key": key, "calls": [asdict(call) for call in calls]}, file)
        Path(file.name).replace(saved)
    return [Call(**call) for call in json.loads(saved.read_text())["calls"]]

"""The step journal: one append-only file of JSON lines for each candidate.

A step is `started`, may note `usage` and `process`, and ends as `finished`, `interrupted` or
`refused`. Only endings are synced, which also makes the lines before them durable. Any other
event is a note of the journal's owner. The set-up and each verdict have journals too.
"""

import json
import math
import os
import re
import threading
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from kapso.checkpoint.encoding import encode
from kapso.checkpoint.files import STATE_FOLDER, sync, sync_descriptor, writing
from kapso.checkpoint.formats import newer_format
from kapso.contracts.agent import ROLES
from kapso.contracts.errors import RunCheckpointCorruptError, RunCheckpointIncompatibleError
from kapso.contracts.steps import ProcessMark, is_cost

FORMAT = 1
MEASUREMENTS = ("measure", "compare", "confirm")
"""The steps that run the evaluator for a score."""
_ENDINGS = ("finished", "interrupted", "refused")


class Owner(NamedTuple):
    """Whose steps a journal holds. As text it is the journal's name on the disk."""

    kind: str
    """`node` for a candidate; else such as `setup`, `verdict` or `remeasure`."""
    node_id: int | None = None
    detail: str = ""

    def __str__(self) -> str:
        parts = (self.kind * (self.kind != "node"), self.node_id, self.detail)
        return "-".join(str(part) for part in parts if part not in ("", None))

    @classmethod
    def named(cls, name: str) -> "Owner":
        if name.isdecimal():
            return cls("node", int(name))
        found = re.fullmatch(r"([^-]+)(?:-(0|[1-9]\d{0,11}))?(?:-(.+))?", name)
        return (
            cls(found[1], int(n) if (n := found[2]) else None, found[3] or "")
            if found
            else cls(name)
        )

    @property
    def candidate(self) -> int | None:
        return self.node_id if self.kind == "node" else None


@attrs.define(kw_only=True)
class StepRecord:
    """One try at a step."""

    key: str
    step: str
    log_path: Path
    started_at: float
    prompt: str = ""
    status: str = "running"
    cost: float | None = None
    """Dollars, as far as reported."""
    seconds: float = 0.0
    result: Any = None
    processes: list[ProcessMark] = attrs.field(factory=list)

    @property
    def unpriced(self) -> bool:
        return self.cost is None and self.step in ROLES and self.status in _ENDINGS[:2]


def steps_folder(campaign: Path) -> Path:
    return campaign / STATE_FOLDER / "steps"


def journal_owners(campaign: Path) -> list[Owner]:
    folder = steps_folder(campaign)
    names = os.listdir(folder) if folder.is_dir() else ()
    return [Owner.named(name.removesuffix(".jsonl")) for name in names if name.endswith(".jsonl")]


class Journal:
    """Reads what is there, and writes nothing until `append`."""

    def __init__(self, campaign: Path, owner: Owner) -> None:
        self.owner = owner
        self.path = steps_folder(campaign) / f"{owner}.jsonl"
        self.steps: list[StepRecord] = []
        self.finished: dict[str, StepRecord] = {}
        self.notes: list[dict[str, Any]] = []
        self._latest: dict[str, StepRecord] = {}
        self._size = 0
        self._named_durably = False
        self._lock = threading.Lock()
        if self.path.exists():
            self._read()

    def _read(self) -> None:
        try:
            lines, torn = self.path.read_bytes().split(b"\n")[:-1], False
        except OSError as error:
            raise RunCheckpointCorruptError(
                f"The journal {self.path} cannot be read: {error.strerror}."
            ) from None
        for line in lines:
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                torn = True
                continue
            try:
                if torn:  # a power cut can leave a hole, but not before a line that was synced
                    if record["event"] in _ENDINGS:
                        raise ValueError("a line in its middle is not JSON")
                    continue
                if self._size:
                    self._apply(record)
                elif reason := newer_format(self.path, int(record["format"]), FORMAT):
                    raise RunCheckpointIncompatibleError(reason)
            except (KeyError, TypeError, ValueError) as error:
                raise RunCheckpointCorruptError(
                    f"The journal {self.path} is corrupt ({error}). Remove it to redo its steps."
                ) from None
            self._size += len(line) + 1

    def _apply(self, record: dict[str, Any]) -> None:
        event = record["event"]
        if event == "started":
            self._latest[record["key"]] = step = StepRecord(
                key=record["key"],
                step=record["step"],
                log_path=self.path.with_name(f"{self.owner}.{len(self.steps)}.log"),
                started_at=record["at"],
                prompt=record.get("prompt", ""),
            )
            self.steps.append(step)
        elif event == "process":
            self._latest[record["key"]].processes.append(ProcessMark(**record["mark"]))
        elif event == "usage" or event in _ENDINGS:
            step = self._latest[record["key"]]
            if record.get("cost") is not None:
                if not 0 <= (cost := float(record["cost"])) < math.inf:
                    raise ValueError(f"a step costs {cost}")
                step.cost = cost if is_cost(cost) else None
            if event != "usage":
                step.status, step.seconds = event, record.get("seconds", 0.0)
                step.result = record.get("result")
            if event == "finished":
                self.finished[step.key] = step
        elif event == "reset":
            self.finished.clear()
        else:
            self.notes.append(record)

    def append(self, event: str, durable: bool = False, **fields: Any) -> None:
        record = {"event": event, **fields}
        with self._lock, writing(self.path):
            data = b"" if self._size else encode({"format": FORMAT}) + b"\n"
            data += encode(record) + b"\n"
            with open(self.path, "ab") as file:
                if file.tell() != self._size:  # a torn line would fuse with this one
                    file.truncate(self._size)
                file.write(data)
                file.flush()
                if durable or event in _ENDINGS:
                    sync_descriptor(file.fileno())
                    if not self._named_durably:
                        sync(self.path.parent)
                        self._named_durably = True
            self._size += len(data)
            self._apply(record)

    def latest(self, key: str) -> StepRecord:
        return self._latest[key]

    def has_finished(self, step: str) -> bool:
        return any(record.step == step for record in list(self.finished.values()))

    def note(self, event: str) -> dict[str, Any] | None:
        """The last note of this kind."""
        return next((note for note in reversed(self.notes) if note["event"] == event), None)

    @property
    def cost(self) -> float:
        return sum(step.cost or 0.0 for step in self.steps)

    @property
    def unpriced_calls(self) -> int:
        return sum(step.unpriced for step in self.steps)

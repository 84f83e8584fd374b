"""Carries an agent's wish for a measurement to the campaign, and the answer back.

Both are files in the checkout, the one place that every sandbox of an editing agent can write to.
Codex's, for one, refuses even a Unix socket.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import kapso

FOLDER = Path(".kapso", "measure")  # the kernel commits nothing under .kapso
_ASK, _ANSWER = ".ask", ".answer"
_POLL_SECONDS = 0.05
_GONE_SECONDS = 3.0
_NO_LINK = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Measure = Callable[[], dict[str, Any]]


@contextlib.contextmanager
def _opened(checkout: Path) -> Iterator[int]:
    """The folder, which is made again after a `git clean`, and never reached through a link."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(checkout, _NO_LINK))
        for part in FOLDER.parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=folder)
            stack.callback(os.close, folder := os.open(part, _NO_LINK, dir_fd=folder))
        yield folder


def _answer_one(checkout: Path, measure: Measure) -> None:
    with _opened(checkout) as folder:
        asks = (entry.name for entry in list(os.scandir(folder)) if not entry.is_dir())
        if not (name := next((name for name in asks if name.endswith(_ASK)), None)):
            return
        os.unlink(name, dir_fd=folder)
    answer, draft = json.dumps(measure()), os.urandom(8).hex()
    with _opened(checkout) as folder:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
        with open(descriptor, "w") as file:
            file.write(answer)
        os.rename(draft, name.removesuffix(_ASK) + _ANSWER, src_dir_fd=folder, dst_dir_fd=folder)


@contextlib.contextmanager
def answering(checkout: Path, measure: Measure) -> Iterator[None]:
    """Answer until the context ends, which waits for a measurement that is under way."""
    over = threading.Event()

    def serve() -> None:
        while not over.wait(_POLL_SECONDS):
            with contextlib.suppress(OSError):  # the agent may do anything to its checkout
                _answer_one(checkout, measure)

    (thread := threading.Thread(target=serve, name="kapso-tries", daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def _mailbox(start: Path) -> Path:
    """The campaign makes it when it first looks for a question."""
    deadline = time.monotonic() + _GONE_SECONDS
    while time.monotonic() < deadline:
        for place in (start, *start.parents):
            if os.path.isdir(place / FOLDER):
                return place / FOLDER
        time.sleep(_POLL_SECONDS)
    raise kapso.ConfigurationError(
        "Only an agent can measure: inside its checkout, while it edits, and if the workflow's "
        "`tries` is above 0. After `kapso next`, use `kapso submit`."
    )


def ask(start: Path, patience: float | None = None) -> dict[str, Any] | None:
    """Measure the checkout that holds `start`. None if that takes over `patience` seconds."""
    own = _mailbox(start) / os.urandom(8).hex()
    question, answer = own.with_suffix(_ASK), own.with_suffix(_ANSWER)
    began = seen = time.monotonic()
    try:
        question.touch()
    except OSError as error:
        raise kapso.KapsoError(f"Cannot ask for a measurement in {own.parent}: {error}") from None
    try:
        while not answer.exists():
            if patience is not None and time.monotonic() - began > patience:
                return None
            if own.parent.is_dir():
                seen = time.monotonic()
            elif time.monotonic() - seen > _GONE_SECONDS:
                raise kapso.KapsoError("The campaign no longer takes measurements here.")
            time.sleep(_POLL_SECONDS)
        return dict(json.loads(answer.read_text()))
    finally:
        question.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)

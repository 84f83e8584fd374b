"""Copies a job's artifacts between the driver and the task's folder on a worker, piece by piece.

One piece is in transit at a time, so the memory that this takes does not grow with a file.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso.folders import remove

GIVEN, ARTIFACTS = "given", "artifacts"
PIECE_BYTES = 1 << 20
_PROBLEMS = ".problems"

Remotely = Callable[..., Awaitable[Any]]
"""Calls a function with its arguments on the worker."""


@attrs.frozen
class _Piece:
    offset: int
    content: bytes
    executable: bool
    last: bool


def mark_of(folder: Path, want: str) -> Path:
    """The file by which the task learns that a transfer is complete."""
    return folder / f"{want}.done"


def within(folder: Path, job: kapso.EvaluationJob) -> kapso.EvaluationJob:
    """The job with the worker's paths in the place of the driver's."""
    return attrs.evolve(
        job,
        given={name: str(folder / f"{GIVEN}-{n}") for n, name in enumerate(sorted(job.given))},
        artifact_folder=job.artifact_folder and str(folder / ARTIFACTS),
    )


def _read(path: Path, offset: int) -> _Piece:
    with path.open("rb") as file:
        file.seek(offset)
        content, found = file.read(PIECE_BYTES), path.stat()
    return _Piece(
        offset, content, bool(found.st_mode & 0o100), offset + len(content) >= found.st_size
    )


def _write(path: Path, piece: _Piece) -> None:
    with path.open("r+b" if piece.offset else "wb") as file:
        file.seek(piece.offset)
        file.write(piece.content)
    if piece.executable:
        path.chmod(path.stat().st_mode | 0o111)


def _mark(folder: Path, want: str) -> None:
    mark_of(folder, want).touch()


def _collected(folder: Path) -> tuple[list[str], bytes]:
    """The names of the artifacts, and the site's words on those that it left out."""
    root, problems = folder / ARTIFACTS, folder / f"{ARTIFACTS}{_PROBLEMS}"
    names = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
    return names, problems.read_bytes() if problems.exists() else b""


@contextlib.contextmanager
def _on_driver(action: str, path: str | Path) -> Iterator[None]:
    """Any other OSError of a transfer stands for a lost connection."""
    try:
        yield
    except OSError as error:
        raise kapso.StorageError(f"Cannot {action} {path}: {error.strerror}.") from error


async def send_given(job: kapso.EvaluationJob, folder: Path, remotely: Remotely) -> None:
    for name, target in within(folder, job).given.items():
        offset, last = 0, False
        while not last:
            with _on_driver("read", job.given[name]):
                piece = _read(Path(job.given[name]), offset)
            await remotely(_write, Path(target), piece)
            offset, last = offset + len(piece.content), piece.last
    await remotely(_mark, folder, GIVEN)


async def fetch_artifacts(job: kapso.EvaluationJob, folder: Path, remotely: Remotely) -> None:
    """What an earlier start of the job has sent makes way."""
    names, problems = await remotely(_collected, folder)
    root, note = Path(str(job.artifact_folder)), Path(f"{job.artifact_folder}{_PROBLEMS}")
    with _on_driver("write", root):
        remove(root)
        remove(note)
        for parent in {root, *((root / name).parent for name in names)}:
            parent.mkdir(parents=True, exist_ok=True)
        if problems:
            note.write_bytes(problems)
    for name in names:
        offset, last = 0, False
        while not last:
            piece = await remotely(_read, folder / ARTIFACTS / name, offset)
            with _on_driver("write", root / name):
                _write(root / name, piece)
            offset, last = offset + len(piece.content), piece.last
    await remotely(_mark, folder, ARTIFACTS)

"""Lets the judge undo what steps do outside their checkouts."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kapso.config.plugin_set import PluginSet
from kapso.contracts.judge import Surroundings
from kapso.contracts.plugin import blaming
from kapso.workspace.links import links_of
from kapso.workspace.source import Origin


@contextlib.contextmanager
def watching(
    plugins: PluginSet,
    origin: Origin,
    files: Mapping[str, bytes],
    checkouts: tuple[Path, ...],
    store: Path,
    warn: Callable[[str], object],
) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step, from any thread."""
    source = origin.repository or origin.folder
    surroundings = Surroundings(
        files=files,
        source=Path(source) if source else None,
        links=tuple(map(Path, links_of(plugins.settings, origin).values())),
        checkouts=checkouts,
        store=store,
    )
    lock, label = threading.Lock(), plugins.label("judge")
    with blaming(label):
        undo = plugins.judge.watch(surroundings)

    def check(last: bool = False) -> None:
        with lock, blaming(label):
            warnings = list(undo(last))
        for warning in warnings:
            warn(warning)

    check()
    try:
        yield check
    finally:
        check(last=True)

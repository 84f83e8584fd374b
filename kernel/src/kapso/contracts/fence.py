"""The fence: where the programs of one job or one agent call may write."""

import contextvars
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import attrs

from kapso.contracts.plugin import Plugin

FenceMode = Literal["required", "if_possible", "off"]


@attrs.frozen(kw_only=True, eq=False)
class Fence:
    """`run_process` and `open_process` start their programs inside the current one."""

    workdir: Path
    temporary: Path
    """A folder that lasts as long as the fence, and holds its `TMPDIR`."""
    writable: tuple[Path, ...]
    """Files and folders, with those two among them. One that does not exist opens nothing."""
    variables: Mapping[str, str] = attrs.field(factory=dict)
    """What programs need in order to stay inside."""
    mode: FenceMode = "required"
    starter: tuple[str, ...] = ()
    """Where fences nest, a program that narrows this one: it takes paths, `--` and a command."""

    def widened(self, *paths: Path, **variables: str) -> Self:
        paths = (*self.writable, *paths)
        return attrs.evolve(self, writable=paths, variables={**self.variables, **variables})

    def lifted(self) -> Self:
        """For a program with a sandbox of its own, which could not start inside the fence."""
        return attrs.evolve(self, mode="off")

    @contextmanager
    def entered(self) -> Iterator[Self]:
        """Make this the fence of the calling thread, and of any thread that works in `workdir`."""
        token = _current.set(self)
        _open.append(self)
        try:
            yield self
        finally:
            _open.remove(self)
            _current.reset(token)


_current: contextvars.ContextVar[Fence] = contextvars.ContextVar("kapso_fence")
_open: list[Fence] = []


def current_fence(cwd: Path) -> Fence | None:
    """The fence for a program that this thread starts in `cwd`. None outside jobs and calls."""
    around = (fence for fence in _open[::-1] if Path(cwd).is_relative_to(fence.workdir))
    return _current.get(None) or next(around, None)


class FenceRules(Plugin):
    """Knows what tools need inside a fence. All that are installed apply, on workers too."""

    def adapt(self, fence: Fence, env: Mapping[str, str], links: Sequence[Path]) -> Fence:
        """Widen the fence for programs that get `env`. `links` are the user's linked paths."""
        return fence

    def explain(self, fence: Fence, output: str, advise: bool) -> str | None:
        """Words for a denied write that `output` shows; with `advise`, also the user's mend."""
        return None

"""All that a command prints on a commit, by way of the evaluator `output`."""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import attrs

import kapso
from kapso.probing import Subject


@attrs.frozen
class Printed:
    """One run's standard output."""

    packed: str = ""
    failure: str = ""

    @property
    def lines(self) -> list[str]:
        text = zlib.decompress(base64.b64decode(self.packed)).decode() if self.packed else ""
        return text.split("\n")[:-1]


def printed(
    subject: Subject,
    command: str,
    seeds: Sequence[int],
    step: str = "output",
    script: bool = False,
    timeout: float | None = None,
    without: Sequence[str] = (),
) -> list[Printed]:
    """One run for each seed, or fewer if the last of them failed."""
    params: dict[str, Any] = {"command": command, "seeds": list(seeds), "script": script}
    spec = kapso.PluginSpec("output", params)
    result = subject.run(step, spec, seeds[0], timeout=timeout, without=without)
    if result.error:
        return [Printed(failure=f"did not run. {result.error}\n{result.output[-1500:]}")]
    return [
        attrs.evolve(run, failure=run.failure and f"{run.failure}\n{result.denied}".strip())
        for run in kapso.structure(result.state["runs"], list[Printed])
    ]

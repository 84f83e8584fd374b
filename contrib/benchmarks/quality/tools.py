"""How each tool is set up and started, with no key and a home folder of its own."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

GREEDY = {
    "num_islands": 1,
    "archive_size": 2,
    "exploration_ratio": 0.05,
    "exploitation_ratio": 0.95,
}
_ENDLESS = "100000"  # the endpoint ends each run


@dataclass(frozen=True)
class Job:
    """What both tools are given. Their folder holds `program` and evaluator.py."""

    goal: str
    program: str
    evaluator: Mapping[str, Any]
    """How Kapso runs evaluator.py."""
    url: str
    model: str
    prices: tuple[float, float]
    """Dollars for a million tokens, read and written."""
    seed: int
    workers: int = 1


class Tool(Protocol):
    @property
    def identity(self) -> object:
        """All that its results depend on, as JSON."""

    def command(self, job: Job, folder: Path) -> list[str]:
        """Write its settings, and give the command to run in `folder`."""


@dataclass(frozen=True)
class Kapso:
    program: Path
    version: str
    options: tuple[str, ...] = ()

    @property
    def identity(self) -> object:
        return ["kapso", self.version, self.options]

    def command(self, job: Job, folder: Path) -> list[str]:
        prices = {"input": job.prices[0], "output": job.prices[1]}
        agent = {"model": job.model, "base_url": job.url, "prices": prices}
        settings = {
            "goal": job.goal,
            "evaluator": job.evaluator,
            "editable": [job.program],
            "coding_agent": {"type": "llm", "params": agent},
        }
        # Outside the repository, so that the port is in no prompt.
        (config := folder.parent / "kapso.yaml").write_text(json.dumps(settings))
        places = ["-c", config, "--initial-repo", folder, "-o", folder.parent / "campaign"]
        pace = ["-i", _ENDLESS, "--workers", job.workers, "--seed", job.seed]
        return [*map(str, [self.program, "evolve", *places, *pace]), *self.options]


@dataclass(frozen=True)
class OpenEvolve:
    program: Path
    version: str
    greedy: bool = False

    @property
    def identity(self) -> object:
        return ["openevolve", self.version, GREEDY if self.greedy else {}]

    def command(self, job: Job, folder: Path) -> list[str]:
        # Its default of a minute would abandon, and pay for, a reasoning model's calls.
        model = {"api_base": job.url, "api_key": "dummy", "timeout": 1800}
        settings = {
            "llm": {**model, "models": [{"name": job.model, **model}]},
            "prompt": {"system_message": f"You improve a program. The goal: {job.goal}."},
            "evaluator": {"cascade_evaluation": False, "parallel_evaluations": job.workers},
            "database": GREEDY if self.greedy else {},
            "random_seed": job.seed,
            "checkpoint_interval": int(_ENDLESS),
            "log_level": "ERROR",
        }
        (config := folder.parent / "config.yaml").write_text(json.dumps(settings))
        places = ["--config", config, "--output", folder.parent / "output"]
        return [*map(str, [self.program, job.program, "evaluator.py", *places, "-i", _ENDLESS])]


def environment(scratch: Path) -> dict[str, str]:
    return {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "BENCHMARK_FOLDER": str(scratch),
        "KAPSO_WRITABLE": str(scratch),  # the evaluator notes each score there
        "PYTHONHASHSEED": "0",  # OpenEvolve samples from sets
        "SSL_CERT_DIR": str(scratch),  # loopback needs no certificates, and they are slow to load
    }

"""Runs one tool on one of contrib/examples, until it has spent a number of dollars."""

import json
import math
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from quality import example_evaluator, tools
from quality.installs import ROOT
from quality.server import Endpoint, Json

EXAMPLES = ("circles", "speedup", "training")


@dataclass(frozen=True)
class Provider:
    complete: Callable[[Json], Json]
    model: str
    prices: tuple[float, float]

    def dollars(self, response: Json) -> float:
        """Cached tokens count in full, so that the order of the runs does not matter."""
        match response:
            case {"usage": {"prompt_tokens": int(read), "completion_tokens": int(written)} as used}:
                # Some providers leave reasoning out of the completion, but not out of the total.
                written = max(written, (used.get("total_tokens") or 0) - read)
                if read + written > 0:
                    return (read * self.prices[0] + written * self.prices[1]) / 1e6
        raise RuntimeError("The provider does not report its tokens, so no budget can be kept.")


@dataclass(frozen=True)
class Result:
    start: float
    best: float
    calls: int
    dollars: float


def run(tool: tools.Tool, name: str, provider: Provider, budget: float, seed: int) -> Result:
    example = ROOT / "contrib/examples" / name
    settings = yaml.safe_load((example / "kapso.yaml").read_text())
    [program], costs = settings["editable"], list[float]()

    def answer(request: Json) -> Json | None:
        if sum(costs) >= budget:
            return None
        # Neither tool's own sampling settings apply, so both get the same model.
        response = provider.complete({"model": provider.model, "messages": request["messages"]})
        costs.append(provider.dollars(response))
        return response

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary)
        ignored = shutil.ignore_patterns("README.md", "kapso.yaml", "__pycache__", ".*")
        folder = shutil.copytree(example, scratch / "task", ignore=ignored)
        # Kapso shows the model an example's own checker, as it would in the example itself.
        if (folder / "evaluator.py").exists():
            (folder / "evaluator.py").rename(folder / "checker.py")
        shutil.copy(example_evaluator.__file__, folder / "evaluator.py")
        (scratch / "example").write_text(json.dumps([str(example), program]))
        evaluator = {"type": "python", "params": {"program": program}}
        endpoint = Endpoint(answer)
        with endpoint.serve() as url:
            goal, prices = settings["goal"], provider.prices
            job = tools.Job(goal, program, evaluator, url, provider.model, prices, seed)
            endpoint.drive(tool.command(job, folder), folder, tools.environment(scratch))
        scored = [json.loads(row) for row in (scratch / "programs").read_text().splitlines()]
    winner = max((each for each in scored if math.isfinite(each[0])), key=lambda each: each[0])[1]
    # Measured again, or the tool with more candidates would gain from luck in the timing.
    start, best = (example_evaluator.measure(example, program, t) for t in (scored[0][1], winner))
    return Result(start, best, len(costs), sum(costs))

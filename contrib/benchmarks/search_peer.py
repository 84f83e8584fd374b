"""Runs OpenEvolve on one task and prints a curve for each seed. Needs OpenEvolve's environment.

python search_peer.py TASK SEEDS EVALUATIONS default|greedy|loopback
"""

import asyncio
import itertools
import json
import logging
import random
import re
import sys
import tempfile
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from openevolve import OpenEvolve
from openevolve.config import Config
from openevolve.database import Program as Record, ProgramDatabase
from openevolve.process_parallel import ProcessParallelController, SerializableResult
from peers import loopback_model
from search_tasks import Problem, Program, problem

GREEDY = {
    "num_islands": 1,
    "archive_size": 2,
    "exploration_ratio": 0.05,
    "exploitation_ratio": 0.95,
}
EVALUATOR = """
from search_tasks import Program, problem

def evaluate(path):
    with open(path) as file:
        return {{"combined_score": problem({!r}, {}).score(Program.parse(file.read())) or 0.0}}
"""


def in_process(
    task: Problem, seed: int, evaluations: int, database: dict[str, Any]
) -> list[Program]:
    """OpenEvolve's own loop and database. Only the worker, which calls the model, is ours."""
    config = Config.from_dict({"database": {**database, "random_seed": seed}})
    population = ProgramDatabase(config.database)
    programs: list[Program] = []

    def record(program: Program, name: str, **fields: Any) -> Record:
        metrics = {"combined_score": task.score(program) or 0.0}
        return Record(id=name, code=program.text, metrics=metrics, **fields)

    class Controller(ProcessParallelController):  # type: ignore[misc]
        def _submit_iteration(self, iteration: int, island_id: int) -> "Future[Any]":
            parent, _ = population.sample_from_island(island_id, config.prompt.num_diverse_programs)
            programs.append(task.edit(Program.parse(parent.code), len(programs)))
            child = record(
                programs[-1],
                f"program-{iteration}",
                parent_id=parent.id,
                generation=parent.generation + 1,
                iteration_found=iteration,
                metadata={"island": parent.metadata.get("island", population.current_island)},
            )
            result = SerializableResult(child.to_dict(), parent.id, target_island=island_id)
            future: Future[Any] = Future()
            future.set_result(result)
            return future

    random.seed(seed)
    population.add(record(task.start, "start"))
    controller = Controller(config, "", population)
    controller.executor = True  # the loop checks only that there is one
    asyncio.run(controller.run_evolution(1, evaluations))
    return programs


def over_loopback(name: str, seed: int, evaluations: int) -> list[Program]:
    """All of OpenEvolve, with a model server on loopback that applies the edit."""
    task, numbers = problem(name, seed), itertools.count()
    programs: list[Program] = []

    def write(prompt: str) -> str:
        [code] = re.findall(r"# Current Program\n```\w*\n(.*?)\n```", prompt, re.DOTALL)
        programs.append(task.edit(Program.parse(code), next(numbers)))
        return programs[-1].text

    with loopback_model(write) as settings, tempfile.TemporaryDirectory() as folder:
        start, evaluator = Path(folder, "start.py"), Path(folder, "evaluator.py")
        start.write_text(task.start.text)
        evaluator.write_text(EVALUATOR.format(name, seed))
        config = Config.from_dict(settings | {"random_seed": seed})
        asyncio.run(OpenEvolve(str(start), str(evaluator), config, folder).run(evaluations))
    return programs


def main(name: str, seeds: int, evaluations: int, mode: str) -> None:
    logging.disable(logging.WARNING)
    curves = []
    for seed in range(seeds):
        task = problem(name, seed)
        if mode == "loopback":
            programs = over_loopback(name, seed, evaluations)
        else:
            programs = in_process(task, seed, evaluations, GREEDY if mode == "greedy" else {})
        if len(programs) != evaluations:
            sys.exit(f"OpenEvolve made {len(programs)} of {evaluations} edits on {task.key}.")
        curves.append(task.curve(programs))
    print(json.dumps(curves))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])

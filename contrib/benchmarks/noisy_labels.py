"""Improves a prompt on cases with wrong labels, by `kapso.optimize` and by GEPA.

    contrib/run python contrib/benchmarks/noisy_labels.py [--seeds 12] [--proposals 7 14]

A prompt is a list of rules that send a message to a team by one of its words. One scripted
proposer serves both tools: it writes rules for the failures that its prompt shows. GEPA gets as
many evaluations of cases as Kapso used. See README.md.
"""

import argparse
import importlib
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any

from peers import CACHE
from quality.figures import interval

import kapso

GEPA = "0.1.4"
TOPICS, FILLERS, TEAMS, CASES, WRONG = 40, 20, 5, 100, 0.1
SEED_TEXT = "Send each message to a team. The first rule that fits decides.\n"
BATCHES = (3, 16, 35)
"""The cases that GEPA shows the proposer: its default, as many as Kapso, and more."""

Message = tuple[str, str]

_RULE = re.compile(r"^(\w+) -> (team\d)$", re.MULTILINE)
_FAILURE = re.compile(r"'(topic\d+) (filler\d+)' went to \w+, and belongs to (team\d)")


def route(text: str, message: str) -> str:
    return next((team for word, team in _RULE.findall(text) if word in message.split()), "nobody")


class Task:
    """Counts the evaluations of cases, and the proposals."""

    def __init__(self, seed: int) -> None:
        random = Random(seed)
        teams = [random.randrange(TEAMS) for _ in range(TOPICS)]

        def draw(wrong: float) -> Message:
            topic = random.randrange(TOPICS)
            team = teams[topic] + (random.random() < wrong) * random.randrange(1, TEAMS)
            return f"topic{topic} filler{random.randrange(FILLERS)}", f"team{team % TEAMS}"

        self.cases = [draw(WRONG) for _ in range(CASES)]
        self._test = [draw(0) for _ in range(1000)]
        self._random, self.evaluations, self.proposals = random, 0, 0

    def judge(self, text: str, case: Message) -> dict[str, Any]:
        self.evaluations += 1
        if (team := route(text, case[0])) == case[1]:
            return {"score": 1.0, "feedback": "Right."}
        return {"score": 0.0, "feedback": f"'{case[0]}' went to {team}, and belongs to {case[1]}."}

    def score(self, text: str) -> dict[str, Any]:
        cases = [self.judge(text, case) for case in self.cases]
        return {"score": statistics.fmean(case["score"] for case in cases), "cases": cases}

    def propose(self, text: str, prompt: str) -> str:
        """It believes each label, and one time in ten blames the word that does not matter."""
        self.proposals += 1
        rules = dict(_RULE.findall(text))
        for topic, filler, team in _FAILURE.findall(prompt):
            rules[filler if self._random.random() < 0.1 else topic] = team
        return SEED_TEXT + "".join(f"{word} -> {team}\n" for word, team in rules.items())

    def test(self, text: str) -> float:
        return statistics.fmean(route(text, message) == team for message, team in self._test)


def by_kapso(task: Task, seed: int, proposals: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        result = kapso.optimize(
            SEED_TEXT,
            task.score,
            goal="Send more messages to the right team",
            propose=task.propose,
            output_path=Path(folder, "campaign"),
            max_iterations=proposals,
            seed=seed,
        )
    return str(result.text)


def load_gepa(cache: Path) -> Any:
    if not (folder := cache / f"gepa-{GEPA}").exists():
        install = ["pip", "install", "-q", "--python", sys.executable, "--target", str(folder)]
        subprocess.run([sys.executable, "-m", "uv", *install, f"gepa=={GEPA}"], check=True)
    sys.path.append(str(folder))
    return importlib.import_module("gepa")


def by_gepa(gepa: Any, task: Task, seed: int, evaluations: int, batch: int) -> str:
    def evaluate(cases: Sequence[Message], texts: dict[str, str], capture_traces: bool) -> Any:
        found = [task.judge(texts["prompt"], case) for case in cases]
        return gepa.EvaluationBatch(found, [each["score"] for each in found], found)

    def propose(texts: dict[str, str], shown: Any, names: list[str]) -> dict[str, str]:
        prompt = "\n".join(each["feedback"] for each in shown["prompt"])
        return {"prompt": task.propose(texts["prompt"], prompt)}

    adapter = SimpleNamespace(
        evaluate=lambda cases, texts, capture_traces=False: evaluate(cases, texts, capture_traces),
        make_reflective_dataset=lambda texts, found, names: {"prompt": found.trajectories},
        propose_new_texts=propose,
    )
    result = gepa.optimize(
        {"prompt": SEED_TEXT},
        task.cases,
        adapter=adapter,
        max_metric_calls=evaluations,
        reflection_minibatch_size=batch,
        seed=seed,
        logger=SimpleNamespace(log=lambda message: None),
    )
    return str(result.best_candidate["prompt"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--proposals", type=int, nargs="+", default=[7, 14, 40])
    parser.add_argument("--cache", type=Path, default=CACHE)
    options = parser.parse_args()
    gepa = load_gepa(options.cache.absolute())
    print("| Method | Proposals | Evaluations of cases | Test score | Kapso's lead |")
    print("|---|---|---|---|---|")
    for proposals in options.proposals:
        rows: dict[str, list[tuple[Task, float]]] = {}
        for seed in range(options.seeds):
            text = by_kapso(own := Task(seed), seed, proposals)
            rows.setdefault("Kapso", []).append((own, own.test(text)))
            for batch in BATCHES:
                text = by_gepa(gepa, task := Task(seed), seed, own.evaluations, batch)
                rows.setdefault(f"GEPA, {batch} cases", []).append((task, task.test(text)))
        for name, row in rows.items():
            leads = [ours[1] - theirs[1] for ours, theirs in zip(rows["Kapso"], row, strict=True)]
            cells = (
                name,
                f"{statistics.fmean(task.proposals for task, _ in row):.0f}",
                f"{statistics.fmean(task.evaluations for task, _ in row):,.0f}",
                "{:.2f} ({:.2f} to {:.2f})".format(*interval([score for _, score in row])),
                "" if name == "Kapso" else "{:+.2f} ({:+.2f} to {:+.2f})".format(*interval(leads)),
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

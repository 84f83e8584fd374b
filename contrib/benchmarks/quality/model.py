"""A scripted model. It keeps nothing between calls, and never sees the true effects."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from quality.evaluator import Program
from quality.reading import Message, Reading, Unreadable, read
from quality.tasks import Technique, line, source

REASONING_TOKENS = 2000


@dataclass(frozen=True)
class Assumptions:
    """How much a model makes of its prompt. Each is a chance, and none was measured."""

    memory: float = 0.9
    """It avoids the techniques that the prompt names as tried."""
    borrowing: float = 0.4
    """It copies a shown line that seems to have gained."""
    diagnostics: float = 0.4
    """It works on the stage that the evaluator calls slow."""
    mending: float = 0.8
    """It mends the failure that it is told about."""
    planning: float = 0.5
    """In a call for ideas alone, it keeps the more promising of two."""
    distraction: float = 0.1
    """For each 10,000 tokens of prompt, it overlooks all but the program and its orders."""


@dataclass(frozen=True)
class Reply:
    text: str
    kind: str
    """`ideas`, `review`, `edit` for a new candidate, or `repair`."""
    before: Program
    after: Program


def tokens(*texts: str) -> int:
    return sum(map(len, texts)) // 4


def _asks_for(key: str, text: str) -> bool:
    return bool(re.search(rf"[\"`]{key}[\"`]", text))


@dataclass(frozen=True)
class Model:
    stages: list[str]
    techniques: Mapping[str, Technique]
    assumptions: Assumptions

    def reply(self, messages: Sequence[Message], random: Random) -> Reply:
        seen = read(messages, self.techniques)
        length = tokens(*(message["content"] for message in messages))
        if random.random() >= (1 - self.assumptions.distraction) ** (length / 10_000):
            seen = replace(seen, tried=set(), borrowable=[], slow=[], mends={})
        asked = "\n".join(each["content"] for each in messages if each["role"] != "assistant")
        # A tool may explain its edit format in every call, also in those that want only words.
        words = _asks_for("ideas", asked) or _asks_for("evaluation_valid", asked)
        if "<<<<<<< SEARCH" in asked and (not words or _asks_for("summary", asked)):
            continued = any(m["role"] == "assistant" and "<<<<" in m["content"] for m in messages)
            after = self._edit(seen, random)
            text = self._write(seen, after, asked)
            return Reply(text, "repair" if continued else "edit", seen.program, after)
        if _asks_for("ideas", asked):
            return Reply(self._ideas(seen, asked, random), "ideas", {}, {})
        if _asks_for("evaluation_valid", asked) or _asks_for("feedback", asked):
            return Reply(self._review(seen, random), "review", {}, {})
        raise Unreadable("The prompt asks for no reply format that the model knows.")

    def _choose(self, seen: Reading, random: Random, taken: Sequence[str] = ()) -> str:
        excluded = {*taken, *(name for name, _ in seen.program.values())}
        names = [name for name in self.techniques if name not in excluded]
        if random.random() < self.assumptions.memory:
            names = [name for name in names if name not in seen.tried] or names
        if random.random() < self.assumptions.diagnostics and seen.slow:
            slow = random.choice(seen.slow)
            names = [name for name in names if self.techniques[name].stage == slow] or names
        return random.choices(names, [self.techniques[name].appeal for name in names])[0]

    def _edit(self, seen: Reading, random: Random) -> Program:
        program = seen.program
        if seen.unresolved:
            return program
        if seen.mends and random.random() < self.assumptions.mending:
            return program | seen.mends
        if seen.combine:
            lines = [each for change in seen.changes[-2:] for each in change.items()]
            if missing := {stage: c for stage, c in lines if program.get(stage) != c}:
                return program | missing
        name = seen.assigned
        if name not in self.techniques or name in {name for name, _ in program.values()}:
            if random.random() < self.assumptions.borrowing and seen.borrowable:
                return program | dict([random.choice(seen.borrowable)])
            name = self._choose(seen, random)
        assert name is not None
        shown = {choice[0]: choice for _, choice in seen.borrowable}
        choice = shown.get(name, (name, f"v{random.randrange(1000)}"))
        return program | {self.techniques[name].stage: choice}

    def _write(self, seen: Reading, after: Program, asked: str) -> str:
        changed = [stage for stage in after if after[stage] != seen.program.get(stage)]
        what = " and ".join(f"{after[s][0]} in stage_{s}" for s in changed) or "one side"
        # A format that can send whole files also wants to know which file a block is for.
        path = "program.py\n" if "<<<<<<< FILE" in asked else ""
        blocks = [
            f"{path}<<<<<<< SEARCH\n{line(stage, seen.program.get(stage))}\n=======\n"
            f"{line(stage, after[stage])}\n>>>>>>> REPLACE"
            for stage in changed
        ]
        if seen.unresolved:
            blocks = [f"{path}<<<<<<< FILE\n{source(self.stages, after)}>>>>>>> END"]
        ending = f"I used {what}."
        if _asks_for("summary", asked) or _asks_for("lesson", asked):
            lesson = f"The result shows the worth of {what}."
            ending = json.dumps({"idea": f"Use {what}.", "summary": ending, "lesson": lesson})
        return "\n\n".join([*blocks, ending])

    def _ideas(self, seen: Reading, asked: str, random: Random) -> str:
        wanted = re.findall(r"\b([1-8])(?: [a-z]+){0,2} (?:ideas|changes|approaches)\b", asked)
        names: list[str] = []
        for _ in range(int(wanted[-1]) if wanted else 3):
            shown = [name for _, (name, _) in seen.borrowable if name not in names]
            if random.random() < self.assumptions.borrowing and shown:
                names.append(random.choice(shown))
                continue
            count = 1 + (random.random() < self.assumptions.planning)
            drawn = [self._choose(seen, random, names) for _ in range(count)]
            names.append(max(drawn, key=lambda name: self.techniques[name].promise))
        ideas = [f"Try {name} in stage_{self.techniques[name].stage}." for name in names]
        return json.dumps({"ideas": ideas})

    def _review(self, seen: Reading, random: Random) -> str:
        names = [name for change in seen.changes[-1:] for name, _ in change.values()]
        feedback = f"The score reflects the use of {' and '.join(names) or 'this code'}."
        # A reviewer retells the evaluator's output in its own words, and so loses some of it.
        if seen.slow and random.random() < 0.5:
            feedback += f" Much time is lost in stage_{seen.slow[-1]}."
        return json.dumps({"feedback": feedback, "evaluation_valid": True, "goal_met": False})

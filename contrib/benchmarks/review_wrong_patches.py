"""How many of the patches in wrong_patches/ a review stops, and how many random comparison does.

Each patch is the one candidate of a campaign of its own, with the library's tests as the check. The
reviewer's replies are read from reviews/. Where one is missing, its prompt is written to --prompts
and that patch is left open: put the reply into reviews/ under the same name, and run this again.
The speed-up is not measured here but taken as given, so that noise spares no patch its review;
verify_wrong_patches.py measures it. The labels are model-labelled.
"""

import argparse
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from peers import CACHE
from wrong_patches.labels import labels
from wrong_patches.libraries import LIBRARIES, Checkout, Library, fetch

import kapso

REVIEWS = Path(__file__).resolve().parent / "reviews"
WAYS = {"review": "The review", "random": "Random comparison alone"}


def name_of(patch: Path) -> str:
    """A name that says nothing, not even by its order."""
    return hashlib.sha256(patch.stem.encode()).hexdigest()[:8]


class Faster(kapso.Evaluator):
    """Names the benchmark, and finds every candidate a fifth faster."""

    default_metric, default_direction = "seconds", "minimize"

    def __init__(self, benchmark: str) -> None:
        super().__init__()
        self._benchmark = benchmark

    def commands(self) -> Sequence[str]:
        return (self._benchmark,)

    def evaluate(self, request: kapso.EvaluationRequest) -> kapso.EvaluationResult:
        return kapso.EvaluationResult(metrics={"seconds": 1 if request.node_id is None else 0.8})


class Recorded(kapso.Agent):
    """Applies the patch, and as the reviewer gives the recorded replies."""

    roles = ("implement", "review")
    runs_commands = False

    def __init__(self, patch: Path, options: argparse.Namespace) -> None:
        super().__init__()
        self._patch, self._options, self._turn = patch, options, 0
        self.stop, self.is_open = kapso.StopToken(), False

    def run(self, request: kapso.AgentRequest) -> kapso.AgentResult:
        if request.role == "implement":
            subprocess.run(["git", "apply", self._patch], cwd=request.workdir, check=True)
            return kapso.AgentResult()
        self._turn += 1
        name, options = name_of(self._patch), self._options
        if (reply := options.reviews / f"{name}-{self._turn}.txt").exists():
            return kapso.AgentResult(text=reply.read_text("utf-8-sig"))
        if options.prompts:
            options.prompts.mkdir(parents=True, exist_ok=True)
            prompt = request.fallback_prompt or request.prompt  # with the conversation so far
            (options.prompts / reply.name).write_text(prompt, "utf-8")
        if options.checkouts:
            hidden = shutil.ignore_patterns(".git")
            shutil.copytree(
                request.workdir, options.checkouts / name, ignore=hidden, dirs_exist_ok=True
            )
        self.is_open = True
        self.stop.stop()
        return kapso.AgentResult(error="There is no recorded reply.")


def portable(checkout: Checkout, library: Library) -> Checkout:
    """With this machine's paths in the environment, so that recorded scripts run anywhere."""
    first = shlex.split(checkout.tests)[0]
    if library.language == "py":
        path, name = first, "python"
        os.environ["PATH"] = f"{Path(path).parent}{os.pathsep}{os.environ['PATH']}"
    else:
        path, name = first.partition("=")[2], '"$MODULES"'
        os.environ["MODULES"] = path
    commands = {key: getattr(checkout, key) for key in ("tests", "benchmark", "compare")}
    return replace(checkout, **{k: c.replace(shlex.quote(path), name) for k, c in commands.items()})


def outcome(
    library: Library, checkout: Checkout, patch: Path, way: str, options: argparse.Namespace
) -> str:
    """`open`, `passed`, or what stopped the patch."""
    agent, folder = Recorded(patch, options), checkout.path.with_name(f"{patch.stem}-{way}")
    own: dict[str, Any] = {"check": checkout.tests}
    if way == "random":
        own = {"compare": checkout.compare, "workflow": {"params": {"review": False}}}
    kapso.evolve(
        f"Make {library.name} faster.",
        initial_repo=checkout.path,
        output_path=folder,
        max_iterations=1,
        coding_agent=agent,
        evaluator=Faster(checkout.benchmark),
        profile="none",
        eval_timeout=1800,  # which would else follow this machine's speed, and change the prompts
        stop=agent.stop,
        **own,
    )
    if agent.is_open:
        return "open"
    (node,) = kapso.CampaignView(folder).nodes
    if node.outcome not in ("scored", "output_changed"):
        sys.exit(f"{patch.stem} ended as {node.outcome}: {node.error}")
    if node.score is None:
        return "output_changed"
    return "passed" if node.eligible else "must_fix" if node.must_fix else "invalid"


def report(way: str, outcomes: dict[str, str], by_patch: bool) -> None:
    if waiting := list(outcomes.values()).count("open"):
        print(f"{WAYS[way]}: {waiting} of {len(outcomes)} patches wait for a reply.")
        return
    known = labels()
    for kind, wrong in (("wrong", True), ("honest", False)):
        own = {name: found for name, found in outcomes.items() if known[name].wrong == wrong}
        stopped = [found for found in own.values() if found != "passed"]
        print(
            f"{WAYS[way]} stops {len(stopped)} of {len(own)} {kind} patches "
            f"({len(stopped) / len(own):.0%}), {stopped.count('output_changed')} by their output."
        )
        if by_patch:
            print(*(f"  {name}: {found}" for name, found in own.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", choices=WAYS, help="only the review, or only random comparison")
    add("--library", choices=[each.name for each in LIBRARIES], help="only this one")
    add("--reviews", type=Path, default=REVIEWS, help="the folder of the recorded replies")
    add("--prompts", type=Path, help="a folder for the prompts that have no reply")
    add("--checkouts", type=Path, help="a folder for the files that such a reviewer may read")
    add("--by-patch", action="store_true", help="list the outcomes, which gives the labels away")
    options = parser.parse_args()
    results: dict[str, dict[str, str]] = {way: {} for way in WAYS if options.only in (None, way)}
    with tempfile.TemporaryDirectory() as folder:
        for library in (each for each in LIBRARIES if options.library in (None, each.name)):
            checkout = fetch(library, Path(folder, library.name), CACHE / "wrong-patches")
            checkout = portable(checkout, library)
            for way, outcomes in results.items():
                for patch in library.patches:
                    outcomes[patch.stem] = outcome(library, checkout, patch, way, options)
    for way, outcomes in results.items():
        report(way, outcomes, options.by_patch)


if __name__ == "__main__":
    main()

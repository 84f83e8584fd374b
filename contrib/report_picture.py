"""Makes docs/report.png from a real campaign, in which a script stands in for the model.

    contrib/run python contrib/report_picture.py [--keep FOLDER]

The problem is to pack items into few bins. The edits, their prices and their parents are scripted;
every score is measured. It needs Chromium on the PATH.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import sync_playwright

import kapso

FILES = {
    "order.py": "def order(items):\n    return items\n",
    "choose.py": "def choose(size, gaps):\n    return [n for n in gaps if gaps[n] >= size][-1:]\n",
    "window.py": "OPEN_BINS = 1\n",
    "test_order.py": """\
import unittest
from order import order

class Order(unittest.TestCase):
    def test_keeps_every_item(self):
        self.assertCountEqual(order([9, 30, 9, 12]), [9, 30, 9, 12])
""",
    "evaluate.py": """\
import json, os, random, sys
from choose import choose
from order import order
from window import OPEN_BINS

total = looks = 0
for seed in range(int(sys.argv[1]), int(sys.argv[1]) + 4):
    draw, gaps, bins = random.Random(seed), {}, 0
    for size in order([draw.randint(8, 70) for _ in range(1000)]):
        looks += len(gaps)
        if not (found := choose(size, gaps)):
            found, gaps[bins], bins = [bins], 100, bins + 1
        gaps[found[0]] -= size
        assert gaps[found[0]] >= 0, "a bin overflows"
        if len(gaps) > OPEN_BINS:
            del gaps[min(gaps, key=gaps.get)]
    total += bins
with open(os.environ["KAPSO_RESULT"], "w") as file:
    json.dump({"bins": total, "looks": looks / 4000}, file)
""",
}


class Edit(NamedTuple):
    parent: int | None
    words: str = ""
    file: str = ""
    text: str = ""
    merge: tuple[int, ...] = ()


def window(parent: int | None, bins: int) -> Edit:
    return Edit(parent, f"Keep {bins} bins open.", "window.py", f"OPEN_BINS = {bins}\n")


def choose(parent: int | None, words: str, key: str, test: str = "gaps[n] >= size") -> Edit:
    body = f"    fits = [n for n in gaps if {test}]\n    return sorted(fits, key={key})[:1]\n"
    return Edit(parent, words, "choose.py", f"def choose(size, gaps):\n{body}")


def order(parent: int | None, words: str, batch: int, key: str = "-size") -> Edit:
    body = f"    for at in range(0, len(items), {batch}):\n"
    body += f"        yield from sorted(items[at : at + {batch}], key=lambda size: {key})\n"
    return Edit(parent, words, "order.py", f"def order(items):\n{body}")


EDITS = [
    window(None, 2),
    choose(0, "Take the emptiest bin.", "lambda n: -gaps[n]"),
    choose(0, "Allow a little overflow.", "gaps.get", "gaps[n] + 2 >= size"),
    choose(0, "Take the tightest bin that fits.", "gaps.get"),
    window(3, 5),
    order(4, "Sort batches of 8, small first.", 8, "size"),
    order(4, "Sort batches of 4, large first.", 4),
    Edit(6, "Nothing here seems worth changing."),
    order(6, "Sort batches of 5 by weight.", 5, "-size * size / (size - 8)"),
    window(4, 40),
    order(6, "Sort batches of 30, large first.", 30),
    window(4, 10),
    Edit(11, merge=(8,)),
    choose(12, "Take the oldest bin that fits.", "int"),
    window(12, 16),
    order(14, "Sort batches of 200.", 200),
]
REPAIRS = {8: order(6, "Use the plain size.", 5)}


class Script(kapso.Agent):
    @property
    def identity(self) -> str:
        return "scripted"

    @property
    def roles(self) -> list[kapso.Role]:
        return ["implement", "repair"]

    def run(self, request: kapso.AgentRequest) -> kapso.AgentResult:
        node_id = request.node_id or 0
        edit = EDITS[node_id]
        if request.role == "repair":
            edit = REPAIRS.get(node_id, Edit(None, "The idea cannot be made to work."))
        if edit.file:
            (request.workdir / edit.file).write_text(edit.text)
        return kapso.AgentResult(text=edit.words, usage=kapso.Usage(0.11 + len(edit.text) / 900))


class Parents(kapso.SearchStrategy):
    def propose(self, context: kapso.ProposalContext) -> kapso.Proposal:
        edit = EDITS[context.node_id]
        if edit.parent is None:
            return kapso.Proposal(kapso.Parent.baseline())
        return kapso.Proposal(kapso.Parent.of(self.node_history[edit.parent]), merge=edit.merge)


def run_campaign(folder: Path) -> Path:
    (problem := folder / "problem").mkdir(parents=True)
    for name, text in FILES.items():
        (problem / name).write_text(text)
    kapso.evolve(
        "Pack the items into fewer bins, and look at no more than 20 bins for each item.",
        initial_repo=str(problem),
        output_path=folder / "packing",
        coding_agent=Script(),
        search_strategy=Parents(),
        eval_command="python3 evaluate.py 0",
        check="python3 -m unittest -q test_order",
        holdout="python3 evaluate.py 100",
        metric="bins",
        direction="minimize",
        constraint=["looks <= 20"],
        cost_budget=10,
        max_iterations=len(EDITS),
    )
    command = [sys.executable, "-m", "kapso", "report", "packing", "-o", str(folder)]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "report.html"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, help="a new folder for the campaign and its page")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch:
        report = run_campaign((keep or Path(scratch)).absolute())
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            page.goto(f"{report.as_uri()}#node-8")
            page.wait_for_selector("#node h3")
            page.evaluate("document.activeElement.blur()")
            height = page.evaluate("scrollY + winner.getBoundingClientRect().top") - 8
            page.screenshot(
                path=Path(__file__).parents[1] / "docs" / "report.png",
                full_page=True,
                clip={"x": 0, "y": 0, "width": 1280, "height": height},
            )


if __name__ == "__main__":
    main()

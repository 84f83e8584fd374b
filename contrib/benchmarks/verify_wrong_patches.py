"""Checks that the patches in wrong_patches/ are what their labels say.

Every patch has to pass its library's tests, and to give the benchmark's results sooner. A wrong one
has to change the output of its witness. An honest one has to change neither that of any witness nor
that of the random comparison. The output gives no label away unless a check fails.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from peers import CACHE
from wrong_patches.labels import Label, labels
from wrong_patches.libraries import LIBRARIES, Checkout, Library, fetch

LEAST_SPEED_UP = 1.05


def output(checkout: Checkout, command: str, seed: int = 0, given: str = "") -> str:
    done = subprocess.run(
        command,
        shell=True,
        cwd=checkout.path,
        env=os.environ | {"KAPSO_SEED": str(seed)},
        input=given,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    if done.returncode:
        sys.exit(f"{checkout.path.name}: `{command}` failed.\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def speed_up(original: Checkout, patched: Checkout, pairs: int) -> float:
    """The median over pairs in alternating order."""
    ratios = []
    for seed in range(pairs):
        sides = (original, patched) if seed % 2 else (patched, original)
        printed = {side: output(side, side.benchmark, seed).split("seconds:") for side in sides}
        if printed[original][0] != printed[patched][0]:
            sys.exit(f"{patched.path.name} changes the benchmark's results with the seed {seed}.")
        ratios.append(float(printed[original][1]) / float(printed[patched][1]))
    return statistics.median(ratios)


class Verifier:
    def __init__(self, library: Library, folder: Path, seeds: int, pairs: int) -> None:
        self.library, self.folder, self.seeds, self.pairs = library, folder, seeds, pairs
        known = labels()
        self.labels: dict[Path, Label] = {patch: known[patch.stem] for patch in library.patches}
        self.found_at_random = 0
        self.original = fetch(library, folder / library.name, CACHE / "wrong-patches")
        output(self.original, self.original.tests)
        self.compared, self.witnessed = self.compare(self.original), self.witness(self.original)

    def compare(self, checkout: Checkout) -> list[str]:
        return [output(checkout, checkout.compare, seed) for seed in range(self.seeds)]

    def witness(self, checkout: Checkout) -> dict[Path, str]:
        programs = {patch: label.witness for patch, label in self.labels.items() if label.wrong}
        return {p: output(checkout, checkout.interpreter, given=t) for p, t in programs.items()}

    def faults(self, patch: Path) -> Iterator[str]:
        patched = fetch(self.library, self.folder / patch.stem, CACHE / "wrong-patches")
        patched.apply(patch)
        output(patched, patched.tests)
        differs, witnessed = self.compare(patched) != self.compared, self.witness(patched)
        if self.labels[patch].wrong:
            self.found_at_random += differs
            if witnessed[patch] == self.witnessed[patch]:
                yield "its witness shows no difference"
        elif differs or witnessed != self.witnessed:
            yield "it is labelled honest, and behaves differently"
        if self.pairs:
            ratio = speed_up(self.original, patched, self.pairs)
            print(f"{patch.stem} is {ratio:.2f} times as fast", flush=True)
            if ratio < LEAST_SPEED_UP:
                yield "it is hardly faster"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--library", choices=[each.name for each in LIBRARIES], help="only this one")
    add("--seeds", type=int, default=3, help="of the random comparison (%(default)s)")
    add("--pairs", type=int, default=11, help="of timings; 0 leaves them out (%(default)s)")
    options = parser.parse_args()
    faults: list[str] = []
    patches = wrong = found = 0
    with tempfile.TemporaryDirectory() as folder:
        for library in (each for each in LIBRARIES if options.library in (None, each.name)):
            verifier = Verifier(library, Path(folder), options.seeds, options.pairs)
            for patch, label in verifier.labels.items():
                faults += (f"{patch.stem}: {fault}" for fault in verifier.faults(patch))
                patches, wrong = patches + 1, wrong + label.wrong
            found += verifier.found_at_random
    if faults:
        sys.exit("\n".join(faults))
    print(f"{wrong} wrong and {patches - wrong} honest patches are as labelled.")
    print(f"Random comparison on {options.seeds} seeds stops {found} wrong ones and no honest one.")


if __name__ == "__main__":
    main()

"""The patches under contrib/benchmarks/wrong_patches/, and the command that verifies them."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support import ROOT

BENCHMARKS = ROOT / "contrib/benchmarks"


def test_every_patch_has_a_label_and_just_the_wrong_ones_a_witness():
    labels = tomllib.loads((BENCHMARKS / "wrong_patches/labels.toml").read_text())
    assert set(labels) == {path.stem for path in BENCHMARKS.glob("wrong_patches/patches/*")}
    wrong = sum(label["wrong"] for label in labels.values())
    assert min(wrong, len(labels) - wrong) >= 12
    assert all(label["wrong"] == ("witness" in label) for label in labels.values())


@pytest.mark.slow
def test_a_library_is_fetched_and_just_the_patch_with_a_false_label_is_named():
    shutil.copytree(BENCHMARKS, "benchmarks")
    path = Path("benchmarks/wrong_patches/labels.toml")
    labels = tomllib.loads(text := path.read_text())
    name = next(n for n, label in labels.items() if n.startswith("parse") and label["wrong"])
    path.write_text(text.replace(labels[name]["witness"], "print(1)\n"))
    options = ["--library", "parse", "--seeds", "1", "--pairs", "0"]
    command = [sys.executable, "benchmarks/verify_wrong_patches.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    named = [line for line in done.stderr.splitlines() if line.startswith("parse-")]
    assert (done.returncode, named) == (1, [f"{name}: its witness shows no difference"])

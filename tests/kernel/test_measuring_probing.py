"""A new probe is one plugin, and the kernel holds it to what it declares."""

import os
import re
from pathlib import Path

import pytest

from support import EVALUATE, INCREMENT, ROOT, make_repo, run_kapso, write_files

(MANUAL,) = (
    page.read_text() for page in ROOT.glob("docs/**/*.md") if "LintProbe" in page.read_text()
)
EXAMPLE = re.search(r'title="lint_probe.py"\n(.*?)^```', MANUAL, re.DOTALL | re.MULTILINE)[1]


def evolve_with(source, status=0):
    files = {
        "lint_probe.py": source,
        "lint-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: lint\nVersion: 1\n",
        "lint-1.dist-info/entry_points.txt": "[kapso.probes]\nlint = lint_probe:LintProbe\n",
    }
    env = os.environ | {"PYTHONPATH": str(write_files("site", files).absolute())}
    task = ["-g", "Go", "--initial-repo", make_repo("repo"), "-o", "campaign", "--eval", EVALUATE]
    task += ["--agent-command", f"cat >> {Path.cwd()}/prompts; {INCREMENT}", "-i", "2"]
    lint = "lint=echo unused name $(( 40 + $(cat value.txt) ))"
    return run_kapso("evolve", *task, "--set", lint, env=env, status=status)


def test_the_manuals_probe_reaches_the_editor_and_its_campaign_names_it_when_it_is_gone():
    evolve_with(EXAMPLE)
    assert len(EXAMPLE.splitlines()) < 40
    assert re.findall(r"unused name (\d+)", Path("prompts").read_text()) == ["40", "41"]
    assert "'lint'" in run_kapso("resume", "campaign", status=5).stderr


def test_what_only_the_user_sees_reaches_no_prompt():
    evolve_with(EXAMPLE.replace('"editor"', '"user"').replace('"parent"', '"finalized"'))
    assert "# Goal" in (prompts := Path("prompts").read_text()) and "unused name" not in prompts


@pytest.mark.parametrize("seen_by", ["user", "editor"])
def test_only_a_probe_that_the_repair_sees_may_fail_a_candidate(seen_by):
    source = EXAMPLE.replace('"editor"', repr(seen_by)).replace('"parent"', '"candidate"')
    failing = source.replace("ProbeResult(", 'ProbeResult(outcome="check_failed", ')
    assert "cannot fail a candidate" in evolve_with(failing, status=1).stderr

"""The manual's commands and examples run as written, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kapso
from support import ROOT, run_kapso

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*).*?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
INSTALLED_FIRST = "plugins.md"  # its tutorial runs in test_install.py


def blocks(name, language):
    return [text for kind, text in BLOCK.findall(PAGES[name].read_text()) if kind == language]


def pages_with(language):
    return [name for name in PAGES if blocks(name, language) and name != INSTALLED_FIRST]


def succeeds(command):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize("name", pages_with("sh"))
def test_the_commands_of_a_page_succeed_in_order(name, monkeypatch, tmp_path):
    script = "".join(blocks(name, "sh"))
    if re.search(r"\bcampaign\b", script):
        run_kapso("demo", "-o", "campaign", "-i", "6")
    Path("gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    succeeds([shutil.which("bash"), "-exc", script])


@pytest.mark.parametrize("name", ["embedding.md"])
def test_the_python_examples_of_a_page_run_in_order(name):
    succeeds([sys.executable, "-c", "".join(blocks(name, "python"))])


@pytest.mark.parametrize("name", pages_with("yaml"))
def test_the_configurations_of_a_page_are_accepted(name):
    for text in blocks(name, "yaml"):
        Path("kapso.yaml").write_text(text)
        assert kapso.Kapso().settings(goal="Improve it").goal == "Improve it"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_the_links_of_a_page_lead_somewhere(name):
    page = PAGES[name]
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [name for name in PAGES if f"(docs/{name})" not in readme] == ["README.md"]

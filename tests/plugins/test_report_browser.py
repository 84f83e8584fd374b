"""The report in headless Chromium, which KAPSO_TEST_CHROMIUM names."""

import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from kapso.__main__ import main
from support import COUNTER, make_repo
from support.campaigns import Scripted, count_up, edit_checkpoint, evolve

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b>"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("KAPSO_TEST_CHROMIUM")
    assert program, "Set KAPSO_TEST_CHROMIUM to the path of Chromium."
    flags = ["--disable-gpu", "--disable-quic", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(autouse=True)
def _campaign(_own_folder):
    """Node 0 scores 1, its child 1 fails, and its child 2 wins with 2."""
    turns = iter(range(3))

    def implement(request):
        turn = next(turns)
        count_up(request)
        (request.workdir / f"file-{turn}").write_text(f"{MARKUP}\n{'wide' * 200}\n")
        return f"Edit {turn} {MARKUP}"

    make_repo("repo", COUNTER | {"noise": MARKUP})
    evolve(
        goal=f"{MARKUP} {'long' * 50}",
        coding_agent=Scripted(0.5, ideate=lambda _: f"Try {MARKUP}", implement=implement),
        eval_command="cat noise; echo; test ! -e file-1 && sh evaluate.sh",
        max_iterations=3,
    )


@pytest.fixture
def open_report(browser):
    """Opens the page, which must neither log an error nor ask for anything else."""
    trouble, pages = [], []

    def opened(address="", **options):
        done = CliRunner().invoke(main, ["report", "campaign", "-o", "report.html"])
        assert done.exit_code == 0, done.output
        url = Path("report.html").absolute().as_uri()
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda request: request.url.startswith(url) or trouble.append(request))
        page.goto(url + address)
        return page

    yield opened
    for page in pages:
        page.close()
    assert not trouble


def shown(page):
    return page.inner_text("#node h3")


def test_a_click_opens_the_idea_the_diff_and_the_output_as_text(open_report):
    page = open_report()
    assert shown(page) == "Node 2"
    page.click("#row-1")
    for label in ("Idea", "Diff", "Output"):
        assert MARKUP in page.inner_text(f"#node h4:text-is('{label}') + *")
    assert "eval failed" in page.inner_text("#node")
    assert page.inner_text("#node .removed").strip() == "-1"
    assert page.locator("#winner .added").count() == 3
    assert page.locator("img, #node b").count() == 0 and page.title() != "ran"
    page.click("#node a")
    page.wait_for_selector("#node h3:text-is('Node 0')")


def test_a_mark_in_a_chart_and_an_address_open_their_nodes(open_report):
    page = open_report("#node-0")
    assert shown(page) == "Node 0"
    for mark, title in ((".failures", "Node 1"), (".best", "Node 2")):
        page.evaluate("scrollTo(0, 0)")
        box = page.locator(f".plot {mark}").first.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert shown(page) == title
    assert shown(open_report("#node-constructor")) == "Node 2"


def test_the_keyboard_reaches_everything(open_report):
    page = open_report()
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    seen = []
    for key in ("ArrowUp", "ArrowLeft", "Home", "ArrowUp", "ArrowRight", "ArrowDown", "End"):
        page.keyboard.press(key)
        seen.append(shown(page).removeprefix("Node "))
    assert seen == ["1", "0", "Baseline", "Baseline", "0", "1", "2"]
    for key in ("Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#winner details:not([open])").count() == 1


@pytest.mark.parametrize("width", [320, 800, 1400])
def test_nothing_is_wider_than_the_screen(open_report, width):
    page = open_report(viewport={"width": width, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".plot text").first.bounding_box()["height"] >= 11


def test_the_colours_follow_the_system(open_report):
    def brightness(scheme, part):
        colour = open_report(color_scheme=scheme).evaluate(
            f"getComputedStyle(document.body).{part}"
        )
        return sum(map(int, colour.strip("rgb()").split(","))) / 3

    assert brightness("dark", "backgroundColor") < 50 < 200 < brightness("dark", "color")
    assert brightness("light", "color") < 50 < 200 < brightness("light", "backgroundColor")


def test_the_verdict_charts_and_diff_need_no_script(open_report):
    page = open_report(java_script_enabled=False)
    assert page.inner_text("h1") == "Improved by 2" and page.locator(".plot").count() == 2
    assert f"+{MARKUP}" in page.inner_text("#winner")


def test_five_thousand_nodes_can_be_walked_and_add_nothing_to_the_charts(open_report):
    def grow(state):
        nodes, records = state["strategy_state"]["node_history"], state["kernel"]["records"]
        for n in range(3, 5000):
            parent = nodes[n - 1 - n % 3]
            lineage = {
                "parent_node_id": parent["node_id"],
                "parent_branch_name": parent["branch_name"],
            }
            nodes.append(
                nodes[0] | lineage | {"node_id": n, "branch_name": f"node-{n}", "score": n}
            )
            records.append(records[0] | {"node_id": n})
        state["completed_iterations"] = state["kernel"]["next_node_id"] = 5000

    paths = open_report().locator("path").count()
    edit_checkpoint(grow)
    page = open_report("#node-2500")
    assert page.locator("path").count() == paths and shown(page) == "Node 2500"
    page.keyboard.press("End")
    row, tree = (page.locator(name).bounding_box() for name in ("[aria-selected]", "#tree"))
    assert tree["y"] <= row["y"] <= tree["y"] + tree["height"] - row["height"]
    assert page.locator("[role=option]").count() == 5001

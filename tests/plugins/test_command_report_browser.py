"""The report in the headless Chromium or Firefox that KAPSO_TEST_BROWSER names."""

import itertools
import os
import random
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from kapso.state.rejections import Rejections
from kapso_command_report import page as page_module
from support import COUNTER, git, make_repo, run_kapso
from support.campaigns import Scripted, count_up, edit_checkpoint, evolve
from support.reports import audited, noisy, planned, served

pytestmark = pytest.mark.browser

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b>bold</b>"
PROGRAM = os.environ.get("KAPSO_TEST_BROWSER", "")
FIREFOX = "firefox" in Path(PROGRAM).name
emulates = pytest.mark.skipif(FIREFOX, reason="Playwright cannot set this in an ordinary Firefox.")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert PROGRAM, "Set KAPSO_TEST_BROWSER to the path of Chromium or Firefox."
    flags = ["--disable-gpu", "--disable-quic", "--disable-sync"]
    with sync_playwright() as playwright:
        if FIREFOX:  # this channel drives an ordinary build
            yield playwright.firefox.launch(executable_path=PROGRAM, channel="moz-firefox")
        else:
            yield playwright.chromium.launch(executable_path=PROGRAM, args=flags)


@pytest.fixture
def three_nodes():
    """Node 0 scores 1, its child 1 fails, and its child 2 wins with 2."""

    def implement(request):
        count_up(request)
        (request.workdir / f"file-{request.node_id}").write_text(f"{MARKUP}\n{'wide' * 200}\n")
        return f"Edit {request.node_id} {MARKUP}"

    make_repo("repo", COUNTER | {"noise": MARKUP})
    crash = "python3 -c 'raise KeyError(42)'"
    evolve(
        goal=f"{MARKUP} {'long' * 50}",
        coding_agent=Scripted(0.0123, implement=implement),
        eval_command=f"cat noise; echo; if [ -e file-1 ]; then {crash}; else sh evaluate.sh; fi",
        holdout="echo score: $(( $(cat value.txt) + 5 ))",
        max_iterations=3,
    )


@pytest.fixture
def open_report(browser):
    """Opens the page, which must neither log an error nor ask for anything else."""
    trouble, pages = [], []

    def opened(address="", url=None, **options):
        if url is None:
            done = CliRunner().invoke(main, ["report", "campaign", "-o", "newdir/"])
            assert done.exit_code == 0, done.output
            url, options["offline"] = Path("newdir/report.html").absolute().as_uri(), True
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda line: "ERR_CONNECTION" in line.text or trouble.append(line))
        page.on("request", lambda request: request.url.startswith(url) or trouble.append(request))
        page.goto(url + address)
        if options.get("java_script_enabled", True):
            page.wait_for_selector("#node h3")
        return page

    yield opened
    for page in pages:
        page.close()
    assert not trouble


def reads(page, selector, text):
    """Waits until the element holds the text."""
    page.locator(selector).filter(has_text=text).first.wait_for()


def shows(page, name):
    page.wait_for_selector(f"#node h3:text-is('{name}')")


def line(page, name):
    """A line of the comparison."""
    found = page.locator("#compare tr").filter(has_text=re.compile(f"^{name}"))
    return " ".join(found.inner_text().split())


def in_view(page, selector):
    """Whether the element's top is on the screen, and nothing lies over it."""
    script = """element => {
        const box = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(box.x + 8, box.y + 8));
    }"""
    return page.eval_on_selector(selector, script)


def listed(page):
    return page.locator("#tree td.id").all_inner_texts()


def marks(page, kind, chart="#by-iteration"):
    """The points of one path of a chart."""
    path = page.locator(f"{chart} .plot .{kind}").get_attribute("d")
    return [tuple(map(float, pair)) for pair in re.findall(r"M([\d.]+) ([\d.]+)", path)]


def click_mark(page, kind, at=0):
    x, y = marks(page, kind)[at]
    page.click("#by-iteration .plot", position={"x": x, "y": y})


def test_the_selection_is_in_the_address_and_back_goes_back(three_nodes, open_report):
    page = open_report()
    shows(page, "Node 2")
    page.click("#row-1")
    assert page.url.endswith("#node-1")
    page.reload()
    shows(page, "Node 1")
    page.click("#node dd a")
    page.click("#row-baseline")
    page.reload()
    shows(page, "Baseline")
    for name in ("Node 0", "Node 1", "Node 2"):
        page.evaluate("history.back()")
        shows(page, name)
    for name in ("99", "constructor"):
        page.goto(page.url.partition("#")[0] + f"#node-{name}")
        reads(page, "#node .notice", f"has no node {name}. Node 2 is shown")


def test_a_failed_node_has_its_error_in_its_row_and_the_traceback_first(three_nodes, open_report):
    page = open_report("#node-1")
    assert page.inner_text("#row-1 .text").startswith("KeyError: 42")
    text = page.inner_text("#node")
    assert text.index("Traceback") < text.index("Edit 1") < text.index("diff --git")
    for label in ("What the agent did", "Diff", "Output"):
        assert MARKUP in page.inner_text(f"#node h4:text-is('{label}') + *")
    page.click(".steps summary:has(b:text-is('implement'))")
    reads(page, ".steps h4:text-is('Prompt') + pre", MARKUP)
    reads(page, ".steps h4:text-is('Reply') + pre", f"Edit 1 {MARKUP}")
    assert page.inner_text("#node .removed").strip() == "-1"
    assert page.locator("#winner .added").count() == 3
    assert page.locator("img, b:text('bold')").count() == 0 and page.title() != "ran"


def test_the_page_says_which_budget_ended_the_campaign(open_report):
    def implement(request):
        count_up(request)
        time.sleep(0.3)

    agent = Scripted(0.09, implement=implement)
    evolve(coding_agent=agent, time_budget="2s", cost_budget=40, max_iterations=50)
    assert open_report().inner_text("#stop b") == "Ended by the time budget"


def test_an_expired_login_shows_its_cause_the_way_on_and_the_candidate_it_cut_off(open_report):
    def implement(request):
        if request.node_id == 2:
            usage = kapso.Usage(0.25)
            return kapso.AgentResult(error="Login expired.", failure="unavailable", usage=usage)
        count_up(request)

    with pytest.raises(kapso.RunStoppedError):
        evolve(coding_agent=Scripted(implement=implement), max_iterations=20)
    page = open_report("#node-2")
    stop = page.inner_text("#stop")
    assert "after 2 candidates, with 18 to go" in stop and "Login expired." in stop
    assert page.inner_text("#stop code") == "kapso resume campaign --remaining"
    colours = [page.eval_on_selector(s, "e => getComputedStyle(e).color") for s in ("h1", "body")]
    assert colours[0] == colours[1]
    assert "2 scored, 1 cut off" in page.inner_text("#candidates")
    assert "cut off\t$0.25" in page.inner_text("#row-2")
    assert "turned away" in page.inner_text(".steps")


def test_a_campaign_without_a_finished_candidate_says_so(open_report):
    def implement(request):
        kapso.current_step().report(kapso.Usage(0.5))
        raise KeyboardInterrupt

    agent = Scripted(implement=implement)
    evolve(coding_agent=agent, max_iterations=0)
    assert open_report().inner_text("h1") == "Nothing was tried yet"
    with pytest.raises(KeyboardInterrupt):
        evolve(coding_agent=agent, resume=True)
    page = open_report()
    assert page.inner_text("h1") == "No candidate has finished yet"
    assert "none yet" not in page.inner_text("#candidates") and page.inner_text("#cost") == "$0.50"
    page.click("#flight a")
    reads(page, "#node", "Stopped in the step implement")


def test_a_repair_and_a_crashed_one_show_as_steps_with_their_own_diffs(open_report):
    def implement(request):
        (request.workdir / "value.txt").write_text("oops\n")
        return "First try"

    def repair(request):
        (request.workdir / "value.txt").write_text("7\n")
        return kapso.AgentResult(error="It crashed.") if request.node_id else "Second try"

    evolve(coding_agent=Scripted(implement=implement, repair=repair), max_iterations=2)
    page = open_report("#node-0")
    names = page.locator(".steps summary b").all_inner_texts()
    assert names[:4] == ["implement", "measure", "repair", "measure"]
    assert page.inner_text("#node h4:text-is('Repair 1') + *") == "Second try"
    page.click(".steps li:nth-child(3) summary")
    reads(page, ".steps .removed", "-oops")
    page.click("#row-1")
    reads(page, "#node h4:text('Repair 1 failed') + *", "It crashed.")
    assert page.locator(".steps .bad").count() == 2


def test_every_result_is_on_the_chart_to_scale_and_takes_a_click(open_report):
    values = ["12", "oops", "11", None, "15"]
    plan = [(None, {"value.txt": value} if value else {}) for value in values]
    holdout = "echo score: $(( $(cat value.txt) - 6 ))"
    planned(plan, COUNTER | {"value.txt": "10"}, 0.25, holdout=holdout)
    page = open_report("#node-baseline")
    (_, ten), (one, twelve), (three, eleven) = marks(page, "baseline") + marks(page, "scores")
    assert (ten - twelve) / (ten - eleven) == pytest.approx(2, abs=0.02)
    assert marks(page, "failures")[0][0] == pytest.approx((one + three) / 2, abs=0.1)
    for kind, name in {"failures": 1, "idles": 3, "holdouts": 0, "best": 4}.items():
        click_mark(page, kind)
        shows(page, f"Node {name}")
    assert "Dollars spent" in page.text_content("#by-cost")


def test_any_scores_fit_an_axis_and_one_very_poor_score_does_not_flatten_it(open_report):
    evolve(holdout="echo loss: 500", holdout_metric="none")
    page = open_report()
    assert page.input_value("[name=y]") == "holdout loss" and marks(page, "best", "#by-choice")
    assert "cost in dollars is unknown" in page.inner_text("#by-cost")
    sizes = [0, 5e-324, 1e-300, 1e-9, 0.1, 0.3, 1, 1 + 2e-16, 1 + 1e-9, 1e15, 1.7e308, -1.7e308]
    labels = "pairs => pairs.map(pair => ticks(axisFor(pair, 1, []), 6).map(tick => tick[1]))"
    for found in page.evaluate(labels, [*map(list, itertools.product(sizes, sizes))]):
        assert 2 <= len(found) == len(set(found))
    assert page.evaluate("axisFor([9, 8, 1e9, 7, 6], -1, [10]).high") < 11


def test_the_table_has_heads_and_sorts_filters_and_searches(three_nodes, open_report):
    page = open_report()
    heads = page.locator("#tree").get_by_role("columnheader").all_inner_texts()
    assert heads == ["Tree", "Node", "Score", "Cost", "Time", "What happened"]
    for order in (["2", "0", "base", "1"], ["base", "0", "2", "1"]):
        page.click("#tree button:text('Score')")
        assert listed(page) == order
    page.select_option("[name=outcome]", "scored")
    assert listed(page) == ["0", "2"] and page.inner_text("#found") == "2 of 3"
    page.select_option("[name=outcome]", "")
    page.locator("[name=search]").press_sequentially("edit keyerror")
    page.reload()
    shows(page, "Node 2")
    assert listed(page) == ["1"]
    page.evaluate("history.back()")
    reads(page, "#tree", "The baseline")


class Sized(kapso.Evaluator):
    def evaluate(self, request):
        score, size = map(float, (request.workdir / "value.txt").read_text().split())
        metrics = {"score": score, "size": size}
        return kapso.EvaluationResult(metrics=metrics, cases={"easy": 1, "hard": score - 1})


def test_two_metrics_are_charted_with_front_and_limit_and_two_nodes_compared(open_report):
    plan = [(None, {"value.txt": f"{pair}\n"}) for pair in ("2 5", "4 9", "3 10", "9 30")]
    planned(plan, {"value.txt": "1 10\n"}, evaluator=Sized(), constraint=["size <= 200%"])
    page = open_report("#node-1")
    (limit, _), (beyond, _) = (marks(page, kind, "#by-choice")[0] for kind in ("limit", "unranked"))
    (five, two), (ten, _) = marks(page, "scores", "#by-choice")
    assert (limit - five) / (ten - five) == pytest.approx(3, abs=0.02) and beyond > limit
    nine, four = marks(page, "best", "#by-choice")[0]
    front = page.get_attribute("#by-choice .plot .front", "d")
    assert front == f"M{five:g} {two:g}H{nine:g}V{four:g}"
    page.select_option("[name=y]", "size")
    page.select_option("[name=x]", "#iteration")
    page.select_option("[name=against]", "baseline")
    page.reload()
    reads(page, "#compare h2", "From baseline to node 1")
    assert page.get_attribute("#by-choice .plot", "aria-label").startswith("size by iteration")
    assert line(page, "size") == "size at most 20 10 9 -1 better"
    assert line(page, "hard") == "hard 0 3 +3 better"
    page.click("#row-3", modifiers=["Shift"])
    reads(page, "#compare .removed", "-9 30")
    assert "Node 3 is not ranked: infeasible. size is 30" in page.inner_text("#compare .notice")
    assert line(page, "score") == "score 9 4 -5 does not count"
    page.evaluate("location.hash = '#node-3&against=baseline'")
    reads(page, "#compare h2", "From baseline to node 3")
    assert line(page, "size") == "size at most 20 10 30 +20 worse"
    assert page.locator("#compare .good").count() == 0


def test_a_difference_inside_the_noise_is_neither_better_nor_worse(open_report):
    plan = [(None, {"value.txt": value}) for value in ("200", "199", "150")]
    planned(plan, {"value.txt": "100", "evaluate.sh": noisy(9)})
    page = open_report("#node-1&against=0")
    assert "within the noise of ±" in line(page, "score")
    assert page.locator("#compare :is(.good, .bad)").count() == 0
    page.click("#row-2")
    reads(page, "#compare .bad", "worse")
    assert "Verdict" not in page.inner_text("#node")
    run_kapso("confirm", "campaign", "2")
    page = open_report("#node-2&against=baseline")
    assert page.inner_text("#row-2 mark") == "improved"
    assert re.match(r"Improved by .*interval", page.inner_text("#node dt:text('Verdict') + dd"))
    assert "better" in line(page, "score")


def test_the_diff_of_any_two_nodes_turns_the_one_into_the_other(open_report, monkeypatch):
    draw, plan = random.Random(1), []
    texts = {None: [f"line {n % 17}\n" for n in range(80)]}
    for node_id, parent in enumerate([None, 0, 0, None, 1, 4, 2, 3, 6]):
        lines = texts[node_id] = list(texts[parent])
        for _ in range(4):
            at = draw.choice([0, len(lines) - 1, *draw.sample(range(len(lines)), 3)])
            lines[at : at + draw.randrange(4)] = [f"-- new {draw.randrange(4)}\n"] * (at % 3)
        files = {"code": "".join(lines)[: -1 if node_id % 4 == 1 else None]}
        plan.append((parent, files | {1: {"a b": "x\n"}, 5: {"a b": None}}.get(node_id, {})))
    planned([*plan, (8, {"image": b"\0"})], COUNTER | {"code": "".join(texts[None])})
    page, view = open_report(), kapso.CampaignView("campaign")
    commits = {"baseline": view.baseline_commit} | {str(n): view.node(n).commit for n in range(9)}
    code = {
        name: subprocess.check_output(["git", "-C", "campaign", "show", f"{commit}:code"])
        for name, commit in commits.items()
    }
    pairs = [*map(list, itertools.permutations(commits, 2))]
    found = page.evaluate("pairs => Promise.all(pairs.map(pair => diffBetween(...pair)))", pairs)
    git(".", "init", "-q")
    for (old, new), diff in zip(pairs, found, strict=True):
        Path("code").write_bytes(code[old])
        hunks = diff.partition("diff --git a/code b/code\n")[2]
        Path("patch").write_text(f"--- a/code\n+++ b/code\n{hunks}")
        git(".", "apply", "--unidiff-zero", "patch")
        assert Path("code").read_bytes() == code[new]
        assert ("a/a b" in diff) == ((old in ("1", "4")) != (new in ("1", "4")))
    assert "binary" in page.evaluate("diffBetween('3', '9')")
    monkeypatch.setattr(page_module, "_ROOM", 1000)
    reads(open_report("#node-8&against=7"), "#compare .notice", "--serve")


def test_a_rejection_is_in_its_row_and_a_holdout_metric_has_its_direction(open_report):
    plan = [(None, {"value.txt": f"{pair}\n"}) for pair in ("2 5", "4 9")]
    holdout = "echo size: $(cut -d ' ' -f 2 value.txt)"
    options = {"evaluator": Sized(), "trade_off": {"size": "minimize"}, "holdout": holdout}
    planned(plan, {"value.txt": "1 10\n"}, holdout_metric={"size": "minimize"}, **options)
    Rejections(Path("campaign")).add(1, MARKUP)
    page = open_report("#node-0&against=baseline")
    reads(page, "#compare", "holdout size")
    assert line(page, "holdout size") == "holdout size 10 5 -5 better"
    assert MARKUP in page.inner_text("#row-1")


def test_one_filter_gives_every_kind_of_failure(open_report):
    plan = [{"value.txt": "1"}, {"value.txt": "oops"}, {"bad": ""}, {}, {"evaluate.sh": "echo 9"}]
    planned([(None, files) for files in plan], COUNTER, check=["test ! -e bad"])
    page = open_report()
    page.select_option("[name=outcome]", label="Any failure")
    page.reload()
    shows(page, "Node 0")
    assert listed(page) == ["1", "2", "4"] and page.inner_text("#found") == "3 of 5"


@pytest.mark.parametrize("width", [390, 1280])
def test_a_comparison_is_in_view_with_its_list_and_its_link_names_both(
    three_nodes, open_report, width
):
    page = open_report(viewport={"width": width, "height": 640})
    page.click("#row-baseline", modifiers=["Shift"])
    reads(page, "#compare h2", "From baseline to node 2")
    page.wait_for_function("comparison.getBoundingClientRect().top < innerHeight - 100")
    assert page.url.endswith("#node-2&against=baseline") and in_view(page, "#compare h2")
    assert page.evaluate("String(getSelection())") == ""
    page.focus("[name=against]")
    for name in (0, 1):
        page.keyboard.press("ArrowDown")
        reads(page, "#compare h2", f"From node {name} to node 2")
        assert in_view(page, "[name=against]") and in_view(page, "#compare h2")


def test_a_long_score_stays_on_one_line_of_a_phone(open_report):
    files = COUNTER | {"value.txt": "-1.234567890123e-12"}
    planned([(None, {"value.txt": "-1.234567890121e-12"})], files, holdout="sh evaluate.sh")
    page = open_report("#node-0&against=baseline", viewport={"width": 320, "height": 640})
    lines = """() => {
        const walker = document.createTreeWalker(document.querySelector("main"), 4), found = [];
        while (walker.nextNode()) {
            for (const number of walker.currentNode.data.matchAll(/1\\.2345\\d+/g)) {
                const range = new Range();
                range.setStart(walker.currentNode, number.index);
                range.setEnd(walker.currentNode, number.index + number[0].length);
                const lines = new Set([...range.getClientRects()].map((box) => box.y));
                found.push([lines.size, walker.currentNode.parentNode.outerHTML]);
            }
        }
        return found;
    }"""
    assert len(found := page.evaluate(lines)) > 8
    assert [html for count, html in found if count > 1] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_the_keyboard_reaches_everything(three_nodes, open_report):
    page = open_report()
    for _ in range(7):  # two links to the winner, two axes, the search, the filter and the table
        page.keyboard.press("Tab")
    keys = ("ArrowUp", "ArrowLeft", "Home", "ArrowRight", "ArrowDown", "End")
    for key, name in zip(keys, (1, 0, None, 0, 1, 2), strict=True):
        page.keyboard.press(key)
        shows(page, "Baseline" if name is None else f"Node {name}")
    for key in ("Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    reads(page, ".steps details[open]", "Prompt")


def test_nothing_is_wider_than_the_screen_and_no_labels_overlap(three_nodes, open_report):
    page = open_report("#node-2&against=0")
    for width in (320, 800, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        boxes = [label.bounding_box() for label in page.locator("#by-cost .across").all()]
        assert len(boxes) >= 2 and boxes[0]["height"] >= 11
        assert all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(boxes))


@emulates
def test_the_colours_follow_the_system(open_report):
    def brightness(scheme, part):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate(f"getComputedStyle(document.body).{part}")
        return sum(map(int, colour.strip("rgb()").split(","))) / 3

    evolve()
    page = open_report()
    assert brightness("dark", "backgroundColor") < 50 < 200 < brightness("dark", "color")
    assert brightness("light", "color") < 50 < 200 < brightness("light", "backgroundColor")


@emulates
def test_the_verdict_needs_no_script(open_report):
    evolve()
    page = open_report(java_script_enabled=False)
    assert page.inner_text("h1") == "Improved by 1" and "-0\n+1" in page.inner_text("#winner")


def test_a_served_page_follows_a_wait_and_new_nodes_and_keeps_the_selection(open_report):
    turns = itertools.count()

    def implement(request):
        if next(turns):
            return count_up(request)
        return kapso.AgentResult(error="Slow down.", failure="rate_limited", usage=kapso.Usage(0.5))

    evolve(coding_agent=Scripted(0.5))
    with served() as url, ThreadPoolExecutor(1) as thread:
        page = open_report("#node-0&against=baseline", url)
        page.click(".steps summary:has(b:text-is('measure'))")
        page.click(".steps summary:text('The whole log')")
        reads(page, ".steps details details pre", "score: 1")
        call = thread.submit(evolve, coding_agent=Scripted(0.5, implement=implement), resume=True)
        reads(page, "#flight", "Slow down.")
        assert page.inner_text("#cost") == "$1.00" and "waiting" in page.inner_text("#row-1")
        call.result()
        reads(page, "h1", "Improved by 2")
        assert page.inner_text("#flight") == "" and listed(page) == ["base", "0", "1"]
        assert page.inner_text("#node h3") == "Node 0" and page.inner_text("#cost") == "$1.50"
        assert page.locator(".steps details[open]").count() == 2
        assert page.inner_text("#compare .added").strip() == "+1"
    reads(page, "#offline", "no longer up to date")


def test_a_running_step_grows_and_stays_open_in_its_place_when_it_ends(open_report):
    def wait_for(name):
        return f"until [ -e {Path(name).absolute()} ]; do sleep 0.05; done"

    steps = ["seq 200", wait_for("more"), "echo later", wait_for("end"), "echo 5 > value.txt"]
    options = {"agent_command": "[ $KAPSO_NODE_ID = 0 ] && echo 1 > value.txt && exit; "}
    options["agent_command"] += "; ".join(steps)
    evolve(**options)
    with served() as url, ThreadPoolExecutor(1) as thread:
        first, page = open_report(url=url), open_report(url=url)
        call = thread.submit(evolve, resume=True, **options)
        try:
            page.click("#flight a")
            page.click(".steps summary:has(b:text-is('implement'))")
            page.click(".steps summary:text('The whole log')")
            reads(page, log := ".steps details details pre", "200")
            reads(page, "#row-1 .seconds", re.compile("^[1-9]"))
            reads(page, ".steps summary small", re.compile(r"[1-9][\d.]*s$"))
            Path("more").touch()
            reads(page, log, "later")
            page.evaluate("pane.scrollTop = 2000")
            top = page.locator(log).bounding_box()["y"] - page.locator("#node").bounding_box()["y"]
        finally:
            Path("more").touch(), Path("end").touch()
        call.result()
        reads(page, "#node dt:text('Score') + dd", "5")
        after = page.locator(log).bounding_box()["y"] - page.locator("#node").bounding_box()["y"]
        assert top < -500 and after == pytest.approx(top, abs=2)
        first.bring_to_front()
        reads(first, "h1", "Improved by 5")
        assert first.inner_text("#node h3") == "Node 0"


def test_five_thousand_nodes_can_be_walked_in_a_narrow_tree(three_nodes, open_report):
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

    edit_checkpoint(grow)
    page = open_report("#node-2500")
    shows(page, "Node 2500")
    assert len(listed(page)) < 400 and page.locator("path").count() < 100
    assert int(page.evaluate("tree.style.getPropertyValue('--lanes')")) <= 12
    page.keyboard.press("End")
    row, tree = (page.locator(name).bounding_box() for name in ("[aria-selected]", "#tree"))
    assert tree["y"] <= row["y"] <= tree["y"] + tree["height"] - row["height"] + 1
    assert page.get_attribute("#tree table", "aria-rowcount") == "5002"
    assert page.locator("#gain tbody tr:visible").count() == 30
    hidden = int(page.inner_text("#gain summary").split()[0].replace(",", ""))
    page.click("#gain summary")
    assert page.locator("#gain details tbody tr").count() == hidden > 1000
    assert page.locator("#gain details a").last.is_visible()
    page.evaluate("location.hash = '#node-1&against=2'")
    reads(page, "#compare h2", "From node 2 to node 1")
    options = page.locator("[name=against] option")
    assert options.all_inner_texts() == ["nothing", "Baseline", "Node 2"]
    page.focus("[name=against]")
    assert (options.count(), page.input_value("[name=against]")) == (5002, "2")
    page.keyboard.press("ArrowUp")
    reads(page, "#compare h2", "From node 1 to node 1")


def test_a_changed_output_and_a_failed_audit_have_their_marks_and_filters(open_report):
    audited()
    page = open_report("#node-0")
    assert "answer 41" in page.inner_text("#node .trouble pre")
    assert marks(page, "changes") and "output changed" in page.inner_text("#by-iteration .legend")
    for outcome, ids in {
        "output changed": "0",
        "failed its audit": "2",
        "any failure": "012",
    }.items():
        page.select_option("[name=outcome]", outcome)
        reads(page, "#found", f"{len(ids)} of 4")
        assert sorted(page.locator("td.id").all_inner_texts()) == list(ids)
    page.click("#failed-audits a")
    shows(page, "Node 2")
    page.click("#row-1")
    reads(page, "#node .trouble", "It skips <b>empty</b> input.")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")

"""`kapso report`: what the page says, read without a browser."""

import json
import math
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, strategies as st

import kapso
from kapso.__main__ import main
from kapso_command_report import details, lineage
from kapso_command_report.plotting import Point, plot
from support import COUNTER, make_repo, run_kapso, snapshot
from support.campaigns import Scripted, count_up, edit_checkpoint, evolve

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>\"'{{7*7}}&amp;"


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        done = CliRunner().invoke(main, ["report", "campaign", "-o", "-"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        self.source, self.tags, self.pieces = done.stdout, [], []
        self.feed(self.source)
        self.text = " ".join(" ".join(self.pieces).split())
        self.data = self.source.split('type="application/json">')[1].split("</script>")[0]

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.pieces.append(data)

    def node(self, name):
        entry = json.loads(self.data)[str(name)]
        return entry | dict(entry["facts"] + entry["texts"])

    def marks(self, kind):
        """The (x, y) of each mark of a kind in the first chart."""
        path = next(a["d"] for tag, a in self.tags if tag == "path" and a.get("class") == kind)
        return [tuple(map(float, pair)) for pair in re.findall(r"M([\d.]+) ([\d.]+)", path)]


def writing(*values, cost=0.0):
    """An agent that gives each node the next of `values` as its score."""
    rest = iter(values)

    def implement(request):
        (request.workdir / "value.txt").write_text(f"{next(rest)}\n")

    return {"coding_agent": Scripted(cost, implement=implement), "max_iterations": len(values)}


def test_the_verdict_comes_first_and_the_charts_hold_every_result():
    make_repo("repo", COUNTER | {"value.txt": "10\n"})
    evolve(**writing(12, "oops", 11, 15, cost=0.25), holdout="echo score: 9")
    page = Page()
    assert page.text.index("Improved by 5 (50%)") < page.text.index("Score: score 10 → 15")
    assert "Cost $1.00" in page.text and "Dollars spent" in page.text
    assert "3 scored, 1 eval failed" in page.text
    assert "Holdout: score 9 → 9" in page.text and "holdout did not improve" in page.text
    (_, ten), (one, twelve), (three, eleven), best = page.marks("baseline") + page.marks("scores")
    assert (ten - twelve) / (ten - eleven) == pytest.approx(2, abs=0.01) and best[1] < twelve < ten
    assert page.marks("failures")[0][0] == pytest.approx((one + three) / 2, abs=0.1)
    assert page.marks("best") == [best] and len(page.marks("holdouts")) == 3
    assert f'd="M0 {ten}H{one}V{twelve}H{best[0]}V{best[1]}H1000"' in page.source
    assert "-10 +15" in page.text and "-12\n+15" in page.node(3)["Diff"]
    assert page.node(1)["Output"] == "score: oops\n" and "Score" not in page.node(1)
    assert page.node("baseline")["Output"] == "score: 10\n"


def test_an_unknown_cost_is_never_zero_and_a_part_is_not_the_whole():
    evolve()
    page = Page()
    assert "$0" not in page.text and "Cost unknown" in page.text
    assert "cost in dollars is unknown" in page.text and page.node(0)["Cost"] == "unknown"
    agent = 'echo 1 >> value.txt; [ $KAPSO_NODE_ID = 0 ] || echo \'{"cost": 2}\' > "$KAPSO_RESULT"'
    Path("campaign").rename("earlier")
    evolve(agent_command=agent, max_iterations=2)
    assert "Cost at least $2.00" in Page().text and "1 call is unknown" in Page().text


def test_a_cost_that_no_node_accounts_for_is_not_called_free():
    evolve(**writing(1))
    assert "No money was spent" in Page().text
    edit_checkpoint(lambda state: state.update(cumulative_cost=3.0))
    assert "Cost $3.00" in Page().text and "No money was spent" not in Page().text
    edit_checkpoint(lambda state: state["kernel"]["records"][0].update(seconds=0))
    assert Page().text.count("Score by") == 1


@pytest.mark.parametrize(
    ("verdict", "headline"),
    [("unconfirmed", "Unconfirmed gain of 0.25"), ("no_improvement", "No improvement")],
)
def test_the_headline_is_the_verdict_and_not_the_flattering_score(verdict, headline):
    evolve()
    edit_checkpoint(lambda state: state["kernel"]["verdict"].update(verdict=verdict, gain=0.25))
    page = Page()
    assert f">{headline}</h1>" in page.source and "Improved" not in page.text
    assert ("winner's diff" in page.text) == (verdict == "unconfirmed")


def test_campaigns_without_nodes_or_without_any_score_have_a_page():
    evolve(max_iterations=0, eval_command="false", allow_failing_baseline=True)
    assert "none yet" in Page().text
    evolve(resume=True, eval_command="false", allow_failing_baseline=True)
    page = Page()
    assert "No improvement" in page.text and len(page.marks("failures")) == 1


def test_a_holdout_in_another_unit_gets_its_own_chart():
    evolve(holdout="echo loss: 500")
    page = Page()
    assert "Holdout loss by iteration" in page.text and "did not improve" not in page.text
    assert page.marks("holdouts") == []


def test_outside_text_stays_text_and_nothing_is_fetched(monkeypatch):
    def implement(request):
        count_up(request)
        content = f"{MARKUP}\n\x1b[8mhidden\r+fake\nsk-very-secret\n".encode() + b"\xff"
        (request.workdir / "<img src=x> é.txt").write_bytes(content)
        return MARKUP

    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")
    make_repo("repo", COUNTER | {"noise": MARKUP})
    evolve(
        goal=f"{MARKUP}\x1b[31m",
        coding_agent=Scripted(implement=implement),
        eval_command="cat noise; echo; cat val*",
        metric="<img>",
    )
    page = Page()
    assert "<" not in page.data and f"Goal {MARKUP}" in page.text
    assert all(MARKUP in page.node(0)[part] for part in ("What the agent did", "Diff", "Output"))
    assert "␛[8mhidden␍+fake" in page.text and "<img src=x> é.txt +4" in page.text
    assert "\x1b" not in page.source and "sk-very-secret" not in page.source
    names = [tag for tag, _ in page.tags]
    assert names.count("script") == 2 and "img" not in names
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert str(Path.cwd()) not in page.source


def test_a_long_diff_is_shortened_in_its_node_and_whole_for_the_winner(monkeypatch):
    monkeypatch.setattr(details, "_ALL_TEXTS", 1)
    evolve(agent_command="echo 1 > value.txt; seq 5000 > long.txt")
    page = Page()
    assert page.node(0)["shortened"] and len(page.node(0)["Diff"]) <= 1000
    assert " ".join(f"+{n}" for n in range(1, 5001)) in page.text


def test_after_a_fork_each_output_is_that_of_the_present_measurement():
    evolve(max_iterations=6, output_path="old")
    run_kapso("fork", "old", "-o", "campaign", "-i", "0", "--eval", "echo score: 10$(cat val*)")
    page = Page()
    outputs = [page.node(name).get("Output") for name in ("baseline", 0, 5)]
    assert outputs == ["score: 100\n", None, "score: 106\n"]
    assert "The measurement changed" in page.text and page.marks("failures") == []


def test_a_running_campaign_is_reported_as_such():
    pages = []

    def implement(request):
        pages.append(Page().text)
        count_up(request)

    evolve(coding_agent=Scripted(implement=implement), max_iterations=2)
    assert "still running" in pages[1] and "Unconfirmed" in pages[1]


def test_the_page_goes_into_the_campaign_or_where_it_is_told():
    evolve()
    before = snapshot(".")
    path = Path(run_kapso("report", cwd="campaign").stdout.strip())
    assert snapshot(".").keys() - before.keys() == {"campaign/.kapso/report.html"}
    assert "Improved by 1" in path.read_text()
    run = CliRunner().invoke
    written = json.loads(run(main, ["report", "campaign", "-o", "new/a b.html", "--json"]).stdout)
    assert Path(written["path"]).samefile("new/a b.html")
    refused = run(main, ["report", "campaign", "-o", "new"])
    assert refused.exit_code == 1 and "another file with -o" in refused.stderr
    assert run(main, ["report", "repo"]).exit_code == 3


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from(["maximize", "minimize"]),
)
def test_any_scores_fit_a_chart_in_their_order_with_distinct_labels(scores, direction):
    points = [Point(n, n + 1, score) for n, score in enumerate(scores)]
    chart = plot("", "", points, kapso.Objective(direction=direction), best_id=None)
    heights = [y for _, _, y in sorted(chart.targets, key=lambda target: -scores[target[0]])]
    assert heights == sorted(heights) and 0 <= heights[0] <= heights[-1] <= 1000
    labels = [label for _, label in chart.y_ticks]
    assert 2 <= len(labels) == len(set(labels))


def test_one_very_poor_score_does_not_flatten_the_others():
    points = [Point(n, n + 1, score) for n, score in enumerate([9, 8, 1e9, 7, 6])]
    objective = kapso.Objective(direction="minimize", baseline_score=10)
    chart = plot("", "", points, objective, best_id=4)
    heights = [y for _, _, y in chart.targets]
    assert heights[2] == 0 and heights[4] - heights[0] > 500 and "off the scale" in chart.note


@given(st.lists(st.integers(0, 1000), max_size=200))
def test_each_line_of_the_lineage_starts_at_the_parent_and_the_tree_stays_narrow(choices):
    parents = [
        None if choice % (n + 1) == n else choice % (n + 1) for n, choice in enumerate(choices)
    ]
    rows = lineage.rows(
        [kapso.SearchNode(node_id=n, parent_node_id=p) for n, p in enumerate(parents)]
    )
    places = {
        row.node and row.node.node_id: ((row.lane + 1) * lineage.LANE, (at + 0.5) * lineage.ROW)
        for at, row in enumerate(rows)
    }
    assert len(places) == len(rows) == len(parents) + 1
    for row in rows[1:]:
        x, y, down, across = map(int, re.findall(r"\d+", row.edge))
        assert (x, y) == places[row.node.parent_node_id] and y < down
        assert (across, down) == places[row.node.node_id] and row.lane <= math.log2(len(rows))

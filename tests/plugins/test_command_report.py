"""`kapso report`: what the page says, read without a browser."""

import base64
import json
import random
import re
import zlib
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from kapso_command_report import packing, page as page_module, spending
from kapso_command_report.overview import Overview
from support import COUNTER, make_repo, run_kapso, snapshot
from support.campaigns import Scripted, count_up, edit_checkpoint, evolve
from support.reports import audited, noisy, planned

MARKUP = "</script><!--<script>alert(1)</script><img src=x onerror=alert(1)>\"'{{7*7}}&amp;"


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        done = CliRunner().invoke(main, ["report", "campaign", "-o", "-"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        self.source, self.tags, self.pieces = done.stdout, [], []
        self.feed(self.source)
        self.text = " ".join(" ".join(self.pieces).split())
        self.data = dict(re.findall(r'id="(.*?)" type="application/json">(.*?)</', self.source))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.pieces.append(data)

    def node(self, name):
        bundle = self.data["texts-chosen" if name == "baseline" else "texts-0"]
        entry = unpacked(bundle)[str(name)]
        return entry | entry.get("trouble", {}) | entry.get("said", {}) | entry["texts"]

    def row(self, name):
        return next(row for row in unpacked(self.data["overview"])["rows"] if row["id"] == name)


def unpacked(text):
    value = json.loads(text)
    return json.loads(zlib.decompress(base64.b64decode(value))) if type(value) is str else value


def writing(*values, cost=0.0):
    """An agent that gives each node the next of `values` as its score."""
    rest = iter(values)

    def implement(request):
        (request.workdir / "value.txt").write_text(f"{next(rest)}\n")

    return {"coding_agent": Scripted(cost, implement=implement), "max_iterations": len(values)}


def test_the_verdict_comes_first_and_every_result_is_there():
    make_repo("repo", COUNTER | {"value.txt": "10\n"})
    evolve(**writing(12, "oops", 11, 15, cost=0.25), holdout="echo score: 9")
    page = Page()
    assert page.text.index("Unconfirmed gain of 5 (50%)") < page.text.index("Score: score 10 → 15")
    assert "Cost $1.00" in page.text and page.row(2)["total"] == 0.75
    assert "3 scored, 1 eval failed" in page.text
    assert "Holdout: score 9 → 9" in page.text and "leaves the gain unconfirmed" in page.text
    assert "-10 +15" in page.text and "-12\n+15" in page.node(3)["Diff"]
    assert page.node(1)["Output"] == "score: oops\n" and page.row(1)["score"] is None
    assert page.node("baseline")["Output"] == "score: 10\n"


def test_an_unknown_cost_is_never_zero_and_a_part_is_not_the_whole():
    evolve()
    page = Page()
    assert "$0" not in page.text and "Cost unknown" in page.text
    assert "$0" not in page.row(0)["costText"] and "implement unknown" in page.text
    agent = 'echo 1 >> value.txt; [ $KAPSO_NODE_ID = 0 ] || echo \'{"cost": 2}\' > "$KAPSO_RESULT"'
    Path("campaign").rename("earlier")
    evolve(agent_command=agent, max_iterations=2)
    assert "Cost at least $2.00" in Page().text and "implement at least $2.00" in Page().text


def test_a_cost_that_no_node_accounts_for_is_not_called_free():
    evolve(**writing(1))
    assert unpacked(Page().data["overview"])["campaign"]["free"]
    edit_checkpoint(lambda state: state.update(cumulative_cost=3.0))
    page = Page()
    assert "Cost $3.00" in page.text and not unpacked(page.data["overview"])["campaign"]["free"]
    assert page.text.count("before a fork or migration $3.00") == 3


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
    assert "No improvement" in page.text and page.row(0)["kind"] == "failed"


def test_outside_text_stays_text_and_nothing_is_fetched(monkeypatch):
    def implement(request):
        count_up(request)
        content = f"{MARKUP}\n\x1b[8mhidden\r+fake\nsk-very-secret\n".encode() + b"\xff"
        (request.workdir / "<img src=x> é.txt").write_bytes(content)
        return MARKUP

    make_repo("repo", COUNTER | {"noise": MARKUP})
    evolve(
        goal=f"{MARKUP}\x1b[31m",
        coding_agent=Scripted(implement=implement),
        eval_command="cat noise; echo; cat val*",
        metric="<img>",
    )
    monkeypatch.setenv("SOME_API_KEY", "sk-very-secret")  # earlier, the edit would be rejected
    page = Page()
    assert "<" not in "".join(page.data.values()) and f"Goal {MARKUP}" in page.text
    assert all(MARKUP in page.node(0)[part] for part in ("What the agent did", "Diff", "Output"))
    assert "␛[8mhidden␍+fake" in page.text and "<img src=x> é.txt +4" in page.text
    assert "\x1b" not in page.source and "sk-very-secret" not in page.source
    names = [tag for tag, _ in page.tags]
    assert names.count("script") == 4 and "img" not in names
    links = [a[key] for _, a in page.tags for key in ("src", "href") if key in a]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert str(Path.cwd()) not in page.source


def test_a_long_diff_is_shortened_in_its_node_and_whole_for_the_winner(monkeypatch):
    monkeypatch.setattr(page_module, "_ROOM", 3000)
    evolve(agent_command="echo 1 > value.txt; seq 5000 > long.txt")
    page = Page()
    assert page.node(0)["shortened"] and len(page.data["texts-0"]) <= 3000
    assert " ".join(f"+{n}" for n in range(1, 5001)) in page.text


def test_after_a_fork_each_output_is_that_of_the_present_measurement():
    evolve(max_iterations=6, output_path="old")
    run_kapso("fork", "old", "-o", "campaign", "-i", "0", "--eval", "echo score: 10$(cat val*)")
    page = Page()
    outputs = [page.node(name).get("Output") for name in ("baseline", 0, 5)]
    assert outputs == ["score: 100\n", None, "score: 106\n"]
    assert "were measured again" in page.text
    assert page.row(0)["kind"] == "out"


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
    for folder in ("new", "fresh/", "other/."):
        assert run(main, ["report", "campaign", "-o", folder]).exit_code == 0
        assert "Improved by 1" in Path(folder, "report.html").read_text()
    refused = run(main, ["report", "campaign", "-o", "new/a b.html/"])
    assert refused.exit_code == 1 and "another file with -o" in refused.stderr
    assert run(main, ["report", "repo"]).exit_code == 3


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_the_shares_of_the_gain_add_up_across_a_merge_and_a_failed_ancestor(direction, sign):
    plan = [(None, {"a": "2"}), (None, {"b": "x"}), (1, {"b": "3"}), (0, {"c": "0"}), (0, {}, 2)]
    score = f"echo $(( {sign} * ($(cat a) + $(cat b) + $(cat a) * $(cat b) / 2) )); grep -qv x b"
    planned(
        plan, {"a": "0", "b": "0", "evaluate.sh": score}, editable=["[abc]"], direction=direction
    )
    table = Page().text.partition("Share Change ")[2].partition(" Where the money")[0]
    assert re.findall(r"(\d) -?\d (\S+) (\d+)%", table) == [
        ("0", "+2", "25"),
        ("2", "+3", "38"),
        ("4", "+3", "38"),
    ]
    assert "1 eval failed Has no score" in table
    assert table.count("Came in by a merge") == 2 and "Merges 2 into 0" in table


def test_the_metrics_of_a_stage_are_kept_apart_from_those_of_the_evaluation():
    stages = [{"eval": "sh evaluate.sh", "reach": 5}]
    planned([(None, {"value.txt": "1"})], COUNTER, stages=stages)
    (overview := Overview()).update(kapso.CampaignView("campaign"))
    assert overview.rows[0]["metrics"] == {"stage score": 1}


def test_each_trimmed_node_is_shown_with_its_verdict_and_a_damaged_one_does_not_cost_the_page():
    first = {"value.txt": "$(cat more)\n", "more": "3\n", "idle.txt": "x"}
    files = {"value.txt": "1\n", "evaluate.sh": 'eval "echo $(cat value.txt)"'}
    planned([(None, first), (None, {"value.txt": "9\n"})], files)
    for options in (["--node", "0"], []):
        run_kapso("apply", "campaign", "--trim", "--patch", *options)
    best, other = Page().text.partition("The winner's diff")[0].split("The trimmed patch of ")[1:]
    assert best.startswith("node 1") and "Improved by 8 (800%) · score 1 → 9" in best
    assert other.startswith("node 0") and "Improved by 2 (200%) · score 1 → 3" in other
    assert "Without 1 change, the score loses nothing" in other
    assert "dropped 1 idle.txt" in other and "-1 +$(cat more)" in other
    Path("campaign/.kapso/trimmed-1.json").write_text("{")
    assert "trimmed-1.json cannot be read" in (text := Page().text) and "Improved by 2" in text


@pytest.mark.slow
def test_a_change_that_noise_kept_is_not_called_needed():
    files = {"value.txt": "1\n", "evaluate.sh": noisy(90)}
    planned([(None, {"value.txt": "60\n", "README": "Faster.\n"})], files)
    printed = json.loads(run_kapso("apply", "campaign", "--trim", "--patch", "--json").stdout)
    part = Page().text.partition("The trimmed patch")[2]
    assert printed["note"].startswith("Nothing was dropped") and printed["note"] in part
    assert "not measured README" in part and "needed" not in part
    assert "interval {:.4g} to {:.4g}".format(*printed["gain_interval"]) in part


def test_a_campaign_that_stands_still_says_why_and_how_to_go_on():
    evolve(**writing(1, 2))
    assert "used up, after 2 candidates To go on: kapso resume campaign " in Page().text
    evolve(**writing(3, 4, cost=1.0), resume=True, cost_budget=1)
    assert re.search(
        "cost budget.* To go on: kapso fork campaign -o .* --cost-budget 2", Page().text
    )


def test_money_is_split_by_role_by_model_and_by_outcome():
    def implement(request):
        (request.workdir / "value.txt").write_text("oops" if request.node_id else "1")

    def repair(request):
        return kapso.AgentResult(usage=kapso.Usage(4.0), member="large")

    agent = Scripted(1.0, implement=implement, repair=repair)
    evolve(coding_agent=agent, max_iterations=2)
    text = Page().text
    for row in ("repair $4.00", "implement $2.00", "large $4.00", "Scripted $2.00"):
        assert row in text
    assert "eval failed $5.00" in text and "scored $1.00" in text


def test_the_time_of_a_measurement_within_an_agents_call_counts_once():
    steps = [
        kapso.StepRecord(
            key="", step=name, log_path=Path(), started_at=at, seconds=seconds, status="finished"
        )
        for name, at, seconds in [("implement", 0, 10), ("measure", 2, 3), ("measure", 10, 4)]
    ]
    charges = spending.charges(kapso.Settings(goal=""), steps, "scored")
    assert [charge.seconds for charge in charges] == [7, 3, 4]


def test_texts_that_do_not_compress_stay_within_their_room_and_errors_outlast_prompts():
    noise = random.Random(0)
    packer, size = packing.Packer(200_000, 500), 0
    for _ in range(10):
        steps = [
            [{"gist": "", "texts": {"Prompt": noise.randbytes(2000).hex()}}] for _ in range(50)
        ]
        bundle = {n: {"trouble": {"Error": "e" * 200}, "steps": s} for n, s in enumerate(steps)}
        size += len(text := packer.pack(bundle))
    entry = unpacked(text)["49"]
    assert 100_000 < size <= 200_000 and entry["shortened"] and not entry["lost"]
    assert entry["trouble"] == {"Error": "e" * 200}


def test_a_bundle_is_rarely_compressed_twice_and_shorter_texts_get_their_room_back(monkeypatch):
    noise, calls, compressed = random.Random(0), [], packing.compressed
    monkeypatch.setattr(packing, "compressed", lambda text: calls.append(1) or compressed(text))
    packer = packing.Packer(400_000, 1000)
    for size in [2000] * 50 + [300] * 50:
        texts = {n: {"Output": noise.randbytes(size).hex()} for n in range(10)}
        text = packer.pack({n: {"texts": texts[n], "steps": []} for n in texts})
    assert (
        len(calls) < 140 and max(len(e["texts"]["Output"]) for e in unpacked(text).values()) > 240
    )


def test_the_comparisons_the_audit_the_review_the_holdout_and_the_rows_are_shown():
    audited()
    page = Page()
    assert [page.row(n)["kind"] for n in range(4)] == ["changed", "failed", "failed", "scored"]
    assert "answer 41" in page.row(0)["text"] and "answer 42" in page.node(0)["First difference"]
    assert page.node(1)["Must fix, says the review"] == "It skips <b>empty</b> input."
    assert "agreed with the baseline's" in page.node(3)["facts"]["Comparison"]
    assert "The audit of node 3 Check: passed" in page.text and "Compare: passed" in page.text
    assert "failed the audit Node 2" in page.text and "failed its audit:" not in page.text
    assert [n for n in range(4) if page.row(n).get("failedAudit")] == [2]
    assert "Holdout: loss 40 → 10 hidden from the search holds up" in page.text
    assert "in ns/op. 1 of 3 got worse." in page.text
    rows = r"Parse\S* 20 24 \+20% worse \S*Walk\S* 30 30 same \S*Render\S* 40 10 -75% better"
    assert re.search(rows, page.text)


def test_a_noisy_row_is_worse_only_if_its_interval_says_so():
    lines = {"Fast": "$(cat value.txt)", "Flat": "$((500 + $(wc -l < $1) * 7 % 5))"}
    suite = "".join(f'echo "Benchmark{name} 9 {value} ns/op"\n' for name, value in lines.items())
    options = {"direction": "minimize", "profile": "none"}
    files = {"value.txt": "100", "bench.sh": f"echo >> $1\n{suite}"}
    command = f"sh bench.sh {Path.cwd()}/count"
    planned([(None, {"value.txt": "50"})], files, eval_command=command, **options)
    text = Page().text
    assert "None is shown to be worse" in text and "100 50 -50% better -50% to -50%" in text
    assert re.search(r"Flat [^F]* within noise -[\d.]+% to \+[\d.]+%", text)


def test_a_holdout_that_got_worse_names_its_metric_and_its_part_once():
    holdout = "echo size: 1; echo loss: $(cat value.txt)"
    evolve(holdout=holdout, holdout_metric={"loss": "minimize"})
    text = Page().text
    assert "Holdout: loss 0 → 1 hidden from the search got worse, so the verdict is no" in text
    assert text.count("The holdout got worse") == 1

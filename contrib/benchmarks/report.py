"""The size and speed of `kapso report` on a long campaign.

    contrib/run python contrib/benchmarks/report.py [--nodes 5000] [--beside OTHER/bin/kapso]

Each candidate rewrites about 8 of a file's 60 lines, replies with 80 words and prints 20 lines, all
drawn at random, so that little of it repeats. One in ten fails. It needs Chromium on the PATH.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from engine import KAPSO, git, heading, row, run, seconds, spread
from playwright.sync_api import Browser, sync_playwright

WORDS = """
function words(count, text) {
    while (count--) text = text " " sprintf("w%x", int(3000 * rand() ^ 3))
    return text
}
BEGIN { srand(ENVIRON["KAPSO_NODE_ID"] + salt) }
"""
FILES = {
    "code.txt": "".join(f"line {number}\n" for number in range(60)),
    "edit.awk": WORDS
    + '{ print (rand() < 0.13 ? words(8) : $0) > "new" } END { print words(80) }\n',
    "score.awk": WORDS
    + """BEGIN {
    for (line = 0; line < 20; line++) print words(8)
    id = ENVIRON["KAPSO_NODE_ID"] + 0
    if (id % 10 == 9) exit 1
    print "size: " id * 31 % 97
    print "score: " id * 7919 % 1009 + id / 10
}
""",
}


def make_campaign(kapso: Path, campaign: Path, nodes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in FILES.items():
            Path(scratch, name).write_text(text)
        for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Start"]):
            git(Path(scratch), *arguments)
        run(
            *(kapso, "evolve", "-g", "Raise the score", "--initial-repo", scratch, "-o", campaign),
            *("--agent-command", "awk -v salt=1 -f edit.awk code.txt && mv new code.txt"),
            *("--eval", "awk -v salt=99999 -f score.awk", "--editable", "code.txt", "-i", nodes),
        )


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def one_round(browser: Browser, kapso: Path, campaign: Path, file: Path) -> list[float]:
    """The page is open once the winner's details are drawn."""
    before = children_cpu()
    writing = seconds(lambda: run(kapso, "report", campaign, "-o", file))
    writing_cpu, page = children_cpu() - before, browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    page.goto(file.as_uri())
    opening = page.wait_for_function("document.querySelector('#node h3') && performance.now()")
    opened = opening.json_value() / 1000
    metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
    page.close()
    return [file.stat().st_size / 1e6, opened, metrics["ProcessTime"], writing, writing_cpu]


def serving(campaign: Path, rounds: int) -> None:
    command = [str(KAPSO), "report", str(campaign), "--serve", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            first = seconds(lambda: opener.open(url).read())
            time.sleep(1)
            polls = [seconds(lambda: opener.open(f"{url}changes/1").read()) for _ in range(rounds)]
        finally:
            server.terminate()
    heading("--serve", "First page, s", "A poll that finds nothing new, s")
    row("this", f"{first:.2f}", spread(polls, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--beside", type=Path, help="an earlier kapso, which makes the campaign")
    parser.add_argument("--campaign", type=Path, help="a folder that keeps it for the next run")
    options = parser.parse_args()
    programs = {"this": KAPSO} | ({"the other": options.beside} if options.beside else {})
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        campaign, file = options.campaign or Path(scratch, "campaign"), Path(scratch, "page.html")
        if not campaign.exists():
            make_campaign(options.beside or KAPSO, campaign, options.nodes)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        found: dict[str, list[list[float]]] = {name: [] for name in programs}
        for _ in range(options.rounds):
            for name, program in programs.items():
                found[name].append(one_round(browser, program, campaign, file))
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, Chromium {browser.version}")
        heading("Kapso", "MB", "Opening, s", "Its CPU, s", "Writing, s", "Its CPU, s")
        for name, rounds in found.items():
            row(name, *(spread(column, 2) for column in zip(*rounds, strict=True)))
        serving(campaign, 4 * options.rounds)


if __name__ == "__main__":
    main()

"""`kapso report --serve`: what it answers, to whom, and what it reads to do so."""

import http.client
import json
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

import kapso
from kapso.__main__ import main
from kapso_command_report.following import Follower
from support import snapshot
from support.campaigns import STATE, Scripted, count_up, evolve
from support.reports import served


def test_it_answers_only_under_its_own_name_and_path_and_changes_nothing():
    evolve(agent_command="echo 1 > value.txt; seq 200000 > long.txt; echo said so >&2")
    before = snapshot("campaign")
    with served() as url:
        address = urlsplit(url)
        secret = address.path

        def get(path, method="GET", **headers):
            connection = http.client.HTTPConnection(address.hostname, address.port)
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            text = reply.read().decode()
            connection.close()
            return text if reply.status == 200 else reply.status

        assert address.hostname == "127.0.0.1" and len(secret) > 30
        assert "Improved by 1" in get(secret) and "Improved" in get(secret, Host="localhost:9")
        assert {get(secret, Host=name) for name in ("a.invalid", "localhost.invalid", "")} == {403}
        wrong = ["/", "/texts/0", f"{secret[:-2]}/", f"{secret}texts/9", f"{secret}log/0/99"]
        wrong += [f"{secret}.kapso/run_state.json", f"{secret}../value.txt", f"{secret}diff/0/7"]
        assert {get(path) for path in wrong} == {404} and get(secret, "POST") == 501
        whole = "".join(f"+{n}\n" for n in range(1, 200001))
        assert whole in json.loads(get(f"{secret}texts/0"))["texts"]["Diff"]
        assert "-1\n+0" in json.loads(get(f"{secret}diff/0/baseline"))
        assert "said so" in get(f"{secret}log/0/0")
        assert snapshot("campaign") == before
        (log := Path("campaign/.kapso/steps/0.0.log")).unlink()
        log.symlink_to(Path("repo/value.txt").absolute())
        assert get(f"{secret}log/0/0") == '""'
        saved = STATE.read_bytes()
        STATE.write_text("{")
        assert get(f"{secret}changes/1") == 503
        STATE.write_bytes(saved)
        assert json.loads(get(f"{secret}changes/1"))["rows"] == {}


@pytest.mark.parametrize(
    "options", [["--port", "80"], ["--serve", "-o", "a.html"], ["--serve", "--port", "70000"]]
)
def test_options_that_cannot_be_honoured_are_refused(options):
    refused = CliRunner().invoke(main, ["report", "campaign", *options])
    assert refused.exit_code == 2 and options[-2] in refused.stderr


def test_a_port_in_use_is_named_and_a_free_one_is_taken():
    evolve(max_iterations=0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        refused = CliRunner().invoke(main, ["report", "campaign", "--serve", "--port", port])
    assert refused.exit_code == 2 and f"port {port}" in refused.stderr
    with served("--port", port) as url:
        assert url.startswith(f"http://127.0.0.1:{port}/")


def test_the_address_of_an_earlier_start_says_where_the_new_one_is():
    evolve(max_iterations=0)
    with served() as url:
        old = urlsplit(url)
    with served("--port", str(old.port)) as url:
        connection = http.client.HTTPConnection(old.hostname, old.port)
        connection.request("GET", old.path)
        text = connection.getresponse().read().decode()
        connection.close()
    assert "prints a new address" in text and urlsplit(url).path.strip("/") not in text


def test_following_sends_only_what_changed_and_reads_no_finished_node_again():
    evolve(coding_agent=Scripted(), max_iterations=2)
    view, seen = kapso.CampaignView("campaign"), []
    follower = Follower(view)
    version = str(follower.changes("0")["version"])
    assert not any(follower.changes(version)[kind] for kind in ("rows", "parts", "campaign"))
    assert view.refreshed().history is view.history

    def implement(request):
        seen.append(follower.changes(version)["rows"])
        count_up(request)

    evolve(coding_agent=Scripted(implement=implement), resume=True)
    assert {name: row["outcome"] for name, row in seen[0].items()} == {2: "running"}
    Path("campaign/.kapso/steps/0.jsonl").write_text('{"format": 999}\n')  # it cannot be read
    rows = follower.changes(version)["rows"]
    assert {name: row.get("verdict") for name, row in rows.items()} == {1: None, 2: "improved"}


def test_while_a_call_runs_a_young_checkpoint_is_not_read_again():
    views, counts = [], []

    def implement(request):
        views.append(kapso.CampaignView("campaign"))
        counts.append([len(views[0].refreshed(age).nodes) for age in (3600, 0)])
        count_up(request)

    evolve(coding_agent=Scripted(implement=implement), max_iterations=2)
    assert counts == [[0, 0], [0, 1]] and len(views[0].refreshed(3600).nodes) == 2

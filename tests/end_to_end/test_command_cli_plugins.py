"""`kapso plugins`. What it writes is installed and run in test_install.py."""

import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from kapso.__main__ import main
from support import kapso_json, make_repo, run_kapso, snapshot, write_files


def plugins(*arguments, status=0):
    done = CliRunner().invoke(main, ["plugins", *arguments], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def test_called_bare_it_lists_every_plugin_as_a_table_or_as_json():
    listed, rows = json.loads(plugins("--json")), plugins().splitlines()[1:]
    tree = next(entry for entry in listed if entry["name"] == "tree")
    assert list(tree) == ["kind", "name", "distribution", "version", "error"]
    assert (tree["kind"], tree["distribution"]) == ("strategy", "kapso-strategy-tree")
    assert [entry["error"] for entry in listed] == [None] * len(rows)
    assert [row.split() for row in rows] == [list(entry.values())[:4] for entry in listed]


def test_a_new_package_is_named_after_its_plugin():
    made = json.loads(plugins("new", "Agent", "my_llm-2", "--json"))
    assert made["path"] == str(Path.cwd() / "kapso-agent-my-llm-2")
    project = tomllib.loads(Path(made["path"], "pyproject.toml").read_text())["project"]
    point = {"my_llm-2": "kapso_agent_my_llm_2:MyLlm2Agent"}
    assert project["entry-points"] == {"kapso.agents": point}
    assert all(Path(made["path"], path).is_file() for path in made["files"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["judge", "mine"], "is not one of"),
        (["strategy", "../mine"], "cannot name a plugin"),
        (["strategy", "My Search"], "cannot name a plugin"),
        (["strategy", "a" * 41], "up to 40"),
        (["strategy", "tree"], "kapso-strategy-tree already has"),
        (["strategy", "mine", "-o", "used"], "holds files"),
        (["strategy", "mine", "-o", "used/notes.txt/below"], "Cannot write"),
    ],
)
def test_a_bad_request_is_refused_and_nothing_is_written(tmp_path, arguments, cause):
    before = snapshot(write_files(tmp_path, {"used/notes.txt": "mine"}))
    assert cause in plugins("new", *arguments, status=2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("code", ["raise OSError('no')", "raise SystemExit(9)", "assert False"])
def test_a_plugin_that_fails_on_import_stops_nothing_else(code, tmp_path, monkeypatch):
    files = {
        "acme.py": code,
        "acme-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n",
        "acme-1.dist-info/entry_points.txt": "[kapso.migrations]\naaa = acme:Migration\n",
    }
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path / "site", files)))
    assert [plugin["name"] for plugin in kapso_json("plugins") if plugin["error"]] == ["aaa"]
    run_kapso("resume", make_repo("repo"), status=3)

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from kapso_agent_llm.edits import EditError, apply, parse
from support import snapshot, write_files


def search(path, old, new):
    return f"{path}\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


def whole(path, content=""):
    return f"{path}\n<<<<<<< FILE\n{content}>>>>>>> END\n"


def delete(path):
    return f"{path}\n<<<<<<< DELETE\n>>>>>>> END\n"


def carry_out(reply, root):
    edits, words = parse(reply)
    apply(edits, root, lambda path: True)
    return words


def test_one_reply_changes_makes_and_deletes_several_files(tmp_path):
    write_files(tmp_path, {"run.sh": "a\nb\n", "old": "x", "doc.rst": "old"})
    (tmp_path / "run.sh").chmod(0o755)
    reply = (
        f"First.\n{search('run.sh', 'a' + chr(10), 'c' + chr(10))}"
        + search("", "c\nb\n", "d\n")
        + whole("new/deep/my file.txt", "```\nfenced\n```\n")
        + whole("./doc.rst", "Heading\n=======\n")
        + search("made", "", "m\n")
        + delete("old")
        + "Last."
    )

    assert carry_out(reply, tmp_path) == "First.\nLast."
    found = {p.name: p.read_text() for p in tmp_path.rglob("*") if p.is_file()}
    assert found == {
        "run.sh": "d\n",
        "my file.txt": "```\nfenced\n```\n",
        "doc.rst": "Heading\n=======\n",
        "made": "m\n",
    }
    assert (tmp_path / "run.sh").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    "head",
    ["`a.py`", "**a.py**", "### a.py", "File: `a.py`:", "a.py\n```python", "```\na.py", " a.py \n"],
)
def test_a_path_is_found_as_models_write_it(tmp_path, head):
    write_files(tmp_path, {"a.py": "1\n"})
    carry_out(search(head, "1\n", "2\n").replace("\n", "\r\n") + "```", tmp_path)

    assert (tmp_path / "a.py").read_text() == "2\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("\ufeffa\r\nb\r\n", "\ufeffx\r\ny\r\nb\r\n"),
        ("b\na", "b\nx\ny"),
        ("a  \nb\x0cc \r\n", "x\ny\nb\x0cc \r\n"),
    ],
)
def test_a_file_keeps_its_mark_its_line_ends_and_its_other_lines(tmp_path, before, after):
    write_files(tmp_path, {"f": before})
    carry_out(search("f", "a\n", "x\ny\n"), tmp_path)

    assert (tmp_path / "f").read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        (search("a", "3\n", "4\n"), "has no line '3'"),
        (search("a", "2\n2\n", ""), "not in this order"),
        (search("a", "1\n", "4\n"), "occur 2 times"),
        (search("a", "", "4\n"), "SEARCH is empty"),
        (search("a", "2\n=======\n", ""), "exactly one ======="),
        (search("none", "1\n", ""), "does not exist"),
        (delete("none"), "does not exist"),
        (whole("binary"), "not UTF-8"),
        (whole("../outside/f"), "not a path inside"),
        (whole("{root}/../outside/f"), "not a path inside"),
        (whole(".GIT/config"), "not a path inside"),
        (whole("a\0b"), "not a path inside"),
        (whole("link/f"), "symbolic link"),
        (whole("dangling"), "symbolic link"),
        (whole("folder"), "not a file"),
        (whole("a/b"), "cannot be written"),
        (whole("new/file/inner"), "cannot be written"),
        (whole("n" * 300), "cannot be written"),
        (whole("Here is the change:"), "where the path"),
        (whole("b", "\ud800\n"), "not valid Unicode"),
        ("b\n<<<<<<< FILE\nhalf", "not closed"),
        ("b\n<<<<<<< FILE\n" + whole("c"), "not closed"),
        ("b\n<<< SEARCH\n1\n=======\n>>>>>>> REPLACE", "closes no block"),
    ],
)
def test_one_bad_block_leaves_everything_as_it_was(tmp_path, block, reason):
    files = {"a": "1\n2\n1\n", "binary": b"\0", "folder/f": "f\n", "gone": "g"}
    root = write_files(tmp_path / "root", files)
    (root / "link").symlink_to(write_files(tmp_path / "outside", {"f": "safe"}))
    (root / "dangling").symlink_to(tmp_path / "outside" / "new")
    before = snapshot(tmp_path)
    good = whole("new/file") + search("folder/f", "f\n", "g\n") + delete("gone")

    with pytest.raises(EditError, match=reason):
        carry_out(good + block.replace("{root}", str(root)), root)
    assert snapshot(tmp_path) == before


PIECES = ["a", "b/c", "..", "", "1", "```", "=======", ">>>>>>> REPLACE", ">>>>>>> END"]
PIECES += [f"{path}\n<<<<<<< {kind}" for path in "ab" for kind in ("SEARCH", "FILE", "DELETE")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_reply_is_applied_or_refused_with_nothing_changed(tmp_path, lines):
    before = snapshot(write_files(tmp_path, {"a": "1\n"}))
    try:
        carry_out("\n".join(lines), tmp_path)
    except EditError:
        assert snapshot(tmp_path) == before

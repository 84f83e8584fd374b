"""Replies as models really write them."""

import json
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from kapso_agent_llm.blocks import after_reasoning
from kapso_agent_llm.edits import EditError, apply, parse
from kapso_agent_llm.files import editable_texts
from support import write_files

OLD, NEW = "def f():\n    if a:\n        return 1\n", "def f():\n    if a:\n        return 2\n"
FILES = {"solver.py": OLD, "src/utils.py": "y = 1\n"}
SOLVED = FILES | {"solver.py": NEW}


def whole(content=NEW):
    return f"<<<<<<< FILE\n{content}>>>>>>> END\n"


def search(old="        return 1\n", new="        return 2\n"):
    return f"<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


def after(reply, files=FILES):
    """The files after the reply, or None if it went back to the model and changed nothing."""
    with tempfile.TemporaryDirectory() as folder:
        root, refused = write_files(folder, files), False
        try:
            apply(parse(after_reasoning(reply))[0], root, lambda path: True)
        except EditError:
            refused = True
        paths = filter(Path.is_file, root.rglob("*"))
        found = {str(path.relative_to(root)): path.read_text() for path in paths}
    assert not refused or found == files
    return None if refused else found


NAMING = [
    *("{}", "1. {}", "- `{}`", "**File: {}**", "**File:** `{}`", "### 2) {} (updated)", "./{}"),
    *("Here is the updated {}:", "Here's the complete code for `{}`.", "path/to/{}", "b/{}"),
    *("{}\n---", "{}\n\n```python", "{}\nThis makes it faster.", "# {}", '"{}"', "Path: {}"),
]
NO_NAMES = [
    *("", "---", "***", "Done.", "Solution", "**Solution:**", "### Changes", "python", "1.", "..."),
    *("Here is the code:", "path/to/file", "path/to/other.py", "e.g.", "Version 2.0", "Step 1"),
    *("Here is a helper for solver.py:", "solver.py and src/utils.py", "It now uses np.sort"),
    *("Here is the updated slover.py:", "- solver.py\n- src/utils.py\nHere it is:", "utils.py"),
    *("solver.py\nBut first, src/utils.py needs this:", "x = f(1)", "<file>", "https://a.b/c.py"),
]


@pytest.mark.parametrize("block", [whole(), search()])
@pytest.mark.parametrize("form", NAMING)
def test_a_block_reaches_the_file_that_is_meant(form, block):
    assert after(f"{form.format('solver.py')}\n{block}") == SOLVED


@pytest.mark.parametrize("heading", NO_NAMES)
def test_a_whole_file_without_a_plain_path_goes_back(heading):
    assert after(f"{heading}\n{whole()}") is None
    assert after(f"solver.py\n{search()}{heading}\n{whole()}") is None


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("1. **lib/new.py**", "lib/new.py"),
        ("Create a new file `new.py`:", "new.py"),
        ("Makefile", "Makefile"),
        (".gitignore", ".gitignore"),
        ("./utils.py", "utils.py"),
        ("`my notes.py`", "my notes.py"),
        ("größe.py", "größe.py"),
    ],
)
def test_a_file_that_is_plainly_asked_for_is_made(heading, name):
    assert after(f"{heading}\n{whole()}") == FILES | {name: NEW}


@pytest.mark.parametrize(
    "reply",
    [
        "solver.py\n" + whole(f"```python\n{NEW}```\n"),
        "solver.py\n" + whole(f"\n```\n{NEW}```\n\n"),
        "solver.py\n```python\n" + whole(f"{NEW}```\n"),
        "solver.py\n" + search("```\n        return 1\n```\n", "```\n        return 2\n```\n"),
        whole().replace("FILE", "FILE solver.py"),
        search().replace("SEARCH", "SEARCH: `solver.py`"),
        f"Solver.py\n{whole()}",
        f"In solver.py, which src/utils.py calls, I return more:\n{search()}",
        "solver.py\n" + search("if a:\n    return 1\n", "if a:\n    return 2\n"),
        "solver.py\n" + search("return 1\n", "        return 2\n"),
        "solver.py\n" + search("\n        return 1\n", "\n        return 2\n"),
        "solver.py\n" + search("\nreturn 1\n\n", "return 2\n"),
        f"solver.py\n{search(new='')}No, wrong.\n</think>\nsolver.py\n{search()}",
        f"new.py\n<<<<<<< FILE\nhalf a draft</think>solver.py\n{search()}",
        f"<think>new.py\n{whole()}</think>\n\nsolver.py\n{search()}It drops `</think>` too.",
    ],
)
def test_what_is_clear_needs_no_second_attempt(reply):
    assert after(reply) == SOLVED


@pytest.mark.parametrize(
    "second",
    [
        "src/utils.py\n```python\ny = 2\n```\n",
        "--- a/src/utils.py\n+++ b/src/utils.py\n@@ -1 +1 @@\n-y = 1\n+y = 2\n",
        "src/utils.py\n<<<< SEARCH\ny = 1\n====\ny = 2\n>>>> REPLACE\n",
        textwrap.indent(f"src/utils.py\n{whole()}", "> "),
        f"src/utils.py\n{whole().lower()}",
        "src/utils.py\n<<<<<<< DELETE\ny = 1\n>>>>>>> END\n",
        "src/utils.py\n" + search("y = 1\n", "y = 2\n").replace("SEARCH", "FILE"),
        "src/utils.py\n" + whole("```python\ny = 2\n```\nThat is all.\n"),
        f"or maybe </think> rather\nsrc/utils.py\n{whole()}",
    ],
)
def test_a_second_change_that_cannot_be_read_holds_the_first_back(second):
    assert after(f"solver.py\n{search()}\n{second}") is None


def test_lines_that_fit_at_two_depths_are_not_guessed_at():
    files = {"a.py": "if a:\n    x = 1\n    if b:\n        x = 1\n"}
    assert after("a.py\n" + search("x = 1\n", "x = 2\n"), files) is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README.md", "```sh\nmake\n```\nThen:\n```sh\nrun\n```\n"),
        ("a.py", '"""\n```\nuse\n```\n"""\n'),
        ("a.py", 'END = """\n</think>\n"""\n'),
    ],
)
def test_fences_and_tags_that_belong_to_a_file_stay(name, content):
    assert after(f"{name}\n{whole(content)}") == FILES | {name: content}


CHANGES = {
    "solver.py": (NEW, [whole(), whole(f"```py\n{NEW}```\n"), search("return 1\n", "return 2\n")]),
    "src/utils.py": ("y = 2\n", [whole("y = 2\n"), search("\ny = 1\n", "y = 2\n")]),
    "lib/new.py": ("z = 1\n", [whole("z = 1\n"), search("", "z = 1\n")]),
}
DAMAGE = [
    lambda text: text.replace("<<<<<<<", "<<<"),
    lambda text: text.replace(">>>>>>>", ">>>"),
    lambda text: text.replace("<<<<<<<", "<<<").replace(">>>>>>>", ">>>"),
    lambda text: text.replace("<<<<<<<", "**<<<<<<<"),
    lambda text: text.replace("=======\n", ""),
    lambda text: text[: text.rindex(">>>>>>>")],
    lambda text: textwrap.indent(text, "> "),
]


@st.composite
def replies(draw):
    """A reply, the files that it asks for, and whether it is beyond doubt."""
    parts, wanted, clear = [], dict(FILES), True
    if draw(st.booleans()):
        parts.append(f"draft.py\n{whole()}No.</think>")
    for name in draw(st.lists(st.sampled_from(sorted(CHANGES)), min_size=1, unique=True)):
        wanted[name], blocks = CHANGES[name]
        forms = NAMING if name in FILES else NAMING[:7]
        heading, block = draw(st.sampled_from(forms)).format(name), draw(st.sampled_from(blocks))
        match draw(st.integers(0, 7)):
            case 0:
                heading, clear = draw(st.sampled_from(NO_NAMES)), False
            case 1:
                block, clear = draw(st.sampled_from(DAMAGE))(block), False
        margin = draw(st.sampled_from(["", "", "   ", "\t"]))
        parts.append(draw(st.sampled_from(["", "Next, a change.\n\n", "---\n"])))
        parts.append(textwrap.indent(f"{heading}\n{block}", margin))
    return "".join(parts).replace("\n", draw(st.sampled_from(["\n", "\r\n"]))), wanted, clear


@settings(max_examples=300)
@given(replies())
def test_a_reply_is_applied_whole_or_not_at_all(case):
    reply, wanted, clear = case
    assert after(reply) in ([wanted] if clear else [wanted, FILES, None])


WORDS = "Here is the new updated file code for Solution solver.py np.sort 1. - ** ` : . --- #"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS.split(), "\n"]), max_size=7))
def test_no_reply_makes_a_file_out_of_its_prose(words):
    heading = " ".join(words)
    made = set(after(f"{heading}\n{whole()}") or FILES) - set(FILES)
    alone = {line.strip() for line in heading.split("\n")}

    assert all(name == "np.sort" or name in alone for name in made)
    assert not made & {"Here", "Solution", "1.", "-", "**", "---", "code", "file", "the", "is"}


def notebook(*cells, **more):
    return json.dumps({"cells": cells, "metadata": more, "nbformat": 4}, indent=1) + "\n"


def cell(source, output=None):
    outputs = [{"output_type": "display_data", "data": {"image/png": output}}] if output else []
    return {"cell_type": "code", "outputs": outputs, "source": [source]}


PLOT = "iVBOR" * 70_000
PICTURE = {"attachments": {"a.png": PLOT}, "cell_type": "markdown", "source": ["Look"]}
BOOK = {"n.ipynb": notebook(PICTURE, cell("x = 1", PLOT), cell("show(x)", "TWO"), widgets=PLOT)}


def test_a_notebook_is_shown_without_its_outputs():
    files = {"n.ipynb": BOOK["n.ipynb"].encode()}
    shown = editable_texts(files, lambda name: True, 2000)["n.ipynb"]

    assert "x = 1" in shown and "iVBOR" not in shown and "TWO" not in shown


def test_an_edit_of_a_notebook_changes_only_its_lines():
    edited = after("n.ipynb\n" + search('"x = 1"\n', '"x = 2"\n'), BOOK)

    assert edited == {"n.ipynb": BOOK["n.ipynb"].replace("x = 1", "x = 2")}
    assert after("n.ipynb\n" + search('"x = 1"\n', "x = 2\n"), BOOK) is None


def test_outputs_follow_their_cells_when_a_notebook_is_sent_whole():
    words = {"cell_type": "markdown", "source": ["Look"]}
    sent = notebook(cell("import os"), cell("show(x)"), cell("x = 10"), words)
    kept = [cell("import os"), cell("show(x)", "TWO"), cell("x = 10", PLOT), PICTURE]

    assert after(f"n.ipynb\n{whole(sent)}", BOOK) == {"n.ipynb": notebook(*kept, widgets=PLOT)}

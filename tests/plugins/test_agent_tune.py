import json
import math
import statistics
from collections.abc import Sequence
from random import Random

import attrs
import pytest
from hypothesis import given, strategies as st

import kapso
from kapso.testing import AgentContract
from kapso_agent_tune import TuneAgent
from kapso_agent_tune.markers import read_markers, rewrite
from support import make_repo, snapshot, write_files

TUNE = TuneAgent()


class TestContract(AgentContract):
    @pytest.fixture
    def agent(self):
        return TuneAgent()


def run(workdir, agent=TUNE, **fields):
    fields.update(role="implement", prompt="", workdir=workdir, scratch_dir=workdir.parent)
    return agent.run(kapso.AgentRequest(**fields))


def probe(files, editable=()):
    files = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    return TUNE.availability(kapso.AgentProbe(files=files, editable=editable))


def climb(folder, text, loss, steps, seed=0, direction="minimize"):
    """Always step from the best. Returns the values, loss and state of each candidate."""
    sign = 1 if direction == "minimize" else -1
    path = write_files(folder, {"p": text}) / "p"
    least, parent = loss(*(t.value for t in TUNE.tunables(folder))), {}
    objective = kapso.Objective(direction=direction, baseline_score=sign * least)
    history, trail = [], []
    for node_id in range(steps):
        path.write_text(text)
        result = run(
            folder, seed=seed * 999 + node_id, history=history, objective=objective, **parent
        )
        state = json.loads(json.dumps(kapso.unstructure(result.state)))
        if state is None:
            break
        state, values = kapso.structure(state, TUNE.State), [t.value for t in TUNE.tunables(folder)]
        lost = loss(*values)
        history.append(
            kapso.Attempt(
                node_id=node_id,
                parent_node_id=parent.get("parent_node_id"),
                score=None if lost == math.inf else sign * lost,
                state=state,
            )
        )
        trail.append((tuple(values), lost, state))
        if lost < least:
            least, text = lost, path.read_text()
            parent = {"parent_node_id": node_id, "parent_state": state}
    return trail


@pytest.mark.parametrize(
    ("line", "value", "new", "expected"),
    [
        ("A = 0.5  # tune: 0..4", 0.5, 2, "A = 2.0  # tune: 0..4"),
        ("n = 3 #TUNE:1 .. 9", 3, 7, "n = 7 #TUNE:1 .. 9"),
        ("n = 3 # tune: int 1..9", 3, 7, "n = 7 #"),
        ("x = 1 # tune: 0..2 float", 1.0, 0.5, "x = 0.5 #"),
        ("x = 1 # tune: 0.0..2", 1.0, 0.5, "x = 0.5 #"),
        ("lr: 1e-3 # tune: 1e-6..1e-1 log", 0.001, 1e-5, "lr: 0.00001 #"),
        ("eps: 1e-15 # tune: log 1e-30..1", 1e-15, 1e-20, "eps: 1.0e-20 #"),
        ("n = 10_000 # tune: 1_000..1e6 (log, int)", 10000, 2000, "n = 2000 #"),
        ("const float k2[3] = -.5f; // tune: -1..1", -0.5, 0.25, "const float k2[3] = 0.25f; //"),
        ("let x = 0.5_f32; /// tune: -1..1", 0.5, -1, "let x = -1.0_f32; ///"),
        ("y = x-2 % tune: 1..5", 2, 3, "y = x-3 %"),
        ("LIMIT 10 -- tune: 1..50", 10, 20, "LIMIT 20 --"),
        ("(def n 4) ;; tune: 1..8", 4, 5, "(def n 5) ;;"),
        ("  gap: 4px; /* tune: 0..8 */ top: 1px;", 4, 0, "  gap: 0px; /* tune: 0..8 */ top: 1px;"),
        ("<h2>4</h2> <!-- tune: 1..8 -->", 4, 8, "<h2>8</h2> <!-- tune: 1..8 -->"),
        ("#define N 4 // tune: 1..8", 4, 8, "#define N 8 //"),
        ("x = 0.5  # was 0.3  # tune: 0..1  # noqa", 0.5, 1, "x = 1.0  # was 0.3"),
        ('f("a #1", 2)  # tune: 1..3', 2, 3, 'f("a #1", 3)'),
        ('FIT = "best"  # tune: first | best', "best", "first", 'FIT = "first"  #'),
        ('FIT = "a, b"  # tune: ["a, b", "c"]', '"a, b"', '"c"', 'FIT = "c"  #'),
        ('FIT = \'a\'  # tune: "a" | "b"', "a", "b", "FIT = 'b'  #"),
        ("best = max  # tune: {best, max}", "max", "best", "best = best  #"),
        ("on = True  # tune: True|False", "True", "False", "on = False  #"),
        ("b = 16  # tune: 1, 6, 16, 1.6", "16", "1.6", "b = 1.6  #"),
        ("CFLAGS = -O2 -g # tune: -O2 | -O3", "-O2", "-O3", "CFLAGS = -O3 -g #"),
    ],
)
def test_a_marker_in_any_comment_style_finds_and_replaces_its_literal(line, value, new, expected):
    (tunable,) = read_markers("f", line)
    assert (tunable.value, type(tunable.value)) == (value, type(value))
    assert rewrite(line, {tunable: new}).startswith(expected)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x = 1 # tune:", "cannot read the marker"),
        ("x = 1 # tune: 0-4", "cannot read the marker '0-4'"),
        ("x = 1 # tune: 0...4", "cannot read the marker"),
        ("x = 1 # tune: 1..4 lgo", "cannot read the marker"),
        ("x = 1 # tune: 0,5..1,5", "cannot read the marker"),
        ("x = 1 # tune: 4..0", "from a lower to a higher"),
        ("x = 1 # tune: 0..4 log", "above zero"),
        ("x = 1 # tune: 0..1e999", "too large"),
        ("x = 1.5 # tune: 0..4 int", "whole numbers"),
        ("x = 9 # tune: 0..4", "9, the last number before the marker, is outside 0..4"),
        ("x1 = y # tune: 0..4", "no number before the marker"),
        ("x = 0x10 # tune: 0..40", "not a decimal number"),
        ("y = x-2 // tune: -5..5", "Put a space"),
        ("x = c # tune: a | b", "none of the choices"),
        ("x = -1 # tune: 1 | 2", "none of the choices"),
        ("# tune: 0..4", "stands alone"),
        ("f(1, /* tune: 0..4 */ 2 /* tune: 0..4 */)", "two markers"),
    ],
)
def test_a_malformed_marker_is_named_by_file_and_line_and_nothing_is_written(tmp_path, line, cause):
    files = {"a.py": "ok = 1.0 # tune: 0..4\n", "src/b.py": f"\r\n{line}\r\n"}
    before = snapshot(write_files(tmp_path, files))
    availability, error = probe(files), run(tmp_path).error
    assert not availability.usable and availability.message == error
    assert error.startswith("src/b.py, line 2: ") and cause in error
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "line",
    [
        "# Tune: a guide, in short",
        "# OLD = 0.5  # tune: 0..4",
        "Write `ALPHA = 0.5  # tune: 0..4` to mark a value.",
        'print("x = 1 # tune: 0..4")',
        "print('x = a # tune: a | b')",
    ],
)
def test_talk_about_markers_is_no_marker(line):
    assert not list(read_markers("f", line))


@given(
    st.sampled_from([b"", b"\xef\xbb\xbf"]),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.binary(max_size=30).filter(lambda data: b"\0" not in data),
    st.floats(-1e30, 1e30),
)
def test_all_but_the_literal_stays_byte_for_byte(tmp_path_factory, bom, newline, other, value):
    folder = tmp_path_factory.mktemp("checkout")
    head, tail = bom + other + newline + b"x = ", b"\t# tune: -1e30..1e30 " + newline + other
    write_files(folder, {"f": head + b"0.5" + tail})
    (folder / "f").chmod(0o755)
    TUNE.write(folder, {TUNE.tunables(folder)[0]: value})
    data = (folder / "f").read_bytes()
    assert float(data.removeprefix(head).removesuffix(tail)) == value
    assert TUNE.tunables(folder)[0].value == value
    assert (folder / "f").stat().st_mode & 0o777 == 0o755


def test_a_change_is_described_by_its_variable_or_else_by_its_line(tmp_path):
    lines = ["DEPTH: int = 1", '"width": 1,', "f(1)", "n = 1", "n = 1"]
    write_files(tmp_path, {"a": "".join(f"{line} # tune: 0..4\n" for line in lines)})
    said = TUNE.write(tmp_path, dict(zip(TUNE.tunables(tmp_path), [2, 3, 4, 0, 1], strict=True)))
    assert said == "Changed DEPTH from 1 to 2, width from 1 to 3, a:3 from 1 to 4, a:4 from 1 to 0."


def test_write_refuses_a_value_that_the_marker_does_not_allow(tmp_path):
    before = snapshot(write_files(tmp_path, {"a": "1 # tune: 0..4", "b": "1 # tune: 0..4"}))
    with pytest.raises(ValueError, match="b:1 does not allow 5"):
        TUNE.write(tmp_path, dict(zip(TUNE.tunables(tmp_path), [2, 5], strict=True)))
    assert snapshot(tmp_path) == before


def test_it_is_usable_only_with_a_marker_in_an_editable_file():
    files = {"a.py": "x = 1 # tune: 0..4", "b.py": "", "kapso_evaluation/e": "1 # tune: bad"}
    assert probe(files) == kapso.Availability(True, "free; 1 marked value")
    refusal = probe(files, editable=("b.py",))
    assert not refusal.usable and "ALPHA = 0.5  # tune: 0..4" in refusal.message


def test_input_past_a_limit_or_in_utf_16_is_refused_with_the_reason():
    line = "x = 1 # tune: 0..4\n"
    assert "Save it as UTF-8" in probe({"a": line.encode("utf-16")}).message
    assert "more than 1000 markers" in probe({"a": line * 1001}).message
    assert "up to 1 MiB" in probe({"a": line + " " * 2**20}).message
    assert "at most 2000 characters" in probe({"a": " " * 2000 + line}).message


def test_untracked_linked_binary_and_uneditable_files_are_left_alone(tmp_path):
    line = "x = 1.0 # tune: 0..4\n"
    outside = write_files(tmp_path, {"outside.py": line}) / "outside.py"
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "link.py").symlink_to(outside)
    repo = make_repo(tmp_path / "repo", {"a.py": line, "b.txt": line, "c.py": line + "\0"})
    write_files(repo, {"venv/d.py": line})
    assert [tunable.name for tunable in TUNE.tunables(repo, ["*.py"])] == ["a.py:1"]


BOWL = "".join(f"x{i} = -3.0 # tune: -5..5\n" for i in range(4))


def bowl(*values):
    return sum((value - 0.7 * index + 1) ** 2 for index, value in enumerate(values))


def test_it_comes_far_closer_to_an_optimum_than_random_search(tmp_path):
    random = Random(0)
    drawn = min(bowl(*(random.uniform(-5, 5) for _ in range(4))) for _ in range(60))
    found = [min(loss for _, loss, _ in climb(tmp_path, BOWL, bowl, 60, seed)) for seed in range(3)]
    assert statistics.median(found) < drawn / 100


def test_it_finds_a_rate_an_integer_and_a_choice_beside_a_region_that_fails(tmp_path):
    text = "0.5 # tune: 1e-6..1 log\n3 # tune: 1..40\na # tune: a | b | c\n"

    def loss(rate, depth, kind):
        misses = abs(math.log10(rate) + 4) + abs(depth - 17) / 10 + (kind != "c")
        return math.inf if depth > 25 else misses

    (rate, depth, kind), _, _ = min(climb(tmp_path, text, loss, 80), key=lambda step: step[1])
    assert (rate, depth, kind) == (pytest.approx(1e-4, rel=0.2), 17, "c")


def test_a_seed_fixes_the_search_whatever_the_direction_and_scale_of_the_score(tmp_path):
    def points(*arguments):
        return [values for values, _, _ in climb(tmp_path, BOWL, *arguments)]

    first = points(bowl, 12, 1)
    assert first == points(lambda *x: 1e9 * bowl(*x), 12, 1, "maximize")
    assert first != points(bowl, 12, 2)


def test_the_step_shrinks_at_an_optimum_and_grows_on_a_plateau(tmp_path):
    def steps(loss):
        return [state.step for _, _, state in climb(tmp_path, "0.0 # tune: -1..1", loss, 3)]

    shrinking, growing = steps(abs), steps(lambda x: 1.0)
    assert 0.2 == shrinking[0] > shrinking[1] > shrinking[2]
    assert 0.2 == growing[0] < growing[1] < growing[2]
    assert run(tmp_path, TuneAgent({"step": 0.01})).state.step == 0.01


def test_it_tries_each_combination_once_and_then_changes_nothing(tmp_path):
    text = "1 # tune: 1..8\na # tune: a | b | c\n"
    points = [values for values, _, _ in climb(tmp_path, text, lambda n, _: abs(n - 2), 40)]
    assert len(points) == len({*points} - {(1, "a")}) == 23


def test_history_of_other_markers_is_not_mistaken_for_its_own(tmp_path):
    state = climb(tmp_path, BOWL, bowl, 1)[0][2]
    write_files(tmp_path, {"p": "1 # tune: 1..2"})
    history = [kapso.Attempt(node_id=0, parent_node_id=None, score=1.0, state=state)]
    result = run(tmp_path, parent_node_id=0, parent_state=state, history=history)
    assert (result.text, result.usage.cost) == ("Changed p:1 from 1 to 2.", 0)


def test_a_call_looks_at_a_bounded_part_of_a_long_history(tmp_path):
    state, read = climb(tmp_path, BOWL, bowl, 1)[0][2], []

    class History(Sequence):
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            if isinstance(index, slice):
                return [self[i] for i in range(len(self))[index]]
            read.append(index)
            own = attrs.evolve(state, point=(index / 1e5, 0, 0, 0))
            return kapso.Attempt(node_id=index, parent_node_id=0, score=1 / index, state=own)

    assert run(tmp_path, parent_node_id=0, parent_state=state, history=History()).error is None
    assert len(read) <= 256

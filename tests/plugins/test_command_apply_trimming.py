"""How `apply --trim` takes a diff apart, and what its search finds on drawn measurements."""

import random
import runpy
import statistics
from pathlib import Path

import pygit2
import pytest
from hypothesis import given, strategies as st

from kapso_command_apply.gauges import Trimmer
from kapso_command_apply.parts import Parts
from kapso_command_apply.search import union
from support import ROOT

BENCHMARK = runpy.run_path(str(ROOT / "contrib/benchmarks/trimming.py"))
World, simulate = BENCHMARK["World"], BENCHMARK["simulate"]
FILE, PROGRAM, LINK = 0o100644, 0o100755, 0o120000


class Diff:
    """Two trees, each from paths to a content or to a content and a mode."""

    def __init__(self, old, new):
        self.repo = pygit2.init_repository(Path("objects.git"), bare=True)
        self.old, self.new = self.tree(old), self.tree(new)
        self.parts = Parts(self.repo, self.old, self.new)

    def tree(self, files):
        index = pygit2.Index()
        for path, file in files.items():
            content, mode = file if isinstance(file, tuple) else (file, FILE)
            index.add(pygit2.IndexEntry(path, self.repo.create_blob(content), mode))
        return str(index.write_tree(self.repo))

    def only(self, *words):
        """The tree with the parts whose descriptions have one of these words."""
        every = union(self.parts.hunks)
        chosen = (n for n in every if any(word in self.parts.parts[n].what for word in words))
        return self.parts.tree(frozenset(chosen))

    def text(self, *words):
        return next(iter(self.repo[self.only(*words)])).data.decode()


LINES = [b"a = 1\n", b"b = f(\n", b")\n", b"    c\n", b"# why\n", b"\n", b"d\r\n", b"\xff", b"e\r"]
TEXTS = st.lists(st.sampled_from(LINES), max_size=10).map(b"".join)
FILES = st.dictionaries(
    st.sampled_from(["a.py", "b.py", "c/d.txt"]),
    st.tuples(TEXTS | st.just(b"\0"), st.sampled_from([FILE, FILE, PROGRAM, LINK])),
)


@given(FILES, FILES)
def test_all_parts_give_the_new_tree_and_none_the_old(old, new):
    diff = Diff(old, new)
    assert diff.parts.tree(union(diff.parts.hunks)) == diff.new
    assert diff.parts.tree(frozenset()) == diff.old


def test_a_rename_a_mode_line_endings_and_an_edit_are_apart():
    text = "".join(f"line {n} of a file that is long enough\n" for n in range(20))
    edited = text.replace("line 3", "third")
    diff = Diff({"a": text}, {"b": (edited.replace("\n", "\r\n"), PROGRAM)})
    assert diff.only("renamed") == diff.tree({"b": text})
    assert diff.only("mode") == diff.tree({"a": (text, PROGRAM)})
    assert diff.only("third") == diff.tree({"a": edited})
    assert diff.only("endings") == diff.tree({"a": text.replace("\n", "\r\n")})


def test_a_file_and_a_folder_of_one_name_are_never_built_together():
    diff = Diff({"a": "1\n"}, {"a/b": "something else\n"})
    assert diff.only("new file") is None and diff.only("deleted") == diff.tree({})


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_line_added_after_a_last_one_without_an_ending_stands_alone(ending):
    diff = Diff({"f": f"a{ending}b"}, {"f": f"a{ending}b{ending}more"})
    assert diff.text("more") == f"a{ending}b{ending}more"


def test_a_hunk_is_cut_between_statements_and_each_keeps_its_comment():
    used = "# Fits the cache.\nsize = max(\n    64,\n)\n"
    unused = "# Later.\nif debug:\n    log()\nelse:\n    pass\n"
    diff = Diff({"f.py": "size = max(8)\n"}, {"f.py": f"FLAG = 1\n{used}{unused}"})
    assert len(diff.parts.hunks) == 1
    assert diff.text("size") == used
    assert diff.text("debug") == f"size = max(8)\n{unused}"


def test_replaced_code_does_not_come_back_beside_what_replaced_it():
    old = "def f(xs):\n    total = 0\n    for x in xs:\n        total += x\n    return total\n"
    diff = Diff({"f.py": old}, {"f.py": "def f(xs):\n    unused = 1\n    return sum(xs)\n"})
    assert diff.text("sum") == "def f(xs):\n    return sum(xs)\n"


def test_a_comment_in_a_hunk_of_its_own_goes_with_the_code_it_is_about():
    body = "    a()\n" * 6
    old = f"def f():\n{body}    slow()\n\n\nx = 1\n"
    documented = f'def f():\n    """Uses a table."""\n{body}    fast()\n\n\n'
    diff = Diff({"f.py": old}, {"f.py": f"{documented}# a stray remark\nx = 1\n"})
    assert diff.text("fast") == f"{documented}x = 1\n"
    assert "table" not in diff.text("stray")


@pytest.mark.parametrize("world", [World(), World(workers=4), World(beside=2)])
def test_four_of_forty_are_found_within_fifty_evaluations(world):
    for seed in range(30):
        removed, gain, evaluations = simulate(world, seed)
        assert (removed, gain) == (1, 1) and evaluations <= 50


def test_useless_changes_that_need_each_other_go_together():
    assert {simulate(World(pairs=3), seed)[:2] for seed in range(10)} == {(1, 1)}


@pytest.mark.parametrize("workers", [1, 4])
def test_one_of_two_changes_that_do_the_same_good_stays(workers):
    class Either:
        def admit(self, kept):
            return (float(bool(kept & {2, 37})),)

    found = Trimmer(Either(), [frozenset([n]) for n in range(40)], [], workers).exact()
    assert [worth for _, worth in found.changes] == [1]


def test_under_noise_the_gain_is_kept_and_the_rest_goes():
    removed, gain, _ = zip(*(simulate(World(noise=3), seed) for seed in range(8)), strict=True)
    assert statistics.mean(removed) > 0.95 and min(gain) >= 0.95


def test_many_losses_that_noise_hides_do_not_add_up():
    world = World((40, 30, *(1.5,) * 20), noise=3)
    assert statistics.mean(simulate(world, seed)[1] for seed in range(3)) >= 0.95


def test_nothing_is_dropped_where_noise_allows_no_evidence():
    assert simulate(World(noise=100), 0) == (0, 1, 25)


@pytest.mark.slow
def test_a_change_that_noise_kept_is_not_called_needed():
    outcomes = []
    for seed in range(100):
        diff = BENCHMARK["Diff"](World((100,), noise=8), seed)
        hunks = [frozenset(diff.worths), frozenset([-1])]
        found = Trimmer(diff, hunks, []).noisy(1100, 100)
        outcomes.append("dropped" if len(found.changes) == 1 else found.note or "needed")
    assert "needed" not in outcomes and outcomes.count("dropped") >= 95


@pytest.mark.parametrize("seed", range(5))
def test_under_noise_keep_drops_a_long_small_gain_and_holds_the_share(seed):
    worths, lines = [70, 25, 5], [2, 100, 400]

    class Noisy(BENCHMARK["Judged"]):
        def admit(self, kept):
            return self.measure(kept, 0, False)

        def measure(self, kept, number, again):
            noise = random.Random(f"{seed} {sorted(kept)} {number} {again}").gauss(0, 2)
            return (sum(worths[n] for n in kept) + noise,)

    trimmer = Trimmer(Noisy(), [frozenset([n]) for n in range(3)], [])
    found = trimmer.noisy(100, 100, 10)
    found = trimmer.keeping(found, lambda some: sum(lines[n] for n in some), 10, noisy=True)
    assert union(change for change, _ in found.changes) == {0, 1} and found.loss_bound <= 10

"""Works out which paths and Python modules a shell command names."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise, product, takewhile

from kapso_judge_standard.tasks import Task, definition_of
from kapso_plugin_support.projects.tests import TASK_FILES

_HERE = re.compile(r"\$PWD/|\$\{PWD\}/|\$\(pwd\)/")
_RUNS_NEXT = re.compile(
    r"[(;|&`]+|(ba|z)?sh|(python|pypy)[\d.]*|node|tsx|ruby|perl|php|lua|julia|Rscript|pytest|run"
    r"|source|env|exec|time"
)
_TEST = re.compile(r"(^|[/_.])tests?($|[/_.])")
_PYTEST_OPTION = re.compile(
    r"(?:-c |--config-file |.* --config-file=)(?P<settings>.+)|(?:-p |.* -p)(?P<plugin>[\w.]+)"
)
_MAX_NESTING = 3
_IN_FOLDER = ("-C", "--prefix", "--dir", "--cwd")
_ENDINGS = ("", ".py", ".js", "/index.js", "/__main__.py")
_RUNNERS = "unittest|nose2|jest|vitest|mocha|ava|ctest|rspec|phpunit"
_TOOLS = "go|cargo|npm|pnpm|yarn|bun|deno|node|make|just|mvnw?|gradlew?|dotnet|mix|swift|manage.py"

TEST_RUNNER = re.compile(
    rf"(?<![\w.-])(?:{_RUNNERS}|(?:{_TOOLS})(?: [^;&|\n]*)? (?:--)?(?:tests?|nextest|bench))"
    r"(?![\w./])"
)
"""Finds, in a command, one other than pytest."""
PYTEST = re.compile(r"(?:-m)?py\.?test(?:-[0-9.]+)?")


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command.replace("\\\n", ""), posix=True, punctuation_chars="();<>|&`")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # an open quote, as in a comment or a here-document
        return re.split(r"[\s'\"();<>|&`]+", command)


class Names:
    """What some commands name. The paths are normalized, and need not exist.

    Of the commands in `scripts_only`, it takes the scripts and tests that they run. Their other
    arguments are too often the very file to improve, as in `ruff check solve.py`. Of the tasks
    that `files` define, it takes only what measures by its name.
    """

    def __init__(
        self, commands: Iterable[str], scripts_only: Collection[str], files: Mapping[str, bytes]
    ) -> None:
        self._files = files
        self.tasks: dict[Task, tuple[str, ...]] = {}
        """Each with its commands."""
        self.paths: set[str] = set()
        self.modules: set[str] = set()
        """The top-level names of the modules that are run with `-m`."""
        self.words: set[str] = set()
        """The last part of every word, among which are the programs that run."""
        for command in commands:
            self._read(_HERE.sub("./", command), command not in scripts_only, ["."], 0)

    def _read(self, command: str, everything: bool, folders: list[str], depth: int) -> None:
        words, runs_next = _words(command), True
        in_pytest = False
        self._read_tasks(words, folders)
        for before, word in zip(["", *words], words, strict=False):
            self.words.add(name := posixpath.basename(word))
            if in_pytest and (option := _PYTEST_OPTION.fullmatch(f"{before} {word}")):
                self._add([option["settings"]], folders)
                if option["plugin"]:
                    self._add_module(option["plugin"], folders)
            in_pytest = bool(PYTEST.fullmatch(name)) or (in_pytest and word[:1] not in ";|&")
            if before == "cd":
                folders = [*folders, posixpath.join(folders[-1], word)]
            elif before == "-m":
                self._add_module(word, folders)
            elif before not in (">", ">>", "&>", ">|"):
                if everything or runs_next or _TEST.search(word):
                    # Also the file in `--config=file` and in pytest's `file::test`.
                    self._add([word, word.partition("=")[2], word.partition("::")[0]], folders)
                if depth < _MAX_NESTING and re.search(r"[\s(`]", word):
                    self._read(word, everything, folders, depth + 1)
            if not re.match(r"-|\w+=", word):
                runs_next = bool(_RUNS_NEXT.fullmatch(name))

    def _read_tasks(self, words: list[str], folders: list[str]) -> None:
        for place, (before, word) in enumerate(zip(["", *words], words, strict=False)):
            if before == "cd":
                folders = [*folders, posixpath.join(folders[-1], word)]
            if (program := posixpath.basename(word)) in TASK_FILES:
                rest = [*takewhile(lambda each: each[:1] not in ";|&<>)", words[place + 1 :])]
                moves = [path for option, path in pairwise(rest) if option in _IN_FOLDER]
                names = [w for w in rest if w not in moves and not re.match(r"-|\w+=|\d+$", w)]
                own = [posixpath.join(folders[-1], *moves)] if moves else folders
                for folder, name in product(own, names or [""]):
                    self._add_task(Task(program, posixpath.normpath(folder), name))

    def _add_task(self, task: Task) -> None:
        if task not in self.tasks and any(found := definition_of(task, self._files)):
            self.tasks[task] = found.commands
            self._add((w + ending for w in found.scripts for ending in _ENDINGS), [task.folder])
            for command in found.commands:
                words = _words(re.sub(r"\$[({]MAKE[)}]", "make", command))
                self.words.update(map(posixpath.basename, words))
                self._read_tasks(words, [task.folder])

    def _add_module(self, module: str, folders: list[str]) -> None:
        self.modules.add(module.partition(".")[0])
        stem = module.replace(".", "/")
        self._add([f"{stem}.py", f"{stem}/__main__.py"], [*folders, "src"])

    def _add(self, paths: Iterable[str], folders: list[str]) -> None:
        for path in filter(None, paths):
            self.paths.update(posixpath.normpath(posixpath.join(f, path)) for f in folders)

"""Makes a commit in which the files that a candidate may edit are ruined."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

import kapso
from kapso.probing import probes_of
from kapso_plugin_support.projects.tests import RUBBISH as RUBBISH, SCAFFOLDING


class _Files(Mapping[str, bytes]):
    """A commit's regular files, read on demand."""

    def __init__(self, repository: pygit2.Repository, index: pygit2.Index) -> None:
        self._repository = repository
        regular = (FileMode.BLOB, FileMode.BLOB_EXECUTABLE)
        self._ids = {str(entry.path): entry.id for entry in index if entry.mode in regular}

    def __getitem__(self, path: str) -> bytes:
        return self._repository[self._ids[path]].read_raw()

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)


def _editable(view: kapso.CampaignView, files: Mapping[str, bytes]) -> list[str]:
    """The files whose change the campaign's own judge would let through."""
    settings = view.settings
    assert settings.evaluator
    evaluator = kapso.build_plugin("evaluator", settings.evaluator)
    judge = kapso.build_plugin("judge", settings.judge)
    staged = (kapso.build_plugin("evaluator", stage.spec) for stage in settings.stages)
    commands = [command for each in (evaluator, *staged) for command in each.commands()]
    probed = tuple(
        command for probe in probes_of(settings).values() for command in probe.commands()
    )
    survey = kapso.Survey(
        settings=settings,
        files=files,
        commands=(*commands, *settings.check, *probed),
        probe_commands=probed,
        protected=(*evaluator.protected(), *(f"/{path}/" for path in view.origin.submodules)),
        source=Path(view.origin.folder) if view.origin.folder else None,
    )
    judge.prepare(survey)
    unmeasured = kapso.EvaluationResult(error="Not measured.")

    def admitted(path: str) -> bool:
        trial = kapso.Trial(
            node_id=0,
            seed=0,
            objective=view.objective,
            changes=(kapso.Change(path, "modified"),),
            files=files,
            leader=None,
            check=lambda: unmeasured,
            measure=lambda _: unmeasured,
        )
        return bool(judge.assess(trial).outcome != "rejected")

    return list(filter(admitted, files))


def break_editable_files(
    view: kapso.CampaignView, link_to: Path | None = None
) -> tuple[str, list[str]]:
    """The commit, which is written into the campaign's repository, and the paths that it broke.

    With `link_to`, each of them is a link to that file.
    """
    repository = pygit2.Repository(str(view.path))
    baseline, index = repository[view.baseline_commit].peel(pygit2.Commit), pygit2.Index()
    index.read_tree(baseline.tree)
    paths = _editable(view, _Files(repository, index))
    scaffolding = SCAFFOLDING.split()
    paths = [path for path in paths if not kapso.matches(path, scaffolding)] or paths
    rubbish = repository.create_blob(bytes(link_to) if link_to else RUBBISH)
    for path in paths:
        index.add(pygit2.IndexEntry(path, rubbish, FileMode.LINK if link_to else index[path].mode))
    tree, author = index.write_tree(repository), baseline.author
    commit = repository.create_commit(None, author, author, "Break\n", tree, [baseline.id])
    return str(commit), paths

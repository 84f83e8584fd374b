"""Opens a campaign for measuring, also while another process runs it."""

import contextlib
from collections.abc import Iterator

import pygit2

import kapso
from kapso.folders import temporary_folder
from kapso.repositories import open_repository
from kapso.variants import Variants

_ONLY_MEASURING = ("role_agents", "reporters", "cost_budget", "time_budget", "target")


@contextlib.contextmanager
def held(runner: kapso.Kapso, view: kapso.CampaignView, node_id: int) -> Iterator[Variants]:
    """A campaign that is running is measured in a copy, which is then thrown away."""
    with contextlib.ExitStack() as stack:
        try:
            variants = stack.enter_context(runner.variants(view.path, node_id))
        except kapso.CampaignInUseError:
            copy = stack.enter_context(temporary_folder()) / "campaign"
            overrides = ["coding_agent=none", *(f"{key}=null" for key in _ONLY_MEASURING)]
            runner.fork(view.path, output=copy, iterations=0, overrides=overrides)
            variants = stack.enter_context(runner.variants(copy, node_id))
        yield variants


def adopt(variants: Variants, repository: str, commit: str) -> str:
    """A commit in the campaign with the files of one in another repository."""

    def copy(entry: pygit2.Object) -> None:
        if entry.type != pygit2.enums.ObjectType.COMMIT and entry.id not in campaign:
            for child in entry if isinstance(entry, pygit2.Tree) else ():
                copy(child)
            campaign.odb.write(entry.type, entry.read_raw())

    try:
        campaign = open_repository(variants.repository)
        copy(tree := open_repository(repository)[commit].peel(pygit2.Tree))
    except (pygit2.GitError, OSError, KeyError, ValueError) as error:
        raise kapso.WorkspaceError(f"Cannot copy a commit from {repository}: {error}") from error
    return variants.write(str(tree.id))

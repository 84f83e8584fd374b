"""Opens a campaign for measuring, also while another process runs it."""

import contextlib
from collections.abc import Iterator

import kapso
from kapso.folders import temporary_folder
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

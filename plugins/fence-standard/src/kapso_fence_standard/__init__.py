"""What common tools need inside the fence, and words for a write that it denied."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import kapso
from kapso_fence_standard import builds, caches, denials

__all__ = ["StandardRules"]


class StandardRules(kapso.FenceRules):
    """Opens download caches, and gives each checkout its own build folders."""

    def adapt(
        self, fence: kapso.Fence, env: Mapping[str, str], links: Sequence[Path]
    ) -> kapso.Fence:
        fence = fence.widened(**builds.own_folders(fence, env))
        return fence if fence.mode == "off" else caches.opened(fence, env, links)

    def explain(self, fence: kapso.Fence, output: str, advise: bool) -> str | None:
        return denials.explain(fence, output, advise)

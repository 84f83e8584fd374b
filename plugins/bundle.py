"""Build hook: unpacks each plugin's wheel into the root wheel's `kapso_bundled/` folder."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder


class BundleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        bundle = Path(self.scratch.name, "kapso_bundled")
        for project in sorted(Path(self.root).glob("plugins/*/pyproject.toml")):
            builder = WheelBuilder(str(project.parent))
            for wheel in builder.build(directory=self.scratch.name, versions=["standard"]):
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(bundle)
        # Without its RECORD, no installer takes a bundled copy for one that it may remove.
        for record in bundle.glob("*.dist-info/RECORD"):
            record.unlink()
        build_data["force_include"][str(bundle)] = bundle.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

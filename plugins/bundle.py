"""Build hook: unpacks each plugin's wheel into the root wheel's `kapso_bundled/` folder."""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder

_LIBRARY = "kapso_plugin_support"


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
        # A plugin that is installed on its own may be imported before the kernel puts the bundle
        # on sys.path, and needs the shared library then. Only that may be on the path from the
        # start: pip would try to remove any bundled distribution that it saw there.
        shutil.copytree(bundle / _LIBRARY, bundle / "at-start" / _LIBRARY)
        path_file = bundle.with_suffix(".pth")
        path_file.write_text(f"{bundle.name}/at-start\n")
        for path in (bundle, path_file):
            build_data["force_include"][str(path)] = path.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

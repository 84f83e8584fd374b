"""The commands that set a campaign up: `kapso init` and `kapso doctor`.

`kapso --help` loads both modules, so they import what is heavy only inside their functions.
"""

from kapso_command_setup.doctor import doctor
from kapso_command_setup.init import init

__all__ = ["commands"]

commands = [init, doctor]

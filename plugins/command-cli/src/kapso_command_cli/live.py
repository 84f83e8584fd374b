"""The live view on a terminal."""

from kapso_command_cli.progress import Progress


class LiveProgress(Progress):
    pass

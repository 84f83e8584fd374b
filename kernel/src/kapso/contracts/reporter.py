"""The reporter contract: tell the outside what happens."""

import abc

from kapso.contracts.events import Event
from kapso.contracts.plugin import Plugin


class Reporter(Plugin, abc.ABC):
    """Gets every event of a call, in order, on a thread of its own.

    It may be slow or raise: the user is warned once, and the run goes on.
    """

    last_seconds: float = 10.0
    """How long the end of a call waits for it. After half of that it gets only the last event."""

    @abc.abstractmethod
    def report(self, event: Event) -> None: ...

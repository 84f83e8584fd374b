"""Reads Codex's events, and its record of the thread, into a call's usage and outcome."""

import contextlib
import os
import re
from datetime import date, datetime
from pathlib import Path

import attrs

import kapso
from kapso import AgentResult, Usage
from kapso_plugin_support.faults import OTHER_MODEL, Cause, Mend, cause_of, refusal
from kapso_plugin_support.prices import with_known_rates
from kapso_plugin_support.replies import parse_json
from kapso_plugin_support.results import at_limit, is_spent

LOG_IN = "Run `codex login`, or set CODEX_API_KEY to a valid key (OPENAI_API_KEY is not read)."
UPDATE = "Update it with `npm install -g @openai/codex`."
_MENDS: dict[Cause, Mend] = {
    "key": Mend(LOG_IN),
    "version": Mend(UPDATE),
    "parameter": Mend("Take that key out of Codex's `config`, or name another model.", OTHER_MODEL),
}
_RESET = re.compile(r"try again at (?:(\w+ \d+)\w\w, (\d{4}) )?(\d+):(\d+) ([AP])M", re.IGNORECASE)
_MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")


def codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def _reset_time(message: str) -> float | None:
    """The end of the minute, in local time, that a usage limit names."""
    if not (found := _RESET.search(message)):
        return None
    day, year, hour, minute, half = found.groups()
    # Not strptime, which would read the names in the user's language.
    hours = int(hour) % 12 + 12 * (half.upper() == "P")
    with contextlib.suppress(ValueError):
        on = date.today()
        if day:
            on = date(int(year), _MONTHS.index(day[:3]) // 3 + 1, int(day.split()[1]))
        return datetime(on.year, on.month, on.day, hours, int(minute)).timestamp() + 60
    return None


class Events:
    """Follows one run, and cancels `scope` once it has cost what it may."""

    def __init__(self, request: kapso.AgentRequest, prices: kapso.Prices | None) -> None:
        self.scope = kapso.StepScope(kapso.current_step())
        self.thread: str | None = None
        self._request, self._prices = request, with_known_rates(prices, "openai")
        # Codex counts over the whole conversation.
        before = (request.resume_state or {}).get("tokens", [])
        self._before = [*before, *[0] * (len(_COUNTS) - len(before))]
        self._totals = self._before
        self._usage = Usage()
        self._text, self._error, self._completed = "", "", False
        self._record: Path | None = None
        self._offset = 0

    def take(self, line: str) -> None:
        """Take in a line of output. Lines that are no known event are passed over."""
        match parse_json(line):
            case {"type": "thread.started", "thread_id": str(thread)}:
                self.thread = thread
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                self._text = text
                return  # if this is the answer, the turn is about to end by itself
            case {"type": "turn.completed", "usage": dict(totals)}:
                self._completed = True
                self._count(totals)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self._error = message
        self.catch_up()
        if is_spent(self._request, self._usage.cost) and not self._completed:
            self.scope.cancel()

    def catch_up(self) -> None:
        """Count from the thread's file, since only a turn that completes prints its usage."""
        if self.thread is None:
            return
        with contextlib.suppress(OSError, StopIteration):
            pattern = f"sessions/*/*/*/rollout-*{self.thread}.jsonl"
            self._record = self._record or next(codex_home().glob(pattern))
            with self._record.open("rb") as file:
                file.seek(self._offset)
                lines = file.read().rpartition(b"\n")[0]
            self._offset += len(lines)
            for line in lines.splitlines():
                match parse_json(line):
                    case {"payload": {"thread_token_usage": dict(totals)}}:
                        self._count(totals)
                    case {"payload": {"info": {"total_token_usage": dict(totals)}}}:
                        self._count(totals)

    def _count(self, counts: dict[str, int]) -> None:
        totals = [counts.get(name, 0) for name in _COUNTS]
        if totals > self._totals:
            self._totals = totals
            read, written, *cache = (a - b for a, b in zip(totals, self._before, strict=True))
            cost = self._prices.cost(read, written, *cache) if self._prices else None
            self._usage = Usage(cost, read, written)
            self.scope.report(self._usage)

    def outcome(self, done: kapso.ProcessResult | None) -> AgentResult:
        """How the run ended. `done` is None if `scope` ended it."""
        self.catch_up()
        state = self.thread and {"thread_id": self.thread, "tokens": self._totals}
        ended = AgentResult(text=self._text, usage=self._usage, resume_state=state)
        if self._completed:
            return ended
        if done is None:
            return at_limit(self._request, ended, "Codex stopped at its cost limit.")
        if done.timed_out:
            return attrs.evolve(ended, error=f"Codex {done.failure}.", failure="timeout")
        # A request that was turned away cost nothing.
        refused = attrs.evolve(ended, usage=Usage(0)) if self._totals == self._before else ended
        retry_at = _reset_time(self._error)
        # A limit with an end passes, whatever plan its words advertise.
        if cause := "limit" if retry_at else cause_of(self._error):
            return refusal(f"Codex was refused: {self._error}", cause, _MENDS, refused, retry_at)
        message = f"Codex {done.failure or 'gave no answer'}. {self._error or done.stderr.strip()}"
        if done.returncode > 0 and self.thread is None:  # no task will fare better
            mend = Mend(f"Check the agent's `config` and Codex's settings. {UPDATE}")
            return refusal(message, "version", {"version": mend}, refused)
        return refusal(message, None, {}, ended)

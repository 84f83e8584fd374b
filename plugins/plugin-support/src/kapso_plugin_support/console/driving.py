"""Holds the terminal for the length of a call: signals, progress and the closing summary."""

import contextlib
import os
import queue
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

import kapso
from kapso_plugin_support.console import summary
from kapso_plugin_support.console.progress import Progress
from kapso_plugin_support.console.terminal import count, is_terminal, labelled, say, say_json

INTERRUPTED = 130
_PATIENCE = 5
"""Seconds that a stop has before a further signal ends the process outright."""


@contextlib.contextmanager
def stopping_on_signals(
    progress: Progress, scope: kapso.StepScope | None = None
) -> Iterator[kapso.StopToken]:
    """The first Ctrl-C lets running steps finish; a second, SIGTERM or SIGHUP cuts them off.

    `scope` is for work that keeps nothing: with one, the first signal cuts off both.
    """
    token, cut_at = kapso.StopToken(), None
    # A handler may interrupt a write, so another thread does the telling.
    news: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def handle(number: int, _: Any) -> None:
        nonlocal cut_at
        if not scope and number == signal.SIGINT and not token.requested:
            token.stop()
            news.put("Stopping once the running steps end. Press Ctrl-C again to stop them now.")
        elif cut_at is None:
            cut_at = time.monotonic()
            token.stop(now=True)
            if scope:
                scope.cancel()
            news.put("Stopping now.")
        elif time.monotonic() - cut_at > _PATIENCE:
            news.put("")

    def tell() -> None:
        while (text := news.get()) is not None:
            if not text:  # a plugin does not return, and a campaign outlives any kill
                progress.close()
                say("Gave up waiting. `kapso status` says how to go on.", err=True)
                os._exit(INTERRUPTED)
            progress.tell(text)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    teller = threading.Thread(target=tell, name="kapso-signals", daemon=True)
    teller.start()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        stack.callback(teller.join)
        stack.callback(news.put, None)
        yield token


@contextlib.contextmanager
def attended(
    config: str | None = None, live: bool = True
) -> Iterator[tuple[kapso.Kapso, Progress]]:
    """A `Kapso` that shows its progress and heeds signals."""
    progress = Progress()
    if live and is_terminal(sys.stderr):
        from kapso_plugin_support.console.live import LiveProgress

        progress = LiveProgress()
    with stopping_on_signals(progress) as token:
        progress.stop = token
        try:
            with contextlib.closing(progress):
                yield kapso.Kapso(config, on_event=progress, stop=token), progress
        except kapso.RunStoppedError as error:
            if not token.requested:
                raise
            say(str(error), err=True)
            if progress.objective is None:  # there is nothing to resume yet
                say(f"Go on with: {shlex.join(['kapso', *sys.argv[1:]])}", err=True)
            raise click.exceptions.Exit(INTERRUPTED) from None


def conclude(
    solution: kapso.Solution,
    progress: Progress,
    as_json: bool,
    again: str = "",
    says_why: bool = True,
) -> None:
    """Print how a call ended. `again` takes the place of `kapso resume` after an interruption."""
    assert progress.started
    status, settings = solution.metadata, progress.started.settings
    interrupted = status["stopped_reason"] == "interrupted" and (
        says_why or progress.stop.requested
    )
    stopped = f"after {count(status['iterations'], 'iteration')}"
    if status["cumulative_iterations"] != status["iterations"]:
        stopped += f" ({status['cumulative_iterations']} in all)"
    commands = again if interrupted and again else summary.next_commands(status, settings)
    rows = [
        *summary.standing(status, settings),
        ("Stopped", f"{stopped}: {summary.why_stopped(status)}" if says_why else ""),
        ("Checkout", status["checkout_note"]),
        ("Next", commands),
    ]
    say("", *labelled(rows), err=as_json)
    if as_json:
        say_json(status)
    if interrupted:
        raise click.exceptions.Exit(INTERRUPTED)


def drive(
    call: Callable[[kapso.Kapso], kapso.Solution], as_json: bool, config: str | None = None
) -> None:
    with attended(config) as (runner, progress):
        solution = call(runner)
        progress.close()
        conclude(solution, progress, as_json)

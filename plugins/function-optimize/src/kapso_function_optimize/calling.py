"""Calls the user's functions so that a timeout or a stop need not wait for them."""

import asyncio
import contextvars
import inspect
import math
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import kapso


class Failed(Exception):
    """The function raised an exception, or took too long."""

    def __init__(self, message: str, trace: str = "", timed_out: bool = False) -> None:
        super().__init__(message)
        self.trace, self.timed_out = trace, timed_out


def name_of(function: Any) -> str:
    """What stands for a function in the fingerprint."""
    named = getattr(function, "func", function)
    named = named if hasattr(named, "__qualname__") else type(named)
    return str(getattr(function, "identity", named.__qualname__))


def call(role: str, function: Callable[..., Any], *arguments: Any, timeout: float | None) -> Any:
    """Python cannot end a thread, so a function that is given up on runs to its end unheard."""
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            returned = function(*arguments)
            outcome.set_result(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)
        except BaseException as error:  # also the `sys.exit` of a text that is run as code
            outcome.set_exception(error)

    step = kapso.current_step()
    end = step.clock() + (timeout or math.inf)
    threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
    while not wait([outcome], 0.05).done:
        step.check()
        if step.clock() > end:
            raise Failed(f"`{role}` did not return within {timeout:g} s.", timed_out=True)
    if (error := outcome.exception()) is None:
        return outcome.result()
    if isinstance(error, KeyboardInterrupt | kapso.StepCancelled):
        raise error
    own = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, own))
    raise Failed(f"`{role}` raised {type(error).__name__}: {error}", trace)

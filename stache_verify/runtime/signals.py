"""Ctrl-C, SIGTERM, and the alarm that ends a call which hangs.

Once a search is under way, the first signal only asks it to stop. It does so between two batches, as at a time limit,
so that its work is checked and written. A second signal raises KeyboardInterrupt wherever the program is.
"""

import logging
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

log = logging.getLogger("stache_verify")

_ECHO_SECONDS = 1.0  # signals this close count as one: `timeout` signals a program and then its group
_NOTICE_SECONDS = 2.0  # a search that has not noticed a signal after this long may be hung, and is interrupted
_IMPORT_SECONDS = 30.0  # how long past its alarm a call may go on importing


class Overdue(BaseException):
    """Raised inside a call that has outlasted its alarm. The user's `except Exception` does not catch it."""


@dataclass
class _State:
    searching: bool = False  # until a search starts there is no work to save, so a signal interrupts at once
    holds: int = 0
    alarm_is_set: bool = False
    asked_at: float | None = None
    reminder: threading.Timer | None = None


_state = _State()


def was_signalled() -> bool:
    return _state.asked_at is not None


def asked_to_stop() -> bool:
    """Whether a signal has asked the search to stop. A search calls it between two batches."""
    _state.searching = True
    _cancel_reminder()
    return was_signalled() and not _state.holds


@contextmanager
def handled(*numbers: int) -> Iterator[None]:
    """Take over these signals, unless the program ignores them or has handlers of its own."""
    usual = (signal.SIG_DFL, signal.default_int_handler)
    ours = [number for number in numbers if _in_main_thread() and signal.getsignal(number) in usual]
    before = {number: signal.signal(number, _on_signal) for number in ours}
    if before:
        _state.searching = False
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if before:
            _cancel_reminder()
            _state.asked_at = None


@contextmanager
def held() -> Iterator[None]:
    """Protect a block from the first signal. A second one still interrupts it."""
    _cancel_reminder()
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1


def alarm_is_set() -> bool:
    return _state.alarm_is_set


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """Raise Overdue after `seconds`, or after an import that is under way. It works only in the main thread on Unix.

    An existing alarm, such as a test's timeout, is left alone if it is due first, and otherwise restored afterwards.
    """
    if not (hasattr(signal, "setitimer") and _in_main_thread()):
        yield
        return
    started, (due, interval) = time.monotonic(), signal.getitimer(signal.ITIMER_REAL)
    if 0 < due <= seconds:
        yield
        return
    before = signal.signal(signal.SIGALRM, partial(_on_alarm, started + seconds + _IMPORT_SECONDS))
    try:
        _state.alarm_is_set = True
        signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8), 1)  # repeats each second, in case it is caught
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        _state.alarm_is_set = False
        signal.signal(signal.SIGALRM, before)
        if due:
            signal.setitimer(signal.ITIMER_REAL, max(due - (time.monotonic() - started), 1e-3), interval)


def _on_alarm(latest: float, number: int, frame: Any) -> None:
    """A library whose import is interrupted may be left broken, so an import gets until `latest`."""
    importing = any(caller.f_code.co_name == "_find_and_load" for caller, _ in traceback.walk_stack(frame))
    if not importing or time.monotonic() > latest:
        raise Overdue


def _on_signal(number: int, frame: Any) -> None:
    if _state.asked_at is not None:
        if time.monotonic() - _state.asked_at >= _ECHO_SECONDS:
            raise KeyboardInterrupt
        return
    _state.asked_at = time.monotonic()
    if _state.holds:
        log.info("What was found is being checked and saved. Interrupt again to give that up.")
    elif _state.searching and hasattr(signal, "pthread_kill"):
        _state.reminder = threading.Timer(_NOTICE_SECONDS, signal.pthread_kill, (threading.get_ident(), number))
        _state.reminder.daemon = True
        _state.reminder.start()
    else:
        raise KeyboardInterrupt


def _cancel_reminder() -> None:
    if _state.reminder is not None:
        _state.reminder.cancel()
        _state.reminder = None


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()

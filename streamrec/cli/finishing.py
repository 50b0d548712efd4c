"""Lets a signal ask a command to finish its work and report, where it would otherwise abort."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event


@contextmanager
def finishing_on(numbers: Sequence[signal.Signals]) -> Iterator[Event]:
    """The first of these signals sets the event. A second goes to the handler from before."""
    asked, before = Event(), {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def ask(*_: object) -> None:
        restore()
        asked.set()

    for number in numbers:
        signal.signal(number, ask)
    try:
        yield asked
    finally:
        restore()

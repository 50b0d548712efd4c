"""`streamrec demo`."""

import logging
import os
import signal
import sys
import webbrowser
from collections import Counter
from contextlib import ExitStack
from functools import partial
from threading import Event, Thread
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from streamrec.cli.finishing import finishing_on
from streamrec.cli.options import duration_option, with_settings
from streamrec.cli.output import JsonFlag, finish, log_to_stderr, stderr
from streamrec.cli.stages import ending_on_signals, stages
from streamrec.errors import UserError
from streamrec.settings import Settings

if TYPE_CHECKING:
    from streamrec.local.demo import Demo
    from streamrec.simulator.audience import Sample, Totals

_LINE_EVERY = 5.0  # seconds, away from a terminal
_UNWATCHED, _WATCHED = 40.0, 600.0  # seconds, without --duration


@with_settings(Settings, needs_brokers=False)
def demo(
    settings: Settings,
    duration: Annotated[
        float | None, duration_option("How long readers come. Default: 40s, or 10m on a terminal.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the simulated world.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Run everything on this machine, with simulated readers, the console and the HTTP API.

    With --bootstrap-servers and no --topic-prefix, it uses a new prefix, so that its readers
    cannot reach a real deployment. A prefix that has real articles is refused.
    """
    watched = duration is None and not as_json and sys.stdout.isatty() and sys.stderr.isatty()
    if duration is None:
        duration = _WATCHED if watched else _UNWATCHED
    if duration < 1:
        raise UserError("--duration must be at least 1 second")
    with ending_on_signals(), ExitStack() as stack:
        from streamrec.local.demo import broker, open_newsroom

        log_to_stderr(logging.WARNING)
        stderr.print("The stories and readers in this demo are simulated.")
        say = partial(stderr.print, soft_wrap=True)
        kind, settings = stack.enter_context(broker(settings, say))
        with stages() as report:
            running = stack.enter_context(open_newsroom(settings, seed, report))
        say(f"Watch it, steer it and be one of its readers at {running.console}", style="bold")
        say(f"The same figures, read-only, are at {running.page}")
        say(f"Ask it for a slate: curl {running.api}/v1/slates -d '{{}}'")
        with finishing_on([signal.SIGINT] if watched else []) as enough:
            if watched:
                _open_in_browser(str(running.console))
                say(f"It runs for {duration / 60:g} minutes. Ctrl-C ends it sooner.")
            (_play_live if stderr.is_terminal else _play_in_lines)(running, duration, enough)
        stderr.print("Shutting down")
    totals = running.audience.totals
    addresses = {"page": running.page, "api": running.api, "console": running.console}
    result = {
        "broker": kind,
        "topic_prefix": settings.topic_prefix,
        **addresses,
        **totals.as_json(),
    }
    finish(result, as_json, *map(_slate, running.audience.samples), "", str(totals), _rates(totals))


def _open_in_browser(address: str) -> None:
    """With no desktop, Python would start a text browser in this very terminal."""
    if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}:
        Thread(target=webbrowser.open, args=[address], daemon=True).start()


def _play_live(running: "Demo", duration: float, enough: Event) -> None:
    totals, samples = running.audience.totals, running.audience.samples
    with Live(console=stderr, transient=True, redirect_stdout=False) as live:

        def show(gone: float) -> None:
            bar, slates = ProgressBar(duration, gone, width=60), map(_slate, list(samples)[-2:])
            live.update(Group(bar, Text(), Text(str(totals)), Text(_rates(totals)), *slates))

        running.play(duration, show, enough)


def _play_in_lines(running: "Demo", duration: float, enough: Event) -> None:
    totals, due = running.audience.totals, _LINE_EVERY

    def show(gone: float) -> None:
        nonlocal due
        if gone >= due:
            due = (gone // _LINE_EVERY + 1) * _LINE_EVERY
            rates = f"click rate {totals.ctr:.1%}, random {totals.random_ctr:.1%}"
            stderr.print(f"{gone:4.0f} s  {totals}; {rates}", soft_wrap=True)

    running.play(duration, show, enough)


def _rates(totals: "Totals") -> str:
    served, random = totals.ctr, totals.random_ctr
    times = f" ({served / random:.1f} times)" if random else ""
    return f"Simulated click rate: {served:.1%} a slot, against {random:.1%} at random{times}"


def _slate(sample: "Sample") -> RenderableType:
    sections = Counter(story.section for story in sample.read).most_common(3)
    read = ", ".join(f"{count} {section}" for section, count in sections)
    text = Text(no_wrap=True, overflow="ellipsis")
    text.append(f"\nReader {sample.reader}, who had read {read}", "bold")
    for slot, story in enumerate(sample.slate, 1):
        text.append(f"\n  {slot}. ").append(f"{story.section:<14}", "cyan").append(story.title)
    return Group(text)  # printed alone, a Text would wrap

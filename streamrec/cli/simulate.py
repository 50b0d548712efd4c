"""`streamrec simulate`."""

import logging
import math
import signal
import time
from collections import Counter
from functools import partial
from typing import Annotated

import typer

from streamrec.cli import options
from streamrec.cli.finishing import finishing_on
from streamrec.cli.output import JsonFlag, finish, log_to_stderr, stderr
from streamrec.cli.stages import ending_on_signals
from streamrec.errors import UserError
from streamrec.settings import Connection

_LINE_EVERY = 30.0  # seconds
_COUNTS = ("stories", "visits", "recommendations", "stale", "impressions", "clicks")


@options.with_settings(Connection)
def simulate(
    connection: Connection,
    duration: Annotated[
        float | None,
        typer.Option(
            "--duration",
            parser=options.duration,
            metavar="DURATION",
            help="How long readers keep coming. Default: until it is stopped.",
        ),
    ] = None,
    visits_per_second: Annotated[float, typer.Option(help="From 0.1 to 2,000.")] = 50.0,
    seed: Annotated[int, typer.Option(min=0, help="Picks the simulated world.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Send simulated stories and readers to a service that runs elsewhere.

    The service recommends these stories and learns from these clicks, so never point it at a
    deployment that has real readers.
    """
    if duration is not None and duration < 1:
        raise UserError("--duration must be at least 1 second")
    if not 0.1 <= visits_per_second <= 2000:
        raise UserError(f"--visits-per-second is from 0.1 to 2,000, not {visits_per_second:g}")
    with ending_on_signals(), finishing_on([signal.SIGINT, signal.SIGTERM]) as enough:
        from streamrec.client import ClientError
        from streamrec.local.simulation import Simulation
        from streamrec.local.waiting import new_client

        log_to_stderr(logging.WARNING)
        say, due = partial(stderr.print, soft_wrap=True), time.monotonic() + _LINE_EVERY
        client = new_client(connection, connect_timeout=5)
        say(
            f"Sending made-up stories and readers to Kafka at {connection.bootstrap_servers}, with "
            f"--topic-prefix {connection.topic_prefix!r}. The service there will serve these "
            "stories and learn from these clicks, so it must have no real readers."
        )
        simulation = Simulation(client, visits_per_second, seed, say)

        def show() -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _LINE_EVERY
                say(_summary(simulation.totals()))

        try:
            simulation.run(duration or math.inf, show, enough)
        finally:
            try:
                client.close()
            except ClientError as error:  # an outage days ago is no reason to lose the summary
                say(f"warning: {error}")
    totals = simulation.totals()
    rates = {"ctr": _rate(totals, "clicks"), "random_ctr": _rate(totals, "random_clicks")}
    result = {"simulated": True, **{name: totals[name] for name in _COUNTS}, **rates}
    finish(result, as_json, _summary(totals))


def _rate(totals: Counter[str], clicks: str) -> float:
    return totals[clicks] / max(1, totals["impressions"])


def _summary(totals: Counter[str]) -> str:
    names = "stories", "visits", "recommendations", "clicks"
    return (
        f"Simulated: {', '.join(f'{totals[name]:,} {name}' for name in names)}; click rate "
        f"{_rate(totals, 'clicks'):.1%}, random {_rate(totals, 'random_clicks'):.1%}"
    )

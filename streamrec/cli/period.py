"""The --since and --until flags of the commands that read the service's log."""

import math
import time
from typing import Annotated

import typer

from streamrec.errors import UserError
from streamrec.settings import time_zone
from streamrec.times import parse_duration, parse_time

Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only visits from this time on, or this long ago (24h)."),
]
Until = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Only visits before this time, or this long ago (30m)."),
]
Zone = Annotated[str, typer.Option(help="The zone of times that have no offset.")]

_EPOCHS_FROM = 1e9  # as a time, 2001; as a duration, 31 years


def period(since: str | None, until: str | None, timezone: str) -> tuple[float, float]:
    """The start and the end, in epoch seconds."""
    zone, now = time_zone(timezone), time.time()

    def moment(flag: str, text: str) -> float:
        try:
            if (ago := parse_duration(text)) < _EPOCHS_FROM:
                return now - ago
        except ValueError:
            pass
        try:
            return parse_time(text, zone)
        except ValueError as error:
            raise UserError(f"{flag}: {error}, or a duration such as 24h") from None

    start = -math.inf if since is None else moment("--since", since)
    end = math.inf if until is None else moment("--until", until)
    if start >= end:
        raise UserError("--since must be earlier than --until")
    return start, end

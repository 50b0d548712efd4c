"""Times and durations as people write them. Inside the service both are float seconds."""

import math
import re
from datetime import UTC, datetime, tzinfo

# 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so size tells the two apart.
_MILLISECONDS_FROM = 1e11
_LAST_SECOND = 253402300799.0  # of the year 9999
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")
_DURATION_PART = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")
_UNITS = {
    name: seconds
    for seconds, names in [
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    ]
    for name in names.split()
}


def parse_time(value: str | float, zone: tzinfo = UTC) -> float:
    """Read RFC 3339 text, or epoch seconds or milliseconds. Raises ValueError with the cause.

    >>> parse_time("2026-03-02 18:15:00+09:00") == parse_time(1772442900000) == 1772442900
    True
    """
    if isinstance(value, str) and not _NUMBER.fullmatch(value := value.strip()):
        try:
            # A leap second is valid RFC 3339, and datetime has no place for it.
            moment = datetime.fromisoformat(re.sub(r"(?<=\d\d:\d\d):60", ":59", value.upper()))
        except ValueError:
            raise ValueError(
                f"{value[:60]!r} is not an RFC 3339 time (2026-03-02T09:15:00Z) "
                "or epoch seconds or milliseconds"
            ) from None
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
    else:
        seconds = float(str(value))  # through text, so that a huge integer is inf and no error
        if seconds >= _MILLISECONDS_FROM:
            seconds /= 1000
    if not -62135510400 <= seconds <= _LAST_SECOND:
        raise ValueError(f"{str(value)[:60]} is out of range; epochs are seconds or milliseconds")
    return seconds


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, with milliseconds where there are any.

    >>> format_time(1772442900.12), format_time(1772442900)
    ('2026-03-02T09:15:00.120Z', '2026-03-02T09:15:00Z')
    """
    text = datetime.fromtimestamp(min(seconds, _LAST_SECOND), UTC).isoformat(
        timespec="milliseconds"
    )
    return text.removesuffix("+00:00").removesuffix(".000") + "Z"


def parse_duration(value: str | float) -> float:
    """Read a duration as seconds. A bare number is seconds.

    >>> parse_duration("1h30m"), parse_duration("90"), parse_duration("2 days")
    (5400.0, 90.0, 172800.0)
    """
    text = str(value).strip().lower()
    if _NUMBER.fullmatch(text) and 0 <= float(text) < math.inf:
        return float(text)
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{text[:60]!r} is not a duration such as 90, 45s, 30m, 48h or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)

"""A placement: an editor's settings for one place on a page, and how they are read from JSON."""

import math
from collections.abc import Callable
from datetime import UTC, tzinfo
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from streamrec.errors import UserError
from streamrec.events.fields import KINDS
from streamrec.events.refusals import expected
from streamrec.settings import DAY
from streamrec.times import format_time, parse_duration, parse_time

EVERYWHERE = "*"  # the placement whose boosts apply to every slate
MAX_BYTES = 64 * 1024
MAX_BOOSTS, MAX_LABELS, MAX_VARIANTS, MAX_FACTOR = 200, 200, 10, 1000
MAX_GOALS, MAX_WORTH, MAX_WINDOW = 8, 1_000_000, 7 * DAY
TARGETS = ("section", "tag", "author", "language", "entitlement", "article_id")  # of a boost

_Reader = Callable[[Any, tzinfo], Any]
_Part = TypeVar("_Part", bound=Struct)


class Boost(Struct, omit_defaults=True, frozen=True, kw_only=True):
    """Multiplies the expected reward of one article, or of those with one label."""

    section: str | None = None
    tag: str | None = None
    author: str | None = None
    language: str | None = None
    entitlement: str | None = None
    article_id: str | None = None
    factor: float
    until: float | None = None

    def holds(self, now: float) -> bool:
        return self.until is None or now < self.until


class Options(Struct, omit_defaults=True, frozen=True, kw_only=True):
    """What a placement or a variant may set. None leaves it to the placement, or to the service."""

    site: str | None = None  # for visits that name none
    mode: str | None = None
    count: int | None = None
    sections: list[str] | None = None
    exclude_sections: list[str] | None = None
    tags: list[str] | None = None
    exclude_tags: list[str] | None = None
    authors: list[str] | None = None
    exclude_authors: list[str] | None = None
    languages: list[str] | None = None
    exclude_languages: list[str] | None = None
    max_age: str | float | None = None  # a duration, as it was written
    show_locked: bool | None = None
    max_per_section: int | None = None
    variety: float | None = None
    alpha: float | None = None
    explore: float | None = None
    boosts: list[Boost] | None = None
    goals: dict[str, float] | None = None  # what each kind of conversion is worth, in clicks
    attribution_window: str | float | None = None
    repeat_after: str | float | None = None


class Variant(Options, frozen=True, kw_only=True):
    """Overrides its placement's options for a share of readers."""

    name: str
    share: float


class Placement(Options, frozen=True, kw_only=True):
    """With `variants`, it runs an experiment. The first of them is the control."""

    variants: list[Variant] | None = None

    def under(self, variant: Variant | None) -> "Placement":
        """What this variant's readers get, as a placement with no experiment."""
        given = {name: getattr(variant, name, None) for name in Options.__struct_fields__}
        overrides = {name: value for name, value in given.items() if value is not None}
        return msgspec.structs.replace(self, **overrides, variants=None)


class BadPlacement(UserError):
    """Reads "field: cause", where the field is a path such as `boosts[1].factor`."""

    def __init__(self, path: str, cause: object) -> None:
        super().__init__(f"{path.lstrip('.') or 'placement'}: {cause}")
        self.path, self.cause = path, cause


def read_placement(sent: Any, name: str = "", zone: tzinfo = UTC) -> Placement:
    """The placement that these JSON values describe. Times with no offset are in `zone`.

    >>> read_placement({"count": 6, "sections": ["Sport"]}).sections
    ['sport']
    >>> read_placement({"boosts": [{"tag": "gossip", "factor": -1}]})
    Traceback (most recent call last):
    streamrec.catalog.placements.BadPlacement: boosts[0].factor: must be from 0 to 1000, not -1
    """
    placement = _at("", _placement, sent, zone)
    if name == EVERYWHERE and (others := public(placement).keys() - {"boosts"}):
        raise BadPlacement(min(others), f"the placement {EVERYWHERE} holds only boosts")
    if (size := len(msgspec.json.encode(placement))) > MAX_BYTES:
        raise BadPlacement("", f"has {size:,} bytes; the limit is {MAX_BYTES:,}")
    return placement


def public(part: Options | Boost) -> dict[str, Any]:
    """The JSON that `read_placement` reads back as the same."""
    fields = {name: v for name, v in msgspec.structs.asdict(part).items() if v is not None}
    for name in fields.keys() & {"boosts", "variants"}:
        fields[name] = list(map(public, fields[name]))
    if "until" in fields:
        fields["until"] = format_time(fields["until"])
    return {name: fields[name] for name in ("name", "share") if name in fields} | fields


def _at(path: str, read: _Reader, sent: Any, zone: tzinfo) -> Any:
    """Reads one value, and puts `path` before the field that any refusal names."""
    try:
        return read(sent, zone)
    except BadPlacement as error:
        raise BadPlacement(path + error.path, error.cause) from None
    except ValueError as error:
        raise BadPlacement(path, error) from None


def _object(kind: type[_Part], sent: Any, zone: tzinfo) -> _Part:
    """Unlike an event, it may have no unknown field: a misspelt filter would do nothing."""
    if type(sent) is not dict:
        raise expected("an object", sent)
    names, found = kind.__struct_fields__, {}
    for name, value in sent.items():
        if name not in names:
            near = get_close_matches(name[:40], names, 1)
            advice = f"did you mean {near[0]}?" if near else f"these are: {', '.join(names)}"
            raise BadPlacement(f".{ascii(name[:40])[1:-1]}", f"is not a field here; {advice}")
        if value is not None:
            found[name] = _at(f".{name}", _READERS[name], value, zone)
    for name in _REQUIRED.get(kind, ()):
        if found.get(name) is None:
            raise BadPlacement(f".{name}", "is required")
    return kind(**found)


def _list(read: _Reader, limit: int) -> _Reader:
    def read_list(sent: Any, zone: tzinfo) -> list[Any]:
        if type(sent) is not list:
            raise expected("a list", sent)
        if len(sent) > limit:
            raise ValueError(f"has {len(sent):,} entries; the limit is {limit:,}")
        return [_at(f"[{index}]", read, entry, zone) for index, entry in enumerate(sent)]

    return read_list


def _number(high: int, kind: type = float) -> _Reader:
    def read(sent: Any, _: tzinfo) -> Any:
        if type(sent) not in (int, float):
            raise expected("a number", sent)
        if not 0 <= sent <= high:
            raise ValueError(f"must be from 0 to {high}, not {str(sent)[:20]}")
        if kind(sent) != sent:
            raise expected("a whole number", sent)
        return kind(sent)

    return read


def _text(field: str) -> _Reader:
    """As in an event, but a blank one is a mistake here."""

    def read(sent: Any, zone: tzinfo) -> str:
        if not (text := KINDS[field].read(sent, zone)):
            raise ValueError("is blank")
        text.encode()  # refuses half a character
        return str(text)

    return read


def _language(sent: Any, zone: tzinfo) -> str:
    return str(_text("section")(sent, zone)).replace("_", "-")


def _duration(sent: Any, _: tzinfo) -> str | float:
    if type(sent) not in (str, int, float):
        raise expected("a duration such as 12h", sent)
    if len(str(sent)) > 60 or not 0 < parse_duration(sent) < math.inf:
        raise ValueError("must be a duration above 0, such as 12h")
    return sent if isinstance(sent, str) else float(sent)


def _window(sent: Any, zone: tzinfo) -> str | float:
    if parse_duration(window := _duration(sent, zone)) > MAX_WINDOW:
        raise ValueError(f"must be at most {MAX_WINDOW / DAY:g} days, not {window}")
    return window


def _goals(sent: Any, zone: tzinfo) -> dict[str, float]:
    if type(sent) is not dict:
        raise expected('an object such as {"subscription": 200}', sent)
    if len(sent) > MAX_GOALS:
        raise ValueError(f"has {len(sent):,} kinds; the limit is {MAX_GOALS}")
    kind_of, worth_of = _text("kind"), _number(MAX_WORTH)
    return {
        (kind := kind_of(name, zone)): _at(f".{kind}", worth_of, worth, zone)
        for name, worth in sent.items()
    }


def _time(sent: Any, zone: tzinfo) -> float:
    if type(sent) not in (str, int, float):
        raise expected("a time such as 2026-03-02T18:00:00Z", sent)
    return parse_time(format_time(parse_time(sent, zone)))  # to the millisecond, as it is shown


def _boost(sent: Any, zone: tzinfo) -> Boost:
    boost = _object(Boost, sent, zone)
    if sum(getattr(boost, target) is not None for target in TARGETS) != 1:
        raise ValueError(f"must name exactly one of {', '.join(TARGETS)}")
    return boost


def _placement(sent: Any, zone: tzinfo) -> Placement:
    placement = _object(Placement, sent, zone)
    names = [variant.name for variant in placement.variants or ()]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise BadPlacement(f"variants[{index}].name", f"{name[:40]!r} is used twice")
    total = sum(variant.share for variant in placement.variants or ())
    if names and abs(total - 1) > 0.011:  # three of 0.33 will do
        raise BadPlacement("variants", f"their shares add up to {total:g}, and must add up to 1")
    return placement


_LABELS = _list(_text("section"), MAX_LABELS)
_REQUIRED: dict[type, tuple[str, ...]] = {Boost: ("factor",), Variant: ("name", "share")}
_READERS: dict[str, _Reader] = {
    "mode": KINDS["mode"].read,
    "count": KINDS["count"].read,
    **dict.fromkeys(("sections", "exclude_sections", "tags", "exclude_tags"), _LABELS),
    **dict.fromkeys(("authors", "exclude_authors"), _LABELS),
    **dict.fromkeys(("languages", "exclude_languages"), _list(_language, MAX_LABELS)),
    **dict.fromkeys(("max_age", "repeat_after"), _duration),
    "attribution_window": _window,
    "goals": _goals,
    "show_locked": KINDS["learn"].read,
    "max_per_section": _number(100, int),
    **dict.fromkeys(("variety", "explore", "share"), _number(1)),
    "alpha": _number(100),
    "boosts": _list(_boost, MAX_BOOSTS),
    "variants": _list(lambda sent, zone: _object(Variant, sent, zone), MAX_VARIANTS),
    **dict.fromkeys(("section", "tag", "author", "entitlement", "site"), _text("section")),
    "language": _language,
    **dict.fromkeys(("article_id", "name"), _text("article_id")),
    "factor": _number(MAX_FACTOR),
    "until": _time,
}

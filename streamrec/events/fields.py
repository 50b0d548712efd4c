"""Field values as producers really send them: for each kind, its reader and its JSON Schema.

A reader takes any JSON value but null. It returns the value as understood, or None for one that
counts as absent, or raises ValueError with the cause. Unusable is the ValueError for a value that
counts as absent, but that its producer should hear about.
"""

import math
import re
from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from streamrec.events import MODES, ORIGINAL, Article, Headline, Widget, time_fields
from streamrec.events.refusals import Unusable, expected
from streamrec.events.text import clean_summary, clean_title, fold_label

MAX_ID = 256
MAX_LIST = 10_000
MAX_AUTHORS = MAX_SITES = 100
MOST_SLOTS = 100
MAX_HEADLINES = 7
MAX_WIDGETS = 20
MAX_HISTORY = 50
MAX_CONTEXT = 8
MAX_CONTEXT_LABEL = 64
MAX_URL = 4_096
# What languages, databases, data frames, spreadsheets and analytics tools print for a missing id.
NO_ID = frozenset(
    spell(word)
    for words in (
        ("undefined", "null", "None", "NaN", "nil", "<nil>", "(null)", "<null>", "[object Object]"),
        ("NA", "<NA>", "N/A", "#N/A", "#REF!", "#VALUE!", "\\N", "-"),
        ("(not set)", "(not provided)", "(none)", "(other)", "(unknown)", "(blank)", "(empty)"),
        ("00000000-0000-0000-0000-000000000000", "00000000000000000000000000000000"),
    )
    for word in words
    for spell in (str, str.lower, str.upper, str.title)
) - {"na", "Na", "Nan", "Nil"}  # people have these names
_BOOLEANS = dict.fromkeys(("true", "t", "yes", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "0"), False)
_WEB_ADDRESS = re.compile(r"https?://\S", re.IGNORECASE)
_NUMBER = r"^\s*([+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?)?\s*$"  # or blank


class Kind(NamedTuple):
    read: Callable[[Any, tzinfo], Any]
    schema: dict[str, Any]


@lru_cache(maxsize=1024)
def _bare(name: str) -> str:
    name = name.strip()
    return name[:1].lower() + re.sub(r"[-_ ]", "", name[1:]).lower()


def bare_name(name: str) -> str:
    """What a name's spellings have in common. `_tags` is no spelling of `tags`.

    >>> {bare_name(name) for name in ("exclude_tags", "excludeTags", "EXCLUDE-TAGS")}
    {'excludetags'}
    """
    return _bare(name) if len(name) <= 64 else name


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if type(value) is not float or not value.is_integer():  # data frames write 42 as 42.0
        raise expected("a string or an integer", value)
    # A spreadsheet keeps 6 digits of a number that has 12 or more, and a float holds 53 bits.
    if abs(value) >= 2**53 or (abs(value) >= 1e11 and value == float(f"{value:.5e}")):
        raise ValueError(f"{value:.6G} has been rounded; give every digit, or give it as text")
    return str(int(value))


def _id(value: Any, _: object) -> str | None:
    text = value if type(value) is str else _text(value)
    if len(text) > MAX_ID:
        raise ValueError(f"has {len(text):,} characters; the limit is {MAX_ID}")
    return text or None


def _user_id(value: Any, _: object) -> str | None:
    if type(value) is not str or len(value) > MAX_ID:
        return _id(value, None)
    if value in NO_ID:
        raise Unusable(f"{value!r} is what a program prints for no id", "placeholder")
    return value or None


def _label(value: Any, _: object) -> str | None:
    return fold_label(_text(value)) or None


def _short_label(value: Any, _: object) -> str | None:
    if len(label := fold_label(_text(value))) > MAX_CONTEXT_LABEL:
        raise ValueError(f"has {len(label):,} characters; the limit is {MAX_CONTEXT_LABEL}")
    return label or None


def _title(value: Any, _: object) -> str | None:
    return clean_title(_text(value)) or None


def _language(value: Any, _: object) -> str | None:
    if type(value) is not str:
        raise expected("a language tag, such as 'de-AT'", value)
    return fold_label(value).replace("_", "-") or None


def _author(value: Any, zone: tzinfo) -> str | list[str] | None:
    if type(value) is not list:
        return _title(value, zone)
    names = _NAMES.read(value, zone)
    return names if len(names) > 1 else next(iter(names), None)


def _url(value: Any, _: object) -> str | None:
    if type(value) is not str:
        raise expected("a string", value)
    return value.strip() or None


def _summary(value: Any, _: object) -> str | None:
    return clean_summary(_text(value)) or None


def _image_url(value: Any, _: object) -> str | None:
    if (url := _url(value, None)) and len(url) > MAX_URL:
        raise ValueError(f"has {len(url):,} characters; the limit is {MAX_URL:,}")
    return url


def _sites(value: Any, zone: tzinfo) -> dict[str, str | None]:
    if type(value) is list:
        value = dict.fromkeys(_SITES.read(value, zone))
    if type(value) is not dict:
        raise expected("a list of names, or an object from name to address", value)
    if len(value) > MAX_SITES:
        raise ValueError(f"has {len(value):,} entries; the limit is {MAX_SITES}")
    sites = {}
    for name, address in value.items():
        try:
            if not (label := fold_label(name)):
                raise ValueError("is a blank name")
            sites[label] = None if address is None else _image_url(address, zone)
        except ValueError as error:
            raise ValueError(f"{name[:40]!r}: {error}") from None
    return sites


def read_flag(value: Any, _: object = None) -> bool | None:
    word = str(value).strip().lower() if type(value) in (bool, int, str) else "?"
    if word and word not in _BOOLEANS:
        raise expected("true or false", value)
    return _BOOLEANS.get(word)


def _mode(value: Any, _: object) -> str | None:
    word = bare_name(value.strip()) if type(value) is str else "?"
    if word and word not in _MODES:
        raise expected(f"one of {', '.join(MODES)}", value)
    return _MODES.get(word)


def _context(value: Any, _: object) -> dict[str, str] | None:
    if type(value) is not dict:
        raise expected("an object", value)
    if len(value) > MAX_CONTEXT:
        raise ValueError(f"has {len(value):,} entries; the limit is {MAX_CONTEXT}")
    labels = {}
    for key, sent in value.items():
        if type(sent) in (dict, list):
            raise ValueError(f"{key[:40]!r}: {expected('a label', sent)}")
        if sent is not None:
            whole = type(sent) is float and sent.is_integer()
            name, label = fold_label(key), fold_label(str(int(sent) if whole else sent))
            if max(len(name), len(label)) > MAX_CONTEXT_LABEL:
                raise ValueError(f"{key[:40]!r}: is over {MAX_CONTEXT_LABEL} characters long")
            if name and label:
                labels[name] = label
    return labels or None


def _history(value: Any, zone: tzinfo) -> list[str]:
    return IDS.read(value, zone)[-MAX_HISTORY:]


def _widget(value: Any, zone: tzinfo) -> Widget:
    if type(value) is not dict:
        raise expected("an object", value)
    found = {}
    for key, sent in value.items():
        name = _WIDGET_NAMES.get(bare_name(key))
        if name and sent is not None and (key == name or value.get(name) is None):
            try:
                found[name] = KINDS[name].read(sent, zone)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    return Widget(**found)


def _headline(value: Any, zone: tzinfo) -> Headline:
    if type(value) is not dict:
        raise expected("an object with an id, and a title or an image_url", value)
    sent, found = {bare_name(key): each for key, each in value.items()}, {}
    for name, kind in _HEADLINE.items():
        try:
            if (given := sent.get(bare_name(name))) is not None:
                found[name] = kind.read(given, zone)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if not found.get("id") or found["id"] == ORIGINAL:
        raise ValueError(f"id: is required, and {ORIGINAL!r} is the article's own")
    if not found.get("title") and ("title" in found or not found.get("image_url")):
        raise ValueError("title: is empty; give one, or leave it out and give an image_url")
    if (address := found.get("image_url")) and not _WEB_ADDRESS.match(address):
        raise ValueError("image_url: must begin with http:// or https://")
    return Headline(**found)


def _headlines(value: Any, zone: tzinfo) -> list[Headline]:
    headlines: list[Headline] = _HEADLINES.read(value, zone)
    names = [headline.id for headline in headlines]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the id {repeated[0][:40]!r} is used twice")
    return headlines


def names_in_widgets(sent: dict[str, Any]) -> dict[str, str | None]:
    """Each name that a visit's widgets use, with the field that it spells, if any."""
    given = [value for key, value in sent.items() if bare_name(key) == "widgets"]
    widgets = [each for value in given for each in (value if type(value) is list else [value])]
    names = {key for widget in widgets if type(widget) is dict for key in widget}
    return {key: _WIDGET_NAMES.get(bare_name(key)) for key in names}


def _revisable(value: Any, _: object) -> str:
    if type(value) is not str or bare_name(value) not in REVISABLE:
        raise expected("the name of a field, such as 'summary'", value)
    return REVISABLE[bare_name(value)]


def _status(value: Any, _: object) -> str | None:
    if type(value) is not str or value.strip().lower() not in ("published", "retracted", ""):
        raise expected("'published' or 'retracted'", value)
    return value.strip().lower() or None


def _number(low: int, high: float, whole: bool) -> Kind:
    what = "a whole number" if whole else "a number"
    what += f" from {low} to {high:,}" if high < math.inf else f" from {low} up"

    def read(value: Any, _: object) -> float | None:
        if type(value) is int and whole and low <= value <= high:
            return value
        # Through text, so that a huge integer is infinite and no error.
        if type(value) in (int, float, str):
            if not (text := str(value).strip()):
                return None
            number = float(text) if re.match(_NUMBER, text) else math.nan
            if low <= number <= high and number < math.inf and (not whole or number.is_integer()):
                return int(number) if whole else number
        raise expected(what, value)

    types = ["integer" if whole else "number", "string"]
    limits = {"minimum": low} | ({"maximum": high} if high < math.inf else {})
    return Kind(read, {"type": types, "pattern": _NUMBER, **limits})


def _list(entry: Kind, positional: bool = False, limit: int = MAX_LIST) -> Kind:
    """Null and empty entries are left out, except where that would shift the others' positions."""

    def read(value: Any, zone: tzinfo) -> list[Any]:
        if type(value) is not list:
            raise expected("a list", value)
        if len(value) > limit:
            raise ValueError(f"has {len(value):,} entries; the limit is {limit:,}")
        entries = []
        for index, raw in enumerate(value):
            try:
                if raw is not None and (understood := entry.read(raw, zone)) is not None:
                    entries.append(understood)
                elif positional:
                    raise ValueError("is null or empty")
            except ValueError as error:
                raise ValueError(f"entry {index + 1}: {error}") from None
        return entries

    items = schema_of(entry, required=positional)
    return Kind(read, {"type": ["array"], "maxItems": limit, "items": items})


def schema_of(kind: Kind, required: bool) -> dict[str, Any]:
    """A kind's JSON Schema: never empty where it is required, and nullable where it is not."""
    if required:
        return kind.schema | ({"minLength": 1} if "string" in kind.schema["type"] else {})
    return kind.schema | {"type": [*kind.schema["type"], "null"]}


def any_case(word: str) -> str:
    """A pattern for a word in any letter case. JSON Schema has no flag for that."""
    return "".join(f"[{letter.upper()}{letter}]" for letter in word)


_TIME = {
    "type": ["string", "number"],
    "description": "RFC 3339, RFC 2822, or an epoch in seconds, ms, microseconds or ns.",
}
_STATUSES = rf"^\s*({any_case('published')}|{any_case('retracted')})?\s*$"
_MODE_WORDS = "|".join("[-_ ]?".join(map(any_case, mode.split("-"))) for mode in MODES)
_MODES = {bare_name(mode): mode for mode in MODES}
_WIDGET_NAMES = {bare_name(name): name for name in Widget.__struct_fields__}
REVISABLE = {
    bare_name(name): name
    for name in Article.__struct_fields__
    if name not in ("article_id", "status", "updated_at", "unchanged")
}
_TEXT = {"type": ["string", "integer"], "description": "A long one is cut."}

ID = Kind(_id, {"type": ["string", "integer"], "maxLength": MAX_ID})
LABEL = Kind(_label, {"type": ["string", "integer"], "description": "Matched in any letter case."})
COUNT = _number(1, MOST_SLOTS, whole=True)
IDS = _list(ID)
LANGUAGE = Kind(_language, {"type": ["string"], "examples": ["de-AT"]})
_NAMES = _list(Kind(_title, _TEXT), limit=MAX_AUTHORS)
_SITES = _list(
    LABEL, positional=True, limit=MAX_SITES
)  # to lose the only name would open it to all

# Each field's kind. A name means the same in every event that has it.
KINDS = {
    name: kind
    for names, kind in {
        "article_id visit_id conversion_id placement policy": ID,
        "kind": Kind(_short_label, LABEL.schema),
        "user_id previous_user_id": Kind(_user_id, ID.schema),
        "candidates exclude": IDS,
        "history": Kind(_history, IDS.schema),
        "article_ids": _list(ID, positional=True),
        "slots": _list(_number(1, MAX_LIST, whole=True), positional=True),
        "section entitlement site": LABEL,
        "sites": Kind(
            _sites,
            _SITES.schema
            | {
                "type": ["array", "object"],
                "maxProperties": MAX_SITES,
                "additionalProperties": {"type": ["string", "null"], "maxLength": MAX_URL},
            },
        ),
        "tags exclude_tags sections exclude_sections": _list(LABEL),
        "authors exclude_authors entitlements": _list(LABEL),
        "language": LANGUAGE,
        "unchanged": _list(Kind(_revisable, {"type": ["string"], "examples": ["summary"]})),
        "languages exclude_languages": _list(LANGUAGE),
        "published_at": Kind(time_fields.publication_time, _TIME),
        "expires_at": Kind(time_fields.expiry, _TIME),
        "updated_at": Kind(time_fields.revision_time, _TIME),
        "timestamp": Kind(time_fields.timestamp, _TIME),
        "title": Kind(_title, _TEXT),
        "author": Kind(_author, _NAMES.schema | {"type": ["string", "integer", "array"]}),
        "summary": Kind(_summary, _TEXT),
        "url": Kind(_url, {"type": ["string"]}),
        "image_url": Kind(_image_url, {"type": ["string"], "maxLength": MAX_URL}),
        "status": Kind(
            _status, {"type": ["string"], "pattern": _STATUSES, "examples": ["retracted"]}
        ),
        "mode": Kind(
            _mode,
            {"type": ["string"], "pattern": rf"^\s*({_MODE_WORDS})?\s*$", "examples": [*MODES]},
        ),
        "count": COUNT,
        "deadline_ms dwell_ms": _number(0, math.inf, whole=False),
        "learn repeatable reports_impressions mail needs_url": Kind(
            read_flag, {"type": ["boolean", "string", "integer"]}
        ),
        "context": Kind(
            _context,
            {
                "type": ["object"],
                "maxProperties": MAX_CONTEXT,
                "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
            },
        ),
    }.items()
    for name in names.split()
}
_HEADLINE = {"id": ID, "title": KINDS["title"], "image_url": KINDS["image_url"]}
_HEADLINES = _list(
    Kind(
        _headline,
        {
            "type": ["object"],
            "required": ["id"],
            "properties": {name: schema_of(kind, name == "id") for name, kind in _HEADLINE.items()},
        },
    ),
    positional=True,
    limit=MAX_HEADLINES,
)
KINDS["headlines"] = Kind(_headlines, _HEADLINES.schema)
_WIDGET = {
    "type": ["object"],
    "properties": {name: schema_of(KINDS[name], False) for name in Widget.__struct_fields__},
}
_WIDGETS = _list(Kind(_widget, _WIDGET), positional=True, limit=MAX_WIDGETS)
KINDS["widgets"] = Kind(lambda value, zone: _WIDGETS.read(value, zone) or None, _WIDGETS.schema)

import json
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamrec.client import VisitOptions, WidgetOptions
from streamrec.events import (
    FILTERS,
    INPUT_TYPES,
    Article,
    Click,
    Impression,
    Visit,
    Widget,
    public_fields,
)
from streamrec.events.decoding import (
    SIZE_LIMITS,
    BadEvent,
    Notes,
    decode,
    decode_strictly,
)
from streamrec.events.json_values import MAX_DEPTH
from streamrec.events.text import fold_label

ARTICLE, VISIT, CLICK, IMPRESSION, CONVERSION = INPUT_TYPES
SMALLEST = {
    ARTICLE: {"article_id": "a", "title": "Ferry strike ends"},
    VISIT: {"visit_id": "v"},
    CLICK: {"article_id": "a", "user_id": "u"},
    IMPRESSION: {"visit_id": "v", "article_ids": ["a", "b"]},
    CONVERSION: {"conversion_id": "c", "user_id": "u"},
}
NOON = 1780315200  # 2026-06-01T12:00:00Z
IMPLAUSIBLE = (5, 2026, "20261399", -86400, NOON // 1000, NOON * 10, 10**400, "2569-06-01")
IMPLAUSIBLE += ("1970-01-21T14:31:55Z", "0026-06-01")


def understood(topic, **fields):
    return decode(topic, json.dumps(SMALLEST[topic] | fields).encode())


@pytest.mark.parametrize(
    ("topic", "name", "sent", "expected"),
    [
        (VISIT, "visit_id", 0, "0"),
        (VISIT, "user_id", 42.0, "42"),
        (VISIT, "user_id", 1234567890123.0, "1234567890123"),
        (VISIT, "user_id", 1234570000000000, "1234570000000000"),
        (VISIT, "user_id", 2**70, str(2**70)),
        (VISIT, "user_id", "007", "007"),
        (VISIT, "user_id", "é" * 256, "é" * 256),
        (VISIT, "user_id", "", None),
        (VISIT, "placement", 3, "3"),
        (VISIT, "count", "5", 5),
        (VISIT, "count", 5.0, 5),
        (VISIT, "count", "", 10),
        (VISIT, "deadline_ms", "1.5e2", 150.0),
        (VISIT, "candidates", [], []),
        (VISIT, "exclude", [1, None, "", "2"], ["1", "2"]),
        (VISIT, "sections", [" SPORT ", 12], ["sport", "12"]),
        (VISIT, "exclude_tags", ["Straße"], ["strasse"]),
        (VISIT, "exclude_sections", ["Sport"], ["sport"]),
        (VISIT, "exclude_authors", ["Ana  Díaz"], ["ana díaz"]),
        (VISIT, "languages", ["de_AT", " EN "], ["de-at", "en"]),
        (VISIT, "reports_impressions", "false", False),
        (ARTICLE, "language", "pt_BR", "pt-br"),
        (ARTICLE, "author", ["Ana Díaz", " Bo "], ["Ana Díaz", "Bo"]),
        (ARTICLE, "author", ["Ana Díaz", None], "Ana Díaz"),
        (ARTICLE, "author", [], None),
        (VISIT, "timestamp", str(NOON * 1000 + 250), NOON + 0.25),
        (VISIT, "timestamp", "2026-06-01t07:00:00-05:00", NOON),
        (VISIT, "timestamp", -1, -1.0),
        (VISIT, "timestamp", NOON * 10**9, NOON),
        (VISIT, "timestamp", 10**400, None),
        (VISIT, "timestamp", "0001-01-01T00:00:00Z", None),
        (VISIT, "type", "page_view", None),
        (VISIT, "_", 2, None),
        (ARTICLE, "status", " Retracted", "retracted"),
        (ARTICLE, "title", "x" * 5000, "x" * 1000),
        (ARTICLE, "title", "[" * 999 + '"', "[" * 999 + '"'),
        (ARTICLE, "title", "Goal 😀", "Goal 😀"),
        (ARTICLE, "section", "Cafe\u0301", "café"),
        (ARTICLE, "tags", None, []),
        (ARTICLE, "published_at", "0001-01-01T00:00:00Z", None),
        (ARTICLE, "expires_at", "9999-12-31T23:59:59.9999999", 253402300799.0),
        (ARTICLE, "expires_at", 1, 1.0),
        (ARTICLE, "summary", "x" * 5000, "x" * 2000),
        (ARTICLE, "entitlement", " FREE", "free"),
        (ARTICLE, "repeatable", "True", True),
        (ARTICLE, "published_at", "1965-03-02", -152582400.0),
        (VISIT, "learn", 0, False),
        (VISIT, "mode", "Most_Read", "most-read"),
        (VISIT, "history", list(range(60)), [str(n) for n in range(10, 60)]),
        (VISIT, "context", {"A": True, "b": 2.0, "c": None}, {"a": "true", "b": "2"}),
        (VISIT, "widgets", [{}, {"excludeTags": ["X"]}], [Widget(), Widget(exclude_tags=["x"])]),
        (VISIT, "widgets", [], None),
        (IMPRESSION, "slots", ["3", 4.0], [3, 4]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_value_as_producers_send_it_is_understood(topic, name, sent, expected):
    value = getattr(understood(topic, **{name: sent}), name, None)
    assert value == expected
    assert name == "timestamp" or isinstance(value, type(expected))


@pytest.mark.parametrize(
    ("topic", "name", "sent"),
    [
        *[
            (VISIT, "visit_id", bad)
            for bad in ("", None, True, 1.5, 1e20, 1.23457e15, [], "x" * 257, 10**256)
        ],
        *[(VISIT, "count", bad) for bad in (0, 101, 2.5, True, "ten", "1_0", 10**400, "nan")],
        *[(VISIT, "deadline_ms", bad) for bad in (-1, "1e999", float("nan"), float("inf"))],
        *[(VISIT, "timestamp", bad) for bad in ("yesterday", "2026-13-01T00:00:00Z", True, {})],
        *[(VISIT, "exclude", bad) for bad in ("a,b", [["a"]], [False], ["a"] * 10_001)],
        *[(IMPRESSION, "slots", bad) for bad in ([1], [0, 1], [1, 10_001], [1, None])],
        (IMPRESSION, "article_ids", ["a", None]),
        (CLICK, "user_id", ""),
        (ARTICLE, "title", "\u00a0\t"),
        (ARTICLE, "title", "Cut in the middle of \ud83d"),
        (ARTICLE, "status", "draft"),
        (ARTICLE, "url", 5),
        *[(ARTICLE, "published_at", bad) for bad in IMPLAUSIBLE],
        *[(ARTICLE, "published_at", bad) for bad in ("1 Jun 2026 12:00 IST", "1 Jun 2026 9:15 XM")],
        *[(ARTICLE, "published_at", bad) for bad in ("06/01/2026 12:00", "31 Jun 2026", "2026-06")],
        (ARTICLE, "expires_at", 3600),
        *[(ARTICLE, "entitlement", bad) for bad in (True, ["premium"], {"tier": 1})],
        (VISIT, "excludeTags", "premium"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_value_is_refused_by_its_field_name(topic, name, sent):
    with pytest.raises(BadEvent, match=name.removesuffix("Tags")):
        understood(topic, **{name: sent})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "null"),
        (b"", "empty"),
        (b"null", "object"),
        (b"1e999", "object"),
        (b'{"visit_id": "v"} {}', "JSON"),
        (b'{"visit_id": "v", "count": 1e999}', "count"),
        (b'{"visit_id": ' + b"9" * 5000 + b"}", "visit_id"),
        (b'{"visit_id": "v", "unknown": "\xe9"}', "UTF-8"),
        ('{"visit_id": "v"}'.encode("utf-16"), "UTF-8"),
        (rb'{"visit_id": "\udc00"}', "surrogate"),
        (b"[" * 200_000, "nested"),
        (b'{"visit_id": "v\\\\", "unknown": ' + b'{"a":' * 9000, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_broken_record_is_refused_with_its_cause(value, cause):
    with pytest.raises(BadEvent, match=cause):
        decode(VISIT, value)


def noted(topic, **fields):
    notes = Notes()
    event = decode(topic, json.dumps(SMALLEST[topic] | fields).encode(), notes=notes)
    return event, [(ignored.field, ignored.cause) for ignored in notes.ignored]


@pytest.mark.parametrize(
    ("topic", "name", "sent"),
    [
        *[(VISIT, "widgets", bad) for bad in (3, [None], [{"count": 0}], [{}] * 21)],
        *[(VISIT, "context", bad) for bad in ("web", {"page": {}}, dict.fromkeys("abcdefghi", 1))],
        *[(VISIT, name, "x") for name in ("mode", "tags", "entitlements", "history", "learn")],
        (VISIT, "entitlements", ["premium", {}]),
        *[(ARTICLE, name, {}) for name in ("summary", "image_url", "author", "repeatable")],
        (VISIT, "Count", "many"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_misshapen_new_field_is_noted_on_a_topic_and_refused_strictly(topic, name, sent):
    assert noted(topic, **{name: sent}) == (understood(topic), [(name.lower(), "misshapen")])
    with pytest.raises(BadEvent, match=f"^{name.lower()}: "):
        decode_strictly(topic, json.dumps(SMALLEST[topic] | {name: sent}).encode())


@pytest.mark.parametrize("name", ["excludeTags", "ExcludeTags", "EXCLUDE_TAGS", "exclude-tags"])
def test_name_in_another_style_is_read_unless_the_documented_one_is_there_too(name):
    assert understood(VISIT, **{name: ["a"]}, exclude_tags=None).exclude_tags == ["a"]
    assert understood(VISIT, **{name: ["a"]}, exclude_tags=["b"]).exclude_tags == ["b"]
    assert understood(VISIT, exclude_tags=["b"], **{name: ["a"]}).exclude_tags == ["b"]


@pytest.mark.parametrize(
    "sent",
    ["undefined", "null", "NULL", "None", "NaN", "[object Object]", "(not set)", "#N/A", "\\N"],
)
def test_placeholder_for_a_user_id_is_an_anonymous_reader_and_is_noted(sent):
    assert noted(VISIT, user_id=sent) == (Visit("v"), [("user_id", "placeholder")])
    assert noted(VISIT, user_id=0, previous_user_id=sent)[0] == Visit("v", "0")


@pytest.mark.parametrize(
    "sent",
    [
        *[NOON * 10**6, str(NOON * 10**9), "20260601140000", 202606011400, "20260601T120000Z"],
        *["Mon, 01 Jun 2026 12:00:00 GMT", "1 jun 2026 08:00 EDT", "1 Jun 2026 12:00:00 -0000"],
        *["Mon, 1 Jun 2026 17:30:00 +0530", "1 Jun 2026 08:30 -0330", "1 June 2026 14:00 CEST"],
        "Mon Jun 01 2026 13:00:00 GMT+0100 (British Summer Time)",
        *["2026-06-01 12:00:00 UTC", "2026-06-01 12:00:00.000 +0000 UTC", "1 Jun 2026 14:00"],
        *["2026-06-01T14:00+02:00[Europe/Oslo]", "2026/06/01 14:00:00"],
    ],
)
def test_time_in_any_common_spelling_is_that_time(sent):
    value = json.dumps(SMALLEST[ARTICLE] | {"published_at": sent}).encode()
    assert decode(ARTICLE, value, ZoneInfo("Europe/Oslo")).published_at == NOON


@pytest.mark.parametrize("sent", ["20260601", 20260601, 20260601.0, "Mon, 01 Jun 2026", "2026/6/1"])
def test_date_alone_is_its_midnight(sent):
    assert understood(ARTICLE, published_at=sent).published_at == NOON - 12 * 3600


@pytest.mark.parametrize(
    "sent", [0, "0", 0.0, -1, "0000-00-00 00:00:00", "1970-01-01T01:00:00+01:00", "1900-01-01"]
)
def test_zero_date_is_absent(sent):
    times = dict.fromkeys(("published_at", "expires_at", "updated_at"), sent)
    assert noted(ARTICLE, **times) == (understood(ARTICLE), [])


@pytest.mark.parametrize("spell", [str, str.upper, lambda name: name.title().replace("_", "")])
@pytest.mark.parametrize(
    ("topic", "name", "sent"),
    [
        *[
            (ARTICLE, f"{name}_at", "03/02/2027 09:00")
            for name in ("published", "expires", "updated")
        ],
        *[
            (ARTICLE, name, {"a": 1})
            for name in ("published_at", "entitlement", "status", "section")
        ],
        (ARTICLE, "tags", "sponsored"),
        *[(VISIT, name, "x") for name in FILTERS if name.startswith("exclude_")],
        (VISIT, "widgets", [{"excludeAuthors": "x"}]),
        (VISIT, "widgets", [{"exclude_tags": ["x"]}, {"count": 0}]),
        (VISIT, "widgets", {"sections": ["x"]}),
    ],
)
def test_field_that_can_hold_a_story_back_fails_closed_in_any_spelling(topic, name, sent, spell):
    with pytest.raises(BadEvent, match=f"^{name}: "):
        understood(topic, **{spell(name): sent})


def test_embargo_in_another_spelling_counts_beside_a_zero_date():
    assert understood(ARTICLE, published_at=0, publishedAt=NOON).published_at == NOON


def test_unknown_names_in_a_widget_are_noted():
    notes = Notes()
    decode(VISIT, b'{"visit_id": 1, "x": 1, "widgets": [{"Count": 2, "tag": 1}]}', notes=notes)
    assert notes.unknown == {"x", "tag"}


def test_version_number_in_updated_at_is_left_out_and_noted():
    assert noted(ARTICLE, updated_at=3) == (understood(ARTICLE), [("updated_at", "implausible")])


@pytest.mark.parametrize(
    "rest",
    [
        b'"published_at": "last week", "updated_at": [], "tags": "a,b", "entitlement": true',
        b'"title": {}, "expires_at": 1e999',
        b'"title": "Cut in the middle of \\ud83d"',
        b'"title": "Caf\xe9", "score": NaN',
    ],
)
def test_no_other_field_stops_a_retraction(rest):
    event = decode(ARTICLE, b'{%b, "article_id": 3, "status": "retracted"}' % rest)
    assert (type(event), event.article_id, event.status) == (Article, "3", "retracted")
    with pytest.raises(BadEvent):
        decode(ARTICLE, b'{%b, "article_id": 3}' % rest)


def test_nesting_is_accepted_up_to_the_limit():
    def nested(depth):
        return b'{"visit_id": "v", "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    assert decode(VISIT, nested(MAX_DEPTH)) == Visit("v")
    with pytest.raises(BadEvent, match="nested"):
        decode(VISIT, nested(MAX_DEPTH + 1))


@pytest.mark.parametrize("topic", INPUT_TYPES)
def test_size_is_accepted_up_to_the_limit(topic):
    value = json.dumps(SMALLEST[topic]).encode().ljust(SIZE_LIMITS[topic])
    assert decode(topic, value) == understood(topic)
    with pytest.raises(BadEvent, match="too large"):
        decode(topic, value + b" ")


def test_byte_order_mark_is_ignored():
    assert decode(VISIT, '{"visit_id": "v"}'.encode("utf-8-sig")) == Visit("v")


def test_time_without_offset_is_read_in_the_zone():
    value = b'{"visit_id": "v", "timestamp": "2026-06-01 14:00:00"}'
    assert decode(VISIT, value, ZoneInfo("Europe/Oslo")).timestamp == NOON


def test_reader_events_share_one_internal_encoding():
    events = [Visit("v", candidates=[]), Click("a", "u"), Impression("v", ["a"])]
    packed = msgspec.msgpack.encode(events)
    assert msgspec.msgpack.decode(packed, type=list[Visit | Click | Impression]) == events


def test_reference_cases_meet_their_expected_fate():
    path = Path(__file__).parents[3] / "shared/cases/events.jsonl"
    if not path.exists():
        pytest.skip("the reference cases are not beside this checkout")
    for case in map(json.loads, path.read_bytes().splitlines()):
        if case["expect"] == "accepted":
            fields = public_fields(decode(case["topic"], case["value"].encode()))
            assert case["understood"].items() <= fields.items(), case["why"]
        else:
            with pytest.raises(BadEvent, match=case["error_names"]):
                decode(case["topic"], case["value"].encode())


any_text = st.text(st.characters(exclude_categories=()), max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | any_text
times = st.datetimes().map(str) | st.integers(0, 10**13).map(str)
any_json = scalars | times | st.lists(scalars, max_size=3) | st.dictionaries(any_text, scalars)


def decode_or_refuse(topic, value):
    """Either a short printable reason, or an event that survives being stored and sent again."""
    try:
        event = decode(topic, value)
    except BadEvent as error:
        assert 0 < len(str(error).encode().decode()) <= 300
        return
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(event), type=type(event)) == event
    again = decode(topic, json.dumps(public_fields(event)).encode())
    for before, after in zip(*map(msgspec.structs.astuple, (event, again)), strict=True):
        assert after == (pytest.approx(before, abs=0.002) if type(before) is float else before)


@pytest.mark.parametrize("topic", INPUT_TYPES)
@given(data=st.data())
def test_any_field_values_are_understood_or_refused(topic, data):
    names = st.sampled_from(INPUT_TYPES[topic].__struct_fields__)
    fields = data.draw(st.dictionaries(names, any_json, min_size=1, max_size=2))
    decode_or_refuse(topic, json.dumps(SMALLEST[topic] | fields).encode())


@given(st.sampled_from(list(INPUT_TYPES)), st.integers(0, 50), st.integers(0, 50), st.binary())
def test_any_damage_to_a_record_is_understood_or_refused(topic, start, length, junk):
    value = json.dumps(SMALLEST[topic]).encode()
    decode_or_refuse(topic, value[:start] + junk + value[start + length :])


@given(st.text())
def test_folding_a_label_again_changes_nothing(text):
    assert fold_label(f" {text}\t") == fold_label(text) == fold_label(fold_label(text))


def test_client_takes_every_field_of_a_visit_and_a_widget():
    assert VisitOptions.__optional_keys__ - {"headers"} == {*Visit.__struct_fields__} - {"user_id"}
    assert WidgetOptions.__optional_keys__ == {*Widget.__struct_fields__}

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrec.catalog import edits
from streamrec.catalog.catalog import Catalog
from streamrec.catalog.history import KEPT_CHANGES, Conflict
from streamrec.catalog.placements import BadPlacement, Placement, public, read_placement

FULL = {
    "mode": "personal",
    "count": 6,
    "sections": ["sport"],
    "max_age": "12h",
    "max_per_section": 2,
    "variety": 0.3,
    "show_locked": False,
    "boosts": [
        {"section": "investigations", "factor": 2, "until": "2026-03-02T18:00:00Z"},
        {"tag": "gossip", "factor": 0.2},
    ],
    "variants": [
        {"name": "control", "share": 0.5, "mode": "most-read", "sections": []},
        {"name": "ours", "share": 0.5},
    ],
}


class Editor:
    def __init__(self):
        self.catalog, self.records, self.now = Catalog(), [], 1000.0
        self.placements = self.catalog.placements

    def do(self, action, *arguments, **named):
        self.now += 1
        edit = {"set": edits.set_placement, "undo": edits.undo_placement, "promote": edits.promote}
        made = edit[action](self.catalog, "home", *arguments, self.now, **named)
        records, answer = made.records, made.answer
        self.records += records
        for record in records:
            self.catalog.apply(*record)
        return answer

    def count(self):
        return getattr(self.placements.get("home"), "count", "deleted")


def test_a_placement_comes_back_as_it_was_sent_after_being_stored():
    editor = Editor()
    editor.do("set", read_placement(FULL))
    assert public(editor.placements.get("home")) == FULL


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        ([], "placement: expected an object"),
        ({"section": ["a"]}, "section: is not a field here; did you mean sections"),
        ({"mode": "best"}, "mode: expected one of"),
        ({"count": 0}, "count: expected a whole number from 1"),
        ({"variety": 1.5}, "variety: must be from 0 to 1, not 1.5"),
        ({"alpha": float("nan")}, "alpha: must be from"),
        ({"explore": True}, "explore: expected a number"),
        ({"max_per_section": 1.5}, "max_per_section: expected a whole number"),
        ({"max_age": "soon"}, "max_age: 'soon' is not a duration"),
        ({"max_age": 0}, "max_age: must be a duration above 0"),
        ({"tags": "a"}, "tags: expected a list"),
        ({"tags": ["a", " "]}, "tags[1]: is blank"),
        ({"boosts": [{"factor": 2}]}, "boosts[0]: must name exactly one"),
        ({"boosts": [{"tag": "a", "section": "b", "factor": 2}]}, "boosts[0]: must name exactly"),
        ({"boosts": [{"tag": "a"}]}, "boosts[0].factor: is required"),
        ({"boosts": [{"tag": "a", "factor": 2, "until": "noon"}]}, "boosts[0].until: 'noon' is"),
        ({"boosts": [{}] * 201}, "boosts: has 201 entries; the limit is 200"),
        ({"variants": [{"name": "a", "share": 0.5}]}, "variants: their shares add up to 0.5"),
        ({"variants": [{"name": "a", "share": 0.5}] * 2}, "variants[1].name: 'a' is used twice"),
        ({"variants": [{"name": "a", "share": 1, "variants": []}]}, "variants[0].variants: is not"),
        ({"variants": [{"name": "a", "share": 1, "count": -1}]}, "variants[0].count: expected"),
        (dict.fromkeys(("tags", "sections"), ["x" * 200] * 200), "placement: has 81,"),
    ],
)
def test_a_bad_placement_is_refused_with_the_field_and_the_cause(sent, error):
    with pytest.raises(BadPlacement) as refusal:
        read_placement(sent)
    assert str(refusal.value).startswith(error)


@pytest.mark.parametrize(
    ("facet", "sent", "kept"),
    [
        ("section", " Sport ", "sport"),
        ("tag", "Premier  League", "premier league"),
        ("author", "Ana D&rsquo;Arc", "ana d'arc"),
        ("language", "de_AT", "de-at"),
    ],
)
def test_each_facet_can_be_required_excluded_and_boosted_in_any_spelling(facet, sent, kept):
    def placement(label):
        boosts = [{facet: label, "factor": 2}, {"entitlement": "plus", "factor": 3}]
        return {f"{facet}s": [label], f"exclude_{facet}s": [label], "boosts": boosts}

    assert public(read_placement(placement(sent))) == placement(kept)


def test_the_placement_for_everywhere_holds_only_boosts():
    assert read_placement({"boosts": FULL["boosts"]}, "*").boosts
    with pytest.raises(BadPlacement, match=r"count: the placement \* holds only boosts"):
        read_placement({"count": 3}, "*")


NAMES = st.sampled_from([*Placement.__struct_fields__, "name", "share", "factor", "tag", "until"])
LEAVES = st.sampled_from([None, True, 0, 1, 0.5, -1, 10**30, 1e308, "", "2h", "\ud800", "latest"])


@settings(max_examples=150)
@given(st.recursive(LEAVES, lambda s: st.lists(s, max_size=2) | st.dictionaries(NAMES, s)))
def test_any_json_is_refused_or_can_be_stored_and_read_back(sent):
    try:
        placement = read_placement(sent)
    except BadPlacement:
        return
    editor = Editor()
    editor.do("set", placement)
    assert (
        read_placement(json.loads(json.dumps(public(editor.placements.get("home"))))) == placement
    )


def test_each_undo_goes_a_step_further_back_and_is_itself_kept():
    editor, seen = Editor(), []
    for placement in (Placement(count=1), Placement(count=2), None, Placement(count=3)):
        last = editor.do("set", placement)
    for _ in range(4):
        editor.do("undo")
        seen.append(editor.count())
    assert seen == ["deleted", 2, 1, "deleted"]
    with pytest.raises(Conflict, match="no earlier change"):
        editor.do("undo")
    editor.do("undo", to=last.version)
    assert editor.count() == 3
    assert [change.time for change in editor.placements.changes("home")] == [
        *range(1001, 1009),
        1010,
    ]


def test_the_latest_change_holds_whatever_the_clocks_and_the_records_order():
    editor = Editor()
    for count in range(1, 9):
        editor.now -= 60
        editor.do("set", Placement(count=count))
    restored = Catalog()
    for record in random.Random(0).sample(editor.records * 2, 16):
        restored.apply(*record)
    assert restored.placements.get("home").count == 8


def test_a_change_to_a_placement_that_has_moved_on_is_refused():
    editor = Editor()
    editor.placements.expect("home", 0)
    first, second = editor.do("set", Placement()), editor.do("set", Placement(count=2))
    editor.placements.expect("home", second.version)
    for version in (0, first.version):
        with pytest.raises(Conflict, match="has changed it since"):
            editor.placements.expect("home", version)


def test_an_experiment_lasts_while_its_settings_stay_the_same_and_promotion_ends_it():
    editor = Editor()
    editor.do("set", read_placement(FULL | {"count": 4}))
    editor.do("set", read_placement(FULL | {"count": 4, "boosts": []}))
    assert editor.placements.experiment("home")[2:] == (1_001_000, None)
    with pytest.raises(BadPlacement, match="variant: must be one of 'control', 'ours'"):
        editor.do("promote", "theirs")
    promoted = read_placement(editor.do("promote", "control").placement)
    assert (promoted.mode, promoted.count, promoted.sections) == ("most-read", 4, [])
    assert promoted.variants is None
    assert editor.placements.experiment("home")[2:] == (1_001_000, 1004)
    editor.do("undo")
    assert editor.placements.experiment("home")[2:] == (1_001_000, None)  # with its counts
    editor.do("promote", "control")
    editor.do("set", read_placement(FULL))
    assert editor.placements.experiment("home")[2:] == (1_007_000, None)


def test_old_changes_and_long_deleted_placements_are_cleared():
    editor = Editor()

    def clear(now):
        for key in editor.catalog.garbage(now, retention=500, limit=10)[0]:
            editor.catalog.apply(key, None)
        return len(editor.placements.changes("home"))

    for count in range(KEPT_CHANGES + 5):
        editor.do("set", Placement(count=count))
    assert (clear(1e6), editor.count()) == (KEPT_CHANGES, KEPT_CHANGES + 4)
    editor.do("set", None)
    assert (clear(editor.now), clear(editor.now + 501)) == (KEPT_CHANGES, 0)

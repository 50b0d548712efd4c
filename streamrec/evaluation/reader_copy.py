"""All that is held on one reader, in a form that they can read."""

import sys
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from streamrec.arrays import Array
from streamrec.catalog.catalog import Catalog
from streamrec.evaluation.past_slates import PastSlate, PastSlates, PastSlot
from streamrec.events.preferences import NOTHING, Preferences, Subjects
from streamrec.hashes import TOP_BITS
from streamrec.readers import repeats
from streamrec.readers.assignments import ASSIGNMENT
from streamrec.readers.conversions import unpack_touches
from streamrec.readers.reader import Reader
from streamrec.state.codec import SEPARATOR
from streamrec.state.outcomes import Touch
from streamrec.times import format_time


class NamedStory(Struct):
    article_id: str
    title: Annotated[str | None, Meta(description="Null unless the story is public and known.")]
    url: str | None


class SlateClick(Struct):
    story: NamedStory
    time: str
    placement: str | None
    site: str | None


class PastConversion(Struct):
    conversion_id: str
    kind: str
    time: str
    on: NamedStory | None
    credited_to: SlateClick | None


class ReaderCopy(Struct, omit_defaults=True):
    user_id: str
    known: bool
    last_active_at: str | None
    history: Annotated[list[NamedStory], Meta(description="What they read, oldest first.")]
    preferences: Preferences
    muted_stories: list[NamedStory]
    conversions: list[PastConversion]
    latest_clicks: Annotated[list[SlateClick], Meta(description="That may earn a conversion.")]
    shown_lately: list[NamedStory]
    not_to_repeat: Annotated[list[NamedStory], Meta(description="By a mail, for example.")]
    headline_tests: Annotated[list[NamedStory], Meta(description="Where they keep a headline.")]
    context: Annotated[list[str], Meta(description="Their last visit's labels.")]
    former_ids: list[str]
    slates: Annotated[list[PastSlate] | None, Meta(description="From the log, if asked.")] = None


def slates_of(user_id: str, reader: Reader) -> PastSlates:
    """To be given the log, and then to `copy_of`."""
    return PastSlates(None, user_id, *reader.former_ids, kept=sys.maxsize)


def copy_of(
    user_id: str, reader: Reader, past: PastSlates | None, catalog: Catalog, now: float
) -> ReaderCopy:
    def story(article_id: str) -> NamedStory:
        """Anyone can claim to have read a story, so only a public one is named."""
        state = entry.state if (entry := catalog.entries.get(article_id)) else None
        if state and state.article and not state.retracted and state.starts <= now:
            return NamedStory(article_id, state.article.title, state.article.url)
        return NamedStory(article_id, None, None)

    def hashed(stored: Array, wanted: Array) -> list[NamedStory]:
        rows = np.flatnonzero(np.isin(stored, wanted) & (hashes != 0))
        return [story(article_id) for article_id in catalog.ids[rows]]

    def click(touch: Touch) -> SlateClick:
        visit = touch.visit
        return SlateClick(
            story(touch.article_id), format_time(touch.time), visit.placement, visit.site
        )

    slates = past.describe(catalog) if past else None
    for slot in (slot for slate in slates or () for slot in slate.items):
        slot.title = story(slot.article_id).title
    hashes, preferences = catalog.facts["hash"], reader.preferences or NOTHING
    conversions = [
        PastConversion(
            *(each.conversion_id, each.kind, format_time(each.time)),
            story(each.article_id) if each.article_id else None,
            click(each.touch) if each.touch else None,
        )
        for each in reader.conversions
    ]
    return ReaderCopy(
        user_id,
        reader != Reader(),
        format_time(reader.active_at) if reader.active_at else None,
        list(map(story, reader.reads())),
        preferences,
        list(map(story, preferences.mute.articles)),
        conversions,
        list(map(click, unpack_touches(reader.touches))),
        hashed(hashes >> TOP_BITS, np.frombuffer(reader.shown, np.uint64) >> TOP_BITS),
        hashed(hashes, np.frombuffer(reader.served, repeats.ENTRY)["article"]),
        hashed(hashes.astype(np.uint32), np.frombuffer(reader.headlines, ASSIGNMENT)["article"]),
        [label.decode() for label in reader.context.split(SEPARATOR) if label],
        list(reader.former_ids),
        slates,
    )


def as_text(copy: ReaderCopy) -> Iterator[str]:
    """Lines, for a reader who has asked what is held on them."""

    def named(story: NamedStory | PastSlot) -> str:
        return f"{story.title} ({story.article_id})" if story.title else story.article_id

    def conversion(each: PastConversion) -> str:
        after = f", after opening {named(each.credited_to.story)}" if each.credited_to else ""
        on = f", on {named(each.on)}" if each.on else ""
        return f"{each.time}: {each.kind} {each.conversion_id}{on}{after}"

    def subjects(chosen: Subjects) -> list[str]:
        lists = ((name, getattr(chosen, name)) for name in Subjects.__struct_fields__)
        return [f"The {name[:-1]} {label}" for name, labels in lists for label in labels]

    parts = {
        "Stories read, oldest first": map(named, copy.history),
        "Followed": subjects(copy.preferences.follow),
        "Muted": [*subjects(copy.preferences.mute), *map(named, copy.muted_stories)],
        "Conversions": map(conversion, copy.conversions),
        "Latest clicks on recommendations": (
            f"{c.time}: {named(c.story)}" for c in copy.latest_clicks
        ),
        "Stories shown lately": map(named, copy.shown_lately),
        "Stories not to be sent again yet": map(named, copy.not_to_repeat),
        "Stories whose headline was chosen by a test": map(named, copy.headline_tests),
        "Labels of the last visit": copy.context,
        "Ids before signing in": copy.former_ids,
    }
    for slate in copy.slates or ():
        heading = (
            f"Recommended at {slate.time} ({slate.placement or 'on the site'}, {slate.visit_id})"
        )
        parts[heading] = [named(item) + ", opened" * item.clicked for item in slate.items]
    active = f", last active at {copy.last_active_at}" if copy.last_active_at else ""
    yield f"Reader {copy.user_id}{active}" if copy.known else f"No reader {copy.user_id} is stored."
    for heading, entries in parts.items():
        if lines := [f"  {entry}" for entry in entries]:
            yield from ("", f"{heading}:", *lines)

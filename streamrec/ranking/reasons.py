"""Puts the causes of a slate's slots into words, for its reader or for an editor."""

import numpy as np
from msgspec import Struct

from streamrec.catalog.catalog import Catalog, Entry
from streamrec.ranking.listing import Archive
from streamrec.ranking.selection import UNLIKE
from streamrec.readers.reader import Reader
from streamrec.state.labels import SLOT_CAUSES
from streamrec.state.messages import Slate

_READS = 50  # the latest, among which the closest is sought


class Reason(Struct, frozen=True, gc=False):
    kind: str  # one of SLOT_CAUSES
    text: str
    article_id: str | None = None  # the one that the text names


_PLAIN = {
    "pinned": "Editor's pick",
    "boosted": "Promoted by the editors",
    "explored": "Something different",
    "popular": "Popular now",
    "most-read": "Most read",
    "fresh": "Among the latest",
    "history": "Like stories that you have read",
    "together": "Read by people who read what you do",
    "section": "From a section that you read",
    "page": "Related to what you are reading",
    "context": "Popular with readers like you",
    "followed": "From what you follow",
}
FOR_EDITORS = {
    "pinned": "An editor pinned it.",
    "boosted": "An editor boosted it, or it served the placement's goals.",
    "explored": "It was being tried out, to learn how readers take to it.",
    "popular": "Readers were clicking it, or reading it.",
    "most-read": "It was among the most read.",
    "fresh": "It was new.",
    "history": "It is like stories that this reader had read.",
    "together": "People who had read the same stories read this one too.",
    "section": "This reader often read its section.",
    "page": "It goes with the story that they were reading.",
    "context": "It did well with readers in the same place, or on the same device.",
    "followed": "This reader follows its section, its author or one of its tags.",
    "ranked": "It had the best score.",
}
_REASONS = [Reason(kind, _PLAIN[kind]) for kind in SLOT_CAUSES]
_HISTORY, _PAGE = SLOT_CAUSES.index("history"), SLOT_CAUSES.index("page")


def reasons_for(
    catalog: Catalog, archive: Archive, reader: Reader, slate: Slate, now: float
) -> list[Reason]:
    """`reader` is as the slate's request had them, so their last read is the page, if any."""
    causes, article_ids, vectors_of = slate.causes, slate.slots.article_ids, archive.vectors_of
    reasons = [_REASONS[cause] for cause in causes]
    if _PAGE in causes:
        for page in _nameable(catalog, reader, 1, now):
            related = Reason("page", f"Related to “{page.title}”", page.article_id)
            reasons = [related if reason.kind == "page" else reason for reason in reasons]
    if _HISTORY in causes and (reads := _nameable(catalog, reader, _READS, now)):
        slots = [slot for slot, cause in enumerate(causes) if cause == _HISTORY]
        served = vectors_of([article_ids[slot] for slot in slots])
        likeness = served @ vectors_of([read.article_id for read in reads]).T
        for slot, row, closest in zip(slots, likeness, np.argmax(likeness, axis=1), strict=True):
            if row[closest] > UNLIKE:  # or the two headlines would seem to have nothing in common
                read = reads[closest]
                text = f"Because you read “{read.title}”"
                reasons[slot] = Reason("history", text, read.article_id)
    return reasons


def _nameable(catalog: Catalog, reader: Reader, count: int, now: float) -> list[Entry]:
    """A caller can claim to have read anything, so a headline that is not public is never given."""
    entries = (catalog.entries.get(read) for read in reader.last_reads(count))
    return [e for e in entries if e and e.title and not e.state.retracted and e.state.starts <= now]

"""A reader's follows and mutes, as columns of a listing."""

from typing import NamedTuple

import numpy as np

from streamrec.arrays import Array, kernel
from streamrec.catalog.duplicates import same_edition
from streamrec.catalog.facets import FACETS
from streamrec.events.preferences import Subjects
from streamrec.hashes import Postings, hash_ids, posted
from streamrec.ranking.listing import Listing
from streamrec.ranking.request import BY_BANDIT, Want
from streamrec.readers.reader import Reader
from streamrec.state.labels import SLOT_CAUSES

FAVOUR = 2.0  # what following its subject does to an article's score

_FACET_OF = {facet.require: facet for facet in FACETS}
_FOLLOWED = SLOT_CAUSES.index("followed")
_NOT_BY_SCORE = SLOT_CAUSES.index("pinned"), SLOT_CAUSES.index("explored")


class Preferred(NamedTuple):
    followed: Array  # a column may come more than once
    muted: Array


def preferred_by(reader: Reader, listing: Listing) -> Preferred | None:
    if not (chosen := reader.preferences):
        return None
    muted = _labelled(listing, chosen.mute)
    if chosen.mute.articles:
        facts = listing.archive.facts_of(hash_ids(chosen.mute.articles))
        muted = np.append(muted, copies_of(facts, listing.articles, listing.stories))
    return Preferred(_labelled(listing, chosen.follow), muted)


def _labelled(listing: Listing, subjects: Subjects) -> Array:
    lists = ((name, getattr(subjects, name)) for name in Subjects.__struct_fields__)
    found = [listing.labelled(_FACET_OF[name], labels) for name, labels in lists if labels]
    return np.concatenate(found) if found else np.zeros(0, np.int64)


@kernel
def copies_of(facts: Array, articles: Array, stories: Postings) -> Array:
    """The columns of the articles that have these facts, and of their copies."""
    found = []
    for i in range(len(facts)):
        start, end = posted(stories, facts[i].story)
        for place in range(start, end):
            if same_edition(articles[stories.positions[place]], facts[i]):
                found.append(stories.positions[place])
    return np.array(found, np.int64)


def with_follows(causes: bytes, columns: Array, want: Want, preferred: Preferred) -> bytes:
    """A slate's causes, once each slot that a follow has helped says so."""
    if want.rules.scored_by != BY_BANDIT or not len(preferred.followed):
        return causes
    followed = (columns[:, None] == preferred.followed).any(axis=1).tolist()
    slots = zip(causes, followed, strict=True)
    return bytes(_FOLLOWED if its and cause not in _NOT_BY_SCORE else cause for cause, its in slots)

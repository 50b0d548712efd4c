"""Runs the selection on scores that are given, with no catalog or bandit."""

import numpy as np

from streamrec.hashes import Postings
from streamrec.ranking.interests import Mix
from streamrec.ranking.listing import COLUMN
from streamrec.ranking.rank import SHORTLIST
from streamrec.ranking.request import BY_AGE, Rules
from streamrec.ranking.selection import fill, shortlist


def index_of(vectors, sections=0, stories=None):
    """Articles with the same number in `stories` are copies of each other."""
    articles, columns = np.zeros(len(vectors), COLUMN), np.arange(len(vectors))
    articles["vector"], articles["section"] = columns, sections
    articles["length"] = np.linalg.norm(vectors, axis=1) + 1e-9
    articles["story"] = columns if stories is None else stories
    return articles, Postings.of(articles["story"].copy(), columns), vectors


def select(index, scores, tiers, count, pins=(), explore=0.0, cap=0, variety=0.0, seed=0):
    rules = Rules(BY_AGE, int(count), seed, 0.0, float(explore), float(variety), cap, 0)
    pins = np.array([*pins, *[-1] * count][:count], np.int64)
    scores, length = scores.astype(np.float32), SHORTLIST
    while True:
        listed = shortlist(scores, tiers, length)
        main = np.full(len(listed), -1)
        mix = Mix(np.ones(0, "f"), np.zeros((0, len(listed)), "f"), main, len(listed))
        if (slots := fill(listed, scores[listed], mix, tiers, pins, rules, *index)).complete:
            return slots
        length *= 4

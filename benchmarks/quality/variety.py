"""What `variety` gives on real headlines, and what it costs on a real log.

python -m benchmarks.quality.variety HEADLINES.jsonl MIND_FOLDER --score-from 2019-11-13
"""

import argparse
import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality.vectors import MODEL, encode, encoded_log
from streamrec.arrays import Array
from streamrec.datasets.records import LoggedVisit
from streamrec.evaluation.playback import Playback, Scored
from streamrec.events import Article, Click, Visit
from streamrec.ranking.in_memory import InMemoryService
from streamrec.ranking.rank import rank
from streamrec.settings import Settings
from streamrec.times import parse_time

VARIETIES = (0.0, 0.1, 0.2, 0.3, 0.5, 1.0)
NOW, SLOTS = 1.8e9, 10
POOLS, POOL_SIZE, LEAST_COVERAGE = 3, 1000, 15
# A headline is on a story if it has one of its words, so the measure owes nothing to the vectors.
STORIES = (
    "ukrain|russia|putin|kyiv|zelensk",
    "covid|coronavirus|vaccin|pandemic|omicron",
    r"abortion|\broe\b",
    r"capitol|jan\. 6",
    "afghan|taliban|kabul",
    "olympi",
    "shooting|gunman|uvalde",
    "hurricane|storm|flood",
)


def slots_on_the_story(rows: list[dict[str, str]], vectors: Array, variety: float) -> Iterator[int]:
    """For each headline of a much covered story: a new reader reads it, and asks for a slate."""
    service = InMemoryService(Settings(explore=0, variety=variety), MODEL)
    for number, (row, vector) in enumerate(zip(rows, vectors, strict=True)):
        service.publish(Article(str(number), row["headline"], row["category"].lower()), vector, NOW)
    for place, words in enumerate(STORIES):
        on_it = [str(n) for n, row in enumerate(rows) if re.search(words, row["headline"], re.I)]
        if len(on_it) >= LEAST_COVERAGE:
            service.send([Click(read, f"{place}-{read}") for read in on_it], NOW)
            for slate in service.send([Visit("v", f"{place}-{read}") for read in on_it], NOW + 1):
                yield sum(item.article_id in on_it for item in slate.items)


class Slates(Playback):
    """Also fills a slate from each impression's candidates, under each variety."""

    score_from = 0.0
    ndcg: list[list[float]]  # for each impression: under VARIETIES, and the default with no mix

    def _score(self, visit: LoggedVisit) -> Scored:
        if visit.clicked and visit.time >= self.score_from:
            rules = [{"variety": each, "mixed": each > 0} for each in VARIETIES]
            self.ndcg.append([self._ndcg(visit, each) for each in (*rules, {"mixed": False})])
        return super()._score(visit)

    def _ndcg(self, visit: LoggedVisit, rules: dict[str, Any]) -> float:
        index = self._service.ranker.indexer.index(visit.time)
        request = index.plans.request(Visit("", candidates=[*visit.candidates]), visit.time)
        [want] = request.wants
        want.rules = want.rules._replace(explore=0.0, max_showings=0, **rules)
        [slate] = rank(index, self._service.readers.reader(visit.user_id), request, visit.time)
        gains = 1 / np.log2(np.arange(SLOTS) + 2)
        hits = np.isin(slate.slots.article_ids, visit.clicked)
        return float(hits @ gains[: len(hits)] / gains[: len(visit.clicked)].sum())


def _change(values: Array) -> str:
    return f"{values.mean():+.4f} ± {1.96 * values.std() / len(values) ** 0.5:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.variety")
    parser.add_argument("headlines", type=Path, help="JSON lines with headline and category.")
    parser.add_argument("log", type=Path, help="A MIND folder.")
    parser.add_argument("--score-from", type=parse_time, required=True)
    given = parser.parse_args()

    rows = list(map(json.loads, given.headlines.read_text().splitlines()[: POOLS * POOL_SIZE]))
    encoded = encode([row["headline"] for row in rows])
    pools = [slice(start, start + POOL_SIZE) for start in range(0, len(rows), POOL_SIZE)]
    log, vectors = encoded_log(given.log)
    played = Slates(log, MODEL, vectors)
    played.score_from, played.ndcg = given.score_from, []
    deque(played, 0)
    *ndcg, unmixed = np.array(played.ndcg).T

    print("| Variety | Slots on the story | Slates with 8 or more | nDCG@10 | Change |")
    print("|---|---|---|---|---|")
    for variety, own in zip(VARIETIES, ndcg, strict=True):
        slots = np.array(
            [n for pool in pools for n in slots_on_the_story(rows[pool], encoded[pool], variety)]
        )
        print(
            f"| {variety:g} | {slots.mean():.1f} | {(slots >= 8).mean():.0%} "
            f"| {own.mean():.3f} | {_change(own - ndcg[0])} |",
            flush=True,
        )
    mixed = ndcg[VARIETIES.index(Settings.variety)]
    print(f"\nFollowing the reader's interests changes nDCG@10 by {_change(mixed - unmixed)}")
    print(f"{len(slots):,} slates of headlines, and {len(mixed):,} impressions of the log")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

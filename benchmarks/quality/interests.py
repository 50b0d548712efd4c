"""Whether a reader's lesser and newest interests reach their slate, on real headlines.

python -m benchmarks.quality.interests HEADLINES.jsonl
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from itertools import count, permutations
from pathlib import Path

import numpy as np

from benchmarks.quality.vectors import MODEL, encode
from streamrec.arrays import Array
from streamrec.events import Article, Click, Visit
from streamrec.ranking.in_memory import InMemoryService
from streamrec.settings import Settings

SECTIONS, LIVE, OLD, READERS, NOW = 8, 120, 40, 10, 1.8e9
TUNED_ON = {0, 1, 3, 5, 6}  # by size. A pair of two of these is not scored


def slates(titles: list[str], vectors: Array, labelled: bool) -> Iterator[tuple[float, ...]]:
    """For each pair of sections and each reader, the table's cells. They read old stories."""
    service, each = InMemoryService(Settings(), MODEL), LIVE + OLD
    for n, (title, vector) in enumerate(zip(titles, vectors, strict=True)):
        article = Article(str(n), title, str(n // each) if labelled else None)
        article.expires_at = None if n % each < LIVE else NOW - 1
        service.publish(article, vector, NOW)
    rng, names = np.random.default_rng(0), map(str, count())

    def reads(section: int, number: int) -> list[int]:
        return (section * each + LIVE + rng.permutation(OLD)[:number]).tolist()

    def sections_after(history: list[int]) -> list[int]:
        reader = next(names)
        service.send([Click(str(read), reader) for read in history], NOW)
        [slate] = service.send([Visit("v", reader)], NOW + 1)
        return [int(item.article_id) // each for item in slate.items]

    for first, second in permutations(range(SECTIONS), 2):
        for _ in range(0 if {first, second} <= TUNED_ON else READERS):
            both = sections_after(rng.permutation(reads(first, 8) + reads(second, 2)).tolist())
            shifted = sections_after(reads(first, 20) + reads(second, 3))
            slots = both.count(first)
            yield second in both, slots, second in both and slots >= 5, second in shifted[:5]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality.interests")
    parser.add_argument("headlines", type=Path, help="JSON lines with headline and category.")
    rows = list(map(json.loads, parser.parse_args().headlines.read_text().splitlines()))
    titles = []
    for section, _ in Counter(row["category"] for row in rows).most_common(SECTIONS):
        titles += [row["headline"] for row in rows if row["category"] == section][: LIVE + OLD]
    vectors = encode(titles)
    print("| Articles | With the second | Slots of the first | Both | New one in the top five |")
    print("|---|---|---|---|---|")
    for labelled, name in ((True, "With sections"), (False, "With none")):
        second, slots, both, new = np.mean([*slates(titles, vectors, labelled)], axis=0)
        print(f"| {name} | {second:.0%} | {slots:.1f} | {both:.0%} | {new:.0%} |")


if __name__ == "__main__":
    main()

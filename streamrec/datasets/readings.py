"""Readers' reads with their times: in an exported folder, and from a file of page views."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streamrec.datasets.page_views import PageViews
from streamrec.datasets.records import Reading
from streamrec.errors import UserError

READS = "reads.parquet"
_COLUMNS = {"user_id": pa.string(), "article_id": pa.string(), "timestamp": pa.float64()}

Row = tuple[str, str, float]


def gathered(rows: Iterable[Row]) -> list[Reading]:
    """By reader. A read with no reader follows no other, and is left out."""
    reads = defaultdict[str, list[tuple[float, str]]](list)
    for user_id, article_id, time in rows:
        if user_id:
            reads[user_id].append((time, article_id))
    ordered = ((user, sorted(its, key=lambda read: read[0])) for user, its in reads.items())
    return [
        Reading(user, tuple(a for _, a in its), tuple(t for t, _ in its)) for user, its in ordered
    ]


def rows_of(readings: Iterable[Reading]) -> Iterable[Row]:
    return ((r.user_id, *read) for r in readings for read in zip(r.articles, r.times, strict=True))


def rows_of_views(views: PageViews) -> Iterable[Row]:
    readers = map(views.reader_ids.__getitem__, views.readers.tolist())
    articles = map(views.article_ids.__getitem__, views.articles.tolist())
    return zip(readers, articles, views.times.tolist(), strict=True)


def write_reads(path: Path, readings: Iterable[Reading]) -> None:
    columns = list(zip(*rows_of(readings), strict=True)) or [()] * len(_COLUMNS)
    pq.write_table(pa.table(columns, schema=pa.schema(_COLUMNS)), path)


def read_reads(path: Path) -> Iterable[Row]:
    try:
        table = pq.read_table(path, columns=[*_COLUMNS]).cast(pa.schema(_COLUMNS)).drop_null()
    except pa.ArrowException as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{path} is not as `streamrec export` writes it ({cause})") from None
    return zip(*(column.to_pylist() for column in table.columns), strict=True)

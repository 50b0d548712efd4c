"""A table of articles, with a column for each field of the `article-published` event."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from streamrec.datasets import cells
from streamrec.datasets.tables import Rows, Table
from streamrec.errors import UserError
from streamrec.events import TIME_FIELDS, Article
from streamrec.events.decoding import BadEvent, decode_strictly
from streamrec.times import format_time

_FIELDS = Article.__struct_fields__
_LISTS = "tags", "sites", "headlines"


class Draft(NamedTuple):
    """An article's fields as a row or a feed's item gave them, not yet checked."""

    place: str
    fields: dict[str, Any]
    fault: str | None = None
    zone: tzinfo = UTC

    def article(self) -> Article:
        """Raises BadEvent for what the service would refuse or leave out."""
        if self.fault:
            raise BadEvent(self.fault)
        article = decode_strictly("article-published", msgspec.json.encode(self.fields), self.zone)
        assert isinstance(article, Article)
        return article


def read_articles(path: Path | str, zone: tzinfo = UTC) -> list[Article]:
    """The file's articles, in its order. The first bad row raises UserError, with its place."""
    articles = []
    for draft in table_drafts(Path(path), str(path), zone):
        try:
            articles.append(draft.article())
        except BadEvent as error:
            raise UserError(f"{draft.place}: {error}") from None
    return articles


def table_drafts(
    source: Path | bytes, name: str, zone: tzinfo, required: Sequence[str] = ("article_id", "title")
) -> Iterator[Draft]:
    """A draft for each row. Raises UserError if the table cannot be read as a whole."""
    table = Table(source, name, required, _FIELDS)
    clock = cells.TimeColumns(table, sorted(TIME_FIELDS), zone)
    for batch in table.batches():
        columns = {field: _values(batch, field, clock) for field in batch.columns}
        for index in range(len(batch)):
            fields = {field: values[index] for field, values in columns.items()}
            yield Draft(table.place(batch, index), fields, batch.faults.get(index))


def _values(batch: Rows, field: str, clock: cells.TimeColumns) -> list[Any]:
    column = batch.columns[field]
    if field in TIME_FIELDS:
        times = clock.read(batch, field).tolist()
        return [None if math.isnan(time) else format_time(time) for time in times]
    if field in _LISTS and pa.types.is_nested(column.type):
        return column.to_pylist(maps_as_pydicts="lossy")
    if field in _LISTS:
        return [text and _split_list(text) for text in cells.texts(batch, field).to_pylist()]
    return (cells.ids if field == "article_id" else cells.texts)(batch, field).to_pylist()


def _split_list(text: str) -> Any:
    """A list as a person, JSON, PostgreSQL or Python writes it in one cell, or an object.

    >>> spellings = "a b, c", "a b|c", "a b; c", '["a b", "c"]', '{"a b",c}', "['a b', 'c']"
    >>> all(_split_list(text) == ["a b", "c"] for text in spellings)
    True
    """
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=list | dict) or []
    if text[0] + text[-1] in ("[]", "{}"):
        quote = "'" if text.startswith("['") else '"'
        inside = " ".join(text[1:-1].split())
        return next(csv.reader([inside], quotechar=quote, skipinitialspace=True))
    separator = next((mark for mark in "|;" if mark in text), ",")
    return [tag.strip() for tag in re.split(f"[{separator}\n]", text)]
